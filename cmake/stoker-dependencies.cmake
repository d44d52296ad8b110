# Read by the build and, because the library is static, by find_package(stoker).
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
pkg_check_modules(STOKER_FFMPEG REQUIRED IMPORTED_TARGET libavformat>=59.27 libavcodec libavutil libswscale
  libswresample)
pkg_check_modules(STOKER_JPEG REQUIRED IMPORTED_TARGET libjpeg>=2.1)
pkg_check_modules(STOKER_ZLIB REQUIRED IMPORTED_TARGET zlib)
pkg_check_modules(STOKER_HIGHWAY REQUIRED IMPORTED_TARGET libhwy>=1.0.3)
pkg_check_modules(STOKER_XXHASH REQUIRED IMPORTED_TARGET libxxhash>=0.8)
pkg_check_modules(STOKER_HWLOC REQUIRED IMPORTED_TARGET hwloc>=2.5)
pkg_check_modules(STOKER_UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(STOKER_STORES REQUIRED IMPORTED_TARGET libcurl>=7.81 libcrypto expat liburing>=2.0
  libisal>=2.30 fuse3>=3.10)

set(STOKER_DEPENDENCIES
  ${CMAKE_DL_LIBS}
  Threads::Threads
  fmt::fmt
  nlohmann_json::nlohmann_json
  PkgConfig::STOKER_FFMPEG
  PkgConfig::STOKER_HIGHWAY
  PkgConfig::STOKER_HWLOC
  PkgConfig::STOKER_JPEG
  PkgConfig::STOKER_STORES
  PkgConfig::STOKER_UTF8PROC
  PkgConfig::STOKER_XXHASH
  PkgConfig::STOKER_ZLIB)
