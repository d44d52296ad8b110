"""The same clips give the same batches from every kind of source, near or far."""

import json
import pickle
import shutil

import fsspec
import numpy as np
import pyarrow as pa
import pytest
from deltalake import write_deltalake
from fault_proxy import FaultProxy
from shards import commit_to_hudi, new_iceberg, table_of, write_parquet, write_tar
from videos import read_numbers

import stoker as sk

# Each source's columns of videos and of labels.
SOURCES = {
    "folder": ("path", "label"),
    "lists/train.csv": ("path", "label"),
    "tar/{0..1}.tar": ("mp4", "cls"),
    "tar": ("mp4", "cls"),
    "parquet/*.parquet": ("video", "label"),
    "delta": ("video", "label"),
    "iceberg": ("video", "label"),
    "hudi": ("video", "label"),
}


@pytest.fixture(scope="module")
def lake(tmp_path_factory, numbered):
    top = tmp_path_factory.mktemp("lake")
    iceberg = new_iceberg(top / "iceberg", pa.schema({"video": "binary", "label": "int64"}))
    lines = []
    for label, paths in enumerate([numbered[:6], numbered[6:]]):
        (top / f"folder/class {label}").mkdir(parents=True)
        for path in paths:
            shutil.copy(path, top / f"folder/class {label}")
            lines.append(f"../folder/class {label}/{path.name},{label}\n")
        rows = pa.table({"video": [path.read_bytes() for path in paths], "label": [label] * 6})
        members = [pair for p in paths for pair in [(p.name, p.read_bytes()), (f"{p.stem}.cls", str(label))]]
        write_tar(top / f"tar/{label}.tar", members)
        write_parquet(top / f"parquet/{label}.parquet", rows, row_group_size=4)
        write_deltalake(top / "delta", rows, mode="append")
        iceberg.append(rows)
        commit_to_hudi(top / "hudi", 20250101000000000 + label, rows, label)
    (top / "lists").mkdir()
    (top / "lists/train.csv").write_text("".join(lines))
    return top


@pytest.fixture(scope="module")
def far_lake(lake, s3):
    return s3.upload(lake)


def loader_of(data, video="video", label="label"):
    fields = {"video": sk.Video(video, sk.Clip(4, stride=3), [sk.Flip()]), "label": label}
    return sk.Loader(data, fields, batch_size=4, shuffle=True, seed=5, threads=2)


def epoch_of(loader):
    with loader:
        return [(batch["video"].tobytes(), batch["label"].tolist()) for batch in loader]


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_gives_the_batches_of_the_folder(lake, far_lake, s3, source):
    expected = epoch_of(loader_of(sk.open(lake / "folder"), "path"))
    near, far = sk.open(lake / source), sk.open(f"{far_lake}/{source}", storage=s3.storage)
    assert near.fingerprint == far.fingerprint
    for data in (near, far, pickle.loads(pickle.dumps(far.take(slice(None))))):
        assert epoch_of(loader_of(data, *SOURCES[source])) == expected


def test_datasets_of_different_stores_join(lake, far_lake, s3):
    far = sk.open(f"{far_lake}/tar", storage=s3.storage)
    renamed = sk.open({"path": far["mp4"][:2]})
    urls = sk.open([f"{far_lake}/folder/class 0/02.mp4"], storage=s3.storage)
    data = sk.concat([sk.open(lake / "folder").take([11]), renamed, urls])
    for same in (data, pickle.loads(pickle.dumps(data))):
        assert same.probe()["frames"].tolist() == [51, 40, 41, 42]
        with sk.Loader(same, {"video": sk.Video("path", sk.At(indices=[7]))}, batch_size=4) as loader:
            assert np.array(read_numbers(next(iter(loader))["video"][:, 0])).tolist() == [
                [11, 0, 1, 2],
                [7] * 4,
            ]


def test_a_remote_folder_is_read_like_a_local_one(tmp_path, s3):
    names = [
        "cat/é +=%20.mp4",
        "cat/day 2/b.mp4",
        "cat nap/a.mp4",
        "cat/._x.mp4",
        ".git/c.mp4",
        "cat/cover.jpg",
    ]
    for name in [*names, "cat nap/a.txt"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    url = s3.upload(tmp_path, s3.bucket())
    for source in (url, f"{url}/"):
        data = sk.open(source, storage=s3.storage)
        assert table_of(data) == table_of(sk.open(tmp_path))
        assert [s3.get(data.locate(row)).decode() for row in range(3)] == data["path"].tolist()
    assert sk.open(f"{url}/cat*/*.mp4", storage=s3.storage)["path"].tolist() == ["cat nap/a.mp4", names[0]]
    assert sk.open(f"{url}/{names[0]}", storage=s3.storage).locate(0) == f"{url}/{names[0]}"
    with pytest.raises(sk.DataError, match=r"/dog: no such file or folder$"):
        sk.open(f"{url}/dog", storage=s3.storage)
    with pytest.raises(sk.DataError, match="no file matches it as a pattern"):
        sk.open(f"{url}/dog*/*.mp4", storage=s3.storage)


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"notes.md": ""}, {}, "holds no videos"),
        ({"a.mp4": ""}, {"format": "csv"}, "is a folder, but"),
        ({"a.mp4": ""}, {"format": "tar"}, "holds no tar files"),
        ({"a.mp4": ""}, {"format": "frames"}, "no sub-folder of pictures"),
        ({"a.mp4": ""}, {"classes": ["cat"]}, "in no class's folder"),
        ({"a.mp4": ""}, {"delimiter": ","}, "without a metadata file"),
        ({"a.mp4": "", "b/metadata.csv": "path\nb.mp4"}, {}, "nothing describes a.mp4"),
        ({"a/metadata.csv": "path,id\na.mp4,1", "b/metadata.csv": "path,id\nb.mp4,x"}, {}, "disagree"),
    ],
)
def test_what_is_wrong_with_a_folder_is_said_without_its_password(tmp_path, files, options, message):
    url = f"memory://me:hunter2@host/{tmp_path.name}"
    for name, text in files.items():
        fsspec.filesystem("memory").pipe(f"{url}/{name}", text.encode())
    with pytest.raises((sk.DataError, ValueError), match=message) as caught:
        sk.open(url, **options)
    assert "hunter2" not in str(caught.value)


def test_secrets_show_nowhere(far_lake, s3):
    data = sk.open(f"{far_lake}/delta", storage=s3.storage)
    with loader_of(data) as loader:
        shown = [repr(data), repr(data["video"]), repr(vars(data)), json.dumps(loader.state_dict())]
    wrong = s3.storage | {"secret_key": "not" + s3.secret_key}
    for options in ({}, {"format": "delta"}, {"format": "hudi"}):
        with pytest.raises(sk.StorageError) as caught:
            sk.open(f"{far_lake}/{options.get('format', 'delta')}", storage=wrong, **options)
        shown.append(str(caught.value))
    signed = s3.client.generate_presigned_url("get_object", s3.place(f"{far_lake}/tar/0.tar"))
    shard = sk.open(signed)
    assert shard.probe("mp4")["frames"].tolist() == [40, 41, 42, 43, 44, 45]
    shown += [shard.locate(0, "mp4"), shard.root]
    assert not [text for text in shown if s3.secret_key in text or s3.access_key in text]


def test_the_state_names_the_version_and_resumes_at_it(lake):
    with loader_of(sk.open(lake / "delta", version=0)) as loader:
        next(iter(loader))
        state = json.loads(json.dumps(loader.state_dict()))
        rest = epoch_of(loader)
    assert state["dataset_version"] == "0"
    with (
        loader_of(sk.open(lake / "delta")) as later,
        pytest.raises(ValueError, match="saved at version 0 of the dataset, which is now at 1"),
    ):
        later.load_state_dict(state)
    resumed = loader_of(sk.open(lake / "delta", version=state["dataset_version"]))
    resumed.load_state_dict(state)
    assert epoch_of(resumed) == rest != []


def test_bad_cells_follow_the_error_policy(tmp_path, numbered):
    clip = numbered[0].read_bytes()
    shard = write_tar(tmp_path / "s.tar", {"a.mp4": clip, "b.v2.mp4": clip})
    table = write_parquet(tmp_path / "t.parquet", {"mp4": [clip, None]}, compression="zstd")
    data = sk.concat([sk.open(shard), sk.open(table)])
    with sk.Loader(data, {"video": sk.Video("mp4", sk.Clip(2))}, batch_size=4, on_error="skip") as loader:
        assert [batch.info.rows.tolist() for batch in loader] == [[0, 2]]
        assert sorted((error.row, error.path) for error in loader.errors) == [
            (1, f"{shard}#b.mp4"),
            (3, f"{table}#mp4[1]"),
        ]


@pytest.mark.parametrize("source", ["tar/{0..1}.tar", "parquet/*.parquet"])
def test_a_cache_spares_the_second_epoch_every_fetch(far_lake, s3, tmp_path, source):
    fields = {"video": sk.Video(SOURCES[source][0], sk.Clip(4))}
    with FaultProxy(s3.port) as proxy:
        data = sk.open(f"{far_lake}/{source}", storage=s3.storage | {"endpoint": proxy.endpoint})
        fetches = []
        for seed in range(2):
            proxy.requests.clear()
            with sk.Loader(data, fields, seed=seed, cache=sk.Cache(tmp_path, "100MiB")) as loader:
                assert len(list(loader)) == 12
            fetches.append(sum(request.method == "GET" for request in proxy.requests))
    assert fetches[0] > fetches[1] == 0
