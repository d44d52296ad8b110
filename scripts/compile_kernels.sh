#!/usr/bin/env bash
# Prints src/transform/kernels_ptx.inc. Clang needs no CUDA toolkit for this, and its PTX suits old drivers too.
set -euo pipefail
cd "$(dirname "$0")/../src"

sources=(transform/kernels.cu transform/cuda_jobs.h transform/pixel_math.h)
# Without contraction into FMA, the GPU gives the CPU's floats.
ptx=$(clang++ -x cuda --cuda-device-only --cuda-gpu-arch=sm_60 -nocudainc -nocudalib --cuda-path=/nonexistent \
  -Xclang -target-feature -Xclang +ptx60 -std=c++20 -ffreestanding -ffp-contract=off -O2 -Wall -Wextra -Werror \
  -Wno-unknown-cuda-version -I. -S -o - "${sources[0]}")

echo "// Made by ./run kernels from sources with the SHA-256 $(cat "${sources[@]}" | sha256sum | cut -d' ' -f1)."
echo 'R"ptx('
sed -E 's|[[:space:]]*//.*||; /^[[:space:]]*$/d; s/[[:space:]]+/ /g; s/^ //' <<<"$ptx"
echo ')ptx"'
