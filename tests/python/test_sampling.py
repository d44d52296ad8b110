"""Which frames are chosen, judged by the numbers that the pictures themselves show."""

import pickle

import numpy as np
import pytest
from videos import read_numbers, write_numbered

import stoker as sk


def draw(path, frames, count=1):
    (batch,) = sk.Loader(sk.open([path] * count), {"v": sk.Video("path", frames)}, batch_size=count)
    info = batch.info["v"]
    real = info.frames >= 0
    assert np.array_equal(read_numbers(batch["v"])[1][real], info.frames[real])
    assert not batch["v"][~real].any() and np.isnan(info.timestamps[~real]).all()
    return info


@pytest.mark.parametrize(
    ("frames", "expected", "padded"),
    [
        (sk.Clip(4, 3, at="start"), [0, 3, 6, 9], 0),
        (sk.Clip(4, stride=3, at="center"), [15, 18, 21, 24], 0),
        (sk.Clip(4, 13), [0, 13, 26, 39], 0),
        (sk.Clip(4, 15), [0, 15, 30, 39], 1),
        (sk.Clip(5, 15, pad="loop"), [0, 15, 30, 5, 20], 2),
        (sk.Clip(4, 15, pad="zeros"), [0, 15, 30, -1], 1),
        (sk.Clip(5, fps=10, at="start"), [0, 2, 5, 7, 10], 0),
        (sk.Clip(3, fps=50, at="start"), [0, 0, 1], 0),
        (sk.Clip(4, fps=1.25, pad="loop"), [0, 20, 0, 20], 2),
        (sk.Segments(4, at="center"), [5, 15, 25, 35], 0),
        (sk.Segments(42), [*range(40), 39, 39], 2),
        (sk.Uniform(1), [0], 0),
        (sk.Uniform(fps=2), [0, 20, 39], 0),
        (sk.Uniform(fps=2, multiple=2), [0, 39], 0),
        (sk.Uniform(fps=1, min=4), [0, 13, 26, 39], 0),
        (sk.Uniform(fps=20, max=5, multiple=2), [0, 13, 26, 39], 0),
        (sk.Uniform(fps=100), list(range(40)), 0),
        (sk.At([7, 2, 7, 50]), [7, 2, 7, 39], 1),
        (sk.At(times=[0, 0.0398, 0.03995, 0.04, 1.59, 1.6]), [0, 0, 1, 1, 39, 39], 1),
    ],
)
def test_frames_of_a_40_frame_video(numbered, frames, expected, padded):
    info = draw(numbered[0], frames)
    assert info.frames[0].tolist() == expected
    assert info.padded[0].tolist() == [False] * (len(expected) - padded) + [True] * padded
    real = info.frames >= 0
    np.testing.assert_allclose(info.timestamps[real], info.frames[real] / 25)


@pytest.mark.parametrize("n", [2, 3, 5, 7, 11, 27, 40, 79])
def test_uniform_is_numpys(numbered, n):
    assert draw(numbered[0], sk.Uniform(n)).frames[0].tolist() == np.linspace(0, 39, n).round().tolist()


def test_random_clips_start_anywhere_that_fits(numbered):
    frames = draw(numbered[0], sk.Clip(4, 10), 200).frames
    assert set(frames[:, 0]) == set(range(10))
    assert (np.diff(frames) == 10).all()


def test_random_segments_reach_all_of_their_part(numbered):
    frames = draw(numbered[0], sk.Segments(3), 300).frames
    assert [set(part) for part in frames.T] == [set(range(13)), set(range(13, 26)), set(range(26, 40))]


def test_fps_follows_a_variable_rate(tmp_path):
    path = write_numbered(
        tmp_path / "a.mp4", 0, 20, "-vf", "setpts='if(lt(N,10),N,4*N-30)'", "-fps_mode", "vfr"
    )
    assert draw(path, sk.Clip(6, fps=5, at="start")).frames[0].tolist() == [0, 5, 10, 11, 12, 13]


def test_a_short_video_can_be_an_error(numbered):
    with pytest.raises(sk.DataError, match=r"00.mp4 \(row 0\): is too short: it has 40 frames"):
        draw(numbered[0], sk.Clip(16, 4, pad="error"))


def test_a_crop_that_does_not_fit_names_the_file(numbered):
    with pytest.raises(sk.DataError, match=r"00.mp4: a crop of 60x60 .* its 48x64 picture"):
        sk.VideoReader(numbered[0]).read([0], [sk.Crop(60)])


def test_random_boxes_have_the_area_and_shape_asked_for(numbered):
    field = sk.Video("path", sk.At([0]), [sk.RandomResizedCrop(8, scale=(0.2, 0.5), ratio=(1, 2))])
    (batch,) = sk.Loader(sk.open([numbered[0]] * 500), {"v": field}, batch_size=500)
    top, left, height, width = batch.info["v"].box.T
    area, ratio = height * width / (48 * 64), width / height
    assert (area.min(), area.mean(), area.max()) == pytest.approx((0.2, 0.35, 0.5), abs=0.02)
    assert (ratio.min(), ratio.max()) == pytest.approx((1, 2), abs=0.1)
    assert (top.min(), left.min(), (top + height).max(), (left + width).max()) == (0, 0, 48, 64)


def test_numbers_can_come_from_the_row(numbered):
    data = sk.open({"path": numbered[:3], "step": [1, 5, 0], "side": [16.0, 24.0, 8.0]})
    field = sk.Video("path", sk.Clip(3, sk.Col("step"), at="start"), [sk.Resize((sk.Col("side"), 64))])
    loader = sk.Loader(data, {"v": field}, on_error="skip")
    first, second, third = loader
    assert (first["v"].shape, second["v"].shape, len(third["v"])) == ((1, 3, 3, 16, 64), (1, 3, 3, 24, 64), 0)
    assert read_numbers(second["v"])[1].tolist() == [[0, 5, 10]]
    assert "stride must be at least 1, not 0" in loader.errors[0].reason


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: sk.Clip(0), ValueError, "n must be from 1"),
        (lambda: sk.Clip(2.5), TypeError, "n must be a whole number"),
        (lambda: sk.Clip(8, 2, fps=4), ValueError, "stride or fps"),
        (lambda: sk.Clip(8, fps=float("nan")), ValueError, "fps must be above 0"),
        (lambda: sk.Clip(8, at="centre"), ValueError, "'center'"),
        (lambda: sk.Clip(8, pad="edge"), ValueError, "'repeat_last'"),
        (lambda: sk.Segments(8, at="start"), ValueError, "one of 'random', 'center'"),
        (lambda: sk.Uniform(), ValueError, "either n or fps"),
        (lambda: sk.Uniform(8, max=4), ValueError, "go with fps"),
        (lambda: sk.Uniform(fps=2, min=5, max=7, multiple=4), ValueError, "no multiple of 4"),
        (lambda: sk.At([]), ValueError, "at least one"),
        (lambda: sk.At([-1]), ValueError, "negative"),
        (lambda: sk.Resize(224), TypeError, r"Resize\(short_side=224\)"),
        (lambda: sk.Resize((8, 8), short_side=8), ValueError, "exactly one"),
        (lambda: sk.Resize((8, 8, 8)), ValueError, "2 numbers"),
        (lambda: sk.Crop(0), ValueError, "each side"),
        (lambda: sk.RandomResizedCrop(8, scale=(1, 0.5)), ValueError, "low <= high"),
        (lambda: sk.Flip(2), ValueError, "from 0 to 1"),
        (lambda: sk.Video("path", 16), TypeError, "frames must be a Clip"),
        (lambda: sk.Video("path", sk.Clip(1), [sk.Flip]), TypeError, "ops takes"),
        (lambda: sk.Video("path", sk.Clip(1), mean=0.5), ValueError, "need a float dtype"),
        (lambda: sk.Video("path", sk.Clip(1), dtype="float32", std=0), ValueError, "std must be above 0"),
        (lambda: sk.Video("path", sk.Clip(1), dtype="float32", mean=114, std=57), ValueError, "by 255"),
        (lambda: sk.Video(sk.Clip(1)), TypeError, "the column comes first"),
        (lambda: sk.Video("path", sk.Clip(1), dtype="float64"), ValueError, "dtype must be one of"),
        (lambda: sk.Video("path", sk.Clip(1), layout="HWC"), ValueError, "layout must be one of"),
    ],
)
def test_a_wrong_argument_fails_at_the_call_that_made_it(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_fields_are_values():
    field = sk.Video("path", sk.At(np.arange(3)), [sk.Crop([8, 8])], dtype=np.float32, mean=[0.5] * 3)
    same = sk.Video("path", sk.At((0, 1, 2)), (sk.Crop((8, 8)),), dtype="float32", mean=(0.5,) * 3)
    assert pickle.loads(pickle.dumps(field)) == same
    assert hash(field) == hash(same)
