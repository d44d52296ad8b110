"""What `Cache(epochs=)` would save, and the room that it takes."""

from stoker import _core

# To write a byte to the page cache and read it back.
_SECONDS_PER_STORED_BYTE = 1e-9
# Clips overlap more than chance would have it: all need the same reference pictures, and few the video's end.
_OVERLAP = 1.4


def saving(workload: _core.Workload, decode_seconds: float, epochs: int) -> float:
    """CPU seconds for each sample, once the first epoch is over."""
    decoded = workload.decoded_pixels / max(workload.source_pixels, 1)
    share = min(max(_OVERLAP * decoded / workload.foreseeable_frames, 1e-9), 1)
    # Each clip needs that share of the pictures, as if at random, and a pass decodes those that any needs.
    clips_worth = (1 - (1 - share) ** epochs) / share
    keeping = _SECONDS_PER_STORED_BYTE * workload.foreseeable_bytes * (epochs - 1) / epochs
    return decode_seconds * (1 - clips_worth / epochs) - keeping


def room(workload: _core.Workload, rows: int, epochs: int) -> float:
    """Bytes with which no clip is turned away. Rows take turns, so the mean row has half of a pass's."""
    clips = rows * workload.foreseeable_bytes * (epochs - 1) / 2 / _core.CacheOptions.ample_share
    return clips + (min(rows * workload.file_bytes, clips) if workload.fetch_seconds else 0)
