"""How a later patch bears on an earlier one: whether it repeats it, or undoes it.

A message claims, and content confirms. The less that a commit's message claims about another
commit, the more its lines must show. `Overlap` measures the lines, and holds the one rule for a
revert. `Matcher` holds the rule for a copy.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property, lru_cache
from typing import NamedTuple

from syncer.git.objects import FileChange, Patch
from syncer.git.scratch import ScratchRepository
from syncer.git.tree_builder import TreeBuilder, part_of
from syncer.git.trials import Trials
from syncer.globs import Globs
from syncer.patches.lines import (
    A_FIFTH,
    HALF,
    NEARLY_ALL,
    ChangedLines,
    LineCount,
    changed_lines,
    in_any_file,
    lines_left,
    load_lines,
    size_of,
)
from syncer.phrases import count, listing

# So many equal lines are no chance.
_MANY_LINES = 6


class Claim(IntEnum):
    """What a commit's message says about its relation to another commit, the weakest first."""

    NONE = 0
    HINTS = 1
    """It speaks of reverting, but not plainly of reverting that commit."""
    AIMS = 2
    """It names that commit near talk of reverting, or it is a revert that names no other."""
    QUOTES_TITLE = 3
    NAMES_IT = 4
    """It gives the SHA or the PR."""
    DECLARES = 5
    """It has a trailer, or the subject and the SHA as `git revert` writes them."""


_NEEDED_TO_UNDO = {
    Claim.NONE: (NEARLY_ALL, NEARLY_ALL),
    # A large commit may rewrite a small one in passing, while it reverts something else.
    Claim.HINTS: (NEARLY_ALL, A_FIFTH),
    Claim.AIMS: (NEARLY_ALL, 0),
    Claim.QUOTES_TITLE: (HALF, 0),
}
"""The share of a change that a revert must take back, and the share of itself that this must be."""


def source_paths(patch: Patch, tests: Globs) -> frozenset[str]:
    """A patch's files without its tests, unless it has nothing else."""
    return frozenset(tests.others(patch.paths)) or patch.paths


@dataclass(frozen=True, eq=False)
class Overlap:
    """What a later patch does with an earlier one's lines. Blobs are read only when asked about."""

    scratch: ScratchRepository
    earlier: Patch
    later: Patch
    tests: Globs
    across_files: bool = False
    """Whether a line also counts in another file, which means reading all of `later`."""

    @cached_property
    def shared_paths(self) -> frozenset[str]:
        """The files that both patches edit, by their paths in `later`."""
        return self._moved.paths & self.later.paths

    @property
    def covers(self) -> bool:
        """Whether the patches share enough files to be worth fetching and comparing."""
        return len(self.shared_paths) >= HALF * len(self.earlier.paths)

    @cached_property
    def repeated(self) -> float:
        """The share of `earlier` that `later` does too."""
        is_exact = self._is_part_of_later(self.earlier)
        return 1 if is_exact else self._share(ChangedLines.repeated_in)

    @cached_property
    def undone(self) -> float:
        """The share of `earlier` that `later` takes back."""
        is_exact = self._is_part_of_later(self.earlier.reversed())
        return 1 if is_exact else self._share(ChangedLines.undone_in)

    @cached_property
    def inverse(self) -> "Overlap":
        """The overlap whose shares are of `later`'s lines."""
        return replace(self, earlier=self.later, later=self.earlier)

    @cached_property
    def in_source(self) -> "Overlap":
        """The overlap without `earlier`'s tests, which picks and reverts often leave alone."""
        paths = source_paths(self.earlier, self.tests)
        changes = tuple(change for change in self.earlier.changes if change.path in paths)
        part = replace(self.earlier, changes=changes)
        return self if paths == self.earlier.paths else replace(self, earlier=part)

    def undoes(self, claim: Claim) -> bool:
        """Whether `later` is the revert of `earlier`, given what its message claims."""
        if not (self.shared_paths or (self.across_files and self.undone)):
            return False
        if self._leaves_a_source_file():
            return claim >= Claim.NAMES_IT and self.undone >= NEARLY_ALL
        if claim is Claim.DECLARES:
            return True
        share = max(self.undone, self.in_source.undone)
        if claim is Claim.NAMES_IT:
            # Any other new value for the same lines takes back just half of a change. And where
            # others have rewritten a change since, what counts is that it is gone.
            return share > HALF or self._left(self.in_source._moved.paths).share < HALF
        of_change, of_itself = _NEEDED_TO_UNDO[claim]
        return share >= of_change and (not of_itself or self.inverse.undone >= of_itself)

    def count(self, is_in: Callable[[ChangedLines, ChangedLines], int]) -> LineCount:
        """How many of `earlier`'s lines `later` has, by one of `ChangedLines`' two measures."""
        scratch, earlier, later = self.scratch, self._moved, self.later
        if earlier.source is later.source:
            shared = (change for change in later.changes if change.path in earlier.paths)
            load_lines(scratch, [*earlier.changes, *shared], earlier.source)
        ours, theirs = changed_lines(scratch, earlier), changed_lines(scratch, later, earlier.paths)
        found = sum(is_in(ours[path], lines) for path, lines in theirs.items())
        by_file = LineCount(found, sum(lines.size for lines in ours.values()))
        if not self.across_files or found == by_file.size:
            return by_file
        net = _net_lines(scratch, earlier)
        anywhere = LineCount(is_in(net, _net_lines(scratch, later)), net.size)
        return anywhere if anywhere.share > by_file.share else by_file

    def _share(self, is_in: Callable[[ChangedLines, ChangedLines], int]) -> float:
        return self.count(is_in).share if self.shared_paths or self.across_files else 0

    def _is_part_of_later(self, patch: Patch) -> bool:
        return bool(patch.changes) and set(patch.changes) <= set(self.later.changes)

    def _leaves_a_source_file(self) -> bool:
        """Whether a source file that `later` does not edit still holds most of `earlier`'s edit."""
        untouched = self.tests.others(self._moved.paths - self.later.paths)
        return any(self._left([path]).share > HALF for path in untouched)

    def _left(self, paths: Collection[str]) -> LineCount:
        tree = TreeBuilder.after(self.scratch, self.later)
        return lines_left(self.scratch, self._moved, tree, paths)

    @cached_property
    def _moved(self) -> Patch:
        """The earlier patch, under the paths that its files have in the later one.

        A file has moved if its path is gone, and `later` edits just one other file of its name or
        its content. This needs no blob, and none of the commits in between.
        """
        patch, later = self.earlier, self.later
        if self.across_files or patch.paths <= later.paths:
            return patch
        by_trait, changes, taken = _by_trait(later), [], set[str]()
        for change in patch.changes:
            alike = {path for trait in _traits(change) for path in by_trait.get(trait, ())}
            places = alike - patch.paths - taken if change.path not in later.paths else set()
            if len(places) == 1 and not TreeBuilder.after(self.scratch, later).file(change.path):
                taken |= places
                changes.append(change._replace(path=places.pop()))
            else:
                changes.append(change)
        return replace(patch, changes=tuple(changes)) if taken else patch


class Match(NamedTuple):
    """How surely, and how much of, an original commit is in a copy."""

    claim: Claim
    share: float
    """Of the original's changed lines, with or without its tests, whichever is more."""
    score: int
    """The lines that the copy has, less those that it lacks. This tells versions apart."""


class Matcher:
    """Decides whether a patch is a copy of an original, as a pick or a backport is."""

    def __init__(self, scratch: ScratchRepository, trials: Trials, tests: Globs) -> None:
        self._scratch, self._trials, self._tests = scratch, trials, tests

    def match(self, copy: Patch, original: Patch, claim: Claim) -> Match | None:
        """How much of the original the copy holds. None if its lines do not bear out its claim."""
        scratch = self._scratch
        if original.changes and set(original.changes) <= set(copy.changes):
            return Match(claim, 1, size_of(scratch, original))
        if claim is Claim.NONE:
            return self._by_content(copy, original)
        overlap = Overlap(scratch, original, copy, self._tests, across_files=True)
        found, size = whole = overlap.count(ChangedLines.repeated_in)
        share = max(whole.share, overlap.in_source.count(ChangedLines.repeated_in).share)
        match = Match(claim, share if size else 1, 2 * found - size)
        if claim is Claim.DECLARES:
            after = TreeBuilder.after(scratch, copy)
            return None if not found and self._trials.is_missing_from(original, after) else match
        if not size:
            return match if original.changes and original.paths == copy.paths else None
        # A message may name the commit that it fixes or undoes, and those add other lines.
        ours, theirs = _net_lines(scratch, copy), _net_lines(scratch, original)
        adds_the_same = ours.added & theirs.added or not theirs.added or share == 1
        # A branch that had some of it already needs only the rest.
        is_mostly_theirs = theirs.repeated_in(ours) >= NEARLY_ALL * max(1, ours.size)
        return match if adds_the_same and (share >= HALF or is_mostly_theirs) else None

    def differences(self, copy: Patch, original: Patch) -> list[str]:
        """How a pick differs from upstream's commit, in words."""
        if set(original.changes) <= set(copy.changes):
            return []
        our_lines, their_lines = (changed_lines(self._scratch, patch) for patch in (copy, original))
        edits = {lines.patch_id for lines in our_lines.values()}
        differing = sorted(p for p, lines in their_lines.items() if lines.patch_id not in edits)
        overlap = Overlap(self._scratch, original, copy, self._tests, across_files=True)
        found, size = overlap.count(ChangedLines.repeated_in)
        words = []
        if found < size:
            words.append(f"it has {found} of upstream's {count(size, 'changed line')}")
        if adapted := [path for path in differing if path in copy.paths]:
            words.append(f"adapted in {listing(adapted, 2)}")
        if left_out := [path for path in differing if path not in copy.paths]:
            words.append(f"without {listing(left_out, 2)}")
        return words

    def _by_content(self, copy: Patch, original: Patch) -> Match | None:
        scratch, shared = self._scratch, copy.paths & original.paths
        if not shared or not source_paths(original, self._tests) <= shared:
            return None
        our_lines, their_lines = (changed_lines(scratch, p, shared) for p in (copy, original))
        found = sum(their_lines[path].repeated_in(our_lines[path]) for path in shared)
        size = sum(lines.size for lines in their_lines.values())
        is_same_edit = all(their_lines[p].patch_id == our_lines[p].patch_id for p in shared)
        if found < NEARLY_ALL * size or not (size or is_same_edit):
            return None
        # An edit to a neighbouring line hides a pick from a merge.
        if found < size or size < _MANY_LINES:
            part, is_in = part_of(scratch, original, shared), self._trials.is_in
            before, after = TreeBuilder.before(scratch, copy), TreeBuilder.after(scratch, copy)
            if not is_in(part, after) or is_in(part, before):
                return None
        return Match(Claim.NONE, 1, 2 * found - size_of(scratch, original))


@lru_cache(256)
def _net_lines(scratch: ScratchRepository, patch: Patch) -> ChangedLines:
    return in_any_file(changed_lines(scratch, patch).values())


@lru_cache(256)
def _by_trait(patch: Patch) -> dict[object, set[str]]:
    """A patch's files, listed under each of their `_traits`."""
    found = defaultdict[object, set[str]](set)
    for change in patch.changes:
        for trait in _traits(change):
            found[trait].add(change.path)
    return found


def _traits(change: FileChange) -> list[object]:
    """What a file may keep when it moves: its name, or its content."""
    return [change.path.rpartition("/")[2], *filter(None, (change.old, change.new))]
