"""Whether a new base still needs the upstream commits in a patch."""

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Literal, NamedTuple

from syncer.fork import trailers
from syncer.fork.advice import advised
from syncer.fork.ancestry import BaseAncestry, Presence
from syncer.fork.base import Base
from syncer.fork.state import ForkState
from syncer.git.objects import Commit, ObjectId, short
from syncer.patches.survival import reverts
from syncer.phrases import listing
from syncer.upstream.chains import Chain
from syncer.upstream.history import DAY
from syncer.upstream.wording import says_revert

Cause = Literal["absorbed", "reverted", "asked"]

ALSO_REVERTED = "Upstream-Also-Reverted"
"""A bump's trailer for a commit that the fork took out, and that the new base lacks too.

No patch is left to keep that commit out, so this is how a later bump knows of it.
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


def taken_out(state: ForkState, standing: Collection[ObjectId]) -> dict[ObjectId, Commit | None]:
    """The upstream commits that the fork took out, each with the fork's commit that says so.

    It undid their picks, or an earlier bump names them. A pick that a sync lost has no such commit.
    `standing` are the commits that its patches still hold.
    """
    provenance, graph = state.provenance, state.session.upstream.graph
    picked = {s for one in state.patches_in_play for s in provenance.sources(one.commit)}
    picked.update(*map(provenance.trailer_sources, state.history.commits))
    found: dict[ObjectId, Commit | None] = {**_named_by_bumps(state)}
    for source in (source for source in picked.difference(standing) if source in graph):
        is_new = not state.ancestry.descends_from(graph[source])
        if is_new and state.contains.commit(source).presence is Presence.REVERTED:
            undoing = _undoing(state, source)
            if undoing or not state.chains.holding(source)[0].after(source):
                found[source] = undoing or found.get(source)
    return found


def _undoing(state: ForkState, source: ObjectId) -> Commit | None:
    """The commit in which the fork undid its pick of its own will, and not to follow upstream."""
    session, history, chain = state.session, state.history, state.chains.holding(source)[0]
    if not (picks := state.provenance.picks_of(source)):
        return None
    pick, theirs = picks[0].pick, [session.upstream.graph[c] for c in chain.after(source)[:1]]
    versions, place = (pick.patch, session.patches.patch(source)), history.position[pick.commit.id]
    for commit in [c for c in reversed(history.commits) if history.position[c.id] < place]:
        patch, is_said = history.patch(commit).patch, says_revert(commit.message)
        if any(reverts(session.scratch, patch, version, is_said) for version in versions):
            is_late = any(revert.committed < commit.author.time for revert in theirs)
            return None if is_late or state.provenance.sources(commit) else commit
    return None


def _named_by_bumps(state: ForkState) -> dict[ObjectId, Commit]:
    """The commits that the last year's bumps name in `ALSO_REVERTED` trailers."""
    repo, base = state.session.fork.repo, state.base
    ends = [state.tip, *([f"^{base.commit}"] if base.source is repo else [])]
    since = f"--max-age={max(0, base.time - _REMEMBERED_FOR)}"
    search = (f"--grep=^{ALSO_REVERTED}: ", since, *ends)
    bumps = repo.cached_commits(state.session.scratch.cache, *search)
    named = {c: bump for bump in bumps for c in trailers.commits_under(ALSO_REVERTED, bump.message)}
    state.ancestry.reach(named)
    return named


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
        is_relanded = reached and reached[-1] in chain.versions
        if is_relanded and self._state.chains.is_same_code(source, reached[-1]):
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

    def brought_back(self, source: ObjectId, handled: Collection[ObjectId]) -> ObjectId | None:
        """The version of a change that the new base has, if the fork and its old base lack it.

        `handled` are the commits that a carried patch holds or undoes.
        """
        state = self._state
        if source not in self._session.upstream.graph:
            return None
        chain = self._chain(source)
        newest = next(filter(self._is_reached, reversed(chain.commits)), source)
        is_back = (
            {source, newest} <= set(chain.versions)
            and not any(version in handled for version in chain.versions)
            and self._is_reached(newest)
            and state.ancestry.presence(newest) is not Presence.BASE
            and not state.contains.commit(newest).is_held
            and self._ancestry.presence(newest) is Presence.BASE
        )
        return newest if is_back else None

    def is_yet_to_come(self, commit: ObjectId) -> bool:
        """Whether a later base may bring an upstream commit, which the new one lacks."""
        is_upstreams = commit in self._session.upstream.graph
        return is_upstreams and self._ancestry.presence(commit) is not Presence.BASE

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
