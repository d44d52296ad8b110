"""The writer and reader for torch.distributed.checkpoint, in one process and under torchrun."""

import collections
import copy
import fractions
import hashlib
import json
import random
import shutil
import threading
from pathlib import Path

import checkpoint_ranks
import numpy as np
import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from fault_proxy import s3_error
from test_distributed import PATIENCE_SECONDS, torchrun

import stoker as sk
from checkpoints import assert_same, every_kind, model, names_in, noise, program, store  # noqa: F401
from stoker.torch_checkpoint import Reader, Writer

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")

INDEX = "stoker-checkpoint.json"
KEPT = Path(__file__).parent / "checkpoint_version_1"


def loaded(url, like, planner=None, **options):
    """Into tensors of other noise, and in place of None."""
    state = {
        name: noise(*value.shape, dtype=value.dtype) if torch.is_tensor(value) else None
        for name, value in like.items()
    }
    dcp.load(state, storage_reader=Reader(url, **options), planner=planner)
    return state


def saved(state, url, asynchronous=False, planner=None, **options):
    arguments = {"storage_writer": Writer(url, **options), "planner": planner}
    return dcp.async_save(state, **arguments).result() if asynchronous else dcp.save(state, **arguments)


@pytest.mark.parametrize("asynchronous", [False, True])
def test_tensors_of_every_kind(tmp_path, asynchronous):
    base = noise(30, 40)
    state = every_kind() | {
        "a": base,
        "tied": base,
        "view": base.T[2:],
        "wide": noise(3, dtype=torch.complex128),
    }
    saved(state, tmp_path, asynchronous)
    assert_same(loaded(tmp_path, state), state)


def test_every_store_keeps_only_the_latest(store):  # noqa: F811
    url = f"{store.root}/run"
    for size, files in (("3MB", 3), ("1GB", 1)):
        state = model()
        saved(state, url, shard_size=size, storage=store.storage)
        assert len(names_in(store, "run")) == files + 1
        assert_same(loaded(url, state, storage=store.storage), state)


def test_targets_of_another_dtype_or_layout(tmp_path):
    state = {"a": torch.randn(4, 6), "b": torch.randn(4, 6), "c": torch.randn(4, 6)}
    saved(state, tmp_path)
    weight = torch.nn.Parameter(torch.zeros(4, 6))
    pending = (weight * weight).sum()
    targets = {"a": torch.zeros(4, 6, dtype=torch.bfloat16), "b": torch.zeros(6, 4).T, "c": weight}
    dcp.load(targets, storage_reader=Reader(), checkpoint_id=tmp_path)
    assert_same(targets, {**state, "a": state["a"].bfloat16()})
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        pending.backward()


def test_values_come_back_as_they_were_without_a_pickle(tmp_path):
    state = {
        "numbers": [None, True, 2**80, 0.1, -0.0, float("inf"), float("nan"), "é\udc80", b"\xff"],
        "betas": (0.9, 0.999),
        "nested": ({1: {2}, (3,): frozenset()}, collections.Counter([5]), collections.OrderedDict(b=1, a=2)),
        "python": random.getstate(),
        "numpy": np.random.RandomState(1).get_state(),
        "scalar": np.float32(1.5),
    }
    saved(state, tmp_path)
    found = loaded(tmp_path, state)
    assert repr(found) == repr(state)
    assert [file.name for file in tmp_path.iterdir()] == [INDEX]


def test_a_pickle_that_could_run_code_must_be_allowed(tmp_path):
    harmless, other = {"pair": (torch.float16, torch.ones(2))}, {"ratio": fractions.Fraction(1, 3)}
    saved(harmless | other, tmp_path)
    assert repr(loaded(tmp_path, harmless)) == repr(harmless)
    with pytest.raises(dcp.CheckpointException, match=r"holds 'ratio' as a pickle.*allow_pickle=True"):
        loaded(tmp_path, other)
    assert loaded(tmp_path, other, allow_pickle=True) == other


def test_an_asynchronous_save_has_the_state_of_its_call(s3, proxy):
    url, state = f"{s3.bucket()}/run", {"w": torch.ones(3), "history": [1]}
    released = threading.Event()
    proxy.rule = lambda request: released.wait(60) and request.forward()
    saving = dcp.async_save(state, storage_writer=Writer(url, storage=proxy.storage))
    state["w"] += 1
    state["history"].append(2)
    released.set()
    saving.result()
    found = loaded(url, state, storage=s3.storage)
    assert (found["w"].tolist(), found["history"]) == ([1, 1, 1], [1])


@pytest.mark.parametrize("refused", [".safetensors", INDEX])
def test_a_failure_is_printed_and_keeps_the_old_checkpoint(s3, proxy, capsys, refused):
    url, old = f"{s3.bucket()}/run", {"w": noise(3)}
    saved(old, url, storage=s3.storage)
    proxy.rule = lambda request: (
        s3_error(403, "QuotaExceeded")
        if request.method == "PUT" and refused in request.path
        else request.forward()
    )
    with pytest.raises(dcp.CheckpointException, match="QuotaExceeded"):
        saved({"w": noise(3)}, url, asynchronous=True, storage=proxy.storage)
    assert f"the save to {url} failed" in capsys.readouterr().err
    assert_same(loaded(url, old, storage=s3.storage), old)


@pytest.mark.parametrize("trouble", ["committed first", "one shared place"])
def test_nothing_is_committed_without_its_parts(tmp_path, trouble):
    state = {"w": noise(3)}
    saved(state, tmp_path)

    class Late(Writer):
        def finish(self, metadata, results):
            if trouble == "committed first":
                saved(state, tmp_path)
            else:
                next(tmp_path.glob("*.2-*")).unlink()
            super().finish(metadata, results)

    with pytest.raises(dcp.CheckpointException, match=trouble):
        dcp.save({"w": noise(3)}, storage_writer=Late(tmp_path))
    assert_same(loaded(tmp_path, state), state)


def test_plans_that_are_kept_between_saves(tmp_path):
    class Caching(dcp.DefaultSavePlanner):
        pass

    writer = Writer(tmp_path)
    for _ in range(3):
        state = {"w": noise(3)}
        dcp.save(state, storage_writer=writer, planner=Caching(enable_plan_caching=True))
        assert_same(loaded(tmp_path, state), state)
        writer = copy.deepcopy(writer)


def test_a_planner_with_one_buffer_for_all_tensors(tmp_path):
    class Doubling(dcp.DefaultLoadPlanner):
        buffer = torch.zeros(3)

        def resolve_tensor(self, read_item):
            return self.buffer

        def commit_tensor(self, read_item, tensor):
            self.state_dict[read_item.dest_index.fqn].copy_(2 * tensor)

    state = {"a": torch.randn(3), "b": torch.randn(3)}
    saved(state, tmp_path)
    assert_same(loaded(tmp_path, state, Doubling()), {name: 2 * tensor for name, tensor in state.items()})


def test_a_cast_that_was_not_planned_does_not_replace_the_checkpoint(tmp_path):
    class Halving(dcp.DefaultSavePlanner):
        def transform_object(self, write_item, tensor):
            return tensor.bfloat16()

    old = {"w": noise(3)}
    saved(old, tmp_path)
    with pytest.raises(dcp.CheckpointException, match="'w' another shape or dtype than it planned"):
        saved({"w": noise(3)}, tmp_path, planner=Halving())
    assert_same(loaded(tmp_path, old), old)


@pytest.mark.slow
def test_an_asynchronous_save_in_another_process(tmp_path):
    text = """
        import socket, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
        from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType
        from stoker.torch_checkpoint import Writer

        # A store of torch's own making would listen on every interface.
        listener = socket.create_server(("127.0.0.1", 0))
        port = listener.getsockname()[1]
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), DCP_USE_PREFIX_STORE="1")
        os.environ.update(GLOO_SOCKET_IFNAME="lo")
        meeting = dist.TCPStore("127.0.0.1", port, 1, True, master_listen_fd=listener.detach())
        dist.init_process_group("gloo", store=meeting, rank=0, world_size=1)
        state = {"w": torch.zeros(2_000_000), "step": 0}
        for url in sys.argv[1:]:
            saving = dcp.async_save(
                state, storage_writer=Writer(url), async_checkpointer_type=AsyncCheckpointerType.PROCESS
            )
            state["w"] += 1
            state["step"] += 1
            print(saving.exception() is None)
    """
    (tmp_path / "file").touch()
    with program(text, tmp_path / "run", tmp_path / "run", tmp_path / "file" / "run") as process:
        output, errors = process.communicate(timeout=PATIENCE_SECONDS)
    assert output.split() == ["True", "True", "False"], errors
    assert f"the save to {tmp_path}/file/run failed" in errors
    expected = {"w": torch.ones(2_000_000), "step": 1}
    torch.testing.assert_close(loaded(tmp_path / "run", expected), expected, rtol=0, atol=0)


def test_what_cannot_be_loaded_says_why(tmp_path):
    state = {"w": noise(3), "step": 1234}
    saved(state, tmp_path)
    with pytest.raises(sk.DataError, match=r"stoker\.torch_checkpoint\.Reader"):
        sk.load_tensors(tmp_path)
    (part,) = tmp_path.glob("*.safetensors")
    index = (tmp_path / INDEX).read_bytes()
    for file, content, cause in [
        (part, part.read_bytes()[:-1], "truncated"),
        (part, safetensors.torch.save({"w[0:3]": noise(3, 2)}), "not of the shape and dtype"),
        (tmp_path / INDEX, index.replace(b": 1234", b": 1235"), "checksum"),
        (tmp_path / INDEX, index.replace(b'"version": 1', b'"version": 2'), "format version 2"),
        (tmp_path / INDEX, index[:-9], "not JSON"),
    ]:
        file.write_bytes(content)
        with pytest.raises(dcp.CheckpointException, match=cause):
            loaded(tmp_path, state)
    with pytest.raises(ValueError, match="no rank that could commit"):
        dcp.save(state, storage_writer=Writer(tmp_path), use_collectives=False)


def by_the_manual(folder):
    """A checkpoint's tensors, read as docs/formats.md says."""
    index = json.loads((folder / INDEX).read_text())
    checksum = index.pop("checksum")
    assert (
        checksum
        == hashlib.sha256(json.dumps(index, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
    )
    files = [safetensors.torch.load_file(folder / name) for name in index["files"]]
    tensors = {}
    for name, entry in index["tensors"].items():
        tensors[name] = torch.zeros(entry["shape"], dtype=getattr(torch, entry["dtype"]))
        for file, offsets, sizes in entry["chunks"]:
            box = tuple(slice(start, start + size) for start, size in zip(offsets, sizes, strict=True))
            tensors[name][box] = files[file][f"{name}[{','.join(f'{s.start}:{s.stop}' for s in box)}]"]
    return tensors


def test_the_kept_checkpoint_of_version_1(tmp_path):
    """Two ranks saved it, each with some columns of `weight`."""
    tensors = {"model.weight": torch.arange(12.0).reshape(3, 4), "model.bias": torch.ones(3).bfloat16()}
    assert_same(by_the_manual(KEPT), tensors)
    state = {"model": {"weight": torch.zeros(3, 4), "bias": torch.zeros(3).bfloat16()}}
    state |= {"step": None, "betas": None, "dtype": None}
    dcp.load(state, storage_reader=Reader(KEPT))
    assert_same({f"model.{name}": tensor for name, tensor in state.pop("model").items()}, tensors)
    assert state == {"step": 7, "betas": (0.9, 0.999), "dtype": torch.bfloat16}
    shutil.copytree(KEPT, tmp_path, dirs_exist_ok=True)
    saved({"step": 8}, tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == [INDEX]


def test_a_checkpoint_from_two_ranks_goes_on_with_three(tmp_path):
    notes = {}
    for mode, ranks in (("save", 2), ("resume", 3)):
        with torchrun(ranks, tmp_path / mode, mode, tmp_path / "run", script=checkpoint_ranks) as job:
            assert job.wait(PATIENCE_SECONDS) == 0
        notes[mode] = [torch.load(tmp_path / mode / f"rank{rank}.pt") for rank in range(ranks)]
    first = notes["save"][0]
    for note in notes["resume"]:
        torch.testing.assert_close(note["tensors"], first["tensors"], rtol=0, atol=0)
        assert note["groups"] == first["groups"]
    assert sorted(row for note in notes["save"] + notes["resume"] for row in note["seen"]) == list(range(40))
    assert torch.equal(
        by_the_manual(tmp_path / "run")["model.0.weight"], first["tensors"]["model"]["0.weight"]
    )
    assert len(list((tmp_path / "run").iterdir())) == 3
