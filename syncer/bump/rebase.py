"""What becomes of each carried patch on a new base."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from syncer.bump.obsolete import Cause, ObsoleteCommits
from syncer.bump.remainder import Remainder, remainder
from syncer.fork import trailers
from syncer.fork.base import Base
from syncer.fork.origins import Origins
from syncer.fork.series import UNEXPLAINED, Layer, series_of
from syncer.fork.state import ForkState
from syncer.git.merge import FORK, UPSTREAM, Conflict, Merge
from syncer.git.mirror import FetchError
from syncer.git.objects import Author, Commit, ObjectId, Patch, blobs_of, short
from syncer.git.tree_builder import TreeBuilder, part_of
from syncer.phrases import listing

Next = Literal["drop", "keep", "refresh"]

_TANGLED = "may hold a reverted change: take that out, then `git add`"


@dataclass(frozen=True)
class Overrides:
    keep: tuple[ObjectId, ...] = ()
    drop: tuple[ObjectId, ...] = ()
    """The old base stands for the unexplained differences."""


@dataclass(frozen=True, eq=False)
class PatchAction:
    commit: Commit
    """For the unexplained differences, a commit to be, under the old base's id."""
    kind: Literal["pick", "local", "unexplained"]
    sources: Sequence[ObjectId]
    paths: frozenset[str]
    rest: Remainder
    """What goes to the new base."""
    message: str
    next: Next = "keep"
    cause: Cause | None = None
    """Why it is dropped."""
    reason: str = ""
    conflicts: tuple[str, ...] = ()


class RebasePlanner:
    """The patches of one commit of the fork, ready to be held against any new base."""

    def __init__(self, state: ForkState) -> None:
        self.state = state
        self.series = series_of(state)
        self.origins = Origins(state, self.series)

    def rebase(
        self, target: Base, overrides: Overrides | None = None, hindsight: bool = True
    ) -> "RebasePlan":
        return RebasePlan(self, target, overrides or Overrides(), hindsight)


class RebasePlan:
    def __init__(
        self, planner: RebasePlanner, target: Base, overrides: Overrides, hindsight: bool
    ) -> None:
        self.state, self.series, self.target = planner.state, planner.series, target
        self.overrides = overrides
        self._origins, self._session = planner.origins, self.state.session
        self._verdicts = ObsoleteCommits(self.state, self._origins, target, hindsight)
        self._merger = self._session.merger(self.state.tip, (UPSTREAM, FORK))
        self.tree = target.tree_builder(self._session.scratch)
        """The new base with the kept patches, but for the files in which they conflict."""
        self._stuck: set[str] = set()
        self._prefetch()
        self.actions = [self._try(action) for action in self._actions()]
        """In the order of application."""
        self.returning = list(
            self._verdicts.returning({c for f in self.actions for c in f.sources})
        )

    @property
    def patches(self) -> list[PatchAction]:
        return [action for action in self.actions if action.kind != "unexplained"]

    @property
    def unexplained(self) -> PatchAction | None:
        return next((action for action in self.actions if action.kind == "unexplained"), None)

    def merge(self, action: PatchAction, onto: TreeBuilder) -> Merge:
        patch = action.rest.patch
        merge = self._merger.merge(patch, onto)
        if settled := {c.path for c in merge.conflicts if c.path in self._settled}:
            merge = self._merger.merge(
                part_of(self._session.scratch, patch, patch.paths - settled), onto
            )
        doubts = (
            Conflict(path, _TANGLED, old, onto.file(path), new)
            for path, old, new in patch.changes
            if path in action.rest.tangled and all(path != c.path for c in merge.conflicts)
        )
        return replace(merge, conflicts=(*merge.conflicts, *doubts))

    def _prefetch(self) -> None:
        scratch, layers = self._session.scratch, self.series.layers
        patches = [self.series.unexplained, *(layer.patch for layer in layers)]
        paths = {path for patch in patches for path in patch.paths}
        scratch.need(
            {blob for patch in patches for blob in patch.blobs}, self.state.vendored_tree.source
        )
        scratch.need(blobs_of([self.tree.file(path) for path in paths]), self.target.source)

    @cached_property
    def _settled(self) -> set[str]:
        """The files in which the new base has all the patches together, as after a squash."""
        state, base = self.state, self.target.tree_builder(self._session.scratch)
        net = self._session.scratch.diff(
            state.base.tree, state.vendored_tree.write(), state.vendored_tree.source
        )
        merge = self._merger.merge(net, base)
        unsettled = merge.edits.keys() | {conflict.path for conflict in merge.conflicts}
        return {path for path in net.paths - unsettled if base.file(path)}

    def _actions(self) -> Iterator[PatchAction]:
        if self.series.unexplained.changes:
            yield self._judge_unexplained(self.series.unexplained)
        yield from map(self._judge, self.series.layers)

    def _judge_unexplained(self, residue: Patch) -> PatchAction:
        """A merge that was resolved by hand may have buried part of a reverted pick in it."""
        commit, inventory = unexplained_commit(self.state), self.state.presence.inventory
        reverted = [
            pick
            for pick in self._origins.buried
            for source in pick.sources
            if source in self._session.upstream.graph
            and self._verdicts.on_commit(source).cause == "reverted"
            and not inventory.picks_of(self._origins.chain(source).after(source)[0])
            and pick.commit.id not in self.overrides.keep
        ]
        tangled = residue.paths & {path for pick in reverted for path in pick.patch.paths}
        names = listing(dict.fromkeys(short(pick.commit.id) for pick in reverted))
        reason = f"they may hold part of {names}, which upstream reverted" if reverted else ""
        rest = Remainder(residue, tangled)
        return PatchAction(
            commit, "unexplained", (), residue.paths, rest, commit.message, reason=reason
        )

    def _judge(self, layer: Layer) -> PatchAction:
        commit, patch, sources = layer.commit, layer.patch, self._origins.of(layer)
        is_pick = sources or trailers.picked_from(commit.message)
        kind: Literal["pick", "local"] = "pick" if is_pick else "local"
        action = PatchAction(commit, kind, sources, patch.paths, Remainder(patch), commit.message)
        if commit.id in self.overrides.keep:
            return replace(action, reason="as --keep asks")
        verdicts = self._verdicts.on(layer)
        action = replace(
            action, reason="; ".join(dict.fromkeys(v.reason for v in verdicts.values() if v.reason))
        )
        gone = {source: verdict.cause for source, verdict in verdicts.items() if verdict.cause}
        if not gone:
            return action
        cause: Cause = "reverted" if "reverted" in gone.values() else "absorbed"
        is_all = len(gone) == len(verdicts)
        rest = self._remainder(layer, list(gone), is_all, cause == "absorbed")
        if not rest.patch.changes:
            return replace(action, next="drop", cause=cause, rest=rest)
        message = self._message_without(commit, gone, is_all)
        reason = f"{action.reason}; it also edits {listing(sorted(rest.patch.paths), 3)}"
        return replace(action, rest=rest, message=message, cause=cause, reason=reason)

    def _try(self, action: PatchAction) -> PatchAction:
        if action.commit.id in self.overrides.drop:
            return replace(action, next="drop", cause="asked", reason="as --drop asks")
        if action.next == "drop":
            return action
        if not action.paths:
            return replace(action, reason="a merge reworked it, so its edits count as unexplained")
        merge = self.merge(action, self.tree)
        if merge.changes_nothing and self._stuck & action.rest.patch.paths:
            return replace(action, cause=None, reason="it builds on a patch that conflicts")
        if merge.changes_nothing:
            reason = action.reason if action.cause == "reverted" else "the new base has its content"
            return replace(action, next="drop", cause=action.cause or "absorbed", reason=reason)
        stuck = tuple(conflict.path for conflict in merge.conflicts)
        self.tree.apply({path: new for path, new in merge.edits.items() if path not in stuck})
        self._stuck.update(stuck)
        if not stuck:
            return replace(action, cause=None)
        reason = "; ".join(filter(None, [action.reason, f"it conflicts in {listing(stuck, 3)}"]))
        return replace(action, next="refresh", cause=None, reason=reason, conflicts=stuck)

    def _remainder(
        self, layer: Layer, gone: Sequence[ObjectId], is_all: bool, stays_in_base: bool
    ) -> Remainder:
        message, mirror = layer.commit.message, self._session.upstream.mirror
        theirs = list(map(self._origins.patch, gone))
        if trailers.head(message) and is_all:
            # The PR may have changed before it landed, so it is the picked commits that come out.
            with suppress(FetchError):
                mirror.fetch_commits(picked := trailers.picked_from(message))
                theirs, stays_in_base = list(map(self._session.patches.patch, picked)), False
        if set(layer.patch.changes) <= {change for patch in theirs for change in patch.changes}:
            return Remainder(part_of(self._session.scratch, layer.patch, ()))
        regenerated = trailers.declared(message, "regenerated") if is_all else ()
        return remainder(self.state, layer.patch, theirs, is_all, stays_in_base, regenerated)

    def _message_without(self, commit: Commit, gone: Collection[ObjectId], is_all: bool) -> str:
        text = trailers.without_provenance(commit.message) if is_all else commit.message
        for source in gone:
            number = self.state.chains.citations.pr(source)
            names = f"{re.escape(trailers.picked_from_line(source))}|{trailers.PR}: .*#{number}"
            text = re.sub(rf"^[ \t]*(?:{names})[ \t]*\n?", "", text, flags=re.MULTILINE)
        subject, _, body = text.partition("\n\n")
        note = f"What remains of {short(commit.id)} without upstream's {listing(map(short, gone))}."
        return "\n\n".join([subject.strip(), note, body]).strip() + "\n"


def unexplained_commit(state: ForkState) -> Commit:
    """Its author is left empty, for whoever commits it."""
    base, tip = state.base, state.tip
    message = (
        f"{UNEXPLAINED}\n\nAt {short(tip)}, the copy differed from its base "
        f"{short(base.commit)} in these ways, and no\npatch accounted for them.\n"
    )
    return Commit(base.commit, base.tree, (), Author("", "", ""), 0, UNEXPLAINED, message)
