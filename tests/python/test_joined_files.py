"""Files that were cut, joined or remuxed without being encoded again."""

import check_frames
import numpy as np
import pytest
from test_frames import assert_random_reads_match_sequential
from videos import ffmpeg, psnr

import stoker as sk

PATTERN = "testsrc2=s=96x64:r=25,hue=h=n*7"
OPEN_GOP = "-c:v libx264 -g 10 -bf 2 -sc_threshold 0 -x264-params open-gop=1"


def make(path, options, source=PATTERN, frames=40):
    ffmpeg("-f", "lavfi", "-i", source, "-frames:v", frames, *options.split(), "-threads", 1, path)
    return path


def join(path, parts):
    listing = path.with_suffix(".txt")
    listing.write_text("".join(f"file '{part.name}'\n" for part in parts))
    ffmpeg("-f", "concat", "-i", listing, "-c", "copy", path)
    return path


def each_frame_afresh(path):
    return np.stack([sk.VideoReader(path)[i] for i in range(len(sk.VideoReader(path)))])


@pytest.mark.parametrize("container", ["mp4", "mkv", "ts"])
@pytest.mark.parametrize("change", [":chroma-qp-offset=8", " -crf 35"])
def test_parameter_sets_that_come_only_at_the_join(tmp_path, container, change):
    parts = [make(tmp_path / "a.mp4", OPEN_GOP), make(tmp_path / "b.mp4", OPEN_GOP + change)]
    path = join(tmp_path / f"joined.{container}", parts)
    assert np.array_equal(
        each_frame_afresh(path), np.concatenate([sk.VideoReader(part)[:] for part in parts])
    )
    assert_random_reads_match_sequential(path, rounds=30)


@pytest.mark.parametrize("container", ["mp4", "mkv", "ts"])
@pytest.mark.parametrize("codec", ["-c:v libx264 -g 10", OPEN_GOP])
def test_each_part_keeps_its_own_colours(tmp_path, container, codec):
    plain = make(tmp_path / "a.mp4", codec)
    tagged = make(tmp_path / "b.mp4", f"{codec} -colorspace bt709 -color_range pc -pix_fmt yuvj420p")
    path = join(tmp_path / f"joined.{container}", [plain, tagged, plain])
    expected = np.concatenate([sk.VideoReader(part)[:] for part in (plain, tagged, plain)])
    assert np.array_equal(sk.VideoReader(path)[:], expected)
    assert np.array_equal(each_frame_afresh(path), expected)
    assert_random_reads_match_sequential(path, rounds=30)


@pytest.mark.parametrize("codec", ["mpeg4 -bf 2 -b_strategy 1", "libx264 -x264-params zones=0,30,bframes=0"])
def test_b_pictures_that_begin_late_in_a_file_without_presentation_times(tmp_path, codec):
    source = f"{PATTERN},noise=alls=100:allf=t:enable='lt(n,20)',fade=in:0:30"
    original = make(tmp_path / "a.avi", f"-c:v {codec} -g 100", source, frames=70)
    ffmpeg("-i", original, "-c", "copy", tmp_path / "b.mp4")
    assert check_frames.fault(tmp_path / "b.mp4") is None
    assert psnr(each_frame_afresh(tmp_path / "b.mp4")[:60], sk.VideoReader(original)[:60]) > 100


def test_a_join_of_cuts_leaves_the_first_parts_times_alone(tmp_path):
    whole = make(tmp_path / "whole.mp4", "-c:v libx264 -g 25 -bf 3", frames=150)
    for name, start in (("a.mp4", 0), ("b.mp4", 3.3)):
        ffmpeg("-ss", start, "-i", whole, "-t", 2.1, "-c", "copy", tmp_path / name)
    times = sk.VideoReader(join(tmp_path / "joined.mp4", [tmp_path / "a.mp4", tmp_path / "b.mp4"])).timestamps
    np.testing.assert_allclose(times[:45], np.arange(45) / 25, atol=1e-6)
    assert (np.diff(times) >= 0).all()


def test_a_slow_time_lapse_is_no_jump_of_the_clock(tmp_path):
    path = make(tmp_path / "lapse.ts", "-c:v libx264 -bf 0", "testsrc2=s=96x64:r=1/15", frames=8)
    np.testing.assert_allclose(sk.VideoReader(path).timestamps, np.arange(8) * 15)


def test_intra_refresh_has_places_to_start(ok):
    assert len(sk.VideoReader(ok / "h264_intra_refresh.mp4").keyframes) >= 4
