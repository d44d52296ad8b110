"""decord's `VideoReader`, on Stoker's exact decoding: `import stoker.decord as decord`."""

from stoker.decord import bridge
from stoker.decord._reader import Context, DECORDError, VideoReader, cpu
from stoker.decord.bridge import NDArray

__all__ = ["Context", "DECORDError", "NDArray", "VideoReader", "bridge", "cpu"]
