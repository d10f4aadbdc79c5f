"""What does the fork carry? History nominates patches, and content decides."""

from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property

from syncer.fork.base import Base
from syncer.fork.session import Session
from syncer.fork.trailers import picked_from, subtree_splits
from syncer.git.lines import changed_lines, share_repeated, undoes
from syncer.git.merge import Merge
from syncer.git.objects import EMPTY_TREE, Commit, Edits, ObjectId, Patch, blobs_of
from syncer.git.tree_builder import TreeBuilder
from syncer.git.trials import Trials

_BATCH = 200


@dataclass(frozen=True, eq=False)
class ForkPatch:
    """A commit of the fork that edits its copy of upstream."""

    commit: Commit
    patch: Patch
    follows_base: bool
    """Whether it came after the last sync, which therefore cannot have dropped it."""

    @property
    def sources(self) -> list[ObjectId]:
        """The upstream commits that it says it was picked from. Empty for a local edit."""
        return picked_from(self.commit.message)


@dataclass(frozen=True)
class Carried:
    patches: tuple[ForkPatch, ...]
    """Oldest first."""
    unexplained: frozenset[str]
    """Paths that still differ from the base once every patch is taken off."""
    taken_off: dict[ForkPatch, Edits]
    """The edits that took each one off, newest first. Patches that cancel are here too."""


class Inventory:
    """The patches in one commit of the fork. Each answer is worked out when first asked for."""

    def __init__(self, session: Session, base: Base, tip: ObjectId, trials: Trials) -> None:
        self._session = session
        self._base = base
        self._tip = tip
        self._trials = trials
        self._copy = session.vendored_tree(tip)
        self._patches: dict[ObjectId, ForkPatch] = {}
        self._lines = cache(lambda one, path: changed_lines(session.scratch, one.patch, [path]))
        # Nearly every answer needs this slow walk, which can run beside the caller's first merges.
        self._listing = ThreadPoolExecutor(1).submit(self._list_history)

    def picks_of(self, upstream_commit: ObjectId) -> list[ForkPatch]:
        """Every commit that says it is a pick of this one, carried or not, newest first."""
        return [self._patch_at(index) for index in self._by_source.get(upstream_commit, [])]

    @property
    def has_picks(self) -> bool:
        return bool(self._by_source)

    @property
    def picked(self) -> list[ObjectId]:
        """Every upstream commit that a pick names, carried or not."""
        return list(self._by_source)

    def mentions(self, text: str) -> bool:
        """A quick look at the messages, which often spares working out what is carried."""
        return any(text in commit.message for commit in self._candidates)

    def newer_than(self, patch: ForkPatch) -> list[ForkPatch]:
        return [self._patch_at(index) for index in range(self._candidates.index(patch.commit))]

    def tree_after(self, patch: ForkPatch) -> TreeBuilder:
        return TreeBuilder(self._session.scratch, patch.patch.after, self._copy.source)

    def tree_before(self, patch: ForkPatch) -> TreeBuilder:
        return TreeBuilder(self._session.scratch, patch.patch.before, self._copy.source)

    @cached_property
    def differing(self) -> frozenset[str]:
        """The paths at which the fork's copy differs from its base."""
        return self._session.scratch.diff(
            self._base.tree, self._copy.write(), self._copy.source
        ).paths

    @cached_property
    def carried(self) -> Carried:
        """Take patches off the fork's copy, newest first, until what is left is the base."""
        base, tree = self._base.tree_builder(self._session.scratch), self._copy.copy()
        remaining, taken = set(self.differing), dict[ForkPatch, Edits]()
        for index in range(len(self._candidates)):
            if not remaining:
                break
            candidate = self._patch_at(index)
            patch = candidate.patch
            if remaining.isdisjoint(patch.paths) and not self._may_have_moved(
                candidate, tree, remaining
            ):
                continue
            if not candidate.follows_base and self._trials.is_in(patch, base):
                continue
            undo = self._trials.merger.merge(patch.reversed(), tree)
            edits = self._own_edits(candidate, undo, base, remaining)
            # After a conflict, only a hand-resolved merge has been at it: it is there in some form.
            if not remaining.isdisjoint(edits) or (undo.conflicts and candidate.follows_base):
                taken[candidate] = edits
                tree.apply(edits)
                remaining -= edits.keys()
                remaining |= {path for path, entry in edits.items() if entry != base.file(path)}
        standing = self._without_undone(list(reversed(taken)))
        return Carried(tuple(standing), frozenset(remaining), taken)

    def _may_have_moved(self, candidate: ForkPatch, tree: TreeBuilder, remaining: set[str]) -> bool:
        """Whether a sync could have carried the patch along to a file's new name."""
        if all(tree.file(path) for path, _, new in candidate.patch.changes if new):
            return False
        then = self.tree_after(candidate)
        return any(tree.file(path) and not then.file(path) for path in remaining)

    def _own_edits(
        self, candidate: ForkPatch, undo: Merge, base: TreeBuilder, remaining: set[str]
    ) -> Edits:
        """The part of an undo that takes off what is still the patch's."""
        stuck = {conflict.path for conflict in undo.conflicts}
        edits = {path: entry for path, entry in undo.edits.items() if path not in stuck}
        if candidate.follows_base:
            return edits
        # What a sync absorbed of an older patch belongs to the base now.
        edits = {path: entry for path, entry in edits.items() if path in remaining}
        if edits and (stuck or len(candidate.patch.changes) > 1):
            redo = self._trials.merger.merge(candidate.patch, base)
            lacking = redo.edits.keys() - {c.path for c in redo.conflicts if stuck}
            edits = {p: entry for p, entry in edits.items() if p in lacking or not base.file(p)}
        return edits

    def _without_undone(self, patches: list[ForkPatch]) -> list[ForkPatch]:
        """Leave out each patch that a later one undid, and the later one if that is all it did."""
        scratch, standing = self._session.scratch, list[ForkPatch]()
        edits = Counter(path for patch in patches for path in patch.patch.paths)
        shared = (c for patch in patches for c in patch.patch.changes if edits[c.path] > 1)
        scratch.need(blobs_of([side for _, *sides in shared for side in sides]), self._copy.source)
        for later in patches:
            undone = [earlier for earlier in standing if self._is_undone_by(earlier, later)]
            standing = [patch for patch in standing if patch not in undone]
            its_share = sum(
                share_repeated(scratch, later.patch.reversed(), p.patch) for p in undone
            )
            if its_share < 1:
                standing.append(later)
        return standing

    def _is_undone_by(self, earlier: ForkPatch, later: ForkPatch) -> bool:
        if not earlier.patch.paths <= later.patch.paths:
            return False
        # A busy file has hundreds of patches, and most pairs of them have no line in common.
        sides = [(self._lines(earlier, p), self._lines(later, p)) for p in earlier.patch.paths]
        if any(any(done) for done, _ in sides) and not any(
            done.added & then.removed or done.removed & then.added for done, then in sides
        ):
            return False
        return self._trials.is_missing_from(earlier.patch, self.tree_after(later)) or undoes(
            self._session.scratch, later.patch, earlier.patch, later.commit.message
        )

    @property
    def _history(self) -> list[Commit]:
        return self._listing.result()

    def _list_history(self) -> list[Commit]:
        return self._session.fork.layout.own_commits(self._session, self._base, self._tip)

    @cached_property
    def _candidates(self) -> list[Commit]:
        """Newest first. A sync is no patch, whatever its message lists."""
        prefix = self._session.fork.prefix
        return [
            commit
            for commit in self._history
            if len(commit.parents) == 1 and prefix not in subtree_splits(commit.message)
        ]

    @cached_property
    def _position(self) -> dict[ObjectId, int]:
        return {commit.id: index for index, commit in enumerate(self._history)}

    @cached_property
    def _base_position(self) -> int:
        arrival = self._base.arrival
        arrivals = (c for c in self._history if c.id == arrival or arrival in c.parents[1:])
        if found := next(arrivals, None):
            return self._position[found.id]
        if self._base.found_by != "subtree trailers":
            return len(self._history)
        # A sync that left the copy as it was is not in the copy's history.
        later = self._session.fork.repo.commit_ids("--ancestry-path", f"{arrival}..{self._tip}")
        return 1 + max((self._position.get(commit, -1) for commit in later), default=-1)

    @cached_property
    def _by_source(self) -> dict[ObjectId, list[int]]:
        found = defaultdict(list)
        for index, commit in enumerate(self._candidates):
            for source in picked_from(commit.message):
                found[source].append(index)
        return found

    def _patch_at(self, index: int) -> ForkPatch:
        if self._candidates[index].id not in self._patches:
            start = index - index % _BATCH
            self._load(self._candidates[start : start + _BATCH])
        return self._patches[self._candidates[index].id]

    def _load(self, commits: list[Commit]) -> None:
        scratch, fork = self._session.scratch, self._session.fork
        pairs = []
        for commit in commits:
            before, after = (
                scratch.tree_of(c, fork.prefix) for c in (commit.parents[0], commit.id)
            )
            # Nor is the first import a patch, even if it has no trailers.
            pairs.append((after if before == EMPTY_TREE else before, after))
        for commit, patch in zip(commits, scratch.diffs(pairs, self._copy.source), strict=True):
            follows_base = self._position[commit.id] < self._base_position
            self._patches[commit.id] = ForkPatch(commit, patch, follows_base)
