"""A pack's pictures: the same frames and times, the right place and colours, and the promised quality."""

import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import check_frames
import numpy as np
import pack_reference
import pytest
from packs import make_pack
from videos import encode, ffmpeg, hard_cases, psnr, read_numbers, write_numbered

import stoker as sk

FORMS = {"video": {}, "strided": {"stride": 3}, "frames": {"as_": "frames"}}
each_form = pytest.mark.parametrize("form", FORMS)
HARD_CASES = sorted((hard_cases() / "ok").iterdir())


def packed_readers(paths, dest, **options):
    make_pack(paths, dest, **options)
    data = sk.open(dest)
    return [sk.VideoReader(data.locate(row)) for row in range(len(data))]


def packed_reader(path, dest, **options):
    return packed_readers([path], dest, **options)[0]


def stored_video(pack):
    columns, media = pack_reference.read_version(pack, 1)
    return media(columns["path"][0])["video"]


def from_filter(path, graph, *options):
    ffmpeg("-f", "lavfi", "-i", graph, *(options or ["-c:v", "ffv1"]), path)
    return path


def assert_shows_the_same(path, readers):
    """Every frame is judged by what the ffmpeg program makes of the source."""
    source, expected = sk.VideoReader(path), np.stack(list(check_frames.ffmpeg_frames(path)))
    for form, reader in readers.items():
        np.testing.assert_array_equal(reader.timestamps, source.timestamps, form)
        for fact in ("duration", "fps", "pixel_aspect_ratio"):
            assert getattr(reader.info, fact) == pytest.approx(getattr(source.info, fact)), form
        frames = reader.read(range(len(reader)), layout="THWC")
        assert frames.shape == expected.shape, form
        for i, frame in enumerate(frames):
            distance = check_frames.grey_distance(frame, expected[i])
            assert distance < 8, (form, i)
            for other in expected[max(i - 1, 0) : i + 2]:
                # Neighbours that differ by less than encoding does cannot be told apart.
                assert distance < check_frames.grey_distance(frame, other) + 1, (form, i)
        if min(frames.shape[1:3]) >= 32:
            for i in (0, len(frames) // 2, -1):
                assert check_frames.colour_error(frames[i], expected[i]) < 4, (form, i)


@pytest.fixture(scope="module")
def packed_hard_cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hard-cases")
    return {form: packed_readers(HARD_CASES, folder / form, **options) for form, options in FORMS.items()}


@pytest.mark.parametrize("row", range(len(HARD_CASES)), ids=lambda row: HARD_CASES[row].name)
def test_a_hard_case_keeps_its_frames_and_times(packed_hard_cases, row):
    assert_shows_the_same(
        HARD_CASES[row], {form: readers[row] for form, readers in packed_hard_cases.items()}
    )


@pytest.mark.parametrize("options", [*FORMS.values(), {"stride": 2}, {"stride": 7}], ids=str)
def test_any_request_gives_the_frames_that_it_names(tmp_path, options):
    counts = [1, 2, 5, 34, 100]
    paths = [write_numbered(tmp_path / f"{count}.mp4", count, count) for count in counts]
    rng = random.Random(0)
    for count, reader in zip(counts, packed_readers(paths, tmp_path / "pack", **options), strict=True):
        requests = [[i] for i in [*range(count), *reversed(range(count))]]
        requests += [
            list(range(start, count, step)) for step in range(1, 9) for start in range(min(count, 3))
        ]
        requests += [rng.choices(range(count), k=rng.randint(1, 6)) for _ in range(50)]
        for request in requests:
            videos, frames = read_numbers(reader.read(request))
            assert (videos.tolist(), frames.tolist()) == ([count] * len(request), request)


@each_form
def test_a_long_video_is_the_same_on_any_threads_and_can_be_packed_again(tmp_path, form):
    source = write_numbered(tmp_path / "long.mp4", 7, 1001)
    packed_reader(source, tmp_path / "one", threads=1, **FORMS[form])
    reader = packed_reader(source, tmp_path / "four", threads=4, **FORMS[form])
    assert stored_video(tmp_path / "one") == stored_video(tmp_path / "four")
    (again,) = packed_readers(sk.open(tmp_path / "one"), tmp_path / "again", stride=2, short_side=24)
    for one in (reader, again):
        assert read_numbers(one[:])[1].tolist() == [i % 256 for i in range(1001)]


def test_videos_of_one_size_share_a_header_whatever_their_content_and_rate(tmp_path):
    calm = from_filter(tmp_path / "calm.mkv", "color=teal:s=96x64:r=10:d=1")
    busy = from_filter(tmp_path / "busy.mkv", "color=gray:s=96x64:r=60:d=0.5,noise=alls=90:allf=t,setsar=2")
    make_pack([calm], tmp_path / "calm", quality=30)
    make_pack([busy], tmp_path / "busy", quality=60)
    assert stored_video(tmp_path / "calm")["header"] == stored_video(tmp_path / "busy")["header"]


def units_of(data, length_bytes):
    while data:
        end = length_bytes + int.from_bytes(data[:length_bytes], "big")
        yield data[length_bytes:end]
        data = data[end:]


def stored_planes(pack):
    """Each frame's YUV samples, as the ffmpeg program decodes the pack's packets."""
    video = stored_video(pack)
    frames, packets = zip(*video["packets"], strict=True)
    if video["codec"] == "h264":
        sps = next(units_of(video["header"][6:], 2))
        pps = next(units_of(video["header"][9 + len(sps) :], 2))
        packets = [b"\0\0\0\1" + unit for unit in [sps, pps, *units_of(b"".join(packets), 4)]]
    output = ["-fps_mode", "passthrough", "-f", "rawvideo", "-"]
    shown = np.frombuffer(ffmpeg("-f", video["codec"], "-i", "-", *output, stdin=b"".join(packets)), np.uint8)
    order = sorted(frames, key=lambda frame: (frame % video["streams"], frame))
    return shown.reshape(len(frames), -1)[np.argsort(order)]


def ffmpeg_psnrs(source, pack, scale):
    """Of the whole video, and of its worst frame."""
    planes = stored_planes(pack)
    original = ffmpeg("-i", source, "-vf", scale, "-fps_mode", "passthrough", "-f", "rawvideo", "-")
    original = np.frombuffer(original, np.uint8).reshape(planes.shape)
    return psnr(planes, original), min(map(psnr, planes, original))


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """Mostly easy, with a burst of noise that a rate control would gladly blur."""
    graph = "mandelbrot=s=256x160:r=25,gblur=sigma=1.5,format=yuv420p,trim=end_frame=48"
    return from_filter(
        tmp_path_factory.mktemp("uneven") / "a.mkv", f"{graph},noise=alls=40:allf=t:enable='between(n,20,22)'"
    )


@each_form
@pytest.mark.parametrize(
    ("quality", "short_side"),
    [(None, 80), (30, None), (48, None), pytest.param(57, None, marks=pytest.mark.slow)],
)
def test_the_quality_is_kept_and_truly_reported(uneven, tmp_path, form, quality, short_side):
    report = make_pack([uneven], tmp_path / "pack", quality=quality, short_side=short_side, **FORMS[form])
    scale = "scale=128:80" if short_side else "scale"
    scale += ":out_range=full,format=yuvj420p" if form == "frames" else ""
    mean, worst = ffmpeg_psnrs(uneven, tmp_path / "pack", scale.replace("scale:", "scale="))
    promised = quality or 39
    if (
        form != "frames" or promised < 50
    ):  # Above that, FFmpeg's own rounding to full range is what is measured.
        assert promised <= mean < promised + 6
        assert worst >= promised - 2
        assert (report.psnr, report.worst_frame_psnr) == pytest.approx((mean, worst), abs=0.7)
    assert report.psnr >= promised


@pytest.mark.parametrize("stride", [1, 4])
def test_pure_noise_reaches_the_highest_quality(tmp_path, stride):
    noise = np.random.default_rng(0).integers(0, 256, (12, 48, 64, 3), np.uint8)
    source = encode(tmp_path / "noise.mkv", noise, "-c:v", "ffv1", "-pix_fmt", "yuv420p")
    make_pack([source], tmp_path / "pack", quality=60, stride=stride)
    mean, worst = ffmpeg_psnrs(source, tmp_path / "pack", "null")
    assert mean >= 60
    assert worst >= 58


def test_a_quality_that_jpeg_cannot_keep_is_refused(numbered, tmp_path):
    with pytest.raises(sk.Error, match="JPEG frames cannot keep more than 57 dB"):
        make_pack(numbered, tmp_path / "pack", as_="frames", quality=60)


def waves(height, width):
    """Smooth enough to survive subsampling, and steep enough to show a shift by half a pixel."""
    y, x = np.mgrid[:height, :width]
    channels = [np.sin(x / 7), np.sin(y / 7), np.sin((x + y) / 11)]
    return np.rint(128 + 70 * np.stack(channels, -1)).astype(np.uint8)[None]


def turned(path, degrees):
    result = path.with_name(f"{degrees}.mov")
    try:
        ffmpeg("-display_rotation", degrees, "-i", path, "-c", "copy", result)
    except subprocess.CalledProcessError:  # The option came with FFmpeg 6.
        ffmpeg("-i", path, "-c", "copy", "-metadata:s:v", f"rotate={degrees}", result)
    return result


@pytest.mark.parametrize("pixels", ["yuv420p", "yuv422p10le", "yuv444p", "yuv410p", "gbrp", "gray"])
def test_a_packed_picture_lies_exactly_over_its_original(tmp_path, pixels):
    upright = encode(tmp_path / "0.mov", waves(121, 163), "-c:v", "ffv1", "-pix_fmt", pixels)
    paths = [upright, *(turned(upright, degrees) for degrees in (90, 180, 270))]
    for short_side, as_ in [(None, "video"), (77, "video"), (77, "frames")]:
        dest = tmp_path / f"{short_side}-{as_}"
        readers = packed_readers(paths, dest, short_side=short_side, as_=as_, quality=55)
        for path, reader in zip(paths, readers, strict=True):
            resize = sk.Resize(short_side=short_side or 121, filter="bicubic")
            expected = sk.VideoReader(path).read([0], ops=[resize])
            assert reader[:].shape == expected.shape
            assert reader.info.rotation == 0
            # Chroma that is half a pixel off scores 42 dB.
            assert psnr(reader[:][..., 2:-2, 2:-2], expected[..., 2:-2, 2:-2]) > 46, (path.name, dest.name)


@each_form
def test_tiny_thin_and_wide_pictures_keep_their_size_and_none_grows(tmp_path, form):
    sizes = [(1, 1), (2, 3), (3, 17), (700, 1), (5, 16383), (4, 16384)]
    paths = [
        encode(
            tmp_path / f"{height}x{width}.mkv",
            waves(height, width).repeat(2, 0),
            "-c:v",
            "ffv1",
            "-pix_fmt",
            "yuv420p",
        )
        for height, width in sizes
    ]
    readers = packed_readers(paths, tmp_path / "pack", short_side=16, quality=50, **FORMS[form])
    for path, size, reader in zip(paths, sizes, readers, strict=True):
        assert reader[:].shape == (2, 3, *size)
        assert psnr(reader[:], sk.VideoReader(path)[:]) > 40


@pytest.mark.parametrize("program", ["", "ffmpeg"])
def test_deep_pictures_keep_ten_bits(tmp_path, monkeypatch, program):
    monkeypatch.setenv("STOKER_FFMPEG", program)
    ramp = "nullsrc=s=256x32:d=0.1,format=yuv420p10le,geq=lum=400+X/8:cb=512:cr=512"
    source = from_filter(tmp_path / "ramp.mkv", ramp)
    reader = packed_reader(source, tmp_path / "pack", quality=60)
    assert reader.info.bit_depth == 10
    assert len(np.unique(reader.read([0], dtype="float32"))) >= 24  # Eight bits have nine levels here.


@each_form
def test_colours_and_sizes_that_change_within_a_video_stay_right(tmp_path, form):
    parts = [
        ("96x64", "bt709", "tv", "yuv420p"),
        ("96x64", "smpte170m", "pc", "yuv420p"),
        ("48x48", "bt2020nc", "tv", "yuv444p10le"),
    ]
    stream = b""
    for size, matrix, levels, pixels in parts:
        graph = (
            f"color=0x30b050:s={size}:d=0.2,format=rgb24,scale=out_color_matrix={matrix}:out_range={levels}"
        )
        tags = ["-pix_fmt", pixels, "-colorspace", matrix, "-color_range", levels]
        stream += from_filter(tmp_path / "part.h264", f"{graph},format={pixels}", *tags).read_bytes()
    (tmp_path / "all.h264").write_bytes(stream)
    frames = packed_reader(tmp_path / "all.h264", tmp_path / "pack", quality=50, **FORMS[form])[:]
    assert frames.shape == (15, 3, 64, 96)
    assert np.abs(frames.mean((2, 3)) - [0x30, 0xB0, 0x50]).max() < 3


@pytest.mark.parametrize("stride", [1, 4])
def test_the_ffmpeg_program_gives_what_the_library_does(uneven, tmp_path, monkeypatch, stride):
    assert make_pack([uneven], tmp_path / "library", stride=stride, short_side=81).encoder == "libx264"
    monkeypatch.setenv("STOKER_FFMPEG", "ffmpeg")
    assert "'ffmpeg'" in make_pack([uneven], tmp_path / "program", stride=stride, short_side=81).encoder
    assert stored_video(tmp_path / "program") == stored_video(tmp_path / "library")


def fake_ffmpeg(folder, monkeypatch, script):
    """It says that it has the encoder, and then runs `script` in its place."""
    path = folder / "my ffmpeg; $HOME"
    path.write_text(f'#!/bin/sh\ncase "$*" in *encoder=libx264*) exec ffmpeg "$@";; esac\n{script}\n')
    path.chmod(0o755)
    monkeypatch.setenv("STOKER_FFMPEG", str(path))


WITH_A_QUOTA_OF_ONE_CORE = """
mount -t tmpfs none /sys/fs/cgroup
mkdir /sys/fs/cgroup/cpu
echo 100000 100000 > /sys/fs/cgroup/cpu.max
echo 100000 | tee /sys/fs/cgroup/cpu/cpu.cfs_quota_us > /sys/fs/cgroup/cpu/cpu.cfs_period_us
exec "$@"
"""


def test_threads_keep_within_a_containers_quota(numbered, tmp_path, monkeypatch):
    count_threads = 'cat /proc/$PPID/task/*/comm | grep -c stoker-dataset >> "$(dirname "$0")/threads"'
    fake_ffmpeg(tmp_path, monkeypatch, f'{count_threads}; exec ffmpeg "$@"')
    container = ["unshare", "--mount", "--map-root-user", "sh", "-ec", WITH_A_QUOTA_OF_ONE_CORE, "sh"]
    pack = [sys.executable, "-m", "stoker", "pack", numbered[0], tmp_path / "pack"]
    subprocess.run([*container, *pack], check=True, timeout=120)
    assert set((tmp_path / "threads").read_text().split()) == {"1"}


@pytest.mark.parametrize(
    ("program", "cause"), [("no-such-ffmpeg", "cannot be run"), ("true", "has no libx264")]
)
def test_a_missing_encoder_is_told_with_its_remedy(numbered, tmp_path, monkeypatch, program, cause):
    monkeypatch.setenv("STOKER_FFMPEG", program)
    with pytest.raises(sk.Error, match=f"'{program}' {cause}.*Install an ffmpeg"):
        make_pack(numbered[:1], tmp_path / "pack")
    assert make_pack(numbered[:1], tmp_path / "frames", as_="frames").rows == 1


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo Out of luck >&2; exit 3", r"ended with status 3 \(Out of luck\)"),
        ("yes noise | head -c 2000000 >&2; kill -9 $$", "ended by signal 9"),
        ("cat", "did not give the pictures"),
        ('ffmpeg "$@" | head -c -300', "encoder"),
    ],
)
def test_a_failing_encoder_is_an_error_and_no_bad_file(uneven, tmp_path, monkeypatch, script, message):
    fake_ffmpeg(tmp_path, monkeypatch, script)
    with pytest.raises(sk.Error, match=message) as caught:
        make_pack([uneven], tmp_path / "pack", on_error="skip")
    assert not isinstance(caught.value, sk.DataError)


def test_an_interrupt_ends_an_encoder_that_does_not_answer(uneven, tmp_path, monkeypatch):
    started = tmp_path / "started"
    fake_ffmpeg(tmp_path, monkeypatch, f"echo $$ >{started}.new; mv {started}.new {started}; exec sleep 100")
    with subprocess.Popen([sys.executable, "-m", "stoker", "pack", uneven, tmp_path / "pack"]) as command:
        while not started.exists() and command.poll() is None:
            time.sleep(0.02)
        os.kill(command.pid, signal.SIGINT)
        assert command.wait(30) != 0
    assert not Path("/proc", started.read_text().strip()).exists()
