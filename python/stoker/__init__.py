"""Stoker keeps GPUs fed: it turns videos into training batches."""

from stoker._core import __version__
from stoker._dataset import Dataset, concat, open
from stoker._errors import DataError, Error, StorageError, TimeoutError
from stoker._fields import Video
from stoker._frames import At, Clip, Segments, Uniform
from stoker._ops import Crop, Flip, RandomResizedCrop, Resize
from stoker._reader import VideoInfo, VideoReader
from stoker._spec import Col

__all__ = [
    "At",
    "Clip",
    "Col",
    "Crop",
    "DataError",
    "Dataset",
    "Error",
    "Flip",
    "RandomResizedCrop",
    "Resize",
    "Segments",
    "StorageError",
    "TimeoutError",
    "Uniform",
    "Video",
    "VideoInfo",
    "VideoReader",
    "__version__",
    "concat",
    "open",
]
