"""Image files of every kind, made in memory, and Pillow's reading of them."""

import functools
import io
import struct
import subprocess
import tempfile
import zlib
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

HEIGHT, WIDTH = 75, 101  # Odd, and no multiple of a block.


def photo(height=HEIGHT, width=WIDTH, seed=0):
    """Soft colours and sharp grain, so that a shift by one pixel shows."""
    rng = np.random.default_rng(seed)
    colours = Image.fromarray(rng.integers(40, 216, (height // 8 + 2, width // 8 + 2, 3), np.uint8))
    pixels = np.array(colours.resize((width, height), Image.BILINEAR)) + rng.integers(
        -25, 26, (height, width, 1)
    )
    return Image.fromarray(pixels.astype(np.uint8))


def saved(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def jpeg(image=None, **options):
    return saved(image or photo(), "JPEG", quality=90, **options)


def by_ffmpeg(suffix, *options, data=None, source=()):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "out" + suffix)
        command = ["ffmpeg", "-v", "error", *source, "-i", "-", *options, path]
        subprocess.run(command, input=data or saved(photo(), "PNG"), check=True)
        return path.read_bytes()


def by_cjpeg(*options):
    return subprocess.check_output(["cjpeg", "-quality", "90", *options], input=saved(photo(), "PPM"))


def by_pillow(data):
    """Upright RGB, channels first."""
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    return np.array(image.convert("RGB")).transpose(2, 0, 1)


def exif(orientation, endian="<"):
    block = Image.Exif()
    block.endian = endian
    block[0x0112] = orientation
    return block.tobytes()


def segment(marker, body):
    return bytes([0xFF, marker]) + struct.pack(">H", len(body) + 2) + body


def with_segments(data, *segments):
    return data[:2] + b"".join(segments) + data[2:]


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def translucent(mode):
    image = photo().convert(mode)
    image.putalpha(photo(seed=1).convert("L").point(lambda level: level * (level > 128)))
    return image


def inks():
    image = photo().convert("CMYK")
    return Image.merge(
        "CMYK", (*image.split()[:3], photo(seed=1).convert("L").point(lambda level: level // 2))
    )


def ycck():
    """The same samples under another of Adobe's colour transforms."""
    data = bytearray(jpeg(inks()))
    data[data.index(b"Adobe") + 11] = 2
    return bytes(data)


def with_huge_exif():
    """The directory is in a later segment than the signature, behind a thumbnail with markers of its own."""
    filler = jpeg(photo(16, 16)).ljust(150_000, b"\1")
    block = (
        b"II*\0" + struct.pack("<I", 8 + len(filler)) + filler + struct.pack("<HHHIII", 1, 0x0112, 3, 1, 6, 0)
    )
    parts = [segment(0xE1, b"Exif\0\0" + block[at : at + 65000]) for at in range(0, len(block), 65000)]
    return with_segments(jpeg(), *parts)


def with_separate_scans():
    with tempfile.NamedTemporaryFile("w") as script:
        script.write("0; 1; 2;")
        script.flush()
        return by_cjpeg("-scans", script.name)


def with_flat_area():
    """Its optimised code is thousands of zero bytes in a row."""
    image = Image.new("L", (1024, 400), 128)
    image.paste(photo().convert("L"), (0, 325))
    return jpeg(image, optimize=True)


JPEGS = {
    "420": jpeg,
    "422": lambda: jpeg(subsampling=1),
    "444": lambda: jpeg(subsampling=0),
    "440": lambda: by_cjpeg("-sample", "1x2"),
    "411": lambda: by_cjpeg("-sample", "4x1"),
    "thirds": lambda: by_cjpeg("-sample", "3x2"),
    "unequal_chroma": lambda: by_cjpeg("-sample", "2x2,2x1,1x1"),
    "subsampled_luma": lambda: by_cjpeg("-sample", "1x1,2x2,2x2"),
    "422_in_tall_blocks": lambda: by_cjpeg("-sample", "2x2,1x2,1x2"),
    "grey": lambda: jpeg(photo().convert("L")),
    "grey_in_large_blocks": lambda: by_cjpeg("-grayscale", "-sample", "2x2"),
    "rgb": lambda: by_cjpeg("-rgb"),
    "cmyk": lambda: jpeg(inks()),
    "progressive_cmyk": lambda: jpeg(inks(), progressive=True),
    "ycck": ycck,
    "progressive": lambda: jpeg(progressive=True),
    "separate_scans": with_separate_scans,
    "restarts": lambda: jpeg(restart_marker_blocks=3),
    "one_pixel": lambda: jpeg(photo(1, 1)),
    "flat_area": with_flat_area,
    "huge_exif": with_huge_exif,
    "mpo": lambda: saved(photo(), "MPO", save_all=True, append_images=[photo(seed=1)]),
    "appended_preview": lambda: jpeg() + jpeg(photo(16, 16)),
    "motion_photo": lambda: jpeg() + by_ffmpeg(".mov", "-c:v", "mjpeg"),
}

LOSSLESS = {
    "png": lambda: saved(photo(), "PNG"),
    "png_alpha": lambda: saved(translucent("RGBA"), "PNG"),
    "png_grey": lambda: saved(photo().convert("L"), "PNG"),
    "png_grey_alpha": lambda: saved(translucent("L"), "PNG"),
    "png_bilevel": lambda: saved(photo().convert("1"), "PNG"),
    "png_palette": lambda: saved(photo().quantize(), "PNG", transparency=3),
    "png_four_colours": lambda: saved(photo().quantize(4), "PNG", bits=2),
    "png_interlaced": lambda: by_ffmpeg(".png", "-flags", "+ildct"),
    "png_one_frame_animation": lambda: (
        (png := saved(photo(), "PNG"))[:33] + chunk(b"acTL", struct.pack(">II", 1, 0)) + png[33:]
    ),
    "webp": lambda: saved(photo(), "WEBP", lossless=True),
    "webp_alpha": lambda: saved(translucent("RGBA"), "WEBP", lossless=True),
    "webp_palette": lambda: saved(photo().quantize(4), "WEBP", lossless=True),
    "gif": lambda: saved(photo(), "GIF"),
    "gif_transparent": lambda: saved(photo().quantize(), "GIF", transparency=3, loop=0, comment="a, b;"),
    "bmp": lambda: saved(photo(), "BMP"),
    "bmp_palette": lambda: saved(photo().quantize(), "BMP"),
    "bmp_alpha": lambda: saved(translucent("RGBA"), "BMP"),
    "bmp_bilevel": lambda: saved(photo().convert("1"), "BMP"),
    "tiff": lambda: saved(photo(), "TIFF"),
    "tiff_lzw": lambda: saved(translucent("RGBA"), "TIFF", compression="tiff_lzw"),
    "tiff_grey": lambda: saved(photo().convert("L"), "TIFF", compression="tiff_adobe_deflate"),
    "tiff_palette": lambda: saved(photo().quantize(), "TIFF", compression="packbits"),
    "tiff_fax": lambda: saved(photo().convert("1"), "TIFF", compression="group4"),
    "tiff_pages": lambda: saved(photo(), "TIFF", save_all=True, append_images=[photo(16, 16)]),
    "ppm": lambda: saved(photo(), "PPM"),
    "pgm": lambda: saved(photo().convert("L"), "PPM"),
    "pbm": lambda: saved(photo().convert("1"), "PPM"),
    "qoi": lambda: saved(photo(), "QOI"),
    "jpeg_2000": lambda: saved(photo(), "JPEG2000"),
}

LOSSY = {
    **{f"jpeg_{name}": make for name, make in JPEGS.items()},
    "webp_lossy": lambda: saved(photo(), "WEBP"),
    "webp_lossy_alpha": lambda: saved(translucent("RGBA"), "WEBP"),
    "tiff_cmyk": lambda: saved(inks(), "TIFF"),
    "tiff_ycbcr": lambda: saved(photo().convert("YCbCr"), "TIFF", compression="tiff_lzw"),
    "avif": lambda: saved(photo(), "AVIF"),
    "avif_alpha": lambda: saved(translucent("RGBA"), "AVIF"),
    "avif_444": lambda: saved(photo(), "AVIF", subsampling="4:4:4", range="limited"),
}


@functools.cache
def made(kind):
    return (LOSSLESS | LOSSY)[kind]()
