"""A loader's counters against independent counts, and its verdicts on faults too large to be mistaken."""

import itertools
import json
import os
import shutil
import subprocess
import sys
import threading
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from fault_proxy import s3_error
from videos import ffmpeg

import stoker as sk

FRAME = sk.Video("path", sk.Clip(1))
KEYS = """verdict wait_share samples_per_second demand_samples_per_second supply_samples_per_second
    batch_latency_seconds model_seconds wait_seconds paused_seconds startup_seconds batches samples errors
    cpu_seconds_per_sample stages gil_wait_seconds read_bytes bytes_per_sample network_bytes requests retries
    cache_hit_bytes cache_miss_bytes cache_hit_share indexes_built frames_decoded frames_delivered
    frames_decoded_per_frame slowest_files gpu look_ahead threads free_cores epoch data_version"""


def once(data, epoch, rng):
    """One row at a time, and nothing to make ahead for a second epoch."""
    return [[row] for row in range(len(data))] if epoch == 0 else []


def repeated(paths, rows, **options):
    return sk.open([str(path) for path in itertools.islice(itertools.cycle(paths), rows)], **options)


def trained(data, field=FRAME, step=0.0, **options):
    with sk.Loader(data, {"v": field}, **{"order": once, "threads": 2, **options}) as loader:
        for _ in loader:
            time.sleep(step)
    return loader


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


@pytest.fixture(scope="module")
def film(tmp_path_factory):
    """100 frames, with one key and no B-frames: frame n takes n + 1 pictures."""
    path = tmp_path_factory.mktemp("film") / "film.mp4"
    codec = ["-c:v", "libx264", "-preset", "ultrafast", "-g", 1000, "-sc_threshold", 0, "-pix_fmt", "yuv420p"]
    ffmpeg("-f", "lavfi", "-i", "testsrc2=s=480x320:r=25", "-frames:v", 100, *codec, path)
    sk.VideoReader(path)
    return path


@pytest.fixture(scope="module")
def urls(s3, numbered):
    bucket = s3.bucket()
    return [s3.put(f"{bucket}/{path.name}", path.read_bytes()) for path in numbered]


def test_the_keys_are_the_same_before_during_and_after_and_all_in_the_manual(numbered, request):
    loader = sk.Loader(repeated(numbered, 8), {"v": FRAME}, batch_size=2, threads=3)
    before = loader.stats()
    assert (before["verdict"], before["samples"], before["threads"]) == (None, 0, 3)
    assert "no verdict yet" in loader.report()
    list(loader)
    loader.close()
    after = loader.stats()
    assert list(before) == list(after) == KEYS.split()
    assert json.loads(json.dumps(after, allow_nan=False)) == after
    assert (after["batches"], after["samples"]) == (4, 8)
    assert not any(after["stages"]["transfer"].values())
    manual = (request.config.rootpath / "docs/diagnosis.md").read_text()
    assert [
        key for key in [*after, *after["stages"], *after["stages"]["plan"]] if f"`{key}`" not in manual
    ] == []
    with pytest.raises(ValueError, match="last must be above 0"):
        loader.stats(last=0)


def test_frames_decoded_are_those_that_the_codec_needs(film):
    stats = trained(repeated([film], 3), sk.Video("path", sk.At([9, 29]))).stats()
    assert (stats["frames_decoded"], stats["frames_delivered"]) == (3 * 30, 3 * 2)
    assert stats["frames_decoded_per_frame"] == 15


def test_images_count_as_frames_and_their_bytes_as_read(film, tmp_path):
    ffmpeg("-i", film, "-frames:v", 4, tmp_path / "%d.jpg")
    stats = trained(sk.open(tmp_path), sk.Image("path", copies=2)).stats()
    assert (stats["frames_decoded"], stats["frames_delivered"]) == (4, 8)
    assert stats["read_bytes"] == sum(path.stat().st_size for path in tmp_path.iterdir())


def test_bytes_requests_and_retries_are_those_at_a_proxy(urls, proxy):
    tries = itertools.count()
    proxy.rule = lambda request: s3_error(503, "SlowDown") if next(tries) in (2, 5) else request.forward()
    stats = trained(sk.open(urls, storage=proxy.storage)).stats()
    hedges = stats["requests"] - 2 * len(urls) - stats["retries"]  # A busy machine may cause some.
    assert hedges >= 0
    assert stats["requests"] - hedges <= len(proxy.requests) <= stats["requests"]
    assert 2 - hedges <= stats["retries"] <= 2
    sizes = [request.bytes_sent for request in proxy.requests if request.bytes_sent > 200]
    assert sum(sizes) - hedges * max(sizes) <= stats["network_bytes"] == stats["read_bytes"] <= sum(sizes)


def test_a_cache_misses_and_then_hits(urls, proxy, tmp_path):
    data, cache = sk.open(urls, storage=proxy.storage), sk.Cache(tmp_path, "100MB")
    cold, warm = trained(data, cache=cache).stats(), trained(data, cache=cache).stats()
    assert (cold["cache_hit_share"], warm["cache_hit_share"]) == (0, 1)
    assert cold["network_bytes"] > 0 == warm["network_bytes"]
    assert warm["cache_hit_bytes"] == warm["read_bytes"]


def test_errors_and_new_indexes_are_counted(numbered, tmp_path):
    copies = [shutil.copy(path, tmp_path) for path in numbered[:3]]
    data = repeated([*copies, tmp_path / "missing.mp4"], 8)
    first, second = trained(data, on_error="skip"), trained(data, on_error="skip")
    assert [first.stats()[key] for key in ("errors", "samples", "indexes_built")] == [2, 6, 3]
    assert second.stats()["indexes_built"] == 0
    assert "met 2 errors" in first.report()


def test_cpu_time_is_the_kernels_and_leaves_out_sleep_and_waiting_for_a_core(film):
    def hook(sample, ctx):
        spin(0.01)
        time.sleep(0.02)

    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    rival = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        start = time.process_time() - time.thread_time()
        stats = trained(repeated([film], 10), sk.Video("path", sk.At([99])), map=hook, threads=1).stats()
        others_cpu = time.process_time() - time.thread_time() - start
    finally:
        rival.kill()
        rival.wait()
        os.sched_setaffinity(0, allowed)
    stages = stats["stages"]
    assert sum(stage["cpu_seconds"] for stage in stages.values()) == pytest.approx(others_cpu, rel=0.15)
    assert 0.01 <= stages["python"]["cpu_seconds_per_sample"] < 0.015
    assert stages["python"]["asleep_seconds_per_sample"] > 0.018
    assert stages["python"]["core_wait_seconds"] > 0.02
    assert stages["decode"]["core_wait_seconds"] > stages["decode"]["cpu_seconds"] / 4
    assert (stats["free_cores"] or 0) < 0.1


def test_a_slow_model_is_the_verdict_and_needs_no_advice(numbered):
    loader = trained(repeated(numbered, 6), step=0.25)
    stats = loader.stats()
    assert stats["verdict"] == "model"
    assert 2 < stats["demand_samples_per_second"] <= 4 < stats["supply_samples_per_second"] / 2
    assert loader.advice() == []
    assert loader.report().startswith("The loader keeps up")


def test_the_work_on_a_batch_is_counted_by_the_time_it_is_delivered(numbered):
    with sk.Loader(repeated(numbered, 300), {"v": FRAME}, threads=1, memory=0) as loader:
        behind = [n for n, _ in enumerate(loader, 1) if loader.stats()["frames_delivered"] < n]
    assert behind == []


def test_slow_storage_is_the_verdict_and_a_cache_the_advice(urls, proxy):
    link = threading.Lock()

    def one_at_a_time(request):
        # Were one of the first two files served last, all the waiting would count as start-up.
        if request.method == "GET" and not request.path.endswith(("/00.mp4", "/01.mp4")):
            with link:
                proxy.stall(0.15)
        return request.forward()

    proxy.rule = one_at_a_time
    loader = trained(sk.open(urls, storage=proxy.storage), threads=1)
    stats = loader.stats()
    assert stats["verdict"] == "storage"
    assert stats["stages"]["storage"]["asleep_seconds"] > 20 * stats["stages"]["storage"]["cpu_seconds"]
    assert [(advice.change, advice.options) for advice in loader.advice()] == [("cache", {"size": 10**9})]
    assert 'sk.Cache(FOLDER, "1GB")' in loader.report()


@pytest.mark.parametrize(
    ("frames", "ops", "options"),
    [
        (sk.Clip(8, stride=12), [sk.Resize(short_side=128), sk.Crop(112)], {"short_side": 128, "stride": 12}),
        (sk.Clip(2, fps=0.3), [sk.Crop(112), sk.Resize((56, 56))], {}),  # Its crop is in the source's pixels.
    ],
)
def test_slow_decoding_is_the_verdict_and_the_pack_suits_the_fields(film, frames, ops, options):
    loader = trained(repeated([film], 10), sk.Video("path", frames, ops))
    assert loader.stats()["verdict"] == "decode"
    assert [advice.options for advice in loader.advice() if advice.change == "pack"] == [options]
    assert "frames decoded for each one delivered" in loader.report()


def test_a_slow_transform_is_the_verdict(numbered):
    ops = [sk.Resize((720, 720), filter="lanczos"), sk.ColorJitter(hue=0.3)]
    loader = trained(repeated(numbered, 10), sk.Video("path", sk.Clip(2), ops))
    assert loader.stats()["verdict"] == "transform"
    assert "pack" not in [advice.change for advice in loader.advice()]


def slow_collate(samples):
    spin(0.03)
    return samples


def slow_order(data, epoch, rng):
    for rows in once(data, epoch, rng):
        spin(0.03)
        yield rows


@pytest.mark.parametrize(
    "options",
    [
        {"map": lambda sample, ctx: spin(0.03)},
        {"field": sk.Video("path", sk.Clip(1), [sk.Map(lambda pixels: (spin(0.03), pixels)[1])])},
        {"field": sk.Video("path", lambda ctx: (spin(0.03), [0])[1])},
        {"collate": slow_collate},
        {"order": slow_order},
    ],
    ids=["map", "Map", "frames", "collate", "order"],
)
def test_slow_python_is_the_verdict_and_threads_are_not_the_advice(numbered, options):
    loader = trained(repeated(numbered, 16), **options)
    assert loader.stats()["verdict"] == "python"
    assert "threads" not in [advice.change for advice in loader.advice() if advice.gain > 1.5]
    assert "The limit is Python" in loader.report()


def test_a_function_that_sleeps_wants_threads_even_without_free_cores(numbered):
    loader = trained(repeated(numbered, 12), map=lambda sample, ctx: time.sleep(0.08), threads=1)
    best = loader.advice()[0]
    assert (best.change, best.options) == ("threads", {"threads": 4})
    assert best.gain == pytest.approx(4, rel=0.1)


def test_start_up_and_pauses_are_kept_out_of_the_shares(numbered):
    def slow_start(sample, ctx):
        time.sleep(0.4 if ctx.index == 0 else 0)

    with sk.Loader(repeated(numbered, 12), {"v": FRAME}, order=once, map=slow_start) as loader:
        for step, _ in enumerate(loader):
            time.sleep({0: 0.4, 8: 1.5}.get(step, 0.01))
    stats = loader.stats()
    assert stats["startup_seconds"] > 0.8
    assert stats["paused_seconds"] > 1.4
    assert 0.1 < stats["model_seconds"] + stats["wait_seconds"] < 0.8


def test_a_model_that_has_become_slower_is_not_pausing(numbered):
    with sk.Loader(repeated(numbered, 10), {"v": FRAME}, order=once) as loader:
        for step, _ in enumerate(loader):
            time.sleep(0.55 if step >= 7 else 0)
    assert loader.stats()["model_seconds"] > 1.1


def test_a_model_that_takes_several_batches_and_then_computes_is_not_pausing(numbered):
    with sk.Loader(repeated(numbered, 17), {"v": FRAME}, order=once) as loader:
        for step, _ in enumerate(loader):
            if step % 4 == 3:
                time.sleep(0.6)
    assert loader.stats()["model_seconds"] > 3 * 0.6


def test_the_time_between_loops_that_break_off_is_a_pause(numbered):
    with sk.Loader(repeated(numbered, 40), {"v": FRAME}, order=once) as loader:
        for _ in range(3):
            time.sleep(1 if loader.stats()["batches"] else 0)
            list(itertools.islice(loader, 8))
    assert loader.stats()["paused_seconds"] > 1.8


def test_a_report_without_a_verdict_says_what_is_lacking(numbered, tmp_path):
    assert "every sample has failed" in trained(repeated([tmp_path / "no.mp4"], 5), on_error="skip").report()
    with sk.Loader(repeated(numbered, 2), {"v": FRAME}, batch_size=2) as loader:
        for _ in range(4):
            loader.set_epoch(0)
            list(loader)
    assert "after each jump to an epoch" in loader.report()


def test_a_slow_function_is_blamed_on_its_own_row_among_those_that_share_a_file(numbered):
    def slow_row(sample, ctx):
        time.sleep(0.3 if ctx.index == 7 else 0)

    loader = trained(repeated(numbered[:1], 8), map=slow_row, order=None, batch_size=8, threads=1)
    assert [file["row"] for file in loader.stats()["slowest_files"] if file["stage"] == "python"] == [7]


def test_each_slowest_file_is_a_file_and_is_listed_once(numbered, tmp_path):
    shutil.copy(numbered[0], tmp_path / "a.mp4")
    pq.write_table(pa.table({"path": ["a.mp4"] * 4, "label": range(4)}), tmp_path / "rows.parquet")
    for field, files in ((FRAME, [str(tmp_path / "a.mp4")]), ("label", [])):
        loader = trained(sk.open(tmp_path / "rows.parquet"), field, map=lambda sample, ctx: None)
        assert [file["path"] for file in loader.stats()["slowest_files"]] == files


def test_the_last_seconds_show_a_change_that_the_whole_run_hides(numbered):
    def slow_end(sample, ctx):
        time.sleep(0.15 if ctx.index >= 40 else 0)

    loader = trained(repeated(numbered, 50), map=slow_end, threads=1, step=0.01)
    whole, recent = loader.stats(), loader.stats(last=0.6)
    assert 2 <= recent["samples"] <= 6
    assert recent["samples_per_second"] < 10
    assert whole["batch_latency_seconds"]["p50"] < 0.05 < recent["batch_latency_seconds"]["p50"] < 0.5


def test_another_thread_learns_what_a_blocked_loader_is_stuck_on(numbered):
    release = threading.Event()
    data = repeated(numbered, 8)
    with sk.Loader(
        data, {"v": FRAME}, map=lambda _, ctx: (ctx.index == 5 and release.wait(60), None)[1]
    ) as loader:
        training = threading.Thread(target=lambda: list(loader))
        training.start()
        while (stats := loader.stats())["wait_seconds"] < 1.2 or stats["batches"] < 5:
            assert training.is_alive()
            time.sleep(0.05)
        release.set()
        training.join()
    assert (stats["verdict"], stats["batches"]) == ("python", 5)
    slowest = loader.stats()["slowest_files"]
    assert (slowest[0]["path"], slowest[0]["row"], slowest[0]["stage"]) == (str(numbered[5]), 5, "python")
    assert {file["path"] for file in slowest} <= set(data["path"])


def test_counters_go_on_through_a_new_version_of_the_data(numbered, tmp_path):
    def append(paths):
        write_deltalake(tmp_path, pa.table({"path": list(map(str, paths))}), mode="append")

    append(numbered[:3])
    with sk.Loader(sk.open(tmp_path, follow=True), {"v": FRAME}) as loader:
        list(loader)
        first = loader.stats()
        append(numbered[3:5])
        list(loader)
    second = loader.stats()
    assert (first["data_version"], first["samples"], first["epoch"]) == ("0", 3, 0)
    assert (second["data_version"], second["samples"], second["epoch"]) == ("1", 8, 1)
    assert second["frames_delivered"] >= 8


def test_a_signature_stays_out_of_stats_and_traces(s3, urls, tmp_path):
    bucket, key = s3.place(urls[0]).values()
    signed = s3.client.generate_presigned_url("get_object", {"Bucket": bucket, "Key": key})
    with sk.Loader(repeated([signed], 4), {"v": FRAME}) as loader, loader.trace(tmp_path / "trace.json"):
        list(loader)
    for text in (json.dumps(loader.stats()), (tmp_path / "trace.json").read_text()):
        assert signed.partition("?")[0] in text
        assert s3.access_key not in text and "Signature" not in text


def test_a_trace_shows_each_threads_time_and_agrees_with_the_counters(film, tmp_path):
    name = os.fsdecode(b'a"\\\n\x1b[2J\xff<script>.mp4')
    data = repeated([shutil.copy(film, tmp_path / name)], 6)
    loader = sk.Loader(data, {"v": sk.Video("path", sk.Clip(4, stride=20))}, order=once, threads=2)
    start = time.monotonic()
    with loader.trace(tmp_path / "trace.json") as trace, loader:
        with pytest.raises(ValueError, match="being traced already"):
            loader.trace()
        for _ in loader:
            time.sleep(0.01)
    assert start < trace.events[0].start < trace.events[-1].start < time.monotonic()
    assert {event.row for event in trace.events if event.name == "decode"} == set(range(6))
    assert {event.path for event in trace.events} == {None, str(tmp_path / name)}
    assert sum(event.name == "model" and event.seconds >= 0.01 for event in trace.events) == 6
    decode = loader.stats()["stages"]["decode"]
    traced = sum(event.seconds for event in trace.events if event.name == "decode")
    assert traced == pytest.approx(decode["cpu_seconds"] + decode["core_wait_seconds"], rel=0.1)

    records = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    threads = {one["tid"]: one["args"]["name"] for one in records if one["name"] == "thread_name"}
    assert list(threads.values())[:2] == ["caller", "worker 1"]
    for thread in threads:
        own = [
            (one["ts"], one["ts"] + one["dur"])
            for one in records
            if one["ph"] == "X" and one["tid"] == thread
        ]
        assert (np.diff(np.ravel(own)) >= 0).all()
    assert f'{tmp_path}/a"\\\\n\\x1b[2J\\xff<script>.mp4' in {one["args"].get("path") for one in records}


def test_a_trace_keeps_only_its_latest_events(numbered, tmp_path):
    with sk.Loader(repeated(numbered, 50), {"v": FRAME}, order=once) as loader:
        with pytest.raises(FileNotFoundError, match="no such folder"):
            loader.trace(tmp_path / "nowhere/trace.json")
        with pytest.raises(IsADirectoryError, match="that is a folder"):
            loader.trace(tmp_path)
        loader.trace()  # Dropped, so it does not stand in the way of the next.
        with loader.trace(max_events=20) as trace:
            list(loader)
    assert len(trace.events) == 20 < trace.dropped
    assert all(event.row is None or event.row > 10 for event in trace.events)


def test_worker_processes_are_not_advised_for_bare_labels():
    with sk.Loader(sk.open({"label": range(20_000)}), {"label": "label"}, batch_size=50) as loader:
        assert sum(len(batch["label"]) for batch in loader) == 20_000
        assert "samples" not in [advice.change for advice in loader.advice()]
