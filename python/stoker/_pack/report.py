"""What packing gave, for programs and for people."""

import dataclasses
from typing import Any

from stoker._errors import DataError
from stoker._wording import byte_size, counted, duration, listed_errors

_SMALLER = (
    "Pictures are smaller now: a crop given in pixels, before any resize, applies to the smaller picture."
    " `info.original_size` has the size that it was."
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PackReport:
    """What `stoker.pack` did, or with `estimate` would do. `str()` says it in words.

    Attributes:
        version: The pack's latest. An estimate has None, and counts files but not rows.
        rows: In that version. `rows_added`, `rows_known` (the pack had them) and `rows_skipped` (they name
            bad files) divide the source's.
        rows_changed: They name the files of packed rows, but differ. They also count as added or known.
        rows_relabelled: Their `label` became the one that their class has in the pack.
        files: The source's that are in the pack, whenever they were packed. Sizes and PSNRs are of these.
        files_to_do: Those that were in no shard when this run began, bad ones included.
        files_renamed: The pack had another file of that name, so their `path` begins with a number.
        files_repeated: Added, though the pack has the same bytes by another name.
        files_gone: No longer in the source, and taken to be the packed files of those names.
        files_truncated: Videos and sounds that break off, and are packed as far as they go.
        files_sampled: Those that an estimate rests on; None otherwise.
        images_unscaled: Larger than `short_side`, but kept as they are, since they are no JPEGs.
        psnr: The mean over all frames, in dB against the scaled originals; None if nothing was encoded.
        source_cpu_ms_per_sample: Of loading, as is `packed_cpu_ms_per_sample`; None if not measured.
        sample: What was loaded to measure that.
        errors: The bad files.
    """

    __module__ = "stoker"

    dest: str
    as_: str
    short_side: int | None
    stride: int
    quality: float | None
    encoder: str | None
    media: list[str]
    version: int | None = None
    rows: int = 0
    rows_added: int = 0
    rows_known: int = 0
    rows_skipped: int = 0
    rows_changed: int = 0
    rows_relabelled: int = 0
    files: int = 0
    files_to_do: int = 0
    files_renamed: int = 0
    files_repeated: int = 0
    files_gone: int = 0
    files_scaled: int = 0
    files_truncated: int = 0
    files_sampled: int | None = None
    images_unscaled: int = 0
    source_bytes: int = 0
    packed_bytes: int = 0
    psnr: float | None = None
    worst_file_psnr: float | None = None
    worst_frame_psnr: float | None = None
    source_cpu_ms_per_sample: float | None = None
    packed_cpu_ms_per_sample: float | None = None
    sample: str | None = None
    seconds: float = 0
    errors: list[DataError] = dataclasses.field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """As `stoker pack --json` prints it."""
        facts = {field.name.rstrip("_"): getattr(self, field.name) for field in dataclasses.fields(self)}
        return {**facts, "errors": errors_as_dicts(self.errors)}

    def __str__(self) -> str:
        return "\n".join([self._headline(), *(f"  {line}" for line in self._figures()), *self._notes()])

    def _headline(self) -> str:
        if self.files_sampled is not None:
            work = f"{counted(self.files_to_do, 'file')} would take about {duration(self.seconds)} here"
            return f"Estimate from {counted(self.files_sampled, 'file')}: {work}. Nothing was written."
        state = f"{self.dest}: version {self.version}, {counted(self.rows, 'row')}"
        if self.rows_added == 0:
            return f"{state}. The source has nothing new."
        return f"{state}; {self.rows_added:,} added in {duration(self.seconds)}."

    def _figures(self) -> list[str]:
        lines = []
        if self.source_bytes > 0:
            ratio = self.packed_bytes / self.source_bytes
            sizes = f"{byte_size(self.source_bytes)} before, {byte_size(self.packed_bytes)} after"
            lines.append(
                f"size     {sizes} ({ratio:.2f}x), of the media in {', '.join(map(repr, self.media))}"
            )
        if self.psnr is not None:
            worst = f"worst file {self.worst_file_psnr:.1f}, worst frame {self.worst_frame_psnr:.1f}"
            lines.append(f"PSNR     {self.psnr:.1f} dB ({worst})")
        elif self.files > 0:
            lines.append("PSNR     nothing is lost: the bytes are the source's")
        if (before := self.source_cpu_ms_per_sample) and (after := self.packed_cpu_ms_per_sample):
            change = f"{before / after:.1f}x cheaper" if before >= after else f"{after / before:.1f}x dearer"
            lines.append(f"loading  {before:.3g} ms of CPU before, {after:.3g} ms after ({change})")
            lines.append(f"         for {self.sample}")
        return lines

    def _notes(self) -> list[str]:
        notes = [
            (self.files_scaled, _SMALLER),
            (self.images_unscaled, "Images or folders left large, since only JPEGs are scaled: {:,}."),
            (
                self.files_truncated,
                "Truncated files, packed as far as they go: {:,}. `stoker scan` lists them.",
            ),
            (self.rows_changed, "Rows that differ from packed rows of the same files: {:,}."),
            (self.rows_relabelled, "Rows relabelled, so that each class keeps its number: {:,}."),
            (self.files_renamed, "Files put under 2/, 3/ and so on, since their names were taken: {:,}."),
            (self.files_repeated, "Added files whose bytes the pack had under another name: {:,}."),
            (self.files_gone, "Files gone from the source, and taken to be the packed ones: {:,}."),
        ]
        lines = [text.format(count) for count, text in notes if count]
        if self.errors:
            fate = f"; {counted(self.rows_skipped, 'row')} left out" if self.rows_skipped else ""
            lines.append(f"{counted(len(self.errors), 'bad file')}{fate}:{listed_errors(self.errors)}")
        return lines


def errors_as_dicts(errors: list[DataError]) -> list[dict[str, Any]]:
    return [{"row": error.row, "path": error.path, "reason": error.reason} for error in errors]
