"""The `stoker` command, run as a user runs it."""

import contextlib
import json
import os
import pty
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import stoker as sk

HEIGHT, WIDTH, FRAMES, GAP = 96, 128, 80, 4
COMMAND = [sys.executable, "-m", "stoker"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    for number in range(3):
        pattern = f"testsrc2=size={WIDTH}x{HEIGHT},hue=h={100 * number},gblur=sigma=3"
        options = f"-v error -f lavfi -i {pattern} -frames:v {FRAMES} -pix_fmt yuv420p"
        subprocess.run(["ffmpeg", *options.split(), folder / f"{number}.mp4"], check=True)
    return folder


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.path.dirname(sk.__path__[0]))
    monkeypatch.chdir(tmp_path)


def stoker(*arguments):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=120)


def facts_of(*arguments):
    done = stoker(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def assert_fails(done, status, *words):
    assert (done.returncode, done.stdout) == (status, "")
    assert len(done.stderr.splitlines()) == 1, done.stderr
    for word in words:
        assert word in done.stderr


def write_pipeline(folder, fields, options="batch_size=2", preamble=""):
    with open("pipe.py", "w") as file:
        file.write(f"import stoker as sk\n{preamble}\n")
        file.write(f"def make():\n    return sk.Loader(sk.open({str(folder)!r}), {fields}, {options})\n")
    return "pipe.py:make"


def tiles(sheet, row, count, height, width):
    top = GAP + row * (height + GAP)
    lefts = [GAP + column * (width + GAP) for column in range(count)]
    return np.stack([sheet[top : top + height, left : left + width] for left in lefts])


def decoded_by_ffmpeg(path, filters="null", size=(HEIGHT, WIDTH)):
    options = f"-vf format=rgb24,{filters} -sws_flags accurate_rnd+full_chroma_int -f rawvideo -"
    pixels = subprocess.check_output(["ffmpeg", "-v", "error", "-i", path, *options.split()])
    return np.frombuffer(pixels, np.uint8).reshape(-1, *size, 3)


def psnr(ours, theirs):
    return 10 * np.log10(255**2 / max(np.mean((ours.astype(float) - theirs) ** 2), 1e-9))


def test_bench_reports_consistent_figures_across_epochs(folder):
    facts = facts_of("bench", folder, "--seconds", 0.5)
    assert (facts["rows"], facts["batch_size"], facts["busy_share"]) == (3, 8, None)
    assert facts["samples"] == 3 * facts["batches"] > 0
    assert facts["samples_per_second"] == pytest.approx(facts["samples"] / facts["seconds"])
    cores_used = facts["cpu_ms_per_sample"] / 1000 * facts["samples_per_second"]
    assert 0 < cores_used < os.cpu_count() * 1.1
    assert facts["first_batch_seconds"] > 0
    assert facts["peak_memory_bytes"] > 3 * 16 * 3 * 224 * 224 * 4


def test_bench_busy_follows_the_step_time(folder):
    slow_model = facts_of("bench", folder, "--seconds", 0.1, "--step-ms", 1500)
    fast_model = facts_of("bench", folder, "--seconds", 0.5, "--step-ms", 0.01)
    assert 0 < fast_model["busy_share"] < slow_model["busy_share"] <= 1


def test_bench_gives_the_verdict_of_the_part_with_the_model(folder):
    facts = facts_of("bench", folder, "--seconds", 0.6, "--step-ms", 1000)
    assert facts["verdict"] == facts["stats"]["verdict"] == "model"
    assert facts["report"].startswith("The loader keeps up")


def test_bench_prints_text_and_no_progress_into_a_pipe(folder):
    done = stoker("bench", folder, "--seconds", 0.2, "--step-ms", 20)
    assert (done.returncode, done.stderr) == (0, "")
    for label in ["samples a second", "CPU per sample", "first batch", "peak memory", "steps of 20 ms"]:
        assert label in done.stdout


def test_bench_says_when_it_has_timed_too_few_batches(folder):
    assert "only 1, so all this is rough" in stoker("bench", folder, "--seconds", 1e-9).stdout


def test_bench_shows_progress_on_a_terminal_and_stops_on_ctrl_c(folder):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    shown = b""
    with subprocess.Popen(
        [*COMMAND, "bench", folder, "--seconds", "60"], stderr=theirs, env=environment
    ) as job:
        os.close(theirs)
        while b" samples" not in shown:
            shown += os.read(ours, 1024)
        job.send_signal(signal.SIGINT)
        with contextlib.suppress(OSError):  # A closed terminal reads as an error.
            while chunk := os.read(ours, 1024):
                shown += chunk
    os.close(ours)
    assert job.returncode == 130
    assert shown.endswith(b"\r\x1b[K")
    assert b"Traceback" not in shown


def test_a_python_pipeline_may_print_parse_arguments_and_import_neighbours(folder, tmp_path):
    preamble = "import argparse, settings\nargparse.ArgumentParser().parse_args()\nprint('hello')"
    write_pipeline(folder, "{'v': sk.Video('path', sk.Clip(2))}", "batch_size=settings.SIZE", preamble)
    (tmp_path / "project").mkdir()
    (tmp_path / "project/settings.py").write_text("SIZE = 3")
    shutil.move("pipe.py", "project")
    assert facts_of("bench", "project/pipe.py:make", "--seconds", 0.1)["batch_size"] == 3


def test_the_command_needs_neither_torch_nor_pillow(folder):
    script = (
        "import sys; sys.modules.update(torch=None, PIL=None); from stoker.cli import main;"
        "sys.exit(main(['preview', sys.argv[1]]) or main(['bench', sys.argv[1], '--seconds', '0.1']))"
    )
    assert subprocess.run([sys.executable, "-c", script, folder]).returncode == 0


def test_preview_of_a_folder_shows_the_crops_and_flips_that_it_lists(folder):
    facts = facts_of("preview", folder)
    sheet = np.asarray(Image.open("preview.png"))
    assert sheet.shape == (facts["height"], facts["width"], 3) == (GAP + 3 * 228, GAP + 16 * 228, 3)
    assert sorted(clip["row"] for clip in facts["clips"]) == [0, 1, 2]
    for row, clip in enumerate(facts["clips"]):
        top, left, height, width = map(round, clip["box"])
        filters = f"crop={width}:{height}:{left}:{top},scale=224:224" + ",hflip" * clip["flipped"]
        expected = decoded_by_ffmpeg(clip["path"], filters, (224, 224))[clip["shown"]]
        assert psnr(tiles(sheet, row, 16, 224, 224), expected) > 36


@pytest.mark.parametrize(
    ("output", "framework"),
    [
        ("layout='THWC'", "numpy"),
        ("layout='CTHW', dtype='float32'", "numpy"),
        ("dtype='float16', mean=(0.6, 0.4, 0.2), std=(0.2, 0.3, 0.4)", "numpy"),
        ("layout='CTHW'", "torch"),
        ("dtype='bfloat16', mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5)", "torch"),
    ],
)
def test_preview_undoes_layout_and_normalisation(folder, output, framework):
    fields = f"{{'name': 'path', 'v': sk.Video('path', sk.Clip(3, stride=9, at='start'), {output})}}"
    pipeline = write_pipeline(folder, fields, f"batch_size=2, framework={framework!r}")
    assert stoker("preview", pipeline, "--output", "sheet.png").returncode == 0
    sheet = np.asarray(Image.open("sheet.png"))
    for row in range(3):
        expected = decoded_by_ffmpeg(folder / f"{row}.mp4")[[0, 9, 18]]
        assert psnr(tiles(sheet, row, 3, HEIGHT, WIDTH), expected) > 38


def test_preview_gives_each_video_field_a_row_and_thins_long_clips(folder):
    fields = "{'long': sk.Video('path', sk.Clip(80)), 'small': sk.Video('path', sk.Clip(2), [sk.Crop(32)])}"
    facts = facts_of("preview", write_pipeline(folder, fields), "--samples", 1)
    long, small = facts["clips"]
    assert (long["field"], small["field"]) == ("long", "small")
    assert (len(long["shown"]), long["shown"][0], long["shown"][-1]) == (31, 0, 79)
    assert Image.open("preview.png").size == (4096, HEIGHT + 32 + 3 * GAP)


def test_preview_points_out_padding(folder):
    pipeline = write_pipeline(folder, f"{{'v': sk.Video('path', sk.Clip({FRAMES + 3}))}}")
    assert facts_of("preview", pipeline, "--samples", 1)["clips"][0]["padded"] == 3
    assert f"frames 0 to {FRAMES - 1}, padded by 3" in stoker("preview", pipeline).stdout


def test_preview_lists_a_file_whose_name_is_not_utf8(folder):
    os.mkdir("videos")
    shutil.copy(folder / "0.mp4", b"videos/caf\xe9.mp4")
    done = stoker("preview", "videos")
    assert done.returncode == 0, done.stderr
    assert "videos/caf\\udce9.mp4" in done.stdout


@pytest.mark.parametrize("verb", ["bench", "preview"])
def test_bad_data_fails_in_one_line(verb, folder, tmp_path):
    assert_fails(stoker(verb, "nowhere"), 1, "nowhere")
    (tmp_path / "videos").mkdir()
    assert_fails(stoker(verb, "videos"), 1, "videos")
    (tmp_path / "videos/broken.mp4").write_text("not a video")
    assert_fails(stoker(verb, "videos"), 1, "broken.mp4", "stoker scan SOURCE --clean")
    no_full_batch = write_pipeline(
        folder, "{'v': sk.Video('path', sk.Clip(2))}", "batch_size=4, drop_last=True"
    )
    assert_fails(stoker(verb, no_full_batch), 1, "pipe.py")
    assert not (tmp_path / "preview.png").exists()


@pytest.mark.parametrize(
    ("source", "pipeline", "status", "message"),
    [
        ("", "other.py:make", 2, "other.py: no such file"),
        ("", "pipe.py", 2, "pipe.py:make_loader"),
        ("", "pipe.py:make", 2, "no function 'make'"),
        ("", "", 2, "PIPELINE is empty"),
        ("def make(size): pass", "pipe.py:make", 2, "'size'"),
        ("def make(): return [1]", "pipe.py:make", 2, "returned list"),
        ("def make():\n    return 1 / 0", "pipe.py:make", 1, "pipe.py:2: ZeroDivisionError"),
        ("import sys\nsys.exit(0)", "pipe.py:make", 1, "pipe.py:2: SystemExit"),
        ("def make(:", "pipe.py:make", 1, "SyntaxError"),
    ],
)
def test_a_bad_python_pipeline_fails_in_one_line(tmp_path, source, pipeline, status, message):
    (tmp_path / "pipe.py").write_text(source)
    assert_fails(stoker("bench", pipeline), status, message)


def test_preview_refuses_what_it_cannot_draw_or_write(folder, tmp_path):
    assert_fails(stoker("preview", folder, "--output", folder / "0.mp4"), 2, "must end in .png")
    assert_fails(stoker("preview", folder, "--output", "nowhere/a.png"), 2, "no folder nowhere")
    assert_fails(stoker("preview", folder, "--samples", 0), 2, "--samples")
    assert_fails(stoker("preview", write_pipeline(folder, "{'name': 'path'}")), 1, "no Video or Image field")
    (tmp_path / "taken.png").mkdir()
    assert_fails(stoker("preview", folder, "--output", "taken.png"), 2, "taken.png: is a folder")


def test_verbs_take_a_pipeline_file(folder, tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/videos").symlink_to(folder)
    text = (
        "version: 1\ndata: videos\nfields:\n  v: {type: Video, column: path, frames: {type: Uniform, n: 2}}\n"
    )
    (tmp_path / "project/train.YML").write_text(text + "batch_size: 3")
    assert facts_of("bench", "project/train.YML", "--seconds", 0.1)["batch_size"] == 3
    assert [clip["frames"] for clip in facts_of("preview", "project/train.YML")["clips"]] == [[0, 79]] * 3
    (tmp_path / "bad.yaml").write_text(text + "batchsize: 3")
    assert_fails(stoker("bench", "bad.yaml"), 1, "bad.yaml:5:", "'batch_size'")
    assert_fails(stoker("preview", "absent.yaml"), 2, "absent.yaml: no such file")
    assert json.loads(stoker("schema").stdout) == sk.pipeline_schema()


@pytest.mark.parametrize(
    "arguments",
    ["", "fly", "bench", "bench . --seconds 0", "bench . --step-ms nan", "bench . --step-ms soon"],
)
def test_wrong_usage_exits_with_2(arguments):
    done = stoker(*arguments.split())
    assert done.returncode == 2
    assert done.stderr.startswith("usage: stoker")


def test_bench_writes_a_page_that_agrees_with_its_figures(folder):
    facts = facts_of("bench", folder, "--seconds", 0.6, "--step-ms", 1, "--html", "bench.html")
    with open("bench.html", encoding="utf-8") as file:
        page = file.read()
    assert f"delivers {facts['samples_per_second']:,.1f} samples a second" in page
    assert "data:image/png" in page
    assert_fails(stoker("bench", folder, "--html", "nowhere/bench.html"), 2, "there is no folder")
