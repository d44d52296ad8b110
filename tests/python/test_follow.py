"""`follow=True`, against packs and tables that grow."""

import collections
import itertools
import json
import pickle
import shutil
import threading

import numpy as np
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from fault_proxy import FaultProxy, s3_error
from growing import Growing
from packs import folder_of, make_pack
from videos import read_numbers

import stoker as sk
from stoker._follow import pins

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def following(table, **options):
    return loader_of(sk.open(table.folder, follow=True), **options)


def loader_of(data, **options):
    return sk.Loader(data, {"n": "n"}, **{"batch_size": 2, "threads": 1, **options})


def seen(batches):
    return [n for batch in batches for n in batch["n"][~batch.info.duplicate].tolist()]


def epoch_of(data, epoch, **options):
    """What a loader that never followed gives."""
    loader = loader_of(data, **options)
    loader.set_epoch(epoch)
    return seen(loader)


@pytest.fixture
def table(tmp_path):
    return Growing(tmp_path / "table", 6)


@pytest.fixture
def pin_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("STOKER_PIN_DIR", str(tmp_path / "pins"))
    return tmp_path / "pins"


@pytest.mark.parametrize("format", ["pack", "delta", "iceberg", "hudi"])
def test_appended_rows_come_in_the_next_epoch_and_not_in_this_one(tmp_path, format):
    table = Growing(tmp_path / "table", 4, format)
    data = sk.open(table.folder, follow=True)
    loader = loader_of(data, shuffle=True)
    table.append(2)
    second = sk.open(table.folder)
    batches = iter(loader)
    first = next(batches)
    table.append(3)
    assert (len(loader), loader.data.version) == (3, second.version)
    assert seen([first, *batches]) == epoch_of(second, 0, shuffle=True)

    third = sk.open(table.folder)
    assert (len(loader), loader.epoch, loader.data.version) == (5, 1, third.version)
    assert seen(loader) == epoch_of(third, 1, shuffle=True)
    engine = loader._engine
    assert sorted(seen(loader)) == list(range(9))
    assert (loader._engine, len(data)) == (engine, 4)


@pytest.mark.parametrize("store", ["folder", "s3"])
def test_a_loader_shows_the_videos_appended_to_a_pack_in_its_next_epoch(numbered, tmp_path, s3, store):
    def shown(batches):
        return sorted(int(read_numbers(clip)[0][0]) for batch in batches for clip in batch["video"])

    dest = f"{s3.bucket()}/pack" if store == "s3" else tmp_path / "pack"
    source = folder_of(numbered[:3], tmp_path / "videos")
    make_pack(source, dest, storage=s3.storage)
    name = f"{dest}/stoker-pack.json" if store == "s3" else f"{dest}/"
    data = pickle.loads(pickle.dumps(sk.open(name, follow=True, storage=s3.storage)))
    loader = sk.Loader(data, {"video": sk.Video("path", sk.Clip(4))}, shuffle=True)
    batches = iter(loader)
    first = next(batches)
    make_pack(folder_of(numbered[3:5], source), dest, append=True, storage=s3.storage)
    assert (shown([first, *batches]), loader.data.version) == ([0, 1, 2], 1)
    assert (shown(loader), loader.data.version) == ([0, 1, 2, 3, 4], 2)
    assert make_pack(loader.data, tmp_path / "sample", estimate=True, as_="copy").files_to_do == 5


def test_without_a_new_version_no_rows_are_read_and_what_was_made_ahead_is_kept(table):
    made, made_ahead = collections.Counter(), threading.Event()

    def count(sample, ctx):
        made[ctx.epoch, ctx.index] += 1
        if ctx.epoch == 1:
            made_ahead.set()

    loader = following(table, map=count)
    assert seen(loader) == list(range(6))
    assert made_ahead.wait(30)
    for file in table.folder.glob("*.parquet"):
        file.unlink()
    assert seen(loader) == list(range(6))
    assert [made[1, row] for row in range(6)] == [1] * 6


def test_len_holds_for_the_epoch_that_it_was_asked_about(table):
    loader = following(table)
    assert len(loader) == 3
    table.append(2)
    assert (len(seen(loader)), len(seen(loader))) == (6, 8)


def test_a_rewound_epoch_takes_the_newest_version(table):
    loader = following(table)
    next(iter(loader))
    table.append(2)
    loader.rewind()
    assert (loader.epoch, seen(loader)) == (0, list(range(8)))


def test_break_and_set_epoch(table):
    loader = following(table)
    assert seen(itertools.islice(loader, 1)) == [0, 1]
    table.append(2)
    loader.set_epoch(0)
    assert seen(itertools.islice(loader, 2)) == [2, 3, 4, 5]
    assert len(loader) == 3
    assert seen(itertools.islice(loader, 1)) == [0, 1]
    assert (loader.epoch, len(loader)) == (1, 4)
    for epoch, rows in [(7, 10), (7, 12), (0, 14)]:
        table.append(2)
        loader.set_epoch(epoch)
        assert (loader.epoch, seen(loader)) == (epoch, list(range(rows)))


@pytest.mark.parametrize("format", ["pack", "delta", "iceberg", "hudi"])
def test_a_state_resumes_on_its_own_version_and_the_next_epoch_follows(tmp_path, format):
    table = Growing(tmp_path / "table", 9, format)
    first = following(table, shuffle=True)
    batches = iter(first)
    next(batches)
    state = json.loads(json.dumps(first.state_dict()))
    table.append(4)

    second = following(table, shuffle=True, batch_size=3)
    assert len(second) == 5
    second.load_state_dict(state)
    second.set_epoch(0)
    assert (len(second), len(second.data), second.state_dict()) == (3, 9, state)
    assert seen(second) == seen(batches)
    assert seen(second) == seen(first) == epoch_of(sk.open(table.folder), 1, shuffle=True)


@pytest.mark.parametrize("after", ["the last batch", "the loop"])
def test_a_state_from_between_epochs_goes_on_at_the_newest_version(table, after):
    first = following(table)
    seen(itertools.islice(first, 3 if after == "the last batch" else None))
    state = first.state_dict()
    table.append(2)
    second = following(table)
    second.load_state_dict(state)
    assert (second.epoch, len(second)) == (1, 4)
    if after == "the last batch":
        second.set_epoch(0)
        assert seen(second) == []
    assert (seen(second), second.epoch) == (list(range(8)), 2)


def test_a_state_that_does_not_fit_leaves_the_loader_where_it_was(table):
    state = following(table, seed=1).state_dict()
    table.append(2)
    loader = following(table)
    next(iter(loader))
    before = loader.state_dict()
    with pytest.raises(ValueError, match="seed 1"):
        loader.load_state_dict(state)
    with pytest.raises(ValueError, match="saved at version 77, which cannot be opened"):
        loader.load_state_dict({**state, "dataset_version": "77"})
    with pytest.raises(ValueError, match="the dataset has changed"):
        loader.load_state_dict(loader_of(sk.open({"n": [1]})).state_dict())
    assert (loader.state_dict(), seen(loader)) == (before, list(range(2, 8)))


def is_even(row):
    return row["n"] % 2 == 0


def shifted(data):
    return data["n"] + 100


def test_what_was_done_to_the_dataset_is_done_to_each_version(table, tmp_path, monkeypatch):
    other = Growing(tmp_path / "other", 1)
    monkeypatch.chdir(tmp_path)
    data = sk.open("table", follow=True, columns=["n", "kind"])
    monkeypatch.chdir("/")
    last = data.with_columns({"n": shifted, "kind": None}).take(slice(-1, None))
    fixed = sk.open(table.folder).take([5])
    joined = sk.concat([data.filter(is_even), fixed, last, sk.open(other.folder, follow=True)])
    first = loader_of(pickle.loads(pickle.dumps(joined)))
    assert seen(first) == [0, 2, 4, 5, 105, 0]
    table.append(2)
    assert seen(itertools.islice(first, 1)) == [0, 2]
    state = first.state_dict()
    assert state["dataset_version"] == "1,0,1,0"
    other.append(1)
    table.append(1)

    second = loader_of(joined)
    second.load_state_dict(state)
    assert seen(second) == [4, 6, 5, 107, 0]
    assert seen(second) == [0, 2, 4, 6, 8, 5, 108, 0, 1]


def test_probes_hooks_and_errors_go_with_the_version(tmp_path, numbered):
    def append(*files):
        write_deltalake(tmp_path, pa.table({"path": list(map(str, files))}), mode="append")

    append(numbered[0], "lost.mp4")
    data = sk.open(tmp_path, follow=True).probe()
    video = sk.Video("path", lambda ctx: [ctx.row["frames"] - 1])
    loader = sk.Loader(data, {"video": video}, batch_size=4, on_error="skip")
    assert [batch.info["video"].frames.tolist() for batch in loader] == [[[39]]]
    append(numbered[3], "gone.mp4")
    assert [batch.info["video"].frames.tolist() for batch in loader] == [[[39], [42]]]
    assert [(error.row, error.path[-8:]) for error in loader.errors] == [
        (1, "lost.mp4"),
        (1, "lost.mp4"),
        (3, "gone.mp4"),
    ]


def test_orders_see_the_new_rows(table):
    data = sk.open(table.folder, follow=True)
    weighted = loader_of(data, order=sk.Shuffle(weights="kind", epoch_size=6))
    mixed = loader_of(sk.concat([data, sk.open({"n": [-1]})]), order=sk.Shuffle(weights=[1, 0], epoch_size=8))
    bucketed = loader_of(data, order=sk.Buckets("kind", batch_size=lambda bucket: bucket["kind"]))
    custom = loader_of(data, order=lambda data, epoch, rng: [data.filter(data["n"] > 4)["n"]])
    loaders = [weighted, mixed, bucketed, custom]
    assert [set(seen(loader)) for loader in loaders] == [{1, 3, 5}, set(range(6)), {1, 3, 5}, {5}]
    table.append(2, kind=2)
    odd_or_new = {1, 3, 5, 6, 7}
    assert {6, 7} <= set(seen(weighted)) <= odd_or_new
    assert [set(seen(loader)) for loader in loaders[1:]] == [set(range(8)), odd_or_new, {5, 6, 7}]


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda data: data.filter(data["n"] > 2), "a boolean for each row"),
        (lambda data: data.take([0, 1]), "row numbers"),
        (lambda data: data.with_columns({"m": data["n"]}), "the cells of 'm'"),
        (lambda data: loader_of(data, order=sk.Shuffle(weights=data["n"])), "a weight for each row"),
        (lambda data: sk.Samples(data, {"n": "n"}), "Samples cannot follow"),
    ],
)
def test_what_cannot_follow_is_refused_until_the_dataset_is_pinned(table, use, words):
    data = sk.open(table.folder, follow=True)
    with pytest.raises(ValueError, match=rf"{words}.*data\.pinned\(\)"):
        use(data)
    table.append(2)
    assert 0 < len(use(data.pinned())) <= 6
    assert (data.follows, data.pinned().follows, seen(loader_of(data.pinned()))) == (True, False, [*range(6)])


def test_a_source_that_cannot_change_is_refused(table, tmp_path, numbered):
    for source in (numbered[0].parent, next(table.folder.glob("*.parquet")), numbered, {"n": [1]}):
        with pytest.raises(ValueError, match="follow=True is for packs and for Delta"):
            sk.open(source, follow=True, format="parquet" if "parquet" in str(source) else None)
    with pytest.raises(ValueError, match="version= or follow=True"):
        sk.open(table.folder, follow=True, version=0)
    iceberg = Growing(tmp_path / "iceberg", 1, "iceberg").iceberg
    with pytest.raises(ValueError, match="a metadata file never changes"):
        sk.open(iceberg.metadata_location, follow=True)


@pytest.mark.parametrize(
    ("rows", "error", "words"),
    [
        ({"m": [1]}, ValueError, "'n'"),
        ({"n": [1, None]}, sk.DataError, "column 'n' has changed from int64 to float64"),
        ({"n": pa.array([], pa.int64())}, ValueError, "no rows"),
    ],
)
def test_a_version_that_does_not_fit_raises_until_it_is_mended(table, pin_folder, rows, error, words):
    loader = following(table)
    seen(loader)
    state = loader.state_dict()
    write_deltalake(table.folder, pa.table(rows), mode="overwrite", schema_mode="overwrite")
    for _ in range(2):
        with pytest.raises(error, match=f"(?s){words}.*taking up version 1 of .*table"):
            iter(loader)
    assert loader.state_dict() == state
    write_deltalake(
        table.folder, pa.table({"n": [7], "new": ["x"]}), mode="overwrite", schema_mode="overwrite"
    )
    assert seen(loader) == [7]


def test_a_compacted_table_is_read_from_its_new_files(tmp_path):
    def append(cell):
        write_deltalake(tmp_path, pa.table({"tensor": [cell]}), mode="append")

    for number in range(2):
        np.save(tmp_path / "cell.npy", [number])
        append((tmp_path / "cell.npy").read_bytes())
    loader = sk.Loader(sk.open(tmp_path, follow=True), {"n": sk.Tensor("tensor")}, batch_size=2)
    assert sorted(seen(loader)) == [[0], [1]]
    DeltaTable(tmp_path).optimize.compact()
    assert len(DeltaTable(tmp_path).vacuum(0, dry_run=False, enforce_retention_duration=False)) == 2
    assert [sorted(seen(loader)) for _ in range(12)] == [[[0], [1]]] * 12
    assert loader.data.version >= 2


def test_an_outage_between_epochs_rises_and_the_loader_goes_on_after_it(tmp_path, s3):
    table = Growing(tmp_path / "table", 4, "iceberg")
    url = s3.upload(table.folder)
    with FaultProxy(s3.port) as proxy:
        storage = s3.storage | {"endpoint": proxy.endpoint, "retries": 0}
        loader = loader_of(sk.open(url, follow=True, storage=storage))
        assert seen(loader) == list(range(4))
        table.append(2)
        s3.upload(table.folder, url)
        working, proxy.rule = proxy.rule, lambda request: s3_error(503, "SlowDown")
        with pytest.raises(sk.StorageError, match="looking for a new version of s3://"):
            seen(loader)
        proxy.rule = working
        assert (loader.epoch, seen(loader)) == (1, list(range(6)))


def test_a_pack_that_is_out_of_reach_is_named_and_a_state_can_still_be_saved(tmp_path, s3):
    url = s3.upload(Growing(tmp_path / "table", 4, "pack").folder)
    with FaultProxy(s3.port) as proxy:
        loader = loader_of(sk.open(url, follow=True, storage=s3.storage | {"endpoint": proxy.endpoint}))
        working, proxy.rule = proxy.rule, lambda request: s3_error(403, "AccessDenied")
        with pytest.raises(sk.StorageError, match=r"(?s)AccessDenied.*looking for a new version"):
            iter(loader)
        state = loader.state_dict()
        proxy.rule = working
        loader.load_state_dict(state)
        assert seen(loader) == list(range(4))


def test_a_closed_loader_takes_up_nothing(table):
    with following(table) as loader:
        seen(loader)
    table.append(2)
    with pytest.raises(sk.Error, match="closed"):
        seen(loader)
    assert loader.state_dict()["rows"] == 6


def test_a_pipeline_file_follows(table, tmp_path):
    (tmp_path / "p.yaml").write_text("version: 1\ndata: {source: table, follow: true}\nfields: {n: n}\n")
    loader = sk.load_pipeline(tmp_path / "p.yaml")
    assert seen(loader) == list(range(6))
    table.append(1)
    assert seen(loader) == list(range(7))


@pytest.mark.parametrize("where", ["folder", "s3"])
def test_ranks_take_the_version_of_the_first_that_asks(table, tmp_path, monkeypatch, request, where):
    s3 = request.getfixturevalue("s3") if where == "s3" else None
    monkeypatch.setenv("STOKER_PIN_DIR", f"{s3.bucket()}/pins" if s3 else str(tmp_path / "pins"))
    ranks = []
    for rank in range(2):
        data = sk.open(table.folder, follow=True, storage=s3 and s3.storage)
        ranks.append(loader_of(data, rank=rank, world_size=2, shuffle=True))
        table.append(1)
    assert ranks[0].state_dict() == ranks[1].state_dict()
    for epoch, rows in [(0, 8), (1, 10), (1, 12)]:
        for loader in ranks:
            loader.set_epoch(epoch)
        assert len(ranks[1]) == -(-rows // 4)
        assert ranks[0].state_dict() == ranks[1].state_dict()
        table.append(1)
        rows_of_first = seen(ranks[0])
        table.append(1)
        assert sorted(rows_of_first + seen(ranks[1])) == list(range(rows))

    again = [loader_of(loader.data, rank=loader.rank, world_size=2) for loader in ranks]
    assert sorted(seen(again[0]) + seen(again[1])) == list(range(14))


def test_a_rank_that_loses_the_race_takes_the_winners_version(table, pin_folder):
    quick = following(table, rank=0, world_size=2)
    race = []

    def while_the_slow_one_opens(data):
        if race:
            race.clear()
            table.append(2)
            assert len(quick) == 3
        return data["n"]

    data = sk.open(table.folder, follow=True).with_columns({"m": while_the_slow_one_opens})
    slow = loader_of(data, rank=1, world_size=2)
    table.append(2)
    race.append(True)
    assert sorted(seen(slow) + seen(quick)) == list(range(10))


def test_ranks_that_cannot_agree_are_told(table, tmp_path, monkeypatch):
    with pytest.raises(ValueError, match=r"initialise torch\.distributed .* or set STOKER_PIN_DIR"):
        iter(following(table, rank=0, world_size=3))

    monkeypatch.setenv("STOKER_PIN_DIR", str(tmp_path / "pins"))
    copy = shutil.copytree(table.folder, tmp_path / "copy")
    ranks = [
        following(table, rank=0, world_size=2),
        loader_of(sk.open(copy, follow=True), rank=1, world_size=2),
    ]
    assert [seen(loader) for loader in ranks] == [[0, 1, 4, 5], [2, 3]]
    with pytest.warns(RuntimeWarning, match="seen nothing of rank 1"):
        iter(ranks[0])


def test_a_run_that_is_given_old_pins_repeats_them_and_says_so(table, pin_folder, monkeypatch):
    assert seen(following(table)) == list(range(6))
    table.append(2)
    monkeypatch.setattr(pins, "_loaders_made", collections.Counter())  # As in a new process.
    loader = following(table)
    with pytest.warns(RuntimeWarning, match="pins of an earlier run"):
        assert seen(loader) == list(range(6))
    assert seen(loader) == list(range(8))
