"""What only GitHub knows about upstream, in as few requests as it allows."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

from syncer.files import write_atomically
from syncer.github.connection import (
    Connection,
    GitHubError,
    RepositoryClient,
    RepositoryField,
    as_github_errors,
    token,
)

LISTED_COMMITS = 250
SEARCH_RESULTS = 1000

# GraphQL needs a token. Without one, a long list of PRs gets this many requests in a run.
_ANONYMOUS_REQUESTS = 10
_PULL = RepositoryField(
    """pullRequest(number: $value) {
  state baseRefName headRefOid mergeCommit { oid }
  commits(first: 100) { totalCount nodes { commit { oid message authoredDate author { email } } } }
}""",
    "Int",
)


class ListedCommit(NamedTuple):
    """A commit of a PR's own branch."""

    id: str
    author_email: str
    authored: int
    message: str


@dataclass(frozen=True)
class PullRequest:
    """A PR of upstream."""

    number: int
    state: Literal["open", "closed", "merged"]
    target: str
    head: str
    merge_commit: str | None
    """What the PR was merged as, or None. After a rebase merge, the last of its commits."""
    commit_count: int
    commits: tuple[ListedCommit, ...] | None = None


class GitHub(RepositoryClient):
    """Upstream's repository on GitHub. A merged PR cannot change, so it is kept in `cache`."""

    def __init__(self, repo: str, cache: Path) -> None:
        super().__init__(Connection(sleep=None), repo)
        site = hashlib.sha256(os.fsencode(self._connection.address)).hexdigest()[:12]
        self._cache = cache / "github" / site / repo.lower()
        self._pulls: dict[int, PullRequest | None] = {}
        self.failure: GitHubError | None = None
        self._allowance: int | None = None

    def expect(self, numbers: Iterable[int], ration: bool) -> None:
        """Ask about many PRs at once. With `ration`, requests that cannot be batched are capped."""
        unknown = [number for number in dict.fromkeys(numbers) if not self._load_cached(number)]
        if not token():
            self._allowance = _ANONYMOUS_REQUESTS if ration else None
        elif len(unknown) > 1:
            # A failure is remembered, and raised for each PR that it leaves unknown. One that a
            # partial reply leaves unknown is asked about alone, by `pull_request`.
            with suppress(GitHubError), self._asking():
                for number, facts in self._ask_about_each(_PULL, unknown):
                    if facts is None:
                        self._pulls[number] = None
                    elif facts["state"] != "MERGED" or facts["mergeCommit"]:
                        self._keep(_from_graphql(number, facts))

    def pull_request(self, number: int) -> PullRequest | None:
        """Return one of upstream's PRs, or None if there is no such PR."""
        if not self._load_cached(number):
            pull = None
            with self._asking(absent=(404,)):
                pull = self._remote.get_pull(number).complete()
            if pull:
                state: Any = "merged" if pull.merged else pull.state
                landing = self._merge_commit(number) if pull.merged else None
                self._keep(
                    PullRequest(number, state, pull.base.ref, pull.head.sha, landing, pull.commits)
                )
        return self._pulls.setdefault(number, None)

    def _merge_commit(self, number: int) -> str:
        """Ask what a PR was merged as. In the REST API, only the PR's events tell."""
        with self._asking():
            events = self._remote.get_issue(number).get_events()
            landing = next((event.commit_id for event in events if event.event == "merged"), None)
        if not landing:
            raise GitHubError(f"GitHub does not say what PR {number} was merged as.")
        return landing

    def commits_of(self, pull: PullRequest) -> Sequence[ListedCommit]:
        """The first 250 commits of a PR's own branch, oldest first."""
        if pull.commits is not None:
            return pull.commits
        with self._asking():
            remote = self._remote.get_pull(pull.number)
            commits = tuple(
                ListedCommit(sha, c.author.email, int(c.author.date.timestamp()), c.message)
                for sha, c in ((item.sha, item.commit) for item in remote.get_commits())
            )
        self._keep(replace(pull, commits=commits))
        return commits

    def labelled(self, labels: Iterable[str], since: int) -> list[int]:
        """The PRs merged since a time that have any of these labels, up to the newest 1,000."""
        day = datetime.fromtimestamp(since, UTC).date()
        names = ",".join(f'"{label}"' for label in labels)
        query = f"is:pr is:merged merged:>={day} label:{names}"
        with self._asking(absent=(422,)):
            return self._search(f"repo:{self.repo} {query}")
        # Unlike the rest of the API, a search does not follow a rename.
        with self._asking():
            return self._search(f"repo:{self._connection.full_name(self.repo)} {query}")

    def whole_sha(self, abbreviation: str) -> str | None:
        with self._asking(absent=(404, 422)):
            return str(self._remote.get_commit(abbreviation).raw_data["sha"])
        return None

    def default_branch(self) -> str:
        with self._asking():
            return self._remote.default_branch

    def _search(self, query: str) -> list[int]:
        from github.Issue import IssueSearchResult
        from github.PaginatedList import PaginatedList

        asked = {"q": query, "sort": "created", "order": "desc"}
        found = PaginatedList(
            IssueSearchResult, self._connection.requester, "/search/issues", asked
        )
        # Each page says for itself whether it is complete.
        rows = [(issue.number, found.incomplete_results) for issue in found]
        if found.incomplete_results or any(is_partial for _, is_partial in rows):
            raise GitHubError("GitHub's search timed out before it found them all. Try again.")
        return [number for number, _ in rows]

    def _load_cached(self, number: int) -> bool:
        file = self._cache / f"{number}.json"
        if number not in self._pulls and file.exists():
            *facts, commits = json.loads(file.read_bytes())
            listed = commits and tuple(ListedCommit(*commit) for commit in commits)
            self._pulls[number] = replace(PullRequest(*facts), commits=listed)
        return number in self._pulls

    def _keep(self, pull: PullRequest) -> None:
        self._pulls[pull.number] = pull
        if pull.merge_commit:
            self._cache.mkdir(parents=True, exist_ok=True)
            write_atomically(
                self._cache / f"{pull.number}.json", json.dumps(astuple(pull)).encode()
            )

    @contextmanager
    def _asking(self, absent: tuple[int, ...] = ()) -> Iterator[None]:
        """Guard a request. None follows a failure, and a status in `absent` just ends the block."""
        if self._allowance == 0:
            raise GitHubError("Set GITHUB_TOKEN, so that many PRs can be asked about at once.")
        if self.failure:
            raise self.failure
        if self._allowance:
            self._allowance -= 1
        try:
            with as_github_errors():
                yield
        except GitHubError as error:
            if error.answer not in absent:
                self.failure = error
                raise


def _from_graphql(number: int, facts: dict[str, Any]) -> PullRequest:
    total = facts["commits"]["totalCount"]
    commits = tuple(
        ListedCommit(
            commit["oid"],
            (commit["author"] or {}).get("email") or "",
            int(datetime.fromisoformat(commit["authoredDate"]).timestamp()),
            commit["message"],
        )
        for commit in (node["commit"] for node in facts["commits"]["nodes"])
    )
    return PullRequest(
        number,
        facts["state"].lower(),
        facts["baseRefName"],
        facts["headRefOid"],
        (facts["mergeCommit"] or {}).get("oid"),
        total,
        commits if len(commits) == total else None,
    )
