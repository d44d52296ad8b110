"""A progress bar that shows only on a terminal, and leaves nothing behind."""

import os
import sys
import time

_BAR_WIDTH = 24
_REDRAW_SECONDS = 0.1
_ERASE_LINE = "\r\x1b[K"


class Progress:
    def __init__(self) -> None:
        self._visible = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._next_draw = 0.0

    def show(self, share: float, text: str) -> None:
        if not self._visible or time.monotonic() < self._next_draw:
            return
        self._next_draw = time.monotonic() + _REDRAW_SECONDS
        bar = "#" * round(min(share, 1) * _BAR_WIDTH)
        columns = os.get_terminal_size(sys.stderr.fileno()).columns or 80
        line = f"[{bar:<{_BAR_WIDTH}}] {text}"[: columns - 1]
        print(_ERASE_LINE + line, end="", file=sys.stderr, flush=True)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._visible:
            print(_ERASE_LINE, end="", file=sys.stderr, flush=True)
