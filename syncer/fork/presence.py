"""Does the fork have an upstream commit, though applying it again would change something?"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from syncer.fork.ancestry import BaseAncestry, InBase
from syncer.fork.base import Base
from syncer.fork.carried import ForkPatch, Inventory
from syncer.fork.session import Session
from syncer.fork.trailers import differences
from syncer.git.lines import undoes
from syncer.git.objects import Commit, FileChange, ObjectId, Patch, short
from syncer.git.tree_builder import TreeBuilder
from syncer.git.trials import Trials
from syncer.phrases import listing

# How many of upstream's later edits to a commit's files are compared with the fork's content.
_LATER_VERSIONS = 8


class Holding(Enum):
    BASE = auto()
    PICKED = auto()
    PARTIAL = auto()
    UNDONE = auto()
    """The fork, or its base, took the commit and undid it."""
    ABSENT = auto()


class Finding(NamedTuple):
    holding: Holding
    reason: str = ""

    @property
    def present(self) -> bool:
        return self.holding in (Holding.BASE, Holding.PICKED)


class Wanted(NamedTuple):
    """An upstream commit, and the part of it that is asked about."""

    commit: Commit
    patch: Patch
    pr: int | None


_IN_BASE = Finding(Holding.BASE, "already in the base")


class Presence:
    """Answers for one commit of the fork."""

    def __init__(self, session: Session, base: Base, tip: ObjectId, trials: Trials) -> None:
        self.inventory = Inventory(session, base, tip, trials)
        self.ancestry = BaseAncestry(session, base, trials)
        self._session = session
        self._trials = trials
        self._base = base.tree_builder(session.scratch)
        self._tip = session.vendored_tree(tip)
        self._found: dict[tuple[ObjectId, ObjectId], Finding] = {}

    def of(self, wanted: Wanted) -> Finding:
        in_tip = self._trials.is_in(wanted.patch, self._tip)
        return self.explain(wanted) if in_tip else self.find(wanted)

    def explain(self, wanted: Wanted) -> Finding:
        """Why a patch that changes nothing is there already."""
        picks = self.inventory.picks_of(wanted.commit.id)
        if not any(p.follows_base for p in picks) and self._trials.is_in(wanted.patch, self._base):
            return _IN_BASE
        if picks:
            return _picked(picks[0])
        return Finding(Holding.PICKED, "the fork already has this content")

    def find(self, wanted: Wanted) -> Finding:
        """Look for a patch that later edits have built on, or that was picked with changes."""
        key = (wanted.commit.id, wanted.patch.after)
        if key not in self._found:
            self._found[key] = self._by_trailer(wanted) or self._by_content(wanted)
        return self._found[key]

    def replaced_by(self, wanted: Wanted, later: Sequence[Wanted]) -> str | None:
        """Say so if a commit is gone only because the pick of a `later` one took its place."""
        inventory, patch = self.inventory, wanted.patch
        own = inventory.picks_of(wanted.commit.id)
        for index, other in enumerate(later if inventory.has_picks else ()):
            if patch.paths.isdisjoint(other.patch.paths):
                continue
            for newer in inventory.picks_of(other.commit.id)[:1]:
                before, after = inventory.tree_before(newer), inventory.tree_after(newer)
                # A pick that was resolved by hand is never found by upstream's content.
                took_its_place = (
                    self._trials.is_in(patch, before) and not self._trials.is_in(patch, after)
                ) or any(
                    self._trials.is_in(pick.patch, before)
                    and not self._trials.is_in(pick.patch, after)
                    for pick in own[:1]
                )
                if took_its_place and (
                    self.of(other).present or self.replaced_by(other, later[index + 1 :])
                ):
                    return f"the fork had it, and then {short(newer.commit.id)} replaced it"
        return None

    def _by_trailer(self, wanted: Wanted) -> Finding | None:
        for pick in self.inventory.picks_of(wanted.commit.id):
            if pick not in self.inventory.carried.patches:
                continue
            if len(pick.sources) == 1 and differences(pick.commit.message):
                return _picked(pick)
            # A trailer can lie, and a pick can be made or undone in part.
            if self._trials.is_missing_from(wanted.patch, self._tip):
                continue
            if lacking := self._lacking(wanted.patch, pick):
                partly = f"its pick {short(pick.commit.id)} is without {listing(lacking, 2)}"
                return Finding(Holding.PARTIAL, partly)
            return _picked(pick)
        return None

    def _lacking(self, patch: Patch, pick: ForkPatch) -> list[str]:
        """The files that are as if the patch had never come, unless a later pick made them so."""
        lacking = [path for path, old, _ in patch.changes if old and self._tip.file(path) == old]
        if not lacking:
            return []
        later = (other for other in self.inventory.newer_than(pick) if other.sources)
        changed_again = {path for other in later for path in other.patch.paths}
        return [path for path in lacking if path not in changed_again]

    def _by_content(self, wanted: Wanted) -> Finding:
        in_base = self.ancestry.judge(*wanted)
        if in_base is InBase.SUPERSEDED:
            return Finding(
                Holding.BASE, "in the base, where upstream has since removed what it added"
            )
        if found := self._in_carried_patches(wanted):
            if found.present or in_base is InBase.HELD:
                return found
        elif in_base is InBase.HELD:
            return _IN_BASE
        if in_base is InBase.REVERTED:
            return Finding(Holding.UNDONE, "the base took it and reverted it")
        if picks := self.inventory.picks_of(wanted.commit.id):
            return Finding(Holding.UNDONE, f"its pick {short(picks[0].commit.id)} was undone")
        return Finding(Holding.ABSENT)

    def _in_carried_patches(self, wanted: Wanted) -> Finding | None:
        """What the fork's own edits to the patch's files show, if they show anything."""
        patch, scratch = wanted.patch, self._session.scratch
        if all(self._tip.file(path) == self._base.file(path) for path in patch.paths):
            return None
        if self._trials.is_missing_from(patch, self._tip):
            return Finding(Holding.UNDONE, "the fork undid it")
        # The newest state of these files that clearly has or lacks the patch decides.
        for carried in reversed(self.inventory.carried.patches):
            if not carried.patch.paths.isdisjoint(patch.paths):
                tree, name = self.inventory.tree_after(carried), short(carried.commit.id)
                if self._trials.is_in(patch, tree):
                    return Finding(Holding.PICKED, f"the fork has had this content since {name}")
                if self._trials.is_missing_from(patch, tree) or undoes(
                    scratch, carried.patch, patch, carried.commit.message
                ):
                    return Finding(Holding.UNDONE, f"the fork undid it in {name}")
        squashes = (p for p in self.inventory.carried.patches if len(p.sources) != 1)
        may_be_squashed = any(not patch.paths.isdisjoint(p.patch.paths) for p in squashes)
        if may_be_squashed and (version := self._later_version(wanted.commit, patch)):
            together = f"the fork has it together with the later {short(version)}"
            return Finding(Holding.PICKED, together)
        return None

    def _later_version(self, commit: Commit, patch: Patch) -> ObjectId | None:
        """A later upstream commit that the fork took along with this one, as a squash does."""
        scratch, upstream, patches = (
            self._session.scratch,
            self._session.upstream,
            self._session.patches,
        )
        if commit.id not in upstream.graph:
            return None
        edits = upstream.mirror.edits_since(upstream.tip, commit.id, sorted(patch.paths))
        position = upstream.graph.position
        later = upstream.graph.ordered(c for c in edits if position[c] > position[commit.id])
        del later[_LATER_VERSIONS:]
        patches.load(later)
        for version in map(patches.commit, later):
            if undoes(scratch, patches.patch(version.id), patch, version.message):
                return None
            tree = TreeBuilder(scratch, version.tree, upstream.mirror)
            changes = [FileChange(path, old, tree.file(path)) for path, old, _ in patch.changes]
            if any(old == new for _, old, new in changes):
                continue
            after = TreeBuilder(scratch, patch.before, upstream.mirror)
            after.apply({path: new for path, _, new in changes})
            together = scratch.diff(patch.before, after.write(), upstream.mirror)
            if self._trials.is_in(together, self._tip):
                return version.id
        return None


def _picked(pick: ForkPatch) -> Finding:
    how = differences(pick.commit.message)
    note = f" ({listing(how, 2)})" if how else ""
    return Finding(Holding.PICKED, f"already picked as {short(pick.commit.id)}{note}")
