"""decord's `VideoReader`, on Stoker's exact decoding: `import stoker.decord as decord`."""

from stoker.decord import bridge
from stoker.decord._reader import DECORDError, VideoReader, cpu
from stoker.decord.bridge import NDArray

__all__ = ["DECORDError", "NDArray", "VideoReader", "bridge", "cpu"]
