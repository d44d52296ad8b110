find_package(GTest REQUIRED)

file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(stoker_tests ${test_sources})
target_link_libraries(stoker_tests PRIVATE stoker_internal driver_double GTest::gtest_main GTest::gmock)
add_dependencies(stoker_tests nvcuvid nvidia-ml cufile)
target_compile_definitions(stoker_tests PRIVATE STOKER_MEDIA_TOOLS="${PROJECT_SOURCE_DIR}/tests/media")
compile_by_folder(stoker_tests)
add_test(NAME stoker_tests COMMAND stoker_tests)
# So that a test can count the pictures that libavcodec really decodes.
target_link_options(stoker_tests PRIVATE LINKER:--wrap=avcodec_receive_frame)
