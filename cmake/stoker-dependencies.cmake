# Read by the build and, because the library is static, by find_package(stoker).
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
pkg_check_modules(STOKER_FFMPEG REQUIRED IMPORTED_TARGET libavformat>=59.27 libavcodec libavutil libswscale)
pkg_check_modules(STOKER_HIGHWAY REQUIRED IMPORTED_TARGET libhwy>=1.0.3)
pkg_check_modules(STOKER_XXHASH REQUIRED IMPORTED_TARGET libxxhash>=0.8)

set(STOKER_DEPENDENCIES
  Threads::Threads
  fmt::fmt
  PkgConfig::STOKER_FFMPEG
  PkgConfig::STOKER_HIGHWAY
  PkgConfig::STOKER_XXHASH)
