"""A commit's landing, reverts and relands, and the commits that follow it up.

Messages nominate, and content confirms wherever the wording leaves a doubt. A commit's role comes
from what it does to the chain so far: one that reverts a revert is a reland.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from syncer.git.lines import SOME
from syncer.git.objects import ObjectId
from syncer.globs import Globs
from syncer.progress import stage
from syncer.upstream.citations import Citation, Citations
from syncer.upstream.history import History
from syncer.upstream.patches import Patches
from syncer.upstream.relands import Relands
from syncer.upstream.reverts import ESTABLISHED_AGE, UpstreamReverts
from syncer.upstream.wording import FOLLOWING

Role = Literal["land", "revert", "reland"]

# How many earlier commits to its files a revert that names nothing is compared with.
_RECENT_EDITS = 10


class Link(NamedTuple):
    """One commit of a chain, and its role there."""

    commit: ObjectId
    role: Role


class FollowUp(NamedTuple):
    """A later commit that fixes or completes another."""

    commit: ObjectId
    follows: ObjectId
    is_partial_revert: bool


@dataclass(frozen=True)
class Chain:
    """A commit's landing, reverts and relands."""

    links: tuple[Link, ...]
    """In upstream order. After the landing, reverts and relands alternate."""
    partial_reverts: tuple[ObjectId, ...] = ()

    @property
    def commits(self) -> list[ObjectId]:
        return [link.commit for link in self.links]

    @property
    def versions(self) -> list[ObjectId]:
        return self.commits[::2]

    @property
    def live(self) -> ObjectId | None:
        return None if self.links[-1].role == "revert" else self.links[-1].commit

    def after(self, commit: ObjectId) -> list[ObjectId]:
        return self.commits[self.commits.index(commit) + 1 :]


class Chains:
    """Finds the chain of any commit of one history."""

    def __init__(
        self, history: History, citations: Citations, patches: Patches, tests: Globs
    ) -> None:
        self._reverts = UpstreamReverts(citations, patches, tests)
        self._relands = Relands(history.mirror, citations, patches, tests)
        self.citations = citations
        self._history = history
        self._position = citations.graph.position
        self.patches = patches
        self._from: dict[ObjectId, Chain] = {}
        self._holding: dict[ObjectId, list[Chain]] = {}

    @stage("Reading upstream's patches")
    def prepare(self, commits: Iterable[ObjectId], purpose: str) -> None:
        """Find the chains of these commits, reading and fetching in batches."""
        near, waiting = set(), list(commits)
        while waiting:
            if (commit := waiting.pop()) not in near:
                near.add(commit)
                cited = (*self.citations.of(commit), *self.citations.made_by(commit))
                waiting += (end for c in cited if c.verb != "mentions" for end in c[:2])
                waiting += (c.source for c in self.citations.naming(commit) if c.verb in FOLLOWING)
        self.patches.load(sorted(near), purpose)
        self.patches.scratch.fetching_together(near, self.holding)

    def holding(self, commit: ObjectId) -> list[Chain]:
        """The chains that a commit is in: one, unless it reverts or relands several."""
        if commit not in self._position:
            return [Chain((Link(commit, "land"),))]
        # Oldest first, so that a long run of commits that cite each other needs no deep recursion.
        unknown, waiting = {}, [commit]
        while waiting:
            if (other := waiting.pop()) not in self._holding and other not in unknown:
                unknown[other] = self._earlier_suspects(other)
                waiting += unknown[other]
        for other in sorted(unknown, key=self._position.__getitem__):
            earlier = (chain for suspect in unknown[other] for chain in self._holding[suspect])
            found = list(dict.fromkeys(chain for chain in earlier if other in chain.commits))
            self._holding[other] = found or [self._starting_at(other)]
        return self._holding[commit]

    def follow_ups(self, commits: Iterable[ObjectId]) -> list[FollowUp]:
        """The live commits that say they fix or follow these, or such a fix, in upstream order."""
        waiting = [chain for commit in commits for chain in self.holding(commit)]
        seen = {commit for chain in waiting for commit in chain.commits}
        found = []
        while waiting:
            chain = waiting.pop()
            cited = (c for version in chain.versions for c in self.citations.naming(version))
            said = [citation.source for citation in cited if self._follows(citation)]
            for commit in (*chain.partial_reverts, *said):
                own = self.holding(commit)[0]
                # A revert that says it fixes the build is no fix to take.
                if commit not in seen and commit in own.versions:
                    seen.update(own.commits)
                    if own.live:
                        partial = commit in chain.partial_reverts
                        found.append(FollowUp(own.live, chain.versions[-1], partial))
                        waiting.append(own)
        return sorted(found, key=lambda follow_up: self._position[follow_up.commit])

    def _follows(self, citation: Citation) -> bool:
        later, named = citation.source, citation.target
        if citation.verb != "may follow":
            return citation.verb == "follows"
        if self.citations.graph.seconds_between(named, later) > ESTABLISHED_AGE:
            return False
        shared = self.patches.shared_paths(named, later)
        return len(shared) > SOME * len(self.patches.patch(later).paths)

    def mentions(self, chains: Sequence[Chain]) -> list[ObjectId]:
        """The commits that name a member of these chains, and are no member and no follow-up."""
        members = {commit for chain in chains for commit in chain.commits}
        versions = [version for chain in chains for version in chain.versions]
        naming = {c.source for member in members for c in self.citations.naming(member)}
        # A revert that quotes the title must show, though its content does not bear it out.
        quoting = {c.source for v in versions for c in self.citations.of(v) if c.verb is None}
        naming |= {commit for commit in quoting if self.holding(commit)[0].commits[0] == commit}
        naming -= members
        if naming:
            naming -= {found.commit for found in self.follow_ups(c.commits[0] for c in chains)}
        return self.citations.graph.ordered(naming)

    def possible_reland(self, chain: Chain) -> ObjectId | None:
        """A later commit that looks like a reverted change done again, but has few of its lines."""
        if chain.live:
            return None
        *_, version, revert = chain.commits
        alike = self._relands.reworked(version, revert)
        return next(filter(None, (self._live_version_of(commit) for commit in alike)), None)

    def _live_version_of(self, commit: ObjectId) -> ObjectId | None:
        chain = self.holding(commit)[0]
        return chain.live if commit in chain.versions else None

    def surroundings(self, commits: Sequence[ObjectId]) -> set[ObjectId]:
        """Every member of these commits' chains, and their follow-ups."""
        members = {m for commit in commits for chain in self.holding(commit) for m in chain.commits}
        return members | {follow_up.commit for follow_up in self.follow_ups(commits)}

    def _earlier_suspects(self, commit: ObjectId) -> list[ObjectId]:
        citations = self.citations
        suspects = [citation.target for citation in citations.made_by(commit)]
        suspects += (
            other
            for other in citations.with_same_title(commit)
            if self._position[other] < self._position[commit] and self._may_be_reverted(other)
        )
        if citations.is_unresolved(commit) and (paths := self.patches.patch(commit).paths):
            suspects += self._history.mirror.touching([commit], paths, _RECENT_EDITS + 1)[:-1]
        return suspects

    def _may_be_reverted(self, commit: ObjectId) -> bool:
        cited = self.citations.of(commit)
        return any(
            c.verb in ("reverts", "may revert") or self.citations.subject_kind(c.source) == "revert"
            for c in cited
        )

    def _starting_at(self, landing: ObjectId) -> Chain:
        if landing in self._from:
            return self._from[landing]
        links = [Link(landing, "land")]
        while True:
            link, partial = self._next_link(links)
            if link is None:
                break
            links.append(link)
        self._from[landing] = Chain(tuple(links), tuple(partial))
        return self._from[landing]

    def _next_link(self, links: list[Link]) -> tuple[Link | None, list[ObjectId]]:
        """What happens next in a chain, and the partial reverts that come before that."""
        commits = [link.commit for link in links]
        if links[-1].role == "revert":
            announced = (
                commit
                for commit in self._later_suspects(links)
                if self._relands.is_reland(commit, self._cited(commit, commits), commits)
            )
            reland = next(announced, None) or self._relands.unannounced(*commits[-2:])
            return (Link(reland, "reland") if reland else None), []
        partial: list[ObjectId] = []
        for commit in self._later_suspects(links):
            extent = self._reverts.extent(commit, self._cited(commit, commits[::2]), commits[-1])
            if extent == "revert":
                return Link(commit, "revert"), partial
            if extent:
                partial.append(commit)
        return None, partial

    def _cited(self, commit: ObjectId, members: Sequence[ObjectId]) -> list[Citation]:
        return [cited for cited in self.citations.made_by(commit) if cited.target in members]

    def _later_suspects(self, links: list[Link]) -> list[ObjectId]:
        newest = links[-1].commit
        suspects = {
            citation.source for link in links for citation in self.citations.of(link.commit)
        }
        if self.citations.unresolved:
            for path in self.patches.patch(newest).paths:
                suspects.update(self._unresolved_by_path.get(path, ()))
        if links[-1].role == "revert":
            suspects.update(self.citations.with_same_title(links[0].commit))
        later = (commit for commit in suspects if self._position[commit] > self._position[newest])
        return self.citations.graph.ordered(later)

    @cached_property
    def _unresolved_by_path(self) -> dict[str, list[ObjectId]]:
        self.patches.load(self.citations.unresolved, "unresolved")
        found = defaultdict(list)
        for commit in self.citations.unresolved:
            for path in self.patches.patch(commit).paths:
                found[path].append(commit)
        return found
