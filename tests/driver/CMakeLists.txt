# Stand-ins for NVIDIA's libraries, under their names. One library holds the pretended GPU, and the others lead
# to it.
pkg_check_modules(STOKER_NVCODEC REQUIRED IMPORTED_TARGET ffnvcodec)

add_library(driver_double SHARED cuda.cpp nvcuvid.cpp)
target_include_directories(driver_double PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(driver_double PRIVATE PkgConfig::STOKER_FFMPEG PkgConfig::STOKER_NVCODEC)
set_target_properties(driver_double PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_compile_definitions(driver_double INTERFACE STOKER_DRIVER_DOUBLE="${CMAKE_CURRENT_BINARY_DIR}")

file(CONFIGURE OUTPUT empty.cpp CONTENT "")
foreach(library nvcuvid.1 nvidia-ml.1 cufile.0)
  cmake_path(GET library STEM name)
  string(REGEX MATCH "[0-9]+$" version ${library})
  add_library(${name} SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
  target_link_libraries(${name} PRIVATE driver_double)
  target_link_options(${name} PRIVATE LINKER:--no-as-needed)
  set_target_properties(${name} PROPERTIES SOVERSION ${version})
endforeach()
