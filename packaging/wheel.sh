# Builds the self-contained wheels, for ./run. All that can be reused is kept in $cache.
# shellcheck shell=bash

# shellcheck source=packaging/recipes.sh
. "$root/packaging/recipes.sh"

cache=${STOKER_WHEEL_CACHE:-$root/build/wheel}
toolchain=(gxx_impl_linux-64=14.4.0 binutils_impl_linux-64=2.46.1 sysroot_linux-64=2.17)
build_tools=(scikit-build-core==1.2.1 nanobind==3.1.0 "auditwheel>=6,<7" patchelf)
# From this version on, one wheel serves all through Python's stable ABI.
stable_python=3.12

list_sources() { grep -v '^#' "$root/packaging/sources.txt"; }

# is_current FILE TEXT: whether what FILE stands for was made from TEXT.
is_current() { [ -f "$1" ] && [ "$(<"$1")" = "$2" ]; }

need_conda_prefix() {
  local prefix=$1
  shift
  if is_current "$prefix/.made-from" "$*"; then return; fi
  rm -rf "$prefix"
  conda_create "$prefix" "$@"
  echo "$*" >"$prefix/.made-from"
}

use_toolchain() {
  need_conda_prefix "$cache/toolchain" "${toolchain[@]}"
  # This compiler would write its own folder into all that it links.
  sed -i 's/%{!static:-rpath [^}]*}//' "$cache"/toolchain/lib/gcc/*/*/specs
  export PATH=$cache/toolchain/bin:$PATH CC=x86_64-conda-linux-gnu-gcc CXX=x86_64-conda-linux-gnu-g++
  export CFLAGS="-fPIC -ffunction-sections -fdata-sections" CXXFLAGS="-fPIC -ffunction-sections -fdata-sections"
  export PKG_CONFIG_SYSROOT_DIR=$cache/libraries PKG_CONFIG_LIBDIR=$cache/libraries/usr/local/lib/pkgconfig
  export MAKEFLAGS=-j$jobs CMAKE_BUILD_PARALLEL_LEVEL=$jobs
  unset CPPFLAGS LDFLAGS PKG_CONFIG_PATH CMAKE_PREFIX_PATH PYTHONPATH
}

download() {
  /usr/lib/apt/apt-helper -qq -o APT::Sandbox::User="$(id -un)" download-file "$1" "$2.unfinished" "SHA256:$3" &&
    mv "$2.unfinished" "$2"
}

need_source() {
  local path=$1 sha256=$2 makers_address=${3:-} file=$cache/sources/${1##*/} mirror address
  mkdir -p "$cache/sources"
  if [ ! -f "$file" ]; then
    # shellcheck disable=SC2016
    mirror=${STOKER_DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)}
    [ -n "$mirror" ] || fail "apt knows no Debian mirror: run apt-get update, or name one in STOKER_DEBIAN_MIRROR"
    for address in "${mirror%/}/$path" $makers_address; do
      if download "$address" "$file" "$sha256"; then break; fi
    done
    [ -f "$file" ] || fail "cannot get $path. Take it from Debian's snapshot archive, and save it as $file"
  fi
  sha256sum --check --status <<<"$sha256  $file" || fail "$file: its SHA-256 is not $sha256"
}

# confined FOLDER COMMAND...: runs it in FOLDER, and lets it write only there and under $DESTDIR. An install rule that
# ignores DESTDIR would otherwise overwrite the system's libraries when run as root.
confined() {
  local folder=$1 sandbox=(bwrap --ro-bind / / --dev /dev --die-with-parent)
  shift
  mkdir -p "$folder/.tmp"
  if "${sandbox[@]}" true 2>/dev/null; then
    TMPDIR=$folder/.tmp "${sandbox[@]}" --bind "$folder" "$folder" --bind "$DESTDIR" "$DESTDIR" --chdir "$folder" "$@"
  else
    echo "No namespaces can be made here, so this is not confined."
    (cd "$folder" && "$@")
  fi
}

need_library() {
  local name=$1 version=$2 licence_files=$4 path=$5 sha256=$6 work=$cache/work/$1 libraries=$cache/libraries made_from
  made_from="$sha256 ${toolchain[*]} $CFLAGS $(declare -f "recipe_$name")"
  need_source "${@:5}"
  if is_current "$libraries/.$name-made-from" "$made_from"; then return; fi
  step "Building $name $version"
  rm -rf "$work" "$libraries/.$name-made-from"
  mkdir -p "$work" "$libraries/licenses/$name"
  tar --extract --no-same-owner --file "$cache/sources/${path##*/}" --directory "$work" --strip-components=1
  # shellcheck disable=SC2016
  DESTDIR=$libraries CPATH=$libraries/usr/local/include LDFLAGS=-L$libraries/usr/local/lib \
    confined "$work" bash -euo pipefail -c '. "$0"; "recipe_$1"' "$root/packaging/recipes.sh" "$name" \
    </dev/null >"$work.log" 2>&1 || { tail -n 30 "$work.log" >&2; fail "$name did not build: see $work.log"; }
  # shellcheck disable=SC2086
  (cd "$work" && cp ${licence_files//,/ } "$libraries/licenses/$name")
  echo "$made_from" >"$libraries/.$name-made-from"
  rm -rf "$work"
}

need_libraries() {
  local source
  while read -ra source; do need_library "${source[@]}"; done < <(list_sources)
}

need_python() {
  local prefix=$cache/python$1 packages=$cache/python$1/lib/python$1/site-packages
  local licenses=$cache/libraries/licenses
  need_conda_prefix "$prefix" "python=$1" pip
  if ! is_current "$prefix/.tools" "${build_tools[*]}"; then
    "$prefix/bin/python" -m pip install --quiet --root-user-action=ignore "${build_tools[@]}"
    echo "${build_tools[*]}" >"$prefix/.tools"
  fi
  mkdir -p "$licenses"/{nanobind,libstdc++}
  cp "$packages"/nanobind-*.dist-info/licenses/LICENSE "$licenses/nanobind"
  sed '/\*\//q' "$packages/nanobind/ext/robin_map/include/tsl/robin_map.h" >"$licenses/nanobind/LICENSE.robin_map"
  cp "$cache/toolchain/share/licenses/libstdc++/RUNTIME.LIBRARY.EXCEPTION" "$licenses/libstdc++"
}

# The wheels share the objects of src/ through ccache.
build_wheel() {
  local python=$cache/python$1/bin/python unchecked=$cache/work/wheel libraries=$cache/libraries made_from
  local settings=(
    "build-dir=$cache/work/stoker-$1" cmake.define.{CMAKE_CXX_COMPILER_LAUNCHER=ccache,PKG_CONFIG_ARGN=--static}
    cmake.define.{STOKER_BUNDLED_LIBRARIES,CMAKE_FIND_ROOT_PATH}="$libraries"
    cmake.define.CMAKE_FIND_ROOT_PATH_MODE_LIBRARY=ONLY "cmake.define.CMAKE_PREFIX_PATH=$libraries/usr/local"
  )
  [ "$1" != "$stable_python" ] || settings+=("wheel.py-api=cp${1/./}")
  need_python "$1"
  step "Building the wheel for Python $1"
  # CMake would go on with what it found in other libraries, and refuses another checkout.
  made_from="$root $(cat "$libraries"/.*-made-from) ${build_tools[*]}"
  is_current "$cache/work/stoker-$1/.made-from" "$made_from" || rm -rf "$cache/work/stoker-$1"
  mkdir -p "$cache/work/stoker-$1"
  echo "$made_from" >"$cache/work/stoker-$1/.made-from"
  rm -rf "$unchecked"
  CCACHE_DIR=$cache/ccache CCACHE_BASEDIR=$root CXXFLAGS="$CXXFLAGS -ffile-prefix-map=$libraries=" \
    "$python" -m pip wheel --quiet --no-deps --no-build-isolation --wheel-dir "$unchecked" \
    "${settings[@]/#/--config-settings=}" "$root"
  # It refuses a wheel that needs more of the system than its tag promises.
  PATH=${python%/*}:$PATH auditwheel repair --plat manylinux_2_17_x86_64 --wheel-dir "$root/dist" "$unchecked"/*.whl
}

# All that it takes to link a changed FFmpeg or libfuse in, which the LGPL asks to be offered with the wheels.
bundle_sources() {
  local version name archives
  version=$(sed -n 's/^version = "\(.*\)"/\1/p' "$root/pyproject.toml")
  name=stoker-$version-sources
  mapfile -t archives < <(list_sources | awk '{ sub(".*/", "sources/", $5); print $5 }')
  tar --create --file "$root/dist/$name.tar" --owner=0 --group=0 --exclude='_core.*' --exclude=__pycache__ \
    --transform "s,^sources/,build/wheel/&,;s,^,$name/," --directory "$cache" "${archives[@]}" --directory "$root" \
    .gitignore CMakeLists.txt LICENSE NOTICE README.md cmake include packaging pyproject.toml python run scripts src
}

build_wheels() {
  local pythons=(3.10 3.11 "$stable_python") python
  case "${1:-all}" in
    all) ;;
    3.10 | 3.11) pythons=("$1") ;;
    3.1[2-9] | 3.[2-9][0-9]) pythons=("$stable_python") ;;
    *) fail "$1: give a version of Python from 3.10 on, such as 3.11" ;;
  esac
  [ "$(uname -m)" = x86_64 ] || fail "the wheel is built on and for x86-64 alone. Here, use: pip install ."
  need_packages bubblewrap bzip2 ccache cmake make meson nasm ninja-build perl pkg-config xz-utils
  use_toolchain
  need_libraries
  for python in "${pythons[@]}"; do build_wheel "$python"; done
  bundle_sources
  step "In $root/dist"
  (cd "$root/dist" && du --apparent-size --si -- *)
}
