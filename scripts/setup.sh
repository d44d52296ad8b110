# Installing and building, for ./run. Each function does nothing when its work is already done.
# shellcheck shell=bash

venv=${STOKER_VENV:-$root/.venv}
export PATH=$venv/bin:$PATH
# nproc would take its answer from OMP_NUM_THREADS, which training machines often set to 1.
jobs=$(env -u OMP_NUM_THREADS nproc)

build_packages=(g++ cmake ninja-build pkg-config python3-dev python3-venv libavcodec-dev libavformat-dev
  libavutil-dev libswresample-dev libswscale-dev libfmt-dev libhwloc-dev libhwy-dev libjpeg-dev libutf8proc-dev
  libxxhash-dev nlohmann-json3-dev zlib1g-dev libcurl4-openssl-dev libssl-dev libexpat1-dev liburing-dev
  libisal-dev libfuse3-dev)

step() { printf '\n== %s\n' "$*" >&2; }
fail() { printf 'run: %s\n' "$*" >&2; exit 1; }

# alongside "JOB" COMMAND...: runs both at once, and fails when either does. What JOB prints follows the rest.
alongside() {
  local log job status=0
  log=$(mktemp)
  set -m # A process group of its own, so that all of it can be ended when COMMAND fails.
  $1 </dev/null >"$log" 2>&1 &
  job=$!
  set +m
  # shellcheck disable=SC2064
  trap "kill -- -$job 2>/dev/null || true; rm -f ${log@Q}" EXIT
  "${@:2}"
  wait "$job" || status=$?
  trap - EXIT
  cat "$log"
  rm "$log"
  return "$status"
}

# For a job of `alongside`: it gets a core only while nothing else wants it, so tests keep their timing.
on_idle_cores() {
  chrt --idle --pid 0 "$BASHPID" || renice 19 "$BASHPID" || true
  "$@"
}

as_root() {
  if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

need_packages() {
  if ! command -v dpkg-query >/dev/null; then
    step "This is not Debian or Ubuntu, so you must provide the equivalents of: $*"
    return
  fi
  local missing=() package
  for package; do
    dpkg-query -W -f '${Status}\n' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  [ "$(id -u)" -eq 0 ] || command -v sudo >/dev/null || fail "as root, run: apt-get install ${missing[*]}"
  step "Installing ${missing[*]}"
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
}

need_python_packages() { "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@"; }

conda_create() {
  local prefix=$1 installer
  shift
  installer=$(type -P micromamba mamba conda | head -n 1) || true
  [ -n "$installer" ] || fail "micromamba, mamba or conda must be on the PATH, to install $*"
  step "Installing $* into $prefix"
  "$installer" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@"
}

# The tests' S3 server. Debian has none.
need_minio() {
  if command -v minio >/dev/null || [ -x "$venv/minio/bin/minio" ]; then return; fi
  conda_create "$venv/minio" minio-server
}

# For the slow test of `stoker draft`, which fetches a small model from Hugging Face and converts it.
need_model_server() {
  need_python_packages gguf huggingface_hub
  if command -v llama-server >/dev/null || [ -x "$venv/llama/bin/llama-server" ]; then return; fi
  conda_create "$venv/llama" 'llama.cpp=*=cpu*'
}

# An API server with its controllers, for the tests of `stoker job`.
need_kubernetes() {
  [ -x "$venv/kubernetes/bin/kubectl" ] || conda_create "$venv/kubernetes" kubernetes-server kubernetes-client etcd
}

# unpack_packages FOLDER PACKAGE...: for those whose installation would start a service, or change how the machine boots.
unpack_packages() {
  local folder=$1 package
  command -v apt-get >/dev/null || fail "the tests need these Debian packages, unpacked in $folder: ${*:2}"
  step "Unpacking ${*:2} into $folder"
  mkdir -p "$folder"
  for package in "${@:2}"; do
    apt-cache show "$package" >/dev/null 2>&1 || as_root apt-get update -qq
    (cd "$folder" && apt-get download -qq "$package" && dpkg-deb --extract "$package"_*.deb . && rm "$package"_*.deb)
  done
}

# For the tests of the metrics.
need_prometheus() {
  local folder=$venv/prometheus program
  for program in prometheus promtool; do  # Older releases have both in the first package.
    if command -v "$program" >/dev/null || [ -x "$folder/usr/bin/$program" ]; then continue; fi
    unpack_packages "$folder" "$program"
  done
}

# A virtual machine whose kernel has RDMA in software and NFS, for tests/python/rdma_guest.py.
need_rdma_guest() {
  need_packages qemu-system-x86 iproute2 libtirpc3 libkeyutils1 netbase
  local folder=$venv/rdma-guest kernel
  [ ! -e "$folder/unpacked" ] || return 0
  apt-cache show busybox-static >/dev/null 2>&1 || as_root apt-get update -qq
  kernel=$(apt-cache depends linux-image-amd64 | sed -n 's/^ *Depends: \(linux-image-.*\)/\1/p')
  [ -n "$kernel" ] || fail "the RDMA test needs Debian's linux-image-amd64"
  unpack_packages "$folder" "$kernel" busybox-static nfs-kernel-server libwrap0
  touch "$folder/unpacked"
}

configure_preset() {
  step "Building $1"
  cmake -S "$root" --preset "$@" --log-level=WARNING >/dev/null
}

build_targets() { cmake --build "$root/build/$1" --parallel "$jobs" --target "${@:2}"; }

build_preset() {
  configure_preset "$@"
  build_targets "$1" all
}

need_environment() {
  need_packages "${build_packages[@]}"
  if [ ! -x "$venv/bin/stoker" ] || [ "$root/pyproject.toml" -nt "$venv/bin/stoker" ]; then
    step "Making the Python environment $venv"
    [ -x "$venv/bin/python" ] || python3 -m venv "$venv"
    need_python_packages "nanobind>=3,<4"
    need_python_packages --editable "$root" --config-settings=wheel.cmake=false
    # The plain path stays. The import hook would win over a wheel on PYTHONPATH, as in ./run gpu-check.
    sed -i '/^import /d' "$venv"/lib/python*/site-packages/*stoker*.pth
  fi
}

# The extension is built in the source tree, where an editable install finds it.
build_package() {
  need_environment
  build_preset release -DPython_EXECUTABLE="$venv/bin/python"
}
