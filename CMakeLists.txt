cmake_minimum_required(VERSION 3.22)
project(stoker VERSION 0.1.0 LANGUAGES CXX)

option(STOKER_PYTHON "Build the Python extension" OFF)
option(STOKER_TESTS "Build the C++ tests" OFF)
option(STOKER_BENCHMARKS "Build the native benchmarks" OFF)
option(STOKER_EXAMPLES "Build the C++ example" OFF)
option(STOKER_FUZZERS "Build the fuzzers (needs Clang)" OFF)
option(STOKER_UNITY "Compile each folder as one unit, which is much faster but hides missing includes" ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Without contraction into FMA, every CPU gives the same floats.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off)

function(compile_by_folder target)
  if(NOT STOKER_UNITY)
    return()
  endif()
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  # GCC takes every included source for a header.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
endfunction()

include(GNUInstallDirs)
include(cmake/stoker-dependencies.cmake)
if(fmt_VERSION VERSION_GREATER_EQUAL 12)
  # Keeps fmt::format in <fmt/core.h>, which in older versions compiles much faster than <fmt/format.h>.
  add_compile_definitions(FMT_DEPRECATED_HEAVY_CORE)
endif()

file(GLOB_RECURSE stoker_sources CONFIGURE_DEPENDS src/*.cpp)
add_library(stoker STATIC ${stoker_sources})
add_library(stoker::stoker ALIAS stoker)
target_compile_features(stoker PUBLIC cxx_std_20)
target_include_directories(stoker
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE src)
target_link_libraries(stoker PRIVATE ${STOKER_DEPENDENCIES})
# Nobody replaces our functions at run time, or reads errno after arithmetic, so both may be inlined.
target_compile_options(stoker PRIVATE -fno-semantic-interposition -fno-math-errno)
set_target_properties(stoker PROPERTIES VISIBILITY_INLINES_HIDDEN ON)
set_source_files_properties(src/sample/stored_clip.cpp PROPERTIES COMPILE_DEFINITIONS STOKER_VERSION="${PROJECT_VERSION}")
# One includes itself for each instruction set, and the other pretends to a version of CUDA's header.
set_source_files_properties(src/transform/kernel_simd.cpp src/media/nvdec.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
compile_by_folder(stoker)

# For the tests, fuzzers and benchmarks, which also reach behind the public API.
add_library(stoker_internal INTERFACE)
target_include_directories(stoker_internal INTERFACE src)
target_link_libraries(stoker_internal INTERFACE stoker ${STOKER_DEPENDENCIES})

if(STOKER_PYTHON)
  add_subdirectory(python)
endif()
if(STOKER_TESTS)
  enable_testing()
  add_subdirectory(tests/driver)
  add_subdirectory(tests/cpp)
endif()
if(STOKER_FUZZERS)
  add_subdirectory(tests/fuzz)
endif()
if(STOKER_BENCHMARKS)
  add_subdirectory(benchmarks)
endif()

if(STOKER_EXAMPLES)
  add_subdirectory(examples/cpp)
endif()

if(NOT SKBUILD)
  include(CMakePackageConfigHelpers)
  set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/stoker)
  write_basic_package_version_file(stoker-config-version.cmake COMPATIBILITY AnyNewerVersion)
  install(TARGETS stoker EXPORT stoker-targets)
  install(DIRECTORY include/stoker TYPE INCLUDE)
  install(EXPORT stoker-targets NAMESPACE stoker:: DESTINATION ${package_dir})
  install(FILES cmake/stoker-config.cmake cmake/stoker-dependencies.cmake
                ${PROJECT_BINARY_DIR}/stoker-config-version.cmake DESTINATION ${package_dir})
endif()
