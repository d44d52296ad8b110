"""Stoker keeps GPUs fed: it turns videos into training batches."""

from stoker._batch import Batch, BatchInfo, ClipInfo
from stoker._core import version as __version__
from stoker._dataset import Dataset, concat, open
from stoker._errors import DataError, Error, StorageError, TimeoutError
from stoker._fields import Video
from stoker._frames import At, Clip, Segments, Uniform
from stoker._loader import Loader
from stoker._ops import Crop, Flip, RandomResizedCrop, Resize
from stoker._orders import Buckets, Shuffle
from stoker._reader import VideoInfo, VideoReader
from stoker._spec import Col

__all__ = [
    "At",
    "Batch",
    "BatchInfo",
    "Buckets",
    "Clip",
    "ClipInfo",
    "Col",
    "Crop",
    "DataError",
    "Dataset",
    "Error",
    "Flip",
    "Loader",
    "RandomResizedCrop",
    "Resize",
    "Segments",
    "Shuffle",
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
