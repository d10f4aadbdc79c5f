"""What commit subjects tell about PR numbers."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache

from syncer.git.objects import Commit, ObjectId, Summary
from syncer.upstream.history import Graph
from syncer.upstream.wording import is_revert_or_reland

_GITHUB = "noreply@github.com"
_MERGE = re.compile(r"Merge pull request #(\d{1,9}) ")
# PRs merge out of order, so one old number proves little about how old a history is.
_SAMPLE = 200


def claimed_number(commit: Summary | Commit) -> int | None:
    subject = commit.subject
    if subject.startswith("Merge pull request #") and (merge := _MERGE.match(subject)):
        return int(merge[1])
    _, opened, number = subject.rpartition("(#")
    if not (opened and number.endswith(")") and number[:-1].isdecimal() and len(number) <= 10):
        return None
    is_quoted = subject.count('"') % 2 and is_revert_or_reland(subject)
    return None if is_quoted else int(number[:-1])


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
