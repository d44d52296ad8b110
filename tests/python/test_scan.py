"""What `stoker scan` finds in files."""

import contextlib
import csv
import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import wave

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file
from scans import assert_refused, plant_faults, problems_of, run, scan, scene, write_video
from videos import ffmpeg

import stoker as sk


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return plant_faults(tmp_path_factory.mktemp("scan") / "planted")


def named_problems(folder):
    return {p.name: re.split(r"[._]", p.name)[0] for p in folder.iterdir() if not p.name.startswith("a")}


def manifest(path, rows):
    path.write_text("".join(json.dumps(row, default=str) + "\n" for row in rows))
    return path


def test_a_deep_scan_finds_each_planted_fault(planted):
    report = scan(planted, "--deep")
    assert problems_of(report) == named_problems(planted)
    assert {(e["path"], e["reason"], e["same_as"]) for e in report["problems"]["duplicate"]["listed"]} == {
        ("duplicate_bytes.mp4", "has the same bytes as row 0", "a0.mp4"),
        ("duplicate_remuxed.ts", "decodes the same as row 1", "a1.mp4"),
        ("duplicate_reencoded.mkv", "is a re-encoded copy of row 2", "a2.mp4"),
    }
    assert (report["rows"], report["files"], report["bad_rows"]) == (14, 14, 8)


def test_a_quick_scan_finds_all_but_reencoded_copies_and_says_so(planted):
    expected = named_problems(planted)
    del expected["duplicate_reencoded.mkv"]
    report = scan(planted)
    assert problems_of(report) == expected
    assert report["decoded"]["part"] >= 5
    status, text, _ = run(planted)
    assert status == 1
    assert re.search(r"Only --deep finds .*re-encoded copies", text.replace("\n", " "))
    assert "row 13: unreadable.mp4: is an HTML page" in text
    assert "7 of 14 rows have a problem" in text


def test_every_damaged_hard_case_is_found_and_no_valid_one_blamed(ok, bad):
    found = problems_of(scan(bad, "--deep"))
    assert set(found) == set(os.listdir(bad))
    assert {found[name] for name in found if name.startswith("truncated")} == {"truncated"}
    assert {found[name] for name in found if name.startswith("zeroed")} == {"damaged"}
    assert scan(ok, "--ignore", "short,duplicate")["problems"] == {}


def test_dark_and_quiet_videos_are_not_black_or_frozen(tmp_path):
    dot = np.zeros((30, 240, 320, 3), np.uint8)
    for frame in range(30):
        dot[frame, 100:108, 5 * frame : 5 * frame + 8] = 255
    write_video(tmp_path / "dot_in_the_dark.mp4", dot)
    write_video(tmp_path / "dot_on_a_still.mp4", np.maximum(dot, scene(0, 1, 240, 320)))
    grain = np.random.default_rng(0).integers(0, 8, (30, 64, 96, 1), np.uint8)
    write_video(tmp_path / "empty_street.mp4", scene(5, 1) + grain, crf="10")
    write_video(tmp_path / "night.mp4", scene(1) // 7)
    write_video(tmp_path / "late_start.mp4", np.concatenate([0 * scene(2), scene(2, 8)]))
    write_video(tmp_path / "long_pause.mp4", scene(3)[[*range(8), *[8] * 30]])
    write_video(
        tmp_path / "slow_fade.mp4",
        scene(4)[:1] // 2 + np.arange(60, dtype=np.uint8)[:, None, None, None] // 4,
    )
    assert scan(tmp_path)["problems"] == scan(tmp_path, "--deep")["problems"] == {}


def test_lookalikes_are_not_copies(tmp_path, numbered):
    base = scene(0, 24, 128, 128)
    marked = base.copy()
    marked[:, 40:46, 40:46] = 0
    lookalikes = {"base": base, "marked": marked, "mirrored": base[:, :, ::-1], "backwards": base[::-1]}
    lookalikes |= {
        "other_colours": base[..., ::-1],
        "other_ending": np.concatenate([base[:22], scene(1, 2, 128, 128)]),
    }
    for row in range(0, 100, 20):  # A fixed camera, with something small that moves.
        frames = base[[0] * 24]
        for frame in range(24):
            frames[frame, row : row + 8, 4 * frame : 4 * frame + 8] += 15
        lookalikes[f"fixed_{row}"] = frames
    for level in (60, 62):
        lookalikes[f"fade_{level}"] = np.linspace(0 * base[0], base[0] * 0 + level, 24).astype(np.uint8)
    for name, frames in lookalikes.items():
        write_video(tmp_path / f"{name}.mp4", frames, crf="14")
    assert scan(tmp_path, "--deep")["problems"] == scan(tmp_path)["problems"] == {}
    assert scan(numbered[0].parent, "--deep")["problems"] == {}


def test_distributions_are_those_of_the_files(tmp_path):
    for i, (level, count, fps) in enumerate([(51, 20, 10), (102, 30, 10), (204, 60, 30)]):
        frames = np.full((count, 48, 64 + 32 * (i == 2), 3), level, np.uint8)
        write_video(tmp_path / "ab"[i > 0] / f"{i}.mp4", frames, fps, g="10", sc_threshold="0")
    report = scan(tmp_path, "--ignore", "frozen")
    media = report["media"]
    assert media["resolution"]["counts"] == {"64x48": 2, "96x48": 1}
    assert media["codec"]["counts"] == {"h264": 3}
    assert media["fps"] == {"missing": 0, "values": [10, 30], "below": [0, 2], "at_most": [2, 3]}
    assert (media["duration"]["values"], media["frames"]["values"]) == ([2, 3], [20, 30, 60])
    assert media["gop"]["values"] == [10]
    assert media["brightness"]["values"] == pytest.approx([0.2, 0.4, 0.8], abs=0.01)
    assert media["bytes"]["values"] == sorted(path.stat().st_size for path in tmp_path.glob("*/*"))
    assert report["columns"] == {"class": {"counts": {"b": 2, "a": 1}}}
    assert report["classes"] == {"a": 0, "b": 1}
    assert set(problems_of(scan(tmp_path, "--ignore", "frozen", "--min-seconds", 2.5))) == {
        "a/0.mp4",
        "b/2.mp4",
    }


def test_rows_may_share_a_file_but_not_be_equal(planted, tmp_path):
    rows = [
        ("a0", 0, 0),
        ("a0", 1, 0),
        ("a0", 1, 0),
        ("duplicate_bytes", 0, 1),
        ("black", 0, 0),
        ("black", 1, 0),
    ]
    source = manifest(
        tmp_path / "rows.jsonl", ({"path": f"{n}.mp4", "start": s, "label": c} for n, s, c in rows)
    )
    report = scan(source, "--root", planted, "--problems", tmp_path / "bad.csv")
    assert (report["rows"], report["files"], report["bad_rows"]) == (6, 3, 4)
    assert (report["problems"]["black"]["files"], report["problems"]["black"]["rows"]) == (1, 2)
    with (tmp_path / "bad.csv").open() as file:
        listed = [(row["row"], row["problem"], row["reason"]) for row in csv.DictReader(file)]
    assert listed[:2] == [
        ("2", "repeated", "equals row 1 in every column"),
        ("3", "duplicate", "has the same bytes as row 0, which has another label"),
    ]
    assert [row for row, _, _ in listed[2:]] == ["4", "5"]


def test_another_spelling_of_a_path_is_no_copy(planted, tmp_path):
    rows = [("a0.mp4", 0), ("./a0.mp4", 0.25), (planted / "a0.mp4", 0.5), ("./a0.mp4", 0)]
    rows += [("duplicate_bytes.mp4", 0), ("./duplicate_bytes.mp4", 0.25)]
    source = manifest(tmp_path / "rows.jsonl", ({"path": path, "start": start} for path, start in rows))
    found = scan(source, "--root", planted)["problems"]
    assert {name: [entry["row"] for entry in each["listed"]] for name, each in found.items()} == {
        "duplicate": [4, 5],
        "repeated": [3],
    }


def test_windows_past_the_end_are_those_that_the_loader_refuses(planted, tmp_path):
    starts = [0, 0.5, 0.959, 0.96, 100, None]  # It lasts 0.96 s.
    source = manifest(tmp_path / "rows.jsonl", ({"path": planted / "a0.mp4", "from": s} for s in starts))
    fields = {"video": sk.Video("path", sk.Uniform(1), start=sk.Col("from"))}
    with sk.Loader(sk.open(source), fields, on_error="skip") as loader:
        list(loader)
        assert sorted(error.row for error in loader.errors) == [3, 4]

    video = {"type": "Video", "column": "path", "frames": {"type": "Uniform", "n": 1}}
    video["start"] = {"type": "Col", "name": "from"}
    described = {"version": 1, "data": {"source": "rows.jsonl"}, "fields": {"video": video}}
    (tmp_path / "train.yaml").write_text(json.dumps(described))
    for arguments in ([source, "--start", "from"], [tmp_path / "train.yaml"]):
        report = scan(*arguments, "--clean", tmp_path / "good.csv", "--html", tmp_path / "page.html")
        listed = report["problems"]["window"]["listed"]
        assert [entry["row"] for entry in listed] == [3, 4]
        assert listed[1]["reason"] == "lasts 0.960 s, and the row's window starts at 100.000 s"
        np.testing.assert_array_equal(sk.open(tmp_path / "good.csv")["from"], [0, 0.5, 0.959, np.nan])
    assert scan(source)["problems"] == scan(tmp_path / "train.yaml", "--ignore", "window")["problems"] == {}
    assert_refused(2, [source, "--start", "path"], "'path'", "numbers")


def test_windows_of_a_row_of_several_files(planted, tmp_path):
    starts = [[0, 0.5], [0, 5], [5], [0.5], []]
    source = manifest(tmp_path / "rows.jsonl", ({"path": ["a0.mp4", "a1.mp4"], "start": s} for s in starts))
    listed = scan(source, "--root", planted, "--start", "start")["problems"]["window"]["listed"]
    assert [(entry["row"], entry["path"]) for entry in listed] == [(1, "a1.mp4"), (2, "a0.mp4")]


def test_a_row_of_several_files(planted, tmp_path):
    cells = [["a0", "a1"], [], ["a3", "black"], ["duplicate_bytes", "a4"], ["duplicate_bytes"]]
    source = manifest(tmp_path / "rows.jsonl", ({"views": [f"{n}.mp4" for n in cell]} for cell in cells))
    scan(source, "--root", planted, "--media", "views", "--problems", tmp_path / "bad.csv")
    assert sk.open(tmp_path / "bad.csv")["row"].tolist() == [2, 4]


def test_against_finds_shared_files_by_content(planted, tmp_path):
    train = manifest(tmp_path / "train.jsonl", ({"path": planted / f"a{i}.mp4"} for i in range(5)))
    (tmp_path / "val").mkdir()
    for path in [*planted.glob("duplicate*"), planted / "a5.mp4"]:
        shutil.copy(path, tmp_path / "val" / ("a3.mp4" if path.stem == "a5" else path.name))
    shared = scan(tmp_path / "val", "--against", train, "--deep")["problems"]
    assert list(shared) == ["shared"]
    assert {entry["path"]: entry["same_as"] for entry in shared["shared"]["listed"]} == {
        "duplicate_bytes.mp4": f"{planted}/a0.mp4",
        "duplicate_remuxed.ts": f"{planted}/a1.mp4",
        "duplicate_reencoded.mkv": f"{planted}/a2.mp4",
    }
    assert [e["row"] for e in scan(train, "--against", tmp_path / "val")["problems"]["shared"]["listed"]] == [
        0,
        1,
    ]


def test_images(tmp_path):
    for seed in range(3):
        Image.fromarray(scene(seed, 1)[0]).save(tmp_path / f"a{seed}.png")
    Image.open(tmp_path / "a0.png").save(tmp_path / "duplicate.bmp")
    Image.new("RGB", (5, 3)).save(tmp_path / "black.jpg")
    Image.fromarray(scene(5, 1)[0]).save(tmp_path / "truncated.jpg")
    os.truncate(tmp_path / "truncated.jpg", 900)
    (tmp_path / "unreadable.jpg").write_bytes(b"")
    assert problems_of(scan(tmp_path)) == named_problems(tmp_path)


def test_folders_of_frames(tmp_path):
    for name, frames in {"a": scene(0, 16), "duplicate": scene(0, 16), "frozen": scene(1)[[0] * 16]}.items():
        (tmp_path / name).mkdir()
        for i, frame in enumerate(frames):
            Image.fromarray(frame).save(tmp_path / name / f"{i:02}.jpg")
    assert problems_of(scan(tmp_path, "--format", "frames")) == named_problems(tmp_path)


def test_audio(tmp_path):
    noise = np.random.default_rng(0).integers(-9000, 9000, (3, 8000), np.int16)
    for name, samples in {
        "a": noise[0],
        "silent": 0 * noise[0],
        "truncated": noise[1],
        "short": noise[2, :800],
    }.items():
        with wave.open(str(tmp_path / f"{name}.wav"), "w") as file:
            file.setparams((1, 2, 8000, 0, "NONE", ""))
            file.writeframes(samples.tobytes())
    os.truncate(tmp_path / "truncated.wav", 12000)
    ffmpeg("-i", tmp_path / "a.wav", tmp_path / "duplicate.flac")
    report = scan(tmp_path, "--deep", "--min-seconds", 0.5)
    assert problems_of(report) == named_problems(tmp_path)
    assert report["media"]["format"]["counts"] == {"8000 Hz, 1 ch": 5}


def test_tensors(tmp_path):
    values = np.zeros((100, 100), np.float32)
    np.save(tmp_path / "a0.npy", values)
    np.save(tmp_path / "duplicate.npy", values)
    values[-1, -1] = -np.inf  # The same size, start and middle.
    np.save(tmp_path / "a1.npy", values)
    np.savez(tmp_path / "a2.npz", first=values, second=values)
    save_file({"first": values, "second": np.float16([1, np.nan])}, tmp_path / "nan.safetensors")
    np.save(tmp_path / "truncated.npy", values)
    os.truncate(tmp_path / "truncated.npy", 1000)
    report = scan(tmp_path, "--deep")
    assert problems_of(report) == named_problems(tmp_path)
    assert report["problems"]["nan"]["listed"][0]["reason"] == "holds NaN in the array 'second'"
    assert report["media"]["format"]["counts"] == {"[100, 100]": 5}


@pytest.mark.parametrize("depth", [[], ["--deep"]])
def test_arrays_that_cannot_be_read_do_not_spoil_the_others(tmp_path, depth):
    values = np.zeros((2, 3), np.float32)
    foreign = {"name": np.array("cat"), "settings": np.array({"a": 1}), "table": np.zeros(2, "i4,f4")}
    np.savez(tmp_path / "a_before.npz", **foreign, values=values)
    np.savez(tmp_path / "a_after.npz", values=values, **foreign)
    save_file({"a": np.uint8([1]), "b": values}, tmp_path / "a_fp8.safetensors")
    content = (tmp_path / "a_fp8.safetensors").read_bytes()
    header = content[8 : 8 + int.from_bytes(content[:8], "little")]
    fp8 = header.replace(b'"U8"', b'"F8_E4M3"')
    (tmp_path / "a_fp8.safetensors").write_bytes(
        len(fp8).to_bytes(8, "little") + fp8 + content[8 + len(header) :]
    )
    np.savez(tmp_path / "unreadable.npz", **foreign)
    np.save(tmp_path / "unreadable.npy", foreign["name"])
    if depth:
        np.savez(tmp_path / "nan.npz", **foreign, values=values + np.nan)
    report = scan(tmp_path, *depth)
    assert problems_of(report) == named_problems(tmp_path)
    assert all('dtype "<U3"' in entry["reason"] for entry in report["problems"]["unreadable"]["listed"])
    assert report["media"]["format"]["counts"] == {"[2, 3]": 3 + len(depth)}
    bare = manifest(
        tmp_path / "bare.jsonl", [{"path": shutil.copy(tmp_path / "a_before.npz", tmp_path / "bare")}]
    )
    assert scan(bare, *depth)["problems"] == {}


def test_tar_shards_against_a_folder(planted, tmp_path):
    with tarfile.open(tmp_path / "shard.tar", "w") as tar:
        for name in ("a0.mp4", "a1.mp4", "black.mp4", "duplicate_bytes.mp4"):
            tar.add(planted / name, name)
    found = problems_of(scan(tmp_path / "shard.tar"))
    assert {name.rpartition("#")[2]: problem for name, problem in found.items()} == {
        "black.mp4": "black",
        "duplicate_bytes.mp4": "duplicate",
    }
    assert scan(tmp_path / "shard.tar", "--against", planted)["problems"]["shared"]["files"] == 3


def test_a_pack(planted, tmp_path):
    data = sk.open(planted)
    data = data.filter(
        [not re.search("unreadable|truncated|remuxed|reencoded", path) for path in data["path"]]
    )
    sk.pack(data, tmp_path / "pack")
    expected = {path: named_problems(planted)[path] for path in data["path"] if not path.startswith("a")}
    assert problems_of(scan(tmp_path / "pack")) == problems_of(scan(tmp_path / "pack", "--deep")) == expected
    shared = scan(tmp_path / "pack", "--against", planted, "--deep")["problems"]["shared"]["listed"]
    assert all(entry["same_as"] == entry["path"].replace("duplicate_bytes", "a0") for entry in shared)
    assert_refused(2, [tmp_path / "pack", "--clean", tmp_path / "good.csv"], "inside a pack")


def test_a_pipeline_file_gives_its_data(planted, tmp_path):
    (tmp_path / "list.txt").write_text("0 a0.mp4 x\n1 black.mp4 y\n")
    data = {"source": "list.txt", "names": ["n", "clip", "tag"], "root": str(planted)}
    fields = {"video": {"type": "Video", "column": "clip", "frames": {"type": "Uniform", "n": 2}}}
    (tmp_path / "train.yaml").write_text(json.dumps({"version": 1, "data": data, "fields": fields}))
    assert problems_of(scan(tmp_path / "train.yaml")) == {"black.mp4": "black"}
    assert_refused(2, [tmp_path / "train.yaml", "--html", tmp_path / "list.txt"], "would change")
    assert_refused(2, [tmp_path / "train.yaml", "--root", tmp_path], "--root", "pipeline file")


def test_s3_and_signed_urls(planted, tmp_path, s3, monkeypatch):
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)
    url = s3.upload(planted)
    assert problems_of(scan(url, "--deep", "--clean", tmp_path / "good.csv")) == named_problems(planted)
    assert sk.open(tmp_path / "good.csv")["path"].tolist() == [f"{url}/a{i}.mp4" for i in range(6)]

    names = ("a0.mp4", "duplicate_bytes.mp4", "black.mp4", "missing.mp4")
    signed = [s3.client.generate_presigned_url("get_object", s3.place(f"{url}/{name}")) for name in names]
    rows = ({"path": each, "also": signed[0], "origin": {"url": signed[0]}} for each in signed)
    source = manifest(tmp_path / "signed.jsonl", rows)
    report = scan(source, "--html", tmp_path / "page.html", "--problems", tmp_path / "bad.csv")
    assert list(report["problems"]) == ["unreadable", "black", "duplicate"]
    written = [(tmp_path / name).read_text() for name in ("page.html", "bad.csv")]
    for text in (json.dumps(report), run(source)[1], *written):
        assert "black.mp4" in text and s3.access_key not in text and "Signature" not in text

    windows = (
        {
            "path": s3.client.generate_presigned_url("get_object", s3.place(f"{url}/a0.mp4"), 900 + i),
            "start": i / 4,
        }
        for i in range(2)
    )
    assert scan(manifest(tmp_path / "windows.jsonl", windows))["problems"] == {}


def test_it_warms_the_index(planted, tmp_path, monkeypatch):
    monkeypatch.setenv("STOKER_CACHE_DIR", str(tmp_path / "cache"))
    shutil.copytree(planted, tmp_path / "copy", ignore=shutil.ignore_patterns("[!a]*"))
    assert run(tmp_path / "copy")[0] == 0
    assert sum(path.is_file() for path in (tmp_path / "cache" / "index").rglob("*")) >= 6


def test_names_cannot_drive_the_terminal(tmp_path):
    (tmp_path / "a\x1b[2J\nb.mp4").write_bytes(b"")
    assert r"row 0: a\u001b[2J\nb.mp4: is empty" in run(tmp_path)[1]


def test_wrong_usage(planted, tmp_path):
    assert_refused(2, [planted, "--ignore", "blak"], "'blak'", "black")
    assert_refused(2, [planted, "--threads", 0], "--threads")
    assert_refused(2, [planted, "--media", "clip"], "clip", "path")
    assert_refused(2, [planted, "--html", tmp_path / "no" / "page.html"], "no folder")
    assert_refused(2, [planted, "--html", planted / "a0.mp4"], "would change")
    assert_refused(2, [manifest(tmp_path / "m.jsonl", [{"clip": "a.mp4"}])], "--media")
    assert_refused(2, [manifest(tmp_path / "m.jsonl", [{"path": []}])], "names no file")
    assert_refused(2, [tmp_path / "nowhere.yaml"], "no such file")
    assert_refused(1, [tmp_path / "nowhere"], "nowhere")


def test_a_file_that_cannot_be_written_costs_no_other(planted, tmp_path):
    (tmp_path / "bad.csv").symlink_to("/dev/full")
    status, out, err = run(planted, "--problems", tmp_path / "bad.csv", "--html", tmp_path / "page.html")
    assert (status, err) == (1, f"stoker scan: {tmp_path}/bad.csv: No space left on device\n")
    assert "7 of 14 rows" in out and "7 of 14 rows" in (tmp_path / "page.html").read_text()


def test_the_page_takes_the_largest_floats(planted, tmp_path):
    scores = [-sys.float_info.max, *range(10), sys.float_info.max]
    source = manifest(tmp_path / "m.jsonl", ({"path": planted / "a0.mp4", "score": s} for s in scores))
    scan(source, "--html", tmp_path / "page.html")
    assert 'aria-label="score"' in (tmp_path / "page.html").read_text()


def test_progress_and_ctrl_c(planted, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.path.dirname(sk.__path__[0]))
    monkeypatch.setenv("TERM", "xterm")
    spellings = ({"path": f"{planted}{'/' * (i % 300)}{'/.' * (i // 300)}/a0.mp4"} for i in range(30_000))
    command = [sys.executable, "-m", "stoker", "scan", manifest(tmp_path / "m.jsonl", spellings), "--deep"]
    ours, theirs = pty.openpty()
    with subprocess.Popen([*command, "--html", tmp_path / "page.html"], stderr=theirs) as process:
        os.close(theirs)
        seen = b""
        with contextlib.suppress(OSError):
            while not re.search(rb"decoding: [1-9][\d,]* of 30,000 files", seen):
                seen += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == 130
    os.close(ours)
    assert os.listdir(tmp_path) == ["m.jsonl"]
