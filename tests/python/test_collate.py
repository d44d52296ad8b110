"""How samples become batches: `collate`, `map`, cells that are lists, and frameworks."""

import numpy as np
import pytest
import torch
from videos import read_numbers

import stoker as sk

RAGGED = sk.Video("path", sk.Clip(sk.Col("n"), at="start"), [sk.Box((0, 0, 48, sk.Col("width")))])
FIRST = sk.Video("path", sk.At([0, 1]))


@pytest.fixture
def data(numbered):
    return sk.open(
        {
            "path": numbered[:3],
            "n": [2, 1, 3],
            "width": [64, 64, 32],
            "text": ["a", "b", "c"],
            "tokens": [[5], [6, 7], []],
            "action": np.arange(6.0).reshape(3, 2),
            "videos": [numbered[4:6], [], [numbered[7]]],
        }
    )


def only_batch(data, fields, **options):
    (batch,) = sk.Loader(data, fields, batch_size=len(data), **options)
    return batch


def unchanged(sample):
    return None


def copied(sample):
    return {name: value.copy() if isinstance(value, np.ndarray) else value for name, value in sample.items()}


# C++ collates the first, and Python the others.
any_map = pytest.mark.parametrize("map", [None, unchanged, copied])


@any_map
def test_by_default_numbers_and_arrays_stack_and_text_is_a_list(data, map):
    batch = only_batch(data, {"v": FIRST, "n": "n", "text": "text", "action": "action"}, map=map)
    assert read_numbers(batch["v"])[0].tolist() == [[0, 0], [1, 1], [2, 2]]
    assert batch["n"].dtype == np.int64 and batch["n"].tolist() == [2, 1, 3]
    assert batch["text"] == ["a", "b", "c"] and np.array_equal(batch["action"], np.arange(6.0).reshape(3, 2))


@any_map
@pytest.mark.parametrize("field", [RAGGED, "tokens"])
def test_shapes_that_differ_name_both_rows_and_the_remedy(data, field, map):
    with pytest.raises(ValueError, match=r"'x' has different shapes.*row 0.*row 1.*collate='pad'"):
        only_batch(data, {"x": field}, map=map)


@any_map
def test_pad_and_list_hold_the_same_samples(data, map):
    fields = {"v": RAGGED, "tokens": "tokens", "n": "n", "text": "text"}
    padded, listed = (only_batch(data, fields, collate=how, map=map) for how in ("pad", "list"))
    assert [clip.shape for clip in listed["v"]] == [(2, 3, 48, 64), (1, 3, 48, 64), (3, 3, 48, 32)]
    assert padded.info["v"].shape.tolist() == [list(clip.shape) for clip in listed["v"]]
    expected = np.zeros((3, 3, 3, 48, 64), np.uint8)
    for i, clip in enumerate(listed["v"]):
        expected[i, : len(clip), ..., : clip.shape[-1]] = clip
    assert np.array_equal(padded["v"], expected)
    assert padded.info["v"].frames.tolist() == [[0, 1, -1], [0, -1, -1], [0, 1, 2]]
    assert np.array_equal(padded.info["v"].padded, np.isnan(padded.info["v"].timestamps))
    assert [frames.tolist() for frames in listed.info["v"].frames] == [[0, 1], [0], [0, 1, 2]]
    assert padded["tokens"].tolist() == [[5, 0], [6, 7], [0, 0]]
    assert listed["n"] == [2, 1, 3] and listed["text"] == padded["text"] == ["a", "b", "c"]
    assert listed.info["v"].fps.tolist() == [25] * 3


@any_map
def test_a_cell_may_list_any_number_of_videos(data, map):
    fields = {"v": sk.Video("videos", sk.At([0, 1])), "twin": sk.Video("videos", like="v")}
    batch = only_batch(data, fields, collate={"twin": "pad"}, map=map)
    assert [[read_numbers(clip)[0][0] for clip in cell] for cell in batch["v"]] == [[4, 5], [], [7]]
    assert batch.info["v"].fps == [[25, 25], [], [25]]
    assert read_numbers(batch["twin"])[0][..., 0].tolist() == [[4, 5], [0, 0], [7, 0]]
    assert batch.info["twin"].padded[..., 0].tolist() == [[False, False], [True, True], [False, True]]


def test_each_video_of_a_list_has_its_own_draw(numbered):
    batch = only_batch(
        sk.open({"videos": [[numbered[0]] * 8]}), {"v": sk.Video("videos", sk.Clip(1))}, collate="stack"
    )
    assert batch["v"].shape == (1, 8, 1, 3, 48, 64) and len(np.unique(batch.info["v"].frames)) > 2


def test_each_video_of_a_list_may_have_its_own_window_and_numbers(numbered):
    columns = {"videos": [[numbered[0]] * 2] * 2, "from": [[0.2, 0.4], [0.8]], "to": [[0.4, None], []]}
    fields = {
        "window": sk.Video("videos", sk.Uniform(2), start=sk.Col("from"), end=sk.Col("to")),
        "by_item": sk.Video("videos", lambda ctx: [ctx.index, ctx.item]),
    }
    batch = only_batch(sk.open(columns), fields, collate="stack")
    assert read_numbers(batch["window"])[1].tolist() == [[[5, 9], [10, 39]], [[20, 39], [20, 39]]]
    assert read_numbers(batch["by_item"])[1].tolist() == [[[0, 0], [0, 1]], [[1, 0], [1, 1]]]
    with pytest.raises(sk.DataError, match=r"column 'from'.*not 3"):
        only_batch(sk.open(columns | {"from": [[0, 0.1, 0.2], [0]]}), fields)


@any_map
def test_a_function_is_given_the_samples(data, map):
    fields = {"v": RAGGED, "n": "n", "text": "text"}
    batch = only_batch(
        data, fields, map=map, collate=lambda s: {"all": [(len(x["v"]), x["n"], x["text"]) for x in s]}
    )
    assert batch == {"all": [(2, 2, "a"), (1, 1, "b"), (3, 3, "c")]} and batch.info.rows.tolist() == [0, 1, 2]
    assert only_batch(data, fields, map=map, collate=len) == 3
    batch = only_batch(data, fields, map=map, collate={"v": len, "text": "".join})
    assert (batch["v"], batch["text"], batch["n"].tolist()) == (3, "abc", [2, 1, 3])


@pytest.mark.parametrize("in_order", [True, False])
def test_map_adds_removes_and_edits_and_sees_the_info(data, in_order):
    def edit(sample, ctx):
        sample["v"][0] = 0
        text = sample.pop("text")
        sample["ids"] = {"input": [ord(text)] * ctx.row["n"], "flipped": ctx["v"].flipped}
        sample["last"] = int(ctx.frames[-1]) + ctx.info.frames

    video = sk.Video("path", sk.At([0, 1]), [sk.Flip(lambda ctx: ctx.index % 2)])
    batch = only_batch(
        data, {"v": video, "text": "text"}, map=edit, collate="pad", framework="torch", in_order=in_order
    )
    assert list(batch) == ["v", "ids", "last"] and batch["last"].tolist() == [41, 42, 43]
    assert not batch["v"][:, 0].any() and batch["v"][:, 1].any()
    assert torch.equal(batch["ids"]["input"], torch.tensor([[97, 97, 0], [98, 0, 0], [99, 99, 99]]))
    assert batch["ids"]["flipped"].tolist() == [False, True, False]


def test_an_array_that_map_leaves_in_place_is_not_copied(data):
    addresses = {}

    def note(sample, ctx):  # The next epoch's samples may be made first.
        addresses[ctx.epoch, ctx.index] = sample["v"].ctypes.data

    batch = only_batch(data, {"v": FIRST}, map=note)
    assert [clip.ctypes.data for clip in batch["v"]] == [addresses[0, row] for row in range(3)]


@any_map
@pytest.mark.parametrize("collate", [None, "pad", "list"])
def test_skipped_samples_leave_the_others_whole_and_an_empty_batch_its_shape(numbered, collate, map):
    data = sk.open(["absent.mp4", numbered[1], numbered[2], *["absent.mp4"] * 3])
    video = sk.Video("path", sk.Clip(2, clips=3), [sk.Resize((48, 64))])
    some, none = sk.Loader(data, {"v": video}, batch_size=3, on_error="skip", collate=collate, map=map)
    assert [set(read_numbers(clips)[0].flat) for clips in some["v"]] == [{1}, {2}]
    assert none["v"] == [] if collate == "list" else none["v"].shape == (0, 3, 2, 3, 48, 64)
    assert none.info["v"].box.shape == (0, 3, 4)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"collate": "padded"}, ValueError, "collate must be"),
        ({"collate": {"v": 3}}, TypeError, "collate must be"),
        ({"collate": {"w": "pad"}}, ValueError, "collate names 'w'"),
        ({"collate": {"w": "pad"}, "map": unchanged}, ValueError, "collate names 'w'"),
        ({"map": "f"}, TypeError, "map must be a function"),
        ({"map": lambda sample: 3}, TypeError, "return a dict, not int"),
        ({"map": lambda sample, ctx: {ctx.index: 1}}, ValueError, "different keys"),
    ],
)
def test_wrong_options_are_named(data, options, error, message):
    with pytest.raises(error, match=message):
        only_batch(data, {"v": FIRST}, **options)


def test_jax_gets_the_same_values(data):
    import jax

    video = sk.Video("path", sk.At([0, 1]), dtype=jax.numpy.bfloat16)
    fields = {"v": video, "n": "n", "text": "text", "videos": sk.Video("videos", sk.At(0))}
    expected = only_batch(data, fields, framework="torch")["v"].float().numpy()
    for map in (None, copied):
        batch = only_batch(data, fields, framework="jax", map=map)
        assert all(isinstance(x, jax.Array) for x in (batch["v"], batch["n"], batch["videos"][0][1]))
        assert batch["v"].dtype == jax.numpy.bfloat16 and batch["text"] == ["a", "b", "c"]
        assert np.array_equal(batch["v"].astype("float32"), expected)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        only_batch(sk.open({"id": [2**40]}), {"id": "id"}, framework="jax")


def test_with_map_an_empty_batch_or_list_is_like_the_others(numbered):
    data = sk.open({"path": [numbered[0], "absent.mp4"], "videos": [[], [numbered[0]]]})
    fields = {"v": FIRST, "videos": sk.Video("videos", sk.At(0))}
    whole, empty = sk.Loader(
        data, fields, on_error="skip", map=lambda s: {"tokens": [1, 2], "videos": s["videos"]}
    )
    assert whole["videos"] == [[]] and empty["videos"] == [] and empty["tokens"].shape == (0, 2)
