"""`stoker draft`, over HTTP against a scripted server. What it writes is judged by loading it."""

import dataclasses
import email.utils
import json
import os
import re
import shutil
import socket
import sys
import tarfile
import time
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import yaml
from chats import draft, refusing, replying, saying, scripted
from fault_proxy import Reply
from PIL import Image
from videos import encode, ffmpeg

import stoker as sk
from stoker._pipeline.document import parse
from stoker._pipeline.file import PipelineFile
from stoker._pipeline.forms import Anything, Place
from stoker.cli.draft import endpoint, prompt, scope, text

KEY = "sk-0123456789abcdef"
RESIZE = {"type": "Resize", "size": [12, 16]}
HUGE = {"type": "Resize", "size": [16000, 16000]}
VIDEO = {"type": "Video", "column": "path", "frames": {"type": "Clip", "n": 4, "fps": 8}, "ops": [RESIZE]}
GOOD = {
    "fields": {"video": VIDEO, "label": "label"},
    "filter": [{"probe": "duration", "min": 2}, {"column": "class", "is_not": "swim"}],
    "order": {"type": "Shuffle", "balance": "class"},
    "batch_size": 3,
}


def with_video(**changes):
    return GOOD | {"fields": {"video": VIDEO | changes}}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Twelve rows. Those of 0.mp4 last 1 s, the others 2 s or more, and only 2.mp4 is upright."""
    folder = tmp_path_factory.mktemp("private-place")
    for number, shape in enumerate([(25, 32, 48), (50, 32, 48), (60, 48, 32)]):
        encode(folder / f"{number}.mp4", np.zeros((*shape, 3), np.uint8))
    lines = ["path,class,label,caption,origin"]
    for row in range(12):
        label = (0, 0, 1, 2)[row % 4]
        kind = ("run", "jump", "swim")[label]
        lines.append(f"{row % 3}.mp4,{kind},{label},confidential {row},http://127.0.0.1:1/{row % 2}.mp4")
    (folder / "clips.csv").write_text("\n".join(lines))
    return folder / "clips.csv"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(endpoint, "_FIRST_PAUSE_SECONDS", 0.001)
    monkeypatch.setenv("STOKER_DRAFT_API_KEY", KEY)
    monkeypatch.setenv("STOKER_DRAFT_MODEL", "tiny")
    monkeypatch.delenv("STOKER_DRAFT_ENDPOINT", raising=False)


@pytest.fixture
def ask(data):
    """Gives the status, what was printed and the requests. It checks what must hold however a draft ends."""

    def ask(*script, options=(), description="4 frames at 8 fps", source=data, suffix=""):
        before = set(os.listdir())
        with scripted(*script) as server:
            status, printed = draft(
                description, "--data", source, "--endpoint", server.url + suffix, *options
            )
        assert KEY not in printed and "\x1b" not in printed
        assert all(KEY not in json.dumps(request.body) for request in server.requests)
        assert set(os.listdir()) - before <= ({"pipeline.yaml"} if status == 0 else set())
        return status, printed, server.requests

    return ask


def test_a_draft_is_written_explained_and_loads(ask):
    status, printed, (request,) = ask(GOOD, description="4 frames at 8 fps, 12x16, 77 to a batch")
    assert status == 0
    assert (request.path, request.headers["Authorization"]) == ("/v1/chat/completions", f"Bearer {KEY}")
    for words in [
        'those where the duration is at least 2 s, and class is not "swim". That is 6 of 12.',
        "video: from path, 4 frames at 8 fps from a random start; resized to 12 x 16; uint8",
        "each class is drawn equally often",
        "video: uint8 [3, 4, 3, 12, 16]\n  label: int64 [3]",
        "Note: The description has 77, but the file has not.",
    ]:
        assert words in printed
    written = yaml.safe_load(Path("pipeline.yaml").read_text())
    jsonschema.validate(written, sk.pipeline_schema())
    assert {key: written[key] for key in GOOD} == GOOD
    with sk.load_pipeline("pipeline.yaml") as loader:
        assert (len(loader.data), next(iter(loader))["video"].shape) == (6, (3, 4, 3, 12, 16))


def test_what_is_sent_is_what_is_shown_and_holds_no_paths_or_free_text(ask, data):
    status, shown, unsent = ask(GOOD, options=["--show-request"])
    assert (status, unsent, os.listdir()) == (0, [], [])
    _, _, (request,) = ask(GOOD)
    assert request.body == json.loads(shown)
    assert request.body["messages"][-1]["content"].splitlines() == [
        "Data: 12 rows. Columns:",
        '- "path": video files; duration 1 to 2.4; fps 25; frames 25 to 60; height 32 to 48; width 32 to 48; '
        "some or all without sound",
        '- "class": text; 3 values: "run", "jump", "swim"',
        '- "label": numbers; 0 to 2; 3 values',
        '- "caption": text',
        '- "origin": text; 2 values',
        "Request: 4 frames at 8 fps",
    ]
    assert not re.search(r"private-place|\.mp4|confidential|127\.0", shown)
    schema = request.body["response_format"]["json_schema"]["schema"]
    jsonschema.Draft202012Validator.check_schema(schema)
    jsonschema.validate(GOOD, schema)
    buckets = [GOOD | {"order": {"type": "Buckets", "by": by}} for by in (["label"], ["run"], [])]
    answers = [*buckets, with_video(column="origin")]
    assert list(map(jsonschema.Draft202012Validator(schema).is_valid, answers)) == [True, False, False, False]


def test_no_values_holds_for_corrections_too(ask):
    misspelt = GOOD | {"filter": [{"column": "class", "is": "swimm"}]}
    status, _, requests = ask(misspelt, options=["--no-values"])
    assert status == 1 and not re.search(r"jump|swim\b|; 0 to 2", json.dumps([own.body for own in requests]))


@pytest.mark.parametrize(
    "answer",
    [
        f"Here it is: {json.dumps(GOOD)} Enjoy!",
        f"<think>Perhaps {{no}}.</think>\n```json\n{json.dumps(GOOD, indent=chr(9))}\n```\nUse {{it}}.",
        f"```yaml\nversion: 1\n{yaml.safe_dump(GOOD)}```",
        [{"type": "text", "text": json.dumps(GOOD | {"pack": None, "seed": None})}],
    ],
)
def test_an_answer_is_found_among_other_words(ask, answer):
    assert ask(answer, options=["--attempts", 1])[0] == 0
    assert len(sk.load_pipeline("pipeline.yaml").data) == 6


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ("I would rather not.\x1b[2J", "holds no JSON"),
        (saying(None), "holds no JSON"),
        ('{"fields": {"video": ', "is not JSON"),
        (saying(GOOD, "length"), "did not end within 4,096 tokens"),
        ({"batch_size": 2}, "needs 'fields'"),
        ({"fields": {"video": "path"}}, "no field reads a file"),
        (with_video(frames={"type": "Clip", "n": 2, "strde": 2}), "did you mean 'stride'?"),
        (with_video(mean=0.5), "float"),
        (GOOD | {"fields": {"video": VIDEO, "y": "labl"}}, "did you mean 'label'?"),
        (GOOD | {"filter": [{"column": "class", "is_not": "swimming"}]}, "did you mean 'swim'?"),
        (GOOD | {"filter": [{"column": "label", "min": 5}]}, "none of the 12 rows is left"),
        (GOOD | {"filter": [{"probe": "duration", "min": 60}]}, "none meets: the duration is at least 60 s"),
        (
            GOOD | {"order": {"type": "Buckets", "by": "label", "batch_size": {"0": 2}}},
            "no entry for some bucket",
        ),
        (GOOD | {"order": {"type": "Buckets", "by": ["path", "origin"], "batch_size": {"a": 2}}}, "no entry"),
        (GOOD | {"order": {"type": "Buckets", "by": "path", "batch_size": {"0.mp4": -1}}}, "each batch size"),
        # There is one for each row before the probe, and not after it.
        (GOOD | {"order": {"type": "Shuffle", "weights": [1] * 9}}, "9 weights, but the dataset has 6 rows"),
        (GOOD | {"pack": {"quality": 90}}, "from 30 to 60"),
        # These show only when it runs.
        (with_video(ops=[]), "shape"),
        (with_video(ops=[{"type": "Crop", "size": 224}]), "224"),
        (with_video(ops=[{"type": "Crop", "size": 224}]) | {"on_error": "skip"}, "224"),
        (with_video(ops=[{"type": "Crop", "size": 224}]) | {"on_error": "replace"}, "224"),
        ({"fields": {"sound": {"type": "Audio", "column": "path"}}}, "audio"),
        (
            with_video(frames={"type": "Clip", "n": 900}, ops=[{"type": "Resize", "size": [9000] * 2}]),
            "219 GB",
        ),
        (with_video(ops=[HUGE, {"type": "ColorJitter", "hue": 0.1}, RESIZE]), "3.07 GB"),
        ({"fields": {"a": VIDEO, "b": VIDEO | {"frames": None, "like": "a", "ops": [HUGE]}}}, "3.07 GB"),
        # These are beyond a draft's reach.
        (GOOD | {"data": "other.csv"}, "cannot have 'data'"),
        (GOOD | {"cache": {"path": "cache", "size": "1GB"}}, "cannot have 'cache'"),
        (GOOD | {"map": "os.getcwd"}, "cannot have 'map'"),
        (GOOD | {"collate": "os.getcwd"}, "collate must be"),
        (GOOD | {"pack": {"dest": "pack"}}, "pack has no 'dest'"),
        (GOOD | {"pack": {"media": ["origin"]}}, "'origin' is not a column of files"),
        (GOOD | {"filter": [{"probe": "readable", "column": "origin"}]}, "'origin' is not a column of files"),
        (with_video(column="origin"), "'origin' is not a column of files"),
        (with_video(ops=[{"type": "Map", "fn": "os.getcwd"}]), "takes a Python function"),
        ("fields: !!python/name:os.getcwd", "is not allowed"),
        ('fields: {a: label}\n"<<": {data: other.csv}', "cannot have '<<'"),
        ("fields: {a: label}\n<<: {data: other.csv}", "cannot have 'data'"),
    ],
)
def test_a_fault_is_fed_back_without_the_names_of_files(ask, answer, words):
    status, printed, (first, second) = ask(answer, GOOD, options=["--json"])
    correction = second.body["messages"][-1]["content"]
    assert status == 0 and words in correction
    assert second.body["messages"][:-2] == first.body["messages"]
    assert not re.search(r"private-place|\.mp4|pipeline\.yaml", correction)
    facts = json.loads(printed)
    assert [own["error"] is None for own in facts["attempts"]] == [False, True]
    assert (facts["output"], facts["batch"]["video"]["shape"]) == ("pipeline.yaml", [3, 4, 3, 12, 16])


def test_attempts_are_bounded_and_failure_leaves_the_old_file(ask):
    Path("pipeline.yaml").write_text("mine")
    status, printed, requests = ask("no", options=["--attempts", 4, "--force"])
    assert (status, len(requests), Path("pipeline.yaml").read_text()) == (1, 4, "mine")
    assert "Nothing was written" in printed
    assert len(requests[-1].body["messages"]) == len(requests[1].body["messages"])


def test_a_file_is_replaced_only_when_asked(ask):
    def meanwhile(_):
        Path("../pipeline.yaml").write_text("mine")
        return GOOD

    os.mkdir("inner")
    os.chdir("inner")
    output = ["--output", "../pipeline.yaml"]
    assert ask(meanwhile, options=output)[0] == 1
    status, printed, requests = ask(GOOD, options=output)
    assert (status, requests, Path("../pipeline.yaml").read_text()) == (
        2,
        [],
        "mine",
    ) and "--force" in printed
    assert ask(GOOD, options=[*output, "--force"])[0] == 0
    assert sk.load_pipeline("../pipeline.yaml").batch_size == 3


def test_text_stays_text_in_the_file(ask):
    odd = "x\ncache: {path: c}\u2028seed: 5\x85\x1b[0m é😀 #"
    status, _, _ = ask({"fields": {odd: VIDEO, "1e3": "label", "no": "class"}}, description=odd)
    file = PipelineFile.read("pipeline.yaml")
    assert (status, list(file.fields), file.option("cache"), file.option("seed")) == (
        0,
        [odd, "1e3", "no"],
        None,
        0,
    )
    values = [odd, "1e3", "010", "null", "", "<<", "a: b", ".inf", "../a", "~", 1e-9, 1e22, -3, True, None]
    assert Anything().take(parse(text.inline(values).encode()), Place("")) == values


@pytest.mark.parametrize("retry_after", ["0.3", "date"])
def test_throttling_is_waited_out(ask, retry_after):
    def throttle(_):
        date = email.utils.formatdate(time.time() + 1.5, usegmt=True)
        return refusing(429, "slow down", Retry_After=retry_after.replace("date", date))

    status, _, (first, second) = ask(throttle, GOOD, options=["--attempts", 1])
    assert status == 0 and second.time - first.time >= 0.3 and second.body == first.body


def test_passing_faults_are_retried(ask):
    cut = dataclasses.replace(saying(GOOD), cut_at=20)
    status, _, requests = ask(refusing(503, "loading"), lambda _: None, cut, GOOD, options=["--attempts", 1])
    assert (status, len(requests)) == (0, 4)


@pytest.mark.parametrize(
    ("reply", "count", "words"),
    [
        (refusing(429, "slow down", Retry_After="soon"), 5, "HTTP 429: slow down"),
        (refusing(429, "slow down", Retry_After="7200"), 1, "asks for a wait of 2.0 h"),
        (replying(429, {"error": {"code": "insufficient_quota", "message": "pay"}}), 1, "HTTP 429: pay"),
        (refusing(401, f"wrong key {KEY[:9]}..."), 1, "HTTP 401: it does not accept the key\n"),
        (refusing(403, f"{KEY} may not\x1b[2J"), 1, "HTTP 403: *** may not"),
        (refusing(404, "no such model"), 1, "no such model"),
        (refusing(400, "the context is too long"), 3, "the context is too long"),
        (saying(None, refusal="I cannot help"), 1, "the model refused: I cannot help"),
        (saying("", "content_filter"), 1, "content filter"),
        (saying(f"Your key is {KEY}"), 3, "Your key is ***"),
        (Reply(200, {}, b"<html>Log in</html>"), 1, "no chat completion: <html>Log in"),
        (replying(200, {"choices": []}), 1, "no chat completion"),
    ],
)
def test_a_server_that_will_not_is_reported(ask, reply, count, words):
    status, printed, requests = ask(reply)
    assert (status, len(requests)) == (1, count) and words in printed


@pytest.mark.parametrize("drip", [b"", b" "])
def test_a_silent_or_dripping_server_times_out(ask, drip):
    def stall(handler):
        handler.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" * len(drip))
        while not handler.server.ended.wait(0.02):
            handler.wfile.write(drip)

    status, printed, requests = ask(stall, options=["--timeout", 0.3])
    assert status == 1 and len(requests) <= 1 and "no answer within 0.3 s" in printed


@pytest.mark.parametrize("code", [301, 302, 303, 307, 308])
def test_nothing_follows_a_redirect(ask, code):
    with scripted(GOOD) as other:
        status, printed, _ = ask(Reply(code, {"Location": f"{other.url}/chat/completions?key={KEY}"}))
    assert (status, other.requests) == (1, []) and f"redirects to {other.url}" in printed


def test_a_server_is_asked_only_for_what_it_can_do(ask):
    def choosy(handler):
        body = handler.server.requests[-1].body
        if "max_tokens" in body:
            return refusing(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        if "temperature" in body:
            return refusing(400, "Unsupported value: 'temperature'")
        if kind := body.get("response_format", {}).get("type"):
            return refusing(500, "no json_schema here") if kind == "json_schema" else refusing(422, "no")
        return GOOD if "That fails" in body["messages"][-1]["content"] else "hm"

    status, _, requests = ask(choosy)
    formats = [own.body.get("response_format", {}).get("type") for own in requests]
    assert (status, formats) == (0, ["json_schema"] * 3 + ["json_object", None, None])
    assert requests[-1].body["max_completion_tokens"] == 4096


def test_the_model_and_the_key_come_from_where_the_user_says(ask, monkeypatch):
    monkeypatch.delenv("STOKER_DRAFT_MODEL")
    monkeypatch.delenv("STOKER_DRAFT_API_KEY")
    monkeypatch.setenv("OPENAI_API_KEY", KEY + "\n")
    status, printed, (listing,) = ask(replying(200, {"data": [{"id": "a"}, {"id": "b"}]}))
    assert status == 2 and "it has a, b" in printed and "Authorization" not in listing.headers
    options = ["--key-variable", "OPENAI_API_KEY"]
    only = replying(200, {"data": [{"id": "a"}]})
    status, _, (listing, chat) = ask(only, GOOD, options=options, suffix="/chat/completions/?v=1")
    assert (status, listing.path, chat.path) == (0, "/v1/models?v=1", "/v1/chat/completions?v=1")
    assert (chat.body["model"], chat.headers["Authorization"]) == ("a", f"Bearer {KEY}")


def test_wrong_usage_sends_nothing_and_shows_no_key(ask, data, monkeypatch):
    for options in (
        ["--key-variable", KEY],
        ["--endpoint", f"http://me:{KEY}@127.0.0.1:1/v1"],
        ["--endpoint", "127.0.0.1:1"],
        ["--endpoint", "http://127.0.0.1:port"],
        ["--endpoint", ""],
        ["--output", "pipeline.txt"],
        ["--output", "absent/pipeline.yaml"],
        ["--media", "label"],
    ):
        assert ask(GOOD, options=options)[::2] == (2, []), options
    assert ask(GOOD, description=" ")[::2] == (2, [])
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        status, printed, _ = ask(GOOD, options=["--endpoint", f"http://127.0.0.1:{closed.getsockname()[1]}"])
    assert status == 1 and "refused" in printed
    monkeypatch.setenv("STOKER_DRAFT_API_KEY", f"{KEY}\nmore")
    assert ask(GOOD)[::2] == (2, [])


def test_the_explanation_leaves_no_argument_out(ask):
    ops = [
        {"type": "Box", "box": [1, 2, 30, 29]},
        {"type": "Resize", "cover": 28, "filter": "bicubic"},
        {"type": "RandomResizedCrop", "size": [21, 22], "ratio": [0.6, 1.7]},
        {"type": "ColorJitter", "hue": 0.125},
        {"type": "Crop", "size": 19, "at": "three"},
        {"type": "Flip", "p": 0.35},
    ]
    fields = {
        "a": VIDEO
        | {"ops": ops, "layout": "CTHW", "dtype": "float16", "mean": 0.41, "std": 0.23, "end": 0.9},
        "b": VIDEO | {"frames": {"type": "Uniform", "fps": 11, "max": 26}},
        "c": VIDEO | {"frames": {"type": "At", "indices": [13, 14], "pad": "loop"}},
        "d": VIDEO | {"frames": {"type": "Segments", "n": 15}, "start": {"type": "Col", "name": "label"}},
    }
    answer = {
        "fields": fields,
        "filter": [{"column": "label", "is": 0}, {"column": "class", "is_not": "zzz"}],
        "order": {"type": "Shuffle", "epoch_size": 170},
        "batch_size": 5,
        "seed": 18,
        "collate": {"b": "pad", "c": "list"},
        "pack": {"short_side": 27},
    }
    status, printed, _ = ask(answer, options=["--json", "--attempts", 1])
    facts = json.loads(printed)
    said = " ".join(facts["explanation"])
    assert status == 0 and set(re.findall(r"\d+\.?\d*", json.dumps(answer))) <= set(
        re.findall(r"\d+(?:\.\d+)?", said)
    )
    assert all(word in said for word in ("bicubic", "CTHW", "loop", "three views", "the row's label", "pad"))
    assert facts["notes"] == ["No row's class is 'zzz'."]
    batch = next(iter(sk.load_pipeline("pipeline.yaml")))
    assert facts["batch"]["a"]["shape"] == list(batch["a"].shape) and facts["batch"]["c"]["list"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"order": {"type": "Buckets", "by": "label", "batch_size": 2}}, "epoch.\n  Batches: 2 to a batch"),
        (
            {"order": {"type": "Buckets", "by": "label", "batch_size": {"0": 2, "1": 0}, "shuffle": False}},
            "not shuffled.\n  Batches: sized by bucket (2 for 0, none for 1)",
        ),
        ({"on_error": "skip", "max_errors": 0.25}, "until more than 25% of the rows"),
        (with_video(ops=[RESIZE, {"type": "ColorJitter"}]), "colours left as they are"),
        ({"batch_size": 7, "drop_last": True}, "Note: With drop_last, so few rows give no batch"),
    ],
)
def test_the_explanation_says_what_will_happen(ask, changes, words):
    status, printed, _ = ask(GOOD | changes, options=["--attempts", 1])
    assert status == 0 and words in printed
    assert ("no batch" in printed) == (len(sk.load_pipeline("pipeline.yaml")) == 0)


def test_a_probe_of_another_column_is_told_apart(ask, data):
    Path("a.csv").write_text(f"path,mask\n{data.parent}/1.mp4,{data.parent}/0.mp4\n")
    answer = {"fields": {"video": VIDEO}, "filter": [{"probe": "duration", "max": 1, "column": "mask"}]}
    assert "the duration is at most 1 s (of mask)" in ask(answer, source="a.csv")[1]


def test_a_path_that_yaml_cannot_hold_is_not_held_against_the_model(ask, data):
    os.symlink(data.parent, folder := os.fsdecode(b"caf\xe9"))
    status, printed, requests = ask(GOOD, source=f"{folder}/clips.csv")
    assert (status, requests) == (2, []) and "not UTF-8" in printed


def test_shapes_that_vary_are_pointed_out_where_the_trial_did_not_mix_them(ask):
    status, printed, _ = ask(with_video(ops=[]) | {"batch_size": 1}, options=["--attempts", 1])
    assert status == 0 and "[1, 4, 3, varying, varying]" in printed and "differ in shape" in printed
    _, printed, _ = ask(with_video(ops=[]) | {"collate": "pad"}, options=["--force"])
    assert "[3, 4, 3, varying, varying]" in printed and "differ in shape" not in printed


def test_bad_files_are_not_held_against_the_model(ask, data):
    shutil.copytree(data.parent, "set")
    Path("set/0.mp4").write_bytes(b"broken")
    status, printed, _ = ask({"fields": {"video": VIDEO}}, source="set/clips.csv", options=["--attempts", 1])
    assert status == 0 and "4 of 12 files tried cannot be read" in printed
    assert draft("--data", "set/clips.csv", "--force")[0] == 0
    assert len(sk.load_pipeline("pipeline.yaml").data) == 8
    status, printed, requests = ask(GOOD, source=data, options=["--root", ".", "--force"])
    assert (status, requests) == (1, []) and "none of the files tried" in printed


def test_a_bad_tensor_does_not_cost_the_starter():
    os.mkdir("set")
    np.save("set/0.npy", np.zeros(3))
    Path("set/1.npy").write_bytes(b"broken")
    status, printed = draft("--data", "set")
    assert status == 0 and "1 of 2 files tried cannot be read, and will stop the run. Add on_error" in printed


def test_a_starter_suits_rarer_suffixes_clashing_names_and_lists_of_labels(data):
    shutil.copy(data.parent / "0.mp4", "a.m4v")
    rows = [{"path": "a.m4v", "video": "a.m4v", "label": labels} for labels in ([1, 2], [3])]
    Path("a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert draft("--data", "a.jsonl")[0] == 0
    batch = next(iter(sk.load_pipeline("pipeline.yaml", shuffle=False)))
    assert batch["path"].shape == batch["video"].shape == (2, 16, 3, 224, 224)
    assert list(map(list, batch["label"])) == [[1, 2], [3]]


def make_set(kind, data):
    if kind == "manifest":
        return data
    for name in ("cat/0", "cat/1", "dog/2", "dog/3"):
        (path := Path("set", name)).parent.mkdir(parents=True, exist_ok=True)
        if kind in ("images", "shard"):
            Image.new("RGB", (40 + int(name[-1]), 50)).save(f"{path}.jpg")
        elif kind == "arrays":
            np.savez(path, first=np.zeros(int(name[-1]) + 1), second=np.ones(2))
        elif name == "cat/0":
            picture = ["-f", "lavfi", "-i", "color=s=32x32:d=3"] * (kind == "mp4")
            ffmpeg("-f", "lavfi", "-i", "sine=d=3:r=8000", *picture, f"{path}.{kind}")
        else:
            shutil.copy(f"set/cat/0.{kind}", f"{path}.{kind}")
    if kind != "shard":
        return "set"
    with tarfile.open("a.tar", "w") as shard:
        shard.add("set")
    return "a.tar"


@pytest.mark.parametrize(
    ("kind", "name", "shape"),
    [
        ("manifest", "video", [16, 3, 224, 224]),
        ("mp4", "video", [16, 3, 224, 224]),
        ("images", "image", [3, 224, 224]),
        ("shard", "jpg", [3, 224, 224]),
        ("wav", "audio", [1, 160000]),
        ("arrays", "tensor", [None]),
    ],
)
def test_a_starter_needs_no_model_and_each_of_its_options_works(data, kind, name, shape):
    os.makedirs("deep/er")
    os.symlink("deep/er", "link")
    path = Path("link/train.yaml")
    status, printed = draft("--data", make_set(kind, data), "--output", path, "--json")
    assert status == 0, printed
    assert json.loads(printed)["batch"][name]["shape"][1:] == shape
    written = path.read_text()
    everything = re.sub(r"^( *)#(?! \S)", r"\1", written, flags=re.MULTILINE)
    assert everything != written and ("sound:" in written) == (kind == "mp4")
    for version in (written, everything):
        jsonschema.validate(yaml.safe_load(version), sk.pipeline_schema())
        with PipelineFile(version.encode(), path).loader(framework="numpy", batch_size=1) as loader:
            assert np.ndim(next(iter(loader))[name][0]) == len(shape)


def test_data_on_s3_is_named_with_its_store_and_without_keys(ask, data, s3, monkeypatch):
    bucket = s3.bucket()
    for file in data.parent.iterdir():
        s3.client.put_object(Bucket=bucket.removeprefix("s3://"), Key=file.name, Body=file.read_bytes())
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", s3.storage["access_key"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", s3.storage["secret_key"])
    options = ["--source-option", f"endpoint={s3.storage['endpoint']}"]
    status, _, requests = ask(with_video(ops=[]), GOOD, source=f"{bucket}/clips.csv", options=options)
    assert status == 0 and "s3://" not in json.dumps([own.body for own in requests])
    assert s3.storage["secret_key"] not in Path("pipeline.yaml").read_text()
    assert len(sk.load_pipeline("pipeline.yaml").data) == 6


def test_the_prompts_examples_are_valid_and_in_the_schemas_order():
    schema = scope.offered_schema()
    for answer in prompt.EXAMPLES.values():
        jsonschema.validate(answer, schema)
        PipelineFile(json.dumps({"version": 1, "data": "a"} | answer).encode(), "example.yaml")
        assert list(answer) == [key for key in schema["properties"] if key in answer]


@pytest.fixture
def drafting(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(Path(__file__).parents[2] / "benchmarks")])
    import drafting

    return drafting


@pytest.mark.slow
def test_the_benchmarks_answers_can_be_drafted_and_fit_no_other_case(ask, drafting, tmp_path):
    drafting.make_data(tmp_path)
    for case in drafting.CASES:
        settings = {key: case[key] for key in ("batch_size", "pack") if key in case} | {
            "filter": case.get("rows")
        }
        video = {key: case[key] for key in ("frames", "ops", "dtype", "mean", "std", "layout") if key in case}
        video = {
            key: own["any"][0] if isinstance(own, dict) and "any" in own else own
            for key, own in video.items()
        }
        settings |= {"fields": {"video": VIDEO | video}, "shuffle": case.get("shuffled")}
        settings |= {
            "order": case.get("balanced") and GOOD["order"],
            "on_error": case.get("skips_bad_files") and "skip",
        }
        assert ask(settings, source="clips.csv", options=["--force"])[0] == 0
        file = PipelineFile.read("pipeline.yaml")
        assert [other for other in drafting.CASES if not drafting.faults(file, other, tmp_path)] == [case]


@pytest.mark.slow
def test_a_real_model_behind_a_real_server(data, tmp_path, monkeypatch):
    from model_server import serving

    monkeypatch.delenv("STOKER_DRAFT_MODEL")
    model = "HuggingFaceTB/SmolLM2-360M-Instruct"
    options = [
        "7 frames at 15 fps, scaled to 48 by 48",
        "--data",
        data,
        "--max-tokens",
        300,
        "--timeout",
        900,
    ]
    with serving(model, tmp_path / "server.log", KEY) as url:
        monkeypatch.setenv("WRONG", "wrong")
        status, printed = draft(*options, "--endpoint", url, "--key-variable", "WRONG")
        assert status == 1 and "does not accept the key" in printed
        status, printed = draft(*options, "--endpoint", url, "--json")
    facts = json.loads(printed)
    assert (status, facts["model"]) == (0, model), printed
    assert next(iter(sk.load_pipeline("pipeline.yaml")))["video"].shape[1:] == (7, 3, 48, 48)
