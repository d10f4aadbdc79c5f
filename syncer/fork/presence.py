"""Does the fork have an upstream commit, though applying it again would change something?"""

from collections.abc import Sequence
from typing import NamedTuple

from syncer.fork.ancestry import BaseAncestry, InBase
from syncer.fork.base import Base
from syncer.fork.carried import ForkPatch, Inventory
from syncer.fork.trailers import differences
from syncer.fork.workspace import Workspace
from syncer.git.draft import Draft
from syncer.git.merge import Merger
from syncer.git.objects import Commit, FileChange, ObjectId, Patch, short
from syncer.phrases import listing

# How many of upstream's later edits to a commit's files are compared with the fork's content.
_LATER_VERSIONS = 8


class Finding(NamedTuple):
    present: bool
    reason: str = ""


class Presence:
    def __init__(self, space: Workspace, base: Base, tip: ObjectId, merger: Merger) -> None:
        self._space = space
        self._merger = merger
        self._base = base.draft(space.store)
        self._tip = space.copy_in(tip)
        self._inventory = Inventory(space, base, tip, merger)
        self._ancestry = BaseAncestry(space, base, merger)

    def explain(self, commit: Commit, patch: Patch) -> str:
        """Why a patch that changes nothing is there already."""
        if self._merger.is_in(patch, self._base):
            return "already in the base"
        if picks := self._inventory.picks_of(commit.id):
            return _picked(picks[0])
        return "the fork already has this content"

    def find(self, commit: Commit, patch: Patch, pr: int | None) -> Finding:
        """Look for a patch that later edits have built on, or that was picked with changes."""
        picks = self._inventory.picks_of(commit.id)
        for pick in picks:
            # A trailer can lie, and a squash of several picks can be undone in part.
            says_it_differs = len(pick.sources) == 1 and differences(pick.commit.message)
            if pick in self._inventory.carried.patches and (
                says_it_differs or not self._merger.is_missing_from(patch, self._tip)
            ):
                return Finding(True, _picked(pick))
        in_base = self._ancestry.judge(commit, patch, pr)
        if in_base is InBase.SUPERSEDED:
            return Finding(True, "in the base, where upstream has since removed what it added")
        if found := self._in_carried_patches(commit, patch):
            if found.present or in_base is InBase.HELD:
                return found
        elif in_base is InBase.HELD:
            return Finding(True, "already in the base")
        if in_base is InBase.REVERTED:
            return Finding(False, "the base took it and reverted it")
        return Finding(False, f"its pick {short(picks[0].commit.id)} was undone" if picks else "")

    def replaced_by(self, commit: ObjectId, later: Sequence[ObjectId]) -> str | None:
        """Say so if a commit's pick is gone only because a pick of a `later` one undid it."""
        inventory = self._inventory
        for pick in inventory.picks_of(commit)[:1]:
            for newer in (p for other in later for p in inventory.picks_of(other)[:1]):
                if (
                    inventory.is_newer(newer, pick)
                    and not pick.patch.paths.isdisjoint(newer.patch.paths)
                    and self._has_no_trace(pick.patch, inventory.tree_after(newer))
                    and not self._merger.is_missing_from(pick.patch, inventory.tree_before(newer))
                ):
                    return f"{_picked(pick)}, then replaced by {short(newer.commit.id)}"
        return None

    def _has_no_trace(self, patch: Patch, tree: Draft) -> bool:
        return self._equals_base(patch, tree) or self._merger.is_missing_from(patch, tree)

    def _equals_base(self, patch: Patch, tree: Draft) -> bool:
        return all(tree.file(path) == self._base.file(path) for path in patch.paths)

    def _in_carried_patches(self, commit: Commit, patch: Patch) -> Finding | None:
        """What the fork's own edits to the patch's files show, if they show anything."""
        if self._equals_base(patch, self._tip):
            return None
        if self._merger.is_missing_from(patch, self._tip):
            return Finding(False, "the fork undid it")
        # The newest state of these files that clearly has or lacks the patch decides.
        for carried in reversed(self._inventory.carried.patches):
            if not carried.patch.paths.isdisjoint(patch.paths):
                tree, name = self._inventory.tree_after(carried), short(carried.commit.id)
                if self._merger.is_in(patch, tree):
                    return Finding(True, f"the fork has had this content since {name}")
                if self._merger.is_missing_from(patch, tree):
                    return Finding(False, f"the fork undid it in {name}")
        if version := self._later_version(commit, patch):
            return Finding(True, f"the fork has it together with the later {short(version)}")
        return None

    def _later_version(self, commit: Commit, patch: Patch) -> ObjectId | None:
        """A later upstream commit that the fork took along with this one, as a squash does."""
        store, upstream = self._space.store, self._space.upstream
        if commit.id not in upstream.graph:
            return None
        later = upstream.mirror.later_edits(upstream.tip, commit.id, patch.paths)
        for version in later[:_LATER_VERSIONS]:
            tree = Draft(store, store.tree_of(version), upstream.mirror)
            changes = [FileChange(path, old, tree.file(path)) for path, old, _ in patch.changes]
            if any(old == new for _, old, new in changes):
                continue
            after = Draft(store, patch.before, upstream.mirror)
            after.apply({path: new for path, _, new in changes})
            together = store.diff(patch.before, after.write(), upstream.mirror)
            if self._merger.is_in(together, self._tip):
                return version
        return None


def _picked(pick: ForkPatch) -> str:
    how = differences(pick.commit.message)
    return f"already picked as {short(pick.commit.id)}" + (f" ({listing(how, 2)})" if how else "")
