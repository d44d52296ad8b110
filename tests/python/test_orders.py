import itertools
import math
from collections import Counter

import numpy as np
import pytest
import reference_orders as reference
from jobs import KINDS, Case, flat, ids, in_turn, random_buckets, random_cases, random_sizes, run, table
from videos import NUMBERED_SIZE, read_numbers

import stoker as sk

# Some random cases have fewer rows than a step.
pytestmark = pytest.mark.filterwarnings("ignore:with drop_last=True the epoch is empty")


def loader_of(data, **options):
    return sk.Loader(data, {"id": "id"}, **options)


def rows_of(data, **options):
    return flat(loader_of(data, batch_size=4096, **options))


def assert_even(counts, expected):
    """Chi-squared, within five standard deviations on both sides: too even is not random either."""
    freedom = np.size(counts) - 1
    assert abs(np.sum((counts - expected) ** 2 / expected) - freedom) < 5 * math.sqrt(2 * freedom)


# Ranks


@pytest.mark.parametrize("kind", KINDS)
def test_ranks_take_equal_steps_and_share_out_the_same_draws(kind):
    for case, rng in random_cases(kind, 40):
        (alone,) = case.ranks()
        loaders = case.ranks(**random_sizes(rng))
        for _ in range(2):
            lengths = {len(loader) for loader in loaders}
            steps = run(loaders)
            assert lengths == {len(steps)}
            assert sorted(flat(in_turn(steps))) == sorted(flat(alone))
            for batch in in_turn(steps):
                assert len(batch["id"]) > 0
                assert batch["id"].tolist() == batch.info.rows.tolist()
            assert all(not step[0].info.duplicate.any() for step in steps)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if "buckets" not in kind])
@pytest.mark.parametrize("drop_last", [False, True])
def test_rank_r_takes_its_stretch_of_the_draws(kind, drop_last):
    for case, rng in random_cases(kind, 30):
        draws = flat(case.ranks()[0])
        sizes = random_sizes(rng)
        world, size = sizes["world_size"], sizes["batch_size"]
        loaders = case.ranks(drop_last=drop_last, **sizes)
        length = len(loaders[0])
        steps = run(loaders)
        assert length == len(steps) == (math.floor if drop_last else math.ceil)(len(draws) / (world * size))
        for number, batch in enumerate(in_turn(steps)):
            own = draws[number * size : (number + 1) * size]
            assert batch.info.duplicate.tolist() == [not own] * len(batch["id"])
            assert batch["id"].tolist() == own or (not own and set(batch["id"]) <= set(draws))


def test_one_row_feeds_five_ranks():
    (step,) = run(Case(table(1), sk.Shuffle(), 0).ranks(5, batch_size=3))
    assert ids(step) == [[0]] * 5
    assert [batch.info.duplicate.item() for batch in step] == [False, True, True, True, True]


def test_rank_and_world_size_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert ids(loader_of(table(12), batch_size=2)) == [[2, 3], [8, 9]]
    assert len(loader_of(table(12), world_size=1)) == 12
    assert loader_of(table(12), rank=2).rank == 2
    monkeypatch.setenv("RANK", "one")
    with pytest.raises(ValueError, match="RANK must be a whole number"):
        loader_of(table(12))
    monkeypatch.delenv("RANK")
    with pytest.raises(ValueError, match="the rank is not known"):
        loader_of(table(12))


# Epochs


def test_a_finished_iteration_advances_the_epoch_and_a_break_does_not():
    expected = [reference.shuffle_rows([10], 0, epoch) for epoch in range(4)]
    loader = loader_of(table(10), batch_size=2, shuffle=True)
    assert flat(loader) == expected[0]
    assert flat(itertools.islice(loader, 2)) == expected[1][:4]
    assert (loader.epoch, len(loader)) == (1, 5)
    assert flat(loader) == expected[1][4:]
    # A trainer that counts len(loader) steps never sees the iteration end.
    assert flat(itertools.islice(loader, 5)) == expected[2]
    assert flat(loader) == expected[3]


@pytest.mark.parametrize("seed", range(5))
def test_any_mix_of_set_epoch_and_break_follows_a_simple_model(seed):
    rng = np.random.default_rng(seed)
    loader = loader_of(table(9), batch_size=2, shuffle=True, threads=int(rng.integers(1, 9)))
    epoch, step = 0, 0
    for _ in range(150):
        if rng.integers(2):
            wanted = max(0, epoch + int(rng.integers(-1, 3)))
            loader.set_epoch(wanted)
            epoch, step = wanted, step if wanted == epoch else 0
        elif step == 5:
            epoch, step = epoch + 1, 0
        count = int(rng.integers(1, 7))
        rows = reference.shuffle_rows([9], 0, epoch)
        assert flat(itertools.islice(loader, count)) == rows[2 * step : 2 * (step + count)]
        epoch, step = (epoch + 1, 0) if step + count > 5 else (epoch, step + count)
        assert loader.epoch == epoch


def test_an_epoch_without_a_whole_step_is_empty():
    loader = loader_of(table(3), batch_size=4, drop_last=True)
    assert [list(loader) for _ in range(3)] == [[], [], []]
    assert (len(loader), loader.epoch) == (0, 3)


# Shuffle


@pytest.mark.parametrize("seed", range(60))
def test_shuffle_equals_the_reference(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(2, 120, rng.integers(1, 4)).tolist()
    weights = [None, rng.random(len(sizes)), rng.random(sum(sizes)) ** 4][seed % 3]
    options = {
        "weights": weights,
        "epoch_size": int(rng.integers(1, 500)) if rng.integers(2) else None,
        "block": int(rng.integers(1, 40)) if seed % 3 != 2 and rng.integers(2) else None,
    }
    seed, epoch = int(rng.integers(2**64, dtype=np.uint64)), int(rng.integers(1000))
    loader = loader_of(table(*sizes), order=sk.Shuffle(**options), seed=seed, batch_size=64)
    loader.set_epoch(epoch)
    assert flat(loader) == reference.shuffle_rows(sizes, seed, epoch, **options)


@pytest.mark.parametrize("rows", [1, 2, 255, 256, 257, 1024, 1025, 65537])
def test_shuffle_gives_every_row_once(rows):
    assert sorted(rows_of(table(rows), shuffle=True)) == list(range(rows))


def test_every_order_of_five_rows_is_as_likely():
    loader = loader_of(table(5), shuffle=True, batch_size=5)
    counts = Counter(tuple(flat(loader)) for _ in range(6000))
    assert len(counts) == 120
    assert_even(np.array(list(counts.values())), 50)


@pytest.mark.parametrize("rows", [16, 256, 300])
def test_every_row_is_as_likely_at_every_place_and_beside_every_other(rows):
    loader = loader_of(table(rows), shuffle=True, batch_size=rows)
    epochs = np.array([flat(loader) for _ in range(3000)])
    for place in (0, 1, rows // 2, rows - 1):
        assert_even(np.bincount(epochs[:, place], minlength=rows), len(epochs) / rows)
    gaps = np.diff(epochs, axis=1).ravel() % rows
    assert_even(np.bincount(gaps, minlength=rows)[1:], gaps.size / (rows - 1))


def test_a_large_shuffle_is_even_and_unrelated_to_other_seeds():
    data = table(200_000)
    first, second = (np.array(rows_of(data, shuffle=True, seed=seed)) for seed in (0, 1))
    for a, b in [(np.arange(len(data)), first), (first[:-1], first[1:]), (first, second)]:
        for coarse in (lambda rows: rows // 6250, lambda rows: rows % 32):
            assert_even(np.bincount(32 * coarse(a) + coarse(b), minlength=1024), len(a) / 1024)


def test_a_longer_epoch_takes_whole_passes():
    rows = rows_of(table(20), order=sk.Shuffle(epoch_size=50))
    assert sorted(rows[:20]) == sorted(rows[20:40]) == list(range(20))
    assert rows[:20] != rows[20:40]
    assert len(set(rows[40:])) == len(rows[40:]) == 10


@pytest.mark.parametrize("rows", [96, 100, 103])
def test_a_block_is_read_in_one_go(rows):
    drawn = rows_of(table(rows), order=sk.Shuffle(block=8))
    runs = [list(run) for _, run in itertools.groupby(drawn, lambda row: row // 8)]
    assert sorted(drawn) == list(range(rows))
    assert len(runs) == math.ceil(rows / 8)
    assert runs != sorted(runs)
    assert runs != [sorted(run) for run in runs]


def test_rows_are_drawn_in_proportion_to_their_weights():
    weights = np.random.default_rng(0).random(100) ** 3 * (np.arange(100) % 7 != 0)
    data = sk.open({"id": np.arange(100), "weight": weights})
    loader = loader_of(data, order=sk.Shuffle(weights="weight", epoch_size=150), batch_size=150)
    counts = np.array([np.bincount(flat(loader), minlength=100) for _ in range(1000)])
    due = 150 * weights / weights.sum()
    assert not counts[:, weights == 0].any()
    assert np.abs(counts - due).max() < 3
    assert np.abs(counts.mean(0) - due).max() < 0.08


def test_equal_weights_draw_every_row_once():
    assert sorted(rows_of(table(777), order=sk.Shuffle(weights=[0.1] * 777))) == list(range(777))


def test_datasets_are_mixed_by_weight_all_through_the_epoch():
    rows = np.array(rows_of(table(10, 1000, 50), order=sk.Shuffle(weights=[1, 3, 0], epoch_size=640)))
    assert np.bincount(rows[rows < 10]).tolist() == [16] * 10
    assert len(set(rows[rows >= 10])) == 480
    assert rows.max() < 1010
    assert (rows < 10).reshape(-1, 32).sum(1).tolist() == [8] * 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1, 2, 3]}, "there are 3 weights, but the dataset has 5 rows from 2"),
        ({"weights": [1, -1]}, "number 1 is -1"),
        ({"weights": [1, 1, None, 1, 1]}, "number 2 is nan"),
        ({"weights": [1e308, 1e308]}, "must be finite"),
        ({"weights": [0, 0]}, "all zero"),
        ({"weights": "nothing"}, "no column 'nothing'"),
        ({"weights": np.zeros(0)}, "empty"),
        ({"weights": []}, "empty"),
        ({"weights": [1] * 5, "block": 2}, "block does not go with"),
        ({"epoch_size": 0}, "epoch_size must be from 1"),
        ({"block": 0}, "block must be from 1"),
    ],
)
def test_a_shuffle_that_does_not_fit_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        loader_of(table(2, 3), order=sk.Shuffle(**options))


# A sample's own choices


def test_frames_crop_and_flip_equal_the_reference(numbered):
    video = sk.Video("path", sk.Clip(4, stride=3), [sk.RandomResizedCrop(16), sk.Flip()])
    order = sk.Shuffle(weights=range(1, 13), epoch_size=40)
    loader = sk.Loader(sk.open(numbered), {"a": video, "b": video}, order=order, seed=5, batch_size=40)
    for epoch in range(2):
        (batch,) = loader
        for name, (n, draw) in itertools.product("ab", enumerate(reference.with_occurrences(flat([batch])))):
            info = batch.info[name]
            shape = {"length": 40 + draw[0], "size": NUMBERED_SIZE, "count": 4, "stride": 3}
            chosen = info.frames[n].tolist(), info.box[n].tolist(), info.flipped[n]
            assert chosen == reference.training_clip(5, epoch, draw, name, **shape)


# Buckets


@pytest.mark.parametrize("seed", range(10))
def test_buckets_equal_the_reference(seed):
    data, sizes = table(150, seed=seed), {0: 7, 1: 1, 2: 4, 3: 20}
    loader = loader_of(data, order=sk.Buckets("kind", batch_size=sizes), seed=seed)
    for epoch in range(2):
        assert ids(loader) == reference.bucket_batches(data["kind"].tolist(), sizes, seed, epoch)


@pytest.mark.parametrize("same", [True, False])
@pytest.mark.parametrize("drop_last", [True, False])
def test_a_batch_holds_one_bucket_at_its_size(same, drop_last):
    mixed_steps = 0
    for seed in range(30):
        rng = np.random.default_rng(seed)
        data, world = table(int(rng.integers(1, 150)), seed=seed), int(rng.integers(1, 5))
        sizes = dict(enumerate(rng.integers(0, 5, 4).tolist()))
        order = sk.Buckets("kind", batch_size=sizes, same_across_ranks=same)
        loaders = Case(data, order, seed).ranks(world, drop_last=drop_last)
        length, steps = len(loaders[0]), run(loaders)
        assert length == len(steps)
        for batch in in_turn(steps):
            kind = batch.info.bucket["kind"]
            assert set(data["kind"][batch["id"]]) == {kind}
            assert len(batch["id"]) == sizes[kind] if drop_last else len(batch["id"]) <= sizes[kind]
            assert not (drop_last and batch.info.duplicate.any())
        mixed_steps += sum(len({batch.info.bucket["kind"] for batch in step}) > 1 for step in steps)

        rows, counts = flat(in_turn(steps)), np.bincount(data["kind"], minlength=4)
        assert len(rows) == len(set(rows))
        whole = [counts[kind] // size for kind, size in sizes.items() if size]
        if drop_last:
            assert length == (sum(count // world for count in whole) if same else sum(whole) // world)
        else:
            assert len(rows) == sum(counts[kind] for kind, size in sizes.items() if size)
    assert (mixed_steps == 0) == same


def test_each_bucket_is_spread_over_the_epoch():
    data = table(4000)
    kinds = data["kind"][flat(loader_of(data, order=sk.Buckets("kind"), batch_size=4))]
    for quarter in kinds.reshape(4, -1):
        assert np.abs(np.bincount(quarter) - np.bincount(kinds) / 4).max() <= 12


def test_unshuffled_buckets_keep_the_order_of_the_rows():
    data = sk.open({"id": range(7), "size": list("abbabab"), "wide": [0.0, 0, 0, -0.0, None, 0, None]})
    order = sk.Buckets(["size", "wide"], shuffle=False, batch_size=2)
    batches = list(loader_of(data, order=order))
    assert ids(batches) == [[0, 3], [1, 2], [4, 6], [5]]
    assert batches[1].info.bucket == {"size": "b", "wide": 0}


def test_a_function_assigns_buckets_anew_in_each_epoch():
    loader = loader_of(table(200), order=sk.Buckets(random_buckets), batch_size=8)
    first, second = ({row: b.info.bucket["side"] for b in loader for row in b["id"]} for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(200))
    assert 60 < sum(first[row] != second[row] for row in first) < 140

    loader = loader_of(table(9), order=sk.Buckets(lambda data, rng: data["id"] % 2, batch_size={0: 5, 1: 0}))
    (batch,) = loader
    assert (sorted(batch["id"]), batch.info.bucket) == ([0, 2, 4, 6, 8], {"bucket": 0})


@pytest.mark.parametrize("in_order", [True, False])
@pytest.mark.parametrize("by_function", [True, False])
def test_shapes_follow_the_bucket(numbered, by_function, in_order):
    shapes = {"count": [2, 5, 5] * 4, "height": [48, 24, 48] * 4}
    data = sk.open({"path": numbered} if by_function else {"path": numbered, **shapes})
    sizes = {(2, 48): 3, (5, 24): 2, (5, 48): 1}
    order = sk.Buckets((lambda data, rng: shapes) if by_function else list(shapes), batch_size=sizes)
    video = sk.Video("path", sk.Clip(sk.Col("count")), [sk.Resize((sk.Col("height"), 64))])
    batches = in_turn(run(Case(data, order, 0, {"video": video}).ranks(2, in_order=in_order, threads=3)))
    assert sorted(flat(batches)) == list(range(12))
    for batch in batches:
        count, height = batch.info.bucket.values()
        assert batch["video"].shape == (len(batch.info.rows), count, 3, height, 64)
        videos, frames = read_numbers(batch["video"])
        assert (videos == batch.info.rows[:, None]).all()
        assert (frames == batch.info["video"].frames).all()


def test_buckets_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match="no column 'shape'"):
        loader_of(table(50), order=sk.Buckets("shape"))
    with pytest.raises(ValueError, match="no entry for the bucket"):
        loader_of(table(50), order=sk.Buckets("kind", batch_size={0: 1}))
    with pytest.raises(ValueError, match="has 2 values, but the dataset has 50 rows"):
        list(loader_of(table(50), order=sk.Buckets(lambda data, rng: [1, 2])))


# Custom orders


def uneven_batches(data, epoch, rng):
    yield from np.split(rng.permutation(len(data)), [1, 4, 6, 7])


@pytest.mark.parametrize("world", [1, 2, 3, 7])
@pytest.mark.parametrize("drop_last", [True, False])
def test_custom_batches_are_dealt_to_the_ranks_in_turn(world, drop_last):
    case = Case(table(10), uneven_batches, 3)
    (alone,), loaders = case.ranks(), case.ranks(world, drop_last=drop_last)
    epochs = [ids(alone), ids(alone)]
    assert epochs[0] != epochs[1]
    for expected in epochs:
        assert list(map(len, expected)) == [1, 3, 2, 1, 3]
        count = 5 // world if drop_last else math.ceil(5 / world)
        assert len(loaders[-1]) == count
        batches = in_turn(run(loaders))
        assert ids(batches[:5]) == expected[: count * world]
        assert [batch.info.duplicate.all() for batch in batches] == [n >= 5 for n in range(count * world)]


def test_a_custom_order_may_be_endless():
    loader = loader_of(table(3), order=lambda data, epoch, rng: ([n % 3] for n in itertools.count()))
    assert flat(itertools.islice(loader, 100)) == [n % 3 for n in range(100)]


def test_a_row_that_a_custom_order_repeats_gives_other_clips(numbered):
    video = sk.Video("path", sk.Clip(1))
    (batch,) = sk.Loader(sk.open(numbered), {"video": video}, order=lambda data, epoch, rng: [[7] * 20])
    assert len(np.unique(batch.info["video"].frames)) > 10


@pytest.mark.parametrize(
    ("batch", "error", "message"),
    [
        ([9], IndexError, "batch 2 has row 9, but the dataset has 5 rows"),
        ([], ValueError, "batch 2 is empty"),
        ([0.5], TypeError, "each row must be a whole number"),
        (3, TypeError, "each batch must be a sequence"),
    ],
)
def test_a_bad_custom_batch_raises_when_it_is_due(batch, error, message):
    batches = iter(loader_of(table(5), order=lambda data, epoch, rng: [[0], [1], batch]))
    assert flat(itertools.islice(batches, 2)) == [0, 1]
    with pytest.raises(error, match=message):
        next(batches)


def test_an_interrupt_in_a_custom_order_loses_no_batch():
    interrupts = {3, 9, 10}

    def order(data, epoch, rng):
        for row in range(len(data)):
            if row in interrupts:
                interrupts.remove(row)
                raise KeyboardInterrupt
            yield [row]

    loader, rows, caught = loader_of(table(20), order=order), [], 0
    while loader.epoch == 0:
        try:
            for batch in loader:
                rows += flat([batch])
        except KeyboardInterrupt:
            caught += 1
    assert (rows, caught) == (list(range(20)), 3)
