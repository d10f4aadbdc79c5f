"""The fork's own commits, and the patches that lead from the base to its vendored tree, exactly.

The patches are found by reverting the fork's commits, newest first, until the base is left. A
commit's own diff may be years old and no longer apply, so each patch is what reverting it takes off
today.
"""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property

from syncer.fork.ancestry import BaseAncestry
from syncer.fork.base import Base, find_base
from syncer.fork.session import Session
from syncer.git.objects import EMPTY_TREE, Commit, Edits, ObjectId, Patch, blobs_of
from syncer.git.scratch import ScratchRepository
from syncer.git.tree_builder import TreeBuilder
from syncer.git.trials import Effect, Trials
from syncer.patches.survival import Timeline
from syncer.progress import stage
from syncer.upstream.chains import Chains
from syncer.upstream.wording import says_revert

_BATCH = 200


@dataclass(frozen=True, eq=False)
class ForkPatch:
    """A commit of the fork, and what it does to the vendored tree."""

    commit: Commit
    patch: Patch
    follows_base: bool
    """Whether it came after the last sync, which therefore cannot have dropped it."""


class OwnHistory:
    """The history of one commit of the fork. Every list here has the newest first."""

    def __init__(self, session: Session, base: Base, tip: ObjectId) -> None:
        self._session, self._base, self._tip = session, base, tip
        self._source = session.vendored_tree(tip).source
        self._patches: dict[ObjectId, ForkPatch] = {}
        # Nearly every answer needs this slow walk, which can run beside the caller's first merges.
        own_commits = session.fork.layout.own_commits
        self._listing = ThreadPoolExecutor(1).submit(own_commits, session, base, tip)

    @cached_property
    def commits(self) -> list[Commit]:
        """The commits that can be patches, which merges and syncs cannot."""
        return [commit for commit in self._listing.result() if not self._is_merge_or_sync(commit)]

    @cached_property
    def merges_and_syncs(self) -> list[Commit]:
        return [c for c in self._listing.result() if c.parents and self._is_merge_or_sync(c)]

    @cached_property
    def position(self) -> dict[ObjectId, int]:
        """Each commit's place, which is higher for an older one."""
        return {commit.id: index for index, commit in enumerate(self._listing.result())}

    @cached_property
    def since_base(self) -> list[ForkPatch]:
        """The patches that came after the last sync."""
        commits = [c for c in self.commits if self.position[c.id] < self._base_position]
        self._load(commits)
        return [self._patches[commit.id] for commit in commits]

    def commit(self, commit: ObjectId) -> Commit:
        return self._listing.result()[self.position[commit]]

    def patch(self, commit: Commit) -> ForkPatch:
        """One of `commits`, with its diff."""
        if commit.id not in self._patches and not (self.since_base and commit.id in self._patches):
            index = self.commits.index(commit)
            self._load([c for c in self.commits[index:][:_BATCH] if c.id not in self._patches])
        return self._patches[commit.id]

    def diffs(self, commits: Sequence[Commit]) -> list[Patch]:
        """What each commit does to the vendored tree of its first parent."""
        pairs = []
        for commit in commits:
            before, after = self._tree_of(commit.parents[0]), self._tree_of(commit.id)
            # The first import is no patch, even if it has no trailers.
            pairs.append((after if before == EMPTY_TREE else before, after))
        return self._session.scratch.diffs(pairs, self._source)

    def _load(self, commits: Sequence[Commit]) -> None:
        for commit, patch in zip(commits, self.diffs(commits), strict=True):
            follows_base = self.position[commit.id] < self._base_position
            self._patches[commit.id] = ForkPatch(commit, patch, follows_base)

    def _tree_of(self, commit: ObjectId) -> ObjectId:
        prefix = self._session.fork.prefix
        if not prefix and commit in self.position:
            return self.commit(commit).tree
        return self._session.scratch.tree_of(commit, prefix)

    def _is_merge_or_sync(self, commit: Commit) -> bool:
        return len(commit.parents) != 1 or bool(self._session.fork.layout.synced_to(commit))

    @cached_property
    def _base_position(self) -> int:
        arrival, history = self._base.arrival, self._listing.result()
        if found := next((c for c in history if arrival in (c.id, *c.parents[1:])), None):
            return self.position[found.id]
        if self._base.found_by != "subtree trailers":
            return len(history)
        # A sync that left the vendored tree as it was is not in that tree's history.
        later = self._session.fork.repo.commit_ids("--ancestry-path", f"{arrival}..{self._tip}")
        return 1 + max((self.position.get(commit, -1) for commit in later), default=-1)


UNEXPLAINED = "Keep the differences that no commit explains"
"""The subject of the commit in which a bump keeps them."""


class PatchStack:
    """What one commit of the fork carries. A patch and its revert may both be in it."""

    @stage("Working out what the fork carries")
    def __init__(
        self,
        scratch: ScratchRepository,
        trials: Trials,
        base: Base,
        history: OwnHistory,
        vendored_tree: TreeBuilder,
    ) -> None:
        self._scratch, self._trials = scratch, trials
        self._base, self._tree = base.tree_builder(scratch), vendored_tree.copy()
        [self.net] = scratch.diffs([(base.tree, self._tree.write())], self._tree.source)
        """All that the vendored tree has changed since the base."""
        self._differing, self._in_base = set(self.net.paths), TreeBuilder.before(scratch, self.net)
        taken_off = []
        for commit in history.commits:
            if not self._differing:
                break
            if patch := self._take_off(history.patch(commit)):
                taken_off.append(patch)
        self.patches: list[ForkPatch] = taken_off[::-1]
        """Oldest first."""
        self.ids = {patch.commit.id for patch in taken_off}
        rest = self._tree.write() if self._differing else base.tree
        self.unexplained: Patch = scratch.diff(base.tree, rest, self._tree.source)
        """The differences that no commit explains, which come before the patches."""
        # The fork may never have had the base's own version of a file.
        scratch.need(blobs_of([old for _, old, _ in self.unexplained.changes]), base.source)

    def _take_off(self, candidate: ForkPatch) -> ForkPatch | None:
        """Revert a commit, and return what that took off. None if nothing of it was left."""
        patch, tree = candidate.patch, self._tree
        if self._differing.isdisjoint(patch.paths) and not self._may_have_moved(patch):
            return None
        if not candidate.follows_base and self._trials.is_in(patch, self._base):
            return None
        is_intact = all(tree.file(path) == new for path, _, new in patch.changes)
        edits: Edits
        if is_intact:
            edits, stuck = {path: old for path, old, _ in patch.changes}, set[str]()
        else:
            undo = self._trials.merger.merge(patch.reversed(), tree)
            stuck = {conflict.path for conflict in undo.conflicts}
            edits = {path: entry for path, entry in undo.edits.items() if path not in stuck}
        if not candidate.follows_base:
            edits = self._not_absorbed(patch, edits, stuck)
        # After a conflict, only a hand-resolved merge has been at it: it is there in some form.
        if self._differing.isdisjoint(edits) and not (stuck and candidate.follows_base):
            return None
        if not is_intact or len(edits) < len(patch.changes):
            patch = tree.patch_to(edits).reversed()
        tree.apply(edits)
        self._differing.difference_update(edits)
        self._differing |= {
            path for path, entry in edits.items() if entry != self._in_base.file(path)
        }
        return ForkPatch(candidate.commit, patch, candidate.follows_base)

    def _may_have_moved(self, patch: Patch) -> bool:
        """Whether a sync could have carried a patch along to a file's new name."""
        if all(self._tree.file(path) for path, _, new in patch.changes if new):
            return False
        then = TreeBuilder.after(self._scratch, patch)
        return any(self._tree.file(path) and not then.file(path) for path in self._differing)

    def _not_absorbed(self, patch: Patch, undo: Edits, stuck: set[str]) -> Edits:
        """The part of an older patch's undoing that does not belong to the base by now."""
        edits = {path: entry for path, entry in undo.items() if path in self._differing}
        if not edits or not (stuck or len(patch.changes) > 1):
            return edits
        redo = self._trials.merger.merge(patch, self._base)
        lacking = redo.edits.keys() - {conflict.path for conflict in redo.conflicts if stuck}
        return {p: entry for p, entry in edits.items() if p in lacking or not self._base.file(p)}


class Divergence:
    """One commit of the fork beside its base: the two trees, and the patches between them."""

    def __init__(self, session: Session, tip: ObjectId) -> None:
        self.session, self.tip = session, tip
        self.base = find_base(session, tip)
        self.history = OwnHistory(session, self.base, tip)
        self.merger = session.merger(tip)
        self.trials = Trials(session.scratch, self.merger)
        self.vendored_tree = session.vendored_tree(tip)
        """Like `base_tree`, it is shared: copy it before an edit."""
        self.base_tree = self.base.tree_builder(session.scratch)
        self.ancestry = BaseAncestry(session, self.base, self.trials)

    @property
    def chains(self) -> Chains:
        return self.session.chains

    @cached_property
    def stack(self) -> PatchStack:
        scratch = self.session.scratch
        return PatchStack(scratch, self.trials, self.base, self.history, self.vendored_tree)

    @cached_property
    def patches_in_play(self) -> list[ForkPatch]:
        """The carried patches, and those since the base that left no trace. Oldest first."""
        found = {one.commit.id: one for one in (*self.history.since_base, *self.stack.patches)}
        return sorted(found.values(), key=lambda one: -self.history.position[one.commit.id])

    @cached_property
    def timeline(self) -> Timeline:
        """The patches in play, ready to tell which of them take an earlier edit back."""
        patches = {one.commit.id: one.patch for one in self.patches_in_play}
        is_revert = cache(lambda commit: says_revert(self.history.commit(commit).message))
        return Timeline(self.session.scratch, patches, is_revert)

    def effect(self, patches: Iterable[Patch]) -> Effect:
        """What these patches, one after another, would do to the fork."""
        return self.trials.effect_of_series(list(patches), self.vendored_tree)


def identity(commit: Commit, tag: str) -> tuple[object, ...]:
    """What a patch has in common with its copy on a new base."""
    subject = commit.subject.removeprefix(tag).strip()
    return (subject,) if subject == UNEXPLAINED else (subject, commit.author)
