"""check.py CLIPS: Stoker on a real GPU. It needs the wheel, torch, and the videos of make_clips.sh."""

import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import comparisons
import numpy as np
import torch
import torch.distributed.checkpoint as dcp
from comparisons import CROPS, NORMALISED, assert_same, epoch, videos

import stoker as sk
from stoker.torch_checkpoint import Reader, Writer

MIN_COPY_SHARE = 0.9
TIMED_SECONDS = 8


def training_clip(**options):
    ops = [sk.RandomResizedCrop(224, scale=(0.3, 1)), sk.Flip()]
    return sk.Video("path", sk.Clip(16, stride=4), ops, **NORMALISED, **options)


def check_reuse_under_a_busy_stream(clips, scratch):
    data = sk.open(videos(clips, "alike") * 40)
    for decoder in ("cpu", "nvdec"):
        fields = {"v": sk.Video("path", sk.Clip(4), CROPS, dtype="float32", decoder=decoder)}
        expected = [batch["v"] for batch in epoch(data, fields, "cuda")[0]]
        main, side = torch.cuda.Stream(), torch.cuda.Stream()
        read = []
        # Each stream reads a batch long after the host has dropped it.
        with (
            sk.Loader(data, fields, batch_size=3, framework="torch", device="cuda") as loader,
            torch.cuda.stream(main),
        ):
            for batch in loader:
                torch.cuda._sleep(20_000_000)
                on_main = batch["v"].clone()
                batch.record_stream(side)
                with torch.cuda.stream(side):
                    torch.cuda._sleep(40_000_000)
                    read.append((on_main, batch["v"].clone()))
        torch.cuda.synchronize()
        assert_same([[one.cpu() for one in pair] for pair in read], [[one, one] for one in expected])
    return f"{len(read)} batches for each decoder, each read late on two streams"


def check_beside_a_graph_capture(clips, scratch):
    fields = {"v": sk.Video("path", sk.Clip(4), CROPS, dtype="float32")}
    with sk.Loader(sk.open(videos(clips) * 20), fields, framework="torch", device="cuda") as loader:
        batches = iter(loader)
        batch = next(batches)
        static = batch["v"].clone()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph), ThreadPoolExecutor(1) as other_thread:
            doubled = static * 2
            del batch
            # A loader that nobody takes from would soon rest, and make no call to the driver.
            other_thread.submit(lambda: [len(next(batches)) for _ in range(50)]).result()
        static.copy_(next(batches)["v"])
        graph.replay()
        assert_same(doubled.cpu(), static.cpu() * 2)
    return "a graph that was captured while the loader worked replays"


def check_checkpoints_under_a_busy_stream(clips, scratch):
    weight = torch.zeros(4096, 4096, device="cuda")
    state, target = {"weight": weight, "columns": weight[:, 5:99]}, torch.empty_like(weight)
    savers = [
        lambda: sk.save_tensors(scratch / "m.safetensors", state).wait,
        lambda: dcp.async_save(state, storage_writer=Writer(scratch / "later")).result,
        lambda: dcp.save(state, storage_writer=Writer(scratch / "now")) and (lambda: None),
    ]
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for step, save in enumerate(savers, 1):
            torch.cuda._sleep(200_000_000)
            weight.fill_(step)
            wait = save()
            weight.fill_(-1)
            wait()
        assert all((array == 1).all() for array in sk.load_tensors(scratch / "m.safetensors").values())
        for step, name in ((2, "later"), (3, "now")):
            torch.cuda._sleep(200_000_000)
            target.fill_(-1)
            dcp.load({"weight": target}, storage_reader=Reader(scratch / name))
            assert (target == step).all()
    return "three ways to save each see the step before them and not the one after; a load comes last"


def plain_pinned_rate(size):
    host = torch.empty(size, dtype=torch.uint8, pin_memory=True)
    there = torch.empty(size, dtype=torch.uint8, device="cuda")
    seconds = []
    for _ in range(30):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        there.copy_(host, non_blocking=True)
        end.record()
        end.synchronize()
        seconds.append(start.elapsed_time(end) / 1000)
    return size / np.median(seconds)


def check_copy_bandwidth(clips, scratch):
    data = sk.open(videos(clips, "alike") * 200)
    fields = {"v": sk.Video("path", sk.Clip(16), [sk.Resize((224, 224))], dtype="float32")}
    with sk.Loader(data, fields, batch_size=16, framework="torch", device="cuda") as loader:
        size = max(batch["v"].numel() for batch in loader)
        own = loader.stats()["gpu"]["transfer_bytes_per_second"]
    plain = plain_pinned_rate(size)
    words = f"{own / 1e9:.1f} GB/s, {own / plain:.0%} of a plain pinned copy's {plain / 1e9:.1f} GB/s"
    assert own >= MIN_COPY_SHARE * plain, words
    return words


def timed(clips, field, step):
    """The loader's figures over some seconds of training, less the start."""
    data = sk.open([clips / "timing_720p.mp4"] * 100_000)
    # Samples of one batch would share the one file's decoding, which those of a real set cannot.
    with sk.Loader(data, {"v": field}, shuffle=True, framework="torch", device="cuda") as loader:
        batches, end = iter(loader), time.monotonic() + TIMED_SECONDS + 4
        while time.monotonic() < end:
            step(torch.cat([next(batches)["v"] for _ in range(8)]))
        torch.cuda.synchronize()
        return loader.stats(last=TIMED_SECONDS)


def check_clips_a_second(clips, scratch):
    rates = []
    for decoder in ("cpu", "nvdec"):
        stats = timed(clips, training_clip(dtype="float32", decoder=decoder), lambda batch: None)
        assert stats["gpu"]["nvdec_fallback_clips"] == 0, stats["gpu"]["nvdec_fallback_reason"]
        cpu = 1000 * stats["cpu_seconds_per_sample"]
        rates.append(f"{decoder} {stats['samples_per_second']:.0f} at {cpu:.0f} ms of CPU each")
    return f"720p training clips on {stats['threads']} threads: {', '.join(rates)}"


def check_busy_share_of_a_model(clips, scratch):
    """A video transformer of ViT-B's size, on tubelets of 2 x 16 x 16."""
    nn = torch.nn
    embed = nn.Conv3d(3, 768, (2, 16, 16), (2, 16, 16)).cuda()
    blocks = nn.Sequential(
        *(nn.TransformerEncoderLayer(768, 12, 3072, batch_first=True) for _ in range(12))
    ).cuda()
    optimizer = torch.optim.AdamW([*embed.parameters(), *blocks.parameters()], lr=1e-5)

    def step(batch):
        with torch.autocast("cuda", torch.float16):
            loss = blocks(embed(batch).flatten(2).transpose(1, 2)).float().square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    resident = torch.randn(8, 3, 16, 224, 224, device="cuda")
    for steps in (5, 20):  # The first round warms up.
        start = time.monotonic()
        for _ in range(steps):
            step(resident)
        torch.cuda.synchronize()
    ceiling = 8 * steps / (time.monotonic() - start)
    shares = []
    for decoder in ("cpu", "nvdec"):
        stats = timed(clips, training_clip(dtype="float32", layout="CTHW", decoder=decoder), step)
        busy = stats["gpu"]["utilization"]
        by_nvml = "unknown" if busy is None else f"{busy:.0%}"
        shares.append(f"{decoder} {stats['samples_per_second'] / ceiling:.0%} (NVML: {by_nvml})")
    return f"of {ceiling:.0f} clips a second from a batch that stays on the GPU: {', '.join(shares)}"


def main(clips):
    if not torch.cuda.is_available():
        sys.exit("gpu-check: torch finds no GPU")
    print(f"Stoker {sk.__version__}, torch {torch.__version__}, {torch.cuda.get_device_name()}")
    failures = 0
    for check in comparisons.CHECKS + [
        value for name, value in globals().items() if name.startswith("check_")
    ]:
        name = check.__name__.removeprefix("check_").replace("_", " ")
        try:
            with tempfile.TemporaryDirectory(dir=clips.parent) as scratch:
                print(f"ok      {name}: {check(clips, Path(scratch))}", flush=True)
        except Exception:
            failures += 1
            print(f"FAILED  {name}\n{traceback.format_exc(limit=-4)}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
