"""Frame i is the i-th picture of a plain sequential decode, however it is reached."""

import json
import random
import shutil
import struct
import subprocess

import check_frames
import numpy as np
import pytest
from videos import ffmpeg, hard_cases, read_numbers, write_numbered

import stoker as sk

HARD_CASES = sorted((hard_cases() / "ok").iterdir())
each_hard_case = pytest.mark.parametrize("path", HARD_CASES, ids=lambda path: path.name)


def test_all_the_hard_cases_were_made():
    assert len(HARD_CASES) == 69


@each_hard_case
def test_frames_are_ffmpegs(path):
    assert check_frames.fault(path) is None


def random_request(rng, count, last):
    start = rng.choice([rng.randrange(count), min(last + rng.randrange(4), count - 1)])
    return rng.choice(
        [
            [start],
            list(range(start, count, rng.randint(1, 9)))[: rng.randint(1, 8)],
            rng.choices(range(count), k=rng.randint(2, 6)),
        ]
    )


def assert_random_reads_match_sequential(path, rounds=80):
    expected = sk.VideoReader(path)[:]
    rng = random.Random(path.name)
    readers = [sk.VideoReader(path), sk.VideoReader(path.read_bytes())]
    request = [0]
    for _ in range(rounds):
        request = random_request(rng, len(expected), max(request))
        reader = readers[rng.random() < 0.2]
        assert np.array_equal(reader.read(request), expected[request]), request


@each_hard_case
def test_random_sequences_of_reads_match_a_sequential_decode(path):
    assert_random_reads_match_sequential(path)


X265 = "log-level=error:pools=none:frame-threads=1"
STREAMS = {
    "h264-open-gop-pyramid": "-c:v libx264 -g 9 -bf 5 -refs 4 -x264-params open-gop=1:b-pyramid=normal",
    "h264-refresh-b": "-c:v libx264 -g 10 -bf 2 -x264-params intra-refresh=1",
    "h264-slices": "-c:v libx264 -g 10 -bf 2 -slices 3",
    "h264-all-intra": "-c:v libx264 -g 1",
    "hevc-layers": f"-c:v libx265 -x265-params {X265}:keyint=14:bframes=4:temporal-layers=1",
    "hevc-no-b": f"-c:v libx265 -x265-params {X265}:keyint=8:bframes=0",
    "mpeg4": "-c:v mpeg4 -g 9 -bf 2",
    "mpeg2": "-c:v mpeg2video -g 9 -bf 2",
}


@pytest.mark.parametrize("container", ["mp4", "mkv", "ts", "avi", "nut"])
@pytest.mark.parametrize("stream", STREAMS)
def test_codecs_and_containers_combine(tmp_path, stream, container):
    path = tmp_path / f"{stream}.{container}"
    tag = ["-vtag", "HEVC"] if container == "avi" and "hevc" in stream else []
    source = ["-f", "lavfi", "-i", "testsrc2=s=96x64:r=25,hue=h=n*7,trim=end_frame=45"]
    ffmpeg(*source, *STREAMS[stream].split(), *tag, "-threads", 1, path)
    assert check_frames.fault(path) is None
    assert_random_reads_match_sequential(path, rounds=40)


@pytest.mark.parametrize(
    "options",
    [
        "-c:v rawvideo -pix_fmt yuyv422 a.avi",
        "-c:v rawvideo -pix_fmt nv12 a.nut",
        "-c:v rawvideo -pix_fmt pal8 a.avi",
        "-c:v rawvideo -pix_fmt bgr24 a.avi",
        "-c:v png -pix_fmt rgb48be a.mov",
        "-c:v qtrle a.mov",
        "-c:v ffv1 -g 5 -pix_fmt yuv410p a.mkv",
        "-c:v ffv1 -pix_fmt yuv440p12le a.mkv",
        "-c:v huffyuv a.avi",
        "-c:v msmpeg4v2 a.avi",
        "-c:v rv20 a.rm",
        "-c:v libx264 -bf 2 -g 6 a.flv",
        "-c:v mpeg2video -bf 2 -g 6 a.mxf",
        "-f apng a.png",
        "-pix_fmt yuv420p a.y4m",
    ],
)
def test_unusual_formats(tmp_path, options):
    *arguments, name = options.split()
    ffmpeg("-f", "lavfi", "-i", "testsrc2=s=160x96:r=25,trim=end_frame=20", *arguments, tmp_path / name)
    assert check_frames.fault(tmp_path / name) is None
    assert_random_reads_match_sequential(tmp_path / name, rounds=20)


@pytest.mark.parametrize(("a", "b", "c", "d"), [(-1, 0, 0, 1), (1, 0, 0, -1), (0, 1, 1, 0), (0, -1, -1, 0)])
def test_mirrored_display_matrices(ok, tmp_path, a, b, c, d):
    content = bytearray((ok / "h264_b_pyramid.mp4").read_bytes())
    struct.pack_into(">5i", content, content.index(b"tkhd") + 44, a << 16, b << 16, 0, c << 16, d << 16)
    (path := tmp_path / "mirrored.mp4").write_bytes(content)
    assert check_frames.fault(path) is None

    reader = sk.VideoReader(path)
    turned = np.rot90(sk.VideoReader(ok / "h264_b_pyramid.mp4")[5], -reader.info.rotation // 90, (1, 2))
    assert reader.info.mirrored
    assert np.abs(reader[5].astype(int) - turned[..., ::-1]).max() <= 1


def test_decoders_carry_nothing_from_one_file_to_the_next():
    rng = random.Random(0)
    paths = [path for path in HARD_CASES if path.suffix in (".mp4", ".mkv", ".ts", ".webm")]
    expected = {path: sk.VideoReader(path)[:] for path in paths}
    for path in rng.choices(paths, k=600):
        frame = rng.randrange(len(expected[path]))
        assert np.array_equal(sk.VideoReader(path)[frame], expected[path][frame]), (path.name, frame)


@pytest.mark.parametrize(
    "name",
    [
        "vfr.mp4",
        "vfr_jitter.mp4",
        "late_start.mp4",
        "edit_list_cut.mp4",
        "duplicate_pts.mkv",
        "ntsc_rate.mkv",
    ],
)
def test_timestamps_are_ffprobes_from_zero(ok, name):
    command = ["ffprobe", "-v", "error", "-show_entries", "frame=pts_time", "-of", "json", ok / name]
    times = np.array(
        [float(frame["pts_time"]) for frame in json.loads(subprocess.check_output(command))["frames"]]
    )
    np.testing.assert_allclose(sk.VideoReader(ok / name).timestamps, times - times[0], atol=2e-6)


@pytest.mark.parametrize(
    "name",
    [
        "ts_clock_wrap.ts",
        "ts_clock_reset.ts",
        "h264_bare.h264",
        "h264_no_pts.avi",
        "mpeg2_program_stream.mpg",
        "mpeg4_b_frames.avi",
    ],
)
def test_missing_or_jumping_timestamps_become_a_steady_clock(ok, name):
    reader = sk.VideoReader(ok / name)
    np.testing.assert_allclose(reader.timestamps, np.arange(len(reader)) / 25, atol=1e-6)
    assert reader.info.fps == pytest.approx(25)


def pad_before_frames(content, gap):
    """The head and tail of a copy of an MP4 whose one chunk of frames lies `gap` bytes further on."""
    mdat, moov, stco = (content.rindex(name) - 4 for name in (b"mdat", b"moov", b"stco"))
    assert mdat < moov and struct.unpack_from(">I", content, stco + 12) == (1,)
    offset = struct.unpack_from(">I", content, stco + 16)[0] + gap
    tail = bytearray(
        content[:stco] + struct.pack(">I4sIIQ", 24, b"co64", 0, 1, offset) + content[stco + 20 :]
    )
    for parent in (b"moov", b"trak", b"mdia", b"minf", b"stbl"):
        at = tail.index(parent, moov) - 4
        struct.pack_into(">I", tail, at, struct.unpack_from(">I", tail, at)[0] + 4)
    return content[:mdat] + struct.pack(">I4sQ", 1, b"free", gap), bytes(tail[mdat:]), mdat + gap


@pytest.fixture
def past_4_gib(tmp_path):
    head, tail, offset = pad_before_frames(
        write_numbered(tmp_path / "a.mp4", 3, 40).read_bytes(), 2**32 + 100
    )
    with (tmp_path / "large.mp4").open("wb") as sparse:
        sparse.write(head)
        sparse.seek(offset)
        sparse.write(tail)
    yield tmp_path / "large.mp4"
    shutil.rmtree(tmp_path)


def test_a_file_past_4_gib(past_4_gib):
    assert read_numbers(sk.VideoReader(past_4_gib).read([39, 0, 17]))[1].tolist() == [39, 0, 17]


def test_bytes_past_4_gib(past_4_gib):
    content = np.memmap(past_4_gib, mode="r")
    assert read_numbers(sk.VideoReader(memoryview(content)).read([39, 0, 17]))[1].tolist() == [39, 0, 17]
