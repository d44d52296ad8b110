#!/usr/bin/env bash
# Makes the hard cases in build/hard-cases, unless this script and this FFmpeg already have. Prints the folder.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
stamp=$({ cat "$here/make_hard_cases.sh"; "${FFMPEG:-ffmpeg}" -version; } | sha256sum | cut -c1-12)
out=$(dirname "$(dirname "$here")")/build/hard-cases/$stamp
if [ ! -d "$out" ]; then
  mkdir -p "$(dirname "$out")"
  unfinished=$(mktemp -d "$out.XXXXXX")
  "$here/make_hard_cases.sh" "$unfinished" >&2
  mv -T "$unfinished" "$out" 2>/dev/null || rm -rf "$unfinished"
fi
echo "$out"
