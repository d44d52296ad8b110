"""Sound images, judged by Pillow and torchvision."""

import struct

import numpy as np
import pytest
import torch
from fault_proxy import FaultProxy
from images import (
    HEIGHT,
    LOSSLESS,
    LOSSY,
    WIDTH,
    by_cjpeg,
    by_ffmpeg,
    by_pillow,
    chunk,
    exif,
    jpeg,
    made,
    photo,
    saved,
    segment,
    with_segments,
)
from torchvision.transforms.v2 import functional
from videos import psnr, read_numbers

import stoker as sk

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
read = sk.Image("path").read


def distance(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(int) - b).max()


def only_batch(cells, field, **options):
    (batch,) = sk.Loader(sk.open({"path": cells}), {"x": field}, batch_size=len(cells), **options)
    return batch


def all_frames(count):
    return sk.Video("path", sk.Clip(count, at="start", pad="error"))


@pytest.mark.parametrize("kind", LOSSLESS)
def test_lossless_formats_give_pillows_very_bytes(kind):
    assert distance(read(made(kind)), by_pillow(made(kind))) == 0


@pytest.mark.parametrize("kind", LOSSY)
def test_lossy_formats_differ_from_pillow_only_in_rounding(kind, capfd):
    assert distance(read(made(kind)), by_pillow(made(kind))) <= 2
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("options", [["-c:v", "jpegls"], ["-c:v", "ljpeg", "-pix_fmt", "bgr24"]])
def test_lossless_kinds_of_jpeg(options):
    assert distance(read(by_ffmpeg(".jpg", *options)), by_pillow(made("png"))) == 0


def test_the_name_does_not_matter(tmp_path):
    for name, kind in [("a.JPEG", "png"), ("b.png", "jpeg_cmyk"), ("c", "webp"), ("d.mp4", "jpeg_420")]:
        (tmp_path / name).write_bytes(made(kind))
        assert distance(read(tmp_path / name), read(made(kind))) == 0


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_every_orientation_comes_upright(format):
    crop = sk.Image("path", [sk.Crop((20, 30), at="random")])
    for orientation in range(1, 9):
        data = saved(photo(), format, exif=exif(orientation, "<>"[orientation % 2]))
        expected = by_pillow(data)
        assert expected.shape[1:] == ((WIDTH, HEIGHT) if orientation > 4 else (HEIGHT, WIDTH))
        assert distance(read(data), expected) <= 2
        batch = only_batch([data] * 4, crop)
        for pixels, (top, left, _, _) in zip(batch["x"], batch.info["x"].box.astype(int), strict=True):
            assert distance(pixels, expected[:, top : top + 20, left : left + 30]) <= 2


def test_a_png_may_give_its_orientation_after_its_pixels():
    png = made("png")
    turned = read(png[:-12] + chunk(b"eXIf", exif(6)[6:]) + png[-12:])
    assert distance(turned, np.rot90(read(png), -1, (1, 2))) == 0


@pytest.mark.parametrize(
    "kind",
    ["420", "422", "440", "444", "411", "grey_in_large_blocks", "cmyk", "progressive", "restarts"],
)
def test_a_crop_is_the_slice_of_the_whole(kind):
    # Each thread reuses its memory, so the other picture is what a row that was wrongly skipped would show.
    cells = [made(f"jpeg_{kind}"), jpeg(photo(seed=5))]
    wholes = [read(cell) for cell in cells]
    for height, width in [(1, 1), (16, 16), (33, 70)]:
        batch = only_batch(cells * 150, sk.Image("path", [sk.Crop((height, width), at="random")]), threads=1)
        for row, (top, left, _, _) in enumerate(batch.info["x"].box.astype(int)):
            assert np.array_equal(
                batch["x"][row], wholes[row % 2][:, top : top + height, left : left + width]
            )


@pytest.mark.parametrize("filter", ["bilinear", "lanczos"])
def test_resized_copies_do_not_depend_on_what_was_decoded_before(filter):
    field = sk.Image("path", [sk.RandomResizedCrop(24, scale=(0.02, 0.3), filter=filter)], copies=2)
    first, second = (
        only_batch([made("jpeg_420"), jpeg(photo(seed=seed))] * 60, field, threads=1) for seed in (1, 2)
    )
    assert first["x"].shape == (120, 2, 3, 24, 24)
    assert np.array_equal(first["x"][::2], second["x"][::2])


def test_the_imagenet_recipe_matches_torchvision():
    picture = photo(375, 500)
    cells = [
        jpeg(picture),
        jpeg(picture, progressive=True),
        jpeg(picture.convert("L")),
        saved(picture, "PNG"),
    ]
    field = sk.Image("path", [sk.RandomResizedCrop(224), sk.Flip()], dtype="float32", mean=MEAN, std=STD)
    batch = only_batch(cells * 4, field, framework="torch")
    info = batch.info["x"]
    assert batch["x"].shape == (16, 3, 224, 224)
    assert set(info.flipped.tolist()) == {False, True}
    for cell, ours, box, flipped in zip(cells * 4, batch["x"], info.box, info.flipped, strict=True):
        whole = torch.from_numpy(by_pillow(cell))
        theirs = functional.resized_crop(whole, *map(int, box), [224, 224])
        levels = (ours * torch.tensor(STD)[:, None, None] + torch.tensor(MEAN)[:, None, None]) * 255
        assert psnr(levels, theirs.flip(-1) if flipped else theirs) > 48


def test_read_gives_what_the_loader_gives(tmp_path):
    field = sk.Image(
        "path", [sk.Resize(short_side=40), sk.Crop(32)], layout="HWC", dtype="float16", mean=MEAN, std=STD
    )
    kinds = ["jpeg_420", "jpeg_huge_exif", "png_palette", "webp_lossy"]
    for kind in kinds:
        (tmp_path / kind).write_bytes(made(kind))
    for cells in [[tmp_path / kind for kind in kinds], [made(kind) for kind in kinds]]:
        batch = only_batch(cells, field)["x"]
        assert batch.shape == (4, 32, 32, 3)
        assert np.array_equal(batch, [field.read(cell) for cell in cells])


@pytest.mark.parametrize(
    ("suffix", "pixel_format"),
    [
        (".png", "gray16be"),
        (".png", "rgb48be"),
        (".png", "rgba64be"),
        (".tiff", "rgb48le"),
        (".ppm", "rgb48be"),
    ],
)
def test_floats_keep_sixteen_bits(suffix, pixel_format):
    channels = {"gray16": 1, "rgb48": 3, "rgba64": 4}[pixel_format[:-2]]
    samples = np.random.default_rng(0).integers(0, 65536, (HEIGHT, WIDTH, channels))
    raw = samples.astype(">u2" if pixel_format.endswith("be") else "<u2").tobytes()
    source = ["-f", "rawvideo", "-pix_fmt", pixel_format, "-s", f"{WIDTH}x{HEIGHT}"]
    data = by_ffmpeg(suffix, data=raw, source=source)
    expected = np.broadcast_to(samples[..., :3].transpose(2, 0, 1), (3, HEIGHT, WIDTH)) / 65535
    assert np.abs(sk.Image("path", dtype="float32").read(data) - expected).max() < 0.1 / 65535
    assert np.abs(read(data) - 255 * expected).max() < 0.6


def test_a_panorama_may_be_wider_than_any_video():
    data = jpeg(photo(16, 20000))
    assert distance(read(data), by_pillow(data)) <= 2


def before(marker, extra):
    def edit(data):
        at = data.rindex(marker)
        return data[:at] + extra + data[at:]

    return edit


JPEG_ODDITIES = {
    "no_end_marker": lambda data: data[:-2],
    "half_an_end_marker": lambda data: data[:-1],
    "zeros_for_an_end_marker": lambda data: data[:-2] + bytes(3000),
    "bytes_before_the_end_marker": before(b"\xff\xd9", b"\1\2\3" * 20),
    "zeros_before_the_end_marker": before(b"\xff\xd9", bytes(3000)),
    "bytes_in_the_header": before(b"\xff\xdb", b"\0\1\2"),
    "fill_bytes": before(b"\xff\xda", b"\xff\xff\xff"),
    "comment_after_the_data": before(b"\xff\xd9", segment(0xFE, b"\xff\xd8\xff")),
    "trailing_page": lambda data: data + b"<html>\xff\xd8\xff",
    "unknown_jfif_version": lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\3"),
    "damaged_exif": lambda data: with_segments(data, segment(0xE1, b"Exif\0\0II*\0\xff\xff\xff\xff")),
    "orientation_zero": lambda data: with_segments(data, segment(0xE1, exif(0))),
    "orientation_nine": lambda data: with_segments(data, segment(0xE1, exif(9))),
}


@pytest.mark.parametrize("oddity", JPEG_ODDITIES)
def test_harmless_oddities_read_like_the_clean_jpeg(oddity, capfd):
    for kind in ["jpeg_420", "jpeg_progressive", "jpeg_restarts", "jpeg_411"]:
        odd = JPEG_ODDITIES[oddity](made(kind))
        assert odd != made(kind)
        assert distance(read(odd), read(made(kind))) == 0
    assert capfd.readouterr() == ("", "")


def test_harmless_oddities_read_like_the_clean_file_in_other_formats():
    png, gif, bmp = made("png"), made("gif"), made("bmp")
    for clean, odd in [
        (png, png[:-12]),
        (png, png + b"trailing text"),
        (png, png[:33] + chunk(b"iCCP", b"name\0\0not deflated") + png[33:]),
        (png, png[:33] + chunk(b"tEXt", b"key\0value")[:-4] + bytes(4) + png[33:]),
        (gif, gif[:-1]),
        (bmp, bmp + bytes(2)),
        (bmp, bmp[:2] + struct.pack("<I", 0) + bmp[6:]),
        (made("webp"), made("webp") + b"trailing text"),
    ]:
        assert distance(read(odd), read(clean)) == 0


def test_arithmetic_coding_changes_no_pixel():
    assert distance(read(by_cjpeg("-arithmetic")), read(by_cjpeg())) == 0


def moving(format):
    return lambda: saved(photo(), format, save_all=True, append_images=[photo(seed=1), photo(seed=2)])


def stream_of(format):
    return lambda: b"".join(saved(photo(seed=seed), format) for seed in range(3))


MOVING = {
    "gif": moving("GIF"),
    "apng": moving("PNG"),
    "mjpeg": stream_of("JPEG"),
    "png_stream": stream_of("PNG"),
    "ppm_stream": stream_of("PPM"),
    "bmp_stream": stream_of("BMP"),
}


@pytest.mark.parametrize("kind", MOVING)
def test_animations_and_streams_of_pictures_are_videos(kind):
    data = MOVING[kind]()
    for seed, frame in enumerate(all_frames(3).read(data)):
        assert psnr(frame, np.array(photo(seed=seed)).transpose(2, 0, 1)) > 25
    assert np.array_equal(read(data), all_frames(1).read(data)[0])


def test_an_image_among_videos_is_a_video_of_one_frame(numbered, tmp_path):
    turned = saved(photo(64, 48), "JPEG", exif=exif(6))
    (tmp_path / "still.mp4").write_bytes(turned)
    batch = only_batch([numbered[3], tmp_path / "still.mp4"], sk.Video("path", sk.Clip(4, 2, at="start")))
    assert read_numbers(batch["x"][0])[1].tolist() == [0, 2, 4, 6]
    assert all(distance(frame, by_pillow(turned)) <= 2 for frame in batch["x"][1])
    assert batch.info["x"].frames[1].tolist() == [0, 0, 0, 0]
    assert batch.info["x"].padded.tolist() == [[False] * 4, [False, True, True, True]]


def test_a_folders_frames_go_by_number_and_strays_are_left_out(tmp_path):
    names = ["f1.jpg", "f2.JPEG", "f003.png", "f10.jpg", "f11.webp", "f100.jpg"]
    for seed, name in enumerate(names):
        photo(seed=seed).save(tmp_path / name)
    for stray in ["caption.txt", ".DS_Store", "._f1.jpg", "Thumbs.db", "f2.json"]:
        (tmp_path / stray).write_bytes(b"not a frame")
    (tmp_path / "f4.jpg").mkdir()
    for frame, name in zip(all_frames(6).read(tmp_path), names, strict=True):
        assert distance(frame, by_pillow((tmp_path / name).read_bytes())) <= 2
    with pytest.raises(sk.DataError):
        all_frames(7).read(tmp_path)


def test_a_folders_frames_are_scaled_to_the_first_ones_size(tmp_path):
    files = [jpeg(), jpeg(photo(150, 120, 1)), jpeg(photo(40, 60, 2)), jpeg(photo(seed=3), exif=exif(8))]
    for number, data in enumerate(files):
        (tmp_path / f"{number}.jpg").write_bytes(data)
    batch = only_batch([tmp_path] * 6, sk.Video("path", sk.Clip(4), [sk.Crop((20, 30), at="random")]))
    for clip, (top, left, _, _) in zip(batch["x"], batch.info["x"].box.astype(int), strict=True):
        for frame, data in zip(clip, files, strict=True):
            scaled = functional.resize(torch.from_numpy(by_pillow(data)), [HEIGHT, WIDTH]).numpy()
            assert distance(frame, scaled[:, top : top + 20, left : left + 30]) <= 3


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_remote_image_is_fetched_once(s3, format):
    data = saved(photo(600, 800), format)
    place = s3.place(s3.put(f"{s3.bucket()}/image", data))
    with FaultProxy(s3.port) as proxy:
        url = s3.client_of("s3", proxy.endpoint).generate_presigned_url("get_object", place)
        assert np.array_equal(read(url), read(data))
    assert len(data) <= sum(request.bytes_sent for request in proxy.requests) < 1.5 * len(data)
