"""sk.load_tensors, on files that the safetensors library wrote."""

import json
import mmap
import os
import random
import signal
import struct
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from test_storage import S3, Local, Web

import stoker as sk
from checkpoints import assert_same, bits, every_kind, model, noise, store  # noqa: F401

INDEX = "model.safetensors.index.json"


def load(url, **options):
    return sk.load_tensors(url, framework="torch", **options)


def put_shards(store, folder, tensors, index=True):  # noqa: F811
    places = {name: f"model-{n % 3 + 1:05}-of-00003.safetensors" for n, name in enumerate(tensors)}
    for file in set(places.values()):
        part = {name: tensors[name] for name in tensors if places[name] == file}
        store.put(f"{folder}/{file}", safetensors.torch.save(part, {"format": "pt"}))
    if index:
        store.put(f"{folder}/{INDEX}", json.dumps({"metadata": {}, "weight_map": places}).encode())


def by_hand(header, data=b""):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.safetensors"


def test_every_dtype_and_the_metadata(file):
    tensors = every_kind()
    safetensors.torch.save_file(tensors, file, {"step": "7", "note": "é\n"})
    loaded = load(file)
    assert_same(loaded, tensors)
    assert list(loaded) == sorted(tensors)
    listed = sk.list_tensors(file)
    assert listed.metadata == {"step": "7", "note": "é\n"}
    assert listed.shapes == {name: tuple(tensor.shape) for name, tensor in tensors.items()}
    assert listed.dtypes == {name: str(t.dtype).removeprefix("torch.") for name, t in tensors.items()}


def test_numpy_gets_what_it_has_types_for(file):
    tensors = every_kind()
    safetensors.torch.save_file(tensors, file)
    for name, array in sk.load_tensors(
        file, keys=lambda name: "bf" not in name and "t8_" not in name
    ).items():
        assert array.flags.writeable and array.flags.aligned
        assert (array.tobytes(), array.shape) == (bits(tensors[name]), tensors[name].shape)
        assert array.dtype == (np.uint8 if "float4" in name else tensors[name].numpy().dtype)
    with pytest.raises(ValueError, match=r"'torch\.bfloat16' is bfloat16.*framework='torch'"):
        sk.load_tensors(file)


def test_jax_both_ways(file):
    tensors = {str(d): noise(3, 5, dtype=d) for d in (torch.bfloat16, torch.float8_e4m3fn, torch.int32)}
    safetensors.torch.save_file(tensors, file)
    loaded = sk.load_tensors(file, framework="jax")
    assert all(f"torch.{array.dtype}" == name and array.devices() for name, array in loaded.items())
    sk.save_tensors(file, loaded).wait()
    assert_same(safetensors.torch.load_file(file), tensors)


def test_six_bit_types_come_as_their_bytes(file):
    file.write_bytes(by_hand({"a": {"dtype": "F6_E2M3", "shape": [2, 4], "data_offsets": [0, 6]}}, b"abcdef"))
    assert sk.load_tensors(file)["a"].tolist() == [list(b"abc"), list(b"def")]


def test_files_folders_and_indexes_in_every_store(store):  # noqa: F811
    tensors = model()
    store.put("one/model.safetensors", safetensors.torch.save(tensors))
    put_shards(store, "many", tensors)
    put_shards(store, "bare", tensors, index=False)
    store.put("bare/._model-00001-of-00003.safetensors", b"what macOS leaves")
    for name in ("one/model.safetensors", "one", "many", f"many/{INDEX}", "bare/"):
        assert_same(load(f"{store.root}/{name}", storage=store.storage), tensors)
    assert sk.list_tensors(f"{store.root}/many", storage=store.storage).metadata == {"format": "pt"}
    with pytest.raises(sk.DataError, match="absent: no such file"):
        load(f"{store.root}/absent", storage=store.storage)


def test_a_web_server_which_lists_nothing(s3):
    web, tensors = Web(s3), model()
    web.put("one/model.safetensors", safetensors.torch.save(tensors))
    put_shards(web, "many", tensors)
    for name in ("one/model.safetensors?download=1", "one", "many", f"many/{INDEX}?download=1"):
        assert_same(load(f"{web.root}/{name}"), tensors)


def drop_from_cache(path):
    with open(path, "rb") as opened:
        os.fsync(opened.fileno())
        os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cached_bytes(path):
    return int(subprocess.check_output(["fincore", "-bno", "RES", path]))


@pytest.mark.parametrize("local", [None, "buffered", "direct", "mmap"])
@pytest.mark.parametrize("padding", [0, 1, 6])
def test_cold_files_at_any_alignment(file, local, padding):
    tensors = model()
    whole = safetensors.torch.save(tensors)
    (size,) = struct.unpack("<Q", whole[:8])
    file.write_bytes(
        struct.pack("<Q", size + padding) + whole[8 : 8 + size] + b" " * padding + whole[8 + size :]
    )
    drop_from_cache(file)
    before = cached_bytes(file)
    loaded = load(file, storage={"local": local})
    assert_same(loaded, tensors)
    assert all(tensor.data_ptr() % tensor.itemsize == 0 for tensor in loaded.values())
    if local is None:
        assert cached_bytes(file) < before + len(whole) / 2


def test_slices_are_numpys(file):
    rng = random.Random(0)
    shapes = {"cube": (7, 6, 5), "wide": (3, 50_000), "tall": (70_000, 3), "square": (600, 700), "one": (1,)}
    arrays = {
        name: np.arange(np.prod(shape), dtype=np.int32).reshape(shape) for name, shape in shapes.items()
    }
    safetensors.torch.save_file({name: torch.from_numpy(array) for name, array in arrays.items()}, file)

    def draw(extent):
        ends = [rng.choice([None, rng.randint(-extent - 1, extent + 1)]) for _ in range(2)]
        return rng.choice([rng.randrange(-extent, extent), slice(*ends), slice(*ends, rng.randint(1, 4))])

    for _ in range(100):
        slices = {name: tuple(map(draw, shape[: rng.randint(0, 3)])) for name, shape in shapes.items()}
        slices["square"] = rng.choice([slices["square"], (..., draw(700)), draw(600)])
        for name, array in sk.load_tensors(file, slices=slices).items():
            np.testing.assert_array_equal(array, arrays[name][slices[name]], strict=True)


def test_a_rank_fetches_only_its_own(s3, proxy):
    bucket, tensors = S3(s3), {"rows": noise(2048, 1024), "columns": noise(16, 200_000), "other": noise(9)}
    put_shards(bucket, "m", tensors)

    def quarter(name, shape):
        return np.s_[shape[0] // 4 : shape[0] // 2] if name == "rows" else np.s_[:, : shape[1] // 4]

    loaded = load(f"{bucket.root}/m", keys=["rows", "columns"], slices=quarter, storage=proxy.storage)
    assert list(loaded) == ["rows", "columns"]
    assert_same(loaded, {"rows": tensors["rows"][512:1024], "columns": tensors["columns"][:, :50_000]})
    # A slow request is made twice.
    sent = {(request.path, request.headers.get("range")): request.bytes_sent for request in proxy.requests}
    assert sum(sent.values()) < 1.1 * sum(tensor.nbytes for tensor in loaded.values())
    assert not any("00003-of" in request.path for request in proxy.requests)


def test_each_tensor_gives_back_its_own_memory(file):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    tensors = {"a": noise(1001), "b": torch.ones(10_000_001), "c": noise(1001)}
    safetensors.torch.save_file(tensors, file)
    loaded = load(file)
    before = resident()
    del loaded["b"]
    assert before - resident() > 35e6
    del tensors["b"]  # Only now, since malloc may or may not give this one back.
    assert_same(loaded, tensors)


ENTRY = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "LFS"),
        (b"\x80\x02}q\x00.", "is a pickle"),
        (b"PK\3\4" + bytes(40), "torch.save"),
        (by_hand({"a": ENTRY})[:30], "truncated inside its safetensors header"),
        (by_hand({"a": ENTRY}, bytes(7)), "truncated: its tensors need 8 bytes, and 7"),
        (by_hand({"a": ENTRY}, bytes(11)), "3 of its bytes belong to no tensor"),
        (by_hand({"a": ENTRY}, bytes(8)).replace(b":", b";"), "not JSON"),
        (by_hand({"a": ENTRY, "b": ENTRY}, bytes(16)), "overlap"),
        (by_hand({"a": {**ENTRY, "shape": [3]}}, bytes(8)), '"a" has a shape that does not match'),
        (by_hand({"a": {**ENTRY, "shape": [2**62, 2**62]}}, bytes(8)), "impossible shape"),
        (by_hand({"a": {**ENTRY, "shape": [2] + [1] * 64}}, bytes(8)), "more than 64 axes"),
        (by_hand({"a": {**ENTRY, "shape": [-2]}}, bytes(8)), "not a list of counts"),
        (by_hand({"a": {**ENTRY, "dtype": "F128"}}, bytes(8)), 'dtype "F128"'),
        (by_hand({"a": {**ENTRY, "dtype": "F4", "shape": [16, 1]}}, bytes(8)), "within a byte"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_named_with_its_cause(file, content, cause):
    file.write_bytes(content)
    with pytest.raises(sk.DataError, match=cause) as caught:
        sk.load_tensors(file)
    assert caught.value.path == str(file)


SECOND = "model-00002-of-00003.safetensors"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({SECOND: None}, f"{SECOND}: no such file"),
        ({SECOND: None, INDEX: None}, "has only 2 of the 3 shards"),
        ({SECOND: by_hand({})}, 'lacks "b", which the index says is there'),
        ({INDEX: b"{"}, "not JSON"),
        ({INDEX: b"{}"}, "weight_map"),
        ({INDEX: b'{"weight_map": {"a": "../a.safetensors"}}'}, "within its own folder"),
        ({INDEX: None, "x.safetensors": by_hand({"a": ENTRY}, bytes(8))}, 'has "a" in both'),
        ({"model.safetensors": by_hand({})}, "has both"),
        ({"ema.safetensors.index.json": b"{}"}, "several indexes"),
    ],
)
def test_a_folder_that_is_incomplete_or_ambiguous(tmp_path, changes, cause):
    put_shards(Local(tmp_path), "m", {name: noise(2) for name in "abc"})
    for name, content in changes.items():
        (tmp_path / "m" / name).unlink() if content is None else (tmp_path / "m" / name).write_bytes(content)
    with pytest.raises(sk.DataError, match=cause):
        sk.load_tensors(tmp_path / "m")


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"keys": ["b"]}, sk.DataError, 'no tensor named "b"; its keys are "a"'),
        ({"keys": "a"}, TypeError, "list of names"),
        ({"slices": {"b": 0}}, ValueError, "'b'"),
        ({"slices": {"a": 2}}, IndexError, r"2 is outside 'a', whose shape is \(2,\)"),
        ({"slices": {"a": (0, 0)}}, IndexError, "does not fit"),
        ({"slices": {"a": np.s_[::-1]}}, ValueError, "positive step"),
        ({"slices": {"a": [0]}}, TypeError, "whole numbers"),
        ({"slices": 3}, TypeError, "slices must be"),
        ({"framework": "keras"}, ValueError, "framework"),
        ({"device": "tpu"}, ValueError, "device"),
    ],
)
def test_wrong_arguments(file, options, error, words):
    file.write_bytes(by_hand({"a": ENTRY}, bytes(8)))
    with pytest.raises(error, match=words):
        sk.load_tensors(file, **options)


@pytest.mark.parametrize("shard_size", [None, "1MB"])
def test_a_save_in_the_middle_of_a_load_gives_no_mix(s3, shard_size):
    url, new = f"{s3.bucket()}/m", model()
    saves = [new, model()]

    def save(*_):
        if saves:
            sk.save_tensors(url, saves.pop(), shard_size=shard_size, storage=s3.storage).wait()

    save()
    assert_same(load(url, slices=save, storage=s3.storage), new)


def test_ctrl_c_ends_a_load_from_a_stalled_server(s3, proxy):
    url = s3.put(f"{s3.bucket()}/m.safetensors", safetensors.torch.save(model()))
    once = threading.Lock()

    def rule(request):
        if not request.headers["range"].startswith("bytes=0-"):
            if once.acquire(blocking=False):
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            proxy.stall()
        return request.forward()

    proxy.rule = rule
    with pytest.raises(KeyboardInterrupt):
        load(url, storage={**proxy.storage, "timeout": 3600})
