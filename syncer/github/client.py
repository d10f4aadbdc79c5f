"""What only GitHub knows about a repository, in as few requests as it allows."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from syncer.errors import ExternalError
from syncer.files import write_atomically
from syncer.process import GITHUB_TOKENS

if TYPE_CHECKING:
    from github import Github

# Later versions drop `merge_commit_sha`, and PyGithub would then give None in silence.
API_VERSION = "2022-11-28"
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


class GitHubError(ExternalError):
    pass


class ListedCommit(NamedTuple):
    id: str
    author_email: str
    authored: int
    message: str


@dataclass(frozen=True)
class PullRequest:
    number: int
    state: Literal["open", "closed", "merged"]
    target: str
    head: str
    merge_commit: str | None
    """Only once merged. After a rebase merge it is the last of the PR's commits."""
    commit_count: int
    commits: tuple[ListedCommit, ...] | None = None


def token() -> str | None:
    return next(filter(None, (os.environ.get(name, "").strip() for name in GITHUB_TOKENS)), None)


class GitHub:
    """A merged PR cannot change, so it is kept in `cache` and never asked about again."""

    def __init__(self, repo: str, cache: Path) -> None:
        self.repo = repo
        self._address = os.environ.get("GITHUB_API_URL", "").rstrip("/") or "https://api.github.com"
        site = hashlib.sha256(os.fsencode(self._address)).hexdigest()[:12]
        self._cache = cache / "github" / site / repo.lower()
        self._pulls: dict[int, PullRequest | None] = {}
        self._failure: GitHubError | None = None
        self._allowance: int | None = None

    def expect(self, numbers: Iterable[int], ration: bool) -> None:
        """Ask about many PRs at once. With `ration`, requests that cannot be batched are capped."""
        unknown = [number for number in dict.fromkeys(numbers) if not self._recall(number)]
        if not token():
            self._allowance = _ANONYMOUS_REQUESTS if ration else None
        elif len(unknown) > 1:
            # A failure is remembered, and raised for each PR that it leaves unknown.
            with suppress(GitHubError):
                for start in range(0, len(unknown), _BATCH):
                    self._ask_in_batch(unknown[start : start + _BATCH])

    def pull_request(self, number: int) -> PullRequest | None:
        if not self._recall(number):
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
                self._failure = GitHubError(f"GitHub refused a query. {_advice(200, str(reply))}")
                raise self._failure
            for number in numbers:
                self._pulls[number] = None
                if facts := found.get(f"pr{number}"):
                    self._keep(_from_graphql(number, facts))

    def _recall(self, number: int) -> bool:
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

    @cached_property
    def _client(self) -> "Github":
        from github import Auth, Github  # 0.3 s, which most commands need not pay
        from urllib3 import Retry

        secret = token()
        if secret and not re.fullmatch(r"[!-~]+", secret):
            raise GitHubError("The GitHub token holds spaces or other characters that none has.")
        if not self._address.startswith(("http://", "https://")):
            raise GitHubError("GITHUB_API_URL must start with https://.")
        return Github(
            auth=Auth.Token(secret) if secret else None,
            base_url=self._address,
            api_version=API_VERSION,
            per_page=100,
            lazy=True,
            seconds_between_requests=None,
            seconds_between_writes=None,
            # PyGithub's default would sleep through a rate limit, for up to an hour.
            retry=Retry(
                2,
                backoff_factor=0.2,
                status_forcelist=(500, 502, 503, 504),
                respect_retry_after_header=False,
            ),
        )

    @contextmanager
    def _asking(self, absent: tuple[int, ...] = ()) -> Iterator[None]:
        """Turn a failure into advice, and ask no more. A status in `absent` just ends the block."""
        from github import GithubException

        if self._allowance == 0:
            raise GitHubError("Set GITHUB_TOKEN, so that many PRs can be asked about at once.")
        if self._failure:
            raise self._failure
        if self._allowance:
            self._allowance -= 1
        try:
            yield
        except GithubException as error:
            if error.status not in absent:
                advice = _advice(error.status, str(error.data))
                self._failure = GitHubError(f"GitHub answered {error.status}. {advice}")
        except OSError as error:  # which includes every error of `requests`
            cause = type(error).__name__
            self._failure = GitHubError(f"Could not ask GitHub ({cause}). Try again later.")
        if self._failure:
            raise self._failure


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


def _advice(status: int, body: str) -> str:
    if status == 401:
        return "It rejected the token: renew or unset GITHUB_TOKEN and GH_TOKEN."
    if status == 429 or "rate limit" in body.lower():
        more = "" if token() else ", or set GITHUB_TOKEN for a higher limit"
        return f"The rate limit is used up: try again later{more}."
    if status >= 500:
        return "Try again later."
    return "Check the repository's name, and that the token may read it."
