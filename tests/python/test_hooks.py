"""Python within a pipeline: functions of the context, Map, Samples and reading one file."""

import gc
import pickle
import subprocess
import sys
import threading
import traceback
import weakref

import numpy as np
import pytest
import torch
from videos import read_numbers

import stoker as sk

FIRST = sk.At([0, 1])


@pytest.fixture
def data(numbered):
    return sk.open({"path": numbered, "label": range(100, 112), "box": [[2, 4, 16, 24]] * 12})


def first_batch(data, video, batch_size=4, **options):
    with sk.Loader(data, {"v": video, "label": "label"}, batch_size=batch_size, **options) as loader:
        return next(iter(loader))


def test_the_context_tells_what_is_known_so_far(data, numbered):
    seen = {}

    def note(name, result):
        def hook(ctx):
            seen.setdefault((name, ctx.index), []).append(ctx)
            return result

        return hook

    ops = [sk.Resize((24, 32)), sk.Box(note("box", (1, 2, 3, 4)))]
    video = sk.Video("path", note("frames", [3, 5]), ops, start=note("start", 0.4), copies=2)
    loader = sk.Loader(data, {"v": video}, order=sk.Buckets("label", shuffle=False), threads=1)
    loader.set_epoch(3)
    batches = {int(batch.info.rows[0]): batch for batch in loader}
    assert batches[2].info["v"].box.tolist() == [[[2, 4, 6, 8]] * 2]
    start, frames, boxes = seen["start", 2][0], seen["frames", 2][0], seen["box", 2][:2]
    assert (start.info.frames, start.info.size, start.path) == (42, (48, 64), str(numbered[2]))
    assert (frames.window, frames.frames, frames.size, frames.epoch) == (range(32), None, None, 3)
    assert frames.first_frame == 10
    assert dict(frames.row) == {"path": str(numbered[2]), "label": 102, "box": [2, 4, 16, 24]}
    assert frames.bucket == {"label": 102} and "abc"[frames.row] == "c"
    assert [(c.frames.tolist(), c.size, c.view) for c in boxes] == [([13, 15], (24, 32), v) for v in (0, 1)]
    assert len({ctx.rng.integers(2**60) for ctx in (start, frames, *boxes, seen["start", 3][0])}) == 5


def test_a_functions_choices_depend_on_the_draw_and_not_on_threads_or_a_resume(data):
    def make(**options):
        ops = [sk.Resize(short_side=lambda ctx: ctx.rng.integers(20, 40)), sk.Crop(16, at="random")]
        video = sk.Video("path", lambda ctx: ctx.rng.choice(ctx.info.frames, 3), ops)
        noise = lambda sample, ctx: sample.update(noise=ctx.rng.random())  # noqa: E731
        return sk.Loader(data, {"v": video}, batch_size=4, shuffle=True, map=noise, **options)

    def contents(batches):
        return [(batch["v"].tobytes(), batch["noise"].tolist()) for batch in batches]

    whole, stopped, resumed = make(threads=1), make(threads=4), make(threads=3)
    first, second = contents(whole), contents(whole)
    head = contents([next(iter(stopped))])
    resumed.load_state_dict(stopped.state_dict())
    assert head + contents(resumed) == first != second


@pytest.mark.parametrize(
    ("frames", "ops", "shape"),
    [
        (sk.Clip(lambda ctx: 3, clips=lambda ctx: 1), [], (1, 3, 3, 48, 64)),
        (FIRST, [sk.Resize(lambda ctx: (10, 12))], (2, 3, 10, 12)),
        (FIRST, [sk.Resize((lambda ctx: torch.tensor(10), 7))], (2, 3, 10, 7)),
        (FIRST, [sk.Crop(lambda ctx: min(ctx.size))], (2, 3, 48, 48)),
        (FIRST, [sk.Box(sk.Col("box"))], (2, 3, 16, 24)),
        (FIRST, [sk.Box(lambda ctx: (0.4, 0.6, 47.6, 63.4))], (2, 3, 48, 63)),
        (FIRST, [sk.Box((1.5, 0.5, 11, 11)), sk.Flip(lambda ctx: ctx.index > 1)], (2, 3, 11, 11)),
        (sk.Col("box"), [], (4, 3, 48, 64)),
        (sk.At([0, sk.Col("label")], offsets=lambda ctx: [0, 1]), [], (4, 3, 48, 64)),
    ],
)
def test_any_number_or_size_may_vary(data, frames, ops, shape):
    assert first_batch(data, sk.Video("path", frames, ops))["v"].shape == (4, *shape)


def explode(*arguments):
    if arguments[-1].index == 2:
        raise sk.DataError("mine", "not the file's fault")
    return arguments[0] if len(arguments) > 1 else 1


@pytest.mark.parametrize(
    ("video", "options"),
    [
        (sk.Video("path", explode), {}),
        (sk.Video("path", FIRST, [sk.Crop(explode)]), {}),
        (sk.Video("path", FIRST, [sk.Map(lambda pixels, ctx: explode(pixels, ctx))]), {}),
        (sk.Video("path", FIRST), {"map": lambda sample, ctx: explode(sample, ctx)}),
    ],
)
def test_the_users_exception_rises_with_its_traceback_and_row(data, video, options):
    with pytest.raises(sk.DataError, match="not the file's fault") as caught:
        first_batch(data, video, on_error="skip", **options)
    text = "".join(traceback.format_exception(caught.value))
    assert "in explode" in text and "row 2, " in text and "02.mp4" in text


@pytest.mark.parametrize("place", ["frames", "map", "collate"])
def test_a_stray_stop_iteration_does_not_end_the_epoch(data, place):
    def stop(*_):
        raise StopIteration

    options = {} if place == "frames" else {place: stop}
    with pytest.raises(RuntimeError, match="StopIteration was raised in the function for"):
        first_batch(data, sk.Video("path", stop if place == "frames" else FIRST), **options)


@pytest.mark.parametrize(
    ("frames", "ops", "error", "message"),
    [
        (lambda ctx: [0.5], [], ValueError, r"00.mp4 \(row 0\).*indices takes whole numbers, not 0.5"),
        (lambda ctx: [-1], [], ValueError, "must not be negative"),
        (lambda ctx: [], [], ValueError, "at least one"),
        (lambda ctx: None, [], ValueError, "whole numbers"),
        (lambda ctx: "3", [], TypeError, "must return numbers"),
        (lambda ctx: [[0, 1], [2]], [], ValueError, "different lengths"),
        (FIRST, [sk.Box(lambda ctx: (1, 2, 3))], ValueError, "takes 4 numbers, not 3"),
        (lambda ctx: [True, False], [], TypeError, "must return numbers"),
        (FIRST, [sk.Resize(lambda ctx: 8)], ValueError, "size takes 2 numbers, not 1"),
        (FIRST, [sk.Crop(lambda ctx: 0)], ValueError, "each side must be"),
        (sk.Clip(1, clips=2), [sk.Crop(lambda ctx: 8 + ctx.view)], ValueError, "8x8 and 9x9"),
        (sk.Clip(1, clips=2), [sk.Map(lambda p, ctx: p[..., ctx.view :])], ValueError, "48x64 and 48x63"),
        (FIRST, [sk.Map(lambda pixels: None)], TypeError, "must return the pixels"),
        (FIRST, [sk.Map(lambda pixels: pixels / 255)], TypeError, "must return uint8, not float64"),
        (FIRST, [sk.Map(lambda pixels: pixels[:1])], ValueError, r"returned \(1, 3, 48, 64\)"),
        (FIRST, [sk.Map(lambda pixels: pixels[..., :0])], ValueError, "only the height and width"),
    ],
)
def test_a_wrong_result_is_named_and_no_policy_hides_it(data, frames, ops, error, message):
    with pytest.raises(error, match=message):
        first_batch(data, sk.Video("path", frames, ops), on_error="replace")


@pytest.mark.parametrize("in_order", [True, False])
def test_map_takes_its_place_among_the_ops(data, numbered, in_order):
    def invert_in_place(pixels):
        assert pixels.shape == (2, 3, 20, 30) and isinstance(pixels, torch.Tensor)
        return pixels.bitwise_not_()

    ops = [
        sk.Box((4, 8, 20, 30)),
        sk.Map(invert_in_place, framework="torch"),
        sk.Map(lambda pixels: pixels.transpose(0, 1, 3, 2)),
        sk.Crop((10, 20), at="three"),
        sk.Map(lambda pixels: np.right_shift(pixels, 1, out=pixels)),
    ]
    video = sk.Video("path", sk.At([1, 99], pad="zeros"), ops, layout="THWC", dtype="float32", mean=0.5)
    batch = first_batch(data, video, in_order=in_order)
    for row, views in zip(batch.info.rows, batch["v"], strict=True):
        turned = (~sk.VideoReader(numbered[row])[1][:, 4:24, 8:38]).transpose(2, 1, 0) >> 1
        assert np.allclose(views[:, 0], turned.reshape(3, 10, 20, 3) / 255 - 0.5, atol=1e-6)
        assert not views[:, 1].any()


def test_what_a_map_returns_stays_the_users(numbered):
    constant = np.full((1, 3, 4, 4), 100, np.uint8)
    ops = [sk.Map(lambda pixels: constant), sk.ColorJitter(brightness=(2, 2))]
    assert (sk.VideoReader(numbered[0]).read([0], ops) == 200).all() and (constant == 100).all()


def test_a_function_that_hangs_is_named_by_the_timeout(data):
    release = threading.Event()
    video = sk.Video("path", lambda ctx: [int(release.wait())])
    with pytest.raises(sk.TimeoutError, match=r"running a function for .*00.mp4"):
        first_batch(data, video, timeout=0.5, threads=1)
    release.set()


def test_a_loader_whose_functions_refer_to_it_is_collected(data):
    class Trainer:
        def __init__(self):
            video = sk.Video("path", self.frames, [sk.Map(self.same)])
            self.loader = sk.Loader(data, {"v": video}, map=self.same, collate=self.same)

        def frames(self, ctx):
            return [0]

        def same(self, value):
            return value

    trainer = Trainer()
    next(iter(trainer.loader))
    trainer.loader.close()
    gone = weakref.ref(trainer)
    del trainer
    gc.collect()
    assert gone() is None


def test_python_can_end_while_functions_are_running(numbered):
    program = (
        "import sys, stoker as sk\n"
        "video = sk.Video('path', lambda ctx: [sum(range(10**5)) % 7], [sk.Map(lambda p: ~p)])\n"
        "loader = sk.Loader(sk.open(sys.argv[1:] * 50), {'v': video}, threads=4, map=lambda s: s)\n"
        "next(iter(loader))"
    )
    for _ in range(3):
        result = subprocess.run([sys.executable, "-c", program, *numbered], capture_output=True, timeout=60)
        assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.parametrize("dtype", ["uint8", "float16", "bfloat16"])
def test_reading_one_file_gives_what_the_loader_gives(data, numbered, dtype):
    ops = [sk.Box(sk.Col("box")), sk.Resize(short_side=20), sk.Crop(20, at="three")]
    video = sk.Video("path", sk.Clip(3, 2, at="spread", clips=2), ops, dtype=dtype, layout="CTHW")
    expected = first_batch(data, video, framework="torch")["v"][3]
    with open(numbered[3], "rb") as file:
        for source in (numbered[3], str(numbered[3]), numbered[3].read_bytes(), file):
            assert torch.equal(video.read(source, row={"box": [2, 4, 16, 24]}, framework="torch"), expected)


def test_reading_one_file_draws_afresh_without_a_seed_and_names_a_bad_file(numbered, bad):
    video = sk.Video("path", sk.Clip(1))
    assert len({video.read(numbered[0]).tobytes() for _ in range(8)}) > 1
    assert len({video.read(numbered[0], seed=5).tobytes() for _ in range(8)}) == 1
    assert [read_numbers(clip)[0].item() for clip in video.read(numbered[2:4])] == [2, 3]
    with pytest.raises(sk.DataError, match="no such file") as caught:
        video.read(bad / "absent.mp4")
    assert caught.value.row is None


def every_third(ctx):
    return ctx.rng.integers(10) + np.arange(0, 9, 3)


def add_noise(sample, ctx):
    sample["noise"] = ctx.rng.random()


@pytest.mark.parametrize("start_method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_samples_in_torchs_workers_are_the_loaders(data, start_method):
    fields = {"v": sk.Video("path", every_third, [sk.RandomResizedCrop(8)]), "label": "label", "path": "path"}
    samples = sk.Samples(data, fields, seed=4, map=add_noise)
    ours = sk.Loader(data, fields, batch_size=5, seed=4, map=add_noise, framework="torch")
    theirs = torch.utils.data.DataLoader(
        samples, 5, num_workers=2, persistent_workers=True, multiprocessing_context=start_method
    )
    for epoch in range(2):
        samples.set_epoch(epoch)
        for own, other in zip(ours, theirs, strict=True):
            assert own["path"] == other["path"]
            assert all(torch.equal(own[name], other[name]) for name in ("v", "label", "noise"))
    copy = pickle.loads(pickle.dumps(samples))
    assert copy.epoch == 1 and np.array_equal(copy[-1]["v"], samples[11]["v"])
    assert len(list(samples)) == 12


def test_python_can_end_while_a_function_is_inside_torch(numbered):
    program = (
        "import sys, threading, torch, stoker as sk\n"
        "inside = threading.Event()\n"
        "def busy(pixels, ctx):\n"
        "    while ctx.index > 0:\n"
        "        inside.set(), torch.rand(300, 300) @ torch.rand(300, 300)\n"
        "    return pixels\n"
        "video = sk.Video('path', sk.At(0), [sk.Map(busy)])\n"
        "loader = sk.Loader(sk.open(sys.argv[1:3]), {'v': video}, threads=2)\n"
        "next(iter(loader)), inside.wait()"
    )
    result = subprocess.run([sys.executable, "-c", program, *numbered], capture_output=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, b"")


def test_a_threads_own_values_last_as_long_as_the_thread(data):
    class Tokenizer:
        pass

    local, made = threading.local(), []

    def frames(ctx):
        if not hasattr(local, "tokenizer"):
            local.tokenizer = Tokenizer()
            made.append(weakref.ref(local.tokenizer))
        return 0

    first_batch(data, sk.Video("path", frames), batch_size=12, threads=1)
    assert [tokenizer() for tokenizer in made] == [None]


def test_iterating_over_samples_does_not_take_an_index_error_for_the_end(data):
    with pytest.raises(IndexError, match="tuple index"):
        list(sk.Samples(data, {"v": sk.Video("path", lambda ctx: (0, 1)[ctx.index])}))


def test_a_function_that_would_wait_for_its_own_loader_is_stopped(data):
    loader = sk.Loader(data, {"v": sk.Video("path", lambda ctx: len(loader))}, timeout=None)
    with pytest.raises(sk.Error, match="within a loader"):
        next(iter(loader))
