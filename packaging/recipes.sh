# How each library of sources.txt is configured. A recipe runs in its unpacked source, and installs a static
# library under $DESTDIR/usr/local, so that no path of the build machine is compiled in.
# shellcheck shell=bash

with_cmake() {
  cmake -G Ninja -B .build -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_LIBDIR=lib -DBUILD_SHARED_LIBS=OFF \
    -DBUILD_TESTING=OFF -DCMAKE_FIND_ROOT_PATH="$DESTDIR" -DCMAKE_FIND_ROOT_PATH_MODE_LIBRARY=ONLY \
    -DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY -DCMAKE_FIND_ROOT_PATH_MODE_PACKAGE=ONLY "$@"
  cmake --build .build --target install
}

recipe_zlib() {
  CFLAGS="$CFLAGS -O3" ./configure --static
  make install
}

recipe_fmt() { with_cmake -DFMT_TEST=OFF -DFMT_DOC=OFF; }

recipe_nlohmann_json() { with_cmake -DJSON_BuildTests=OFF; }

recipe_xxhash() { with_cmake -S cmake_unofficial -DXXHASH_BUILD_XXHSUM=OFF; }

recipe_utf8proc() { with_cmake; }

recipe_liburing() {
  ./configure --prefix=/usr/local --cc="$CC" --cxx="$CXX" --use-libc
  make ENABLE_SHARED=0 install
}

# Its own `install` ignores DESTDIR, and wants the programs and a shared library.
recipe_isal() {
  local prefix=$DESTDIR/usr/local version
  version=$(sed -n 's/^version ?= //p' make.inc)
  make -f Makefile.unx CC="$CC $CFLAGS" units="erasure_code raid crc igzip mem" lib isa-l.h
  install -D -m 644 bin/isa-l.a "$prefix/lib/libisal.a"
  install -D -m 644 -t "$prefix/include/isa-l" include/*.h
  install -m 644 isa-l.h "$prefix/include"
  sed -E "s,@(exec_)?prefix@,/usr/local,; s,@(lib|include)dir@,/usr/local/\1,; s,@VERSION@,$version," libisal.pc.in \
    >"$prefix/lib/pkgconfig/libisal.pc"
}

# The library alone. Without root it mounts through the system's fusermount3: in `bindir`, or else on the PATH.
recipe_libfuse() {
  meson setup .build --buildtype=release --default-library=static --libdir=lib --bindir=/usr/bin \
    -D{utils,examples,tests,enable-io-uring}=false -Ddisable-libc-symbol-version=true
  meson install -C .build
}

recipe_expat() { with_cmake -S expat -DEXPAT_BUILD_{TOOLS,EXAMPLES,TESTS,DOCS}=OFF -DEXPAT_DEV_URANDOM=ON; }

recipe_highway() { with_cmake -DHWY_ENABLE_{CONTRIB,EXAMPLES,TESTS}=OFF; }

# It finds the GPUs in /sys, which --disable-io or --disable-pci would take away.
recipe_hwloc() {
  CFLAGS+=" -O2 -ffile-prefix-map=$PWD=." ./configure --enable-static \
    --disable-{shared,libxml2,libudev,cairo,plugins,opencl,cuda,nvml,rsmi,levelzero,gl}
  make -C include install
  make -C hwloc install
  install -D -m 644 hwloc.pc "$DESTDIR/usr/local/lib/pkgconfig/hwloc.pc"
}

recipe_libjpeg_turbo() { with_cmake -DCMAKE_INSTALL_PREFIX=/usr/local -DREQUIRE_SIMD=ON -DWITH_{TURBOJPEG,TOOLS,TESTS}=OFF -DENABLE_SHARED=OFF; }

recipe_dav1d() {
  meson setup .build --buildtype=release --default-library=static --libdir=lib -Denable_{tools,tests}=false
  meson install -C .build
}

recipe_ffnvcodec() { make install; }

# What cameras, phones, screen recorders, editors and the web have written. Formats of games are left out.
recipe_ffmpeg() {
  local demuxers=(
    mov matroska avi asf flv live_flv mpegps mpegts mxf nut ogg rm dv ivf yuv4mpegpipe wtv dhav swf cine
    h261 h263 h264 hevc vvc av1 obu m4v mpegvideo vc1 dnxhd mjpeg mpjpeg gif apng webp_anim 'image_*_pipe'
    aac loas ac3 eac3 dts truehd mp3 flac wav w64 aiff au caf amr nistsphere wv tta ape voc
    hls concat # Only to be recognised, and refused.
  )
  local decoders=(
    h264 hevc vvc libdav1d av1 vp8 vp9 mpeg1video mpeg2video mpegvideo mpeg4 'msmpeg4v*' h261 h263 h263i h263p flv
    wmv1 wmv2 wmv3 vc1 theora vp3 vp6 vp6a vp6f rv10 rv20 rv30 rv40 svq1 svq3 cinepak indeo3 indeo4 indeo5
    msvideo1 msrle tscc flashsv prores dnxhd cfhd apv dvvideo ffv1 huffyuv ffvhuff utvideo magicyuv lagarith
    qtrle rawvideo v210 r210 mjpeg mjpegb jpegls jpeg2000 png apng gif webp webp_anim bmp tiff pbm pgm ppm pam
    pfm qoi psd
    aac aac_latm ac3 eac3 dca truehd mp1 mp1float mp2 mp2float mp3 mp3float opus vorbis speex flac alac wavpack
    tta ape wmav1 wmav2 wmapro wmalossless wmavoice amrnb amrwb gsm gsm_ms cook nellymoser qdm2 s302m 'pcm_*'
    adpcm_ms adpcm_ima_wav adpcm_ima_qt adpcm_swf adpcm_g722 adpcm_g726
  )
  # NVDEC needs NVIDIA's MIT-licensed headers alone, and finds the driver at run time. libdav1d comes before
  # the decoder `av1`, which works only with such hardware.
  ./configure --cc="$CC" --cxx="$CXX" --enable-pic --pkg-config-flags=--static \
    --disable-{everything,autodetect,programs,doc,debug,network,avdevice,avfilter,iamf} \
    --enable-{pthreads,zlib,libdav1d,ffnvcodec,cuda,nvdec} --enable-hwaccel='*_nvdec' \
    --enable-parsers --enable-bsf=extract_extradata \
    --enable-demuxer="$(IFS=, && echo "${demuxers[*]}")" --enable-decoder="$(IFS=, && echo "${decoders[*]}")"
  make install-libs install-headers
}

# A TLS client and SHA-256. It reads no configuration and loads no modules: the system's are for another OpenSSL.
recipe_openssl() {
  ./Configure --libdir=lib --openssldir=/etc/ssl -O2 no-{shared,apps,docs,tests,dso,module,engine,legacy,atexit} \
    no-{autoload-config,quic,dtls,cmp,cms,ts,ct,srp,srtp,psk,comp,ec2m,sm2,sm3,sm4,aria,bf,camellia,cast,idea} \
    no-{md4,mdc2,rc2,rc4,rmd160,seed,whirlpool,argon2,scrypt,siv,ocb,slh-dsa}
  make DESTDIR="$DESTDIR" install_dev # Its Makefile overrides the environment's.
}

# With no certificates of its own: Stoker finds the system's at run time.
recipe_curl() {
  export CFLAGS="$CFLAGS -ffile-prefix-map=$PWD=."
  with_cmake -DCMAKE_UNITY_BUILD=ON -DHTTP_ONLY=ON -DCURL_USE_OPENSSL=ON -DCURL_CA_{BUNDLE,PATH}=none \
    -DBUILD_{CURL_EXE,EXAMPLES,LIBCURL_DOCS,MISC_DOCS}=OFF -DENABLE_CURL_MANUAL=OFF -DPICKY_COMPILER=OFF \
    -DCURL_{ZLIB,BROTLI,ZSTD,USE_LIBPSL,USE_LIBSSH2}=OFF -DUSE_{NGHTTP2,LIBIDN2}=OFF
}
