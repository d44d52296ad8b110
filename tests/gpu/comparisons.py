"""Every path to the GPU, held against the CPU's results: on a real GPU, and on the pretended one."""

import numpy as np
import torch

import stoker as sk

NORMALISED = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
CROPS = [sk.RandomResizedCrop((48, 56), scale=(0.3, 1)), sk.Flip()]
MIN_PSNR = 42


def videos(clips, prefix=""):
    return [path for path in sorted(clips.glob(f"{prefix}*")) if not path.name.startswith("timing")]


def on_host(values, device):
    if isinstance(values, dict):
        return {name: on_host(member, device) for name, member in values.items()}
    if isinstance(values, list | tuple):
        return [on_host(member, device) for member in values]
    if not isinstance(values, torch.Tensor):
        return values
    assert values.is_cuda == (device != "cpu"), f"a tensor is not on {device}"
    return values.cpu()


def epoch(data, fields, device, **options):
    """The batches, brought to the host, and the loader's figures for its GPU."""
    with sk.Loader(
        data, fields, framework="torch", device=device, **{"batch_size": 3, "timeout": 60, **options}
    ) as loader:
        return [on_host(batch, device) for batch in loader], loader.stats()["gpu"]


def assert_same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def same_as_on_cpu(data, fields, **options):
    got, figures = epoch(data, fields, "cuda", **options)
    assert_same(got, epoch(data, fields, "cpu", **options)[0])
    return figures


def check_floats_made_on_the_gpu(clips, scratch):
    paths = videos(clips)
    data = sk.open({"path": paths, "label": list(range(len(paths)))})
    for layout, dtype in [("TCHW", "float32"), ("THWC", "float16"), ("CTHW", "bfloat16"), ("TCHW", "uint8")]:
        scaling = {} if dtype == "uint8" else NORMALISED
        video = sk.Video("path", sk.Clip(4, stride=2), CROPS, layout=layout, dtype=dtype, copies=2, **scaling)
        same_as_on_cpu(data, {"video": video, "label": "label"})
    return "4 layouts and dtypes, with 8-bit and 10-bit sources in one batch, have the CPU's bytes"


def check_padding_lists_and_functions(clips, scratch):
    data = sk.open(videos(clips))
    uncropped = sk.Video("path", sk.Clip(2), dtype="float32", **NORMALISED)
    for collate in ("pad", "list"):
        same_as_on_cpu(data, {"video": uncropped}, collate=collate)
    zeros = sk.Video("path", sk.Clip(4, stride=10, pad="zeros"), CROPS, dtype="float16", **NORMALISED)
    jittered = sk.Video("path", sk.Clip(2), [*CROPS, sk.ColorJitter(brightness=0.3)], dtype="float32")
    fields = {"zeros": zeros, "jittered": jittered}
    same_as_on_cpu(data, fields)
    same_as_on_cpu(data, fields, map=lambda sample, ctx: {**sample, "zeros": -sample["zeros"], "row": 7})
    same_as_on_cpu(data, fields, collate=lambda samples: (torch.stack([s["zeros"] for s in samples]), 1))
    return "padding, lists, ColorJitter, map and a collate function have the CPU's bytes"


def psnr(a, b, peak):
    error = (a.double() - b.double()).square().mean().item()
    return 10 * np.log10(peak**2 / error) if error else np.inf


def nvdec_beside_cpu(paths, frames, ops, *, device="cuda", threads=None, **output):
    """The worst clip's PSNR, and the figures."""
    data = sk.open(list(paths))
    options = {"batch_size": 1, "threads": threads}
    got, figures = epoch(
        data, {"v": sk.Video("path", frames, ops, decoder="nvdec", **output)}, device, **options
    )
    expected, _ = epoch(data, {"v": sk.Video("path", frames, ops, **output)}, "cpu", **options)
    assert [batch["v"].shape for batch in got] == [batch["v"].shape for batch in expected]
    peak = 1 if "dtype" in output else 255
    scores = [psnr(a["v"], b["v"], peak) for a, b in zip(got, expected, strict=True)]
    assert min(scores) >= MIN_PSNR, f"{paths[int(np.argmin(scores))].name} is at {min(scores):.1f} dB"
    return min(scores), figures


def in_words(score):
    return "the CPU's bytes" if score == np.inf else f"{score:.1f} dB at worst"


def check_nvdec_on_each_codec(clips, scratch):
    on_card, on_cpu, worst = [], [], np.inf
    for path in videos(clips):
        whole, figures = nvdec_beside_cpu([path], sk.Uniform(8), ())
        cropped, _ = nvdec_beside_cpu([path] * 2, sk.Clip(3, stride=3), CROPS, dtype="float32")
        worst = min(worst, whole, cropped)
        (on_cpu if figures["nvdec_fallback_clips"] else on_card).append(path.stem)
        # Which of the others a card decodes depends on its age.
        if path.name.startswith(("alike", "h264", "cpu")):
            assert (path.stem in on_cpu) == path.name.startswith("cpu"), (path.name, figures)
    return f"{in_words(worst)}; NVDEC decoded {', '.join(on_card)}; the CPU {', '.join(on_cpu)}"


def check_one_decoder_on_alike_files(clips, scratch):
    alike = videos(clips, "alike")
    turns = [path for first in alike for second in alike for path in (first, second)]
    worst, figures = nvdec_beside_cpu(turns, sk.Clip(2, stride=3), (), threads=1)
    assert figures["nvdec_fallback_clips"] == 0, figures["nvdec_fallback_reason"]
    return f"{in_words(worst)}, over {len(turns)} turns among files that differ in crop, range and profile"


def check_nvdec_with_stages_and_to_the_host(clips, scratch):
    paths = videos(clips, "alike")[:2] + videos(clips, "cpu")
    jittered = [*CROPS, sk.ColorJitter(contrast=0.3)]
    scores = [
        nvdec_beside_cpu(paths, sk.Clip(2), jittered, dtype="float32")[0],
        nvdec_beside_cpu(paths, sk.Clip(4, stride=10, pad="zeros"), CROPS, device="cpu", layout="CTHW")[0],
    ]
    return in_words(min(scores))


def check_tensors(clips, scratch):
    random = np.random.default_rng(0)
    arrays = [random.standard_normal((3, 200_001), dtype=np.float32) for _ in range(4)]
    paths = [scratch / f"{number}.npy" for number in range(len(arrays))]
    for path, array in zip(paths, arrays, strict=True):
        np.save(path, array)
    got, figures = epoch(sk.open({"path": paths}), {"t": sk.Tensor("path")}, "cuda", batch_size=2)
    assert_same(torch.cat([batch["t"] for batch in got]), torch.from_numpy(np.stack(arrays)))
    return (
        f"{figures['cufile_bytes']:,} bytes through cuFile, {figures['staged_bytes']:,} through pinned memory"
    )


def weights():
    """Larger than one thread's share, and of sizes that leave the later ones unaligned."""
    sizes = {"wide": (3001, 3001), "odd": (7, 3), "scalar": (), "empty": (0, 2)}
    tensors = {name: torch.randn(shape) for name, shape in sizes.items()}
    return tensors | {"half": torch.randn(1001, 701).bfloat16(), "mask": torch.rand(13) > 0.5}


def check_loading_a_model(clips, scratch):
    expected = weights()
    sk.save_tensors(scratch / "model", expected, shard_size="1MB").wait()
    for slices in ({}, {"wide": np.s_[:, 1000:2000], "half": np.s_[100:900], "odd": 2}):
        loaded = sk.load_tensors(scratch / "model", slices=slices, device="cuda", framework="torch")
        for name, tensor in expected.items():
            assert loaded[name].is_cuda
            assert_same(loaded[name].cpu(), tensor[slices.get(name, ...)])
    return f"{len(expected)} tensors from shards, whole and in slices"


def check_saving_a_model(clips, scratch):
    expected = weights()
    sk.save_tensors(scratch / "first.safetensors", expected).wait()
    tensors = sk.load_tensors(scratch / "first.safetensors", device="cuda", framework="torch")
    tensors["half"] = expected["half"]
    saving = sk.save_tensors(scratch / "second.safetensors", tensors)
    tensors["wide"].zero_()
    saving.wait()
    assert (scratch / "second.safetensors").read_bytes() == (scratch / "first.safetensors").read_bytes()
    return "the GPU's tensors, with one of the host's among them, give the file that the host's give"


CHECKS = [value for name, value in list(globals().items()) if name.startswith("check_")]
