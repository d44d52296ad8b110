"""Which files are copies of each other. A cheap key proposes a pair, and only a full look confirms it."""

import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import stoker as sk
from stoker._locations import is_url
from stoker._media_names import MEDIA_NAME
from stoker.cli.scan.survey import COLUMN, UNKNOWN, WHOLLY, Indices, Survey, first_equal

_SIGNATURE_BYTES = 48
_BAND_BYTES = 3
_NEIGHBOURS = 4
_TRIES = 3
_MOST_DIFFERING_BITS = 56
_MOST_BRIGHTNESS_CHANGE = 0.02
# For 16 frames of 32 x 32 pixels, in levels of 255.
_MOST_ERROR_AT_A_PIXEL = 32
_MOST_MEAN_ERROR = 4
_MOST_ERROR_FOR_MOTION = 0.3


def find_copies(survey: Survey) -> dict[str, Indices]:
    """For each ever looser sense of "the same", the first file that each is the same as; or else itself."""
    found = survey.found
    itself = np.arange(len(survey.files))

    files = _with_a_twin(survey, found["sketch"], found["kind"] != UNKNOWN)
    same_bytes = _joined(itself, files, survey.hash_bytes(files))

    # Black or frozen videos look alike without being copies.
    files = _with_a_twin(survey, found["content"], (same_bytes == itself) & (found["problem"] == 0))
    survey.decode_wholly(files[found["decoded"][files] != WHOLLY])
    files = files[found["problem"][files] == 0]
    same_content = _joined(itself, files, found["content"][files])[same_bytes]

    reencoded = itself.copy()
    if survey.deep:
        pairs = _pairs_that_move_alike(survey, (same_content == itself) & (found["problem"] == 0))
        for pair in _confirmed(survey, pairs):
            earlier, later = sorted(_root(reencoded, file) for file in pair)
            reencoded[later] = earlier
        while not np.array_equal(reencoded, reencoded[reencoded]):
            reencoded = reencoded[reencoded]
    return {"bytes": same_bytes, "content": same_content, "re-encoded": reencoded[same_content]}


def first_spellings(survey: Survey, same_bytes: Indices) -> Indices:
    """For each file of the own split, the first that is the very same: `./a.mp4` is no copy of `a.mp4`."""
    own = survey.own
    first = np.arange(len(own))
    if not own.data._native.column(own.column).is_text():
        return first
    groups = same_bytes[: len(own)]
    seen: dict[tuple[int, str], int] = {}
    for file in np.flatnonzero(np.bincount(groups)[groups] > 1).tolist():
        place = survey.files.locate(file, COLUMN)
        unsigned = place.partition("?")[0]
        if is_url(place) and re.search(MEDIA_NAME, unsigned):  # Each row may have a signature of its own.
            place = unsigned
        first[file] = seen.setdefault((groups[file], os.path.normpath(place)), file)
    return first


def _with_a_twin(survey: Survey, keys: NDArray[np.uint64], eligible: NDArray[np.bool_]) -> Indices:
    files = np.flatnonzero(eligible & (keys != 0))
    first = first_equal(keys[files])
    # Copies within the other split are not this scan's concern.
    return np.asarray(files[(np.bincount(first)[first] > 1) & (files[first] < len(survey.own))])


def _joined(itself: Indices, files: Indices, hashes: NDArray[np.uint64]) -> Indices:
    files, hashes = files[hashes != 0], hashes[hashes != 0]
    first = itself.copy()
    first[files] = files[first_equal(hashes)]
    return first


def _root(parents: Indices, file: int) -> int:
    while parents[file] != file:
        parents[file] = parents[parents[file]]
        file = parents[file]
    return int(file)


def _pairs_that_move_alike(survey: Survey, eligible: NDArray[np.bool_]) -> Indices:
    """Near signatures agree on some band of bits, so sorting by each band in turn makes them neighbours."""
    signatures = survey.found["signatures"].view(np.uint8).reshape(-1, _SIGNATURE_BYTES)
    files = np.flatnonzero(eligible & signatures.any(axis=1))
    files = files[np.argsort(survey.found["brightness"][files], kind="stable")]
    brightness, frames = survey.found["brightness"][files], survey.found["frames"][files].astype(np.int64)
    near = np.empty((0, 3), np.int64)  # The later file, the bits that differ, and the earlier file.
    for start in range(0, _SIGNATURE_BYTES, _BAND_BYTES):
        survey.counter("looking for re-encoded copies", len(files))(len(files) * start // _SIGNATURE_BYTES)
        keys = frames
        for byte in range(start, start + _BAND_BYTES):
            keys = keys << 8 | signatures[files, byte]
        order = np.argsort(keys, kind="stable")
        for step in range(1, _NEIGHBOURS + 1):
            a, b = order[:-step], order[step:]
            alike = (keys[a] == keys[b]) & (brightness[b] - brightness[a] <= _MOST_BRIGHTNESS_CHANGE)
            earlier, later = np.sort([files[a[alike]], files[b[alike]]], axis=0)
            distance = np.unpackbits(signatures[earlier] ^ signatures[later], axis=1).sum(
                axis=1, dtype=np.int64
            )
            wanted = (distance <= _MOST_DIFFERING_BITS) & (earlier < len(survey.own))
            near = np.concatenate([near, np.stack([later, distance, earlier], axis=1)[wanted]])
        near = np.unique(near, axis=0)
        near = near[np.arange(len(near)) - first_equal(near[:, 0]) < _TRIES]
    return near[:, [2, 0]]


def _confirmed(survey: Survey, pairs: Indices) -> Iterator[Indices]:
    if not len(pairs):
        return
    show = survey.counter("comparing likely copies", pairs.size)
    clip = sk.Video(COLUMN, sk.Uniform(16), [sk.Resize((32, 32), filter="area")])
    alone: dict[str, Any] = {"rank": 0, "world_size": 1, "threads": survey.threads, "timeout": None}
    files = survey.files.take(pairs.ravel())
    with sk.Loader(files, {"clip": clip}, batch_size=2, on_error="skip", max_errors=1, **alone) as loader:
        for number, (pair, batch) in enumerate(zip(pairs, loader, strict=True)):
            show(2 * number)
            if len(batch.info.rows) == 2 and _look_the_same(*batch["clip"].astype(np.float32)):
                yield pair


def _look_the_same(a: NDArray[np.float32], b: NDArray[np.float32]) -> bool:
    """They must differ nowhere by much, and by far less than they move: a fixed camera's videos do not."""
    error = a - b
    motion = a - a.mean(axis=(2, 3), keepdims=True)  # One fade is like another.
    return bool(
        np.abs(error).max() <= _MOST_ERROR_AT_A_PIXEL
        and np.abs(error).mean() <= _MOST_MEAN_ERROR
        and error.var(axis=0).mean() < _MOST_ERROR_FOR_MOTION**2 * motion.var(axis=0).mean()
    )
