"""The stages of long work, reported to a callback that shows them. Nothing here prints."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic

# The pace is that of the last ten minutes, since a compiler cache makes a build's start quick.
_SAMPLE_SECONDS, _SAMPLES = 2, 300


class Stage:
    """One piece of work that is going on, and how far it is."""

    def __init__(self, label: str, may_prompt: bool) -> None:
        self.label, self.began = label, monotonic()
        self.may_prompt = may_prompt
        """Whether a program may be asking for a password, until the first update."""
        self.done = self.total = 0
        self.note = ""
        self._samples = deque[tuple[float, int]](maxlen=_SAMPLES)

    def update(self, done: int, total: int, note: str = "") -> None:
        """Record how many steps are done. A count that falls starts a new estimate."""
        now = monotonic()
        if done < self.done:
            self._samples = deque(maxlen=_SAMPLES)
        if not self._samples or now - self._samples[-1][0] >= _SAMPLE_SECONDS:
            self._samples.append((now, done))
        self.done, self.total, self.note, self.may_prompt = done, total, note, False

    @property
    def elapsed(self) -> float:
        return monotonic() - self.began

    @property
    def seconds_left(self) -> float | None:
        """An estimate from the recent pace, or None until there is one."""
        samples = self._samples
        if len(samples) < 2:
            return None
        since, done_then = samples[0]
        steps, left = self.done - done_then, self.total - self.done
        return left * (monotonic() - since) / steps if steps > 0 and left > 0 else None


Watcher = Callable[[Sequence[Stage]], None]
"""Is given the stages that are going on, outermost first, whenever one begins or ends."""

_lock = threading.Lock()
_stages: dict[Stage, None] = {}
_watchers: list[Watcher] = []


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Report the block's stages to `watcher`."""
    _watchers.append(watcher)
    try:
        yield
    finally:
        _watchers.remove(watcher)


@contextmanager
def stage(label: str, may_prompt: bool = False) -> Iterator[Stage]:
    """Report a block, or a function that it decorates, as a stage. A quick one is never shown."""
    begun = Stage(label, may_prompt)
    try:
        _change(lambda: _stages.setdefault(begun))
        yield begun
    finally:
        _change(lambda: _stages.pop(begun, None))


def _change(edit: Callable[[], None]) -> None:
    with _lock:
        edit()
        for watcher in _watchers:
            watcher(tuple(_stages))
