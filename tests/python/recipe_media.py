"""Files with natural texture for the recipes' tests, and PyAV's and Pillow's reading of them."""

import functools

import av
import numpy as np
import PIL.Image
import torch
import torchvision.transforms.v2.functional as tv
from videos import encode


def texture(height, width, seed):
    """uint8 [H, W, 3] with a photograph's statistics: a 1/f spectrum, and little detail in colour."""
    rng = np.random.default_rng(seed)
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width)).clip(0.01)

    def noise(slope, deviation):
        spectrum = np.fft.rfft2(rng.normal(size=(height, width))) / frequency**slope
        plane = np.fft.irfft2(spectrum, (height, width))
        return (plane - plane.mean()) / plane.std() * deviation

    colour = np.stack([noise(2, 18) for _ in range(3)], -1)
    return (125 + noise(1.1, 45)[..., None] + colour).clip(0, 255).astype(np.uint8)


def write_pan(path, count, height, width, fps, *options, seed=0):
    """A camera that pans by two pixels a frame, so that a neighbouring frame is far from a match."""
    scene = texture(height, width + 2 * count, seed)
    return encode(path, np.stack([scene[:, 2 * t : 2 * t + width] for t in range(count)]), *options, fps=fps)


class Decoded:
    """Every frame of a video, by a plain sequential decode. A still image is one frame."""

    def __init__(self, path):
        if path.suffix == ".JPEG":
            self._frames, self.times, self.fps = [PIL.Image.open(path).convert("RGB")], np.zeros(1), None
        else:
            with av.open(path) as container:
                self._frames = list(container.decode(video=0))
                self.fps = float(container.streams.video[0].guessed_rate)
            self.origin = self._frames[0].time
            self.times = np.array([frame.time - self.origin for frame in self._frames])
        self.size = self._frames[0].height, self._frames[0].width

    def __len__(self):
        return len(self._frames)

    def __getitem__(self, indices):
        """uint8 [T, 3, H, W]."""
        return torch.stack([self._pixels(self._frames[i]) for i in indices])

    @staticmethod
    def _pixels(frame):
        if isinstance(frame, PIL.Image.Image):
            return tv.pil_to_tensor(frame)
        return torch.from_numpy(frame.to_ndarray(format="rgb24")).permute(2, 0, 1)


decoded = functools.cache(Decoded)


def decoded_sound(path, rate):
    """The time of the track's first sample, and all of it in mono."""
    resampler = av.AudioResampler("flt", "mono", rate)
    with av.open(path) as container:
        frames = [*container.decode(audio=0), None]
    pieces = [piece.to_ndarray()[0] for frame in frames for piece in resampler.resample(frame)]
    return frames[0].time, np.concatenate(pieces)
