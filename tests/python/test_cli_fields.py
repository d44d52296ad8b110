"""`stoker preview` and `stoker bench` on every kind of field and batch."""

import json
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from videos import NUMBERED_SIZE, ffmpeg, psnr, read_numbers

from stoker.cli import main

CLIP = "sk.Video('path', sk.At([0, 5]))"


@pytest.fixture
def stoker(tmp_path, monkeypatch, capsys):
    """In this process, so that torch and JAX are imported once."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(verb, pipeline, status=0):
        assert main([verb, pipeline, "--json", *["--seconds", "0.05"] * (verb == "bench")]) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out)

    return run


@pytest.fixture
def pipeline(numbered):
    def write(fields, options=""):
        paths = [str(path) for path in numbered]
        columns = {"path": paths[:3], "n": [2, 1, 3], "videos": [paths[4:6], [], paths[7:8]]}
        Path("pipe.py").write_text(
            f"import stoker as sk\ncolumns = {columns!r}\n"
            "columns['bytes'] = [open(path, 'rb').read() for path in columns['path']]\n"
            f"def make(): return sk.Loader(sk.open(columns), {fields}, batch_size=3, {options})"
        )
        return "pipe.py:make"

    return write


def drawn(clip, size=NUMBERED_SIZE):
    sheet = np.asarray(Image.open("preview.png"))[clip["top"] :, clip["left"] :]
    height, width = size
    return np.stack([sheet[:height, i * (width + 4) :][:, :width] for i in range(len(clip["shown"]))])


def videos_shown(facts):
    """Which video each strip's pixels are of, once they are seen to be the frames that it lists."""
    found = []
    for clip in facts["clips"]:
        real = np.array(clip["shown"]) >= 0
        videos, frames = read_numbers(drawn(clip)[real].transpose(0, 3, 1, 2))
        assert frames.tolist() == [frame for frame in clip["shown"] if frame >= 0]
        found += set(videos.tolist())
    return found


@pytest.mark.parametrize("collate", ["pad", "list"])
@pytest.mark.parametrize("framework", ["numpy", "torch", "jax"])
def test_views_of_ragged_clips(stoker, pipeline, collate, framework):
    dtype = "float16" if framework == "numpy" else "bfloat16"
    frames = "sk.Clip(sk.Col('n'), clips=sk.Col('n'), at='spread')"
    field = f"sk.Video('path', {frames}, layout='CTHW', dtype={dtype!r}, mean=0.5, std=0.2)"
    facts = stoker("preview", pipeline(f"{{'v': {field}}}", f"collate={collate!r}, framework={framework!r}"))
    assert videos_shown(facts) == [0, 0, 1, 2, 2, 2]
    assert [clip["view"] for clip in facts["clips"]] == [0, 1, 0, 0, 1, 2]


@pytest.mark.parametrize("options", ["", "collate='pad'", "collate='pad', map=lambda sample: dict(sample)"])
def test_cells_that_are_lists_or_bytes(stoker, pipeline, options):
    fields = "{'l': sk.Video('videos', sk.Clip(2), copies=2), 'b': sk.Video('bytes', sk.Clip(2))}"
    facts = stoker("preview", pipeline(fields, options))
    assert videos_shown(facts) == [4, 4, 5, 5, 0, 1, 7, 7, 2]
    listed = [(clip["item"], Path(clip["path"]).name) for clip in facts["clips"] if clip["view"] == 0]
    assert listed == [(0, "04.mp4"), (1, "05.mp4"), (0, "07.mp4")]


@pytest.mark.parametrize("layout", ["CHW", "HWC"])
def test_images_share_a_row_and_clips_do_not(stoker, pipeline, layout):
    facts = stoker(
        "preview", pipeline(f"{{'i': sk.Image('path', copies=2, layout={layout!r}), 'v': {CLIP}}}")
    )
    assert videos_shown(facts) == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert [(clip["top"], clip["left"]) for clip in facts["clips"][:4]] == [
        (4, 4),
        (4, 72),
        (56, 4),
        (108, 4),
    ]


def test_a_source_of_images_gets_an_image_pipeline(stoker, tmp_path):
    (tmp_path / "photos").mkdir()
    ffmpeg("-f", "lavfi", "-i", "testsrc2,hue=h=n*90,gblur=sigma=3", "-frames:v", 3, "photos/%d.PNG")
    facts = stoker("preview", "photos")
    assert (facts["height"], facts["width"]) == (232, 4 + 3 * 228)
    for clip in facts["clips"]:
        top, left, height, width = map(round, clip["box"])
        crop = Image.open(clip["path"]).crop((left, top, left + width, top + height))
        expected = np.asarray(crop.resize((224, 224), Image.BILINEAR))[:, :: -1 if clip["flipped"] else 1]
        assert psnr(drawn(clip, (224, 224))[0], expected) > 40
    assert stoker("bench", "photos")["batch_size"] == 64


@pytest.mark.parametrize(("ending", "field"), [("jpg", "image"), ("mp4", "video")])
def test_shards_get_the_pipeline_of_their_media(stoker, ending, field):
    ffmpeg("-f", "lavfi", "-i", "testsrc2", "-frames:v", 1, f"a.{ending}")
    with tarfile.open("shard.tar", "w") as shard:
        shard.add(f"a.{ending}")
    assert [clip["field"] for clip in stoker("preview", "shard.tar")["clips"]] == [field]


@pytest.mark.parametrize("name", ["a.wav", "a.npy"])
def test_audio_and_tensors_can_be_measured_but_not_drawn(stoker, name):
    ffmpeg("-f", "lavfi", "-i", "sine=d=1", "a.wav")
    np.save("a.npy", np.zeros(3))
    Path("list.csv").write_text(f"path\n{name}\n{name}\n")
    facts = stoker("bench", "list.csv")
    assert facts["samples"] == 2 * facts["batches"] > 0
    assert "no Video or Image field" in stoker("preview", "list.csv", status=1)


@pytest.mark.parametrize(
    "options",
    [
        "map=lambda sample: {'v': sample['v'] / 255, 'extra': 1}",
        "collate=lambda samples: {'v': [sample['v'] for sample in samples]}",
        "collate={'v': lambda clips: tuple(clips), 'w': len}",
    ],
)
def test_what_map_and_collate_leave_of_the_pictures_is_drawn(stoker, pipeline, options):
    facts = stoker("preview", pipeline(f"{{'v': {CLIP}, 'w': {CLIP}}}", options))
    assert videos_shown(facts) == [0, 1, 2]
    assert list(facts["left_out"]) == ["w"]


def test_frames_that_map_drops_are_not_given_numbers(stoker, pipeline):
    facts = stoker("preview", pipeline(f"{{'v': {CLIP}}}", "map=lambda sample: {'v': sample['v'][1:]}"))
    assert [clip["shown"] for clip in facts["clips"]] == [None] * 3


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("collate=lambda samples: (samples, 1)", "of type tuple, not a dict"),
        ("collate={'v': lambda clips: sum(clips)}", "where 3 entries were expected"),
        ("map=lambda sample: {'pixels': sample['v']}", "holds only ['pixels']"),
        ("map=lambda sample: {'v': sample['v'].reshape(2, -1)}", "not pictures in the layout TCHW"),
    ],
)
def test_batches_without_pictures_are_explained_and_still_measured(stoker, pipeline, options, words):
    path = pipeline(f"{{'v': {CLIP}}}", options)
    message = stoker("preview", path, status=1)
    assert "nothing to show" in message and words in message
    facts = stoker("bench", path)
    assert facts["samples"] == 3 * facts["batches"] > 0


def test_a_preview_shows_no_signature(stoker, s3, numbered):
    s3.put(url := f"{s3.bucket()}/a.mp4", numbered[0].read_bytes())
    signed = s3.client.generate_presigned_url("get_object", s3.place(url))
    Path("list.csv").write_text(f"path,label\n{signed},0\n")
    (clip,) = stoker("preview", "list.csv")["clips"]
    assert clip["path"] == f"{signed.partition('?')[0]}?..."


@pytest.mark.parametrize("verb", ["bench", "preview"])
def test_an_exception_in_a_hook_names_its_line_and_row(stoker, pipeline, verb):
    message = stoker(verb, pipeline(f"{{'v': {CLIP}}}", "map=lambda sample: 1 / 0"), status=1)
    assert "pipe.py:4: ZeroDivisionError" in message and "row " in message
