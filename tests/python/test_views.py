"""Windows, clips, crops, copies and `like`, judged by what the pictures show and by torchvision."""

import itertools

import numpy as np
import pytest
import torch
import torchvision.transforms.v2.functional as tv
from videos import encode, ffmpeg, psnr, read_numbers, write_numbered

import stoker as sk


def one_batch(columns, fields, **options):
    data = sk.open(columns)
    (batch,) = sk.Loader(data, fields, batch_size=len(data), **options)
    return batch


def shown(path, video, **cells):
    """The frames that one row's clips show, and which of them are padding."""
    batch = one_batch({"path": [path], **{name: [cell] for name, cell in cells.items()}}, {"v": video})
    info = batch.info["v"]
    real = info.frames >= 0
    assert np.array_equal(read_numbers(batch["v"])[1][real], info.frames[real])
    assert not batch["v"][~real].any()
    return info.frames[0].tolist(), info.padded[0].tolist()


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """Twenty lossless frames of 60x100, in which no two places look alike."""
    rng = np.random.default_rng(0)
    coarse = torch.from_numpy(rng.integers(0, 256, (20, 3, 6, 10), np.uint8))
    frames = tv.resize(coarse, [60, 100]).permute(0, 2, 3, 1).contiguous().numpy()
    path = encode(tmp_path_factory.mktemp("scene") / "scene.mkv", frames, "-c:v", "ffv1", "-pix_fmt", "bgr0")
    return path, torch.from_numpy(frames).permute(0, 3, 1, 2)


@pytest.mark.parametrize(
    ("frames", "window", "expected"),
    [
        (sk.Clip(3, 2, at="spread", clips=4), {}, [[0, 2, 4], [12, 14, 16], [23, 25, 27], [35, 37, 39]]),
        (sk.Clip(3, 2, at="spread"), {}, [0, 2, 4]),
        (sk.Clip(2, 5, at="start", clips=3), {}, [[0, 5], [10, 15], [20, 25]]),
        (sk.Clip(2, at="center", clips=2), {}, [[9, 10], [28, 29]]),
        (sk.Clip(2, fps=5, at="spread", clips=2), {}, [[0, 5], [34, 39]]),
        (sk.Clip(2, fps=5, at="start", clips=2), {}, [[0, 5], [10, 15]]),
        (sk.Clip(2, 3, at="spread", clips=2), {"start": 0.4, "end": 0.8}, [[10, 13], [16, 19]]),
        (sk.Clip(2, at="start"), {"start": 0.41}, [11, 12]),
        (sk.Clip(4, 4, pad="loop"), {"start": 0.4, "end": 0.8}, [10, 14, 18, 12]),
        (sk.Clip(3, fps=5), {"start": 0.4, "end": 0.8}, [10, 15, 19]),
        (sk.Clip(3, fps=5, pad="loop"), {"start": 0.4, "end": 0.8}, [10, 15, 10]),
        (sk.Uniform(3), {"start": 1.0, "end": 99}, [25, 32, 39]),
        (sk.Uniform(fps=10), {"start": 0.4, "end": 0.8}, [10, 13, 16, 19]),
        (sk.Uniform(2), {"start": 0.41, "end": 0.42}, [10, 10]),
        (sk.Segments(2, at="center"), {"end": 0.8}, [5, 15]),
        (sk.At([0, 2]), {"start": 1.0}, [25, 27]),
        (sk.At([[0, 1], [7, 3]]), {}, [[0, 1], [7, 3]]),
        (sk.At([5, 20], offsets=[-1, 1]), {}, [4, 6, 19, 21]),
        (sk.At(times=[0, 0.5]), {"start": 0.41}, [10, 22]),
        (sk.At(times=0.119, tolerance=0.002), {}, [3]),
        (sk.At(times=0.04, offsets=[-0.08, 0], pad="zeros"), {"start": 0.4}, [-1, 11]),
        (sk.At(0, offsets=[-2, 0], pad="loop"), {"start": 0.4, "end": 0.8}, [18, 10]),
        (lambda ctx: [0, len(ctx.window) - 1], {"start": 0.4, "end": 0.8}, [10, 19]),
        (lambda ctx: np.array([[ctx.info.frames - 1, 0]]), {}, [[39, 0]]),
    ],
)
def test_frames_within_a_window(numbered, frames, window, expected):
    assert shown(numbered[0], sk.Video("path", frames, **window))[0] == expected


def test_a_missing_start_or_end_leaves_the_window_open(numbered):
    video = sk.Video("path", sk.Uniform(2), start=sk.Col("from"), end=sk.Col("to"))
    batch = one_batch(
        {"path": [numbered[0]] * 3, "from": [None, 0.4, 0.4], "to": [0.8, None, 0.8]}, {"v": video}
    )
    assert batch.info["v"].frames.tolist() == [[0, 19], [10, 39], [10, 19]]


@pytest.mark.parametrize(
    ("video", "message"),
    [
        (sk.Video("path", sk.Uniform(2), start=1.6), "its window starts at 1.600 s"),
        (
            sk.Video("path", sk.Clip(11, pad="error"), start=0.4, end=0.8),
            "window from 0.400 s to 0.800 s has 10",
        ),
        (sk.Video("path", sk.At(times=0.1, tolerance=0.01)), "no frame within the tolerance"),
        (sk.Video("path", sk.At(times=9, tolerance=0.01)), "no frame within the tolerance"),
        # The row promises an episode that the file does not hold.
        (
            sk.Video("path", sk.At(times=0.5, offsets=[0.2], tolerance=0.01), start=1, end=3),
            "no frame within",
        ),
        (sk.Video("path", sk.Uniform(2), start=sk.Col("late"), end=1), "in column 'late'.*after the start"),
        (sk.Video("path", sk.Uniform(2), [sk.Box((0, 0, 49, 10))]), "does not lie within its 48x64"),
    ],
)
def test_what_the_file_cannot_give_is_a_data_error(numbered, video, message):
    with pytest.raises(sk.DataError, match=message):
        shown(numbered[0], video, late=1.2)


@pytest.mark.parametrize("rate", [30, 30000 / 1001])
def test_float32_times_and_summed_offsets_find_their_frames_an_hour_in(tmp_path, rate):
    # The frames' numbers repeat every 256.
    piece = write_numbered(tmp_path / "piece.mp4", 0, 256, "-bf", 0, "-f", "h264")
    path = tmp_path / "hour.mp4"
    (tmp_path / "hour.h264").write_bytes(piece.read_bytes() * 430)
    ffmpeg("-r", "30" if rate == 30 else "30000/1001", "-i", tmp_path / "hour.h264", "-c", "copy", path)
    length, steps = 151, [-3, -1, 0, 2]
    bounds = np.cumsum(np.full(720, length / rate))  # As LeRobot sums its episodes' durations.
    episodes, moments = np.repeat(np.arange(690, 720), 5), np.tile([0, 1, 77, 149, 150], 30)
    columns = {
        "path": [path] * len(episodes),
        "from": bounds[episodes - 1].astype(np.float32),
        "to": bounds[episodes].astype(np.float32),
        "time": (moments / rate).astype(np.float32),
    }
    frames = sk.At(times=sk.Col("time"), offsets=[step / rate for step in steps], tolerance=1e-4)
    batch = one_batch(columns, {"v": sk.Video("path", frames, start=sk.Col("from"), end=sk.Col("to"))})
    wanted = moments[:, None] + steps
    expected = episodes[:, None] * length + wanted.clip(0, length - 1)
    assert np.array_equal(batch.info["v"].frames, expected)
    assert np.array_equal(read_numbers(batch["v"])[1], expected % 256)
    assert np.array_equal(batch.info["v"].padded, (wanted < 0) | (wanted >= length))


def test_ten_crops_are_torchvisions(scene):
    path, frames = scene
    views = sk.Video("path", sk.At([3, 1]), [sk.Crop((21, 33), at="ten")]).read(path)
    assert np.array_equal(views, torch.stack(tv.ten_crop(frames[[3, 1]], [21, 33])))


@pytest.mark.parametrize(
    ("size", "places"), [(60, [(0, 0), (0, 20), (0, 40)]), ((20, 90), [(0, 5), (20, 5), (40, 5)])]
)
def test_three_crops_run_along_the_axis_with_room(scene, size, places):
    path, frames = scene
    views = sk.Video("path", sk.At([0]), [sk.Crop(size, at="three")]).read(path)
    assert np.array_equal(views, torch.stack([tv.crop(frames[:1], *p, *views.shape[-2:]) for p in places]))


@pytest.mark.parametrize("layout", ["TCHW", "CTHW", "THWC"])
def test_views_come_by_clip_then_copy_then_crop_and_info_describes_each(scene, layout):
    path, frames = scene
    ops = [sk.Crop((40, 80), at="random"), sk.Flip(), sk.Crop(40, at="three")]
    video = sk.Video("path", sk.Clip(2, at="spread", clips=2), ops, copies=3, layout=layout)
    batch = one_batch({"path": [path] * 2}, {"v": video})
    info = batch.info["v"]
    assert info.frames[0].tolist() == [[0, 1]] * 9 + [[18, 19]] * 9
    assert len(np.unique(info.box[:, ::3].reshape(-1, 4), axis=0)) > 9 and 0 < info.flipped.sum() < 36
    assert (np.abs(np.diff(info.box[..., 1].reshape(-1, 3))) == 20).all()
    for sample, view in itertools.product(range(2), range(18)):
        expected = tv.crop(frames[info.frames[sample, view]], *info.box[sample, view].astype(int))
        expected = expected.flip(-1) if info.flipped[sample, view] else expected
        assert np.array_equal(batch["v"][sample, view], expected.permute(["TCHW".index(a) for a in layout]))


def test_the_first_copy_is_the_sample_without_copies(scene):
    def clips(copies):
        video = sk.Video("path", sk.Clip(2), [sk.RandomResizedCrop(16), sk.Flip()], copies=copies)
        return one_batch({"path": [scene[0]] * 4}, {"v": video})["v"]

    assert np.array_equal(clips(2)[:, 0], clips(1))


ADJUSTMENTS = {
    "brightness": tv.adjust_brightness,
    "contrast": tv.adjust_contrast,
    "saturation": tv.adjust_saturation,
    "hue": tv.adjust_hue,
}


@pytest.mark.parametrize(
    ("name", "amount"),
    [
        *itertools.product(list(ADJUSTMENTS)[:3], [0, 0.6, 1.7]),
        *(("hue", h) for h in (-0.5, -0.2, 0.03, 0.4)),
    ],
)
def test_each_colour_adjustment_is_torchvisions(scene, name, amount):
    path, frames = scene
    clip = sk.VideoReader(path).read([0, 1], [sk.ColorJitter(**{name: (amount, amount)})])
    assert np.abs(clip.astype(int) - ADJUSTMENTS[name](frames[:2], amount).numpy()).max() <= 1


def test_colour_jitter_draws_an_order_and_keeps_its_place_among_the_ops(scene):
    path, frames = scene
    amounts = {"brightness": 1.5, "contrast": 0.5, "saturation": 1.8}
    jitter = sk.ColorJitter(**{name: (amount, amount) for name, amount in amounts.items()})
    ops = [sk.Box((0, 0, 30, 50)), jitter, sk.Crop(20), sk.Flip(1)]
    views = sk.Video("path", sk.At([0, 5]), ops, copies=40, dtype="float32").read(path, seed=0) * 255
    candidates = []
    for order in itertools.permutations(amounts):
        pixels = frames[[0, 5], :, :30, :50]
        for name in order:
            pixels = ADJUSTMENTS[name](pixels, amounts[name])
        candidates.append(tv.center_crop(pixels, [20, 20]).flip(-1))
    scores = np.array([[psnr(view, candidate) for candidate in candidates] for view in views])
    assert scores.max(1).min() > 50 and len(set(scores.argmax(1))) == 6


def test_one_number_of_colour_jitter_is_a_range_around_no_change(tmp_path):
    path = encode(
        tmp_path / "grey.mkv", np.full((1, 8, 8, 3), 100, np.uint8), "-c:v", "ffv1", "-pix_fmt", "bgr0"
    )
    for reach in (0.4, lambda ctx: 0.4):
        levels = sk.Video("path", sk.At(0), [sk.ColorJitter(brightness=reach)], copies=300).read(path, seed=1)
        assert 59 <= levels.min() < 63 and 137 < levels.max() <= 140


def test_a_twin_shows_the_same_moments_and_pixels(scene):
    ops = [sk.RandomResizedCrop(24), sk.Flip()]
    fields = {
        "bare": sk.Video("twin", like="v"),
        "v": sk.Video("path", sk.Clip(3, 2, clips=2), ops, copies=2),
        "repeated": sk.Video("twin", sk.Clip(3, 2, clips=2), ops, like="bare"),
    }
    batch = one_batch({"path": [scene[0]] * 5, "twin": [scene[0].read_bytes()] * 5}, fields)
    assert batch["v"].shape == (5, 4, 3, 3, 24, 24)
    assert np.array_equal(batch["bare"], batch["v"]) and np.array_equal(batch["repeated"], batch["v"])


@pytest.mark.parametrize(
    ("ops", "side"), [((), 24), ([sk.Resize((48, 48))], 48), ([sk.RandomResizedCrop(24)], 24)]
)
def test_boxes_are_shared_relative_to_the_picture(scene, tmp_path, ops, side):
    path, frames = scene
    large = tv.resize(frames, [150, 170]).permute(0, 2, 3, 1).contiguous().numpy()
    twin = encode(tmp_path / "large.mkv", large, "-c:v", "ffv1", "-pix_fmt", "bgr0")
    fields = {
        "v": sk.Video("path", sk.Clip(2), [sk.RandomResizedCrop(24, scale=(0.3, 1)), sk.Flip()]),
        "twin": sk.Video("twin", None, ops, like="v"),
    }
    batch = one_batch({"path": [path] * 8, "twin": [twin] * 8}, fields, framework="torch")
    assert np.allclose(batch.info["twin"].box, batch.info["v"].box * [2.5, 1.7, 2.5, 1.7])
    assert batch["twin"].shape[-2:] == (side, side)
    assert psnr(tv.resize(batch["twin"], [24, 24]), batch["v"]) > 33


def test_seconds_are_shared_across_rates_and_containers(tmp_path):
    def write(name, count, rate):
        raw = write_numbered(tmp_path / f"{name}.h264", 0, count, "-bf", 0)
        ffmpeg("-r", rate, "-i", raw, "-c", "copy", tmp_path / name)
        return [tmp_path / name] * 12

    columns = {"a": write("a.mp4", 60, 30), "b": write("b.mkv", 60, 30), "c": write("c.mp4", 200, 60)}
    fields = {
        "a": sk.Video("a", sk.Clip(3, 4), start=0.5),
        "b": sk.Video("b", like="a"),
        "c": sk.Video("c", like="a"),
        "later": sk.Video("c", like="a", start=1.5),
        "dense": sk.Video("c", sk.Clip(24), like="a"),
        "ends": sk.Video("c", sk.Uniform(2), like="a"),
    }
    frames = {name: read_numbers(clips)[1] for name, clips in one_batch(columns, fields).items()}
    assert len(set(frames["a"][:, 0])) > 5
    assert np.array_equal(frames["b"], frames["a"]) and np.array_equal(frames["c"], 2 * frames["a"])
    assert np.array_equal(frames["later"], 2 * frames["a"] + 60)
    assert np.array_equal(frames["dense"], 2 * frames["a"][:, :1] + np.arange(24))
    assert np.array_equal(frames["ends"], frames["dense"][:, [0, -1]])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"a": sk.Video("path", like="b")}, "no such field"),
        ({"a": sk.Video("path", like="b"), "b": "path"}, "plain column"),
        ({"a": sk.Video("path", like="b"), "b": sk.Video("path", like="a")}, "circle"),
        ({"a": sk.Video("path", like="b"), "b": sk.Tensor("path")}, "no seconds"),
        ({"a": sk.Video("path", like="b"), "b": sk.Audio("path")}, "no frames to share"),
        ({"a": sk.Video("path", like="b", copies=2), "b": sk.Video("path", sk.Clip(1))}, "copies"),
        ({"a": sk.Video("path", sk.Clip(1, clips=2), like="b"), "b": sk.Video("path", sk.Clip(1))}, "clips"),
        (
            {"a": sk.Video("path", like="b"), "b": sk.Video("path", sk.Clip(1), [sk.Map(abs), sk.Flip()])},
            "Map",
        ),
    ],
)
def test_a_like_that_cannot_work_is_refused_at_once(numbered, fields, message):
    with pytest.raises(ValueError, match=message):
        sk.Loader(sk.open(numbered), fields)


@pytest.mark.parametrize("container", ["mp4", "mkv"])
@pytest.mark.parametrize("rate", [30, 24000 / 1001])
def test_rounded_timestamps_do_not_change_the_frames(tmp_path, container, rate):
    retimed = ["-vf", f"settb=1/120000,setpts=N/{rate}/TB", "-r", "30" if rate == 30 else "24000/1001"]
    path = write_numbered(tmp_path / f"video.{container}", 0, 60, *retimed)
    for step in (1, 2):
        frames, padded = shown(path, sk.Video("path", sk.Clip(12, fps=rate / step, at="spread", clips=9)))
        assert (np.diff(frames) == step).all() and frames[-1][-1] == 59 and not np.any(padded)
    for first in range(9, 13):
        video = sk.Video("path", lambda ctx: ctx.window, start=first / rate, end=(first + 3) / rate)
        assert shown(path, video)[0] == [first, first + 1, first + 2]


def test_padding_before_a_window_repeats_the_frame_that_is_shown_at_its_start(numbered):
    video = sk.Video("path", sk.At(times=0, offsets=[-0.1, 0]), start=0.41)
    assert shown(numbered[0], video) == ([10, 10], [True, False])


def test_followers_stay_within_the_leaders_window(numbered, tmp_path):
    ffmpeg("-f", "lavfi", "-i", "aevalsrc=0.5:s=1000:d=2", tmp_path / "steady.wav")
    fields = {
        "v": sk.Video("path", sk.Clip(4, 4), start=0.4, end=0.8),
        "dense": sk.Video("path", sk.Clip(8, 2), like="v"),
        "sound": sk.Audio("sound", like="v"),
        "back": sk.Video("path", sk.At(times=sk.Col("t"), offsets=[-0.2, 0]), start=0.4),
        "past": sk.Audio("sound", like="back"),
    }
    batch = one_batch(
        {"path": [numbered[0]] * 2, "sound": [tmp_path / "steady.wav"] * 2, "t": [0, 0.4]}, fields
    )
    assert read_numbers(batch["dense"])[1][0].tolist() == [10, 12, 14, 16, 18, 19, 19, 19]
    assert batch.info["dense"].padded[0].sum() == 3
    assert (batch["sound"][0, 0] > 0).tolist() == [True] * 400 + [False] * 240
    assert batch.info["sound"].samples[0] == 400
    assert (batch["past"][:, 0] > 0).tolist() == [[False] * 200 + [True] * 40, [True] * 240]


@pytest.mark.parametrize("pad", ["repeat_last", "zeros", "error"])
def test_a_still_can_follow_and_lead(numbered, tmp_path, pad):
    ffmpeg("-i", numbered[5], "-frames:v", 1, tmp_path / "mask.png")
    fields = {
        "v": sk.Video("path", sk.Clip(3, 5, pad=pad)),
        "mask": sk.Video("mask", like="v"),
        "image": sk.Image("mask"),
        "free": sk.Video("path", sk.Clip(2), like="image"),
    }
    batch = one_batch({"path": [numbered[0]] * 8, "mask": [tmp_path / "mask.png"] * 8}, fields)
    assert (read_numbers(batch["mask"])[0] == 5).all() and not batch.info["mask"].padded.any()
    assert len(set(batch.info["free"].frames[:, 0])) > 3


def test_a_follower_keeps_the_leaders_tolerance(numbered):
    frames = sk.At(times=2.0, tolerance=1e-4)
    fields = {"long": sk.Video("long", frames), "short": sk.Video("short", frames, like="long")}
    with pytest.raises(sk.DataError, match=r"00\.mp4.*no frame within the tolerance"):
        one_batch({"long": [numbered[11]], "short": [numbered[0]]}, fields)


@pytest.mark.parametrize(
    ("leading", "following", "size"),
    [([sk.Flip()], [], (48, 64)), ([sk.Crop(40), sk.Flip()], [sk.Resize(short_side=16)], (16, 16))],
)
def test_a_followers_size_is_steady_and_has_the_leaders_shape(scene, numbered, leading, following, size):
    fields = {"v": sk.Video("a", sk.At(0), leading), "twin": sk.Video("b", None, following, like="v")}
    assert one_batch({"a": [scene[0]] * 8, "b": [numbered[0]] * 8}, fields)["twin"].shape[-2:] == size
