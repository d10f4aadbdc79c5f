"""Whether a new base still needs the upstream commits in a patch."""

import re
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Literal, NamedTuple

from syncer.fork.advice import advised
from syncer.fork.ancestry import BaseAncestry, Presence
from syncer.fork.base import Base
from syncer.fork.state import ForkState
from syncer.git.objects import Commit, ObjectId, short
from syncer.patches.compare import Claim
from syncer.phrases import listing
from syncer.upstream.chains import Chain
from syncer.upstream.history import DAY

Cause = Literal["absorbed", "reverted", "asked"]

ALSO_REVERTED = "Upstream-Also-Reverted"
"""A bump's trailer for a commit whose local revert it drops, because the new base lacks it too.

It lets a later bump say that the change has come back.
"""
_REMEMBERED_FOR = 365 * DAY


class Obsolescence(NamedTuple):
    """Whether a commit is still needed."""

    cause: Cause | None
    """Why it is not."""
    reason: str = ""


def drop_advice(patch: ObjectId) -> str:
    """The end of a reason that is for whoever runs `bump`, and not for the PR's reader."""
    return f", so try --drop {short(patch)}"


class ObsoleteCommits:
    """Tells which commits a new base makes needless. `hindsight` counts later reverts too."""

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
        """Judge the fork's revert of a commit of the base. It ends once that code is gone."""
        chain, pr = self._chain(source), self._state.chains.citations.pr(source)
        what = f"it reverts {short(source)}" + (f" (#{pr})" if pr else "")
        later = chain.after(source)
        reached = list(filter(self._is_reached, later))
        if (
            reached
            and reached[-1] in chain.versions
            and self._state.chains.is_same_code(source, reached[-1])
        ):
            what += f", which upstream relanded unchanged as {short(reached[-1])}"
            later = chain.after(reached[-1])
        elif reached:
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

    def is_reverted_in_target(self, commit: ObjectId) -> bool:
        return self._ancestry.presence(commit) is Presence.REVERTED

    def returning(self, accounted_for: Collection[ObjectId]) -> list[Commit]:
        """The changes that were taken out of the fork, and that the new base brings back.

        The fork undid its pick, or its local revert went with upstream's, or the old base's release
        branch reverted it. `accounted_for` are the commits that a carried patch holds or undoes.
        """
        state = self._state
        if self._target.commit == state.base.commit:
            return []
        taken_out = {*state.ancestry.reverted_on_release(), *self._once_reverted_locally()}
        picked = {s for one in state.patches_in_play for s in state.provenance.sources(one.commit)}
        picked.update(*map(state.provenance.trailer_sources, state.history.commits))
        graph, back = self._session.upstream.graph, set()
        for source in (s for s in picked | taken_out if s in graph):
            chain = self._chain(source)
            newest = next(filter(self._is_reached, reversed(chain.commits)), source)
            if (
                {source, newest} <= set(chain.versions)
                and not any(version in accounted_for for version in chain.versions)
                and self._is_reached(newest)
                and state.ancestry.presence(newest) is not Presence.BASE
                and not state.contains.commit(newest).is_held
                and (source in taken_out or self._was_turned_down(source, chain))
                and self._ancestry.presence(newest) is Presence.BASE
            ):
                back.add(newest)
        return list(map(self._session.patches.commit, graph.ordered(back)))

    def _was_turned_down(self, source: ObjectId, chain: Chain) -> bool:
        """Whether the fork undid its pick of its own will, and not after upstream's revert."""
        state = self._state
        picks = (
            held for revert in chain.after(source)[:1] for held in state.provenance.picks_of(revert)
        )
        followed = any(held.match.claim >= Claim.NAMES_IT for held in picks)
        return not followed and state.contains.commit(source).presence is Presence.REVERTED

    def _once_reverted_locally(self) -> list[ObjectId]:
        """The commits that the last year's bumps name in `ALSO_REVERTED` trailers."""
        repo, base = self._session.fork.repo, self._state.base
        ends = [self._state.tip, *([f"^{base.commit}"] if base.source is repo else [])]
        since = f"--max-age={max(0, base.time - _REMEMBERED_FOR)}"
        text = "".join(c.message for c in repo.commits(f"--grep=^{ALSO_REVERTED}: ", since, *ends))
        named = re.findall(rf"^{ALSO_REVERTED}: ([0-9a-f]{{40}})", text, re.MULTILINE)
        self._state.ancestry.reach(named)
        return named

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
        if is_merged and self.is_reverted_in_target(commit):
            return Obsolescence(None, f"the new base took {short(commit)} and reverted it")
        return Obsolescence("absorbed", f"the new base has {short(commit)}")
