"""What `stoker doctor` reads of the data, and what it says a workload needs."""

import os
import shutil

import pytest
from doctors import assert_says, facts_of, machine_of, small
from fault_proxy import FaultProxy

import stoker as sk
from stoker._doctor import compute, drives
from stoker._doctor.data import files_at, files_of
from stoker._doctor.workload import Workload
from stoker.cli import main


@pytest.mark.parametrize(
    ("speed", "distinct", "for_workload", "status"),
    [
        (41e9, 9e9, False, "pass"),
        (39e9, 9e9, False, "warn"),
        (41e9, 1e6, False, "unknown"),
        (0.5e9, 9e9, True, "pass"),
        (0.4e9, 9e9, True, "warn"),
        (0.3e9, 9e9, True, "fail"),
    ],
)
def test_read_speed_is_held_against_the_advice_or_the_workload(
    tmp_path, speed, distinct, for_workload, status
):
    reads = {"bytes": 3 * speed, "distinct_bytes": distinct, "files": 9, "seconds": 3}
    load = Workload(1e6, 0.05, 8, 0.2, 8) if for_workload else None  # 320 MB a second, and 16 + 8 cores.
    machine = machine_of(small(tmp_path), given_gpus=8, reads=reads, workload=load)
    assert_says(drives.read_speed(machine), status)
    assert_says(compute.cores(machine), *(["fail", "takes 24.0, and 32.0"] if load else ["warn"]))


def state_of(folder):
    return {
        path: (status.st_size, status.st_mtime_ns) for path in folder.rglob("*") if (status := path.stat())
    }


def test_reads_go_past_the_page_cache_and_follow_a_manifest(tmp_path):
    for name, size in (("a", 5_000_001), ("b", 70), ("unlisted", 999)):
        (tmp_path / name).write_bytes(os.urandom(size))
    (tmp_path / "train.csv").write_text("path,label\na,0\nb,1\ngone,2\n")
    facts = facts_of(tmp_path / "train.csv", "--seconds", 0.5)
    reads = facts["reads"]
    assert facts["data"] == str(tmp_path.resolve() / "a")
    if "O_DIRECT" in reads["failure"]:
        assert_says(facts["findings"]["read_speed"], "unknown", "refuses O_DIRECT")
    else:
        assert (reads["files"], reads["distinct_bytes"]) == (2, 5_000_071)
        assert "gone" in reads["failure"]
        assert facts["findings"]["read_speed"]["status"] in ("warn", "unknown")


def test_the_media_of_a_pack_are_found_in_its_shards(tmp_path, numbered):
    assert main(["pack", str(numbered[0].parent), str(tmp_path / "pack")]) == 0
    found = files_of(sk.open(tmp_path / "pack"), ["path"])
    assert found.locations
    assert set(found.locations) <= set(map(str, tmp_path.rglob("*.shard")))


def test_a_store_is_read_once_and_never_written(s3, numbered):
    bucket = s3.upload(numbered[0].parent)
    with FaultProxy(s3.port) as proxy:
        facts = facts_of(bucket, "--seconds", 60, **s3.environment | {"AWS_ENDPOINT_URL": proxy.endpoint})
    assert facts["reads"]["bytes"] == sum(video.stat().st_size for video in numbered)
    assert {request.method for request in proxy.requests} <= {"GET", "HEAD"}
    for name in ("drive", "raid", "network"):
        assert_says(facts["findings"][name], "not_applicable")


def test_a_workload_gets_its_own_needs_and_leaves_nothing_behind(tmp_path, numbered):
    shutil.copytree(numbered[0].parent, tmp_path / "videos")
    (tmp_path / "train.yaml").write_text(
        "version: 1\ndata: videos\nbatch_size: 4\ncache: {path: cache, size: 1GB}\n"
        "fields: {video: {type: Video, column: path, frames: {type: Uniform, n: 40}}}\n"
    )
    before = state_of(tmp_path)
    arguments = (tmp_path / "train.yaml", "--step-ms", 0.01, "--gpus", 8, "--seconds", 0.5)
    facts = facts_of(*arguments, STOKER_CACHE_DIR=str(tmp_path / "indexes"))
    assert state_of(tmp_path) == before
    load = facts["workload"]
    # Each sample decodes a whole video.
    mean_size = sum(video.stat().st_size for video in numbered) / len(numbered)
    assert 0.3 * mean_size < load["bytes_per_sample"] < 2 * mean_size
    assert load["samples_per_second_per_gpu"] == pytest.approx(400_000)
    for need, margin in zip(load["needs"], (1.5, 2), strict=True):
        assert need["margin"] == margin
        assert need["bytes_per_second"] == pytest.approx(load["bytes_per_sample"] * 3.2e6 * margin)
        assert need["cores"] == pytest.approx(load["cpu_ms_per_sample"] * 3200 * margin + 8)
    assert_says(facts["findings"]["cores"], "fail", "this workload takes")


@pytest.mark.parametrize(("seconds", "status"), [(0.05, "unknown"), (3, "fail")])
def test_a_store_does_not_fail_for_the_latency_of_a_few_reads(tmp_path, seconds, status):
    reads = {"bytes": 1e6, "distinct_bytes": 1e6, "files": 9, "seconds": seconds}
    machine = machine_of(
        small(tmp_path), "s3://clips/a", reads=reads, workload=Workload(1e6, 0.05, 8, 0.2, 8)
    )
    assert_says(drives.read_speed(machine), status)


def test_captions_are_not_taken_for_files_and_parquet_is_a_manifest_too(tmp_path):
    import pyarrow.parquet

    urls = [f"http://127.0.0.1:9/{i}" for i in range(3)]
    (tmp_path / "train.csv").write_text("url,caption\n" + "".join(f"{url},A dog runs.\n" for url in urls))
    pyarrow.parquet.write_table(
        pyarrow.table({"url": urls, "caption": ["A dog"] * 3}), tmp_path / "train.parquet"
    )
    for name in ("train.csv", "train.parquet"):
        found = files_at(str(tmp_path / name))
        assert (found.place, found.locations) == (urls[0], urls)
    pyarrow.parquet.write_table(pyarrow.table({"video": [b"within"]}), tmp_path / "inline.parquet")
    assert files_at(str(tmp_path / "inline.parquet")).locations == [str(tmp_path / "inline.parquet")]


def test_batches_of_several_sizes_count_by_their_mean(tmp_path):
    (tmp_path / "pipe.py").write_text(
        "import stoker as sk\ndef make():\n    data = sk.open({'long': [0] * 9 + [1]})\n"
        "    order = lambda data, epoch, rng: [list(range(9)), [9]]\n"
        "    return sk.Loader(data, {'long': 'long'}, order=order)\n"
    )
    load = facts_of(f"{tmp_path}/pipe.py:make", "--step-ms", 1000, "--seconds", 0.1)["workload"]
    assert load["samples_per_second_per_gpu"] == pytest.approx(5, abs=1)
