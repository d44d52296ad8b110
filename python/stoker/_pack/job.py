"""One run of packing, in the steps that a cluster can share."""

import dataclasses
import enum
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from stoker import _core
from stoker._arguments import choice
from stoker._dataset import Dataset, texts_in
from stoker._errors import DataError
from stoker._pack.report import PackReport
from stoker._storage import Storage

Progress = Callable[[float, int, int], object]
# The columns of an array of tasks.
NUMBER, COLUMN, ROW, ITEM, EXPECTED = range(5)
Policy = TypeVar("Policy", bound=enum.Enum)


def _policy(name: str, value: str, policies: type[Policy]) -> Policy:
    # No member of an enumeration can be named "raise".
    choices = {member.name.replace("fail", "raise"): member for member in policies}
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return choices[value]


@dataclasses.dataclass(frozen=True)
class Request:
    """The arguments of `stoker.pack`. It pickles if `progress` is None."""

    form: str | None
    short_side: int | None
    stride: int | None
    quality: float | None
    append: bool
    media: Iterable[str] | None
    on_error: str
    on_changed: str
    max_errors: float
    threads: int | None
    shard_bytes: int
    storage: Storage
    progress: Progress | None

    @property
    def policy(self) -> _core.OnBadFile:
        return _policy("on_error", self.on_error, _core.OnBadFile)

    def shard_options(self, saves_early: bool) -> _core.ShardOptions:
        return _core.ShardOptions(self.storage, self.threads, self.shard_bytes, saves_early, self.progress)


class Job:
    """Making one finds out what is to be done, and writes nothing."""

    def __init__(self, data: Dataset, dest: str, request: Request) -> None:
        self.data = data
        self.request = request
        self._native = _core.Packing(
            data._native,
            dest,
            None if request.form is None else choice("as_", request.form, _core.PackAs),
            request.short_side,
            request.stride,
            request.quality,
            request.append,
            texts_in("media", request.media),
            request.policy,
            _policy("on_changed", request.on_changed, _core.OnChangedRow),
            request.max_errors,
            request.shard_options(saves_early=True),
        )
        self.dest = self._native.dest()
        self.settings = self._native.settings()
        self.media = list(self._native.media_columns())
        self.tasks: NDArray[np.int64] = self._native.tasks()

    def estimate_bytes(self) -> int:
        return self._native.estimate_bytes()

    def begin(self) -> None:
        self._native.begin()

    def write_shards(self) -> None:
        self._native.write_shards()

    def record(self, receipt: bytes) -> None:
        """Takes what `write_shards` returned in any process."""
        self._native.record(receipt)

    def errors(self) -> list[DataError]:
        return list(self._native.errors())

    def has_too_many_errors(self) -> bool:
        return self._native.has_too_many_errors()

    def commit(self, start: float) -> PackReport:
        """`start` is the `time.monotonic()` at which the work began."""
        try:
            result = self._native.commit()
        except DataError as error:
            error.errors = self.errors()  # type: ignore[attr-defined]
            raise
        encoded = result.fidelity.frames > 0
        return self.report(
            **{name: getattr(result, name) for name in _COUNTS},
            version=result.version,
            files_to_do=len(self.tasks),
            psnr=result.fidelity.mean_psnr if encoded else None,
            worst_file_psnr=result.worst_file_psnr if encoded else None,
            worst_frame_psnr=result.fidelity.worst_frame_psnr if encoded else None,
            seconds=time.monotonic() - start,
            errors=self.errors(),
        )

    def report(self, **figures: Any) -> PackReport:
        form = self.settings.form.name
        return PackReport(
            dest=_core.without_secrets(self.dest),
            as_=form,
            short_side=self.settings.short_side,
            stride=self.settings.stride,
            quality=None if form == "copy" else self.settings.quality,
            encoder=self._native.encoder() or None,
            media=self.media,
            **figures,
        )


_COUNTS = (
    *("rows", "rows_added", "rows_known", "rows_skipped", "rows_changed", "rows_relabelled"),
    *("files_renamed", "files_repeated", "files_gone", "files_truncated"),
    *("files", "files_scaled", "images_unscaled", "source_bytes", "packed_bytes"),
)


def write_shards(data: Dataset, tasks: NDArray[np.int64], dest: str, request: Request) -> bytes:
    """Packs some of a job's tasks, and returns a receipt. Repeating it, even at once, does no harm.

    `data` may be a part of the job's, if the tasks' ROW and COLUMN are changed to fit.
    """
    options = request.shard_options(saves_early=False)
    return _core.write_shards(data._native, np.ascontiguousarray(tasks), dest, request.policy, options)
