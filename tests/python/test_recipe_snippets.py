"""The code in docs/recipes.md, run as it stands there."""

import re
from pathlib import Path

import numpy as np
import PIL.Image
import safetensors.torch
import torch
from videos import ffmpeg

import stoker as sk

PAGE = Path(__file__).parents[2] / "docs" / "recipes.md"


def run_snippet(heading, data=None):
    names = {"np": np, "sk": sk, "data": data}
    exec(re.search(rf"^## {heading}$.*?```python\n(.*?)```", PAGE.read_text(), re.M | re.S)[1], names)
    return names


def test_slowfast(numbered, tmp_path):
    names = run_snippet("SlowFast", sk.open({"path": numbered[:2] * 20, "label": range(40)}))
    shapes = {(len(batch["video"]), batch["video"].shape[-1]) for batch in names["loader"]}
    assert shapes >= {(8, 112), (4, 158), (2, 224)}
    ffmpeg("-stream_loop", 2, "-i", numbered[0], "-c", "copy", longer := tmp_path / "longer.mp4")
    (batch,) = sk.Loader(sk.open([longer]), {"v": names["views"]})
    span = 64 * 25 / 30
    expected = [[int(clip / 10 * (120 - span) + k * (span - 1) / 7) for k in range(8)] for clip in range(10)]
    assert batch["v"].shape == (1, 30, 8, 3, 256, 256) and batch.info["v"].frames[0, ::3].tolist() == expected


def test_mmaction2(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "rawframes" / "push left"
    folder.mkdir(parents=True)
    for frame in range(5):
        halves = np.uint8([[40 * frame, 255]]).repeat(32, 0).repeat(16, 1)
        PIL.Image.fromarray(halves).save(folder / f"img_{frame + 1:05}.jpg")
        PIL.Image.new("L", (32, 32), 128).save(folder / f"flow_x_{frame + 1:05}.jpg")
    (folder.parent / "train.txt").write_text("push left 5 86\n" * 8)
    names = run_snippet("mmaction2")
    (batch,) = names["loader"]
    left, right = batch["video"][..., 0, 0, 0], batch["video"][..., 0, 0, -1]
    assert (np.rint(np.minimum(left, right) / 40) == [0, 1, 2, 3, 4, 0, 1, 2]).all()
    assert np.array_equal(batch["label"], 86 + (left > right)[:, 0]) and len(set(batch["label"])) == 2
    assert names["views"].read(folder).shape == (10, 8, 3, 224, 224)


def test_diffusion_pipe(numbered, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ffmpeg("-stream_loop", 1, "-i", numbered[0], "-c", "copy", "control.mp4")
    ffmpeg(
        "-i",
        "control.mp4",
        "-f",
        "lavfi",
        "-i",
        "aevalsrc=t/4:d=4",
        "-c:v",
        "copy",
        "-c:a",
        "pcm_f32le",
        "a.mov",
    )
    Path("cache").mkdir()
    latents = torch.randn(2, 4, 5, 3, 3).bfloat16()
    for i in range(2):
        safetensors.torch.save_file(
            {"latents": latents[i], "prompt": torch.ones(i + 1, 2)}, f"cache/{i}.safetensors"
        )
    names = run_snippet("diffusion-pipe", sk.open({"path": ["a.mov"], "control": ["control.mp4"]}))
    for first, batch in zip([0, 27, 54], names["loader"], strict=True):
        assert batch.info["video"].frames[0].tolist() == [first + k * 25 // 16 for k in range(17)]
        assert np.array_equal(batch["control"], batch["video"])
        # The sound is a ramp that tells the time.
        assert np.allclose(
            4 * batch["audio"][0, 0, 100:], first / 25 + np.arange(100, 17000) / 16000, atol=1e-3
        )
    (batch,) = names["cached"]
    assert torch.equal(batch["latents"], latents) and batch["prompt"][..., 0].tolist() == [[1, 0], [1, 1]]


def test_video2dataset(numbered):
    (batch,) = run_snippet("video2dataset", sk.open({"mp4": [numbered[0].read_bytes()], "txt": ["a"]}))[
        "loader"
    ]
    clip, info = batch["video"][0], batch.info["video"]
    assert (clip.shape, clip.dtype) == ((16, 224, 224, 3), np.float16)
    assert info.frames[0].tolist() == [*range(0, 40, 4), *[-1] * 6]
    assert info.padded[0].tolist() == [not frame.any() for frame in clip] == [False] * 10 + [True] * 6
