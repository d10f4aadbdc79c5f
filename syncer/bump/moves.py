"""Where a line of the fork's commits moves the base, by `bump` or by hand."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from syncer.fork import trailers
from syncer.fork.base import find_base
from syncer.fork.pin import read_pin
from syncer.fork.workspace import Workspace
from syncer.git.objects import EMPTY_TREE, Commit, ObjectId


@dataclass(frozen=True)
class Move:
    commit: Commit
    """Its first parent is on the old base."""
    old: ObjectId
    new: ObjectId


def moves_between(space: Workspace, start: ObjectId, tip: ObjectId) -> list[Move]:
    """Oldest first. Upstream is asked only if the commits look as if there is one."""
    if not _may_move(space, start, tip):
        return []
    line = space.fork.repo.commits("--first-parent", f"{start}..{tip}")[::-1]
    base_of = cache(lambda commit: find_base(space, commit).commit)

    def search(commits: Sequence[Commit]) -> Iterator[Move]:
        old, new = base_of(commits[0].parents[0]), base_of(commits[-1].id)
        if old != new and len(commits) == 1:
            yield Move(commits[0], old, new)
        elif old != new:
            yield from search(commits[: len(commits) // 2])
            yield from search(commits[len(commits) // 2 :])

    return list(search(line)) if line[0].parents and base_of(start) != base_of(tip) else []


def _may_move(space: Workspace, start: ObjectId, tip: ObjectId) -> bool:
    fork, span = space.fork, f"{start}..{tip}"
    if fork.is_pinned:
        pins = [fork.repo.entry(end, fork.config.fork.pin_file) for end in (start, tip)]
        return all(pins) and read_pin(fork, start).commit != read_pin(fork, tip).commit
    if not fork.prefix:
        return bool(fork.repo.commit_ids("--merges", "--max-count=1", span))
    syncs = fork.repo.commits("--grep=git-subtree-split:", span)
    has_copy = space.store.tree_of(start, fork.prefix) != EMPTY_TREE
    return has_copy and any(fork.prefix in trailers.subtree_splits(c.message) for c in syncs)
