"""What only GitHub knows about upstream, in as few requests as it allows."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from syncer.files import write_atomically
from syncer.github.connection import Connection, GitHubError, advice, as_github_errors, token

if TYPE_CHECKING:
    from github import Github

LISTED_COMMITS = 250
SEARCH_RESULTS = 1000

_BATCH = 50
# GraphQL needs a token. Without one, a long list of PRs gets this many requests in a run.
_ANONYMOUS_REQUESTS = 10
_QUERY = """query($owner: String!, $name: String!) { repository(owner: $owner, name: $name) { %s } }
fragment Facts on PullRequest {
  state baseRefName headRefOid mergeCommit { oid }
  commits(first: 100) { totalCount nodes { commit { oid message authoredDate author { email } } } }
}"""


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
    """Only once merged. After a rebase merge it is the last of the PR's commits."""
    commit_count: int
    commits: tuple[ListedCommit, ...] | None = None


class GitHub:
    """Upstream's repository on GitHub. A merged PR cannot change, so it is kept in `cache`."""

    def __init__(self, repo: str, cache: Path) -> None:
        self.repo = repo
        self._connection = Connection()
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
            # A failure is remembered, and raised for each PR that it leaves unknown.
            with suppress(GitHubError):
                for start in range(0, len(unknown), _BATCH):
                    self._ask_in_batch(unknown[start : start + _BATCH])

    def pull_request(self, number: int) -> PullRequest | None:
        if not self._load_cached(number):
            with self._asking(absent=(404,)):
                pull = self._client.get_repo(self.repo).get_pull(number)
                merged = pull.merged
                state: Any = "merged" if merged else pull.state
                landing = pull.merge_commit_sha if merged else None
                self._keep(
                    PullRequest(number, state, pull.base.ref, pull.head.sha, landing, pull.commits)
                )
        return self._pulls.setdefault(number, None)

    def commits_of(self, pull: PullRequest) -> Sequence[ListedCommit]:
        """The first 250 commits of a PR's own branch, oldest first."""
        if pull.commits is not None:
            return pull.commits
        with self._asking():
            remote = self._client.get_repo(self.repo).get_pull(pull.number)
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
        query = f"repo:{self.repo} is:pr is:merged merged:>={day} label:{names}"
        with self._asking():
            found = self._client.search_issues(query, sort="created", order="desc")
            return [issue.number for issue in found]

    def whole_sha(self, abbreviation: str) -> str | None:
        with self._asking(absent=(404, 422)):
            return str(self._client.get_repo(self.repo).get_commit(abbreviation).raw_data["sha"])
        return None

    def default_branch(self) -> str:
        with self._asking():
            return self._client.get_repo(self.repo).default_branch

    def _ask_in_batch(self, numbers: Sequence[int]) -> None:
        owner, name = self.repo.split("/")
        fields = " ".join(f"pr{n}: pullRequest(number: {n}) {{ ...Facts }}" for n in numbers)
        request = {"query": _QUERY % fields, "variables": {"owner": owner, "name": name}}
        with self._asking(absent=(404,)):
            # PyGithub's own GraphQL call raises if any PR is missing, and loses the others.
            requester = self._client.requester
            _, reply = requester.requestJsonAndCheck("POST", requester.graphql_url, input=request)
            found = (reply.get("data") or {}).get("repository")
            if found is None:
                raise GitHubError(f"GitHub refused a query. {advice(200, reply)}")
            for number in numbers:
                self._pulls[number] = None
                if facts := found.get(f"pr{number}"):
                    self._keep(_from_graphql(number, facts))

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

    @property
    def _client(self) -> "Github":
        return self._connection.client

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
