"""Where a line of the fork's commits moves the base, by `bump` or by hand."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from syncer.fork.base import find_base
from syncer.fork.session import Session
from syncer.git.objects import Commit, ObjectId


@dataclass(frozen=True)
class BaseMove:
    """A commit that moves the base."""

    commit: Commit
    """Its first parent is on the old base."""
    old: ObjectId
    new: ObjectId


def moves_between(session: Session, start: ObjectId, tip: ObjectId) -> list[BaseMove]:
    """The moves of the base in `start..tip`, oldest first."""
    if not session.fork.layout.may_move_base(session, start, tip):
        return []
    line = session.fork.repo.commits("--first-parent", f"{start}..{tip}")[::-1]
    base_of = cache(lambda commit: find_base(session, commit).commit)

    def search(commits: Sequence[Commit]) -> Iterator[BaseMove]:
        old, new = base_of(commits[0].parents[0]), base_of(commits[-1].id)
        if old != new and len(commits) == 1:
            yield BaseMove(commits[0], old, new)
        elif old != new:
            yield from search(commits[: len(commits) // 2])
            yield from search(commits[len(commits) // 2 :])

    return list(search(line)) if line[0].parents and base_of(start) != base_of(tip) else []
