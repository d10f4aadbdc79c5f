"""What only GitHub knows about a repository."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

from syncer.errors import ExternalError
from syncer.process import TOKEN_VARIABLES

if TYPE_CHECKING:
    from github.PullRequest import PullRequest as RemotePullRequest
    from github.Repository import Repository

# Later versions drop `merge_commit_sha`, and PyGithub would then give None in silence.
API_VERSION = "2022-11-28"
LISTED_COMMITS = 250


class GitHubError(ExternalError):
    pass


@dataclass(frozen=True)
class PullRequest:
    number: int
    state: Literal["open", "closed", "merged"]
    target: str
    head: str
    merge_commit: str | None
    """Only once merged. After a rebase merge it is the last of the PR's commits."""
    commit_count: int


class ListedCommit(NamedTuple):
    id: str
    author_email: str
    authored: int
    message: str


def token() -> str | None:
    return next(filter(None, (os.environ.get(name, "").strip() for name in TOKEN_VARIABLES)), None)


class GitHub:
    def __init__(self, repo: str) -> None:
        self.repo = repo
        self._pulls: dict[int, RemotePullRequest] = {}

    def pull_request(self, number: int) -> PullRequest | None:
        with self._asking(f"{self.repo}#{number}", absent=(404,)):
            pull = self._pulls[number] = self._repository.get_pull(number)
            merged = pull.merged
            return PullRequest(
                number,
                "merged" if merged else "open" if pull.state == "open" else "closed",
                pull.base.ref,
                pull.head.sha,
                pull.merge_commit_sha if merged else None,
                pull.commits,
            )
        return None

    def commits_of(self, pull: PullRequest) -> list[ListedCommit]:
        """The first 250 commits of a PR's own branch, oldest first."""
        with self._asking(f"the commits of {self.repo}#{pull.number}"):
            listed = [(item.sha, item.commit) for item in self._pulls[pull.number].get_commits()]
            return [
                ListedCommit(sha, c.author.email, int(c.author.date.timestamp()), c.message)
                for sha, c in listed
            ]

    def whole_sha(self, abbreviation: str) -> str | None:
        with self._asking(f"commit {abbreviation}", absent=(404, 422)):
            return str(self._repository.get_commit(abbreviation).raw_data["sha"])
        return None

    def default_branch(self) -> str:
        with self._asking(self.repo):
            return self._repository.default_branch

    @cached_property
    def _repository(self) -> "Repository":
        from github import Auth, Github  # 0.3 s, which most commands need not pay
        from urllib3 import Retry

        secret = token()
        if secret and not re.fullmatch(r"[!-~]+", secret):
            raise GitHubError("The GitHub token holds spaces or other characters that none has.")
        address = os.environ.get("GITHUB_API_URL", "").rstrip("/") or "https://api.github.com"
        if not address.startswith(("http://", "https://")):
            raise GitHubError("GITHUB_API_URL must start with https://.")
        client = Github(
            auth=Auth.Token(secret) if secret else None,
            base_url=address,
            api_version=API_VERSION,
            per_page=100,
            lazy=True,
            seconds_between_requests=None,
            # PyGithub's default would sleep through a rate limit, for up to an hour.
            retry=Retry(
                2,
                backoff_factor=0.2,
                status_forcelist=(500, 502, 503, 504),
                respect_retry_after_header=False,
            ),
        )
        return client.get_repo(self.repo)

    @contextmanager
    def _asking(self, subject: str, absent: tuple[int, ...] = ()) -> Iterator[None]:
        """Turn failures into advice. A status in `absent` just ends the block."""
        from github import GithubException

        try:
            yield
        except GithubException as error:
            if error.status not in absent:
                advice = _advice(error.status, str(error.data))
                raise GitHubError(
                    f"GitHub answered {error.status} for {subject}. {advice}"
                ) from None
        except OSError as error:  # which includes every error of `requests`
            raise GitHubError(
                f"Could not ask GitHub about {subject} ({type(error).__name__}). Try again later."
            ) from None


def _advice(status: int, body: str) -> str:
    if status == 401:
        return "It rejected the token: renew or unset GITHUB_TOKEN and GH_TOKEN."
    if status == 429 or "rate limit" in body.lower():
        more = "" if token() else ", or set GITHUB_TOKEN for a higher limit"
        return f"The rate limit is used up: try again later{more}."
    return "Check the repository's name, and that the token may read it."
