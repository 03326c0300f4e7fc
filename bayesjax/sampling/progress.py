"""One line of progress, for a person who is watching."""

import sys
import time
from typing import Self

_QUIET_SECONDS, _REDRAW_SECONDS = 1.0, 0.1
_BAR_WIDTH, _LINE_WIDTH = 24, 72


class Progress:
    """Writes to a terminal or a notebook, never to a file or pipe, and erases itself at the end.

    It is told of progress between compiled calls, so it costs the sampling loop nothing. A bare
    carriage return is the one control code that notebooks honour without a widget library.
    """

    def __init__(self, wanted: bool) -> None:
        self._stream = sys.stderr
        in_notebook = type(self._stream).__module__.startswith("ipykernel")
        self._watched = (
            wanted and self._stream is not None and (in_notebook or self._stream.isatty())
        )
        self._began = time.monotonic()
        self._next_draw = self._began + _QUIET_SECONDS
        self._drawn = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._drawn:
            self._write("")

    def warming_up(self, transitions: int) -> None:
        self._show(f"Warming up: {transitions:,} transitions")

    def sampling(self, done: int, total: int, unit: str = "draws") -> None:
        filled = _BAR_WIDTH * done // total
        self._show(f"Sampling [{'#' * filled:-<{_BAR_WIDTH}}] {done:,}/{total:,} {unit}")

    def _show(self, text: str) -> None:
        now = time.monotonic()
        if self._watched and now >= self._next_draw:
            self._write(f"{text}, {now - self._began:.0f} s")
            self._next_draw, self._drawn = now + _REDRAW_SECONDS, True

    def _write(self, text: str) -> None:
        self._stream.write(f"\r{text:<{_LINE_WIDTH}}\r")
        self._stream.flush()
