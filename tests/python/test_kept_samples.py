"""Files that users keep go on opening. Packs, volumes, states and the rest are tested beside their code."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from manual import PAGES

import stoker as sk
from stoker.cli import main

HERE = Path(__file__).parent
TENSORS = {"a": np.arange(12, dtype=np.float32).reshape(3, 4), "b": np.arange(5), "é": np.bool_([1, 0])}


def report_of(capsys, *words):
    main([*map(str, words[:2]), "--json", *map(str, words[2:])])
    return json.loads(capsys.readouterr().out)


def test_the_manual_lists_each_kept_sample_and_a_test_opens_it():
    kept = {path.name for path in HERE.glob("*_version_[0-9]*")}
    assert set(re.findall(r"`(\w+_version_\d[\w.]*)`", PAGES["formats.md"].read_text())) == kept
    tests = "".join(path.read_text() for path in HERE.glob("test_*.py"))
    assert [name for name in kept if f'"{name}"' not in tests] == []


def test_saved_tensors_load_and_a_new_save_clears_their_shards_away(tmp_path):
    folder = shutil.copytree(HERE / "tensors_version_1", tmp_path / "model")
    shards = sorted(folder.glob("*.safetensors"))
    assert len(shards) == 2
    np.testing.assert_equal(
        {k: v for s in shards for k, v in safetensors.numpy.load_file(s).items()}, TENSORS
    )
    np.testing.assert_equal(sk.load_tensors(folder), TENSORS)
    assert sk.list_tensors(folder).metadata["format"] == "pt"

    sk.save_tensors(folder, {"new": np.ones(2)}, shard_size="1GB").wait()
    assert list(sk.load_tensors(folder)) == ["new"] and not any(shard.exists() for shard in shards)


@pytest.fixture
def filtered(tmp_path, numbered):
    """Video v has 40 + v frames. Each row but the first three fails one of the file's tests."""
    for video in numbered:
        shutil.copy(video, tmp_path)
    shutil.copy(numbered[1], tmp_path / "01.mov")
    rows = [
        "01.mp4,2,a,train",
        "02.mp4,3,b,train",
        "10.mp4,2,b,train",
        "03.mp4,2,a,val",
        "03.mp4,2,other,train",
    ]
    rows += [
        "03.mp4,2,,train",
        "01.mov,2,a,train",
        "05.mp4,2,a,train",
        "03.mp4,1,a,train",
        "03.mp4,4,a,train",
    ]
    rows += ["absent.mp4,2,a,train", "00.mp4,2,a,train", "11.mp4,2,a,train"]
    (tmp_path / "rows.csv").write_text("path,n,class,split,spare\n" + "".join(f"{row},0\n" for row in rows))
    return shutil.copy(HERE / "pipeline_version_1_filtered.yaml", tmp_path)


def test_a_pipeline_file_filters_and_orders_as_it_first_did(filtered, tmp_path):
    rows = {
        "path": ["01.mp4", "02.mp4", "10.mp4"],
        "n": [2, 3, 2],
        "class": list("abb"),
        "split": ["train"] * 3,
    }
    video = sk.Video("path", sk.Clip(sk.Col("n"), fps=5), [sk.Resize(cover=(16, 16))])
    order = sk.Buckets(["n"], batch_size={2: 2, 3: 1}, same_across_ranks=False)
    twin = sk.Loader(sk.open(rows, root=tmp_path), {"video": video, "class": "class"}, order=order)
    loader = sk.load_pipeline(filtered)
    assert loader.data.fingerprint == twin.data.fingerprint and len(loader) == 2
    np.testing.assert_equal([dict(batch) for batch in loader], [dict(batch) for batch in twin])


def test_a_pipeline_file_packs_and_expects_as_it_first_did(filtered, tmp_path, capsys):
    pack = report_of(capsys, "pack", filtered, tmp_path / "pack")
    assert [pack[key] for key in ("as", "short_side", "stride", "quality", "rows")] == ["video", 24, 2, 35, 3]
    faults = report_of(capsys, "check", filtered, "--no-rollout")["gates"]["batches"]["faults"]
    assert {(fault["name"], fault["key"]) for fault in faults} == {("class", "dtype")}  # They are words.


def test_a_benchs_report_still_sizes_a_job(filtered, capsys):
    path = HERE / "bench_version_1.json"
    kept, options = json.loads(path.read_text()), ["--image=a", "--offline", f"--measured={path}"]
    measured = report_of(capsys, "job", "k8s", filtered, *options, "--", "train.py")["measured"]
    assert measured["samples_per_batch"] == kept["batch_size"]
    assert measured["bytes_per_sample"] == kept["stats"]["bytes_per_sample"] > 0
    assert all(measured[key] == kept[key] > 0 for key in ("cpu_ms_per_sample", "peak_memory_bytes"))
