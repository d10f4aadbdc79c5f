"""Whether a new base still needs the upstream commits in a patch."""

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Literal, NamedTuple

from syncer.fork.ancestry import BaseAncestry, InBase
from syncer.fork.base import Base
from syncer.fork.origins import Origins
from syncer.fork.presence import Holding
from syncer.fork.series import Layer
from syncer.fork.standing import standing
from syncer.fork.survey import Survey
from syncer.git.objects import Commit, ObjectId, short
from syncer.upstream.chains import Chain
from syncer.upstream.pulls import is_revert_or_reland

Cause = Literal["absorbed", "reverted", "asked"]


class Verdict(NamedTuple):
    cause: Cause | None
    """Why the commit is no longer needed."""
    reason: str = ""


class Verdicts:
    """Without `hindsight`, what upstream does after the target is unknown."""

    def __init__(self, survey: Survey, origins: Origins, target: Base, hindsight: bool) -> None:
        self._survey, self._space, self._origins = survey, survey.space, origins
        self._target, self._hindsight = target, hindsight
        self._ancestry = BaseAncestry(survey.space, target, survey.trials)

    def on(self, layer: Layer) -> dict[ObjectId, Verdict]:
        """A patch that matches several versions of one change is taken for the newest."""
        newest = {self._origins.chain(source): source for source in self._origins.of(layer)}
        found = {}
        for chain, source in newest.items():
            if layer in self._origins.guessed and self._defies_upstream(layer, chain, source):
                continue
            found[source] = verdict = self.on_commit(source)
            if verdict.cause == "reverted" and self._origins.came_first(layer, source):
                reason = f"it is older than upstream's copy, and {verdict.reason}. --drop drops it"
                found[source] = Verdict(None, reason)
        return found

    def on_commit(self, source: ObjectId) -> Verdict:
        chain = self._origins.chain(source)
        is_upstreams = source in self._space.upstream.graph
        onward = [source, *chain.after(source)]
        reached = [commit for commit in onward if self._is_reached(commit, is_upstreams)]
        if reached and (source not in chain.versions or reached[-1] in chain.versions):
            return self._in_target(reached[-1], is_upstreams)
        known = onward if self._hindsight else reached
        if source not in chain.versions or len(known) < 2:
            return Verdict(None)
        who = "upstream" if is_upstreams else "the base's repository"
        if known[-1] not in chain.versions:
            return Verdict("reverted", f"{who} reverted {short(source)} in {short(known[-1])}")
        if not (is_upstreams and standing(self._survey, chain).held):
            return Verdict(None)
        advice = f"`syncer pick {short(known[-1])}` takes the reland"
        return Verdict("reverted", f"{who} reverted {short(source)} in {short(known[1])}. {advice}")

    def returning(self, carried: Collection[ObjectId]) -> Iterator[Commit]:
        """The changes that the fork picked and then undid, and that the new base brings back."""
        survey, graph = self._survey, self._space.upstream.graph
        in_old_base = survey.presence.ancestry.descends_from
        for source in (s for s in survey.presence.inventory.picked if s in graph):
            is_new = self._is_reached(source, True) and not in_old_base(graph[source])
            if is_new and source not in carried:
                chain, wanted = self._origins.chain(source), survey.wanted(source)
                if chain.live == source and survey.presence.of(wanted).holding is Holding.UNDONE:
                    yield wanted.commit

    @cached_property
    def _base_ancestors(self) -> set[ObjectId]:
        graph = self._space.base_history.graph
        return graph.ancestors(self._target.commit) if self._target.commit in graph else set()

    def _is_reached(self, commit: ObjectId, is_upstreams: bool) -> bool:
        if is_upstreams:
            return self._ancestry.descends_from(self._space.upstream.graph[commit])
        return commit in self._base_ancestors

    def _defies_upstream(self, layer: Layer, chain: Chain, source: ObjectId) -> bool:
        """Whether a patch only looks like a pick, and is the fork's own wish for older code."""
        graph, later = self._space.upstream.graph, chain.after(source)
        in_old_base = self._survey.presence.ancestry.descends_from
        if later and source in chain.versions:
            revert = graph[later[0]]
            is_meant = in_old_base(revert) or is_revert_or_reland(layer.commit.subject)
            return revert.committed < layer.commit.author.time and is_meant
        return bool(later) or in_old_base(graph[source])

    def _in_target(self, commit: ObjectId, is_upstreams: bool) -> Verdict:
        """A base from another repository reverts some of what it merges."""
        is_merged = is_upstreams and self._target.commit not in self._space.upstream.graph
        if is_merged and self._ancestry.judge(*self._survey.wanted(commit)) is InBase.REVERTED:
            return Verdict(None, f"the new base took {short(commit)} and reverted it")
        return Verdict("absorbed", f"the new base has {short(commit)}")
