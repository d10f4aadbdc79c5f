"""The cached part of a branch's history, and what its subjects tell about PR numbers."""

import logging
import math
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache

from syncer.errors import UsageError
from syncer.git.command import FetchError
from syncer.git.mirror import Mirror
from syncer.git.objects import Commit, ObjectId, Summary
from syncer.upstream.wording import is_revert_or_reland

log = logging.getLogger(__name__)


FIRST_DEPTH = 256
MAX_COMMITS = 250_000
SHORT_SEARCH = 2000
DAY = 86_400


class Graph:
    """Commits in the order of landing: a merged branch's come just before their merge."""

    def __init__(self, commits: list[Summary]) -> None:
        self._is_linear = all(len(commit.parents) < 2 for commit in commits)
        self.commits = commits if self._is_linear else _in_order_of_landing(commits)
        self.position = {commit.id: index for index, commit in enumerate(self.commits)}

    def __contains__(self, commit: str) -> bool:
        return commit in self.position

    def __getitem__(self, commit: ObjectId) -> Summary:
        return self.commits[self.position[commit]]

    @cached_property
    def mainline(self) -> list[Summary]:
        """The first-parent chain, oldest first."""
        if self._is_linear:
            return self.commits
        chain = [self.commits[-1]]
        while chain[-1].parents:
            chain.append(self[chain[-1].parents[0]])
        return chain[::-1]

    def ancestors(self, start: ObjectId) -> set[ObjectId]:
        """A commit and all the commits that it descends from."""
        if self._is_linear:
            return {commit.id for commit in self.commits[: self.position[start] + 1]}
        seen, waiting = {start}, [start]
        while waiting:
            unseen = [parent for parent in self[waiting.pop()].parents if parent not in seen]
            seen.update(unseen)
            waiting += unseen
        return seen

    def between(self, old: ObjectId, new: ObjectId) -> list[Summary]:
        """git's `old..new`."""
        return [self[c] for c in self.ordered(self.ancestors(new) - self.ancestors(old))]

    def landing_of(self, commit: ObjectId) -> Summary:
        """The commit itself if it is on the mainline, or else the merge that brought it there."""
        return self.mainline[bisect_left(self._mainline_positions, self.position[commit])]

    @cached_property
    def _mainline_positions(self) -> list[int]:
        return [self.position[commit.id] for commit in self.mainline]

    def seconds_between(self, earlier: ObjectId, later: ObjectId) -> int:
        return self[later].committed - self[earlier].committed

    def last_within(self, commit: ObjectId, seconds: float) -> ObjectId:
        """The newest commit of the mainline that came at most so long after a commit landed."""
        landing = self.landing_of(commit)
        end = bisect_right(self.mainline, landing.committed + seconds, key=lambda c: c.committed)
        # Dates can be out of order.
        return max(landing.id, self.mainline[max(0, end - 1)].id, key=self.position.__getitem__)

    def rank(self, commit: ObjectId | None) -> int:
        """A commit's position. One that has not landed comes after all that have."""
        return self.position.get(commit, len(self.position)) if commit else len(self.position)

    def ordered(self, commits: Iterable[ObjectId]) -> list[ObjectId]:
        return sorted(commits, key=self.position.__getitem__)

    def starting_with(self, abbreviation: str) -> list[ObjectId]:
        if abbreviation in self:
            return [ObjectId(abbreviation)]
        return [commit for commit in self.position if commit.startswith(abbreviation)]


class History:
    """The history of a branch, given by its full ref, or of a commit. It deepens on demand."""

    def __init__(self, mirror: Mirror, source: str) -> None:
        self.mirror = mirror
        self._ref = f"refs/history/{source.removeprefix('refs/')}"
        self._source = source
        self._graph: Graph | None = None
        self._is_current = False
        self._read_cuts: set[ObjectId] = set()
        self._reached = math.inf

    @property
    def branch(self) -> str:
        return self._source.removeprefix("refs/heads/")

    @property
    def is_cached(self) -> bool:
        return self.mirror.tip(self._ref) is not None

    @property
    def is_read(self) -> bool:
        """Whether this run has had a use for it already."""
        return self._is_current or self._graph is not None

    @property
    def tip(self) -> ObjectId:
        return self.graph.commits[-1].id

    @property
    def graph(self) -> Graph:
        if self._graph is None:
            self._graph = Graph(self.mirror.summaries(self._ref))
            self._read_cuts = {commit for commit in self.mirror.boundary() if commit in self._graph}
        return self._graph

    @property
    def cut(self) -> list[Summary]:
        """The commits beyond which there is history that the cache lacks."""
        boundary = self.mirror.boundary()
        if not self._read_cuts <= boundary:
            # Another history of the same mirror has fetched what lies beyond.
            self._graph = None
        return [self.graph[commit] for commit in boundary if commit in self.graph]

    def holds(self, commit: Commit | Summary) -> bool:
        """Whether a commit is on the branch, which is fetched as far back as that."""
        self.update(since=commit.committed - 1)
        if commit.id not in self.graph:
            self.try_to_reach(commit.committed - 1)
        return commit.id in self.graph

    def last_shared(self, other: "History") -> ObjectId | None:
        """This history's newest commit that another has too. Both are deepened until it shows."""
        while True:
            shallowest_first = sorted(
                (self, other), key=lambda side: -max((c.committed for c in side.cut), default=0)
            )
            theirs = other.graph
            if shared := next((c.id for c in reversed(self.graph.commits) if c.id in theirs), None):
                return shared
            if not any(side.deepen() for side in shallowest_first):
                return None

    def update(self, since: int | None = None) -> None:
        """Fetch what is new. A cold cache starts at the time `since`, or with a few commits."""
        if self._is_current:
            return None
        if self.is_cached:
            if self.mirror.can_fetch and self._source.startswith("refs/"):
                self._fetch()
            return None
        if self.mirror.can_fetch:
            log.info("Fetching the recent history of %s", self.mirror.name)
        if since is not None:
            try:
                return self._fetch(f"--shallow-since=@{since} +0000")
            except FetchError as error:
                # The server refuses a date that selects no commit.
                log.debug("%s", error)
        return self._fetch(f"--depth={FIRST_DEPTH}")

    def deepen(self, commits: int | None = None) -> bool:
        """Fetch older history, by default as much again. False when there is no more."""
        before = {commit.id for commit in self.cut}
        if not before:
            return False
        if len(self.graph.commits) > MAX_COMMITS:
            raise UsageError(
                f"Gave up after {MAX_COMMITS} commits of {self.mirror.name}. Check the REFs and "
                "[upstream], and set [base] commit if the fork shares no history with upstream."
            )
        commits = commits or max(FIRST_DEPTH, len(self.graph.mainline))
        log.info("Fetching %d older commits of %s", commits, self.mirror.name)
        self._fetch(f"--deepen={commits}")
        return before != {commit.id for commit in self.cut}

    def look_before(self, time: int, thorough: bool = False) -> bool:
        """Fetch more, unless it is a short search and that much before `time` is here already."""
        older = sum(commit.committed < time for commit in self.graph.mainline)
        if not self.mirror.can_fetch or (older >= SHORT_SEARCH and not thorough):
            return False
        return self.deepen(max(older, SHORT_SEARCH))

    def reach(self, time: int) -> None:
        """Hold every commit made after `time`."""
        while time < self._reached and any(c.committed > time for c in self.cut) and self.deepen():
            pass
        self._reached = min(self._reached, time)

    def try_to_reach(self, time: int) -> None:
        """Hold every commit made after `time`. Offline, make do with those that are cached."""
        if self.mirror.can_fetch:
            self.reach(time)

    def between(self, old: ObjectId, new: ObjectId) -> list[Summary]:
        """git's `old..new`, with as much history as it takes to be sure of that."""
        while True:
            graph = self.graph
            commits = graph.between(old, new)
            # A side branch can lead round a cut, to commits that `old` descends from too.
            if any(len(commit.parents) != 1 for commit in commits):
                self.reach(min(commit.committed for commit in commits) - 1)
            if len(graph.commits) == len(self.graph.commits):
                return commits

    def _fetch(self, *depth: str) -> None:
        self._graph, self._reached = None, math.inf
        try:
            self.mirror.fetch_history(f"+{self._source}:{self._ref}", *depth)
        except FetchError as error:
            if f"remote ref {self._source}" not in str(error):
                raise
            raise UsageError(
                f"{self.mirror.name} has no branch {self.branch}. Correct `branch` in syncer.toml."
            ) from None
        self._is_current = True


def _in_order_of_landing(commits: list[Summary]) -> list[Summary]:
    """Sort commits depth first. git's own orders would interleave a merged branch with main."""
    unvisited = {commit.id: commit for commit in commits}
    ordered, trail = [], [unvisited.pop(commits[-1].id)]
    while trail:
        if parent := next((p for p in trail[-1].parents if p in unvisited), None):
            trail.append(unvisited.pop(parent))
        else:
            ordered.append(trail.pop())
    return ordered


_GITHUB = "noreply@github.com"
_MERGE = re.compile(r"Merge pull request #(\d{1,9}) ")
_ENDS_A_TITLE = re.compile(r"(?:…|\.\.\.|\(#\d+\)) $")
# PRs merge out of order, so one old number proves little about how old a history is.
_SAMPLE = 200


def claimed_number(commit: Summary | Commit) -> int | None:
    subject = commit.subject
    if subject.startswith("Merge pull request #") and (merge := _MERGE.match(subject)):
        return int(merge[1])
    title, opened, number = subject.rpartition("(#")
    if not (opened and number.endswith(")") and number[:-1].isdecimal() and len(number) <= 10):
        return None
    # In `Revert "Title (#1)` the number is the quoted commit's. GitHub cuts a long title short, and
    # then adds the commit's own number, which it also does after a quoted one.
    is_quoted = subject.count('"') % 2 and is_revert_or_reland(subject)
    return None if is_quoted and not _ENDS_A_TITLE.search(title) else int(number[:-1])


class PullIndex:
    """PR numbers on the mainline. Those in merged branches may be another repository's."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._claims: dict[int, list[Summary]] = defaultdict(list)
        for commit in graph.mainline:
            if number := claimed_number(commit):
                self._claims[number].append(commit)

    def landings(self, number: int) -> list[Summary]:
        """The commit that landed a PR, or several if history is ambiguous.

        Reverts and relands copy the number from an earlier subject, so the oldest claim wins,
        unless GitHub itself made the others.
        """
        claims = self._claims.get(number, [])
        by_github = {
            commit.subject: commit
            for commit in reversed(claims)
            if commit.committer_email == _GITHUB
            and (commit is claims[0] or not is_revert_or_reland(commit.subject))
        }
        return list(by_github.values())[::-1] or claims[:1]

    def claims_in_merged_branches(self, number: int) -> list[ObjectId]:
        """The commits off the mainline that may be a PR, if none on it is."""
        return [] if number in self._claims else self._merged_claims.get(number, [])

    def repeats(self) -> Iterator[tuple[ObjectId, ObjectId]]:
        """Each commit that claims the number of a PR which another landed, and that landing."""
        for number, claims in self._claims.items():
            if len(claims) > 1 and len(landings := self.landings(number)) == 1:
                yield from ((c.id, landings[0].id) for c in claims if c is not landings[0])

    def number_of(self, commit: ObjectId) -> int | None:
        """The PR that a commit landed in, or was merged in."""
        landing = self.graph.landing_of(commit)
        number = claimed_number(landing)
        return number if number and landing in self.landings(number) else None

    def may_be_copied(self, commit: Summary) -> bool:
        """Whether a claim could be quoting a commit that is older than the cache."""
        return commit.committer_email != _GITHUB and is_revert_or_reland(commit.subject)

    def may_predate_cache(self, number: int) -> bool:
        """Whether the PR could have been opened before the oldest cached commit."""
        return len(self.graph.mainline) < _SAMPLE or self._highest_early_number >= number

    @cached_property
    def _merged_claims(self) -> dict[int, list[ObjectId]]:
        mainline, found = {commit.id for commit in self.graph.mainline}, defaultdict(list)
        for commit in (c for c in self.graph.commits if c.id not in mainline):
            if len(commit.parents) < 2 and (number := claimed_number(commit)):
                found[number].append(commit.id)
        return found

    @cached_property
    def _highest_early_number(self) -> int:
        return max(claimed_number(commit) or 0 for commit in self.graph.mainline[:_SAMPLE])


@lru_cache(maxsize=1)
def pull_index(graph: Graph) -> PullIndex:
    return PullIndex(graph)
