"""What becomes of each carried patch on a new base."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from syncer.fork import trailers
from syncer.fork.base import Base
from syncer.fork.origins import Origins
from syncer.fork.remainder import Remainder, remainder
from syncer.fork.series import UNEXPLAINED, Layer, series_of
from syncer.fork.survey import Survey
from syncer.fork.verdicts import Cause, Verdicts
from syncer.git.draft import Draft, part_of
from syncer.git.merge import FORK, UPSTREAM, Conflict, Merge
from syncer.git.mirror import FetchError
from syncer.git.objects import Author, Commit, ObjectId, Patch, blobs_of, short
from syncer.phrases import listing

Next = Literal["drop", "keep", "refresh"]

_TANGLED = "may hold a reverted change: take that out, then `git add`"


@dataclass(frozen=True)
class Overrides:
    keep: tuple[ObjectId, ...] = ()
    drop: tuple[ObjectId, ...] = ()
    """The old base stands for the unexplained differences."""


@dataclass(frozen=True, eq=False)
class Fate:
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


class Accountant:
    """The patches of one commit of the fork, ready to be held against any new base."""

    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        self.series = series_of(survey)
        self.origins = Origins(survey, self.series)

    def account(
        self, target: Base, overrides: Overrides | None = None, hindsight: bool = True
    ) -> "Account":
        return Account(self, target, overrides or Overrides(), hindsight)


class Account:
    def __init__(
        self, accountant: Accountant, target: Base, overrides: Overrides, hindsight: bool
    ) -> None:
        self.survey, self.series, self.target = accountant.survey, accountant.series, target
        self.overrides = overrides
        self._origins, self._space = accountant.origins, self.survey.space
        self._verdicts = Verdicts(self.survey, self._origins, target, hindsight)
        self._merger = self._space.merger(self.survey.tip, (UPSTREAM, FORK))
        self.tree = target.draft(self._space.store)
        """The new base with the kept patches, but for the files in which they conflict."""
        self._stuck: set[str] = set()
        self._prefetch()
        self.fates = [self._try(fate) for fate in self._fates()]
        """In the order of application."""
        self.returning = list(self._verdicts.returning({c for f in self.fates for c in f.sources}))

    @property
    def patches(self) -> list[Fate]:
        return [fate for fate in self.fates if fate.kind != "unexplained"]

    @property
    def unexplained(self) -> Fate | None:
        return next((fate for fate in self.fates if fate.kind == "unexplained"), None)

    def merge(self, fate: Fate, onto: Draft) -> Merge:
        patch = fate.rest.patch
        merge = self._merger.merge(patch, onto)
        if settled := {c.path for c in merge.conflicts if c.path in self._settled}:
            merge = self._merger.merge(
                part_of(self._space.store, patch, patch.paths - settled), onto
            )
        doubts = (
            Conflict(path, _TANGLED, old, onto.file(path), new)
            for path, old, new in patch.changes
            if path in fate.rest.tangled and all(path != c.path for c in merge.conflicts)
        )
        return replace(merge, conflicts=(*merge.conflicts, *doubts))

    def _prefetch(self) -> None:
        store, layers = self._space.store, self.series.layers
        patches = [self.series.unexplained, *(layer.patch for layer in layers)]
        paths = {path for patch in patches for path in patch.paths}
        store.need({blob for patch in patches for blob in patch.blobs}, self.survey.copy.source)
        store.need(blobs_of([self.tree.file(path) for path in paths]), self.target.source)

    @cached_property
    def _settled(self) -> set[str]:
        """The files in which the new base has all the patches together, as after a squash."""
        survey, base = self.survey, self.target.draft(self._space.store)
        net = self._space.store.diff(survey.base.tree, survey.copy.write(), survey.copy.source)
        merge = self._merger.merge(net, base)
        unsettled = merge.edits.keys() | {conflict.path for conflict in merge.conflicts}
        return {path for path in net.paths - unsettled if base.file(path)}

    def _fates(self) -> Iterator[Fate]:
        if self.series.unexplained.changes:
            yield self._judge_unexplained(self.series.unexplained)
        yield from map(self._judge, self.series.layers)

    def _judge_unexplained(self, residue: Patch) -> Fate:
        """A merge that was resolved by hand may have buried part of a reverted pick in it."""
        commit, inventory = unexplained_commit(self.survey), self.survey.presence.inventory
        reverted = [
            pick
            for pick in self._origins.buried
            for source in pick.sources
            if source in self._space.upstream.graph
            and self._verdicts.on_commit(source).cause == "reverted"
            and not inventory.picks_of(self._origins.chain(source).after(source)[0])
            and pick.commit.id not in self.overrides.keep
        ]
        tangled = residue.paths & {path for pick in reverted for path in pick.patch.paths}
        names = listing(dict.fromkeys(short(pick.commit.id) for pick in reverted))
        reason = f"they may hold part of {names}, which upstream reverted" if reverted else ""
        rest = Remainder(residue, tangled)
        return Fate(commit, "unexplained", (), residue.paths, rest, commit.message, reason=reason)

    def _judge(self, layer: Layer) -> Fate:
        commit, patch, sources = layer.commit, layer.patch, self._origins.of(layer)
        is_pick = sources or trailers.picked_from(commit.message)
        kind: Literal["pick", "local"] = "pick" if is_pick else "local"
        fate = Fate(commit, kind, sources, patch.paths, Remainder(patch), commit.message)
        if commit.id in self.overrides.keep:
            return replace(fate, reason="as --keep asks")
        verdicts = self._verdicts.on(layer)
        fate = replace(
            fate, reason="; ".join(dict.fromkeys(v.reason for v in verdicts.values() if v.reason))
        )
        gone = {source: verdict.cause for source, verdict in verdicts.items() if verdict.cause}
        if not gone:
            return fate
        cause: Cause = "reverted" if "reverted" in gone.values() else "absorbed"
        is_all = len(gone) == len(verdicts)
        rest = self._remainder(layer, list(gone), is_all, cause == "absorbed")
        if not rest.patch.changes:
            return replace(fate, next="drop", cause=cause, rest=rest)
        message = self._message_without(commit, gone, is_all)
        reason = f"{fate.reason}; it also edits {listing(sorted(rest.patch.paths), 3)}"
        return replace(fate, rest=rest, message=message, cause=cause, reason=reason)

    def _try(self, fate: Fate) -> Fate:
        if fate.commit.id in self.overrides.drop:
            return replace(fate, next="drop", cause="asked", reason="as --drop asks")
        if fate.next == "drop":
            return fate
        if not fate.paths:
            return replace(fate, reason="a merge reworked it, so its edits count as unexplained")
        merge = self.merge(fate, self.tree)
        if merge.changes_nothing and self._stuck & fate.rest.patch.paths:
            return replace(fate, cause=None, reason="it builds on a patch that conflicts")
        if merge.changes_nothing:
            reason = fate.reason if fate.cause == "reverted" else "the new base has its content"
            return replace(fate, next="drop", cause=fate.cause or "absorbed", reason=reason)
        stuck = tuple(conflict.path for conflict in merge.conflicts)
        self.tree.apply({path: new for path, new in merge.edits.items() if path not in stuck})
        self._stuck.update(stuck)
        if not stuck:
            return replace(fate, cause=None)
        reason = "; ".join(filter(None, [fate.reason, f"it conflicts in {listing(stuck, 3)}"]))
        return replace(fate, next="refresh", cause=None, reason=reason, conflicts=stuck)

    def _remainder(
        self, layer: Layer, gone: Sequence[ObjectId], is_all: bool, stays_in_base: bool
    ) -> Remainder:
        message, mirror = layer.commit.message, self._space.upstream.mirror
        theirs = list(map(self._origins.patch, gone))
        if trailers.head(message) and is_all:
            # The PR may have changed before it landed, so it is the picked commits that come out.
            with suppress(FetchError):
                mirror.fetch_commits(picked := trailers.picked_from(message))
                theirs, stays_in_base = list(map(self._space.patches.patch, picked)), False
        if set(layer.patch.changes) <= {change for patch in theirs for change in patch.changes}:
            return Remainder(part_of(self._space.store, layer.patch, ()))
        regenerated = trailers.declared(message, "regenerated") if is_all else ()
        return remainder(self.survey, layer.patch, theirs, is_all, stays_in_base, regenerated)

    def _message_without(self, commit: Commit, gone: Collection[ObjectId], is_all: bool) -> str:
        text = trailers.without_provenance(commit.message) if is_all else commit.message
        for source in gone:
            number = self.survey.chains.citations.pr(source)
            names = f"{re.escape(trailers.picked_from_line(source))}|{trailers.PR}: .*#{number}"
            text = re.sub(rf"^[ \t]*(?:{names})[ \t]*\n?", "", text, flags=re.MULTILINE)
        subject, _, body = text.partition("\n\n")
        note = f"What remains of {short(commit.id)} without upstream's {listing(map(short, gone))}."
        return "\n\n".join([subject.strip(), note, body]).strip() + "\n"


def unexplained_commit(survey: Survey) -> Commit:
    """Its author is left empty, for whoever commits it."""
    base, tip = survey.base, survey.tip
    message = (
        f"{UNEXPLAINED}\n\nAt {short(tip)}, the copy differed from its base "
        f"{short(base.commit)} in these ways, and no\npatch accounted for them.\n"
    )
    return Commit(base.commit, base.tree, (), Author("", "", ""), 0, UNEXPLAINED, message)
