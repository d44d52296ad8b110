"""What the tests of installed copies share."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run(*command, status=0, **options):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout if status == 0 else done.stderr


def outside_the_checkout(**variables):
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables


def new_environment(folder, *requirements, python=sys.executable, **variables):
    """Installs into a new virtual environment, and returns its Python."""
    run(python, "-m", "venv", folder, env=outside_the_checkout())
    run(folder / "bin/pip", "install", *requirements, env=outside_the_checkout(**variables))
    return folder / "bin/python"


def conda_prefix(name, *packages):
    """A folder with these packages of conda-forge, which are installed at the first call."""
    prefix = (ROOT / "build" / name).resolve()
    if not (prefix / "conda-meta").exists():
        script = 'root=$0; . "$root/scripts/setup.sh"; conda_create "$@"'
        run("bash", "-ec", script, ROOT, prefix, *packages)
    return prefix


def conda_ffmpeg(version):
    return conda_prefix(f"ffmpeg-{version}", f"ffmpeg={version}.*=gpl*", "fmt>=11")


def assert_tests_pass(python, *selection, **variables):
    run(python, "-m", "pip", "install", "pytest", "botocore", env=outside_the_checkout())
    run(python, "-m", "pytest", "-q", *selection, cwd=ROOT, env=outside_the_checkout(**variables))


def assert_frame_tests_pass(python, ffmpeg_prefix):
    """The judge is the ffmpeg program of that prefix, since versions differ on a few edit lists and crops."""
    maker = run("sh", "-c", "command -v ffmpeg").strip()
    path = f"{ffmpeg_prefix}/bin:{os.environ['PATH']}"
    assert_tests_pass(python, "tests/python/test_frames.py", PATH=path, FFMPEG=maker)
