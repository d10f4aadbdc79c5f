"""What becomes of each carried patch on a new base."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from syncer.fork import trailers
from syncer.fork.ancestry import BaseAncestry, InBase
from syncer.fork.base import Base
from syncer.fork.origins import Origins
from syncer.fork.remainder import Remainder, remainder
from syncer.fork.series import UNEXPLAINED, Layer, series_of
from syncer.fork.standing import standing
from syncer.fork.survey import Survey
from syncer.git.draft import Draft, part_of
from syncer.git.merge import FORK, UPSTREAM, Conflict, Merge
from syncer.git.objects import Author, Commit, ObjectId, blobs_of, short
from syncer.phrases import listing
from syncer.upstream.chains import Chain

Next = Literal["drop", "keep", "refresh"]
Cause = Literal["absorbed", "reverted", "asked"]

_TANGLED = "holds a reverted change: take that out, then `git add`"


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


class _Verdict(NamedTuple):
    cause: Cause | None
    reason: str = ""


class Accountant:
    """The patches of one commit of the fork, ready to be held against any new base."""

    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        self.series = series_of(survey)
        self.origins = Origins(survey, self.series.layers)

    def account(
        self, target: Base, overrides: Overrides | None = None, hindsight: bool = True
    ) -> "Account":
        """Without `hindsight`, what upstream does after the target is unknown."""
        return Account(self, target, overrides or Overrides(), hindsight)


class Account:
    def __init__(
        self, accountant: Accountant, target: Base, overrides: Overrides, hindsight: bool
    ) -> None:
        self.survey, self.series, self.target = accountant.survey, accountant.series, target
        self.overrides, self._hindsight = overrides, hindsight
        self._origins, self._space = accountant.origins, self.survey.space
        self._ancestry = BaseAncestry(self._space, target, self.survey.trials)
        self._merger = self._space.merger(self.survey.tip, (UPSTREAM, FORK))
        self.tree = target.draft(self._space.store)
        """The new base with the kept patches, but for the files in which they conflict."""
        self._stuck: set[str] = set()
        self._prefetch()
        self.fates = [self._try(fate) for fate in self._fates()]
        """In the order of application."""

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
        survey, residue = self.survey, self.series.unexplained
        if residue.changes:
            commit = unexplained_commit(survey)
            yield Fate(commit, "unexplained", (), residue.paths, Remainder(residue), commit.message)
        yield from map(self._judge, self.series.layers)

    def _judge(self, layer: Layer) -> Fate:
        commit, patch, sources = layer.commit, layer.patch, self._origins.of(layer)
        is_pick = sources or trailers.picked_from(commit.message)
        kind: Literal["pick", "local"] = "pick" if is_pick else "local"
        fate = Fate(commit, kind, sources, patch.paths, Remainder(patch), commit.message)
        if commit.id in self.overrides.keep:
            return replace(fate, reason="as --keep asks")
        verdicts = self._verdicts(layer, sources)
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

    def _verdicts(self, layer: Layer, sources: Sequence[ObjectId]) -> dict[ObjectId, _Verdict]:
        """A patch that matches several versions of one change is taken for the newest."""
        newest = {self.survey.chains.holding(source)[0]: source for source in sources}
        is_guess = layer in self._origins.guessed
        found = {}
        for chain, source in newest.items():
            if not (is_guess and self._defies_upstream(layer, chain, source)):
                found[source] = self._verdict(chain, source)
        return found

    def _defies_upstream(self, layer: Layer, chain: Chain, source: ObjectId) -> bool:
        """Whether a patch only looks like a pick, and is the fork's own wish for older code."""
        graph, later = self._space.upstream.graph, chain.after(source)
        in_old_base = self.survey.presence.ancestry.descends_from
        if later and source in chain.versions:
            revert = graph[later[0]]
            return revert.committed < layer.commit.author.time and in_old_base(revert)
        return bool(later) or in_old_base(graph[source])

    def _verdict(self, chain: Chain, source: ObjectId) -> _Verdict:
        graph = self._space.upstream.graph
        onward = [source, *chain.after(source)]
        reached = [c for c in onward if self._ancestry.descends_from(graph[c])]
        if reached and (source not in chain.versions or reached[-1] in chain.versions):
            return self._in_target(reached[-1])
        known = onward if self._hindsight else reached
        if source not in chain.versions or len(known) < 2:
            return _Verdict(None)
        if known[-1] not in chain.versions:
            return _Verdict("reverted", f"upstream reverted {short(source)} in {short(known[-1])}")
        if not standing(self.survey, chain).held:
            return _Verdict(None)
        revert, reland = short(known[1]), short(known[-1])
        advice = f"`syncer pick {reland}` takes the reland"
        return _Verdict("reverted", f"upstream reverted {short(source)} in {revert}. {advice}")

    def _in_target(self, commit: ObjectId) -> _Verdict:
        """A base from another repository reverts some of what it merges."""
        is_foreign = self.target.commit not in self._space.upstream.graph
        if is_foreign and self._ancestry.judge(*self.survey.wanted(commit)) is InBase.REVERTED:
            return _Verdict(None, f"the new base took {short(commit)} and reverted it")
        return _Verdict("absorbed", f"the new base has {short(commit)}")

    def _remainder(
        self, layer: Layer, gone: Sequence[ObjectId], is_all: bool, stays_in_base: bool
    ) -> Remainder:
        declared = [text.partition(" ") for text in trailers.differences(layer.commit.message)]
        theirs = [self._space.patches.patch(commit) for commit in gone]
        # An open PR's commits are all upstream's, whatever it was like when it landed.
        is_early = (
            trailers.head(layer.commit.message)
            and len(trailers.picked_from(layer.commit.message)) == 1
        )
        is_exact = set(layer.patch.changes) <= {c for patch in theirs for c in patch.changes}
        if is_exact or (is_early and is_all):
            edited = {path for verb, _, path in declared if verb == "edited"}
            return Remainder(part_of(self._space.store, layer.patch, edited))
        regenerated = {path for verb, _, path in declared if verb == "regenerated" and is_all}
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
