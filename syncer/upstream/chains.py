"""A commit's landing, reverts and relands, and the commits that follow it up.

Messages nominate, and content confirms wherever the wording leaves a doubt. A commit's role comes
from what it does to the chain so far: one that reverts a revert is a reland.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from syncer.git.lines import NEARLY_ALL
from syncer.git.objects import Author, ObjectId
from syncer.globs import Globs
from syncer.progress import stage
from syncer.upstream.citations import Citation, Citations
from syncer.upstream.history import History
from syncer.upstream.patches import Patches
from syncer.upstream.wording import says_revert

Role = Literal["land", "revert", "reland"]

# The share of a commit's changed lines that another must take back, or repeat.
_HALF = 0.5
_SOME = 0.3
_A_FIFTH = 0.2
# How many earlier commits to its files a revert that names nothing is compared with.
_RECENT_EDITS = 10
# A reland that says nothing is sought in so many edits, within so many commits of the revert.
_NEXT_EDITS, _SOON = 20, 5000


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
        self._tests = tests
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
                waiting += (c.source for c in self.citations.naming(commit) if c.verb == "follows")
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
            said = [citation.source for citation in cited if citation.verb == "follows"]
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

    def mentions(self, chains: Sequence[Chain]) -> list[ObjectId]:
        """The commits that name a version of these changes, and are no member and no follow-up."""
        versions = [version for chain in chains for version in chain.versions]
        naming = {c.source for version in versions for c in self.citations.naming(version)}
        # A revert that quotes the title must show, though its content does not bear it out.
        quoting = {c.source for v in versions for c in self.citations.of(v) if c.verb is None}
        naming |= {commit for commit in quoting if self.holding(commit)[0].commits[0] == commit}
        naming -= {commit for chain in chains for commit in chain.commits}
        if naming:
            naming -= {found.commit for found in self.follow_ups(c.commits[0] for c in chains)}
        return self.citations.graph.ordered(naming)

    def possible_reland(self, chain: Chain) -> ObjectId | None:
        """A later commit that looks like a reverted change done again, but has few of its lines."""
        if chain.live:
            return None
        *_, version, revert = chain.commits
        alike = self._alike(version, self._edits_after(version, revert))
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
        members, partial = dict(links), list[ObjectId]()
        for commit in self._later_suspects(links):
            cited = [c for c in self.citations.made_by(commit) if c.target in members]
            if links[-1].role == "revert":
                if self._relands(commit, cited, links):
                    return Link(commit, "reland"), partial
            elif (role := self._reverts(commit, cited, members, links[-1].commit)) == "partial":
                partial.append(commit)
            elif role:
                return Link(commit, "revert"), partial
        silent = self._silent_reland(links) if links[-1].role == "revert" else None
        return (Link(silent, "reland") if silent else None), partial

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

    def _silent_reland(self, links: list[Link]) -> ObjectId | None:
        """One of the next edits to a reverted change's files, if it does nearly all of it again."""
        version, revert = links[-2].commit, links[-1].commit
        later = self._edits_after(version, revert)
        self.patches.load(later[:_NEXT_EDITS])
        covering = [commit for commit in later[:_NEXT_EDITS] if self._covers(version, commit)]
        alike = self._alike(version, later)
        rivals = self.citations.graph.ordered({*covering, *alike})
        paths = self.patches.patch(version).paths
        self.patches.load_lines([version, *rivals] if rivals else [], paths)
        for commit in rivals:
            if self._does_it_again(version, commit):
                return commit
            says_so = self.citations.subject_kind(commit) == "reland"
            # Any other new value for the same lines repeats half of a change: their removal.
            if commit in alike and (says_so or self.patches.share_redone(version, commit) > _HALF):
                return commit
        return None

    def _edits_after(self, version: ObjectId, revert: ObjectId) -> list[ObjectId]:
        """The commits that edit a change's source files soon after its revert."""
        paths, graph = sorted(self.patches.patch(version).paths), self.citations.graph
        if not paths:
            return []
        soon = graph.commits[min(self._position[revert] + _SOON, len(graph.commits) - 1)]
        end = graph.landing_of(soon.id)
        edits = self._history.mirror.edits_since(end.id, revert, self._sources(paths) or paths)
        return graph.ordered(c for c in edits if self._position[c] > self._position[revert])

    def _alike(self, version: ObjectId, commits: Sequence[ObjectId]) -> list[ObjectId]:
        """Those with a change's author, much of its title and most of its files."""
        citations, patches = self.citations, self.patches
        titled = [
            commit
            for commit in commits
            if citations.subject_kind(commit) not in ("revert", "partial")
            and citations.share_of_title(version, commit) >= _HALF
        ][:_NEXT_EDITS]
        patches.load(titled)
        author, paths = patches.commit(version).author, patches.patch(version).paths
        files = frozenset(self._sources(paths) or paths)
        return [
            commit
            for commit in titled
            if _is_same_person(patches.commit(commit).author, author)
            and len(files & patches.patch(commit).paths) >= _HALF * len(files)
        ]

    def _does_it_again(self, version: ObjectId, commit: ObjectId) -> bool:
        """Whether a commit repeats a change, and is not a large one that happens to hold it."""
        return (
            self.patches.share_redone(version, commit) >= NEARLY_ALL
            and self.patches.share_redone(commit, version) >= _A_FIFTH
        )

    def _reverts(
        self, commit: ObjectId, cited: list[Citation], members: dict[ObjectId, Role], live: ObjectId
    ) -> Literal["revert", "partial"] | None:
        subject_kind = self.citations.subject_kind(commit)
        cited = [citation for citation in cited if members[citation.target] != "revert"]
        verbs = {citation.verb for citation in cited}
        if "partly reverts" in verbs or (subject_kind == "partial" and verbs - {"mentions", None}):
            return "partial"
        if "reverts" in verbs and subject_kind == "revert":
            if any(citation.of_several for citation in cited):
                return "revert"
            if self.patches.overlap(live, commit):
                return "partial" if self._leaves_source_in_place(live, commit) else "revert"
            return None if self._names_another_by_content(commit) else "revert"
        worth_a_look = (
            verbs - {"mentions"} or (cited and subject_kind) or self._covers(live, commit)
        )
        if not (self.patches.overlap(live, commit) and worth_a_look):
            return None
        if not subject_kind and "reverts" not in verbs and not self._only_undoes(live, commit):
            return None
        share = self.patches.share_undone(live, commit)
        is_said = bool(verbs & {"reverts", "may revert"})
        named = is_said or (None in verbs and subject_kind != "reland")
        if is_said:
            # That a change's tests stay is usual.
            sources = self._sources(self.patches.patch(live).paths)
            share = max(share, self.patches.share_undone(live, commit, sources))
        if subject_kind != "partial" and share >= (
            _HALF if named and subject_kind == "revert" else NEARLY_ALL
        ):
            return "revert"
        says_so = named or (subject_kind in ("revert", "partial") and "mentions" in verbs)
        mostly_undoes = share and says_so and self.patches.share_undone(commit, live) > _HALF
        return "partial" if mostly_undoes else None

    def _covers(self, earlier: ObjectId, later: ObjectId) -> bool:
        """Whether two commits share enough files to be worth fetching and comparing."""
        paths = self.patches.patch(earlier).paths
        return len(paths & self.patches.patch(later).paths) >= _HALF * len(paths)

    def _only_undoes(self, live: ObjectId, commit: ObjectId) -> bool:
        """Whether a commit takes a change back and does not replace it."""
        says_so = says_revert(self.patches.commit(commit).message)
        return says_so or self.patches.share_undone(commit, live) >= NEARLY_ALL

    def _leaves_source_in_place(self, live: ObjectId, revert: ObjectId) -> bool:
        """Whether much of a change outlives its revert. That its tests stay is usual."""
        intact = self.patches.left_intact(live, revert)
        return bool(self._sources(intact)) and self.patches.share_undone(live, revert) < NEARLY_ALL

    def _names_another_by_content(self, commit: ObjectId) -> bool:
        """Whether a revert's title fits its content, so that the SHA beside it is a slip."""
        titles = (c.target for c in self.citations.made_by(commit) if c.verb is None)
        return any(self.patches.overlap(other, commit) for other in titles)

    def _relands(self, commit: ObjectId, cited: list[Citation], links: list[Link]) -> bool:
        version, revert = links[-2].commit, links[-1].commit
        subject_kind, verbs = (
            self.citations.subject_kind(commit),
            {citation.verb for citation in cited},
        )
        said_of_revert = any(c.verb == "reverts" and c.target == revert for c in cited)
        said_of_version = any(c.verb == "relands" and c.target != revert for c in cited)
        reverted = {c.target for c in self.citations.made_by(revert) if c.verb == "reverts"}
        if said_of_revert and subject_kind in ("revert", "reland") and len(reverted) < 2:
            return True
        if not self.patches.overlap(version, commit):
            return subject_kind == "reland" and (said_of_version or verbs >= {None, "mentions"})
        sources = self._sources(self.patches.patch(version).paths)
        if sources and not self._sources(self.patches.patch(commit).paths):
            return False  # only its tests have come back
        same_title = commit in self.citations.with_same_title(links[0].commit)
        if not (cited or same_title or self._covers(version, commit)):
            return False
        if subject_kind in ("revert", "partial") and not said_of_revert:
            return self.patches.share_redone(version, commit) >= NEARLY_ALL
        if said_of_version or (subject_kind == "reland" and None in verbs):
            return True
        return self.patches.share_redone(version, commit) >= (_SOME if same_title else _HALF)

    @cached_property
    def _unresolved_by_path(self) -> dict[str, list[ObjectId]]:
        self.patches.load(self.citations.unresolved, "unresolved")
        found = defaultdict(list)
        for commit in self.citations.unresolved:
            for path in self.patches.patch(commit).paths:
                found[path].append(commit)
        return found

    def _sources(self, paths: Iterable[str]) -> list[str]:
        return [path for path in paths if path not in self._tests]


def _is_same_person(one: Author, other: Author) -> bool:
    """GitHub's squash may give an author another address than their own push does."""
    return one.name == other.name or one.email == other.email
