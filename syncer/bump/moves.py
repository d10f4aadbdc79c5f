"""Where a line of the fork's commits moves the base, by `bump` or by hand."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from syncer.fork import trailers
from syncer.fork.base import find_base
from syncer.fork.pin import read_pin
from syncer.fork.session import Session
from syncer.git.objects import EMPTY_TREE, Commit, ObjectId


@dataclass(frozen=True)
class BaseMove:
    commit: Commit
    """Its first parent is on the old base."""
    old: ObjectId
    new: ObjectId


def moves_between(session: Session, start: ObjectId, tip: ObjectId) -> list[BaseMove]:
    """Oldest first. Upstream is asked only if the commits look as if there is one."""
    if not _may_move(session, start, tip):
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


def _may_move(session: Session, start: ObjectId, tip: ObjectId) -> bool:
    fork, commit_range = session.fork, f"{start}..{tip}"
    if fork.is_pinned:
        pins = [fork.repo.entry(end, fork.config.fork.pin_file) for end in (start, tip)]
        return all(pins) and read_pin(fork, start).commit != read_pin(fork, tip).commit
    if not fork.prefix:
        return bool(fork.repo.commit_ids("--merges", "--max-count=1", commit_range))
    syncs = fork.repo.commits("--grep=git-subtree-split:", commit_range)
    has_copy = session.scratch.tree_of(start, fork.prefix) != EMPTY_TREE
    return has_copy and any(fork.prefix in trailers.subtree_splits(c.message) for c in syncs)
