"""examples/recipes, judged by each recipe written again with PyAV and torchvision.

Only the random draws come from the loader. `pytest -rP` shows each test's lowest PSNR.
"""

import copy
import importlib
import json
import math
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import torchvision.transforms.v2.functional as tv
from recipe_media import decoded, decoded_sound, texture, write_pan
from videos import psnr

import stoker as sk

RECIPES = Path(__file__).parents[2] / "examples" / "recipes"
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# These turn one level of difference between two decoders into many.
STEP_FUNCTIONS = ("equalize", "posterize", "solarize")


@pytest.fixture
def recipe(monkeypatch):
    monkeypatch.syspath_prepend(RECIPES)
    return importlib.import_module


@pytest.fixture
def assert_alike():
    scores = []

    def check(ours, theirs):
        assert ours.shape == theirs.shape
        scores.append(psnr(ours, theirs))
        assert scores[-1] >= 38

    yield check
    print(f"lowest PSNR of {len(scores)}: {min(scores, default=math.nan):.1f} dB")


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """Of different lengths, shapes, rates and codecs, with noise for sound. The last is short."""
    folder = tmp_path_factory.mktemp("videos")
    h264, vp9 = ["-c:v", "libx264", "-preset", "veryfast"], ["-c:v", "libvpx-vp9", "-deadline", "realtime"]
    kinds = {
        "wide.mp4": (131, 288, 500, "30000/1001", 48000, [*h264, "-g", 30]),
        "tall.mp4": (77, 330, 250, 25, 44100, h264),
        "small.webm": (41, 150, 200, 24, 48000, vp9),
    }
    paths = []
    for seed, (name, (count, height, width, fps, rate, codec)) in enumerate(kinds.items()):
        sound = ["-f", "lavfi", "-i", f"anoisesrc=color=pink:r={rate}:seed={seed}", "-shortest"]
        options = [*sound, *codec, "-pix_fmt", "yuv420p"]
        paths.append(write_pan(folder / name, count, height, width, fps, *options, seed=seed))
    return paths


@pytest.fixture(scope="module")
def photos():
    sizes = [(300, 400), (401, 333), (270, 270), (160, 213), (375, 500), (500, 281)]
    return [PIL.Image.fromarray(texture(*size, seed)) for seed, size in enumerate(sizes)]


@pytest.fixture(scope="module")
def images(tmp_path_factory, photos):
    """In three class folders, with ImageNet's oddities."""
    folder = tmp_path_factory.mktemp("images")
    kinds = [
        ("RGB", "JPEG"),
        ("CMYK", "JPEG"),
        ("RGB", "PNG"),
        ("L", "JPEG"),
        ("RGB", "JPEG"),
        ("RGBA", "PNG"),
    ]
    paths = [folder / f"n0{i // 2}" / f"{i}.JPEG" for i in range(len(kinds))]
    for path, photo, (mode, format) in zip(paths, photos, kinds, strict=True):
        path.parent.mkdir(exist_ok=True)
        photo.convert(mode).save(path, format)
    return paths


@pytest.fixture(scope="module")
def cameras(tmp_path_factory):
    """Two AV1 recordings of 40 frames."""
    folder = tmp_path_factory.mktemp("cameras")
    av1 = ["-c:v", "libaom-av1", "-usage", "realtime", "-cpu-used", 8, "-g", 2, "-pix_fmt", "yuv420p"]
    return [write_pan(folder / f"{seed}.mp4", 40, 96, 128, 30, *av1, seed=seed) for seed in range(2)]


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


@pytest.fixture
def kinetics(tmp_path, videos):
    return write_lines(tmp_path / "train.csv", [f"{path} {7 * row}" for row, path in enumerate(videos)])


@pytest.fixture
def captioned(tmp_path, videos, images):
    """Its last row fits no bucket, and names no file."""
    paths = [*videos, *images] * 2
    rows = [
        (path, f'"row {i}, of many"', len(decoded(path)), *decoded(path).size) for i, path in enumerate(paths)
    ]
    rows = [("path", "text", "num_frames", "height", "width"), *rows, ("absent.mp4", "short", 9, 720, 1280)]
    return write_lines(tmp_path / "clips.csv", [",".join(map(str, row)) for row in rows])


@pytest.fixture
def conversations(tmp_path, videos):
    wide, tall, small = map(str, videos)
    rows = [
        {"videos": [wide], "text": "All of one"},
        {"videos": [], "text": "None"},
        {"videos": [tall, small, wide], "start": 0.5, "end": 1.3, "text": "Three"},
        {"videos": [wide, wide], "start": [0.3, 3.1], "end": [3.6, 99], "text": "Two parts of one"},
    ]
    return write_lines(tmp_path / "chat.jsonl", map(json.dumps, rows))


EPISODES = [(0, 17), (17, 19), (19, 34)]  # Each one's rows.
LEAD = {"top": 0, "wrist": 6}  # Frames that the camera's file holds before them.


@pytest.fixture
def robot(tmp_path, cameras):
    def write(name, columns):
        (tmp_path / name / "chunk-000").mkdir(parents=True)
        pq.write_table(pa.table(columns), tmp_path / name / "chunk-000/file-000.parquet")

    firsts, ends = np.array(EPISODES).T
    episode, rows = np.repeat(range(3), ends - firsts), np.arange(ends[-1])
    timestamp = ((rows - firsts[episode]) / 30).astype(np.float32)
    action = [np.float32([row, -row]) for row in rows]
    write("data", {"index": rows, "episode_index": episode, "timestamp": timestamp, "action": action})
    episodes = {"episode_index": [0, 1, 2]}
    for (camera, lead), video in zip(LEAD.items(), cameras, strict=True):
        (tmp_path / f"videos/{camera}/chunk-000").mkdir(parents=True)
        (tmp_path / f"videos/{camera}/chunk-000/file-002.mp4").symlink_to(video)
        own = {"chunk_index": [0] * 3, "file_index": [2] * 3}
        own |= {"from_timestamp": (firsts + lead) / 30, "to_timestamp": (ends + lead) / 30}
        episodes |= {f"videos/{camera}/{name}": column for name, column in own.items()}
    write("meta/episodes", episodes)
    about = {
        "fps": 30,
        "video_path": "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
        "features": {"action": {"dtype": "float32"}} | {camera: {"dtype": "video"} for camera in LEAD},
    }
    (tmp_path / "meta/info.json").write_text(json.dumps(about))
    return tmp_path


def levels(pixels, mean, std):
    """Normalised floats of [3, T, H, W] or [3, H, W] as levels to 255, with any T first."""
    assert pixels.dtype == torch.float32
    pixels = pixels.movedim(0, -3)
    return (pixels * torch.tensor(std).view(-1, 1, 1) + torch.tensor(mean).view(-1, 1, 1)) * 255


def random_resized_crop(pixels, box, flipped, antialias):
    top, left, height, width = whole = box.astype(int).tolist()
    full_height, full_width = pixels.shape[-2:]
    assert whole == box.tolist() and 0 <= top <= full_height - height and 0 <= left <= full_width - width
    assert 0.078 <= height * width / (full_height * full_width) <= 1 and 0.73 <= width / height <= 1.36
    pixels = tv.resized_crop(pixels, *whole, [224, 224], antialias=antialias)
    return pixels.flip(-1) if flipped else pixels


@pytest.fixture
def check_videomae_clip(recipe, monkeypatch, assert_alike):
    """Notes RandAugment's draws, which are made again on PyAV's frames."""
    videomae, generators = recipe("videomae"), {}
    rand_augment = videomae.rand_augment

    def noting(clip, ctx):
        generators[ctx.epoch, ctx.index, ctx.view] = copy.deepcopy(ctx.rng)
        return rand_augment(clip, ctx)

    monkeypatch.setattr(videomae, "rand_augment", noting)
    smooth = {name: op for name, op in videomae.AUGMENTATIONS.items() if name not in STEP_FUNCTIONS}
    monkeypatch.setattr(videomae, "AUGMENTATIONS", smooth)

    def check(clip, path, count, draw, frames, box, flipped):
        video, start, span = decoded(path), frames[0], 4 * count
        assert 0 <= start <= max(len(video) - span, 0)
        expected = [min(start + min(k * span // (count - 1), span - 1), len(video) - 1) for k in range(count)]
        assert frames.tolist() == expected
        augmented = rand_augment(video[expected], SimpleNamespace(rng=generators.pop(draw)))
        assert_alike(levels(clip, *IMAGENET), random_resized_crop(augmented, box, flipped, antialias=False))

    return check


def test_videomae_fine_tuning(recipe, kinetics, videos, check_videomae_clip):
    loader, starts, flips = recipe("videomae").training_loader(sk.open(kinetics)), set(), set()
    for epoch in range(2):
        (batch,) = loader
        info = batch.info["video"]
        assert batch["video"].shape == (3, 2, 3, 16, 224, 224)
        assert batch["label"].tolist() == (7 * batch.info.rows).tolist()
        assert np.array_equal(info.frames[:, 0], info.frames[:, 1])
        assert (info.box[:, 0] != info.box[:, 1]).any(1).all()
        for at in np.ndindex(3, 2):
            row = batch.info.rows[at[0]]
            draws = info.frames[at], info.box[at], info.flipped[at]
            check_videomae_clip(batch["video"][at], videos[row], 16, (epoch, row, at[1]), *draws)
        starts.update(info.frames[..., 0].flat)
        flips.update(info.flipped.flat)
    assert len(starts) > 3 and len(flips) == 2


def test_rand_augment_differs_by_copy_and_repeats_by_seed(recipe, videos):
    videomae = recipe("videomae")
    ops = [sk.Resize((24, 32)), sk.Map(videomae.rand_augment, framework="torch")]
    video = sk.Video("path", sk.At([0, 0]), ops, copies=100)
    views = video.read(videos[0], seed=1)
    assert np.array_equal(views, video.read(videos[0], seed=1)) and np.array_equal(views[:, 0], views[:, 1])
    assert len(np.unique(views, axis=0)) > 60
    clip = decoded(videos[0])[[0]] // 2
    assert not any(torch.equal(op(clip, -0.7), clip) for op in videomae.AUGMENTATIONS.values())


def test_videomae_evaluation(recipe, kinetics, videos, assert_alike):
    for path, batch in zip(videos, recipe("videomae").evaluation_loader(sk.open(kinetics)), strict=True):
        video = decoded(path)
        thinned = list(range(0, len(video), 4))
        thinned += [len(video) - 1] * (16 - len(thinned))
        assert batch["video"].shape == (1, 15, 3, 16, 224, 224)
        for clip in range(5):
            frames = thinned[int(clip * (len(thinned) - 16) / 4) :][:16]
            resized = tv.resize(video[frames], [224], antialias=False)
            for crop in range(3):
                top, left = (round(crop * (side - 224) / 2) for side in resized.shape[-2:])
                assert batch.info["video"].frames[0, 3 * clip + crop].tolist() == frames
                ours = levels(batch["video"][0, 3 * clip + crop], *IMAGENET)
                assert_alike(ours, tv.crop(resized, top, left, 224, 224))


def test_vjepa(recipe, tmp_path, videos, images, check_videomae_clip):
    # Long enough that no row comes twice, so that a row names its draw.
    parts = [videos * 4, [videos[0], *images] * 2]
    manifests = [
        write_lines(tmp_path / "a.csv", [f"{path} {i}" for i, path in enumerate(parts[0])]),
        write_lines(tmp_path / "b.csv", [f"{path}::playing the drums" for path in parts[1]]),
    ]
    paths, lengths = parts[0] + parts[1], [16] * len(parts[0]) + [4] * len(parts[1])
    batches = list(recipe("vjepa").make_loader(manifests, [1, 2], [16, 4], steps=3))
    assert [len(batch.info.rows) for batch in batches] == [4, 4, 4]
    for batch in batches:
        info, groups = batch.info["video"], {count: list(clips) for count, clips in batch["video"].items()}
        for row, *draws in zip(batch.info.rows, info.frames, info.box, info.flipped, strict=True):
            check_videomae_clip(groups[lengths[row]].pop(0), paths[row], lengths[row], (0, row, 0), *draws)
        assert not any(groups.values())
    drawn = {(lengths[row], paths[row] in images) for batch in batches for row in batch.info.rows}
    assert drawn >= {(16, False), (4, True)}


def test_vjepa_draws_datasets_by_weight_whatever_their_size(recipe, monkeypatch, images):
    vjepa = recipe("vjepa")
    monkeypatch.setattr(vjepa, "training_video", lambda frames: sk.Video("path", frames, [sk.Crop(8)]))
    loader = vjepa.make_loader([images[:1] * 2, images[:1] * 50], [3, 1], [2, 2], steps=100)
    rows = np.concatenate([batch.info.rows for batch in loader])
    assert len(rows) == 400 and 0.68 < np.mean(rows < 2) < 0.82


def test_vjepa_takes_as_many_steps_on_each_of_several_ranks(recipe, monkeypatch, images):
    monkeypatch.setenv("WORLD_SIZE", "3")
    monkeypatch.setenv("RANK", "2")
    loader = recipe("vjepa").make_loader([images], [1], [2], steps=7)
    assert (loader.rank, len(loader)) == (2, 7)


def test_open_sora(recipe, captioned, assert_alike):
    open_sora, data = recipe("open_sora"), sk.open(captioned)
    loader, epochs = open_sora.make_loader(data), [{}, {}]
    for shapes in epochs:
        for batch in loader:
            size, _, count, height, width = batch["video"].shape
            side = batch.info.bucket["side"]
            assert size <= open_sora.TIERS[count, side][1] and 0.85 < height * width / side**2 < 1.15
            assert batch["text"] == [f"row {row}, of many" for row in batch.info.rows]
            for row, clip, frames in zip(
                batch.info.rows, batch["video"], batch.info["video"].frames, strict=True
            ):
                video = decoded(Path(data["path"][row]))
                assert row not in shapes and (count == 1) == (len(video) == 1)
                shapes[row] = clip.shape
                assert frames.tolist() == list(range(frames[0], frames[0] + count))
                scale = max(height / video.size[0], width / video.size[1])
                assert math.prod(video.size) * scale**2 < 1.2 * height * width  # Little is cut away.
                resized = tv.resize(video[frames], [round(side * scale) for side in video.size])
                assert_alike(levels(clip, [0.5], [0.5]), tv.center_crop(resized, [height, width]))
        assert sorted(shapes) == list(range(len(data) - 1))
    assert epochs[0] != epochs[1]


def qwen_size(height, width, count, video_tokens):
    least, most = 128 * 28 * 28, max(min(768, video_tokens * 2 / count), 128) * 28 * 28
    size = [round(side / 28) * 28 for side in (height, width)]
    if math.prod(size) > most:
        return [math.floor(side / math.sqrt(height * width / most) / 28) * 28 for side in (height, width)]
    if math.prod(size) < least:
        return [math.ceil(side * math.sqrt(least / (height * width)) / 28) * 28 for side in (height, width)]
    return size


def test_qwen_vl(recipe, conversations, assert_alike):
    rows, sizes = list(map(json.loads, conversations.read_text().splitlines())), {}
    (batch,) = recipe("qwen_vl").make_loader(sk.open(conversations), batch_size=4, video_tokens=600)
    info = batch.info["videos"]
    for i, row in enumerate(rows[number] for number in batch.info.rows):
        assert batch["text"][i] == row["text"]
        starts = np.broadcast_to(row.get("start", 0), len(row["videos"]))
        ends = np.broadcast_to(row.get("end", math.inf), len(row["videos"]))
        members = zip(
            row["videos"], starts, ends, batch["videos"][i], info.frames[i], info.fps[i], strict=True
        )
        for path, start, end, clip, frames, fps in members:
            video = decoded(Path(path))
            window = np.flatnonzero((video.times >= start) & (video.times < end))
            count = int(min(max(len(window) / video.fps * 2, 4), 768)) // 2 * 2
            expected = np.linspace(window[0], window[-1], count).round().astype(int)
            assert frames.tolist() == expected.tolist() and fps == pytest.approx(video.fps, rel=1e-3)
            size = qwen_size(*video.size, count, 600)
            assert_alike(clip, tv.resize(video[expected], size, tv.InterpolationMode.BICUBIC))
            sizes.setdefault(path, set()).add(tuple(size))
    assert len(sizes[rows[0]["videos"][0]]) > 1


def test_lerobot(recipe, robot, cameras, assert_alike):
    (batch,) = recipe("lerobot").make_loader(robot, batch_size=34)
    assert sorted(batch.info.rows) == list(range(34))
    for i, row in enumerate(batch.info.rows):
        episode = next(range(*bounds) for bounds in EPISODES if row < bounds[1])
        assert batch["action"][i, :, 0].tolist() == [min(row + k, episode[-1]) for k in range(8)]
        assert batch["action_is_pad"][i].tolist() == [row + k not in episode for k in range(8)]
        for (camera, lead), path in zip(LEAD.items(), cameras, strict=True):
            frames = [lead + max(row - 3, episode[0]), lead + row]
            assert batch.info[camera].frames[i].tolist() == frames
            assert batch.info[camera].padded[i].tolist() == [row - 3 not in episode, False]
            assert batch[camera].dtype == torch.uint8
            assert_alike(batch[camera][i], decoded(path)[frames])


def test_imagenet_training(recipe, images, assert_alike):
    # A large alpha keeps the shares away from 0 and 1, where a wrong partner would not show.
    loader, shares = recipe("imagenet").training_loader(sk.open(images[0].parents[1]), alpha=4), set()
    for _ in range(3):
        (batch,) = loader
        info, rows = batch.info["image"], batch.info.rows
        draws = zip(rows, info.box, info.flipped, strict=True)
        plain = torch.cat(
            [random_resized_crop(decoded(images[r])[[0]], *draw, antialias=True) for r, *draw in draws]
        )
        targets = torch.eye(3)[rows // 2]
        share = (batch["target"] * targets).sum(1).min().item()
        assert 0 < share < 1
        assert torch.allclose(batch["target"], share * targets + (1 - share) * targets.roll(1, 0), atol=1e-6)
        for ours, theirs in zip(batch["image"], share * plain + (1 - share) * plain.roll(1, 0), strict=True):
            assert_alike(levels(ours, *IMAGENET), theirs)
        shares.add(share)
    assert len(shares) == 3


def test_imagenet_validation(recipe, images, assert_alike):
    (batch,) = recipe("imagenet").validation_loader(sk.open(images[0].parents[1]))
    assert batch["label"].tolist() == [0, 0, 1, 1, 2, 2]
    for path, ours in zip(images, batch["image"], strict=True):
        assert_alike(levels(ours, *IMAGENET), tv.center_crop(tv.resize(decoded(path)[[0]][0], [256]), [224]))


def sound_match(ours, path, start):
    """The SNR in dB at the best place within a millisecond of `start`, as WebM rounds times to that."""
    origin, track = decoded_sound(path, 16000)
    first, track = len(ours) + round((start - origin) * 16000), np.pad(track, len(ours))
    noise = min(np.sum((track[first + lag :][: len(ours)] - ours) ** 2) for lag in range(-16, 17))
    return 10 * np.log10(np.sum(ours**2) / max(noise, 1e-12))


def test_audio_with_video(recipe, videos, assert_alike):
    loader, starts, matches = recipe("audio_video").make_loader(sk.open(videos)), set(), []
    for _ in range(2):
        (batch,) = loader
        info = batch.info["video"]
        assert batch["audio"].shape == (3, 1, 32000) and not loader.errors
        for i, row in enumerate(batch.info.rows):
            video = decoded(videos[row])
            start = video.times[info.frames[i, 0]]
            assert start == 0 or start + 15 / 8 < len(video) / video.fps
            frames = [np.flatnonzero(video.times <= start + k / 8 + 1e-4)[-1] for k in range(16)]
            assert info.frames[i].tolist() == frames
            resized = tv.resize(video[frames], [256])
            corner = info.box[i, :2] * resized.shape[-2:] / video.size
            assert np.allclose(corner, corner.round())
            expected = tv.crop(resized, *corner.round().astype(int).tolist(), 224, 224)
            assert_alike(batch["video"][i], expected.flip(-1) if info.flipped[i] else expected)

            matches.append(sound_match(batch["audio"][i, 0].numpy(), videos[row], video.origin + start))
            starts.add(start)
    print(f"lowest SNR of the sound: {min(matches):.1f} dB")
    assert min(matches) > 38 and len(starts) > 3


@pytest.mark.parametrize(
    ("name", "data", "options", "printed"),
    [
        (
            "videomae",
            "one_video",
            [],
            ["train [1, 2, 3, 16, 224, 224] [5]", "evaluate [1, 15, 3, 16, 224, 224] [5]"],
        ),
        ("vjepa", "one_video", ["--steps", "1", "--frames", "2"], ["[4, 3, 2, 224, 224]"]),
        ("open_sora", "captioned", [], ["row 0, of many", "row 17, of many"]),
        ("qwen_vl", "conversations", [], ["All of one\n  [8, 3, 280, 504] frames 0 to 130 at 29.97 fps"]),
        ("lerobot", "robot", [], ["'wrist': [32, 2, 3, 96, 128], 'action': [32, 8, 2]"]),
        ("imagenet", "classes", [], ["train [6, 3, 224, 224] [6, 3]", "validate [6, 3, 224, 224]"]),
        ("audio_video", "one_silent", [], ["[4, 16, 3, 224, 224] [4, 1, 32000]", "replaced: ", "0.mp4"]),
    ],
)
def test_each_example_runs_as_a_program(request, recipe, monkeypatch, capsys, name, data, options, printed):
    monkeypatch.setattr(sys, "argv", [name, str(request.getfixturevalue(data)), *options])
    runpy.run_path(RECIPES / f"{name}.py", run_name="__main__")
    output = capsys.readouterr().out
    assert all(text in output for text in printed), output


@pytest.fixture
def one_video(tmp_path, videos):
    return write_lines(tmp_path / "one.csv", [f"{videos[2]} 5"])


@pytest.fixture
def classes(images):
    return images[0].parents[1]


@pytest.fixture
def one_silent(tmp_path, videos, cameras):
    return write_lines(tmp_path / "videos.txt", [*videos, cameras[0]])
