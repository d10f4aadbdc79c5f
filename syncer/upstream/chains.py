"""A commit's landing, reverts and relands, and the commits that follow it up.

Messages nominate, and content confirms wherever the wording leaves a doubt. Where no message speaks
of a change, content alone can show its revert, its reland and its fixes. A commit's role comes from
what it does to the chain so far: one that reverts a revert is a reland.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from syncer.git.objects import ObjectId
from syncer.globs import Globs
from syncer.patches.commits import Patches
from syncer.patches.compare import source_paths
from syncer.patches.lines import HALF, SOME, blame
from syncer.progress import stage
from syncer.upstream.citations import Citation, Citations
from syncer.upstream.history import DAY, History
from syncer.upstream.reverts import ESTABLISHED_AGE, Judge
from syncer.upstream.wording import FOLLOWING, says_fix

Role = Literal["land", "revert", "reland"]

# How many earlier commits to its files a revert that names nothing is compared with.
_RECENT_EDITS = 10
# A fix that does not name a change is sought for so long after it.
_FIXED_WITHIN = 7 * DAY
# The fixes among so many commits in a row are read together.
_BLOCK = 1000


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
    possible_revert: ObjectId | None = None
    """The commit that took most of the live version away, if that is not plainly its revert."""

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

    def revert_of(self, commit: ObjectId) -> ObjectId | None:
        """The commit that reverted a version. None for the live version, and for a revert."""
        return dict(zip(self.versions, self.commits[1::2], strict=False)).get(commit)


class Chains:
    """Finds the chain of any commit of one history."""

    def __init__(
        self, history: History, citations: Citations, patches: Patches, tests: Globs
    ) -> None:
        self._judge, self._tests = Judge(citations, patches, tests), tests
        self.citations = citations
        self._history = history
        self._position = citations.graph.position
        self.patches = patches
        self._fixes: dict[int, dict[str, list[ObjectId]]] = {}
        self._from: dict[ObjectId, Chain] = {}
        self._holding: dict[ObjectId, list[Chain]] = {}

    @stage("Reading upstream's patches")
    def prepare(self, commits: Iterable[ObjectId]) -> None:
        """Find the chains of these commits, reading and fetching in batches."""
        near, waiting = set(), list(commits)
        while waiting:
            if (commit := waiting.pop()) not in near:
                near.add(commit)
                cited = (*self.citations.of(commit), *self.citations.made_by(commit))
                waiting += (end for c in cited if c.verb != "mentions" for end in c[:2])
                waiting += (c.source for c in self.citations.naming(commit) if c.verb in FOLLOWING)
        self.patches.load(sorted(near))
        self._judge.load_takers(near & self._position.keys())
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
        shared = self._judge.compare(named, later).shared_paths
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

    def possible_fixes(self, chains: Sequence[Chain]) -> list[ObjectId]:
        """The live commits that seem to repair these chains' live versions, and do not name them.

        Such a commit comes within a week and has a word for a fix in its subject. Half of the
        source lines that it edits are the change's.
        """
        members = [commit for chain in chains for commit in chain.commits]
        known = {*members, *(c.source for m in members for c in self.citations.naming(m))}
        known.update(c for one in chains for c in (*one.partial_reverts, one.possible_revert) if c)
        found = []
        for live in filter(None, (chain.live for chain in chains)):
            change = self.patches.patch(live)
            for commit in self._fixes_after(live, source_paths(change, self._tests)) - known:
                fix = self.patches.patch(commit)
                edited = source_paths(fix, self._tests)
                if blame(self.patches.scratch, fix, change, edited).share >= HALF:
                    found.append(self._live_version_of(commit))
        return self.citations.graph.ordered(set(filter(None, found)))

    def _fixes_after(self, commit: ObjectId, paths: Collection[str]) -> set[ObjectId]:
        """The commits of the next week that edit these files, and say that they fix something."""
        if commit not in self._position:
            return set()
        graph, found = self.citations.graph, set[ObjectId]()
        start = self._position[commit]
        end = self._position[graph.last_within(commit, _FIXED_WITHIN)]
        for block in range(start // _BLOCK, end // _BLOCK + 1):
            if block not in self._fixes:
                commits = graph.commits[block * _BLOCK : (block + 1) * _BLOCK]
                fixes = (c.id for c in commits if len(c.parents) == 1 and says_fix(c.subject))
                self._fixes[block] = self.patches.by_path(fixes)
            found.update(*(self._fixes[block].get(path, ()) for path in paths))
        return {fix for fix in found if start < self._position[fix] <= end}

    def is_same_code(self, version: ObjectId, other: ObjectId) -> bool:
        """Whether two versions of a change edit the same source lines in the same way."""
        overlap = self._judge.compare(version, other)
        return overlap.in_source.repeated == overlap.inverse.in_source.repeated == 1

    def possible_reland(self, chain: Chain) -> ObjectId | None:
        """A later commit that looks like a reverted change done again, but has few of its lines."""
        if chain.live:
            return None
        *_, version, revert = chain.commits
        alike = self._judge.reworked(version, revert)
        return next(filter(None, map(self._live_version_of, alike)), None)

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
            edits = self._history.mirror.last_edits(commit, sorted(paths), _RECENT_EDITS + 1)
            suspects += edits[:-1]
        return suspects

    def _may_be_reverted(self, commit: ObjectId) -> bool:
        cited = self.citations.of(commit)
        return any(
            c.verb in ("reverts", "may revert") or self.citations.subject_kind(c.source) == "revert"
            for c in cited
        )

    def _starting_at(self, landing: ObjectId) -> Chain:
        if landing not in self._from:
            chain = Chain((Link(landing, "land"),))
            while len((longer := self._extended(chain)).links) > len(chain.links):
                chain = longer
            self._from[landing] = longer
        return self._from[landing]

    def _extended(self, chain: Chain) -> Chain:
        """A chain with its next link. If there is none, with what its live version has lost."""
        commits, judge, suspects = chain.commits, self._judge, self._later_suspects(chain.links)
        if not (live := chain.live):
            announced = (
                c for c in suspects if judge.is_reland(c, self._cited(c, commits), commits)
            )
            reland = next(announced, None) or judge.unannounced(*commits[-2:])
            return Chain((*chain.links, Link(reland, "reland"))) if reland else chain
        partial = []
        for commit in suspects:
            extent = judge.extent(commit, self._cited(commit, chain.versions), live)
            if extent == "revert":
                return Chain((*chain.links, Link(commit, "revert")))
            partial += [commit] if extent else []
        taker = judge.taker(live)
        if taker and judge.is_silent_revert(live, taker):
            return Chain((*chain.links, Link(taker, "revert")))
        return Chain(chain.links, tuple(partial), taker)

    def _cited(self, commit: ObjectId, members: Sequence[ObjectId]) -> list[Citation]:
        return [cited for cited in self.citations.made_by(commit) if cited.target in members]

    def _later_suspects(self, links: Sequence[Link]) -> list[ObjectId]:
        newest = links[-1].commit
        suspects = {cited.source for link in links for cited in self.citations.of(link.commit)}
        if self.citations.unresolved:
            for path in self.patches.patch(newest).paths:
                suspects.update(self._unresolved_by_path.get(path, ()))
        if links[-1].role == "revert":
            suspects.update(self.citations.with_same_title(links[0].commit))
        later = (commit for commit in suspects if self._position[commit] > self._position[newest])
        return self.citations.graph.ordered(later)

    @cached_property
    def _unresolved_by_path(self) -> dict[str, list[ObjectId]]:
        return self.patches.by_path(self.citations.unresolved)
