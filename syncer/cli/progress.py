"""Showing progress and log records on standard error while a command works."""

import logging
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from syncer.cli.terminal import warn, write
from syncer.markup import escape_controls
from syncer.progress import Stage, watching
from syncer.report.page import line, quoted_lines

if TYPE_CHECKING:
    from rich.live import Live

_TICK_SECONDS = 0.2
# Most stages end sooner, and then Rich is not even imported.
_BAR_AFTER = 0.5
_FIRST_LINE_AFTER, _LINE_EVERY = 3, 60


class Lines:
    """Progress for a log: a line once a stage has taken some seconds, then one a minute."""

    def __init__(self) -> None:
        # It stands in where no stage is reported, so that a log is never silent for long.
        self._command = Stage("Still working", may_prompt=False)
        self._due: dict[Stage, float] = {self._command: _LINE_EVERY}

    def draw(self, stages: Sequence[Stage]) -> None:
        stages = (self._command, *stages)
        self._due = {stage: self._due.get(stage, _FIRST_LINE_AFTER) for stage in stages}
        # The innermost speaks for those around it, unless it has only just begun.
        lasting = [stage for stage in stages if stage.elapsed >= _FIRST_LINE_AFTER]
        if lasting and (last := lasting[-1]).elapsed >= self._due[last]:
            write([line(f"- {last.label}: {_figures(last)}", "quiet")], err=True)
            self._due |= {stage: stage.elapsed + _LINE_EVERY for stage in lasting}

    def clear(self) -> None:
        """Lines stay where they are."""


class Bars:
    """Progress for a terminal: a row for each stage, which Rich redraws and then removes."""

    def __init__(self) -> None:
        self._live: Live | None = None

    def draw(self, stages: Sequence[Stage]) -> None:
        shown = [stage for stage in stages if stage.elapsed >= _BAR_AFTER]
        # Redrawing would wipe out git's request for a password.
        if not shown or any(stage.may_prompt for stage in stages):
            self.clear()
            return
        from rich.console import Console
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Column, Table
        from rich.text import Text

        rows = Table.grid(Column(), Column(max_width=24), Column(no_wrap=True), padding=(0, 1))
        for stage in shown:
            label = Text(escape_controls(stage.label), no_wrap=True, overflow="ellipsis")
            bar = ProgressBar(stage.total or None, stage.done)
            rows.add_row(label, bar, Text(escape_controls(_figures(stage))))
        if self._live is None:
            self._live = Live(
                console=Console(stderr=True),
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
        self._live.update(rows, refresh=True)

    def clear(self) -> None:
        if live := self._live:
            self._live = None
            live.stop()


class _Display(logging.Handler):
    """Draws the stages from a thread, so that a silent program still shows time passing."""

    def __init__(self) -> None:
        super().__init__()
        can_redraw = sys.stderr.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")
        self._view = Bars() if can_redraw else Lines()
        self._stages: Sequence[Stage] = ()
        self._writing, self._ended = threading.Lock(), threading.Event()
        self._ticker = threading.Thread(target=self._tick, daemon=True)
        self._ticker.start()

    def watch(self, stages: Sequence[Stage]) -> None:
        with self._writing:
            self._stages = stages
            if not stages or stages[-1].may_prompt:
                self._view.clear()

    def emit(self, record: logging.LogRecord) -> None:
        with self._writing:
            self._view.clear()
            if record.levelno >= logging.WARNING:
                warn(record.getMessage())
            else:
                rows = quoted_lines(f"- {record.getMessage()}")
                write([line(row, "quiet") for row in rows], err=True)

    def end(self) -> None:
        self._ended.set()
        self._ticker.join()
        self._view.clear()

    def _tick(self) -> None:
        # A closed standard error is for the command itself to meet.
        with suppress(OSError):
            while not self._ended.wait(_TICK_SECONDS):
                with self._writing:
                    self._view.draw(self._stages)


@contextmanager
def showing_progress(verbose: bool) -> Iterator[None]:
    """Show the block's stages and log records."""
    display, logger = _Display(), logging.getLogger("syncer")
    logger.handlers = [display]
    logger.setLevel(logging.DEBUG if verbose else logging.INFO)
    try:
        with watching(display.watch):
            yield
    finally:
        display.end()


def _figures(stage: Stage) -> str:
    left = stage.seconds_left
    words = (
        f"{stage.done}/{stage.total}" if stage.total else "",
        stage.note,
        f"{_duration(stage.elapsed)} so far",
        "" if left is None else f"about {_duration(left)} left",
    )
    return ", ".join(filter(None, words))


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"
