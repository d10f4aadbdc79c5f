"""Upstream's own backports: the copies of its main branch's commits on another branch."""

from collections import defaultdict
from functools import cached_property

from syncer.fork import trailers
from syncer.fork.matching import Evidence, Matcher
from syncer.fork.session import Session
from syncer.git.objects import Commit, ObjectId
from syncer.git.trials import Trials
from syncer.upstream import wording
from syncer.upstream.history import History
from syncer.upstream.patches import Patches


class Backports:
    """Those that one commit of a branch descends from, as far as the branch is cached.

    As with the fork's picks, a message nominates and content confirms.
    """

    def __init__(self, session: Session, trials: Trials, history: History, tip: ObjectId) -> None:
        self._session, self._tip = session, tip
        self.graph = history.graph
        self.patches = Patches(session.scratch, history.mirror)
        self._matcher = Matcher(session.scratch, trials, session.fork.tests)

    def of(self, source: ObjectId) -> list[ObjectId]:
        """The copies of an upstream commit, oldest first."""
        if not self._commits or source not in self._session.upstream.graph:
            return []
        title = wording.title_of(self._session.upstream.graph[source].subject)
        number = self._session.chains.citations.pr(source)
        evidence = dict.fromkeys(self._by_name.get(f" {title}", ()), Evidence.TITLE)
        for name in (f"#{number}", source[: wording.SHORTEST_SHA]):
            evidence |= dict.fromkeys(self._by_name.get(name, ()), Evidence.SHA_OR_PR)
        evidence |= dict.fromkeys(self._by_name.get(source, ()), Evidence.TRAILER)
        self.patches.load(evidence)
        return [
            copy
            for copy in self.graph.ordered(evidence)
            if self._matcher.match(
                self.patches.patch(copy), self._session.patches.patch(source), evidence[copy]
            )
        ]

    @cached_property
    def named(self) -> list[ObjectId]:
        """The upstream commits that the `cherry picked from` lines name, in upstream's order."""
        sources = {source for commit in self._commits for source in self._sources(commit)}
        return self._session.upstream.graph.ordered(sources)

    @cached_property
    def _commits(self) -> list[Commit]:
        upstream = self._session.upstream.graph
        own = (self.graph[c] for c in self.graph.ancestors(self._tip) if c not in upstream)
        ids = [commit.id for commit in own if len(commit.parents) < 2]
        return list(self._session.scratch.commits(ids).values()) if ids else []

    def _sources(self, commit: Commit) -> list[ObjectId]:
        graph = self._session.upstream.graph
        return [source for source in trailers.picked_from(commit.message) if source in graph]

    @cached_property
    def _by_name(self) -> dict[str, list[ObjectId]]:
        """By a trailer's whole SHA. Without one, by title after a space, `#N` and short SHA."""
        found = defaultdict[str, list[ObjectId]](list)
        for commit in self._commits:
            numbers, shas = wording.numbers_and_shas(commit.message)
            hints = [f" {wording.title_of(commit.subject)}", *(f"#{n}" for n in numbers)]
            hints += (sha[: wording.SHORTEST_SHA] for sha in shas)
            for name in self._sources(commit) or hints:
                found[name].append(commit.id)
        return found
