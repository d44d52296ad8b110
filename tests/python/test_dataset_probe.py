"""Dataset.probe, on videos whose properties the ffmpeg program was told."""

import math
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from PIL import Image

import stoker as sk


def encode(path, frames, fps, height, width):
    path.parent.mkdir(exist_ok=True)
    source = ["-f", "lavfi", "-i", f"testsrc=size={width}x{height}:rate={fps}"]
    subprocess.run(["ffmpeg", "-v", "error", *source, "-frames:v", str(frames), path], check=True)


@pytest.mark.parametrize("threads", [None, 1, 7])
def test_probe_describes_good_files_and_lists_bad_ones(tmp_path, threads):
    encode(tmp_path / "one/a.mp4", frames=12, fps=24, height=48, width=64)
    encode(tmp_path / "two/a.mp4", frames=30, fps=10, height=96, width=32)
    (tmp_path / "one/empty.mp4").touch()
    first = sk.open(
        {"path": ["a.mp4", "gone.mp4", "empty.mp4", "a.mp4"], "fps": [1] * 4}, root=tmp_path / "one"
    )
    data = sk.concat([first, sk.open(tmp_path / "two")]).probe(threads=threads)

    assert data.columns == ["path", "fps", "frames", "duration", "height", "width", "error"]
    assert data["frames"].tolist() == [12, 0, 0, 12, 30]
    assert data["fps"] == pytest.approx([24, math.nan, math.nan, 24, 10], nan_ok=True)
    assert data["duration"] == pytest.approx([0.5, math.nan, math.nan, 0.5, 3], nan_ok=True)
    assert (data["height"].tolist(), data["width"].tolist()) == ([48, 0, 0, 48, 96], [64, 0, 0, 64, 32])
    assert "no such file" in data["error"][1]
    assert "empty" in data["error"][2]
    good = data.filter(data["error"] == "")
    assert (len(good), good.locate(-1)) == (3, str(tmp_path / "two/a.mp4"))


def test_only_bad_files_are_listed_and_other_failures_rise():
    assert len(sk.open([]).probe()) == 0
    with pytest.raises(ValueError, match="numbers, not text"):
        sk.open({"start": [0.5] * 9}).probe("start", threads=3)
    with pytest.raises(ValueError, match="at least 1"):
        sk.open(["a.mp4"]).probe(threads=0)


def test_probe_describes_pictures_and_folders_of_frames(tmp_path):
    (tmp_path / "frames").mkdir()
    for n in range(3):
        Image.new("RGB", (8, 6)).save(tmp_path / f"frames/{n}.png")
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.new("RGB", (40, 24)).save(tmp_path / "turned.jpg", exif=turned)
    data = sk.open(["frames", "frames/1.png", "turned.jpg"], root=tmp_path).probe()
    assert [data[name].tolist() for name in ("frames", "height", "width")] == [
        [3, 1, 1],
        [6, 6, 40],
        [8, 8, 24],
    ]
    assert all(map(math.isnan, data["fps"]))


def test_probe_gives_the_duration_of_audio_unless_it_is_named_like_a_video(tmp_path):
    paths = [tmp_path / "a.wav", tmp_path / "a.mp4"]
    for path in paths:
        subprocess.run(["ffmpeg", "-v", "error", "-f", "lavfi", "-i", "sine=duration=1.5", path], check=True)
    probed = sk.open(paths).probe()
    assert (probed["duration"][0], probed["frames"][0], probed["error"][0]) == (1.5, 0, "")
    assert "audio only" in probed["error"][1]


def test_a_path_that_cannot_be_placed_does_not_spoil_the_others_of_its_list(tmp_path):
    encode(tmp_path / "a.mp4", frames=3, fps=10, height=32, width=32)
    data = sk.open({"path": [["a.mp4", r"C:\clips\gone.mp4"], ["a.mp4"]]}, root=tmp_path).probe()
    assert "Windows path" in data["error"][0]
    assert data["error"][1] == ""


def test_a_local_list_of_urls_is_probed_many_at_once():
    count, asked, all_asked = 32, set(), threading.Event()

    class AnswersOnceAllHaveAsked(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.add(self.path)
            if len(asked) == count:
                all_asked.set()
            self.send_error(404 if all_asked.wait(10) else 403)
            all_asked.set()  # One long wait is proof enough.

    class Server(ThreadingHTTPServer):
        request_queue_size = 4 * count

    with Server(("127.0.0.1", 0), AnswersOnceAllHaveAsked) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        data = sk.open([f"http://127.0.0.1:{server.server_port}/{n}.mp4" for n in range(count)]).probe()
        server.shutdown()
    assert set(data["error"].tolist()) == {"no such file (HTTP 404)"}
