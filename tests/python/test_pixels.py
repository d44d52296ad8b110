"""The kernel against FFmpeg's accurate conversion followed by torchvision or Pillow."""

import numpy as np
import pytest
import torch
import torchvision.transforms.v2.functional as tv
from PIL import Image
from videos import encode, ffmpeg, ffmpeg_rgb, psnr

import stoker as sk

HEIGHT, WIDTH = 270, 480
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """Detail at every scale, and mostly in brightness, as in a photograph."""
    rng = np.random.default_rng(0)
    frequency = np.hypot(np.fft.fftfreq(HEIGHT)[:, None], np.fft.fftfreq(WIDTH)) + 0.01
    noise = np.fft.ifft2(np.fft.fft2(rng.normal(size=(2, 4, HEIGHT, WIDTH))) / frequency**1.2).real
    noise /= noise.std()
    frames = (128 + 40 * noise[:, :1] + 16 * noise[:, 1:]).clip(0, 255).astype(np.uint8).transpose(0, 2, 3, 1)
    path = tmp_path_factory.mktemp("pixels") / "texture.mp4"
    return encode(path, frames, "-c:v", "libx264", "-crf", 12, "-pix_fmt", "yuv420p")


@pytest.fixture(scope="module")
def reference(video):
    return torch.from_numpy(ffmpeg_rgb(video, HEIGHT, WIDTH)).float()


def read(video, *ops, **options):
    return sk.VideoReader(video).read([0, 1], ops, **options)


def assert_close(clip, expected, decibels=46):
    assert clip.shape == tuple(expected.shape)
    assert psnr(clip, expected.clamp(0, 255)) >= decibels


def test_conversion_alone(video, reference):
    assert_close(read(video), reference, 50)


@pytest.mark.parametrize("size", [(224, 224), (100, 37), (400, 700), (270, 240), (9, 16), (2, 3), (1, 1)])
@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("name", ["bilinear", "bicubic"])
def test_resize_is_torchvisions(video, reference, size, name, antialias):
    expected = tv.resize(reference, list(size), tv.InterpolationMode(name), antialias=antialias)
    assert_close(read(video, sk.Resize(size, filter=name, antialias=antialias)), expected)


@pytest.mark.parametrize("size", [(224, 224), (400, 700)])
def test_nearest_takes_pixel_centres(video, reference, size):
    expected = tv.resize(reference, list(size), tv.InterpolationMode.NEAREST_EXACT)
    assert_close(read(video, sk.Resize(size, filter="nearest")), expected)


def test_lanczos_is_pillows(video, reference):
    pictures = [Image.fromarray(frame.byte().permute(1, 2, 0).numpy()) for frame in reference]
    expected = np.stack([picture.resize((200, 150), Image.Resampling.LANCZOS) for picture in pictures])
    assert psnr(read(video, sk.Resize((150, 200), filter="lanczos"), layout="THWC"), expected) >= 46


def test_area_averages_what_each_pixel_covers(video, reference):
    expected = torch.nn.functional.avg_pool2d(reference.repeat_interleave(2, 2).repeat_interleave(2, 3), 5)
    assert_close(read(video, sk.Resize((108, 192), filter="area")), expected)


def test_ops_run_in_order(video, reference):
    ops = [sk.Flip(1), sk.Resize(short_side=128), sk.Crop((101, 120)), sk.Resize((300, 200))]
    expected = tv.resize(
        tv.center_crop(tv.resize(tv.horizontal_flip(reference), [128]), [101, 120]), [300, 200]
    )
    assert_close(read(video, *ops), expected)
    assert psnr(read(video, *ops[1:]), expected) < 25


@pytest.mark.parametrize(
    ("cover", "size"), [((100, 100), (100, 178)), ((90, 400), (225, 400)), (540, (540, 960))]
)
def test_cover(video, cover, size):
    assert read(video, sk.Resize(cover=cover)).shape[2:] == size


def test_crops_and_flips_move_bytes_exactly(video):
    assert np.array_equal(read(video, sk.Crop((64, 98)), sk.Flip(1)), read(video)[..., 103:167, 288:190:-1])


@pytest.mark.parametrize(
    "ops",
    [
        [sk.RandomResizedCrop(224), sk.Flip()],
        [sk.Flip(), sk.Crop((200, 300), at="random"), sk.RandomResizedCrop(224, scale=(0.3, 1))],
    ],
)
def test_a_batchs_box_and_flip_reproduce_its_pixels(video, reference, ops):
    field = sk.Video("path", sk.Clip(2), ops)
    (batch,) = sk.Loader(sk.open([video] * 12), {"v": field}, batch_size=12)
    info = batch.info["v"]
    assert 0 < info.flipped.sum() < 12
    for clip, box, flipped in zip(batch["v"], info.box, info.flipped, strict=True):
        assert np.array_equal(box, box.round())
        expected = tv.resized_crop(reference, *box.astype(int).tolist(), [224, 224])
        assert_close(clip, expected.flip(-1) if flipped else expected)


@pytest.mark.parametrize("size", [(224, 224), (33, 21)])
@pytest.mark.parametrize(
    ("layout", "axes"), [("TCHW", (0, 1, 2, 3)), ("THWC", (0, 2, 3, 1)), ("CTHW", (1, 0, 2, 3))]
)
def test_layouts_and_dtypes_hold_the_same_levels(video, size, layout, axes):
    levels = torch.from_numpy(read(video, sk.Resize(size)))
    assert np.array_equal(read(video, sk.Resize(size), layout=layout), levels.permute(axes))

    options = {"layout": layout, "mean": MEAN, "std": STD, "framework": "torch"}
    floats = read(video, sk.Resize(size), dtype="float32", **options)
    torch.testing.assert_close(floats, tv.normalize(levels / 255, MEAN, STD).permute(axes), atol=1e-6, rtol=0)
    for dtype in (torch.float16, torch.bfloat16):
        assert torch.equal(read(video, sk.Resize(size), dtype=dtype, **options), floats.to(dtype))


def test_floats_keep_the_precision_of_a_deep_source(tmp_path):
    ramp = np.arange(64 * 64, dtype="<u2").reshape(64, 64) * 16 + 7
    source = ["-f", "rawvideo", "-pix_fmt", "gray16le", "-s", "64x64", "-color_range", "pc", "-i", "-"]
    ffmpeg(*source, "-c:v", "ffv1", tmp_path / "depth.mkv", stdin=ramp.tobytes())
    reader = sk.VideoReader(tmp_path / "depth.mkv")
    assert np.array_equal((reader.read([0], dtype="float32")[0, 0] * 65535.0).round(), ramp)
    assert np.abs(reader[0][0] - ramp / 257).max() <= 0.55


@pytest.mark.parametrize("name", ["rotate_90.mp4", "rotate_270.mp4", "odd_size.webm", "size_change.ts"])
def test_ops_act_on_the_upright_picture_of_the_first_size(ok, name):
    reader = sk.VideoReader(ok / name)
    whole = reader.read([0, -1])
    top, left = (round((side - 40) / 2) for side in reader.info.size)
    cropped = reader.read([0, -1], [sk.Crop(40)])
    assert np.abs(cropped.astype(int) - whole[..., top : top + 40, left : left + 40]).max() <= 1
