"""sk.save_tensors: what it writes, when, and what becomes of failures and of writers that are killed."""

import json
import os
import random
import threading
import time

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from fault_proxy import s3_error
from test_storage import S3

import stoker as sk
from checkpoints import assert_same, every_kind, judged, model, names_in, noise, program, store  # noqa: F401

INDEX = "model.safetensors.index.json"
SMALL = {"a": np.arange(3)}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "new" / "model.safetensors"


def hold_writes(proxy):
    """Until the event that it returns is set."""
    released = threading.Event()

    def rule(request):
        if request.method in ("PUT", "POST"):
            released.wait(60)
        return request.forward()

    proxy.rule = rule
    return released


def test_every_dtype_and_the_metadata(file):
    tensors = every_kind()
    sk.save_tensors(file, tensors, metadata={"format": "pt", "é": "\0"}).wait()
    assert_same(safetensors.torch.load_file(file), tensors)
    with safetensors.safe_open(file, "pt") as opened:
        assert opened.metadata() == {"format": "pt", "é": "\0"}


@pytest.mark.parametrize("shard_size", [None, 100])
def test_nothing_at_all(tmp_path, shard_size):
    sk.save_tensors(tmp_path / "m", {}, metadata={"a": "b"}, shard_size=shard_size).wait()
    assert sk.load_tensors(tmp_path / "m") == {}


def test_views_and_tied_tensors(file):
    base, tied = noise(2900, 3001), torch.nn.Parameter(noise(40, 30))
    tensors = {
        "base": base,
        "transposed": base.T,  # Longer than one thread's share of the copy.
        "columns": base[:, 5:1200],
        "row": base[7],
        "stepped": base[::3, ::7],
        "expanded": noise(1, 5, dtype=torch.bfloat16).expand(4, 5),
        "channels last": noise(2, 3, 4, 5, dtype=torch.int16).to(memory_format=torch.channels_last),
        "conjugate": torch.randn(4, dtype=torch.complex64).conj(),
        "embedding": tied,
        "head": tied,
        "head as integers": tied.detach().view(torch.int32),
        "head, reshaped": tied.reshape(30, 40),
        "head, transposed": tied.T,
    }
    sk.save_tensors(file, tensors).wait()
    assert_same(safetensors.torch.load_file(file), tensors)


def test_numpys_orders(file):
    grid = np.arange(24.0).reshape(2, 3, 4)
    arrays = {
        "fortran": np.asfortranarray(grid),
        "reversed": grid[::-1, :, ::-2],
        "big-endian": grid.astype(">i4"),
        "scalar": np.float32(2.5),
        "field": np.array([(1, 2.5), (3, 4.5)], "u1,f8")["f1"],
    }
    sk.save_tensors(file, arrays).wait()
    for name, array in safetensors.numpy.load_file(file).items():
        assert (array.shape, array.tolist()) == (arrays[name].shape, arrays.pop(name).tolist())
    assert not arrays


def test_one_file_and_shards_in_every_store(store):  # noqa: F811
    tensors = model()
    store.put("many/model-00001-of-00001.safetensors", b"somebody else's")
    sk.save_tensors(f"{store.root}/one.safetensors", tensors, storage=store.storage).wait()
    assert_same(judged(store, "one.safetensors"), tensors)
    ema = f"many/model-2.{INDEX.partition('.')[2]}"
    sk.save_tensors(f"{store.root}/{ema}", tensors, shard_size="1GB", storage=store.storage)
    for size, shards in (("3MB", 3), ("1GB", 1)):
        newest = model()
        sk.save_tensors(f"{store.root}/many", newest, shard_size=size, storage=store.storage).wait()
        assert_same(judged(store, f"many/{INDEX}"), newest)
        assert len(names_in(store, "many")) == shards + 4
    assert_same(judged(store, ema), tensors)
    total = json.loads(store.get(f"many/{INDEX}"))["metadata"]["total_size"]
    assert total == sum(tensor.nbytes for tensor in tensors.values())


def test_training_goes_on_and_saves_keep_their_order(s3, proxy, tmp_path, monkeypatch):
    bucket, weights = S3(s3), {"w": np.zeros(1000)}
    released = hold_writes(proxy)
    saves = []
    monkeypatch.chdir(tmp_path)
    for step, name in enumerate([f"{bucket.root}/first", *[f"{bucket.root}/latest"] * 4, "local"]):
        weights["w"][:] = step
        saves.append(sk.save_tensors(name, weights, storage=proxy.storage))
    weights["w"][:] = -1
    monkeypatch.chdir("/")
    with pytest.raises(sk.TimeoutError, match="still being saved"):
        saves[-1].wait(0.01)
    assert not any(save.done() for save in saves)
    assert bucket.get("first") is None
    released.set()
    saves[-1].wait()
    assert all(save.done() for save in saves)
    assert [judged(bucket, name)["w"].unique().item() for name in ("first", "latest")] == [0, 4]
    assert safetensors.numpy.load_file(tmp_path / "local")["w"][0] == 5


def test_snapshots_do_not_pile_up(s3, proxy, tmp_path):
    released = hold_writes(proxy)
    large = {"w": np.zeros(100 << 20, np.uint8)}
    sk.save_tensors(f"{s3.bucket()}/m", SMALL, storage=proxy.storage)
    first, _ = sk.save_tensors(tmp_path / "m", large), sk.save_tensors(tmp_path / "m", large)
    threading.Timer(0.3, released.set).start()
    third = sk.save_tensors(tmp_path / "m", large)
    assert first.done()
    third.wait()
    (tmp_path / "m").unlink()


@pytest.mark.parametrize("refused", ["00002-of", "index.json"])
def test_a_failure_keeps_the_old_checkpoint(s3, proxy, refused):
    bucket, old = S3(s3), model()
    options = {"shard_size": "3MB", "storage": proxy.storage}
    sk.save_tensors(f"{bucket.root}/m", old, **options).wait()
    before = names_in(bucket, "m")
    proxy.rule = lambda request: (
        s3_error(403, "QuotaExceeded")
        if request.method == "PUT" and refused in request.path
        else request.forward()
    )
    saving = sk.save_tensors(f"{bucket.root}/m", model(), **options)
    for _ in range(2):
        with pytest.raises(sk.StorageError, match="QuotaExceeded"):
            saving.wait()
    assert "failed" in repr(saving)
    assert_same(judged(bucket, f"m/{INDEX}"), old)
    proxy.rule = lambda request: request.forward()
    for _ in range(2):
        sk.save_tensors(f"{bucket.root}/m", old, **options).wait()
    assert len(names_in(bucket, "m")) == len(before)


def test_the_next_save_raises_what_nobody_can_wait_for(tmp_path):
    (tmp_path / "file").touch()
    kept = sk.save_tensors(tmp_path / "file" / "m", SMALL)
    sk.save_tensors(tmp_path / "second", SMALL).wait()
    del kept
    with pytest.raises(sk.StorageError, match=r"an earlier save, to .*file/m, failed and nobody waited"):
        sk.save_tensors(tmp_path / "third", SMALL)
    sk.save_tensors(tmp_path / "fourth", SMALL).wait()
    assert (tmp_path / "third").exists()


SAVE = "sk.save_tensors(sys.argv[1], {'a': np.ones(3_000_000)})"
FULL = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10**7, 10**7))"


@pytest.mark.parametrize(
    "text",
    [
        SAVE,
        f"import atexit; atexit.register(lambda: {SAVE})",
        f"import multiprocessing as m; {SAVE}; m.get_context('fork').Process(target=lambda: {SAVE}).start()",
        f"import threading as t; t.Thread(target=lambda: t.main_thread().join() or {SAVE}).start()",
    ],
    ids=["plain", "atexit", "fork", "after the main thread"],
)
def test_the_exit_waits(file, text):
    with program(text, file) as process:
        assert (process.communicate(timeout=60)[1], process.returncode) == ("", 0)
    assert safetensors.numpy.load_file(file)["a"].sum() == 3_000_000


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (f"kept = {SAVE}; print('end')", 1),
        (f"{SAVE}; print('end'); sys.exit(3)", 3),
        (f"import atexit; atexit.register(lambda: {SAVE}); print('end')", 1),
        (f"try: {SAVE}.wait()\nexcept sk.StorageError: print('end')", 0),
    ],
    ids=["unheard", "own status", "atexit", "heard"],
)
def test_a_full_disk_is_never_silent_and_loses_nothing(file, text, status):
    sk.save_tensors(file, SMALL).wait()
    with program(f"{FULL}\n{text}", file) as process:
        output, errors = process.communicate(timeout=60)
    assert (output, process.returncode) == ("end\n", status)
    assert f"the save to {file} failed" in errors and "File too large" in errors
    assert safetensors.numpy.load_file(file)["a"].tolist() == [0, 1, 2]
    assert list(file.parent.iterdir()) == [file]


def freed():
    tensor = torch.ones(3)
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"tensors": [np.ones(1)]}, TypeError, "dict"),
        ({"tensors": {"step": 3}}, TypeError, "'step' is a int, not a tensor"),
        ({"tensors": {"a": np.array(["x"])}}, TypeError, "cannot hold"),
        ({"tensors": {"a": np.ones(1, np.complex128)}}, TypeError, "complex128"),
        ({"tensors": {"a": torch.ones(2, device="meta")}}, ValueError, "meta device"),
        ({"tensors": {"a": torch.eye(2).to_sparse()}}, TypeError, "sparse"),
        ({"tensors": lambda: {"a": freed()}}, ValueError, "freed"),
        ({"tensors": {"__metadata__": np.ones(1)}}, ValueError, "__metadata__"),
        ({"tensors": {"\udc80": np.ones(1)}}, ValueError, "UTF-8"),
        ({"metadata": {"step": 3}}, TypeError, "'step' has 3"),
        ({"shard_size": 0, "url": "folder"}, ValueError, "more than 0"),
        ({"shard_size": "1GB"}, ValueError, "goes to a folder"),
        ({"url": INDEX}, ValueError, "shard size"),
        ({"url": "folder/"}, ValueError, "shard size"),
        ({"url": ""}, ValueError, "empty"),
    ],
)
def test_wrong_arguments_fail_at_the_call(tmp_path, monkeypatch, arguments, error, words):
    monkeypatch.chdir(tmp_path)
    given = {name: value() if callable(value) else value for name, value in arguments.items()}
    with pytest.raises(error, match=words):
        sk.save_tensors(**{"url": "m.safetensors", "tensors": SMALL, **given})
    assert not list(tmp_path.iterdir())


# Each line that it is sent forks a writer, which saves for ever and says what it has committed.
WRITERS = """
    import json, signal, time
    url, shard_size, storage = sys.argv[1], json.loads(sys.argv[2]), json.loads(sys.argv[3])
    for line in sys.stdin:
        first, count, seconds = json.loads(line)
        writers = []
        for writer in range(count):
            if (child := os.fork()) == 0:
                for step in range(first + writer, 2**31, count):
                    tensors = {name: np.full(300_000, step, np.int32) for name in "abcd"}
                    try:
                        sk.save_tensors(url, tensors, shard_size=shard_size, storage=storage).wait()
                        os.write(1, b"%d " % step)
                    except sk.StorageError as error:
                        assert "committed first" in str(error)
            writers.append(child)
        time.sleep(seconds)
        for child in writers:
            os.kill(child, signal.SIGKILL)
        assert all(os.waitpid(child, 0)[1] == signal.SIGKILL for child in writers)
        print(flush=True)
"""


@pytest.mark.parametrize("rounds", [6, pytest.param(100, marks=pytest.mark.slow)])
@pytest.mark.parametrize("shard_size", [None, 1_500_000])
@pytest.mark.parametrize("store", ["local", "s3", "volume"], indirect=True)
def test_killed_writers_tear_nothing_and_lose_nothing(store, shard_size, rounds):  # noqa: F811
    url, rng = f"{store.root}/run/m", random.Random(0)
    options = {"shard_size": shard_size, "storage": store.storage}
    zeros = {name: np.zeros(300_000, np.int32) for name in "abcd"}
    start = time.monotonic()
    sk.save_tensors(url, zeros, **options).wait()
    span, found, commits = 3 * (time.monotonic() - start), 0, 0
    arguments = url, json.dumps(shard_size), json.dumps(store.storage._options)
    with program(WRITERS, *arguments, stdin=-1, stderr=None) as parent:
        for number in range(1, 100 * rounds):
            first, count = 100_000 * number, 1 + number % 2
            print(json.dumps([first, count, rng.uniform(0, span)]), file=parent.stdin, flush=True)
            line = parent.stdout.readline()
            assert line.endswith("\n")
            committed = [int(step) for step in line.split()]
            tensors = judged(store, f"run/m/{INDEX}" if shard_size else "run/m")
            assert sorted(tensors) == list("abcd")
            before, (found,) = found, torch.cat(list(tensors.values())).unique().tolist()
            assert found // 100_000 >= (number if committed else before // 100_000)
            # Of the writer whose step it is, nothing later was committed.
            assert all(step <= found for step in committed if (step - found) % count == 0)
            commits += len(committed)
            span *= 1 if commits else 1.3
            if number >= rounds and commits:
                break
        parent.stdin.close()
    # Two saves clear away what they left, unless a server finishes a dead writer's upload later still.
    saves = 0
    while shard_size and len([name for name in names_in(store, "run/m") if not name.startswith(".")]) != 5:
        sk.save_tensors(url, zeros, **options).wait()
        assert (saves := saves + 1) < 10


def test_the_parts_of_a_first_save_are_no_checkpoint(tmp_path):
    sk.save_tensors(tmp_path, model(), shard_size="3MB").wait()
    (tmp_path / INDEX).unlink()
    with pytest.raises(sk.DataError, match="not committed"):
        sk.load_tensors(tmp_path)


def test_a_writer_that_is_overtaken_writes_again(s3, proxy):
    bucket, mine, rivals = S3(s3), model(), []

    def rule(request):
        if request.method == "PUT" and "index" in request.path and not rivals:
            text = "sk.save_tensors(sys.argv[1], {'rival': np.ones(2)}, shard_size=9).wait()"
            with program(text, f"{bucket.root}/m", env={**os.environ, **s3.environment}) as rival:
                rivals.append(rival.wait())
        return request.forward()

    proxy.rule = rule
    sk.save_tensors(f"{bucket.root}/m", mine, shard_size="3MB", storage=proxy.storage).wait()
    assert rivals == [0]
    assert_same(judged(bucket, f"m/{INDEX}"), mine)
    assert len(names_in(bucket, "m")) == 4


def test_a_file_is_not_saved_where_a_folder_would_hide_it(store):  # noqa: F811
    url, old = f"{store.root}/latest", {"a": noise(3)}
    sk.save_tensors(url, old, shard_size="1GB", storage=store.storage).wait()
    with pytest.raises(sk.StorageError, match=r"latest: .*is a folder.*shard size"):
        sk.save_tensors(url, SMALL, storage=store.storage).wait()
    assert_same(sk.load_tensors(url, framework="torch", storage=store.storage), old)
