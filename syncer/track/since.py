"""What `scan --since` takes for new."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from syncer.errors import UsageError
from syncer.fork.state import ForkState
from syncer.git.objects import ObjectId
from syncer.upstream.history import DAY

_AGE = re.compile(r"(\d{1,6})[ .]?(h|d|w|hours?|days?|weeks?)(?:[ .]ago)?")
_SECONDS = {"h": DAY // 24, "d": DAY, "w": 7 * DAY}


@dataclass(frozen=True)
class Since:
    """A point in upstream's history."""

    time: float
    commits: frozenset[ObjectId]
    """Those that reached upstream's branch after it."""


def read_since(state: ForkState, text: str) -> Since:
    """The point that an age, a date or an upstream commit names.

    git's own reader of dates is not used, because it takes a typing mistake for "now".
    """
    upstream = state.session.upstream
    if (moment := _moment(text)) is not None:
        graph = upstream.graph
        # A merge can bring commits that were written long before.
        new = (c.id for c in graph.commits if graph.landing_of(c.id).committed >= moment)
        return Since(moment, frozenset(new))
    try:
        commit = state.resolver.revision(text)
    except UsageError as error:
        raise UsageError(
            "--since takes an age such as 3d, a date such as 2025-10-24, or an upstream commit. "
            f"{error}"
        ) from None
    if commit not in upstream.graph:
        branch = state.session.fork.config.upstream.branch
        raise UsageError(f"--since {text} is not on upstream's {branch}. Give a commit that is.")
    later = upstream.between(commit, upstream.tip)
    return Since(upstream.graph[commit].committed, frozenset(c.id for c in later))


def _moment(text: str) -> float | None:
    if age := _AGE.fullmatch("1d" if text == "yesterday" else text):
        return time.time() - int(age[1]) * _SECONDS[age[2][0]]
    # Without its dashes, a date could be a SHA.
    if "-" in text:
        with suppress(ValueError, OverflowError, OSError):
            return datetime.fromisoformat(text).timestamp()
    return None
