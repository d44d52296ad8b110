"""Stoker keeps GPUs fed: it turns videos into training batches."""

from stoker._batch import AudioClipInfo, Batch, BatchInfo, ClipInfo, TensorInfo
from stoker._cache import Cache
from stoker._checkpoint.load import TensorList, list_tensors, load_tensors
from stoker._checkpoint.save import Saving, save_tensors
from stoker._context import AudioInfo, Context, VideoInfo
from stoker._core import version as __version__
from stoker._dataset import Dataset, concat, open
from stoker._diagnosis.advice import Advice
from stoker._diagnosis.metrics import MetricsServer, serve_metrics
from stoker._diagnosis.trace import Trace, TraceEvent
from stoker._errors import DataError, DeviceError, Error, PipelineError, StorageError, TimeoutError
from stoker._fields import Audio, Field, Image, Tensor, Video
from stoker._fingerprint import fingerprint
from stoker._frames import At, Clip, Segments, Uniform
from stoker._loader import Loader
from stoker._ops import Box, ColorJitter, Crop, Flip, Map, Op, RandomResizedCrop, Resize
from stoker._orders import Buckets, Shuffle
from stoker._pack import pack
from stoker._pack.report import PackReport
from stoker._pipeline import load_fields, load_pipeline, pipeline_schema
from stoker._reader import VideoReader
from stoker._samples import Samples
from stoker._spec import Col
from stoker._stored import StoredBytes

__all__ = [
    "Advice",
    "At",
    "Audio",
    "AudioClipInfo",
    "AudioInfo",
    "Batch",
    "BatchInfo",
    "Box",
    "Buckets",
    "Cache",
    "Clip",
    "ClipInfo",
    "Col",
    "ColorJitter",
    "Context",
    "Crop",
    "DataError",
    "Dataset",
    "DeviceError",
    "Error",
    "Field",
    "Flip",
    "Image",
    "Loader",
    "Map",
    "MetricsServer",
    "Op",
    "PackReport",
    "PipelineError",
    "RandomResizedCrop",
    "Resize",
    "Samples",
    "Saving",
    "Segments",
    "Shuffle",
    "StorageError",
    "StoredBytes",
    "Tensor",
    "TensorInfo",
    "TensorList",
    "TimeoutError",
    "Trace",
    "TraceEvent",
    "Uniform",
    "Video",
    "VideoInfo",
    "VideoReader",
    "__version__",
    "concat",
    "fingerprint",
    "list_tensors",
    "load_fields",
    "load_pipeline",
    "load_tensors",
    "open",
    "pack",
    "pipeline_schema",
    "save_tensors",
    "serve_metrics",
]
