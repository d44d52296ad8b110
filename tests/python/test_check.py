"""`stoker check`: each gate fails on a planted fault, and passes without it.

Sleeps set every pace here, so that a busy machine changes no result.
"""

import dataclasses
import json
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from fault_proxy import FaultProxy
from s3_server import free_port

import stoker as sk
from stoker._pipeline.expect import Expectation
from stoker.cli import main
from stoker.cli.check.batches import Inspection
from stoker.cli.check.job import Job
from stoker.cli.check.rollout import cause_of_fall

COMMAND = [sys.executable, "-m", "stoker", "check"]
TRAIN = """\
version: 1
data: train.csv
fields:
  video:
    type: Video
    column: path
    frames: {type: Clip, n: 4}
    ops: [{type: RandomResizedCrop, size: 32}, {type: Flip}]
    dtype: float32
    mean: 0.5
    std: 0.25
  label: label
batch_size: 2
expect:
  video: {shape: [4, 3, null, 32], dtype: float32, min: -2, max: 2, std_between: [1, 2]}
  label: {dtype: int64, min: 0, max: 11}
"""
SERVE = TRAIN.replace("train.csv", "absent.csv").replace("n: 4", "n: 4, at: center")
SERVE = SERVE.replace(
    "RandomResizedCrop, size: 32}, {type: Flip", "Resize, short_side: 36}, {type: Crop, size: [32, 32]"
)


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch, numbered):
    monkeypatch.setenv("PYTHONPATH", os.path.dirname(sk.__path__[0]))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("train.csv").write_text("path,label\n" + "".join(f"{path},{i}\n" for i, path in enumerate(numbered)))
    Path("train.yaml").write_text(TRAIN)


@pytest.fixture
def check(capfd):
    def check(*arguments):
        status = main(["check", *map(str, arguments), "--json"])
        output = capfd.readouterr()
        facts = json.loads(output.out or pytest.fail(output.err))
        parts = facts["gates"] | {"serving": facts["serving"] or {"status": None}}
        assert status == any(part["status"] == "fail" for part in parts.values())
        return facts | parts

    return check


def hooked(body, more=""):
    """A pipeline of one thread, which runs `body` for each sample. RANK is None in the command itself."""
    Path("pipe.py").write_text(
        "import fcntl, os, time\nimport stoker as sk\nRANK = os.environ.get('RANK')\n"
        "if RANK: open(f'pid{RANK}', 'w').write(str(os.getpid()))\n"
        f"def hook(sample):\n{textwrap.indent(body, '    ')}\n"
        "def make():\n    return sk.Loader(sk.open({'id': range(9999)}), {'id': 'id'}, threads=1, map=hook)\n"
        + more
    )
    return Path("pipe.py:make").absolute()


def living_readers():
    def lives(pid):
        try:
            return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
        except OSError:
            return False

    pids = [path.read_text() for path in Path().glob("pid*")]
    assert pids
    return [pid for pid in pids if lives(pid)]


def test_batches_as_expected_pass_and_the_other_gates_say_that_they_did_not_run(check, capfd):
    facts = check("train.yaml")
    assert [gate["status"] for gate in facts["gates"].values()] == ["pass", "not_run", "not_run"]
    assert not facts["passed"]
    videos = np.concatenate([batch["video"] for batch in sk.load_pipeline("train.yaml")]).astype(float)
    seen = facts["batches"]["values"]["video"]
    assert [seen[key] for key in ("min", "max", "mean", "std")] == pytest.approx(
        [videos.min(), videos.max(), videos.mean(), videos.std()]
    )
    assert main(["check", "train.yaml", "--strict"]) == 1
    assert capfd.readouterr().out.endswith("Not run: gate 2, gate 3.\n")


@pytest.mark.parametrize(
    ("old", "new", "name", "key"),
    [
        ("    mean: 0.5", "    layout: CTHW\n    mean: 0.5", "video", "shape"),
        ("    dtype: float32", "    dtype: float16", "video", "dtype"),
        ("    mean: 0.5\n", "", "video", "max"),
        ("    mean: 0.5\n    std: 0.25\n", "", "video", "std_between"),
        ("  label: label", "  labels: label", "label", "missing"),
        ("max: 11", "max: 10", "label", "max"),  # In the last row, which no batch here reaches.
    ],
)
def test_gate_1_fails_on_each_planted_fault(check, old, new, name, key):
    Path("train.yaml").write_text(TRAIN.replace(old, new))
    faults = check("train.yaml", "--batches", 3)["batches"]["faults"]
    assert [(fault["name"], fault["key"]) for fault in faults] == [(name, key)]


def test_nan_fails_unless_it_is_allowed_and_no_expectation_is_no_pass(check):
    pipeline = hooked("sample['x'] = [1.0, float('nan') if sample['id'] == 7 else 2.0]")
    assert check(pipeline)["batches"]["summary"] == "x holds NaN at row 7"
    assert check(pipeline, "--batches", 5)["batches"]["status"] == "not_run"
    flags = ["--expect", "x.finite=false", "--expect", "x.shape=2", "--expect"]
    assert check(pipeline, *flags, "x.max=2")["batches"]["status"] == "pass"
    assert check(pipeline, *flags, "x.max=1.5")["batches"]["summary"] == "x holds 2, above 1.5 at row 0"


def test_any_kind_of_batch_is_looked_into():
    import torch

    inspection = Inspection(
        {
            "0.clips": Expectation([None, 2], "bfloat16", max=0.5),
            "1": Expectation([], "str"),
            "2": Expectation(max=0.1),
        }
    )
    clips = [torch.zeros(3, 2, dtype=torch.bfloat16), torch.ones(5, 2, dtype=torch.bfloat16)]
    inspection.add_batch(({"clips": clips}, ["a", "b"], np.float32([0.1, 0.1])), [4, 9])
    assert inspection.gate(Job(1), 0).summary == "0.clips holds 1, above 0.5 at row 9"


def test_a_file_that_cannot_be_read_fails_gate_1_and_stops_the_rest(check):
    Path("train.csv").write_text("path,label\ngone.mp4,0\n")
    facts = check("train.yaml", "--step-ms", 1, "--readers", 2)
    assert [gate["status"] for gate in facts["gates"].values()] == ["fail", "not_run", "not_run"]
    assert "gone.mp4" in facts["batches"]["summary"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--expect", "video.shap=1"], "did you mean 'shape'"),
        (["--expect", "video.dtype=float23"], "did you mean 'float32'"),
        (["--expect", "video"], "NAME.KEY=VALUE"),
        (["--expect", "video.min=3"], "at most max"),
        (["--step", "model.py"], "file.py:function"),
        (["--serving", "videos"], "a pipeline file or"),
        (["--fingerprint", "abc"], "32 hexadecimal"),
    ],
)
def test_wrong_usage(capfd, arguments, words):
    assert main(["check", "train.yaml", *arguments]) == 2
    assert words in capfd.readouterr().err


def test_a_mistake_in_expect_names_its_line():
    Path("train.yaml").write_text(TRAIN.replace("[4, 3,", "[-1, 3,"))
    with pytest.raises(sk.PipelineError, match=r"train.yaml:15: .*write null"):
        sk.load_pipeline("train.yaml")


def test_gate_2_fails_when_the_loader_is_slower_than_the_model(check):
    pace = check(hooked("time.sleep(0.1)"), "--step-ms", 10, "--seconds", 0.5, "--batches", 1)["pace"]
    assert (pace["status"], pace["verdict"]) == ("fail", "python")
    assert pace["wait_share"] > 0.5
    assert pace["supply_samples_per_second"] < 15


def test_batches_made_during_a_slow_first_step_hide_nothing(check):
    step = "first = [1]\ndef step(batch):\n    time.sleep(first.pop() if first else 0.005)\n"
    pipeline = hooked("time.sleep(0.05)", step)
    assert (
        check(pipeline, "--step", "pipe.py:step", "--seconds", 0.1, "--batches", 1)["pace"]["wait_share"]
        > 0.5
    )


def test_all_gates_pass_without_a_fault(check):
    pipeline = hooked(
        "time.sleep(0.04)", "def step(batch):\n    assert len(batch['id']) == 1\n    time.sleep(0.2)\n"
    )
    arguments = [
        "--step",
        f"{Path('pipe.py').absolute()}:step",
        "--max-wait",
        0.3,
        "--readers",
        3,
        "--seconds",
        0.6,
    ]
    facts = check(pipeline, "--expect", "id.min=0", "--batches", 1, *arguments)
    assert facts["passed"], facts
    assert facts["pace"]["step_ms"] >= 200
    assert facts["rollout"]["demand_samples_per_second"] == facts["pace"]["demand_samples_per_second"]
    assert [[own["rank"] for own in stage["ranks"]] for stage in facts["rollout"]["stages"]] == [
        [0],
        [0, 1],
        [0, 1, 2],
    ]
    assert living_readers() == []


def test_gate_3_names_a_store_that_is_shared(check, s3, numbered):
    turn = threading.Lock()

    def one_at_a_time(request):
        with turn:
            time.sleep(0.02)
        return request.forward()

    Path("clips.txt").write_text(f"{s3.put(s3.bucket() + '/a.mp4', numbered[0].read_bytes())}\n" * 400)
    with FaultProxy(s3.port) as proxy:
        proxy.rule = one_at_a_time
        data = {"source": "clips.txt", "storage": s3.storage | {"endpoint": proxy.endpoint}}
        video = {"type": "Video", "column": "path", "frames": {"type": "Clip", "n": 1, "at": "start"}}
        pipeline = {"version": 1, "data": data, "fields": {"video": video}, "threads": 1, "memory": "64kB"}
        Path("remote.yaml").write_text(json.dumps(pipeline))
        rollout = check("remote.yaml", "--readers", 4, "--seconds", 1, "--batches", 1)["rollout"]
    assert (rollout["status"], rollout["cause"]) == ("fail", "storage"), rollout
    assert rollout["falls_at"] in (2, 4)


@pytest.mark.slow
def test_gate_3_names_the_cores():
    pipeline = hooked("end = time.thread_time() + 0.02\nwhile time.thread_time() < end: pass")
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    arguments = [
        pipeline,
        "--readers",
        "4",
        "--seconds",
        "0.8",
        "--batches",
        "1",
        "--min-scaling",
        "0.9",
        "--json",
    ]
    done = subprocess.run([*one_core, *COMMAND, *arguments], capture_output=True, timeout=200)
    rollout = json.loads(done.stdout)["gates"]["rollout"]
    assert (done.returncode, rollout["cause"]) == (1, "cores"), rollout


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"memory_stall_share": 0.4, "storage_wait_ms_per_sample": 99}, "memory"),
        ({"cpu_ms_per_sample": 20}, "memory"),
        ({"python_wait_ms_per_sample": 10, "core_wait_ms_per_sample": 2}, "python"),
    ],
)
def test_causes_that_no_test_can_plant_safely(changes, cause):
    alone = {
        f"{name}_ms_per_sample": 10 * (name == "cpu")
        for name in ("cpu", "core_wait", "storage_wait", "python_wait")
    }
    alone |= {"samples_per_second_per_reader": 100, "memory_stall_share": 0, "ranks": []}
    assert cause_of_fall(alone, alone | {"samples_per_second_per_reader": 50} | changes) == cause


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("raise MemoryError", "for lack of memory"),
        ("os.kill(os.getpid(), 9)", "signal 9"),
        pytest.param("sum(range(10**15))", "no batch in 20 s", marks=pytest.mark.slow),
    ],
)
def test_a_reader_that_dies_or_hangs_fails_the_gate(check, fault, words):
    pipeline = hooked(f"time.sleep(0.02)\nif RANK == '1': {fault}")
    rollout = check(pipeline, "--readers", 2, "--seconds", 0.1, "--batches", 1, "--timeout", 20)["rollout"]
    assert (rollout["status"], rollout["slow_ranks"]) == ("fail", [1])
    assert words in rollout["summary"]
    assert living_readers() == []


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_reader_outlives_the_command(how):
    pipeline = hooked("if RANK: open('stuck', 'w'); sum(range(10**15))")  # It keeps the GIL.
    with subprocess.Popen([*COMMAND, pipeline, "--readers", "1", "--batches", "1"]) as command:
        deadline = time.monotonic() + 100
        while not Path("stuck").exists() and time.monotonic() < deadline:
            time.sleep(0.02)
        assert living_readers()
        command.send_signal(how)
        assert command.wait(30) == (130 if how == signal.SIGINT else -how)
    while living_readers() and time.monotonic() < deadline:
        time.sleep(0.02)
    assert living_readers() == []


@pytest.mark.slow
@pytest.mark.parametrize("slow", [[1], []])
def test_under_torchrun_the_whole_job_is_measured_and_a_slow_rank_named(slow):
    pipeline = hooked(f"time.sleep(0.4 if int(RANK) in {slow} else 0.02)")
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    arguments = [
        pipeline,
        "--step-ms",
        "100",
        "--max-wait",
        "0.3",
        "--min-scaling",
        "0.3",
        "--seconds",
        "0.5",
        "--batches",
        "1",
        "--expect",
        "id.min=0",
        "--json",
    ]
    done = subprocess.run([*launcher, *COMMAND[1:], *arguments], capture_output=True, text=True, timeout=300)
    facts = json.loads(done.stdout or pytest.fail(done.stderr))
    assert (done.returncode, facts["world_size"], facts["passed"]) == (len(slow), 2, not slow)
    assert facts["gates"]["batches"]["samples"] == 2
    assert facts["gates"]["pace"]["slow_ranks"] == facts["gates"]["rollout"]["slow_ranks"] == slow


def test_serving_may_leave_out_augmentation(check):
    Path("serve.yaml").write_text(SERVE)
    serving = check("train.yaml", "--serving", "serve.yaml", "--batches", 1)["serving"]
    assert serving["status"] == "pass"
    assert [own["place"] for own in serving["differences"]] == ["fields.video.frames.at", "fields.video.ops"]


@pytest.mark.parametrize(
    ("old", "new", "place", "training", "serving"),
    [
        ("std: 0.25", "std: [0.25, 0.25, 0.2]", "std", [0.25] * 3, [0.25, 0.25, 0.2]),
        ("n: 4,", "n: 4, stride: 2,", "frames.stride", 1, 2),
        ("side: 36", "side: 36, antialias: false", "ops (antialias)", [True], [False]),
        ("[32, 32]", "30", "ops (size)", [32, 32], [30, 30]),
    ],
)
def test_serving_that_differs_otherwise_fails_at_that_place(check, old, new, place, training, serving):
    Path("serve.yaml").write_text(SERVE.replace(old, new))
    found = check("train.yaml", "--serving", "serve.yaml", "--batches", 1)["serving"]
    assert found["status"] == "fail"
    real = [
        (own["place"], own["training"], own["serving"])
        for own in found["differences"]
        if not own["augmentation"]
    ]
    assert real == [(f"fields.video.{place}", training, serving)]


def test_a_pinned_fingerprint(check):
    own = sk.fingerprint(sk.load_fields("train.yaml"))
    for pinned, status in ((own, "pass"), ("0" * 32, "fail")):
        assert check("train.yaml", "--fingerprint", pinned, "--batches", 1)["serving"]["status"] == status


def serving_of(check, training, serving):
    """Each is the source of `ops` and `hook`."""
    for name, source in (("a.py", training), ("b.py", serving)):
        Path(name).write_text(
            f"import stoker as sk\nops, hook = [], None\n{source}\n"
            "def make():\n    video = sk.Video('path', sk.Clip(1), ops)\n"
            "    return sk.Loader(sk.open('train.csv'), {'video': video}, map=hook)\n"
        )
    return check(Path("a.py:make").absolute(), "--serving", Path("b.py:make").absolute(), "--batches", 1)[
        "serving"
    ]


@pytest.mark.parametrize(
    ("trained", "served", "status"),
    [("36", "36", "pass"), ("36", "72", "fail"), ("lambda ctx: 36", "40", "pass")],
)
def test_a_random_crop_does_not_excuse_another_scale(check, trained, served, status):
    ops = "ops = [sk.Resize(short_side={}), sk.Crop(32, at='{}')]"
    assert serving_of(check, ops.format(trained, "random"), ops.format(served, "center"))["status"] == status


def test_what_a_function_uses_is_never_augmentation_and_shows_no_secret(check):
    source = (
        "def hook(sample, ops=({0},), copies={0}, url='http://me:hush@127.0.0.1/{0}?sig=hush'):\n"
        "    assert ops and copies and url"
    )
    found = serving_of(check, source.format(1), source.format(2))
    assert found["summary"].endswith("in map.uses.copies, map.uses.ops, map.uses.url")
    assert "hush" not in json.dumps(found)


def test_a_token_that_differs_is_named_and_not_shown(check):
    source = (
        "API_KEY, headers, plain = 'hush{0}', dict(Authorization='hush{0}'), 'hf_{0}hushABCDEFGHIJKLMNOP'\n"
        "tokenizer = 'bert-{0}'\n"
        "def hook(sample):\n    assert API_KEY and headers and plain and tokenizer"
    )
    found = serving_of(check, source.format(1), source.format(2))
    assert {own["place"].removeprefix("map.uses."): own["serving"] for own in found["differences"]} == {
        **dict.fromkeys(["API_KEY", "headers.Authorization", "plain"], "(hidden)"),
        "tokenizer": "bert-2",
    }
    assert "hush" not in json.dumps(serving_of(check, source.format(1), ""))


def test_dataclasses_and_lists_of_dicts_are_looked_into_and_an_empty_list_has_no_dtype():
    @dataclasses.dataclass
    class Inputs:
        targets: list

    def summary(shape, last):
        inspection = Inspection({"targets.boxes": Expectation(shape, "float64", min=0)})
        inspection.add_batch(Inputs([{"boxes": []}, {"boxes": [[0.0, last]]}]), [4, 9])
        return inspection.gate(Job(1), 0).summary

    assert summary([None, 2], 1.0) == "2 samples are as expected in targets.boxes"
    assert summary([None, 2], np.nan) == "targets.boxes holds NaN at row 9"
    assert summary([1, 2], 1.0) == "targets.boxes is empty, not [1, 2] at row 4"


def test_a_file_that_cannot_be_read_in_the_dry_run_fails_gate_2(check):
    Path("train.csv").write_text(Path("train.csv").read_text() + "gone.mp4,0\n")
    facts = check("train.yaml", "--batches", 3, "--step-ms", 1, "--seconds", 0.1, "--readers", 2)
    assert [gate["status"] for gate in facts["gates"].values()] == ["pass", "fail", "not_run"]
    assert "gone.mp4" in facts["pace"]["summary"]


def test_one_reader_without_a_model_is_no_pass(check):
    rollout = check(hooked("time.sleep(0.01)"), "--readers", 1, "--seconds", 0.1, "--batches", 1)["rollout"]
    assert (rollout["status"], len(rollout["stages"])) == ("not_run", 1)
