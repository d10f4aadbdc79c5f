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
from syncer.fork.state import ForkState
from syncer.git.objects import Commit, ObjectId, short
from syncer.upstream.chains import Chain
from syncer.upstream.pulls import is_revert_or_reland

Cause = Literal["absorbed", "reverted", "asked"]


class Obsolescence(NamedTuple):
    cause: Cause | None
    """Why the commit is no longer needed."""
    reason: str = ""


class ObsoleteCommits:
    """Without `hindsight`, what upstream does after the target is unknown."""

    def __init__(self, state: ForkState, origins: Origins, target: Base, hindsight: bool) -> None:
        self._state, self._session, self._origins = state, state.session, origins
        self._target, self._hindsight = target, hindsight
        self._ancestry = BaseAncestry(state.session, target, state.trials)

    def on(self, layer: Layer) -> dict[ObjectId, Obsolescence]:
        """A patch that matches several versions of one change is taken for the newest."""
        newest = {self._origins.chain(source): source for source in self._origins.of(layer)}
        found = {}
        for chain, source in newest.items():
            if layer in self._origins.guessed and self._defies_upstream(layer, chain, source):
                continue
            found[source] = verdict = self.on_commit(source)
            if verdict.cause == "reverted" and self._origins.came_first(layer, source):
                reason = f"it is older than upstream's copy, and {verdict.reason}. --drop drops it"
                found[source] = Obsolescence(None, reason)
        return found

    def on_commit(self, source: ObjectId) -> Obsolescence:
        chain = self._origins.chain(source)
        is_upstreams = source in self._session.upstream.graph
        onward = [source, *chain.after(source)]
        reached = [commit for commit in onward if self._is_reached(commit, is_upstreams)]
        if reached and (source not in chain.versions or reached[-1] in chain.versions):
            return self._in_target(reached[-1], is_upstreams)
        known = onward if self._hindsight else reached
        if source not in chain.versions or len(known) < 2:
            return Obsolescence(None)
        who = "upstream" if is_upstreams else "the base's repository"
        if known[-1] not in chain.versions:
            return Obsolescence("reverted", f"{who} reverted {short(source)} in {short(known[-1])}")
        if not (is_upstreams and standing(self._state, chain).held):
            return Obsolescence(None)
        advice = f"`syncer pick {short(known[-1])}` takes the reland"
        return Obsolescence(
            "reverted", f"{who} reverted {short(source)} in {short(known[1])}. {advice}"
        )

    def returning(self, carried: Collection[ObjectId]) -> Iterator[Commit]:
        """The changes that the fork picked and then undid, and that the new base brings back."""
        state, graph = self._state, self._session.upstream.graph
        in_old_base = state.presence.ancestry.descends_from
        for source in (s for s in state.presence.inventory.picked if s in graph):
            is_new = self._is_reached(source, True) and not in_old_base(graph[source])
            if is_new and source not in carried:
                chain, wanted = self._origins.chain(source), state.wanted(source)
                if chain.live == source and state.presence.of(wanted).holding is Holding.UNDONE:
                    yield wanted.commit

    @cached_property
    def _base_ancestors(self) -> set[ObjectId]:
        graph = self._session.base_history.graph
        return graph.ancestors(self._target.commit) if self._target.commit in graph else set()

    def _is_reached(self, commit: ObjectId, is_upstreams: bool) -> bool:
        if is_upstreams:
            return self._ancestry.descends_from(self._session.upstream.graph[commit])
        return commit in self._base_ancestors

    def _defies_upstream(self, layer: Layer, chain: Chain, source: ObjectId) -> bool:
        """Whether a patch only looks like a pick, and is the fork's own wish for older code."""
        graph, later = self._session.upstream.graph, chain.after(source)
        in_old_base = self._state.presence.ancestry.descends_from
        if later and source in chain.versions:
            revert = graph[later[0]]
            is_meant = in_old_base(revert) or is_revert_or_reland(layer.commit.subject)
            return revert.committed < layer.commit.author.time and is_meant
        return bool(later) or in_old_base(graph[source])

    def _in_target(self, commit: ObjectId, is_upstreams: bool) -> Obsolescence:
        """A base from another repository reverts some of what it merges."""
        is_merged = is_upstreams and self._target.commit not in self._session.upstream.graph
        if is_merged and self._ancestry.judge(*self._state.wanted(commit)) is InBase.REVERTED:
            return Obsolescence(None, f"the new base took {short(commit)} and reverted it")
        return Obsolescence("absorbed", f"the new base has {short(commit)}")
