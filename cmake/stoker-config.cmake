include(${CMAKE_CURRENT_LIST_DIR}/stoker-dependencies.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/stoker-targets.cmake)
