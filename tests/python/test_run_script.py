"""The parts of `./run` that could let a failed check pass, or a build damage the system."""

import hashlib
import http.server
import os
import subprocess
import threading
import time
from functools import partial

import pytest
from installing import ROOT


def shell(script, folder, **variables):
    start = 'root=$0; . "$root/scripts/setup.sh"; . "$root/packaging/wheel.sh"'
    command = ["bash", "-euo", "pipefail", "-c", f"{start}\n{script}", ROOT]
    environment = os.environ | variables
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=60)


def test_a_job_runs_at_the_same_time_and_is_printed_last(tmp_path):
    script = """
job() { echo job; touch started; }
first() { until [ -e started ]; do sleep 0.01; done; echo first; }
alongside job first
"""
    done = shell(script, tmp_path)
    assert (done.returncode, done.stdout) == (0, "first\njob\n")


def test_a_job_stops_at_its_first_error_and_fails_the_run(tmp_path):
    script = 'job() { echo why >&2; (exit 3); echo on; }; alongside "on_idle_cores job" true; echo after'
    done = shell(script, tmp_path)
    assert done.returncode == 3
    assert done.stdout.endswith("why\n")


def test_a_failure_beside_a_job_ends_the_job_and_its_children(tmp_path):
    script = """
job() { flock lock sh -c 'touch started; sleep 50'; true; }
first() { until [ -e started ]; do sleep 0.01; done; (exit 4); echo on; }
alongside job first
"""
    start = time.monotonic()
    done = shell(script, tmp_path)
    assert (done.returncode, done.stdout) == (4, "")
    subprocess.run(["flock", tmp_path / "lock", "true"], check=True)
    assert time.monotonic() - start < 40


@pytest.mark.slow
def test_a_recipe_writes_only_in_its_folder_and_its_prefix(tmp_path):
    (tmp_path / "prefix").mkdir()
    script = 'DESTDIR=$PWD/prefix confined "$PWD/work" touch built ../prefix/installed ../astray'
    assert "Read-only file system" in shell(script, tmp_path).stderr
    made = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()}
    assert made == {"work/built", "prefix/installed"}


@pytest.mark.slow
@pytest.mark.parametrize("theirs", [b"source", b"changed"])
def test_a_source_that_the_mirror_dropped_comes_from_its_makers_if_unchanged(tmp_path, theirs):
    (tmp_path / "release.tar").write_bytes(theirs)
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        script = f"need_source pool/a.tar {hashlib.sha256(b'source').hexdigest()} {address}/release.tar"
        done = shell(script, tmp_path, STOKER_DEBIAN_MIRROR=address, STOKER_WHEEL_CACHE=str(tmp_path))
        server.shutdown()
    if theirs == b"source":
        assert (tmp_path / "sources/a.tar").read_bytes() == theirs
    else:
        assert "cannot get pool/a.tar" in done.stderr
        assert not (tmp_path / "sources/a.tar").exists()
