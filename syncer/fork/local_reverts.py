"""Which of the base's changes each of the fork's commits undoes. Every command asks here."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from syncer.fork import trailers
from syncer.fork.matching import Evidence
from syncer.git.mirror import FetchError
from syncer.git.objects import Commit, ObjectId
from syncer.upstream.wording import says_revert

if TYPE_CHECKING:
    from syncer.fork.state import ForkState


class LocalReverts:
    """As with picks, the less that a message claims, the more its content must show."""

    def __init__(self, state: ForkState) -> None:
        self._state, self._session, self._provenance = state, state.session, state.provenance
        self._undone: dict[ObjectId, list[ObjectId]] = {}

    def undone_by(self, commit: Commit) -> list[ObjectId]:
        """The base's commits that one of the fork's reverts, in upstream's order."""
        self.search([commit])
        graph, chains = self._session.upstream.graph, self._session.chains
        undone = graph.ordered(source for source in self._undone[commit.id] if source in graph)
        in_base = [source for source in undone if self._state.ancestry.descends_from(graph[source])]
        if not in_base:
            return []
        # A reland is much like its first version, and it is the later one that the base has.
        newest = {chains.holding(source)[0]: source for source in in_base}
        picked = set(self._provenance.sources(commit))
        return [source for chain, source in newest.items() if picked.isdisjoint(chain.commits)]

    def named_revert_of(self, source: ObjectId) -> Commit | None:
        """The newest carried commit that says it reverts one of the base's, and does."""
        state = self._state
        claims = (c for c in self._provenance.naming(source) if says_revert(c.message))
        carried = (commit for commit in claims if commit.id in state.stack.ids)
        standing = (commit for commit in carried if not state.reverts.of_patch(commit.id))
        return next((commit for commit in standing if source in self.undone_by(commit)), None)

    def fixes_since(self, revert: Commit, source: ObjectId) -> list[ObjectId]:
        """Upstream's follow-ups to a reverted commit, but for those that the fork had tried."""
        graph, state = self._session.upstream.graph, self._state
        return [
            fix.commit
            for fix in state.chains.follow_ups([source])
            if not state.ancestry.descends_from(graph[fix.commit])
            or (
                graph[fix.commit].committed >= revert.author.time
                and not self.named_revert_of(fix.commit)
            )
        ]

    def search(self, commits: Sequence[Commit]) -> None:
        """Work out what these commits undo, in a batch."""
        commits = [commit for commit in commits if commit.id not in self._undone]
        if not commits:
            return
        upstream, memo = self._session.upstream, self._session.scratch.cache
        self._provenance.search(commits)
        questions = {c.id: f"undoes {self._provenance.settings} {c.id}" for c in commits}
        memo.load(questions.values())
        records = {c.id: json.loads(memo.get(questions[c.id]) or "[0, []]") for c in commits}
        self._undone |= {commit: undone for commit, (_, undone) in records.items()}
        if upstream.mirror.can_fetch:
            self._reach_what_they_name([c for c in commits if not records[c.id][0]])
        first = upstream.graph.commits[0].id
        if unknown := [commit for commit in commits if records[commit.id][0] != first]:
            self._compare_all(unknown)
            for commit in unknown:
                # Offline, a history that is too short to tell must not be the last word.
                if upstream.mirror.can_fetch or not self._named_but_unknown(commit):
                    record = [first, self._undone[commit.id]]
                    memo.put(questions[commit.id], json.dumps(record).encode())

    def _named_but_unknown(self, commit: Commit) -> list[ObjectId]:
        known = (self._session.upstream.graph, self._state.history.position)
        named = trailers.reverted_by_git(commit.message)
        return [source for source in named if not any(source in one for one in known)]

    def _reach_what_they_name(self, commits: Sequence[Commit]) -> None:
        """Get upstream's history as far back as the commits that these say they revert."""
        upstream = self._session.upstream
        for source in {source for commit in commits for source in self._named_but_unknown(commit)}:
            # The SHA may be one of the fork's own, from before a rebase.
            with suppress(FetchError):
                upstream.mirror.fetch_commits([source])
                upstream.reach(self._session.scratch.commit(source).committed - 1)

    def _compare_all(self, commits: Sequence[Commit]) -> None:
        graph, ancestry = self._session.upstream.graph, self._state.ancestry
        own = [commit for commit in commits if not self._provenance.trailer_sources(commit)]
        suspects = self._provenance.suspects(own)
        everyone = set[ObjectId]().union(*suspects.values())
        in_base = {source for source in everyone if ancestry.descends_from(graph[source])}
        pairs = [(commit, source) for commit in own for source in suspects[commit] & in_base]
        self._session.patches.load(sorted({source for _, source in pairs}))
        found = self._session.scratch.fetching_together(pairs, lambda pair: self._undoes(*pair))
        self._undone |= {commit.id: [] for commit in commits}
        for commit, source in filter(found.get, pairs):
            self._undone[commit.id].append(source)

    def _undoes(self, commit: Commit, source: ObjectId) -> bool:
        if declared := trailers.reverted(commit.message):
            if source not in declared:
                return False
            evidence = Evidence.TRAILER
        elif says_revert(commit.message) and commit in self._provenance.naming(source):
            evidence = Evidence.SHA_OR_PR
        else:
            evidence = Evidence.CONTENT
        ours, theirs = self._state.history.patch(commit).patch, self._session.patches.patch(source)
        if not self._provenance.matcher.undoes(ours, theirs, evidence):
            return False
        # To undo upstream's revert without a word is to want that code, which is the fork's own.
        chain = self._session.chains.holding(source)[0]
        return evidence is not Evidence.CONTENT or source in chain.versions
