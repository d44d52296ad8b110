#!/usr/bin/env bash
# make_clips.sh FOLDER: the few small videos that check.py needs.
set -euo pipefail
out=$1.unfinished
mkdir -p "$out"

clip() {
  local name=$1 size=$2 frames=$3
  shift 3
  ffmpeg -nostdin -y -v error -f lavfi -i "testsrc2=s=$size:r=30,hue=h=$((${#name} * 37))+t*90,noise=alls=4:allf=t" \
    -frames:v "$frames" -threads 1 "$@" "$out/$name"
}
x264=(-c:v libx264 -preset veryfast -g 12 -pix_fmt yuv420p)
# Edits the header alone, so the coded pictures stay the same.
retag() { ffmpeg -nostdin -y -v error -i "$out/$1" -c copy -bsf:v "h264_metadata=$3" "$out/$2"; }

# One hardware decoder must serve all of these.
clip alike_plain.mp4 208x160 24 "${x264[@]}"
clip alike_cropped.mp4 200x150 24 "${x264[@]}" -crf 26
clip alike_full_range.mp4 208x160 24 "${x264[@]}" -pix_fmt yuvj420p -refs 3
clip alike_baseline.mp4 194x146 24 "${x264[@]}" -profile:v baseline
retag alike_plain.mp4 alike_top_cropped.mp4 crop_top=6:crop_bottom=2

clip h264_709.mp4 208x160 24 "${x264[@]}" -colorspace bt709
ffmpeg -nostdin -y -v error -i "$out/alike_cropped.mp4" -c copy -metadata:s:v rotate=90 "$out/h264_turned.mp4"
clip hevc.mp4 200x152 24 -c:v libx265 -preset ultrafast -pix_fmt yuv420p -x265-params log-level=none:keyint=12
clip hevc_10_bits.mp4 200x152 24 -c:v libx265 -preset ultrafast -pix_fmt yuv420p10le -colorspace bt2020nc \
  -x265-params log-level=none:keyint=12
clip hevc_444.mp4 200x152 24 -c:v libx265 -preset ultrafast -pix_fmt yuv444p -x265-params log-level=none:keyint=12
clip vp8.webm 200x152 24 -c:v libvpx -deadline realtime -auto-alt-ref 0 -g 12 -b:v 400k
clip vp9.webm 200x152 24 -c:v libvpx-vp9 -deadline realtime -lag-in-frames 0 -g 12 -pix_fmt yuv420p
clip av1.mp4 200x152 24 -c:v libaom-av1 -usage realtime -cpu-used 8 -lag-in-frames 0 -g 12 -pix_fmt yuv420p

# These go to the CPU: by Stoker's choice, and by the card's.
clip cpu_mpeg4.mp4 200x152 24 -c:v mpeg4 -g 12
clip cpu_tiny.mp4 32x32 24 "${x264[@]}"

[ "${2:-}" = --no-timing ] || clip timing_720p.mp4 1280x720 300 "${x264[@]}" -g 250 -b:v 2M
mv -T "$out" "$1"
