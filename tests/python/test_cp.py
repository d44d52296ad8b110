import itertools
import json
import os
import random
import signal
import subprocess
import sys
import threading

import fsspec
import pytest
from fault_proxy import FaultProxy, Reply

import stoker as sk
from stoker.cli import main

FILES = {
    "a b+%20é.bin": b"awkward",
    "empty": b"",
    "deep/er/small": b"small",
    "large": random.Random(0).randbytes(33 * 2**20 + 1),
}
SMALL = {name: data for name, data in FILES.items() if name != "large"}


def fill(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def content(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def cp(s3, monkeypatch, capsys):
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)

    def run(*arguments, status=0):
        assert main(["cp", "--json", *map(str, arguments)]) == status
        printed = capsys.readouterr()
        return json.loads(printed.out) if printed.out else printed.err

    return run


def test_a_folder_goes_round_the_stores_unchanged(cp, s3, tmp_path):
    first, second = s3.bucket(), s3.bucket()
    stops = [
        fill(tmp_path / "from", FILES),
        f"{first}/x",
        second,
        f"memory://{tmp_path.name}",
        tmp_path / "to",
    ]
    for source, dest in itertools.pairwise(stops):
        facts = cp(source, dest)
        assert (facts["copied"], facts["bytes"]) == (4, sum(map(len, FILES.values())))
        assert cp(source, dest)["skipped"] == 4
    assert {name: s3.get(f"{second}/{name}") for name in FILES} == content(tmp_path / "to") == FILES
    fsspec.filesystem("memory").rm(tmp_path.name, recursive=True)


def test_a_repeat_copies_what_differs_even_at_the_same_size(cp, s3, tmp_path):
    dest = s3.bucket()
    cp(fill(tmp_path, {"a": b"1", "b": b"2", "c": b"3", "d": b"4"}), dest)
    (tmp_path / "a").write_bytes(b"9")
    os.utime(tmp_path / "a", (0, 0))
    s3.put(f"{dest}/b", b"8")
    s3.client.delete_object(**s3.place(f"{dest}/c"))
    facts = cp(tmp_path, dest)
    assert (facts["copied"], facts["skipped"]) == (3, 1)
    assert b"".join(s3.get(f"{dest}/{name}") for name in "abcd") == b"9234"


def test_one_file_goes_to_a_name_or_into_a_folder(cp, s3, tmp_path):
    source = s3.put(f"{s3.bucket()}/in/a b.bin", b"1")
    presigned = s3.client.generate_presigned_url("get_object", s3.place(source))
    cp(source, tmp_path / "named")
    cp(source, tmp_path)
    cp(presigned, f"{tmp_path}/new/")
    assert content(tmp_path) == {"named": b"1", "a b.bin": b"1", "new/a b.bin": b"1"}


def test_bad_sources_are_listed_and_the_rest_is_copied(cp, tmp_path):
    (fill(tmp_path / "from", SMALL) / "link").symlink_to("nowhere")
    facts = cp(tmp_path / "from", tmp_path / "to", status=1)
    assert [failure["path"] for failure in facts["errors"]] == [str(tmp_path / "from/link")]
    assert content(tmp_path / "to") == SMALL


def test_a_key_cannot_lead_out_of_the_destination(cp, s3, tmp_path):
    source = s3.upload(fill(tmp_path / "from", {"up/escape": b"1", "fine": b"2"}))

    def rename(request):  # MinIO would not take such a key, but S3 does.
        reply = request.forward()
        if "list-type" in request.path:
            reply.body = reply.body.replace(b"/up/", b"/../")
        return reply

    with FaultProxy(s3.port) as proxy:
        proxy.rule = rename
        facts = cp(source, tmp_path / "out/to", "--source-option", f"endpoint={proxy.endpoint}", status=1)
    assert "'..'" in facts["errors"][0]["reason"]
    assert content(tmp_path / "out") == {"to/fine": b"2"}


def test_a_url_that_has_lost_a_slash_makes_no_folder(cp, numbered, tmp_path, monkeypatch):
    fill(tmp_path / "from", SMALL)
    monkeypatch.chdir(tmp_path)
    assert "write s3://" in cp("from", "s3:/bucket/to", status=1)
    with pytest.raises(sk.StorageError, match="write s3://"):
        sk.pack(numbered[0].parent, "s3:/bucket/pack", as_="copy")
    assert [path.name for path in tmp_path.iterdir()] == ["from"]


def test_wrong_usage_and_missing_sources(cp, tmp_path):
    fill(tmp_path, SMALL)
    assert "lies inside" in cp(tmp_path, tmp_path / "inner", status=2)
    assert "s3cret" not in cp(tmp_path, "s3://b/c", "--dest-option", "secret_key=s3cret", status=2)
    assert "no such file" in cp(tmp_path / "absent", tmp_path / "to", status=1)
    assert "cannot be written" in cp(tmp_path / "deep", tmp_path / "empty", status=1)
    assert content(tmp_path) == SMALL


@pytest.mark.parametrize(("stop", "upload"), [(signal.SIGINT, True), (signal.SIGKILL, False)])
def test_a_stopped_copy_leaves_no_part_and_goes_on_later(cp, s3, tmp_path, stop, upload):
    local, bucket = tmp_path / "files", s3.bucket()
    if upload:
        source, dest, side = fill(local, FILES), bucket, "--dest-option"
    else:
        source, dest, side = s3.upload(fill(tmp_path / "from", FILES), bucket), local, "--source-option"
    halfway, stopped = threading.Event(), threading.Event()

    def hold(request):
        if "partNumber=1" in request.path or request.headers.get("range", "").startswith(f"bytes={2**25}-"):
            halfway.set()
            stopped.wait(60)
        return request.forward()

    with FaultProxy(s3.port) as proxy:
        proxy.rule = hold
        arguments = [str(source), str(dest), side, f"endpoint={proxy.endpoint}"]
        with subprocess.Popen([sys.executable, "-m", "stoker", "cp", *arguments]) as process:
            assert halfway.wait(60)
            process.send_signal(stop)
            proxy.stall(0.3)
            stopped.set()
        assert process.returncode in (128 + stop, -stop)
        if upload:
            listed = s3.client.list_objects_v2(Bucket=bucket[5:]).get("Contents", [])
            there = {entry["Key"]: s3.get(f"{bucket}/{entry['Key']}") for entry in listed}
            assert "Uploads" not in s3.client.list_multipart_uploads(Bucket=bucket[5:])
        else:
            there = content(local)
        assert there.items() <= SMALL.items()
        assert cp(*arguments)["copied"] >= len(FILES) - len(there)
    assert (s3.get(f"{bucket}/large") if upload else content(local)["large"]) == FILES["large"]


def test_no_source_is_overwritten_however_the_places_are_spelt(cp, s3, tmp_path):
    files = {"v/x": b"outer", "v/v/x": b"inner, longer"}
    fill(tmp_path, files)
    assert "would be overwritten" in cp(tmp_path / "v", tmp_path, status=2)
    assert "lies inside it" in cp((tmp_path / "v").as_uri(), tmp_path / "v" / "copy", status=2)
    assert content(tmp_path) == files
    bucket = s3.bucket()
    copy = f"{bucket}/d/backup".replace("s3://", "s3a://")
    assert "lies inside it" in cp(f"{bucket}/d", copy, "--source-option", "retries=3", status=2)


def test_urls_that_differ_only_in_their_query_are_different_files(cp, s3, tmp_path):
    with FaultProxy(s3.port) as server:
        server.rule = lambda request: Reply(200, {"ETag": '"same"'}, request.path[-1:].encode())
        for number in "12":
            cp(f"{server.endpoint}/get?id={number}", tmp_path / "copy")
            assert (tmp_path / "copy").read_text() == number


def test_an_empty_object_does_not_hide_the_folder_of_its_name(cp, s3, tmp_path):
    bucket = s3.bucket()
    s3.put(f"{bucket}/mark/a", b"content")
    # AWS allows such an object, but MinIO would then list nothing below it.
    marker = Reply(200, {"ETag": '"empty"'})
    with FaultProxy(s3.port) as proxy:
        proxy.rule = lambda request: marker if request.path.endswith("/mark") else request.forward()
        cp(f"{bucket}/mark", tmp_path / "out", "--source-option", f"endpoint={proxy.endpoint}")
    assert content(tmp_path / "out") == {"a": b"content"}


def test_a_replaced_file_keeps_its_permissions(cp, tmp_path):
    fill(tmp_path, {"new": b"new", "old": b"old"})
    (tmp_path / "old").chmod(0o600)
    cp(tmp_path / "new", tmp_path / "old")
    assert ((tmp_path / "old").stat().st_mode & 0o777, (tmp_path / "old").read_bytes()) == (0o600, b"new")
