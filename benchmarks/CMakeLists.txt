# The floor links FFmpeg and none of Stoker, so that it can judge Stoker.
add_executable(decode_floor decode_floor.cpp)
target_link_libraries(decode_floor PRIVATE PkgConfig::STOKER_FFMPEG fmt::fmt)

add_executable(many_ranks many_ranks.cpp)
target_link_libraries(many_ranks PRIVATE stoker_internal)

add_executable(kernel_speed kernel_speed.cpp)
target_link_libraries(kernel_speed PRIVATE stoker_internal)
