"""Signals, forks, exits and stuck files, each in a process of its own.

The limits on time here only tell a hang from an answer.
"""

import contextlib
import fcntl
import os
import resource
import select
import signal
import subprocess
import sys
import textwrap

import pytest
from videos import write_numbered

PRELUDE = """
import os, signal, sys, threading, time
import stoker as sk
paths = sys.argv[1:]
def make(paths=paths, **options):
    return sk.Loader(sk.open(paths), {"v": sk.Video("path", sk.Clip(8, 2), [sk.Resize((64, 64))])}, **options)
"""


@contextlib.contextmanager
def started(script, *paths, **options):
    command = [
        sys.executable,
        "-u",
        "-W",
        "ignore",
        "-c",
        PRELUDE + textwrap.dedent(script),
        *map(str, paths),
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes, **options) as child:
        try:
            yield child
        finally:
            child.kill()


def next_line(child):
    assert select.select([child.stdout], [], [], 30)[0]
    return child.stdout.readline().strip()


def run(script, *paths, **options):
    with started(script, *paths, **options) as child:
        output, errors = child.communicate(timeout=30)
    assert (child.returncode, errors) == (0, "")
    return output.strip()


@pytest.fixture
def stuck(tmp_path):
    """A video that other processes cannot open until `release` is called, as on a server that has hung."""
    path = write_numbered(tmp_path / "stuck.mp4", 99, 20)
    before = signal.signal(signal.SIGIO, signal.SIG_IGN)
    with path.open("r+b") as holder:
        fcntl.fcntl(holder, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        yield path, holder.close
    signal.signal(signal.SIGIO, before)


def test_a_timeout_names_file_and_stage_and_keeps_the_place(numbered, stuck):
    script = """
        batches = iter(make(timeout=2, threads=1, on_error="skip", memory=0))
        try:
            next(batches)
        except sk.TimeoutError as error:
            print(error)
        input()
        print([int(batch.info.rows[0]) for batch in batches])
    """
    path, release = stuck
    with started(script, path, *numbered[:3]) as child:
        assert f"opening {path} (row 0)" in next_line(child)
        release()
        assert child.communicate("\n", timeout=30) == ("[0, 1, 2, 3]\n", "")


@pytest.mark.parametrize("ending", ["loader.close()", "del loader, batches", "pass"])
def test_nothing_waits_for_a_stuck_thread(numbered, stuck, ending):
    script = f"""
        loader = make(threads=2)
        batches = iter(loader)
        next(batches)
        time.sleep(0.2)
        {ending}
        print("done")
    """
    assert run(script, numbered[0], stuck[0], numbered[1]) == "done"


@pytest.mark.parametrize(
    "call",
    [
        "next(iter(make(paths[:1], timeout=None)))",
        "sk.VideoReader(paths[0])",
        "sk.VideoReader(paths[1]).read([0] * 200_000, [sk.Resize((8000, 8000)), sk.Resize((1, 1))] * 3)",
    ],
)
def test_ctrl_c_is_answered(numbered, stuck, call):
    script = f"""
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            while True:
                {call}
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert run(script, stuck[0], numbered[0]) == "interrupted"


def test_a_signal_handler_can_save_the_state_while_next_waits(numbered, stuck):
    script = """
        loader = make(threads=2)
        def save(*_):
            print(loader.state_dict()["done"])
            sys.exit(0)
        signal.signal(signal.SIGALRM, save)
        for batch in loader:
            signal.setitimer(signal.ITIMER_REAL, 0.3)
    """
    assert run(script, numbered[0], stuck[0]) == "[1]"


def test_close_from_another_thread_wakes_the_waiting_one(stuck):
    script = """
        loader = make(timeout=None)
        threading.Timer(0.3, loader.close).start()
        try:
            next(iter(loader))
        except sk.Error as error:
            print(error)
    """
    assert run(script, stuck[0]) == "the loader is closed"


def test_exit_with_daemon_threads_at_work(numbered):
    script = """
        def forever(work):
            try:
                while True:
                    work()
            except sk.Error:
                pass
        loader, reader = make(paths * 50), sk.VideoReader(paths[0])
        for work in (lambda: list(loader), lambda: reader[:]):
            threading.Thread(target=forever, args=(work,), daemon=True).start()
        time.sleep(0.2)
        print("done")
    """
    assert [run(script, *numbered) for _ in range(5)] == ["done"] * 5


def test_breaking_and_dropping_loaders_leaves_no_threads_or_files(numbered):
    script = """
        def held():
            return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))
        before = held()
        for _ in range(50):
            for batch in make(threads=3, batch_size=2):
                break
        while held() != before:
            time.sleep(0.01)
        print("done")
    """
    assert run(script, *numbered) == "done"


def test_few_files_are_open_at_once(numbered):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (24, 24))

    script = "print(sum(len(batch['v']) for batch in make(paths * 40, batch_size=120, threads=4)))"
    assert run(script, *numbered, preexec_fn=limit) == "480"


def test_fork(numbered):
    script = """
        running, fresh, reader = make(paths * 50), make(), sk.VideoReader(paths[0])
        expected = reader[7].tobytes()
        next(iter(running))
        def read_forever():
            while True:
                reader[:], sk.VideoReader(paths[1])
        threading.Thread(target=read_forever, daemon=True).start()
        for _ in range(10):
            if os.fork() == 0:
                assert reader[7].tobytes() == expected and len(list(fresh)) == 12
                try:
                    next(iter(running))
                except sk.Error as error:
                    sys.exit(0 if "forked" in str(error) else 1)
                sys.exit(1)
            assert os.wait()[1] == 0
        print(len(list(running)))
    """
    assert run(script, *numbered) == "599"


READ_LAST = "print(*(sk.VideoReader(path)[-1].sum() for path in paths))"


@pytest.fixture
def cached(ok, tmp_path):
    """Runs with a cache folder of its own, and checks that the frames are those of a run with none."""
    paths = [ok / name for name in ("vfr.mp4", "h264_open_gop.ts", "xvid_packed_b.avi")]
    expected = run(
        READ_LAST, *paths, env={k: v for k, v in os.environ.items() if "CACHE" not in k and k != "HOME"}
    )

    def read(folder, prepare=""):
        assert (
            run(prepare + READ_LAST, *paths, env={**os.environ, "STOKER_CACHE_DIR": str(folder)}) == expected
        )
        return {path: path.read_bytes() for path in tmp_path.glob("*/index/*/*") if path.is_file()}

    return read


def test_another_process_uses_the_cached_index(cached, tmp_path):
    records = cached(tmp_path / "cache")
    inodes = [path.stat().st_ino for path in records]
    assert len(records) == 3
    assert cached(tmp_path / "cache") == records and [path.stat().st_ino for path in records] == inodes


def test_a_damaged_cache_is_rebuilt(cached, tmp_path):
    records = cached(tmp_path / "cache")
    first, second, third = records
    first.write_bytes(records[first][:-9])
    second.write_bytes(records[first])
    third.unlink()
    os.mkfifo(third)
    assert cached(tmp_path / "cache") == records


def test_a_cache_that_cannot_be_written_costs_only_time(cached, tmp_path):
    (tmp_path / "file").touch()
    assert cached(tmp_path / "file" / "cache") == {}
    assert cached("/proc/stoker") == {}
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\n"
    assert cached(tmp_path / "cache", prepare=full) == {}
