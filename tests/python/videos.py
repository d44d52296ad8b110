"""Videos for the tests, made and judged by the ffmpeg program."""

import functools
import subprocess
from pathlib import Path

import numpy as np

MEDIA_TOOLS = Path(__file__).parents[1] / "media"
BITS = 8
NUMBERED_SIZE = (48, 64)


@functools.cache
def hard_cases():
    return Path(subprocess.check_output([MEDIA_TOOLS / "ensure_hard_cases.sh"], text=True).strip())


def ffmpeg(*arguments, stdin=None):
    command = ["ffmpeg", "-nostdin", "-y", "-v", "error", *map(str, arguments)]
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True).stdout


def encode(path, frames, *options, fps=25):
    """`frames` is uint8 [T, H, W, 3]."""
    size = f"{frames.shape[2]}x{frames.shape[1]}"
    source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", size, "-r", fps, "-i", "-"]
    ffmpeg(*source, *options, "-threads", 1, path, stdin=frames.tobytes())
    return path


def ffmpeg_rgb(path, height, width):
    """Every frame, by FFmpeg's most accurate conversion, as uint8 [T, 3, H, W]."""
    # Planar, since on the way to packed RGB swscale 5 only approximates the vertical chroma filter.
    accurate = ["-sws_flags", "bilinear+accurate_rnd+full_chroma_int", "-pix_fmt", "gbrp"]
    raw = ffmpeg("-i", path, "-fps_mode", "passthrough", *accurate, "-f", "rawvideo", "-")
    return np.frombuffer(raw, np.uint8).reshape(-1, 3, height, width)[:, [2, 0, 1]]


def write_numbered(path, video, count, *options):
    """Black and white bars spell the video's number in each frame's top half, and the frame's below."""
    height, width = NUMBERED_SIZE
    numbers = np.stack([np.full(count, video), np.arange(count)], 1)
    bars = (numbers[..., None] >> np.arange(BITS) & 1).astype(np.uint8) * 200 + 20
    frames = bars.repeat(height // 2, 1).repeat(width // BITS, 2)[..., None].repeat(3, 3)
    return encode(path, frames, "-c:v", "libx264", "-pix_fmt", "yuv420p", "-g", 12, "-bf", 3, *options)


def read_numbers(clips):
    """The video and frame numbers that uncropped [..., 3, H, W] pictures of `write_numbered` show."""
    height, width = clips.shape[-2:]
    bars = np.asarray(clips)[..., 1, height // 4 :: height // 2, width // (2 * BITS) :: width // BITS] > 120
    numbers = (bars << np.arange(BITS)).sum(-1)
    return numbers[..., 0], numbers[..., 1]


def psnr(a, b):
    error = np.mean((np.asarray(a, np.float64) - np.asarray(b, np.float64)) ** 2)
    return 10 * np.log10(255**2 / max(error, 1e-12))
