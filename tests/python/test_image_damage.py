"""Bad images: a DataError with the cause, never made-up pixels, and the same policy as for videos."""

import random
import struct
import zlib

import numpy as np
import pytest
from images import LOSSLESS, LOSSY, by_cjpeg, chunk, jpeg, made, photo, saved, segment

import stoker as sk

read = sk.Image("path").read


def changed(data, at, new):
    return data[:at] + new + data[at + len(new) :]


def large(**options):
    return jpeg(photo(200, 300), **options)


def without_last_scan(kind):
    return made(kind)[: made(kind).rindex(b"\xff\xda")]


def without_a_restart_interval():
    data = made("jpeg_restarts")
    return data[: data.rindex(b"\xff\xd1")] + data[data.rindex(b"\xff\xd2") :]


def claiming(height, width):
    return changed(jpeg(), jpeg().index(b"\xff\xc0") + 5, struct.pack(">HH", height, width))


def png_claiming(height, width):
    png = made("png")
    return changed(png, 8, chunk(b"IHDR", struct.pack(">II", width, height) + png[24:29]))


def with_many_scans():
    """A valid progression that sends each coefficient of one block alone, and a bit at a time."""
    frame = segment(0xDB, b"\0" + b"\1" * 64) + segment(0xC2, b"\x08\0\x08\0\x08\1\1\x11\0")
    tables = b"".join(segment(0xC4, kind + b"\1" + bytes(16)) for kind in (b"\0", b"\x10"))
    bands = [(0, 0x00), *((k, bits) for bits in (0x01, 0x10) for k in range(1, 64))]
    scans = b"".join(segment(0xDA, bytes([1, 1, 0, k, k, bits])) + b"\x7f" for k, bits in bands)
    return b"\xff\xd8" + frame + tables + scans + b"\xff\xd9"


BAD = {
    "empty": (lambda: b"", "empty"),
    "web_page": (lambda: b"<html><body>404</body></html>", "HTML page"),
    "cut_in_the_header": (lambda: jpeg()[:200], "truncated"),
    "cut_in_the_data": (lambda: large()[:-100], "truncated"),
    "cut_between_progressive_scans": (lambda: without_last_scan("jpeg_progressive"), "truncated"),
    "cut_between_colours": (lambda: without_last_scan("jpeg_separate_scans"), "truncated"),
    "lacking_a_colour": (lambda: without_last_scan("jpeg_separate_scans") + b"\xff\xd9", "no data"),
    "cut_arithmetic": (lambda: by_cjpeg("-arithmetic")[:-500], "truncated"),
    "end_never_written": (lambda: large()[:-9000] + bytes(9000), "truncated"),
    "middle_never_written": (lambda: changed(large(), 16384, bytes(4096)), "damaged JPEG"),
    "stray_marker": (lambda: changed(large(), 20000, b"\xff\x55"), "damaged JPEG"),
    "lost_restart_interval": (without_a_restart_interval, "damaged JPEG"),
    "no_quantisation_tables": (lambda: jpeg().replace(b"\xff\xdb", b"\xff\xfe"), "table"),
    "no_pixels": (lambda: claiming(0, 100), "no pixels"),
    "jpeg_bomb": (lambda: claiming(60000, 60000), "60000x60000 pixels, past the limit"),
    "scan_bomb": (with_many_scans, "more than 100 scans"),
    "png_bomb": (lambda: png_claiming(2**31 - 1, 2**31 - 1), "past the limit"),
    "png_lacking_rows": (lambda: png_claiming(80, 101), "PNG"),
    "png_with_a_wrong_byte": (lambda: changed(made("png"), 9000, b"\0\0"), "checksum"),
    "cut_webp": (lambda: made("webp_lossy")[:-50], "truncated"),
    "animated_webp": (
        lambda: saved(photo(), "WEBP", save_all=True, append_images=[photo(seed=1)]),
        "animated WebP",
    ),
    "float_tiff": (lambda: saved(photo().convert("F"), "TIFF"), "floating-point"),
    "jpeg_in_tiff": (lambda: saved(photo(), "TIFF", compression="jpeg"), "JPEG compression"),
    "heic": (lambda: made("avif").replace(b"avif", b"heic").replace(b"av01", b"hvc1"), "HEIC"),
}


@pytest.mark.parametrize("kind", BAD)
def test_an_error_names_the_file_and_the_cause_whatever_the_crop(kind, tmp_path, capfd):
    make, cause = BAD[kind]
    path = tmp_path / "bad.jpg"
    path.write_bytes(make())
    read(jpeg())  # Nothing of this, such as its tables, may help the next file.
    for ops in [[], [sk.Box(lambda ctx: (0, 0, 4, 4))]]:
        with pytest.raises(sk.DataError) as caught:
            sk.Image("path", ops).read(path)
        assert caught.value.path == str(path)
        assert cause in caught.value.reason
    assert capfd.readouterr() == ("", "")


def test_a_cut_jpeg_that_was_given_an_end_marker_has_no_filler():
    with pytest.raises(sk.DataError, match="damaged JPEG"):
        read(large()[:-5000] + b"\xff\xd9")


@pytest.mark.parametrize("kind", LOSSLESS | LOSSY)
def test_a_file_cut_anywhere_gives_all_its_pixels_or_an_error(kind):
    data = made(kind)
    whole = read(data)
    cuts = {*range(0, len(data), len(data) // 20), *range(len(data) - 20, len(data))}
    refused = 0
    for cut in cuts:
        try:
            assert np.array_equal(read(data[:cut]), whole), cut
        except sk.DataError:
            refused += 1
    assert refused >= 5


@pytest.mark.parametrize("kind", LOSSLESS | LOSSY)
def test_random_damage_gives_pixels_or_an_error(kind, capfd):
    rng, original = random.Random(zlib.crc32(kind.encode())), made(kind)
    cells = []
    for _ in range(40):
        # Headers are at either end.
        at = rng.choice([rng.randrange(len(original)), rng.randrange(250), -rng.randrange(1, 150)]) % len(
            original
        )
        cells.append(changed(original, at, rng.randbytes(rng.choice([1, 1, 2, 30]))))
    field = sk.Image("path", [sk.Crop(1, at="random")])
    loader = sk.Loader(
        sk.open({"path": cells}), {"x": field}, batch_size=40, on_error="skip", max_errors=1, timeout=60
    )
    assert sum(len(batch.info.rows) for batch in loader) + len(loader.errors) == 40
    assert capfd.readouterr() == ("", "")


FIELD = sk.Image("path", [sk.Resize((12, 16))])


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """The paths of good and bad images, and the rows of the bad ones."""
    folder = tmp_path_factory.mktemp("mixed")
    files = [(f"good_{seed}", jpeg(photo(seed=seed))) for seed in range(100)]
    files += [(f"bad_{kind}", make()) for kind, (make, _) in BAD.items()]
    for name, data in files:
        (folder / name).write_bytes(data)
    paths = [folder / name for name, _ in files] + [folder / "bad_missing"]
    random.Random(0).shuffle(paths)
    return paths, [row for row, path in enumerate(paths) if path.name.startswith("bad")]


def loader_of(paths, **options):
    return sk.Loader(sk.open(paths), {"x": FIELD}, batch_size=4, max_errors=0.5, **options)


def rows_of(batch, paths):
    for row, pixels in zip(batch.info.rows, batch["x"], strict=True):
        assert np.array_equal(pixels, FIELD.read(paths[row]))
    return batch.info.rows.tolist()


def test_raise_names_the_first_bad_row(mixed):
    paths, bad_rows = mixed
    with pytest.raises(sk.DataError) as caught:
        list(loader_of(paths))
    assert (caught.value.row, caught.value.path) == (bad_rows[0], str(paths[bad_rows[0]]))


def test_skip_loses_no_good_image_and_no_step(mixed):
    paths, bad_rows = mixed
    loader = loader_of(paths, on_error="skip")
    batches = [rows_of(batch, paths) for batch in loader]
    assert len(batches) == len(loader)
    assert sorted(error.row for error in loader.errors) == bad_rows
    assert [row for rows in batches for row in rows] == sorted({*range(len(paths))} - {*bad_rows})


def test_replace_fills_every_batch_alike_on_any_number_of_threads(mixed):
    paths, bad_rows = mixed
    runs = []
    for threads in (1, 3):
        batches = list(loader_of(paths, on_error="replace", threads=threads))
        assert np.flatnonzero(np.concatenate([batch.info.replaced for batch in batches])).tolist() == bad_rows
        runs.append([row for batch in batches for row in rows_of(batch, paths)])
    assert runs[0] == runs[1]
    assert len(runs[0]) == len(paths)


@pytest.mark.parametrize("content", [jpeg()[:-900], b"", b"text"], ids=["cut", "empty", "text"])
def test_a_bad_frame_spoils_only_the_clips_that_hold_it(content, tmp_path):
    for number in range(4):
        (tmp_path / f"{number}.jpg").write_bytes(content if number == 2 else jpeg(photo(seed=number)))
    clip = sk.Video("path", sk.At(indices=[1, 3])).read(tmp_path)
    assert np.array_equal(clip, [read(tmp_path / "1.jpg"), read(tmp_path / "3.jpg")])
    with pytest.raises(sk.DataError, match=r"2\.jpg"):
        sk.Video("path", sk.Clip(4)).read(tmp_path)
