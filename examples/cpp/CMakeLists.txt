# cmake -S examples/cpp -B build/example -DCMAKE_PREFIX_PATH=<where Stoker is installed>
cmake_minimum_required(VERSION 3.22)
project(stoker_example LANGUAGES CXX)

if(NOT TARGET stoker::stoker)
  find_package(stoker 0.1 REQUIRED)
endif()
add_executable(mean_brightness mean_brightness.cpp)
target_link_libraries(mean_brightness PRIVATE stoker::stoker)
