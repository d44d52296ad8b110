"""Packing on a real Spark, judged by the same packing without it."""

import concurrent.futures
import os
import signal
import sys
import tarfile
import threading
import time

import numpy as np
import pytest
from fault_proxy import FaultProxy, s3_error
from packs import files_in, folder_of, make_pack, videos_shown
from spark_cluster import addresses_listened_on, family_of, spark_submit

import stoker as sk
from stoker import _core
from stoker._pack import parts
from stoker.cli import main

PATIENCE_SECONDS = 400
LOOPBACK = "0100007F"


def assert_same_batches(data, expected, *columns):
    """Returns how many there were."""
    assert (data.fingerprint, data.columns) == (expected.fingerprint, expected.columns)
    clip = sk.Clip(8, stride=2), [sk.RandomResizedCrop(32), sk.Flip()]
    fields = {column: sk.Video(column, *clip) for column in columns}
    loaders = [sk.Loader(own, fields, batch_size=3, shuffle=True) for own in (data, expected)]
    pairs = [pair for _ in range(3) for pair in zip(*loaders, strict=True)]
    for got, wanted in pairs:
        np.testing.assert_array_equal(got.info.rows, wanted.info.rows)
        for column in columns:
            np.testing.assert_array_equal(got[column], wanted[column])
            np.testing.assert_array_equal(got.info[column].timestamps, wanted.info[column].timestamps)
    return len(pairs)


def test_wrong_use_is_refused_before_anything_is_written(numbered, tmp_path, monkeypatch, capsys):
    with pytest.raises(TypeError, match="True, False or a SparkSession, not str"):
        make_pack(numbered, tmp_path / "pack", spark="yarn")
    monkeypatch.setitem(sys.modules, "pyspark", None)
    assert main(["pack", str(numbered[0]), str(tmp_path / "pack"), "--spark"]) == 1
    assert "packing with Spark takes pyspark; run under spark-submit" in capsys.readouterr().err
    assert not (tmp_path / "pack").exists()


@pytest.mark.slow
def test_two_executors_pack_to_s3_though_one_is_killed(numbered, tmp_path, s3):
    source = s3.upload(numbered[0].parent)
    dest = f"{s3.bucket()}/pack"
    shard_puts, killed = [], threading.Event()

    # Each executor stores its first shard, and waits in the middle of that task for the answer.
    def hold_answers(request):
        answer = request.forward()
        if request.method == "PUT" and "/shards/" in request.path:
            shard_puts.append(request.path)
            killed.wait(PATIENCE_SECONDS)
        return answer

    with FaultProxy(s3.port) as proxy:
        proxy.rule = hold_answers
        # The executors' own variables lead nowhere, so they must use the driver's.
        own = {"AWS_ENDPOINT_URL": os.environ["AWS_ENDPOINT_URL"], "AWS_SECRET_ACCESS_KEY": "wrong"}
        settings = {f"spark.executorEnv.{name}": value for name, value in own.items()}
        (tmp_path / "events").mkdir()
        settings |= {"spark.eventLog.enabled": "true", "spark.eventLog.compress": "false"}
        settings |= {"spark.eventLog.dir": tmp_path / "events"}
        environment = s3.environment | {"AWS_ENDPOINT_URL": proxy.endpoint}
        arguments = [
            "pack",
            source,
            dest,
            "--spark",
            "--short-side=48",
            f"--dest-option=timeout={PATIENCE_SECONDS}",
        ]
        with spark_submit(tmp_path, "local-cluster[2,1,512]", arguments, environment, settings) as job:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while len(set(shard_puts)) < 2:
                assert job.poll() is None and time.monotonic() < deadline, (tmp_path / "log").read_text()
                time.sleep(0.1)
            family = family_of(job.pid)
            assert addresses_listened_on(family) == {LOOPBACK}
            executors = [pid for pid, command in family.items() if "CoarseGrainedExecutorBackend" in command]
            assert len(executors) == 2
            os.kill(executors[0], signal.SIGKILL)
            killed.set()
            assert job.wait(PATIENCE_SECONDS) == 0, (tmp_path / "log").read_text()

    log = (tmp_path / "log").read_text()
    assert "ExecutorLostFailure" in log
    assert f"{dest}: version 1, 12 rows; 12 added" in log
    stored = s3.client.list_objects_v2(Bucket=s3.place(dest)["Bucket"], Prefix="pack/shards/")["Contents"]
    assert len(shard_puts) == len(stored) > 2  # The second attempt took over the first one's shard.
    logs = [
        path
        for path in tmp_path.rglob("*")
        if path.is_file() and path.name.startswith(("log", "std", "events"))
    ]
    assert len(logs) >= 6
    assert not [path for path in logs if s3.secret_key.encode() in path.read_bytes()]

    make_pack(numbered[0].parent, tmp_path / "local", short_side=48)
    assert assert_same_batches(sk.open(dest, storage=s3.storage), sk.open(tmp_path / "local"), "path") == 12


def with_python(spark, tmp_path, code):
    """Has the executors run this before their tasks."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(code)
    (python := tmp_path / "python").write_text(
        f'#!/bin/sh\nPYTHONPATH="{tmp_path}/site:$PYTHONPATH" exec "{sys.executable}" "$@"\n'
    )
    python.chmod(0o755)
    spark.sparkContext.pythonExec = str(python)


@pytest.mark.slow
def test_a_session_of_its_own_is_stopped(spark_setup, numbered, tmp_path, monkeypatch):
    from pyspark import SparkContext

    monkeypatch.delenv("PYSPARK_PYTHON")
    on_interrupt = signal.getsignal(signal.SIGINT)
    make_pack(numbered[:2], tmp_path / "pack", spark=True)
    assert signal.getsignal(signal.SIGINT) is on_interrupt
    assert (videos_shown(sk.open(tmp_path / "pack")), SparkContext._active_spark_context) == ([0, 1], None)


@pytest.mark.slow
def test_an_active_session_appends_with_progress_and_each_tasks_cores(spark, numbered, tmp_path):
    with_python(
        spark,
        tmp_path,
        f"""from stoker._pack import job
usual = job.Request.shard_options
def noting(request, saves_early):
    print(request.threads, file=open("{tmp_path}/threads", "a"), flush=True)
    return usual(request, saves_early)
job.Request.shard_options = noting
""",
    )
    source, calls = folder_of(numbered[:2], tmp_path / "videos"), []
    make_pack(source, tmp_path / "pack")
    folder_of(numbered[2:], source)
    (source / "bad.mp4").write_bytes(b"no video")
    options = {"append": True, "on_error": "skip", "spark": True}
    report = make_pack(source, tmp_path / "pack", progress=lambda *call: calls.append(call), **options)
    assert (report.version, report.rows_added, [error.row for error in report.errors]) == (2, 10, [12])
    assert videos_shown(sk.open(tmp_path / "pack")) == list(range(12))
    assert (calls == sorted(calls), calls[0], calls[-1]) == (True, (0, 11, 0), (11, 11, 1))
    assert (tmp_path / "threads").read_text().split() == ["2"] * 6
    assert spark.sparkContext.parallelize([1]).count() == 1
    with pytest.raises(ValueError, match=r"spark\.task\.cpus"):
        make_pack(source, tmp_path / "pack", threads=8, **options)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["lists", "tar", "memory", "pack"])
def test_each_kind_of_cell_reaches_the_executors(spark, numbered, tmp_path, monkeypatch, kind):
    paths, columns = list(map(str, numbered)), ["path"]
    if kind == "lists":
        data = sk.open(
            {"note": list("abcd"), "path": paths[:4], "more": [paths[n : n + 2] for n in (3, 5, 7, 9)]}
        )
    elif kind == "tar":
        with tarfile.open(tmp_path / "0.tar", "w") as tar:
            for path in numbered:
                tar.add(path, path.name)
        data, columns = sk.open(tmp_path / "0.tar"), ["mp4"]
    elif kind == "memory":
        monkeypatch.setattr(parts, "MOST_PICKLED_BYTES", 1)
        data = sk.open({"path": [path.read_bytes() for path in numbered]})
    else:
        monkeypatch.setattr(parts, "_MOST_REPEATED_BYTES", 1)
        make_pack(numbered, tmp_path / "first", as_="copy")
        data = sk.open(tmp_path / "first").take(slice(None, None, -1))
    reports = [
        make_pack(data, tmp_path / name, spark=how) for name, how in [("spark", spark), ("here", False)]
    ]
    assert reports[0].packed_bytes == reports[1].packed_bytes
    assert_same_batches(sk.open(tmp_path / "spark"), sk.open(tmp_path / "here"), *columns)
    if kind == "lists":
        assert sk.open(tmp_path / "spark").probe("more")["frames"].tolist() == [
            [40 + n, 41 + n] for n in (3, 5, 7, 9)
        ]
    if kind == "memory":
        assert len(list((tmp_path / "spark/shards").iterdir())) == 12


@pytest.mark.slow
def test_speculative_attempts_share_one_shard(numbered, tmp_path, monkeypatch):
    """Spark speculates only on another host, so the twins are started here."""

    def in_twins(job, spark):
        job.begin()
        cut = parts.Parts(job, slots=1)
        with concurrent.futures.ThreadPoolExecutor(3) as pool:
            for part in cut.pickles:
                for twin in [pool.submit(parts.write_part, cut.settings, part, None, 1) for _ in range(3)]:
                    job.record(twin.result())

    monkeypatch.setattr("stoker._pack.spark.write_shards_with_spark", in_twins)
    assert make_pack(numbered, tmp_path / "pack", spark=True).files == 12
    assert videos_shown(sk.open(tmp_path / "pack")) == list(range(12))
    assert len(files_in(tmp_path / "pack/shards")) == 3


@pytest.mark.slow
def test_a_failing_store_is_named_and_the_same_call_goes_on(spark, numbered, tmp_path, s3):
    dest, puts = f"{s3.bucket()}/pack", []
    keys = {"access_key": s3.access_key, "secret_key": s3.secret_key}

    def full_after_two_shards(request):
        if request.method == "PUT" and "/shards/" in request.path:
            puts.append(request)
            if len(puts) > 2:
                return s3_error(503, "SlowDown")
        return request.forward()

    with FaultProxy(s3.port) as proxy:
        working, proxy.rule = proxy.rule, full_after_two_shards
        storage = {"endpoint": proxy.endpoint, "credentials": lambda: keys, "retries": 0}
        with pytest.raises(sk.StorageError, match=r"^on the executor .*s3://.*SlowDown"):
            make_pack(numbered, dest, spark=spark, storage=storage)
        proxy.rule = working
        assert make_pack(numbered, dest, spark=spark, storage=storage).files_to_do == 8
    assert videos_shown(sk.open(dest, storage=s3.storage)) == list(range(12))


@pytest.mark.slow
def test_too_many_bad_files_end_the_job_early(spark, numbered, tmp_path):
    with_python(
        spark,
        tmp_path,
        """import pickle, time, stoker._pack.parts as parts
usual = parts.write_part
def only_the_first_ends(settings, part, *rest):
    time.sleep(600 if pickle.loads(part)[1][0, 0] else 0)
    return usual(settings, part, *rest)
parts.write_part = only_the_first_ends
""",
    )
    paths = [tmp_path / f"{number}.mp4" for number in range(108)]
    with pytest.raises(sk.DataError, match="more than max_errors") as raised:
        make_pack(paths + numbered, tmp_path / "pack", spark=spark, on_error="skip")
    assert [error.row for error in raised.value.errors] == list(range(20))


@pytest.mark.slow
def test_an_interrupt_cancels_the_job(spark, numbered, tmp_path):
    with_python(
        spark, tmp_path, "import time, stoker._pack.parts as p; p.write_part = lambda *_: time.sleep(600)"
    )
    jobs = spark.sparkContext.statusTracker()

    def interrupt(*_):
        if jobs.getActiveJobsIds():
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        make_pack(numbered, tmp_path / "pack", spark=spark, progress=interrupt)
    deadline = time.monotonic() + 60
    while jobs.getActiveJobsIds():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.slow
def test_executors_without_this_stoker_are_named(spark, numbered, tmp_path, monkeypatch):
    monkeypatch.setattr(_core, "version", "9.9")
    with pytest.raises(
        sk.Error, match=f"^on the executor .* has Stoker {sk.__version__}; install Stoker 9.9"
    ):
        make_pack(numbered, tmp_path / "pack", spark=spark)
    with_python(spark, tmp_path, "import sys; sys.modules['stoker'] = None")
    with pytest.raises(sk.Error, match=r"^on the executor .* cannot import Stoker .* PYSPARK_PYTHON$"):
        make_pack(numbered, tmp_path / "pack", spark=spark)


@pytest.mark.slow
def test_folders_that_executors_do_not_share_are_named(spark, numbered, tmp_path, monkeypatch):
    with_python(spark, tmp_path, f"import os; os.chdir('{tmp_path}/site')")
    monkeypatch.chdir(folder_of(numbered[:3], tmp_path / "driver"))
    unshared = "/proc/self/cwd"  # The same path, and another folder for each process.
    with pytest.raises(sk.Error, match=r"^on the executor .*/cwd/pack: .* must share its folder"):
        make_pack(numbered, f"{unshared}/pack", spark=spark)
    with pytest.raises(
        sk.Error, match=r"/cwd/00\.mp4: opens here, but not on the machine that was to pack it"
    ):
        make_pack([f"{unshared}/00.mp4", *numbered[1:]], tmp_path / "pack", spark=spark, on_error="skip")
    assert not (tmp_path / "pack/versions").exists()
