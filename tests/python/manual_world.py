"""The files, buckets and names that the manual's samples take for granted."""

import csv
import itertools
import json
import os
import re
import shutil

import deltalake
import numpy as np
import PIL.Image
import pyarrow
import safetensors.numpy
import torch
from shards import write_tar
from videos import ffmpeg

import stoker as sk

# The manual's absolute paths lie in these, which a test moves into its own folder.
_ROOT_FOLDERS = re.compile(r"(?:(?<=[\s\"'=])|(?<=volume://))/(?=(?:data|mnt|nvme|runs)\b)")
_PIPELINE = """\
version: 1
data: kinetics/train.csv
fields:
  video: {type: Video, column: path, frames: {type: Clip, n: 16, stride: 4}, ops: [{type: RandomResizedCrop, size: 224}]}
  label: label
batch_size: 2
"""  # noqa: E501
CLASSES = ("cat", "dog", "owl")


def _write_videos(folder):
    """Ten that differ and move, with sound, of 70 frames. The first is large enough for any filter."""
    outputs = []
    for n in range(10):
        look = f"hue=h={36 * n},scroll=h=0.0{n % 5 + 1}:v=0.0{n // 5 + 1},scale={'64:48' if n else '256:224'}"
        outputs += [
            "-vf",
            look,
            "-t",
            2.8,
            "-preset",
            "ultrafast",
            "-g",
            12,
            "-threads",
            1,
            folder / f"{n}.mp4",
        ]
    ffmpeg("-f", "lavfi", "-i", "testsrc2=s=128x96:r=25", "-f", "lavfi", "-i", "sine=r=8000", *outputs)
    return [folder / f"{n}.mp4" for n in range(10)]


def _copy(source, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, path)


def _write_csv(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def _row(n, path):
    return {
        **dict.fromkeys(("path", "depth", "mask", "left", "right"), path),
        **{"label": n % 3, "class": CLASSES[n % 3], "split": "train", "caption": "to the left" + "!" * n},
        **{"frames": 17, "height": 240, "side": 256, "score": 0.9},
        **{"start": 0.2, "from": 0.2, "to": 2, "time": 0.4, "timestamp": 0.4},
    }


def write_files(folder, scratch):
    videos = _write_videos(scratch)
    paths = [f"{'train' if n < 7 else 'val'}/{CLASSES[n % 3]}/{n}.mp4" for n in range(10)]
    rows = [_row(n, path) for n, path in enumerate(paths)]
    for place in ("kinetics", "clips", "data/kinetics", "data/k400", "mnt/videos"):
        for video, path in zip(videos, paths, strict=True):
            _copy(video, folder / place / path)
        _write_csv(folder / place / "train.csv", rows[:7])
    _write_csv(folder / "lists/train.csv", rows[:7])
    for name, part in {"clips.csv": rows, "train.csv": rows[:7], "val.csv": rows[7:]}.items():
        _write_csv(folder / name, [{"path": f"clips/{row['path']}", "label": row["label"]} for row in part])
    (folder / "extra").mkdir()
    (folder / "extra/list.txt").write_text(f"{paths[7]} 1\n")
    for name in ("clip.mp4", "upload.mp4"):
        _copy(videos[1], folder / name)

    rng = np.random.default_rng(0)
    PIL.Image.fromarray(rng.integers(256, size=(48, 64, 3), dtype=np.uint8)).save(folder / "photo.jpg")
    (folder / "latents").mkdir()
    for name in CLASSES:
        _copy(folder / "photo.jpg", folder / f"imagenet/train/{name}/0.jpg")
        np.savez(folder / f"latents/{name}.npz", latent=rng.random((4, 3)), mask=np.ones(4, bool))

    for name in ("runs", "nvme"):
        (folder / name).mkdir()
    (folder / "train.yaml").write_text(_PIPELINE)
    (folder / "model.py").write_text("def step(batch):\n    batch['video'].sum()\n")


def _model():
    names = ("up_proj", "down_proj")
    return torch.nn.ModuleDict({name: torch.nn.Linear(4, 4, bias=False) for name in names})


def fill_buckets(s3, folder, scratch):
    for bucket in ("bucket", "clips", "models", "open-data", "packs", "runs"):
        s3.client.create_bucket(Bucket=bucket)
    everyone = {"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject", "s3:ListBucket"]}
    everyone["Resource"] = ["arn:aws:s3:::open-data", "arn:aws:s3:::open-data/*"]
    policy = {"Version": "2012-10-17", "Statement": [everyone]}
    s3.client.put_bucket_policy(Bucket="open-data", Policy=json.dumps(policy))

    s3.upload(folder / "clips", "s3://clips")
    s3.put("s3://bucket/train.csv", b"path,label\ns3://clips/val/1.mp4,0\n")
    video = (folder / "clip.mp4").read_bytes()
    for url in ("clips/val/1.mp4", "open-data/talk.mp4", "open-data/set/1.mp4", "bucket/lake/clips/1.mp4"):
        s3.put(f"s3://{url}", video)
    shard = scratch / "shard.tar"
    for n in range(4):
        write_tar(shard, {f"{n}.mp4": video, f"{n}.txt": b"a cat", f"{n}.json": b'{"fps": 25}'})
        s3.put(f"s3://bucket/clips/{n:03}.tar", shard.read_bytes())
    for n in range(2):
        deltalake.write_deltalake(
            scratch / "lake", pyarrow.Table.from_pylist([_row(n, "1.mp4")]), mode="append"
        )
    s3.upload(scratch / "lake", "s3://bucket/lake/clips")
    weights = {name: tensor.numpy() for name, tensor in _model().state_dict().items()}
    s3.put("s3://models/llama/model.safetensors", safetensors.numpy.save(weights))


def localised(code, folder, s3):
    """With the manual's folders and servers replaced by the test's. It refuses code that names any others."""
    code = code.replace("https://example.com", f"{s3.endpoint}/open-data")
    code = code.replace("http://minio:9000", s3.endpoint)
    bare = _ROOT_FOLDERS.sub("", code).replace(s3.endpoint, "s3:")
    others = re.findall(r"\b(?!s3:|volume:)\w+://\S+|(?<=[\s\"'=])[/~]/?[a-z]\S*", bare)
    assert not others, f"the sample names {others}, which manual_world.py does not provide"
    return _ROOT_FOLDERS.sub(f"{folder}/", code)


def prelude():
    """What docs/getting-started.md has set up, and the reader's own model."""
    data = sk.open("kinetics/train.csv").with_columns({"face": [[8, 8, 32, 32]] * 7})
    ops = [sk.RandomResizedCrop(32), sk.Flip()]
    fields = {"video": sk.Video("path", sk.Clip(4, stride=4), ops), "label": "label"}
    model = _model()
    return {
        **{"sk": sk, "np": np, "torch": torch, "os": os, "json": json, "itertools": itertools},
        **{"data": data, "fields": fields, "video": fields["video"], "epochs": 2},
        **{name: sk.Loader(data, fields, batch_size=2) for name in ("loader", "val_loader")},
        **{"model": model, "step": lambda *batch: None},
    }
