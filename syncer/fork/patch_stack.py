"""The patches that lead from the base to the fork's vendored tree, exactly.

They are found by reverting the fork's commits, newest first, until the base is left. A commit's own
diff may be years old and no longer apply, so each patch is what reverting it takes off today.
"""

from dataclasses import replace

from syncer.fork.base import Base
from syncer.fork.own_history import ForkPatch, OwnHistory
from syncer.git.objects import Commit, Edits, Patch, blobs_of
from syncer.git.scratch import ScratchRepository
from syncer.git.tree_builder import TreeBuilder
from syncer.git.trials import Trials
from syncer.progress import stage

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
        self._differing = set(scratch.diff(base.tree, self._tree.write(), self._tree.source).paths)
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
        if is_intact:
            edits, stuck = patch.reversed().edits, set[str]()
        else:
            undo = self._trials.merger.merge(patch.reversed(), tree)
            stuck = {conflict.path for conflict in undo.conflicts}
            edits = {path: entry for path, entry in undo.edits.items() if path not in stuck}
        if not candidate.follows_base:
            edits = self._not_absorbed(patch, edits, stuck)
        # After a conflict, only a hand-resolved merge has been at it: it is there in some form.
        if self._differing.isdisjoint(edits) and not (stuck and candidate.follows_base):
            return None
        if is_intact and len(edits) == len(patch.changes):
            tree.apply(edits)
        else:
            after = tree.write()
            patch = self._scratch.diff(tree.apply(edits).write(), after, tree.source)
        self._differing -= edits.keys()
        self._differing |= {path for path, entry in edits.items() if entry != self._base.file(path)}
        return replace(candidate, patch=patch)

    def _may_have_moved(self, patch: Patch) -> bool:
        """Whether a sync could have carried a patch along to a file's new name."""
        if all(self._tree.file(path) for path, _, new in patch.changes if new):
            return False
        then = TreeBuilder(self._scratch, patch.after, patch.source)
        return any(self._tree.file(path) and not then.file(path) for path in self._differing)

    def _not_absorbed(self, patch: Patch, undo: Edits, stuck: set[str]) -> Edits:
        """The part of an older patch's undoing that does not belong to the base by now."""
        edits = {path: entry for path, entry in undo.items() if path in self._differing}
        if not edits or not (stuck or len(patch.changes) > 1):
            return edits
        redo = self._trials.merger.merge(patch, self._base)
        lacking = redo.edits.keys() - {conflict.path for conflict in redo.conflicts if stuck}
        return {p: entry for p, entry in edits.items() if p in lacking or not self._base.file(p)}


def identity(commit: Commit, tag: str) -> tuple[object, ...]:
    """What a patch has in common with its copy on a new base."""
    subject = commit.subject.removeprefix(tag).strip()
    return (subject,) if subject == UNEXPLAINED else (subject, commit.author)
