import gc
import pickle
import weakref

import numpy as np
import pytest
import torch
from videos import read_numbers

import stoker as sk

CLIP = sk.Video("path", sk.Clip(4, 3))
AUGMENTED = sk.Video("path", sk.Clip(4, 3), [sk.RandomResizedCrop(32), sk.Flip()], dtype="float32")


@pytest.fixture
def data(numbered):
    columns = {"label": range(12), "weight": np.arange(12) / 2, "text": list("abcdefghijkl")}
    return sk.open({"path": numbered, **columns})


def clips_by_row(loader, name="v"):
    return {
        row: clip.tobytes()
        for batch in loader
        for row, clip in zip(batch.info.rows, batch[name], strict=True)
    }


def test_a_batch_holds_each_rows_clip_and_values(data):
    loader = sk.Loader(
        data, {"v": CLIP, "y": "label", "w": "weight", "t": "text"}, batch_size=5, shuffle=True
    )
    batches = list(loader)
    assert [len(batch["v"]) for batch in batches] == [5, 5, 2] and len(loader) == 3
    assert sorted(row for batch in batches for row in batch.info.rows) == list(range(12))
    for batch in batches:
        rows = batch.info.rows
        videos, frames = read_numbers(batch["v"])
        assert isinstance(batch, dict) and list(batch) == ["v", "y", "w", "t"]
        assert (videos == rows[:, None]).all() and np.array_equal(frames, batch.info["v"].frames)
        assert batch["y"].dtype == np.int64 and batch["y"].tolist() == rows.tolist()
        assert batch["w"].tolist() == (rows / 2).tolist()
        assert batch["t"] == ["abcdefghijkl"[row] for row in rows]
        assert batch.info["v"].box.tolist() == [[0, 0, 48, 64]] * len(rows)
        assert not (batch.info.duplicate.any() or batch.info.replaced.any() or batch.info["v"].flipped.any())


def test_batches_are_the_same_bytes_for_any_threads_and_memory(data):
    def run(**options):
        loader = sk.Loader(data, {"v": AUGMENTED}, batch_size=4, shuffle=True, seed=5, **options)
        return [(batch.info.rows.tolist(), batch["v"].tobytes()) for _ in range(3) for batch in loader]

    assert run(threads=1) == run(threads=2) == run(threads=9) == run(threads=3, memory=0)


def test_a_clip_depends_on_seed_epoch_row_and_field_name_alone(data):
    first = clips_by_row(loader := sk.Loader(data, {"v": AUGMENTED}, batch_size=3))
    assert clips_by_row(sk.Loader(data, {"other": CLIP, "v": AUGMENTED}, batch_size=7, shuffle=True)) == first
    others = [
        clips_by_row(loader),
        clips_by_row(sk.Loader(data, {"v": AUGMENTED}, seed=1)),
        clips_by_row(sk.Loader(data, {"w": AUGMENTED}), "w"),
    ]
    assert all(other[row] != first[row] for other in others for row in first)


def test_the_loader_gives_what_the_reader_gives(data):
    options = {"layout": "CTHW", "dtype": "float16", "mean": 0.5, "std": (0.2, 0.3, 0.4)}
    ops = [sk.Resize(short_side=40), sk.Crop(36)]
    for batch in sk.Loader(data, {"v": sk.Video("path", sk.Segments(5), ops, **options)}, batch_size=4):
        for row, frames, clip in zip(batch.info.rows, batch.info["v"].frames, batch["v"], strict=True):
            assert np.array_equal(clip, sk.VideoReader(data.locate(row)).read(frames, ops, **options))


def test_torch_tensors(data):
    batch = next(iter(sk.Loader(data, {"v": AUGMENTED, "y": "label"}, batch_size=2, framework="torch")))
    assert (batch["v"].dtype, batch["v"].shape, batch["y"].dtype) == (
        torch.float32,
        (2, 4, 3, 32, 32),
        torch.int64,
    )
    assert batch["v"].is_contiguous()
    copy = pickle.loads(pickle.dumps(batch))
    assert torch.equal(copy["v"], batch["v"]) and np.array_equal(copy.info["v"].box, batch.info["v"].box)


@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_any_view_keeps_a_batch_from_being_overwritten(data, framework):
    with sk.Loader(data, {"v": AUGMENTED}, batch_size=2, framework=framework) as loader:
        view = next(iter(loader))["v"][1, 2]
        view += 1
        saved = np.asarray(view).copy()
        for _ in range(5):
            assert sum(1 for _ in loader) > 0
    assert np.array_equal(view, saved)


def test_clips_of_different_shapes_are_named(numbered, ok):
    loader = sk.Loader(sk.open([numbered[0], ok / "vfr.mp4"]), {"v": CLIP}, batch_size=2)
    with pytest.raises(ValueError, match=r"\(4, 3, 48, 64\) from .*00.mp4 \(row 0\) and \(4, 3, 96, 160\)"):
        next(iter(loader))


def test_a_loader_that_is_dropped_is_freed_even_in_a_cycle(data):
    class Trainer:
        def __init__(self):
            self.loader = sk.Loader(data, {"v": CLIP}, order=self.batches)

        def batches(self, data, epoch, rng):
            yield from ([row] for row in range(len(data)))

    trainer = Trainer()
    next(iter(trainer.loader))
    loader = weakref.ref(trainer.loader)
    del trainer
    gc.collect()
    assert loader() is None


def test_a_loader_shows_what_it_loads():
    rows = sk.open({"path": ["a.mp4"] * 1200, "label": [0] * 1200})
    with sk.Loader(rows, {"name": "path", "y": "label"}, batch_size=8, rank=1, world_size=2) as loader:
        shown = repr(loader)
    assert shown == repr(loader) == "<stoker.Loader of 1,200 rows, batch_size=8, rank 1 of 2: name, y>"


def test_a_closed_loader_says_so(data):
    with sk.Loader(data, {"v": CLIP}) as loader:
        batches = iter(loader)
        next(batches)
    with pytest.raises(sk.Error, match="closed"):
        next(batches)


@pytest.mark.parametrize(
    ("fields", "options", "error", "message"),
    [
        ({"v": "lable"}, {}, ValueError, "lable.*label"),
        ({"v": sk.Video("label", sk.Clip(1))}, {}, ValueError, "numbers, not paths"),
        ({"v": sk.Video("path", sk.Clip(sk.Col("text")))}, {}, ValueError, "text, not numbers"),
        ({}, {}, ValueError, "at least one field"),
        (CLIP, {}, TypeError, "fields must be a dict"),
        ({"v": CLIP}, {"batch_size": 0}, ValueError, "batch_size"),
        ({"v": CLIP}, {"threads": 0}, ValueError, "threads"),
        ({"v": CLIP}, {"memory": "lots"}, ValueError, "2GiB"),
        ({"v": CLIP}, {"on_error": "ignore"}, ValueError, "'skip'"),
        ({"v": CLIP}, {"max_errors": 5}, ValueError, "share of the rows"),
        ({"v": CLIP}, {"timeout": 0}, ValueError, "timeout"),
        ({"v": CLIP}, {"framework": "keras"}, ValueError, "'torch'"),
        ({"v": CLIP}, {"shuffle": True, "order": sk.Shuffle()}, ValueError, "not both"),
        ({"v": CLIP}, {"rank": 2, "world_size": 2}, ValueError, "rank must be from 0 to 1"),
    ],
)
def test_wrong_arguments(data, fields, options, error, message):
    with pytest.raises(error, match=message):
        sk.Loader(data, fields, **options)


def test_an_epoch_that_drop_last_leaves_empty_is_pointed_out():
    loader = sk.Loader(
        sk.open({"n": [1, 2, 3]}), {"n": "n"}, batch_size=2, drop_last=True, rank=0, world_size=2
    )
    with pytest.warns(UserWarning, match="a step takes 4 rows, and the data has 3"):
        assert list(loader) == []


def test_a_batchs_info_prints_as_one_line(numbered):
    loader = sk.Loader(sk.open(numbered[:1]), {"v": sk.Video("path", sk.Clip(2))}, rank=1, world_size=2)
    assert (
        repr(next(iter(loader)).info)
        == "<stoker.BatchInfo of rows [0], 1 duplicate, info['v'] is a ClipInfo>"
    )
