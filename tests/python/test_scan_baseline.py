"""`stoker scan --baseline`: schema changes, drift and stale data."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from scans import assert_refused, run, scan, scene, write_video

from stoker.cli.scan import distributions, drift

SAMPLE = Path(__file__).with_name("scan_version_1.json")


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """Of 80 videos that differ in every measure."""
    folder, rng = tmp_path_factory.mktemp("population"), np.random.default_rng(0)
    made = []
    for seed in range(80):
        frames = scene(seed, rng.integers(16, 30), *rng.choice([32, 48], 2))
        path = write_video(
            folder / f"{seed}.mp4", frames, int(rng.choice([24, 25, 30])), g=str(rng.integers(4, 20))
        )
        made.append(
            {
                "path": str(path),
                "label": int(rng.integers(5)),
                "score": rng.normal(),
                "caption": "x" * rng.integers(50),
            }
        )
    return made


def save(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def baseline_of(source, path):
    path.write_text(json.dumps(scan(source)))
    return path


def changes(tmp_path, old, new, *options):
    baseline = baseline_of(save(tmp_path / "old.jsonl", old), tmp_path / "old.json")
    report = scan(save(tmp_path / "new.jsonl", new), "--baseline", baseline, *options)
    return {(each["kind"], each["subject"]): each["message"] for each in report["baseline"]["changes"]}


def test_random_halves_raise_no_alarm(rows, tmp_path):
    rng = np.random.default_rng(1)
    for _ in range(10):
        order = rng.permutation(80)
        assert changes(tmp_path, [rows[i] for i in order[:40]], [rows[i] for i in order[40:]]) == {}


def test_halves_of_many_rows_to_a_file_raise_no_alarm(rows, tmp_path):
    old, new = (
        [row | {"start": start} for row in half for start in range(100)] for half in (rows[:40], rows[40:])
    )
    assert changes(tmp_path, old, new) == {}


def test_planted_drift_in_the_files(rows, tmp_path):
    darker = [
        row | {"path": str(write_video(tmp_path / f"{i}.mp4", scene(i, 16 + i % 14, 32, 64) // 3, 60))}
        for i, row in enumerate(rows[40:])
    ]
    found = changes(tmp_path, rows[:40], darker)
    assert {"brightness", "fps", "duration", "resolution", "width"} <= {subject for _, subject in found}
    assert not {"frames", "codec", "label", "score", "caption"} & {subject for _, subject in found}
    assert found["drift", "fps"] == "fps has shifted by 100%: its median went from 25 to 60"
    assert "'64x32' went from 0% to 100%" in found["drift", "resolution"]
    assert ("drift", "fps") not in changes(tmp_path, rows[:40], darker, "--ignore", "drift:fps")


def test_planted_drift_in_the_columns(rows, tmp_path):
    new = [row | {"label": 2, "score": row["score"] + 3, "caption": ""} for row in rows[40:]]
    found = changes(tmp_path, rows[:40], new)
    assert set(found) == {("drift", "label"), ("drift", "score"), ("drift", "caption")}
    assert "missing values went from" in found["drift", "caption"]


def test_schema_changes(rows, tmp_path):
    old = [row | {"gone": 1} for row in rows[:10]]
    new = [row | {"label": "cat", "added": 1} for row in rows[:10]]
    assert {
        subject: text for (kind, subject), text in changes(tmp_path, old, new).items() if kind == "schema"
    } == {
        "gone": "the column 'gone' is gone",
        "added": "the column 'added' is new",
        "label": "the column 'label' was int64, and is now text",
    }


def test_a_new_class_folder_that_shifts_the_labels(rows, tmp_path):
    def add(name, row):
        (tmp_path / "set" / name).mkdir(parents=True)
        shutil.copy(row["path"], tmp_path / "set" / name)

    add("cat", rows[0])
    add("owl", rows[1])
    baseline = baseline_of(tmp_path / "set", tmp_path / "old.json")
    add("dog", rows[2])
    status, text, _ = run(tmp_path / "set", "--baseline", baseline)
    assert status == 1
    assert "schema: classes have other labels: 'owl' from 1 to 2" in text
    assert "too small to tell" in text


def test_stale_data(rows, tmp_path):
    def alarms(*options):
        report = scan(folder, "--baseline", baseline, *options)
        return [each["subject"] for each in report["baseline"]["changes"]], report

    folder, baseline = tmp_path / "set", tmp_path / "old.json"
    folder.mkdir()
    shutil.copy(rows[0]["path"], folder / "a.mp4")
    first = json.loads(baseline_of(folder, baseline).read_text())
    assert alarms()[0] == []

    # Each night's report is the next one's baseline, and copying the same bytes again is no news.
    baseline.write_text(json.dumps(first | {"unchanged_since": "2020-01-01T00:00:00Z"}))
    shutil.copy(rows[0]["path"], folder / "a.mp4")
    found, second = alarms("--deep")
    assert (found, second["unchanged_since"]) == (["contents"], "2020-01-01T00:00:00Z")
    assert alarms("--max-age", "99999d")[0] == alarms("--ignore", "stale")[0] == []

    assert alarms("--max-age", "99999m")[0] == ["contents"]

    shutil.copy(rows[1]["path"], folder / "a.mp4")
    assert alarms()[0] == []
    os.utime(folder / "a.mp4", (1e9, 1e9))
    assert alarms()[0] == ["newest_file"]


def counts(labels):
    return {
        str(label): int(count) for label, count in zip(*np.unique(labels, return_counts=True), strict=True)
    }


@pytest.mark.parametrize("size", [4, 60, 2000])
def test_the_tests_keep_their_false_alarm_rate(size):
    rng, rate = np.random.default_rng(size), 0.05
    populations = [
        rng.lognormal(size=size),
        rng.choice([24.0, 30.0], size),
        rng.zipf(1.3, size) % 500,
        np.arange(size) // 2,
    ]
    for values in populations:
        alarms = np.zeros(3)
        for _ in range(60):
            a, b = np.split(rng.permutation(values), [rng.integers(1, size)])
            shifts = (
                drift.of_numbers(distributions.of_numbers(a), b, 0, rate),
                drift.of_categories(counts(a), counts(b), rate),
            )
            alarms += [
                *(shift.is_drift for shift in shifts),
                any(drift.only_in(counts(a), counts(b), rate)),
            ]
        assert alarms.max() <= 2 * rate * 60


def test_huge_sets_need_a_shift_that_matters():
    rng = np.random.default_rng(0)
    old = distributions.of_numbers(rng.normal(size=300_000))
    slight, real = (drift.of_numbers(old, rng.normal(mean, size=300_000), 0, 1e-5) for mean in (0.05, -0.3))
    # Two normal distributions that are d apart differ by 2 Phi(d / 2) - 1.
    assert (slight.size, real.size) == pytest.approx((0.0199, 0.1192), abs=0.004)
    assert slight.limit == real.limit == 0.1
    thirty = distributions.of_numbers(np.full(1000, 30.0))
    assert drift.of_numbers(thirty, np.full(1000, 29.97), 0.02, 1e-5).size == 0
    assert drift.of_numbers(thirty, np.repeat([25.0, 30.0], 500), 0.02, 1e-5).size == 0.5


def test_one_class_of_hundreds_that_goes_missing():
    old = {str(label): 50 for label in range(400)} | {"rare": 2}
    new = {str(label): 50 for label in range(1, 400)}
    assert drift.of_categories(old, new, 1e-5).size < 0.01
    assert list(drift.only_in(old, new, 1e-5)) == ["0"]


def test_a_report_of_version_1_is_still_read(rows, tmp_path):
    old = json.loads(SAMPLE.read_text())
    report = scan(
        save(tmp_path / "new.jsonl", [row | {"score": 9.5} for row in rows[40:]]), "--baseline", SAMPLE
    )
    assert [each["subject"] for each in report["baseline"]["changes"] if each["subject"] != "bytes"] == [
        "score"
    ]
    assert len(report["baseline"]["shifts"]) >= 12
    assert old.keys() <= report.keys()


def test_a_damaged_or_foreign_baseline_is_refused(rows, tmp_path):
    source, path, text = rows[0]["path"], tmp_path / "old.json", SAMPLE.read_text()
    good = json.loads(text)
    unordered = good["media"] | {"fps": good["media"]["fps"] | {"at_most": [9, 5, 1]}}
    for content, words in [
        ("", "is empty"),
        (text[:1000], "cut short"),
        ("[" * 100_000, "is not JSON"),
        ('{"samples_per_second": 3}', "is not the report of a scan"),
        (json.dumps(good | {"version": 2}), "upgrade Stoker"),
        (json.dumps(good | {"media": unordered}), "is damaged: 'media'"),
        (json.dumps(good | {"columns": {"label": {"counts": {"0": -1}}}}), "is damaged: 'columns'"),
        (json.dumps(good | {"time": "yesterday"}), "is damaged: 'time'"),
    ]:
        path.write_text(content)
        assert_refused(1, [source, "--baseline", path], "old.json", words)
    assert_refused(2, [source, "--baseline", tmp_path / "none.json"], "No such file")
    path.write_text(text, encoding="utf-16")  # As PowerShell redirects.
    assert scan(source, "--baseline", path)["baseline"]["files"] == 40
