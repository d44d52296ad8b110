find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS bindings/*.cpp)
if(SKBUILD_SABI_VERSION)
  set(abi STABLE_ABI)
endif()
nanobind_add_module(_core ${abi} NB_SUPPRESS_WARNINGS NOSTRIP ${binding_sources})
compile_by_folder(_core)
target_link_libraries(_core PRIVATE stoker)
target_include_directories(_core PRIVATE ${PROJECT_SOURCE_DIR}/src)  # For the meters.
target_compile_definitions(_core PRIVATE STOKER_VERSION="${PROJECT_VERSION}")
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)

# Outside a wheel build the extension lands in the source package, where an editable install finds it.
if(SKBUILD)
  set(package_dir ${CMAKE_CURRENT_BINARY_DIR})
  # As a file it keeps the paths to all its libraries. A target would lose those of an environment in the checkout.
  install(PROGRAMS $<TARGET_FILE:_core> DESTINATION stoker)
  install(FILES ${package_dir}/_core.pyi DESTINATION stoker)
else()
  set(package_dir ${CMAKE_CURRENT_SOURCE_DIR}/stoker)
endif()
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package_dir})
nanobind_add_stub(core_stub MODULE _core OUTPUT ${package_dir}/_core.pyi PYTHON_PATH ${package_dir} DEPENDS _core)

if(STOKER_BUNDLED_LIBRARIES)
  # Only the entry point is exported, so another FFmpeg or OpenSSL in the process neither takes our calls nor
  # gets ours. The unwinder stays the system's, which is the one that pthread_exit() starts.
  target_link_options(_core PRIVATE -static-libstdc++ -shared-libgcc
    LINKER:--version-script=${PROJECT_SOURCE_DIR}/packaging/exports.map,--gc-sections,--as-needed
    LINKER:-z,noexecstack,-z,relro,-z,now,--strip-all)
  set_target_properties(_core PROPERTIES SKIP_BUILD_RPATH ON)
  install(DIRECTORY ${STOKER_BUNDLED_LIBRARIES}/licenses/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses/bundled)
  install(FILES ${PROJECT_SOURCE_DIR}/packaging/sources.txt ${PROJECT_SOURCE_DIR}/packaging/recipes.sh
    DESTINATION ${SKBUILD_METADATA_DIR}/licenses/bundled)
endif()
