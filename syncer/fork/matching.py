"""The rule for whether one commit of the fork holds one upstream commit."""

from collections.abc import Collection
from enum import IntEnum
from functools import cache, lru_cache
from typing import NamedTuple

from syncer.git.lines import HALF, NEARLY_ALL, ChangedLines, changed_lines, in_any_file
from syncer.git.objects import Patch
from syncer.git.scratch import ScratchRepository
from syncer.git.tree_builder import TreeBuilder, part_of
from syncer.git.trials import Trials
from syncer.globs import Globs
from syncer.phrases import count, listing

# So many equal lines are no chance.
_MANY_LINES = 6


class Evidence(IntEnum):
    """What points from a commit of the fork to an upstream commit, the weakest first."""

    CONTENT = 0
    TITLE = 1
    SHA_OR_PR = 2
    TRAILER = 3


class Match(NamedTuple):
    """How surely, and how much of, an upstream commit is in a commit of the fork."""

    evidence: Evidence
    share: float
    """Of upstream's changed lines, with or without its tests, whichever is more."""
    score: int
    """The lines that it has, less those that it lacks. This tells a change's versions apart."""


class Matcher:
    """Holds a message's claim against content. The less it claims, the more content must show."""

    def __init__(self, scratch: ScratchRepository, trials: Trials, tests: Globs) -> None:
        self._scratch, self._trials, self._tests = scratch, trials, tests
        self._whole = lru_cache(64)(lambda patch: self._lines(patch, patch.paths))
        self._source_lines = cache(lambda patch: self._lines(patch, self.required_paths(patch)))

    def required_paths(self, theirs: Patch) -> frozenset[str]:
        """The files that a pick must edit. One by hand may leave out the tests."""
        return frozenset(path for path in theirs.paths if path not in self._tests) or theirs.paths

    def match(self, ours: Patch, theirs: Patch, evidence: Evidence) -> Match | None:
        """None if the content of the fork's patch does not bear the evidence out."""
        if theirs.changes and set(theirs.changes) <= set(ours.changes):
            return Match(evidence, 1, self._size(theirs))
        if evidence is Evidence.CONTENT:
            return self._by_content(ours, theirs)
        found, size = self._repeated(ours, theirs, theirs.paths)
        in_source, source_size = self._repeated(ours, theirs, self.required_paths(theirs))
        share = max(found / max(1, size), in_source / max(1, source_size)) if size else 1
        match = Match(evidence, share, 2 * found - size)
        if evidence is Evidence.TRAILER:
            is_false = not found and self._trials.is_missing_from(theirs, self._after(ours))
            return None if is_false else match
        if not size:
            return match if theirs.changes and theirs.paths == ours.paths else None
        # A message may name the commit that it fixes or undoes, and those add other lines.
        our_lines, their_lines = self._whole(ours), self._whole(theirs)
        adds_the_same = our_lines.added & their_lines.added or not their_lines.added or share == 1
        # A fork that had some of it already needs only the rest.
        is_mostly_theirs = their_lines.repeated_in(our_lines) >= NEARLY_ALL * max(1, our_lines.size)
        return match if adds_the_same and (share >= HALF or is_mostly_theirs) else None

    def undoes(self, ours: Patch, theirs: Patch, evidence: Evidence) -> bool:
        """Whether the content of the fork's patch bears out that it reverts upstream's commit."""
        undo = set(theirs.reversed().changes)
        if undo == set(ours.changes) or (evidence and undo <= set(ours.changes)):
            return bool(undo)
        if evidence is Evidence.CONTENT and not self.required_paths(theirs) <= ours.paths:
            return False
        our_lines, source = self._whole(ours), self._source_lines(theirs)
        share = source.undone_in(our_lines) / max(1, source.size)
        if evidence is Evidence.TRAILER:
            return bool(share) or not ours.paths.isdisjoint(theirs.paths)
        if evidence is not Evidence.CONTENT:
            return share >= HALF
        # A patch that removes a whole file takes back many commits, and is the revert of none.
        undone = self._whole(theirs).undone_in(our_lines) if share >= NEARLY_ALL else 0
        return undone >= NEARLY_ALL * max(1, our_lines.size)

    def differences(self, ours: Patch, theirs: Patch) -> list[str]:
        """How a pick differs from upstream's commit, in words."""
        if set(theirs.changes) <= set(ours.changes):
            return []
        our_lines, their_lines = (changed_lines(self._scratch, patch) for patch in (ours, theirs))
        edits = {lines.patch_id for lines in our_lines.values()}
        differing = sorted(path for path in theirs.paths if their_lines[path].patch_id not in edits)
        found, size = self._repeated(ours, theirs, theirs.paths)
        words = (
            [f"it has {found} of upstream's {count(size, 'changed line')}"] if found < size else []
        )
        if adapted := [path for path in differing if path in ours.paths]:
            words.append(f"adapted in {listing(adapted, 2)}")
        if left_out := [path for path in differing if path not in ours.paths]:
            words.append(f"without {listing(left_out, 2)}")
        return words

    def _by_content(self, ours: Patch, theirs: Patch) -> Match | None:
        shared = ours.paths & theirs.paths
        if not shared or not self.required_paths(theirs) <= shared:
            return None
        our_lines, their_lines = (changed_lines(self._scratch, p, shared) for p in (ours, theirs))
        found = sum(their_lines[path].repeated_in(our_lines[path]) for path in shared)
        size = sum(lines.size for lines in their_lines.values())
        is_same_edit = all(their_lines[p].patch_id == our_lines[p].patch_id for p in shared)
        if found < NEARLY_ALL * size or not (size or is_same_edit):
            return None
        # An edit to a neighbouring line hides a pick from a merge.
        if found < size or size < _MANY_LINES:
            part, before = part_of(self._scratch, theirs, shared), self._after(ours.reversed())
            if not self._trials.is_in(part, self._after(ours)) or self._trials.is_in(part, before):
                return None
        return Match(Evidence.CONTENT, 1, 2 * found - self._size(theirs))

    def _repeated(self, ours: Patch, theirs: Patch, paths: Collection[str]) -> tuple[int, int]:
        """How many of upstream's lines in these files a patch has, and how many there are."""
        wanted = changed_lines(self._scratch, theirs, paths)
        given = changed_lines(self._scratch, ours, paths)
        found = sum(wanted[path].repeated_in(lines) for path, lines in given.items())
        size = sum(lines.size for lines in wanted.values())
        if found == size:
            return found, size
        # Either side may have renamed a file.
        net: ChangedLines = in_any_file(wanted.values())
        anywhere = net.repeated_in(self._whole(ours))
        return (anywhere, net.size) if anywhere * size > found * net.size else (found, size)

    def _lines(self, patch: Patch, paths: Collection[str]) -> ChangedLines:
        return in_any_file(changed_lines(self._scratch, patch, paths).values())

    def _size(self, patch: Patch) -> int:
        return sum(lines.size for lines in changed_lines(self._scratch, patch).values())

    def _after(self, patch: Patch) -> TreeBuilder:
        return TreeBuilder(self._scratch, patch.after, patch.source)
