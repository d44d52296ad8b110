"""Pipeline files, judged by their Python twins, by PyYAML's own loader and by jsonschema."""

import copy
import dataclasses
import importlib.resources
import inspect
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
import tarfile
import typing
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import yaml
from PIL import Image
from videos import ffmpeg

import stoker as sk
from stoker._pipeline.document import parse
from stoker._pipeline.file import PipelineFile
from stoker._pipeline.forms import Place
from stoker._pipeline.hints import arguments_of

VERSION_1 = Path(__file__).with_name("pipeline_version_1.yaml")
SCHEMA = sk.pipeline_schema()
VALIDATOR = jsonschema.Draft202012Validator(SCHEMA)
NAMES = ["path", "n", "weight", "still", "sound", "latent"]
BASE = """\
version: 1
data: clips.csv
fields:
  video:
    type: Video
    column: path
    frames:
      type: Clip
      n: 2
      stride: 3
    ops:
      - type: Flip
      - type: Crop
        size: [16, 24]
    dtype: uint8
  n: n
batch_size: 2
shuffle: true
"""
VIDEO = sk.Video("path", sk.Clip(2, 3), [sk.Flip(), sk.Crop((16, 24))])


@pytest.fixture(scope="module")
def folder(tmp_path_factory, numbered):
    folder = tmp_path_factory.mktemp("pipeline")
    (folder / "more").mkdir()
    rng = np.random.default_rng(0)
    Image.fromarray(rng.integers(0, 256, (20, 30, 3), np.uint8)).save(folder / "a.png")
    ffmpeg("-f", "lavfi", "-i", "sine=d=2:r=8000", folder / "a.wav")
    np.savez(folder / "a.npz", y=np.zeros(2), z=rng.random(3))
    for video in numbered[:6]:
        shutil.copy(video, folder)
    rows = [f"{v:02}.mp4,{2 + v % 2},{v + 1}.5,a.png,a.wav,a.npz\n" for v in range(6)]
    (folder / "clips.csv").write_text(",".join(NAMES) + "\n" + "".join(rows[:4]))
    (folder / "more/clips.txt").write_text("".join(rows[4:]).replace(",", ";").replace(".5", ",5"))
    return folder


@pytest.fixture
def write(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Nothing may depend on it.

    def write(text):
        path = folder / "pipeline.yaml"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    return write


def edited(old, new):
    assert old in BASE
    return BASE.replace(old, new, 1)


def assert_same_batches(ours, twin):
    assert dict(ours.fields) == dict(twin.fields)
    assert ours.data.fingerprint == twin.data.fingerprint
    assert len(twin) > 0
    for batch, expected in zip(ours, twin, strict=True):
        assert batch.info.rows.tolist() == expected.info.rows.tolist()
        assert list(batch) == list(expected)
        np.testing.assert_equal(dict(batch), dict(expected))


def mistake_in(path, **overrides):
    with pytest.raises(sk.PipelineError) as caught:
        sk.load_pipeline(path, **overrides)
    assert str(caught.value) == f"{path}:{caught.value.line}: {caught.value.reason}"
    return caught.value


def test_format_1_means_what_it_first_meant(folder, write):
    options = {"format": "csv", "delimiter": ";", "decimal": ",", "header": False, "names": NAMES}
    more = sk.open(folder / "more/clips.txt", root=folder, **options)
    shared = {"start": 0.2, "end": 1.4, "layout": "CTHW", "dtype": "float32", "std": 0.25}
    shared["mean"] = 0.4, 0.5, 0.6
    training = [
        sk.RandomResizedCrop((24, 32), scale=(0.3, 1), ratio=(0.5, 2), filter="bicubic"),
        sk.Flip(0.7),
        sk.ColorJitter(brightness=0.2, hue=(-0.1, 0.1)),
    ]
    three = [sk.Resize(short_side=20, antialias=False), sk.Crop(16, at="three")]
    window = sk.At(times=0.4, offsets=[-0.04, 0], tolerance=1e-4)
    fields = {
        "video": sk.Video("path", sk.Clip(sk.Col("n"), 2, clips=2, pad="loop"), training, **shared),
        "segments": sk.Video("path", sk.Segments(3, at="center"), three, **shared),
        "uniform": sk.Video("path", sk.Uniform(fps=4, min=2, max=6, multiple=2)),
        "window": sk.Video("path", window, [sk.Box((4, 8, 20, 30))]),
        "image": sk.Image("still", [sk.Crop(9, at="random")], copies=2, layout="HWC"),
        "audio": sk.Audio("sound", rate=4000, channels=1, like="video"),
        "latent": sk.Tensor("latent", key="z"),
        "n": "n",
    }
    twin = sk.Loader(
        sk.concat([sk.open(folder / "clips.csv"), more]),
        fields,
        order=sk.Shuffle(weights="weight", epoch_size=7),
        batch_size=2,
        drop_last=True,
        seed=11,
        collate={"video": "pad", "audio": "list", "uniform": "list"},
    )
    assert_same_batches(sk.load_pipeline(write(VERSION_1.read_bytes())), twin)
    assert not twin.errors


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("shuffle: Yes", {"shuffle": True}),
        ("shuffle: off\nseed: 0x10", {"seed": 16}),
        ("rank: 1\nworld_size: 2\nseed: 1_000", {"rank": 1, "world_size": 2, "seed": 1000}),
        (
            "order: {type: Shuffle, epoch_size: 1e1, block: 2.0}",
            {"order": sk.Shuffle(epoch_size=10, block=2)},
        ),
        (
            "order: {type: Shuffle, weights: [0, 1, 2.5, 1e-4]}",
            {"order": sk.Shuffle(weights=[0, 1, 2.5, 1e-4])},
        ),
        *(
            (f"order: {{type: Buckets, by: {by}, batch_size: {sizes}}}", {"order": order})
            for order in [sk.Buckets("n", batch_size={2: 1, 3: 2})]
            for by, sizes in [("n", "{2: 1, 3: 2}"), ("[n]", '{"2": 1, "3": 2}')]
        ),
        *(
            (f"order: {{type: Buckets, by: [n, still], batch_size: {sizes}}}", {"order": order})
            for order in [sk.Buckets(["n", "still"], batch_size={(2, "a.png"): 1, (3, "a.png"): 0})]
            for sizes in ["{[2, a.png]: 1, [3, a.png]: 0}", '{"[2, a.png]": 1, "[3, a.png]": 0}']
        ),
        ("collate: list\nmemory: 1e6", {"collate": "list"}),
    ],
)
def test_options_equal_their_twins(folder, write, text, options):
    twin = sk.Loader(sk.open(folder / "clips.csv"), {"video": VIDEO, "n": "n"}, batch_size=2, **options)
    assert_same_batches(sk.load_pipeline(write(edited("shuffle: true", text))), twin)


@pytest.mark.parametrize(
    "content",
    [
        BASE.encode("utf-8-sig"),
        BASE.replace("\n", "\r\n").encode("utf-16"),
        BASE.encode("utf-16-be"),
        BASE.replace("\n", "\r"),
        BASE.replace("\n", " \t\n").replace(": ", ":\t"),
        f"%YAML 1.2\n---\n# caf\u00e9\n{BASE}...\n---\n",
        edited("n: n", "!!str n: 'n'").replace("stride: 3", "stride: !!int '3'"),
        json.dumps(yaml.safe_load(BASE), indent="\t"),
    ],
    ids=["bom", "windows-utf-16", "utf-16-unmarked", "cr", "tabs", "marks", "core-tags", "json"],
)
def test_files_read_alike_however_they_were_saved(folder, write, content):
    twin = sk.Loader(sk.open(folder / "clips.csv"), {"video": VIDEO, "n": "n"}, batch_size=2, shuffle=True)
    assert_same_batches(sk.load_pipeline(write(content)), twin)


def test_text_stays_text_where_yaml_1_1_would_guess(write):
    words = ["no", "on", "010", "1:30", "2024-01-01", "1_000", "y"]
    listed = ", ".join(words)
    data = f"data: {{source: {{class: [{listed}], no: [{listed}]}}, classes: [{listed}]}}"
    (batch,) = sk.load_pipeline(write(f"version: 1\n{data}\nfields: {{on: no, 010: label}}"), batch_size=7)
    assert batch["on"] == words and batch["010"].tolist() == list(range(7))


@pytest.mark.parametrize("source", [["00.mp4", "01.mp4"], {"path": ["00.mp4", "01.mp4"], "n": [1, 2]}])
def test_rows_written_in_the_file_keep_their_fingerprint_wherever_it_lies(folder, write, source):
    path = write(json.dumps({"version": 1, "data": {"source": source}, "fields": {"path": "path"}}))
    data = sk.load_pipeline(os.path.relpath(path)).data
    assert data.fingerprint == sk.open(source).fingerprint
    assert Path(data.locate(1)).samefile(folder / "01.mp4")


def test_paths_start_from_the_folder_of_a_link_and_may_start_from_home(folder, write, tmp_path, monkeypatch):
    (tmp_path / "link.yaml").symlink_to(write(BASE))
    (tmp_path / "clips.csv").write_text("path,n\nother.mp4,1\n")
    assert sk.load_pipeline("link.yaml").data.locate(0) == str(tmp_path / "other.mp4")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert len(sk.load_pipeline(write(edited("clips.csv", "~/clips.csv"))).data) == 1


def test_overrides_replace_the_files_arguments(folder, write):
    path = write(edited("clips.csv", "absent.csv"))
    data = sk.open(folder / "clips.csv")
    options = {"order": sk.Buckets("n"), "rank": 1, "world_size": 2, "map": lambda s: s | {"extra": 1}}
    twin = sk.Loader(data, {"video": VIDEO, "n": "n"}, batch_size=2, **options)
    assert_same_batches(sk.load_pipeline(path, data=data, **options), twin)
    with pytest.raises(TypeError, match="no argument 'framwork'; did you mean 'framework'"):
        sk.load_pipeline(path, framwork="torch")
    with pytest.raises(ValueError, match=r"^batch_size") as caught:
        sk.load_pipeline(path, data=data, batch_size=0)
    assert not isinstance(caught.value, sk.PipelineError)
    assert mistake_in(path, data=sk.open({"path": ["a.mp4"]})).line == 16


def test_fields_for_serving_need_no_data(folder, write):
    fields = sk.load_fields(write(edited("clips.csv", "absent.csv")))
    assert fields == {"video": VIDEO, "n": "n"}
    assert fields["video"].read(folder / "00.mp4").shape == (2, 3, 16, 24)


MISTAKES = [
    ("batch_size", "batchsize", 17, "did you mean 'batch_size'?"),
    ("batch_size", "zzz", 17, "the names are version, data, fields, batch_size"),
    ("stride", "strde", 10, "fields.video.frames: Clip has no 'strde'; did you mean 'stride'?"),
    ("type: Crop", "type: crop", 13, "did you mean 'Crop'?"),
    ("type: Video", "typ: Video", 5, "did you mean 'type'?"),
    ("    type: Video\n", "", 5, "needs 'type', which is one of Audio, Image, Tensor, Video"),
    ("- type: Flip", "- Flip", 12, "did you mean {type: Flip}?"),
    ("- type: Flip", "- Flip: {p: 1}", 12, "write type: Flip"),
    ("- type: Flip", "- {type: Map, fn: os.system}", 12, "Map takes a Python function"),
    ("shuffle: true", "map: os.system", 18, "map takes a Python function"),
    ("uint8", "unit8", 15, "did you mean 'uint8'?"),
    ("      n: 2\n", "", 8, "Clip needs 'n'"),
    ("stride: 3", "stride: 010", 10, "leading zero"),
    ("stride: 3", "stride: '3'", 10, "leave out the quotes"),
    ("stride: 3", "stride: 2.5", 10, "must be a whole number"),
    ("stride: 3", "stride: no", 10, "must be a whole number"),
    ("stride: 3", "stride:", 10, "not empty"),
    ("stride: 3", "fps: 29,97", 10, "decimal point"),
    ("stride: 3", "fps: 30000/1001", 10, "fraction"),
    ("stride: 3", "stride: {type: Col, nam: n}", 10, "did you mean 'name'?"),
    ("dtype: uint8", "start: 1:30", 15, "in seconds"),
    ("dtype: uint8", "end: None", 15, "write null"),
    ("[16, 24]", "(16, 24)", 14, "write a list as [a, b]"),
    ("[16, 24]", "[16, 24, 3]", 14, "not a list of 3"),
    ("column: path", "column: 0", 6, "put it in quotes"),
    ("true", "ture", 18, "true or false"),
    ("true", "1", 18, "true or false"),
    ("version: 1\n", "", 1, "begin the file with version: 1"),
    ("version: 1", "verson: 1", 1, "did you mean 'version'?"),
    ("version: 1", "novelty: 1\nversion: 2", 2, "is version 2, but this Stoker reads up to 1"),
    ("version: 1", "version: '1'", 1, "leave out the quotes"),
    ("version: 1", "version: true", 1, "version must be 1"),
    ("clips.csv", "[]", 2, "not a list of 0"),
    ("clips.csv", "\n  source: clips.csv\n  clases: [a]", 4, "did you mean 'classes'?"),
]
# A schema cannot see these.
DEEPER_MISTAKES = [
    ("stride: 3", "stride: 0", 10, "Clip: stride"),
    ("n: 2", "n: 0", 9, "Clip"),
    ("[16, 24]", "[0, 24]", 13, "each side"),
    ("dtype: uint8", "start: 2\n    end: 1", 16, "end must lie after"),
    ("batch_size: 2", "batch_size: 0", 17, "batch_size"),
    ("shuffle: true", "memory: lots", 18, "'2GiB'"),
    ("shuffle: true", "timeout: -1", 18, "timeout"),
    ("shuffle: true", "seed: 1\nmax_errors: 7", 19, "max_errors"),
    ("shuffle: true", "world_size: 2\nrank: 2", 19, "rank"),
    ("shuffle: true", "shuffle: true\norder: {type: Shuffle}", 18, "not both"),
    ("shuffle: true", "order:\n  type: Shuffle\n  weights: [1, 2]", 20, "2 weights"),
    ("shuffle: true", "order:\n  type: Shuffle\n  weights: weights", 20, "did you mean 'weight'?"),
    ("shuffle: true", "order:\n  type: Buckets\n  by:\n  - n\n  - stil", 22, "did you mean 'still'?"),
    ("shuffle: true", "collate:\n  n: list\n  vido: pad", 20, "no field 'vido'; did you mean 'video'?"),
    ("column: path", "column: paths", 6, "no column 'paths'; did you mean 'path'?"),
    ("column: path", "column: weight", 6, "holds numbers"),
    ("  n: n", "  n: label", 16, "the columns are path, n, weight"),
    ("n: 2", "n: {type: Col, name: wieght}", 9, "did you mean 'weight'?"),
    ("  n: n", "  a: {type: Audio, column: sound,\n    like: vidoe}", 17, "did you mean 'video'?"),
    ("clips.csv", "\n  source: clips.csv\n  delimiter: ''", 4, "delimiter cannot be empty"),
    ("stride: 3", "stride: 3\n      stride: 4", 11, "'stride' is given twice, first on line 10"),
    ("shuffle: true", "'batch_size': 2", 18, "given twice"),
    ("      stride", "\tstride", 10, r"indented with spaces, but this line has '\t'"),
    ("version: 1", "version:\xa01", 1, "only looks like a space"),
    ("version: 1", "```yaml\nversion: 1", 1, "Markdown fence"),
    ("[16, 24]", "[16, 24", 15, "from line 14"),
    ("[16, 24]", "{{ size }}", 14, "template"),
    ("[16, 24]", "&a [*a, 1]", 14, "no anchor &a"),
    ("[16, 24]", "[" * 99 + "]" * 99, 14, "nested"),
    ("- type: Flip", "- {type: Flip, p:1}", 12, "space after the colon"),
    ("- type: Flip", "- {<<: 1}", 12, "merges a mapping"),
    ("clips.csv", '"data\\clips.csv"', 2, "single quotes"),
    ("clips.csv", '"~\\01.csv"', 2, "NUL"),
    ("clips.csv", "clips\0.csv", 2, "does not allow"),
    ("shuffle: true", "---\nshuffle: true", 19, "second YAML document"),
    (BASE, "# Nothing.\n", 1, "empty"),
    (BASE, "path,label\n", 1, "is a mapping"),
    (BASE, "#" * 2**23, 1, "at most 4 MiB"),
]


@pytest.mark.parametrize(
    ("old", "new", "line", "words"), MISTAKES + DEEPER_MISTAKES, ids=lambda value: str(value)[:20]
)
def test_a_mistake_names_its_line_and_the_remedy(write, old, new, line, words):
    error = mistake_in(write(edited(old, new).replace("\n", "\r\n")))
    assert words in error.reason
    assert error.line == line
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_other_encodings_are_refused_at_their_line(write):
    error = mistake_in(write(edited("uint8", "uint8 # caf\u00e9").encode("cp1252")))
    assert (error.line, "UTF-8" in error.reason) == (15, True)


def test_missing_data_is_a_data_error_that_names_the_line(write):
    with pytest.raises(sk.DataError, match=r"clip\.csv: .*pipeline\.yaml:4; did you mean 'clips\.csv'"):
        sk.load_pipeline(write(edited(" clips.csv", "\n- clips.csv\n- clip.csv")))


@pytest.mark.parametrize(
    "value",
    [
        "!!python/object/apply:os.mkdir [ran]",
        "!!python/name:planted.f",
        "!!python/module:planted",
        "!include other.yaml",
        "{type: planted.f}",
        "{type: Loader}",
        "planted",
    ],
)
@pytest.mark.parametrize("key", ["order", "framework", "map", "collate"])
def test_loading_runs_and_imports_nothing(write, tmp_path, monkeypatch, key, value):
    (tmp_path / "planted.py").write_text("import os\nos.mkdir('ran')\nf = print")
    monkeypatch.syspath_prepend(tmp_path)
    assert mistake_in(write(edited("shuffle: true", f"{key}: {value}"))).line == 18
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("level", ["[{0}]", "{{<<: [{0}]}}"])
def test_aliases_are_bounded(write, level):
    levels = [f"a{i + 1}: &a{i + 1} " + level.format(", ".join([f"*a{i}"] * 9)) for i in range(12)]
    assert "aliases stand for more" in mistake_in(write("\n".join(["a0: &a0 {x: 1}", *levels]))).reason
    chain = [f"a{i + 1}: &a{i + 1} [*a{i}]" for i in range(2000)]
    assert "nested" in mistake_in(write("\n".join(["a0: &a0 1", *chain]))).reason


@pytest.mark.parametrize(
    ("module", "unneeded"),
    [
        ("stoker", "yaml ssl socket multiprocessing argparse concurrent.futures logging tempfile"),
        ("stoker.cli", "yaml ssl http.client multiprocessing"),
    ],
)
def test_a_start_imports_nothing_that_few_programs_need(module, unneeded):
    new = f"import sys, numpy; known = set(sys.modules); import {module}; print(*set(sys.modules) - known)"
    imported = subprocess.check_output([sys.executable, "-c", new], text=True).split()
    assert module in imported and not set(imported) & set(unneeded.split())


def test_the_published_schema_is_current():
    jsonschema.Draft202012Validator.check_schema(SCHEMA)
    published = json.loads(importlib.resources.files("stoker").joinpath("pipeline.schema.json").read_text())
    assert published == SCHEMA, "run: python tests/python/public_surface.py"


def test_only_functions_are_left_out_of_the_schema():
    specs = [*typing.get_args(sk._fields.Field)[1:], *typing.get_args(sk._frames.Frames | sk._ops.Op)]
    described = {sk.Loader: SCHEMA, sk.open: SCHEMA["$defs"]["Source"]}
    for spec in {*specs, sk.Shuffle, sk.Buckets, sk.Col} - {sk.Map}:
        described[spec] = SCHEMA["$defs"][spec.__name__]
    for target, schema in described.items():
        assert schema["description"]
        missing = set(inspect.signature(target).parameters) - set(schema["properties"])
        assert missing == ({"map"} if target is sk.Loader else set())


def test_a_new_argument_needs_only_its_hint_and_docstring(monkeypatch):
    @dataclasses.dataclass
    class Shelf:
        path: str | os.PathLike[str]
        size: int | str = "1GB"

    def function(shelf: Shelf | None = None, mode: typing.Literal["a", "b"] = "a"):
        """Does a thing.

        Args:
            mode: How it is
                done.
        """

    monkeypatch.setattr(sk, "Shelf", Shelf, raising=False)
    form = arguments_of(function)
    given = form.read(parse(b"{shelf: {path: here, size: 3}, mode: b}"), Place("/base"))
    assert given.arguments == {"shelf": Shelf("/base/here", 3), "mode": "b"}
    mode = form.own_schema({})["properties"]["mode"]
    assert mode == {"description": "How it is done.", "default": "a", "enum": ["a", "b"]}


@pytest.mark.parametrize(("old", "new"), [row[:2] for row in MISTAKES if not re.search("010|1:30", row[1])])
def test_the_schema_refuses_these_mistakes_too(old, new):
    assert VALIDATOR.is_valid(yaml.safe_load(BASE))
    assert not VALIDATOR.is_valid(yaml.safe_load(edited(old, new)))


def changes_of(value):
    """Each document that differs from this one in a single place."""
    yield from [None, True, 2, 2.0, 0.5, "center", [], [1, 2], [[1], [2]], ["a"], {}, {"type": "Flip"}]
    yield {"type": "Col", "name": "n"}
    if isinstance(value, dict):
        yield value | {"stranger": 1}
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        without = copy.copy(value)
        del without[key]
        yield without
        for change in changes_of(value[key]):
            changed = copy.copy(value)
            changed[key] = change
            yield changed


def test_the_reader_and_the_schema_agree_on_every_small_change(monkeypatch):
    # The ranges of numbers are the Python API's to judge, and not the schema's.
    for spec in (sk._spec.Spec, sk.Shuffle, sk.Buckets):
        monkeypatch.setattr(spec, "__post_init__", lambda self: None)
    whole = yaml.safe_load(VERSION_1.read_text().replace("1e-4", "0.0001"))
    least = {"version": 1, "data": "a", "fields": {}}
    parts = [{"fields": {name: field}} for name, field in whole.pop("fields").items()]
    parts += [{name: value} for name, value in whole.items()]
    parts += [{"order": {"type": "Buckets", "by": ["n"], "batch_size": {"2": 1}}}]
    parts += [{"pack": {"as": "video", "media": ["path"], "append": True, "on_error": "skip"}}]
    verdicts = []
    for change in (change for part in parts for change in changes_of(part) if isinstance(change, dict)):
        document = least | change
        try:
            PipelineFile(json.dumps(document).encode(), "pipeline.yaml")
            verdicts.append(True)
        except sk.PipelineError:
            verdicts.append(False)
        assert verdicts[-1] == VALIDATOR.is_valid(document), document
    assert min(verdicts.count(True), verdicts.count(False)) > 300


def test_the_manuals_examples_are_valid():
    manual = (Path(__file__).parents[2] / "docs/pipeline-files.md").read_text()
    examples = re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)
    assert len(examples) > 2
    for example in examples:
        keys = {"version": "1", "data": "a", "fields": "{}"}
        rest = [f"{key}: {value}\n" for key, value in keys.items() if f"\n{key}:" not in f"\n{example}"]
        PipelineFile((example + "".join(rest)).encode(), "example.yaml")


def write_shard(path, video):
    with tarfile.open(path, "w") as shard:
        shard.add(video, f"{video.stem}.mp4")


@pytest.mark.parametrize("source", ["[0.tar, 1.tar]", "'{0..1}.tar'", "'*.tar'"])
def test_shards_are_found_beside_the_file(folder, write, source):
    for number in range(2):
        write_shard(folder / f"{number}.tar", folder / f"0{number}.mp4")
    text = edited("clips.csv", f"{{source: {source}}}").replace("n: path", "n: mp4").replace("  n: n\n", "")
    data = sk.open([folder / "0.tar", folder / "1.tar"])
    twin = sk.Loader(data, {"video": dataclasses.replace(VIDEO, column="mp4")}, batch_size=2, shuffle=True)
    assert_same_batches(sk.load_pipeline(write(text)), twin)


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("endpont: x", "did you mean 'endpoint'?"),
        ("secret_key: 12345", "put it in quotes"),
        ("secret_key:12345", "space after the colon"),
        ("secret_key 12345", "did you mean 'secret_key'?"),
        ("secret_key: '12345'", "needs both"),
        ("credentials: planted.f", "takes a Python function"),
    ],
)
def test_mistakes_in_storage_show_no_secret(write, option, words):
    error = mistake_in(write(edited("clips.csv", f"\n  source: clips.csv\n  storage: {{{option}}}")))
    assert words in error.reason and "12345" not in error.reason
    assert error.line == 4


def test_the_schema_has_the_stores_own_choices():
    options = SCHEMA["$defs"]["StorageOptions"]["properties"]
    assert options["addressing"]["enum"] == list(sk._core.Addressing.__members__)
    assert options["local"]["enum"] == list(sk._core.LocalReads.__members__)


def test_data_on_s3_is_reached_as_the_file_says(folder, write, s3):
    bucket = s3.bucket()
    for name in ["clips.csv", *(f"0{number}.mp4" for number in range(4))]:
        s3.client.put_object(Bucket=bucket.removeprefix("s3://"), Key=name, Body=(folder / name).read_bytes())
    data = json.dumps({"source": f"{bucket}/clips.csv", "storage": s3.storage})
    twin = sk.Loader(sk.open(folder / "clips.csv"), {"video": VIDEO, "n": "n"}, batch_size=2, shuffle=True)
    text = edited("clips.csv", data) + "cache: {path: cache, size: 1GB}"
    assert_same_batches(sk.load_pipeline(write(text)), twin)
    assert any((folder / "cache").iterdir())
