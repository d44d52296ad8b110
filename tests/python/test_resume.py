import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from jobs import KINDS, Case, flat, ids, in_turn, random_cases, random_order, random_sizes, run, table
from videos import encode, read_numbers

import stoker as sk

# Some random cases have fewer rows than a step.
pytestmark = pytest.mark.filterwarnings("ignore:with drop_last=True the epoch is empty")

CLIP = sk.Video("path", sk.Clip(2, stride=5), [sk.RandomResizedCrop(8), sk.Flip()])


def saved(loaders):
    """The one state that all ranks have, after a trip through text."""
    (text,) = {json.dumps(loader.state_dict()) for loader in loaders}
    return json.loads(text)


def resumed(loaders, state):
    for loader in loaders:
        loader.load_state_dict(state)
    return loaders


def rest_of(epoch, loaders):
    for loader in loaders:
        loader.set_epoch(epoch)
    return in_turn(run(loaders))


def samples(batches):
    return [
        (int(row), bool(replaced), clip.tobytes())
        for b in batches
        for row, replaced, duplicate, clip in zip(
            b.info.rows, b.info.replaced, b.info.duplicate, b["video"], strict=True
        )
        if not duplicate
    ]


def loader_of(data, **options):
    return sk.Loader(data, {"id": "id"}, **{"order": sk.Shuffle(), "batch_size": 4, **options})


def state_after(steps, loader):
    assert len(list(itertools.islice(loader, steps))) == steps
    return saved([loader])


@pytest.mark.parametrize("kind", KINDS)
def test_at_the_same_sizes_the_same_batches_follow(kind):
    for case, rng in random_cases(kind, 30):
        options = {**random_sizes(rng), "drop_last": not rng.integers(3)}
        loaders, epoch = case.ranks(**options), int(rng.integers(3))
        for loader in loaders:
            loader.set_epoch(epoch)
        run(loaders, rng.integers(len(loaders[0]) + 1))
        again = resumed(case.ranks(threads=3, **options), saved(loaders))
        for number in (epoch, epoch + 1):
            expected, got = rest_of(number, loaders), rest_of(number, again)
            assert ids(got) == ids(expected)
            assert flat(got) == flat(expected)
            assert saved(again) == saved(loaders)


@pytest.mark.parametrize("kind", KINDS)
def test_at_other_sizes_each_remaining_draw_comes_once(kind):
    for case, rng in random_cases(kind, 40):
        expected, state, rows = flat(case.ranks()[0]), saved(case.ranks()), []
        while state["epoch"] == 0:
            loaders = resumed(case.ranks(threads=int(rng.integers(1, 5)), **random_sizes(rng)), state)
            for loader in loaders:
                loader.set_epoch(0)
            rows += flat(in_turn(run(loaders, rng.integers(4))))
            state = saved(loaders)
        assert sorted(rows) == sorted(expected) if "buckets" in kind else rows == expected


def test_buckets_resume_with_other_batch_sizes_and_sharing():
    first = Case(table(200), sk.Buckets("kind", batch_size=lambda b: 4 - b["kind"]), 0).ranks(3)
    rows = flat(in_turn(run(first, 9)))
    second = Case(table(200), sk.Buckets("kind", batch_size=7, same_across_ranks=False), 0).ranks(2)
    assert sorted(rows + flat(in_turn(run(resumed(second, saved(first)))))) == list(range(200))


@pytest.mark.parametrize("on_error", ["skip", "replace"])
@pytest.mark.parametrize("kind", ["sequential", "shuffle", "row_weights", "mix", "buckets"])
def test_pixels_and_bad_files_are_the_same_across_resumes(numbered, tmp_path, kind, on_error):
    (tmp_path / "page.mp4").write_text("<html>Not found</html>")
    paths = [tmp_path / "page.mp4", *numbered[:7], tmp_path / "missing.mp4", *numbered[7:]]
    data = sk.concat(
        [sk.open({"path": part, "kind": [0, 1, 0, 0, 1, 0, 0]}) for part in (paths[:7], paths[7:])]
    )
    for seed in range(3):
        rng = np.random.default_rng(seed)
        case = Case(data, random_order(kind, rng, 14, 2), seed, {"video": CLIP})
        expected = samples(case.ranks(on_error=on_error)[0])
        assert not {0, 8} & {row for row, _, _ in expected}
        state, got = saved(case.ranks()), []
        while state["epoch"] == 0:
            sizes = {name: int(rng.integers(1, 4)) for name in ("world_size", "batch_size", "threads")}
            loaders = resumed(case.ranks(on_error=on_error, **sizes), state)
            for loader in loaders:
                loader.set_epoch(0)
            got += samples(in_turn(run(loaders, 2)))
            state = saved(loaders)
        assert sorted(got) == sorted(expected)


def test_nothing_before_the_position_is_opened(numbered, tmp_path):
    links = [tmp_path / path.name for path in numbered]
    for link, path in zip(links, numbered, strict=True):
        link.symlink_to(path)
    case = Case(sk.open(links), None, 0, {"video": CLIP})
    state = state_after(9, case.ranks()[0])
    for link in links[:9]:
        link.unlink()
    assert flat(resumed(case.ranks(), state)[0]) == [9, 10, 11]


def test_a_state_from_the_very_end_of_an_epoch_serves_every_kind_of_loop():
    loader = loader_of(table(10))
    state, second = state_after(3, loader), ids(loader)
    assert (state["epoch"], state["done"]) == (0, [10])

    (plain,) = resumed([loader_of(table(10))], state)
    assert (plain.epoch, ids(plain)) == (1, second)
    (counting,) = resumed([loader_of(table(10))], state)
    assert [ids(rest_of(epoch, [counting])) for epoch in (0, 1)] == [[], second]
    (next_one,) = resumed([loader_of(table(10))], state)
    assert ids(rest_of(1, [next_one])) == second


def test_a_running_loader_goes_back_and_a_closed_one_still_saves():
    loader = loader_of(table(30))
    state = state_after(2, loader)
    expected = ids(loader)
    list(itertools.islice(loader, 3))
    loader.load_state_dict(state)
    assert loader.state_dict() == state
    assert ids(itertools.islice(loader, 4)) == expected[:4]
    before = loader.state_dict()
    loader.close()
    assert loader.state_dict() == before


def test_a_state_stays_small_and_resumes_deep_in_a_vast_epoch():
    order = sk.Shuffle(epoch_size=2**50)
    options = {"order": order, "batch_size": 1000, "world_size": 2**30}
    state = state_after(5, loader_of(table(1000), rank=0, **options))
    assert state["done"] == [5000 * 2**30]
    assert len(json.dumps(state)) < 300
    (last,) = resumed([loader_of(table(1000), rank=2**30 - 1, **options)], state)
    assert sorted(flat([next(iter(last))])) == list(range(1000))


def test_a_custom_order_resumes_at_the_same_sizes_only():
    case = Case(table(40), lambda data, epoch, rng: rng.permutation(40).reshape(-1, 4), 1)
    for steps in range(5):
        loaders = case.ranks(3)
        run(loaders, steps)
        state = saved(loaders)
        assert ids(rest_of(0, resumed(case.ranks(3), state))) == ids(rest_of(0, loaders))
    with pytest.raises(ValueError, match=r"world size 3.*world size 2"):
        resumed(case.ranks(2), state)


# in_order=False. tests/cpp/late_samples_test.cpp holds a sample back for as long as it likes.


@pytest.fixture(scope="module")
def uneven(numbered, tmp_path_factory):
    """Sixty rows, of which every fifteenth costs far more than the others."""
    noise = np.random.default_rng(0).integers(0, 256, (12, 240, 320, 3), np.uint8)
    slow = encode(tmp_path_factory.mktemp("slow") / "noise.mp4", noise, "-c:v", "libx264", "-qp", 30)
    paths = [slow if row % 15 == 1 else numbered[row % 12] for row in range(60)]
    video = sk.Video("path", sk.At(indices=[11]), [sk.Resize((48, 64))])
    return Case(sk.open({"path": paths, "kind": [0, 0, 1] * 20}), None, 0, {"video": video})


def test_a_late_sample_lets_others_pass(uneven):
    (loader,) = uneven.ranks(batch_size=2, threads=3, in_order=False)
    epochs = [list(loader) for _ in range(3)]
    assert any(flat(batches) != list(range(60)) for batches in epochs)
    for batches in epochs:
        assert sorted(flat(batches)) == list(range(60))
        assert {len(batch.info.rows) for batch in batches} == {2}
        for batch in batches:
            quick = batch.info.rows % 15 != 1
            assert (read_numbers(batch["video"])[0][quick, 0] == batch.info.rows[quick] % 12).all()


@pytest.mark.parametrize("order", [None, sk.Buckets("kind")], ids=["sequential", "buckets"])
def test_out_of_order_each_rank_resumes_from_its_own_state(uneven, order):
    options = {"batch_size": 2, "threads": 3, "in_order": False, "order": order}
    states, rows = [loader.state_dict() for loader in uneven.ranks(2, **options)], []
    while states[0]["epoch"] == 0:
        loaders = uneven.ranks(2, **options)
        for loader, state in zip(loaders, states, strict=True):
            loader.load_state_dict(state)
            loader.set_epoch(0)
        rows += flat(in_turn(run(loaders, 2)))
        states = [saved([loader]) for loader in loaders]
    assert sorted(rows) == list(range(60))


@pytest.mark.parametrize(
    "change",
    [
        {"rank": 1},
        {"world_size": 3},
        {"batch_size": 5},
        {"in_order": True},
        {"drop_last": True},
        {"order": sk.Buckets("kind", batch_size=3)},
        {"order": sk.Buckets("kind", same_across_ranks=False)},
    ],
)
def test_an_out_of_order_state_fits_only_the_same_steps(change):
    options = {"rank": 0, "world_size": 2, "in_order": False, "order": sk.Buckets("kind")}
    state = state_after(2, loader_of(table(80), **options))
    with pytest.raises(ValueError, match="saved with in_order=False"):
        loader_of(table(80), **{**options, **change}).load_state_dict(state)


def test_an_in_order_state_may_go_on_out_of_order():
    order = sk.Buckets("kind")
    loader = loader_of(table(80), order=order)
    state = state_after(5, loader)
    for _ in range(2):
        (loose,) = resumed([loader_of(table(80), order=order, in_order=False)], state)
        state = loose.state_dict()
    assert ids(loose) == ids(loader)


# Refusals


@pytest.mark.parametrize(
    ("data", "options", "reason"),
    [
        (table(31), {}, "it had 30 rows, and now has 31"),
        (table(30, seed=1), {}, "the dataset has changed"),
        (table(30).take(range(29, -1, -1)), {}, "the dataset has changed"),
        (table(30), {"seed": 1}, "seed 0, not 1"),
        (table(30), {"order": None}, "was 'shuffle of 30', and is now 'sequential'"),
        (table(30), {"order": sk.Shuffle(block=4)}, "block 4"),
        (table(30), {"order": sk.Shuffle(epoch_size=20)}, "shuffle of 20"),
    ],
)
def test_another_run_refuses_the_state_and_keeps_its_place(data, options, reason):
    loader = loader_of(data, **options)
    before = state_after(1, loader)
    with pytest.raises(ValueError, match=reason):
        loader.load_state_dict(state_after(2, loader_of(table(30))))
    assert loader.state_dict() == before


def test_other_weights_datasets_or_buckets_are_refused():
    mix = sk.Shuffle(weights=[1, 2])
    state = state_after(2, loader_of(table(10, 20), order=mix))
    with pytest.raises(ValueError, match="weights"):
        loader_of(table(10, 20), order=sk.Shuffle(weights=[1, 3])).load_state_dict(state)
    assert table(10, 20).fingerprint == table(20, 10).fingerprint
    with pytest.raises(ValueError, match="datasets"):
        loader_of(table(20, 10), order=mix).load_state_dict(state)

    state = state_after(2, loader_of(table(30), order=sk.Buckets(lambda data, rng: data["id"] % 2)))
    with pytest.raises(ValueError, match="other buckets"):
        loader_of(table(30), order=sk.Buckets(lambda data, rng: data["id"] // 15)).load_state_dict(state)


def test_any_damage_is_refused():
    loader = loader_of(table(30))
    state = state_after(2, loader)
    for key, value in state.items():
        nearly = value + {str: "1", int: 1, list: [1]}[type(value)]
        for wrong in (nearly, None, -1, 1.5, 2**64, "x", [[1]], {"a": 1}, float("nan"), b"x"):
            with pytest.raises(ValueError, match="cannot resume from this state"):
                loader.load_state_dict({**state, key: wrong})
        with pytest.raises(ValueError, match="cannot resume from this state"):
            loader.load_state_dict({name: state[name] for name in state if name != key})
    with pytest.raises(ValueError, match="checksum does not match"):
        loader.load_state_dict({**state, "done": [12]})
    with pytest.raises(ValueError, match="not what a Stoker loader saves"):
        loader.load_state_dict({"loader": state})
    with pytest.raises(TypeError, match="not str"):
        loader.load_state_dict(json.dumps(state))


def test_a_newer_version_is_refused_by_name():
    with pytest.raises(ValueError, match=r"version 2, from a newer Stoker.*upgrade"):
        loader_of(table(3)).load_state_dict({"format": "stoker.loader", "version": 2})


def test_a_state_that_a_checkpoint_library_rewrote_still_loads():
    loader = loader_of(table(30), seed=2**64 - 1)
    state = state_after(2, loader)
    rewritten = {k: v if isinstance(v, str) else np.array(v, np.int64) for k, v in sorted(state.items())}
    assert ids(resumed([loader_of(table(30), seed=2**64 - 1)], rewritten)[0]) == ids(loader)


# Users hold states like these. Add to the file, but never change what is in it.
VERSION_1 = json.loads((Path(__file__).parent / "states_version_1.json").read_text())
STORED_ORDERS = {
    "sequential": {"order": None},
    "shuffle": {},
    "block": {"order": sk.Shuffle(block=4, epoch_size=25)},
    "row weights": {"order": sk.Shuffle(weights="id")},
    "mix": {"order": sk.Shuffle(weights=[3, 1])},
    "buckets": {"order": sk.Buckets("name")},
    "custom": {"order": lambda data, epoch, rng: [[epoch + n, n] for n in range(5)]},
    "out of order": {"order": sk.Buckets("name"), "in_order": False},
}


def stored_loader(name):
    parts = [range(6), range(6, 20)]
    data = sk.concat([sk.open({"id": part, "name": ["ab"[n % 3 == 0] for n in part]}) for part in parts])
    return loader_of(data, seed=7, **STORED_ORDERS[name])


@pytest.mark.parametrize("name", STORED_ORDERS)
def test_stored_states_of_version_1_go_on_as_they_always_did(name):
    (loader,) = resumed([stored_loader(name)], VERSION_1[name]["state"])
    assert (loader.epoch, ids(loader)) == (3, VERSION_1[name]["rest"])


@pytest.mark.parametrize("steps", [0, 1, 3])
def test_rewind_gives_the_whole_epoch_again(numbered, steps):
    def new_loader():
        loader = sk.Loader(sk.open(numbered), {"video": CLIP}, batch_size=4, shuffle=True)
        loader.set_epoch(2)
        return loader

    loader = new_loader()
    start = loader.state_dict()
    state_after(steps, loader)
    loader.rewind()
    assert loader.state_dict() == start
    assert samples(loader) == samples(new_loader())
    assert loader.epoch == 3


def test_a_trainers_set_epoch_rewinds_a_pass_that_was_cut_short_but_not_a_resumed_one():
    whole, loader = ids(loader_of(table(12))), loader_of(table(12))
    state = state_after(1, loader)
    loader.sampler.set_epoch(0)
    assert ids(loader) == whole
    loader.load_state_dict(state)
    loader.sampler.set_epoch(0)
    assert ids(itertools.islice(loader, 1)) == whole[1:2]
    loader.sampler.set_epoch(0)
    assert ids(loader) == whole
