"""Whether a new base still needs the upstream commits in a patch."""

from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import Literal, NamedTuple

from syncer.fork.advice import advised
from syncer.fork.ancestry import BaseAncestry, Presence
from syncer.fork.base import Base
from syncer.fork.state import ForkState
from syncer.git.objects import Commit, ObjectId, short
from syncer.phrases import listing
from syncer.upstream.chains import Chain

Cause = Literal["absorbed", "reverted", "asked"]


class Obsolescence(NamedTuple):
    """Whether a commit is still needed."""

    cause: Cause | None
    """Why it is not."""
    reason: str = ""


def drop_advice(patch: ObjectId) -> str:
    """The end of a reason that is for whoever runs `bump`, and not for the PR's reader."""
    return f", so try --drop {short(patch)}"


class ObsoleteCommits:
    """Judges for one new base. Without `hindsight`, what upstream does after that is unknown."""

    def __init__(self, state: ForkState, target: Base, hindsight: bool) -> None:
        self._state, self._session = state, state.session
        self._target, self._hindsight = target, hindsight
        self._ancestry = BaseAncestry(state.session, target, state.trials)

    def of_patch(self, sources: Iterable[ObjectId]) -> dict[ObjectId, Obsolescence]:
        """Judge a patch's upstream commits. Of several versions of a change, the newest counts."""
        newest = {self._chain(source): source for source in sources}
        return {source: self.of_commit(source) for source in newest.values()}

    def of_commit(self, source: ObjectId) -> Obsolescence:
        chain = self._chain(source)
        is_upstreams = source in self._session.upstream.graph
        onward = [source, *chain.after(source)]
        reached = [commit for commit in onward if self._is_reached(commit)]
        if reached and (source not in chain.versions or reached[-1] in chain.versions):
            return self._in_target(reached[-1])
        known = onward if self._hindsight else reached
        if source not in chain.versions or len(known) < 2:
            return Obsolescence(None)
        who = "upstream" if is_upstreams else "the base's repository"
        if known[-1] not in chain.versions:
            return Obsolescence("reverted", f"{who} reverted {short(source)} in {short(known[-1])}")
        if not (is_upstreams and self._state.contains.chain(chain).outdated):
            return Obsolescence(None)
        advice = f"`{advised(self._session.fork, 'pick', short(known[-1]))}` takes the reland"
        return Obsolescence(
            "reverted", f"{who} reverted {short(source)} in {short(known[1])}. {advice}"
        )

    def of_local_revert(self, revert: Commit, source: ObjectId) -> Obsolescence:
        """Judge the fork's revert of a commit of the base. It ends with upstream's own revert."""
        chain, pr = self._chain(source), self._state.chains.citations.pr(source)
        what = f"it reverts {short(source)}" + (f" (#{pr})" if pr else "")
        later = chain.after(source)
        if reached := list(filter(self._is_reached, later)):
            events = dict.fromkeys([reached[0], reached[-1]])
            words = (f"{'reland' if c in chain.versions else 'revert'} {short(c)}" for c in events)
            return Obsolescence("absorbed", f"{what}; the new base has upstream's {listing(words)}")
        fixes = self._state.local_reverts.fixes_since(revert, source)
        if cures := list(filter(self._is_reached, fixes)):
            news = f"the new base has its fix {listing(map(short, cures))}"
            return Obsolescence(None, f"{what}; {news}{drop_advice(revert.id)}")
        if self._hindsight and (later or fixes):
            verb = "fixed" if not later else "relanded" if chain.live else "reverted"
            what += f"; upstream has {verb} it in {short((later or fixes)[-1])}, past the new base"
        return Obsolescence(None, what)

    def returning(self, carried: Collection[ObjectId]) -> Iterator[Commit]:
        """The changes that the fork picked and then undid, and that the new base brings back."""
        state, graph = self._state, self._session.upstream.graph
        picked = {s for one in state.patches_in_play for s in state.provenance.sources(one.commit)}
        picked.update(*map(state.provenance.trailer_sources, state.history.commits))
        for source in graph.ordered(s for s in picked if s in graph and s not in carried):
            if (
                self._is_reached(source)
                and not state.ancestry.has_taken(graph[source])
                and self._chain(source).live == source
                and state.contains.commit(source).presence is Presence.REVERTED
            ):
                yield self._session.patches.commit(source)

    def _chain(self, source: ObjectId) -> Chain:
        return self._session.chains_with(source).holding(source)[0]

    @cached_property
    def _base_ancestors(self) -> set[ObjectId]:
        graph = self._session.base_history.graph
        return graph.ancestors(self._target.commit) if self._target.commit in graph else set()

    def _is_reached(self, commit: ObjectId) -> bool:
        graph = self._session.upstream.graph
        if commit in graph:
            return self._ancestry.has_taken(graph[commit])
        return commit in self._base_ancestors

    def _in_target(self, commit: ObjectId) -> Obsolescence:
        """Judge a commit that the new base descends from, which may yet have reverted it."""
        graph = self._session.upstream.graph
        is_merged = commit in graph and self._target.commit not in graph
        if is_merged and self._ancestry.presence(commit) is Presence.REVERTED:
            return Obsolescence(None, f"the new base took {short(commit)} and reverted it")
        return Obsolescence("absorbed", f"the new base has {short(commit)}")
