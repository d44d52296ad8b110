"""A pack gives what its source gave."""

import functools
import http.server
import io
import json
import os
import pickle
import threading

import numpy as np
import pack_reference
import PIL.Image
import pyarrow as pa
import pytest
from fault_proxy import FaultProxy
from packs import assert_same_samples, files_in, folder_of, make_pack, samples_of, videos_shown
from scans import problems_of, scan
from shards import table_of, write_parquet, write_tar
from videos import ffmpeg, psnr

import stoker as sk
from stoker._diagnosis import pack_gain
from stoker.cli import main

WHOLE = sk.Video("path", lambda ctx: ctx.window)
FORMS = [{}, {"stride": 3}, {"as_": "frames"}, {"as_": "copy"}]


def picture(height, width, shade=0):
    y, x = np.mgrid[:height, :width]
    return np.stack(
        [x * 200 // width + shade, y * 200 // height, (x + y) * 200 // (height + width)], -1
    ).astype("u1")


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_rows_frames_and_times_are_the_sources(numbered, tmp_path, form):
    names = [f"{'ab'[v % 2]}/{v} ü#?.mp4" for v in range(4)]
    source = sk.open(folder_of(numbered[:4], tmp_path / "source", names))
    report = make_pack(source, tmp_path / "pack", **form)
    times = [sk.VideoReader(source.locate(row)).timestamps for row in range(4)]
    (tmp_path / "source").rename(tmp_path / "gone")
    (tmp_path / "pack").rename(tmp_path / "moved")

    data = sk.open(tmp_path / "moved")
    assert (report.version, report.rows, report.files, data.version) == (1, 4, 4, 1)
    assert table_of(data) == table_of(source)
    assert data.fingerprint == source.fingerprint
    assert videos_shown(data) == [0, 2, 1, 3]
    for row in range(4):
        np.testing.assert_array_equal(sk.VideoReader(data.locate(row)).timestamps, times[row])
    assert WHOLE.read(data.locate(3)).shape == (43, 3, 48, 64)


def test_a_copy_of_every_hard_case_has_the_very_same_pixels(ok, tmp_path):
    source = sk.open(sorted(ok.iterdir()))
    assert make_pack(source, tmp_path, as_="copy").psnr is None
    assert_same_samples(
        sk.open(tmp_path), source, clip=sk.Video("path", sk.Uniform(3), [sk.Resize((32, 32))])
    )


def test_every_kind_of_column_is_kept(numbered, tmp_path):
    rows = [
        {
            "path": str(numbered[0]),
            "views": [str(numbered[1]), str(numbered[0])],
            "n": -(2**63),
            "x": 0.1,
            "ok": True,
            "box": [1, 2],
            "says": "a\0'b\n€",
            "was": "gone.mp4",
        },
        {
            "path": str(numbered[0]),
            "views": [],
            "n": 2**63 - 1,
            "x": None,
            "ok": False,
            "box": [],
            "says": "",
            "was": "lost.mp4",
        },
    ]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    source = sk.open(tmp_path / "rows.jsonl")
    report = make_pack(source, tmp_path / "pack", as_="copy")
    data = sk.open(tmp_path / "pack")
    assert (report.media, report.files) == (["path", "views"], 2)
    assert repr(table_of(data)) == repr(table_of(source))
    assert data.fingerprint == source.fingerprint
    assert ".shard#" in data.locate(0, "views", 1)
    assert sk.open(tmp_path / "pack", columns=["n"]).columns == ["n"]


def test_columns_can_be_chosen_and_web_addresses_beside_media_are_not_fetched(numbered, tmp_path):
    source = sk.open({"a": numbered[:1], "b": numbered[1:2], "url": ["http://127.0.0.1:1/1.mp4"]})
    assert make_pack(source, tmp_path / "both", as_="copy").media == ["a", "b"]
    assert make_pack(source, tmp_path / "one", as_="copy", media=["b"]).media == ["b"]
    assert sk.open(tmp_path / "one").locate(0, "a") == str(numbered[0])
    with pytest.raises(ValueError, match="none of the columns 'says' seems to name media"):
        make_pack({"says": ["hello"]}, tmp_path / "none")
    assert not (tmp_path / "none").exists()


@pytest.mark.parametrize("form", [{"short_side": 24}, {"as_": "copy"}], ids=str)
def test_audio_is_the_same_samples_at_the_same_times(numbered, tmp_path, form):
    (tmp_path / "source").mkdir()
    sound = ["-itsoffset", 0.2, "-f", "lavfi", "-i", "anoisesrc=d=1.2:seed=1"]
    for name, codec in {"a.mp4": "aac", "b.mkv": "libopus", "c.ts": "mp2", "d.mov": "pcm_s16le"}.items():
        ffmpeg("-i", numbered[0], *sound, "-c:v", "copy", "-c:a", codec, tmp_path / "source" / name)
    source = sk.open(tmp_path / "source")
    make_pack(source, tmp_path / "pack", **form)
    fields = {
        "video": sk.Video("path", sk.Clip(8)),
        "with": sk.Audio("path", like="video"),
        "all": sk.Audio("path", rate=16000),
    }
    packed, originals = (samples_of(data, **fields) for data in (sk.open(tmp_path / "pack"), source))
    for got, wanted in zip(packed, originals, strict=True):
        assert wanted["all"].any()
        np.testing.assert_array_equal(got["with"], wanted["with"])
        np.testing.assert_array_equal(got["all"], wanted["all"])


def test_a_silent_video_says_so_as_before(numbered, tmp_path):
    make_pack(numbered[:1], tmp_path)
    with pytest.raises(sk.DataError) as before:
        sk.Audio("path").read(numbered[0])
    with pytest.raises(sk.DataError) as after:
        samples_of(sk.open(tmp_path), sound=sk.Audio("path"))
    assert after.value.reason == before.value.reason


def test_info_has_the_stored_and_the_original_size_even_when_packed_twice(numbered, tmp_path):
    report = make_pack(numbered[:1], tmp_path / "once", short_side=36)
    assert "a crop given in pixels" in str(report)
    make_pack(tmp_path / "once", tmp_path / "twice", short_side=24)
    make_pack(tmp_path / "twice", tmp_path / "copied", as_="copy")
    for name, size in {"once": (36, 48), "twice": (24, 32), "copied": (24, 32)}.items():
        data = sk.open(tmp_path / name)
        info = sk.VideoReader(data.locate(0)).info
        assert (info.size, info.original_size) == (size, (48, 64))
        assert videos_shown(data) == [0]
    assert sk.VideoReader(numbered[0]).info.original_size == (48, 64)
    assert "a crop given in pixels" not in str(make_pack(numbered[:1], tmp_path / "same", short_side=48))


def test_jpegs_are_scaled_and_masks_tensors_and_sounds_are_kept(tmp_path):
    PIL.Image.fromarray(picture(120, 160)).save(tmp_path / "large.jpg", quality=95)
    PIL.Image.fromarray(picture(30, 40)).save(tmp_path / "small.jpg")
    PIL.Image.fromarray(picture(120, 160)[..., 0] // 64).save(tmp_path / "mask.png")
    np.savez(tmp_path / "arrays.npz", a=np.arange(5), b=np.eye(2))
    ffmpeg("-f", "lavfi", "-i", "sine=d=0.2", tmp_path / "tone.flac")
    columns = {
        "path": ["large.jpg", "small.jpg"],
        "mask": ["mask.png"] * 2,
        "arrays": ["arrays.npz"] * 2,
        "tone": ["tone.flac"] * 2,
    }
    source = sk.open(columns, root=tmp_path)
    report = make_pack(source, tmp_path / "pack", short_side=60)
    assert (report.files, report.files_scaled, report.images_unscaled) == (5, 1, 1)

    data = sk.open(tmp_path / "pack")
    assert_same_samples(
        data, source, mask=sk.Image("mask"), b=sk.Tensor("arrays", key="b"), tone=sk.Audio("tone")
    )
    assert_same_samples(data.take([1]), source.take([1]), image=sk.Image("path"))
    seen = sk.Samples(
        data, {"image": sk.Image("path")}, map=lambda sample, ctx: {**sample, "was": ctx.info.original_size}
    )[0]
    expected = PIL.Image.open(tmp_path / "large.jpg").resize((80, 60), PIL.Image.Resampling.BICUBIC)
    assert psnr(seen["image"].transpose(1, 2, 0), expected) > 36
    assert seen["was"] == (120, 160)


@pytest.mark.parametrize(
    ("suffix", "form", "is_exact"), [("jpg", "video", False), ("jpg", "copy", True), ("png", "video", True)]
)
def test_a_folder_of_frames_keeps_its_order_and_the_readers_rate(tmp_path, suffix, form, is_exact):
    (tmp_path / "source/clip").mkdir(parents=True)
    for frame in range(12):
        PIL.Image.fromarray(picture(32, 48, 4 * frame)).save(tmp_path / f"source/clip/{frame}.{suffix}")
    source = sk.open(tmp_path / "source", format="frames")
    make_pack(source, tmp_path / "pack", as_=form)
    data = sk.open(tmp_path / "pack")
    fields = {"video": sk.Video("path", sk.Clip(4, fps=2, at="start"), folder_fps=6)}
    got, wanted = (next(iter(sk.Loader(side, fields))) for side in (data, source))
    assert got.info["video"].frames.tolist() == [[0, 3, 6, 9]]
    assert got.info["video"].timestamps.tolist() == [[0, 0.5, 1, 1.5]]
    assert psnr(got["video"], wanted["video"]) > (100 if is_exact else 34)
    assert np.isnan(data.probe()["fps"][0])

    some = sk.Video("path", lambda ctx: ctx.window, folder_pattern="1*")
    if is_exact:
        assert_same_samples(data, source, some=some)
    else:
        with pytest.raises(sk.DataError, match="other frames than folder_pattern chooses"):
            samples_of(data, some=some)


def test_cells_of_tar_shards_and_parquet_files_pack(numbered, tmp_path):
    videos = [path.read_bytes() for path in numbered[:2]]
    write_tar(tmp_path / "0.tar", {"a.mp4": videos[0], "a.bin": b"\1\2", "a.txt": "hi", "b.mp4": videos[1]})
    write_parquet(tmp_path / "0.parquet", {"mp4": videos, "bin": [b"\1\2", None]})
    for name in ("0.tar", "0.parquet"):
        source = sk.open(tmp_path / name)
        assert make_pack(source, tmp_path / f"{name}.video").errors == []
        data = pickle.loads(pickle.dumps(sk.open(tmp_path / f"{name}.video")))
        assert data.fingerprint == source.fingerprint
        assert videos_shown(data, "mp4") == [0, 1]
        assert (bytes(data["bin"][0]), len(data["bin"][1])) == (b"\1\2", 0)
        with pytest.raises(sk.DataError, match="is packed in a form that is no file"):
            bytes(data["mp4"][0])
        make_pack(source, tmp_path / f"{name}.copy", as_="copy")
        assert pa.table(sk.open(tmp_path / f"{name}.copy")).equals(pa.table(source))


def test_a_pack_can_be_cut_joined_and_pickled_like_any_dataset(numbered, tmp_path):
    for name, first in {"a": 0, "b": 2}.items():
        make_pack(
            folder_of(numbered[first : first + 2], tmp_path / name, ["0.mp4", "1.mp4"]),
            tmp_path / f"{name}.pack",
        )
    joined = sk.concat([sk.open(tmp_path / "b.pack"), sk.open(tmp_path / "a"), sk.open(tmp_path / "a.pack")])
    changed = joined.filter(joined["path"] == "1.mp4").with_columns({"weight": [1, 2, 3]})
    assert videos_shown(pickle.loads(pickle.dumps(changed))) == [3, 1, 1]
    assert changed.probe()["frames"].tolist() == [43, 41, 41]


@pytest.mark.parametrize("form", [{}, {"stride": 4}, {"as_": "frames"}, {"as_": "copy"}], ids=str)
def test_on_s3_opening_lists_nothing_and_a_clip_is_one_request(numbered, s3, tmp_path, form):
    source = sk.open(s3.upload(folder_of(numbered[:6], tmp_path / "source")), storage=s3.storage)
    dest = f"{s3.bucket()}/pack"
    make_pack(source, dest, **form)
    make_pack(tmp_path / "source", tmp_path / "pack", **form)
    fields = {"video": sk.Video("path", sk.Clip(8, stride=4))}
    with FaultProxy(s3.port) as proxy:
        data = sk.open(dest, storage={**s3.storage, "endpoint": proxy.endpoint})
        assert not any("list-type" in request.path or ".shard" in request.path for request in proxy.requests)
        samples = sk.Samples(data, fields)
        samples[0]
        shards = len(
            s3.client.list_objects_v2(Bucket=s3.place(dest)["Bucket"], Prefix="pack/shards")["Contents"]
        )
        proxy.requests.clear()
        got = [samples[row]["video"] for row in range(1, 6)]
        # A busy machine may have ended a shard early, and each is opened and has its indexes fetched once.
        assert 5 <= len(proxy.requests) <= 5 + 2 * (shards - 1)
        assert all("range" in request.headers for request in proxy.requests if request.method == "GET")
    wanted = samples_of(sk.open(tmp_path / "pack"), **fields)[1:]
    np.testing.assert_array_equal(got, [sample["video"] for sample in wanted])

    cached = sk.Loader(
        sk.open(dest, storage=s3.storage), fields, batch_size=6, cache=sk.Cache(tmp_path / "cache", "1GiB")
    )
    np.testing.assert_array_equal(next(iter(cached))["video"][1:], got)


def test_a_plain_web_server_can_serve_a_pack(numbered, tmp_path):
    class Ranges(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            path = tmp_path / self.path.lstrip("/")
            if not path.is_file():
                return super().do_GET()
            content = path.read_bytes()
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            part = content[first : last + 1]
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {first}-{first + len(part) - 1}/{len(content)}")
            self.send_header("Content-Length", len(part))
            self.end_headers()
            return self.copyfile(io.BytesIO(part), self.wfile)

    make_pack(numbered[:2], tmp_path / "pack")
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Ranges, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            assert videos_shown(sk.open(f"http://127.0.0.1:{server.server_port}/pack")) == [0, 1]
        finally:
            server.shutdown()


def test_the_command_ends_with_size_psnr_and_speed(numbered, tmp_path, capsys):
    source = folder_of(numbered[:3], tmp_path / "source")
    command = ["pack", str(source), str(tmp_path / "pack"), "--short-side", "24", "--stride", "2"]
    assert main(command) == 0
    text = capsys.readouterr().out
    assert all(
        words in text for words in ("version 1, 3 rows", "size", "PSNR", "ms of CPU before", "stride 2")
    )

    assert main([*command, "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["as"], facts["version"], facts["rows_added"], facts["files_to_do"]) == ("video", 1, 0, 0)
    assert facts["source_bytes"] == sum(path.stat().st_size for path in source.iterdir())
    stored = sum(path.stat().st_size for path in (tmp_path / "pack/shards").iterdir())
    assert 0.85 * stored < facts["packed_bytes"] <= stored
    assert facts["psnr"] >= facts["worst_file_psnr"] >= max(facts["worst_frame_psnr"], 39)


@pytest.mark.parametrize("form", FORMS)
def test_truncated_files_are_counted_and_a_scan_of_the_pack_still_finds_them(numbered, tmp_path, form):
    source = folder_of([numbered[0]], tmp_path / "source", ["whole.mp4"])
    ffmpeg("-i", numbered[1], "-c", "copy", "-movflags", "faststart", source / "cut.mp4")
    ffmpeg("-f", "lavfi", "-i", "sine=duration=1", source / "cut.wav")
    for cut in source.glob("cut.*"):
        os.truncate(cut, cut.stat().st_size * 3 // 4)
    files = sorted(source.iterdir())
    for _ in ("packed now", "found in the pack"):
        report = make_pack(files, tmp_path / "pack", **form)
        assert (report.files, report.files_truncated) == (3, 2)
        assert "Truncated files, packed as far as they go: 2." in str(report)
    assert list(problems_of(scan(tmp_path / "pack")).values()) == ["truncated"] * 2


def test_an_estimate_writes_nothing_and_is_of_the_files_still_to_do(numbered, tmp_path):
    source = folder_of(numbered[:5], tmp_path / "source")
    guess = make_pack(source, tmp_path / "pack", estimate=True)
    assert not (tmp_path / "pack").exists()
    assert str(guess).startswith("Estimate from")
    real = make_pack(source, tmp_path / "pack")
    assert (guess.files, guess.source_bytes, guess.version) == (5, real.source_bytes, None)
    assert guess.packed_bytes == pytest.approx(real.packed_bytes, rel=0.1)
    assert guess.seconds > 0

    before = files_in(tmp_path / "pack")
    folder_of(numbered[5:7], source)
    assert make_pack(source, tmp_path / "pack", estimate=True, append=True).files_to_do == 2
    assert files_in(tmp_path / "pack") == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--quality", "21"], "least PSNR in dB"),
        (["--quality", "nan"], "least PSNR in dB"),
        (["--stride", "0"], "stride must be from 1"),
        (["--short-side", "-4"], "short side must be from"),
        (["--as", "copy", "--short-side", "320"], "takes no short side"),
        (["--as", "frames", "--stride", "4"], "only video takes one"),
        (["--threads", "0"], "at least 1"),
        (["--media", "clip"], "there is no column 'clip'"),
    ],
)
def test_wrong_usage_has_status_2_and_writes_nothing(numbered, tmp_path, capsys, flags, message):
    assert main(["pack", str(numbered[0]), str(tmp_path / "pack"), *flags]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "pack").exists()


def test_folders_of_frames_are_found_and_classes_and_mere_names_are_not(numbered, tmp_path):
    for folder in ("flow/0", "cat"):
        (tmp_path / folder).mkdir(parents=True)
        PIL.Image.fromarray(picture(16, 16)).save(tmp_path / folder / "0.png")
    rows = {
        "video": [numbered[0].read_bytes()],
        "path": ["once/was.mp4"],
        "flow": ["flow/0"],
        "class": ["cat"],
        "says": ["/"],
    }
    assert make_pack(sk.open(rows, root=tmp_path), tmp_path / "pack", as_="copy").media == ["video", "flow"]


def test_files_without_pictures_are_not_bad_where_many_are_sound(numbered, tmp_path):
    sounds = [tmp_path / name for name in ("a.mp4", "b.webm")]
    for path in sounds:
        ffmpeg("-f", "lavfi", "-i", "sine=d=0.1", path)
    assert make_pack([numbered[0], *sounds, numbered[1]], tmp_path / "pack").rows == 4


def test_an_estimate_of_bad_files_alone_lists_them(tmp_path):
    guess = make_pack([tmp_path / "gone.mp4"], tmp_path / "pack", estimate=True)
    assert (guess.files_sampled, [error.reason for error in guess.errors]) == (0, ["no such file"])


@pytest.mark.parametrize(("stride", "shape"), [(1, pack_gain._PLAIN_GROUP), (2, pack_gain._STRIDED_GROUP)])
def test_a_reports_estimate_knows_the_groups_that_packs_have(numbered, tmp_path, stride, shape):
    make_pack(numbered[:1], tmp_path, stride=stride)
    shown = [
        frame
        for frame, _ in pack_reference.read_version(tmp_path, 1)[1](str(numbered[0]))["video"]["packets"]
    ]
    keys = sk.VideoReader(sk.open(tmp_path).locate(0)).keyframes
    assert (keys[stride] // stride, shown[1] // stride) == shape
