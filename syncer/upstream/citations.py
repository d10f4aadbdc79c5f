"""Which upstream commits speak of which, by their messages alone."""

import json
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from syncer.git.objects import Commit, ObjectId, Summary
from syncer.patches.compare import Claim
from syncer.progress import stage
from syncer.upstream import wording
from syncer.upstream.history import History, claimed_number, pull_index
from syncer.upstream.wording import FOLLOWING, ParsedMessage, Pointer, Verb, plain_titles

# A title can be used again and again, and a revert means a recent use.
_RECENT_USES = 3
# So many letters of a word tell it from others, whatever its ending.
_STEM = 5
_COMMON_WORDS = frozenset({"the", "for", "and", "with", "from", "when", "nfc", "add", "fix"})


class Citation(NamedTuple):
    """One upstream commit's mention of another."""

    source: ObjectId
    target: ObjectId
    verb: Verb | None
    """None when the source only quotes the target's title."""
    of_several: bool = False
    """Whether it names a whole PR, of which the target is one commit."""


@dataclass(frozen=True)
class Mention:
    """An upstream commit, as a report names it."""

    commit: ObjectId
    pr: int | None
    subject: str


class Citations:
    """An index of which commits name which. `pulls` adds the PRs that history does not show."""

    def __init__(
        self, history: History, repo: str, pulls: Mapping[int, Sequence[ObjectId]]
    ) -> None:
        self.graph = history.graph
        self._index = pull_index(self.graph)
        self._pulls = pulls
        self._parsed = _read_history(history, repo)
        self._made: dict[ObjectId, list[Citation]] = {}
        self._received: dict[ObjectId, list[Citation]] = defaultdict(list)
        self._named_by: dict[ObjectId, list[Citation]] = defaultdict(list)
        for source, parsed in self._parsed.items():
            self._made[source] = []
            for citation in self._resolve(source, parsed):
                self._add(citation, parsed.may_undo)
        # An author who pushes a fix by hand often ends its subject in the PR's own number.
        for source, landing in self._index.repeats():
            is_later = self.graph.position[source] > self.graph.position[landing]
            if is_later and self.subject_kind(source) in ("", "hint"):
                for target in self._brought_by(landing):
                    self._add(Citation(source, target, "follows"), may_undo=False)

    def _add(self, citation: Citation, may_undo: bool) -> None:
        if citation.verb:
            self._named_by[citation.target].append(citation)
        if citation.verb in FOLLOWING and may_undo:
            # "#1 broke the bots, so take it out" is a revert, if its content says so.
            citation = citation._replace(verb="mentions")
        if citation.verb not in ("mentions", *FOLLOWING) or may_undo:
            self._made.setdefault(citation.source, []).append(citation)
            self._received[citation.target].append(citation)

    def subject_kind(self, commit: ObjectId) -> wording.SubjectKind:
        return self._parsed[commit].subject_kind if commit in self._parsed else ""

    def made_by(self, commit: ObjectId) -> list[Citation]:
        """The commit's citations that may make it a revert or a reland."""
        return self._made.get(commit, [])

    def of(self, commit: ObjectId) -> list[Citation]:
        """The citations that may be of the commit's reverts and relands."""
        return self._received.get(commit, [])

    def naming(self, commit: ObjectId) -> list[Citation]:
        """Every citation of a commit by its SHA or its PR, whatever it says."""
        return self._named_by.get(commit, [])

    def pr(self, commit: ObjectId) -> int | None:
        return (commit in self.graph and self._index.number_of(commit)) or self._asked.get(commit)

    def mention(self, commit: ObjectId) -> Mention:
        return Mention(commit, self.pr(commit), self.graph[commit].subject)

    def commits_of(self, number: int) -> list[ObjectId]:
        if number in self._pulls:
            return [commit for commit in self._pulls[number] if commit in self.graph]
        landings = self._index.landings(number)
        return self._brought_by(landings[0].id) if len(landings) == 1 else []

    def names_of(self, commit: Commit | Summary) -> set[str]:
        """The names by which a message may point to a commit, as `wording.names_in` gives them."""
        title, pr = wording.title_of(commit.subject), self.pr(commit.id)
        return {f" {title}", commit.id[: wording.SHORTEST_SHA], *([f"#{pr}"] if pr else [])}

    def with_names(self, names: Iterable[str]) -> list[ObjectId]:
        """The commits that have any of these names."""
        found = (self.titled(name[1:]) if name[0] == " " else self._named(name) for name in names)
        return [commit for commits in found for commit in commits]

    def with_same_title(self, commit: ObjectId) -> list[ObjectId]:
        """Every commit with the same title, oldest first."""
        return self.titled(self._titles.get(commit, ""))

    def share_of_title(self, one: ObjectId, other: ObjectId) -> float:
        """How many of two titles' words both have, from 0 to 1. Short words do not count."""
        ours, theirs = (
            {word[:_STEM] for word in self._titles.get(commit, "").split() if len(word) > 2}
            - _COMMON_WORDS
            for commit in (one, other)
        )
        return 2 * len(ours & theirs) / max(1, len(ours) + len(theirs))

    def titled(self, title: str) -> list[ObjectId]:
        return self._by_title.get(title, [])

    def is_unresolved(self, commit: ObjectId) -> bool:
        """Whether its subject says revert or reland, but it names nothing that is to be found."""
        return self.subject_kind(commit) in ("revert", "reland", "hint") and all(
            citation.verb == "mentions" for citation in self._made[commit]
        )

    @cached_property
    def unresolved(self) -> list[ObjectId]:
        return sorted(filter(self.is_unresolved, self._parsed))

    def _resolve(self, source: ObjectId, parsed: ParsedMessage) -> list[Citation]:
        position = self.graph.position
        found = []
        for verb, name in parsed.pointers:
            targets = self._named(name)
            found += [Citation(source, target, verb, len(targets) > 1) for target in targets]
            if not targets and name.startswith("#"):
                # A merged branch's numbers may be another repository's, so the verb is not trusted.
                claims = self._index.claims_in_merged_branches(int(name[1:]))
                found += [Citation(source, claim, "mentions") for claim in claims]
        if parsed.title:
            uses = self._uses_of(parsed.title)
            before = bisect_left(uses, position[source], key=position.__getitem__)
            found += [Citation(source, use, None) for use in uses[:before][-_RECENT_USES:]]
        return [citation for citation in found if position[citation.target] < position[source]]

    def _named(self, target: str) -> list[ObjectId]:
        owner, is_pr, number = target.partition("#")
        if not is_pr:
            return self.with_sha(target)
        return self.commits_of(int(number)) if not owner or owner in self._former_owners else []

    @cached_property
    def _former_owners(self) -> set[str]:
        """Who owned upstream before it moved.

        GitHub's revert of a PR gives its title, and its number under the owner of that day. A
        fork's number belongs to some other title here.
        """
        owners = set()
        for parsed in self._parsed.values():
            for verb, target in parsed.pointers:
                owner, _, number = target.partition("#")
                if verb == "reverts" and owner and number and parsed.title:
                    titles = map(self._titles.get, self.commits_of(int(number)))
                    if parsed.title in titles:
                        owners.add(owner)
        return owners

    def with_sha(self, abbreviation: str) -> list[ObjectId]:
        similar = self._by_start.get(abbreviation[: wording.SHORTEST_SHA], [])
        found = [commit for commit in similar if commit.startswith(abbreviation)]
        return self._brought_by(found[0]) if len(found) == 1 else []

    def _brought_by(self, commit: ObjectId) -> list[ObjectId]:
        parents = self.graph[commit].parents
        if len(parents) < 2:
            return [commit]
        position = self.graph.position
        merged = self.graph.commits[position[parents[0]] + 1 : position[commit]]
        return [other.id for other in merged if len(other.parents) == 1]

    def _uses_of(self, title: str) -> list[ObjectId]:
        """The commits with a quoted title, oldest first. A final `…` stands for any ending."""
        if (start := title.removesuffix("…")) == title:
            return self.titled(title)
        titles = (whole for whole in self._by_title if start and whole.startswith(start))
        return self.graph.ordered(commit for whole in titles for commit in self.titled(whole))

    @cached_property
    def _titles(self) -> dict[ObjectId, str]:
        commits = [commit for commit in self.graph.commits if len(commit.parents) < 2]
        titles = plain_titles(commit.subject for commit in commits)
        own = dict(zip((commit.id for commit in commits), titles, strict=True))
        return own | {commit: found.title for commit, found in self._parsed.items() if found.title}

    @cached_property
    def _asked(self) -> dict[ObjectId, int]:
        return {commit: number for number, commits in self._pulls.items() for commit in commits}

    @cached_property
    def _by_title(self) -> dict[str, list[ObjectId]]:
        found = defaultdict(list)
        for commit, title in self._titles.items():
            found[title].append(commit)
        return found

    @cached_property
    def _by_start(self) -> dict[str, list[ObjectId]]:
        found = defaultdict(list)
        for commit in self.graph.position:
            found[commit[: wording.SHORTEST_SHA]].append(commit)
        return found


def claim_of(names: Collection[str]) -> Claim:
    """What a message claims by having these of a commit's names."""
    if any(name[0] != " " for name in names):
        return Claim.NAMES_IT
    return Claim.QUOTES_TITLE if names else Claim.NONE


def _read_history(history: History, repo: str) -> dict[ObjectId, ParsedMessage]:
    graph = history.graph

    @stage("Reading upstream's messages for reverts and fixes")
    def read(revisions: Sequence[str]) -> bytes:
        from syncer.upstream import messages  # its patterns take a while to compile

        rows = []
        for commit in history.mirror.commits("--no-merges", *revisions):
            parsed = messages.read(commit.message, repo)
            own = f"#{claimed_number(graph[commit.id])}"
            if parsed.subject_kind or any(pointer.target != own for pointer in parsed.pointers):
                rows.append(json.dumps([commit.id, *parsed]) + ",")
        return "".join(rows).encode()

    rows = history.mirror.growing(f"messages {repo} {history.branch}", history.tip, read)
    return {
        commit: ParsedMessage(kind, title, tuple(Pointer(*p) for p in pointers), may_undo)
        for commit, kind, title, pointers, may_undo in json.loads(b"[%b]" % rows.rstrip(b","))
    }
