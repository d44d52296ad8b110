"""Loaders on the pretended GPU; see gpu.py."""

import gc
import multiprocessing
import os
import re
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from videos import ffmpeg

import stoker as sk
from stoker import cli

GPU_CHECK = Path(__file__).parents[1] / "gpu"
sys.path.insert(0, str(GPU_CHECK))
import comparisons  # noqa: E402
from comparisons import CROPS, NORMALISED, assert_same, epoch, same_as_on_cpu, videos  # noqa: E402

pytestmark = pytest.mark.usefixtures("gpu")
FLOATS = sk.Video("path", sk.Clip(4), CROPS, dtype="float32", **NORMALISED)
ON_CARD = sk.Video("path", sk.Clip(4), CROPS, dtype="float32", decoder="nvdec", **NORMALISED)
CLIP_LEVELS = 4 * 3 * 48 * 56
PIPELINE = """
version: 1
data: rows.csv
fields:
  v:
    type: Video
    column: path
    frames: {type: Clip, n: 2}
    ops: [{type: Crop, size: 32}]
    dtype: float32
    decoder: nvdec
framework: torch
device: cuda
"""


@pytest.fixture(scope="module")
def made_clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu") / "clips"
    subprocess.run([GPU_CHECK / "make_clips.sh", folder, "--no-timing"], check=True)
    return {"folder": folder, "learnt": False}


@pytest.fixture
def clips(made_clips, gpu):
    if not made_clips["learnt"]:
        gpu.learn(*videos(made_clips["folder"]))
        made_clips["learnt"] = True
    return made_clips["folder"]


def cuda_loader(data, fields, **options):
    return sk.Loader(data, fields, **{"framework": "torch", "device": "cuda", "timeout": 60, **options})


@pytest.mark.parametrize("check", comparisons.CHECKS, ids=lambda check: check.__name__)
def test_the_comparisons_for_a_real_gpu(check, clips, tmp_path, monkeypatch):
    monkeypatch.setattr(comparisons, "MIN_PSNR", np.inf)
    words = check(clips, tmp_path)
    if check is comparisons.check_nvdec_on_each_codec:
        assert words.endswith("the CPU cpu_mpeg4, cpu_tiny")


def test_floats_cross_as_bytes_and_nvdecs_pixels_not_at_all(gpu, clips):
    data = sk.open(videos(clips, "alike") * 4)
    before = gpu.count("bytes_to_device")
    _, figures = epoch(data, {"v": FLOATS}, "cuda", batch_size=2)
    sent = gpu.count("bytes_to_device") - before
    assert figures["transfer_bytes"] == sent
    assert 20 * CLIP_LEVELS <= sent <= 24 * CLIP_LEVELS  # With two batches of the next epoch.

    before = gpu.count("bytes_to_host")
    _, figures = epoch(data, {"v": ON_CARD}, "cuda", batch_size=2)
    assert (figures["transfer_bytes"], gpu.count("bytes_to_host") - before) == (0, 0)
    assert figures["nvdec_clips"] >= 20


def decoders_made_for(paths, gpu):
    before = gpu.count("decoders_made")
    score, figures = comparisons.nvdec_beside_cpu(paths, sk.Clip(2), (), threads=1)
    assert (score, figures["nvdec_fallback_clips"]) == (np.inf, 0)
    return gpu.count("decoders_made") - before


def test_decoders_are_reused(gpu, clips):
    assert decoders_made_for([clips / name for name in ("hevc.mp4", "vp9.webm", "av1.mp4")] * 4, gpu) == 3


def test_one_h264_decoder_serves_all_alike_files(gpu, clips):
    alike, tagged = videos(clips, "alike"), clips / "h264_709.mp4"
    made = [decoders_made_for(alike * 3, gpu), decoders_made_for([tagged, alike[0]] * 3, gpu)]
    # FFmpeg 5.1 makes a new one after each flush. test_wheel.py runs this against the wheel's own.
    assert made == [1, 2] or (made[0] >= 15 and "STOKER_TESTS_WHEEL" not in os.environ)


@pytest.mark.parametrize("kind", ["ok", "bad"])
def test_nvdec_reads_the_hard_cases_as_the_cpu_does(gpu, kind, request):
    on_card = 0
    for path in sorted(request.getfixturevalue(kind).iterdir()):
        gpu.learn(path)
        results = []
        for decoder in ("cpu", "nvdec"):
            fields = {"v": sk.Video("path", sk.Uniform(3), [sk.Resize((40, 40))], decoder=decoder)}
            with sk.Loader(sk.open([path]), fields, framework="torch", threads=1, on_error="skip") as loader:
                results.append((next(iter(loader))["v"], [error.reason for error in loader.errors]))
                figures = loader.stats()["gpu"]
        (expected, refused), (got, errors) = results
        # The card does not say that it had to conceal errors.
        if errors != refused and kind == "bad" and figures["nvdec_clips"]:
            continue
        assert errors == refused, path.name
        assert torch.equal(got, expected), path.name
        on_card += figures["nvdec_clips"] > 0
    assert kind == "bad" or on_card >= 20


def made(path, *options, size="208x160"):
    ffmpeg("-f", "lavfi", "-i", f"testsrc=s={size}", "-frames:v", 6, "-pix_fmt", "yuv420p", *options, path)
    return path


def grey_in_band(folder):
    """Only the packets have its sequence parameter set."""
    path = made(folder / "a.mp4", "-pix_fmt", "gray", "-x264-params", "repeat-headers=1")
    content = bytearray(path.read_bytes())
    content[content.rindex(b"avcC") + 12] = 0x6C  # From a sequence parameter set into filler.
    path.write_bytes(content)
    return path


def with_film_grain(folder):
    # A message of type 19: frequency filtering of the luma, with a strength of 100 at every intensity.
    bits = "0" + "00" + "0" + "00" + "0010" + "100" + "0" * 8 + "000" + "0" * 8 + "1" * 8
    bits += "000000011001000" + "010" + "1"
    payload = int(bits.ljust(64, "0"), 2).to_bytes(8, "big")
    message = b"\0\0\1\x06\x13\x08" + payload + b"\x80"
    bare = made(folder / "a.h264", "-bf", 0)
    bare.write_bytes(re.sub(b"\0\0\1[\x65\x41]", lambda start: message + start[0], bare.read_bytes()))
    ffmpeg("-i", bare, "-c", "copy", folder / "a.mp4")
    return folder / "a.mp4"


def av1_that_shrinks(folder):
    scaling = "resize-mode=1:resize-denom=12:resize-kf-denom=8:lp=1"
    return made(
        folder / "a.mp4", "-c:v", "libsvtav1", "-preset", 12, "-svtav1-params", scaling, size="384x288"
    )


def vp9_that_shrinks_and_grows_between_keys(folder):
    large, small = (
        made(folder / f"{size}.mp4", "-c:v", "libvpx-vp9", size=size) for size in ("208x160", "128x128")
    )
    (parts := folder / "parts.txt").write_text("".join(f"file {one.name}\n" for one in (large, small, large)))
    ffmpeg("-f", "concat", "-i", parts, "-c", "copy", path := folder / "a.mp4")
    content = bytearray(path.read_bytes())
    content[content.rindex(b"stss") + 11] = 1  # The count of keys.
    path.write_bytes(content)
    return path


MISREAD_BY_A_CARD = {
    "grey": (lambda folder: made(folder / "a.mp4", "-pix_fmt", "gray"), "grey"),
    "grey, in a transport stream": (
        lambda folder: made(folder / "a.ts", "-c:v", "h264", "-pix_fmt", "gray"),
        "grey",
    ),
    "grey, in band": (grey_in_band, "grey"),
    "lossless": (lambda folder: made(folder / "a.mp4", "-qp", 0), "lossless"),
    "interlaced": (lambda folder: made(folder / "a.mkv", "-flags", "+ildct", "-top", 1), "interlaced"),
    "odd": (lambda folder: made(folder / "a.webm", size="208x161"), "odd"),
    "film grain": (with_film_grain, "film grain"),
    "AV1": (av1_that_shrinks, "size of its first"),
    "VP9": (vp9_that_shrinks_and_grows_between_keys, "size of its first"),
}


@pytest.mark.parametrize("case", MISREAD_BY_A_CARD)
def test_what_a_card_would_misread_goes_to_the_cpu(gpu, case, tmp_path):
    make, cause = MISREAD_BY_A_CARD[case]
    gpu.learn(path := make(tmp_path))
    before = gpu.count("decoders_made")
    score, figures = comparisons.nvdec_beside_cpu([path], sk.At([len(sk.VideoReader(path)) - 1]), ())
    assert (score, figures["nvdec_clips"]) == (np.inf, 0)
    assert cause in figures["nvdec_fallback_reason"]
    assert gpu.count("decoders_made") == before or case in ("film grain", "AV1", "VP9")


def test_a_pack_with_streams_decodes_on_the_card(gpu, clips, tmp_path):
    sk.pack(sk.open([clips / "alike_plain.mp4"]), tmp_path / "pack", stride=2)
    data = sk.open(tmp_path / "pack")
    got, figures = epoch(data, {"v": ON_CARD}, "cuda")
    assert_same(got, epoch(data, {"v": FLOATS}, "cpu")[0])
    # The pretended card has not seen these packets, and so refuses them one step short of decoding.
    assert "cuvidDecodePicture" in figures["nvdec_fallback_reason"]


@pytest.mark.parametrize("field", [FLOATS, ON_CARD], ids=["cpu", "nvdec"])
@pytest.mark.parametrize("policy", ["skip", "replace"])
def test_failed_samples_leave_no_gap(clips, tmp_path, field, policy):
    (broken := tmp_path / "broken.mp4").write_bytes(b"no video")
    good = videos(clips, "alike")
    data = sk.open(
        [good[0], broken, good[1], broken, broken, broken, broken, good[2], clips / "cpu_tiny.mp4"]
    )
    options = {"on_error": policy, "max_errors": 1}
    got, _ = epoch(data, {"v": field}, "cuda", **options)
    assert_same(got, epoch(data, {"v": FLOATS}, "cpu", **options)[0])


def test_a_deep_frame_after_a_shallow_first_keeps_its_precision(tmp_path):
    (folder := tmp_path / "frames").mkdir()
    Image.fromarray(np.full((20, 20), 9, np.uint8)).save(folder / "1.png")
    Image.fromarray(np.arange(400, dtype=np.uint16).reshape(20, 20)).save(folder / "2.png")
    field = sk.Video("path", sk.At([0, 1]), dtype="float32")
    same_as_on_cpu(sk.open({"path": [folder] * 2}), {"v": field})
    assert len(np.unique(field.read(folder)[1])) > 100


def test_every_kind_of_value_arrives(clips, tmp_path):
    ffmpeg("-f", "lavfi", "-i", "sine=d=0.2", sound := tmp_path / "sound.wav")
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (30, 40, 3), np.uint8)).save(
        still := tmp_path / "a.png"
    )
    np.savez_compressed(packed := tmp_path / "a.npz", x=np.arange(6).reshape(2, 3))
    good = videos(clips, "alike")
    columns = {
        "sound": [sound] * 2,
        "still": [still] * 2,
        "packed": [packed] * 2,
        "path": [good[:2], good[2:3]],
    }
    data = sk.open({**columns, "n": [1, 2], "x": [0.5, 1.5], "list": [[1], [2, 3]]})
    fields = {
        "sound": sk.Audio("sound"),
        "still": sk.Image("still", dtype="float16", layout="HWC"),
        "packed": sk.Tensor("packed"),
        "several": FLOATS,
        **{name: name for name in ("n", "x", "list")},
    }
    for collate in ({"list": "list"}, "pad", {"list": "pad", "sound": lambda cells: torch.cat(cells) > 0}):
        same_as_on_cpu(data, fields, collate=collate)
    batch = next(iter(cuda_loader(data, {"text": "sound", "v": FLOATS})))
    assert batch["text"] == [str(sound)] and isinstance(batch.info["v"].frames[0][0], np.ndarray)


def test_an_untouched_field_is_sent_ahead_in_spite_of_map(gpu, clips):
    data = sk.open(videos(clips, "alike")[:4])
    figures = same_as_on_cpu(data, {"v": FLOATS}, batch_size=2, map=lambda sample: {**sample, "n": 1})
    assert figures["transfer_bytes"] >= 4 * 4 * CLIP_LEVELS


def test_record_stream_keeps_a_dropped_batch_for_another_stream(gpu, clips):
    data = sk.open(videos(clips, "alike") * 3)
    side, read = gpu.new_stream(), []
    for batch in cuda_loader(data, {"v": FLOATS}):
        batch["v"] = batch["v"][0, 1:]
        batch.record_stream(side)
        read.append(gpu.read_later(side, batch["v"]))
    gpu.run(side)
    assert_same(read, [batch["v"][0, 1:] for batch in epoch(data, {"v": FLOATS}, "cpu", batch_size=1)[0]])
    with pytest.raises(TypeError, match="stream must be"):
        batch.record_stream("side")
    side.device_index = 1
    with pytest.raises(ValueError, match="the stream is on cuda:1, the batch on cuda:0"):
        batch.record_stream(side)


def test_device_memory_is_bounded_reported_and_given_back(gpu, clips):
    def wait_for_none():
        gc.collect()
        deadline = time.monotonic() + 30
        while gpu.count("device_bytes") and time.monotonic() < deadline:
            time.sleep(0.05)
        assert gpu.count("device_bytes") == 0

    wait_for_none()
    with cuda_loader(
        sk.open(videos(clips, "alike") * 20), {"v": FLOATS}, device="cuda:1", memory=1
    ) as loader:
        assert {batch["v"].get_device() for batch in loader} == {1}
        figures = loader.stats()["gpu"]
        assert (loader.device, figures["device"], figures["name"]) == ("cuda:1", "cuda:1", "Pretended GPU")
    # Two ahead and the caller's two, each with its levels for a while, and two that the model may still read.
    assert 4 * CLIP_LEVELS <= figures["peak_memory_bytes"] <= 8 * 5 * CLIP_LEVELS
    del loader
    wait_for_none()


def test_a_full_gpu_is_an_error_that_loses_no_batch(gpu, clips):
    data = sk.open(videos(clips, "alike"))
    batches = iter(cuda_loader(data, {"v": FLOATS}, on_error="skip"))
    gpu.set("memory_bytes", 0)
    with pytest.raises(sk.DeviceError, match="cuda:0 is out of memory"):
        next(batches)
    gpu.set("memory_bytes", 4 << 30)
    assert_same([{"v": b["v"].cpu()} for b in batches], epoch(data, {"v": FLOATS}, "cpu", batch_size=1)[0])


def test_a_batch_that_cannot_be_stacked_fails_in_its_turn(clips):
    plain, cropped = clips / "alike_plain.mp4", clips / "alike_cropped.mp4"
    data = sk.open([plain, plain, plain, cropped, cropped, cropped])
    batches = iter(cuda_loader(data, {"v": sk.Video("path", sk.Clip(1), dtype="float32")}, batch_size=2))
    assert next(batches).info.rows.tolist() == [0, 1]
    with pytest.raises(ValueError, match="different shapes"):
        next(batches)
    assert next(batches).info.rows.tolist() == [4, 5]


def test_resuming_skips_nothing_that_was_sent_ahead(clips):
    data = sk.open(videos(clips, "alike") * 2)
    first = cuda_loader(data, {"v": FLOATS}, shuffle=True)
    next(iter(first))
    first.load_state_dict(first.state_dict())
    expected = epoch(data, {"v": FLOATS}, "cpu", batch_size=1, shuffle=True)[0]
    assert_same([{"v": batch["v"].cpu()} for batch in first], expected[1:])


def test_a_slow_link_is_the_verdict_and_the_report_tells_of_the_gpu(gpu, clips):
    field = sk.Video("path", sk.At([0]), dtype="float32")
    gpu.set("bytes_per_second", rate := 208 * 160 * 3 * 4)
    with cuda_loader(sk.open([clips / "alike_plain.mp4"] * 8), {"v": field}) as loader:
        assert len(list(loader)) == 8
        stats, report = loader.stats(), loader.report()
    assert stats["verdict"] == "transfer" and loader.advice() == []
    assert stats["gpu"]["utilization"] == pytest.approx(0.87)
    assert rate / 2 < stats["gpu"]["transfer_bytes_per_second"] <= rate * 1.001
    assert "The limit is the copy to the device" in report
    assert "cuda:0 (Pretended GPU) was busy 87% of the time" in report


def test_the_report_says_which_way_clips_and_tensors_took(gpu, clips, tmp_path):
    np.save(large := tmp_path / "large.npy", np.ones(1 << 19, np.float32))
    np.save(small := tmp_path / "small.npy", np.ones(5))
    data = sk.open(
        {"path": [clips / "alike_plain.mp4", clips / "cpu_mpeg4.mp4"] * 2, "t": [large, small] * 2}
    )
    with (
        cuda_loader(data, {"v": ON_CARD, "t": sk.Tensor("t")}) as loader,
        sk.serve_metrics(loader, port=0) as server,
    ):
        assert [batch["t"].sum().item() for batch in loader] == [1 << 19, 5] * 2
        report = loader.report()
        with urllib.request.urlopen(f"http://127.0.0.1:{server.port}/metrics") as reply:
            metrics = reply.read().decode()
    assert "cpu_mpeg4.mp4: its codec is mpeg4" in report
    assert "MB through cuFile and" in report and "through pinned host memory" in report
    assert "stoker_loader_gpu_nvdec_fallback_clips_total{" in metrics


@pytest.mark.parametrize(
    ("verb", "options", "words"),
    [
        ("bench", ["--seconds", "0.3", "--html", "bench.html"], "NVDEC decoded"),
        ("check", ["--step-ms", "50", "--seconds", "0.3"], "float32"),
        ("preview", [], ".png"),
    ],
)
def test_the_commands_take_a_pipeline_for_the_gpu(clips, tmp_path, monkeypatch, capsys, verb, options, words):
    monkeypatch.chdir(tmp_path)
    Path("rows.csv").write_text("path\n" + "".join(f"{path}\n" for path in videos(clips, "alike")))
    Path("gpu.yaml").write_text(PIPELINE)
    cli.main([verb, "gpu.yaml", *options])
    printed = capsys.readouterr()
    assert words in printed.out and not printed.err, printed


def test_nvdec_serves_single_files_and_changes_no_fingerprint(clips):
    path = clips / "hevc_10_bits.mp4"
    np.testing.assert_array_equal(ON_CARD.read(path, seed=1), FLOATS.read(path, seed=1))
    assert sk.fingerprint({"v": ON_CARD}) == sk.fingerprint({"v": FLOATS})


def test_a_forked_child_is_told_to_spawn(clips):
    samples = sk.Samples(sk.open([clips / "alike_plain.mp4"]), {"v": ON_CARD})
    assert samples[0]["v"].shape == (4, 3, 48, 56)

    def use():
        with pytest.raises(sk.DeviceError, match="'spawn'"):
            samples[0]

    child = multiprocessing.get_context("fork").Process(target=use)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_gpu_that_is_not_there():
    with pytest.raises(sk.DeviceError, match="there is no GPU cuda:2; the driver sees 2"):
        cuda_loader(sk.open({"n": [1]}), {"n": "n"}, device=torch.device("cuda", 2))


def test_an_empty_tensor_is_handed_over_only_once_it_is_allocated(gpu):
    for _ in range(50):
        assert torch.empty(0, 3, device="cuda:0").shape == (0, 3)
    assert not gpu.complaints()
