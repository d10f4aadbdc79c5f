"""Reaching GitHub through PyGithub, and turning its failures into advice."""

import logging
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from syncer.errors import ServerError
from syncer.process import GITHUB_TOKENS

if TYPE_CHECKING:
    from github import Github

log = logging.getLogger(__name__)

# Later versions drop `merge_commit_sha`, and PyGithub would then give None in silence.
API_VERSION = "2022-11-28"

_BATCH = 50
_LONGEST_WAIT = 3700
_RATE_LIMIT_TRIES = 4

T = TypeVar("T")


class GitHubError(ServerError):
    """A request to GitHub failed."""

    retry_in: float | None = None
    """Seconds to wait, when the cause is a rate limit."""


def token() -> str | None:
    return next(filter(None, (os.environ.get(name, "").strip() for name in GITHUB_TOKENS)), None)


class Connection:
    """A client of GitHub's API, which waits out rate limits."""

    def __init__(self, sleep: Callable[[float], object] = time.sleep) -> None:
        self.address = os.environ.get("GITHUB_API_URL", "").rstrip("/") or "https://api.github.com"
        self._sleep = sleep

    @cached_property
    def client(self) -> "Github":
        from github import Auth, Github  # 0.3 s, which most commands need not pay
        from urllib3 import Retry

        secret = token()
        if secret and not re.fullmatch(r"[!-~]+", secret):
            raise GitHubError("The GitHub token holds spaces or other characters that none has.")
        if not self.address.startswith(("http://", "https://")):
            raise GitHubError("GITHUB_API_URL must start with https://.")
        return Github(
            auth=Auth.Token(secret) if secret else None,
            base_url=self.address,
            api_version=API_VERSION,
            per_page=100,
            lazy=True,
            seconds_between_requests=None,
            seconds_between_writes=None,
            # PyGithub's default would send a POST again, and sleep through a rate limit unseen.
            retry=Retry(
                2,
                backoff_factor=0.2,
                status_forcelist=(500, 502, 503, 504),
                respect_retry_after_header=False,
            ),
        )

    def call(self, request: Callable[[], T]) -> T:
        """Make a request, waiting out a rate limit. A limited request has had no effect."""

        def attempt() -> T:
            with as_github_errors():
                return request()

        return retry_rate_limit(attempt, self._sleep)

    def ask_about_each(self, repo: str, field: str, kind: str, values: Sequence[str]) -> list[Any]:
        """One GraphQL field of a repository, with each value for its `$value`, in few requests."""
        answers: list[Any] = []
        for start in range(0, len(values), _BATCH):
            batch = {
                f"v{index}": value for index, value in enumerate(values[start : start + _BATCH])
            }
            declared = ", ".join(f"${name}: {kind}!" for name in batch)
            fields = " ".join(f"{name}: {field.replace('$value', f'${name}')}" for name in batch)
            query = (
                f"query($owner: String!, $name: String!, {declared}) "
                f"{{ repository(owner: $owner, name: $name) {{ {fields} }} }}"
            )
            owner, name = repo.split("/")
            found = self._query(query, {"owner": owner, "name": name, **batch})
            answers += (found[name] for name in batch)
        return answers

    def _query(self, query: str, variables: Mapping[str, str]) -> Any:
        requester, request = self.client.requester, {"query": query, "variables": variables}
        _, reply = self.call(
            lambda: requester.requestJsonAndCheck("POST", requester.graphql_url, input=request)
        )
        if reply.get("errors") or not reply["data"]["repository"]:
            raise GitHubError(f"GitHub refused a query. {advice(200, reply)}")
        return reply["data"]["repository"]

    def find(self, request: Callable[[], T]) -> T | None:
        """As `call`, for something that may not exist."""
        try:
            return self.call(request)
        except GitHubError as error:
            if error.answer in (404, 410, 422):
                return None
            raise


def retry_rate_limit(attempt: Callable[[], T], sleep: Callable[[float], object] = time.sleep) -> T:
    """Call `attempt`, and again after a rate limit if there is a token and the wait is short."""
    for _ in range(_RATE_LIMIT_TRIES - 1):
        try:
            return attempt()
        except GitHubError as error:
            if error.retry_in is None or error.retry_in > _LONGEST_WAIT or not token():
                raise
            log.info("GitHub's rate limit is reached: waiting %d s", error.retry_in)
            sleep(error.retry_in)
    return attempt()


@contextmanager
def as_github_errors() -> Iterator[None]:
    """Turn the block's failures in PyGithub and `requests` into GitHubError."""
    from github import GithubException

    try:
        yield
    except GithubException as raised:
        status, body = raised.status, raised.data
        error = GitHubError(f"GitHub answered {status}. {advice(status, body)}", status)
        if _is_rate_limit(status, body):
            error.retry_in = _wait(raised.headers or {})
        raise error from None
    except OSError as raised:  # which includes every error of `requests`
        cause = type(raised).__name__
        raise GitHubError(f"Could not ask GitHub ({cause}). Try again later.") from None


def advice(status: int, body: object) -> str:
    """What to do about one of GitHub's error replies."""
    if status == 401:
        return "It rejected the token: renew or unset GITHUB_TOKEN and GH_TOKEN."
    if _is_rate_limit(status, body):
        more = "" if token() else ", or set GITHUB_TOKEN for a higher limit"
        return f"The rate limit is used up: try again later{more}."
    if status >= 500:
        return "Try again later."
    if status in (405, 409, 422) and isinstance(body, dict):
        details = [e.get("message") if isinstance(e, dict) else e for e in body.get("errors", ())]
        return ": ".join(str(text) for text in (body.get("message"), *details) if text)[:500]
    return "Check the repository's name, and that the token has the permissions for it."


def _is_rate_limit(status: int, body: object) -> bool:
    return status == 429 or "rate limit" in str(body).lower()


def _wait(headers: Mapping[str, str]) -> float:
    if (seconds := headers.get("retry-after", "")).isdigit():
        return int(seconds)
    reset = headers.get("x-ratelimit-reset", "")
    if headers.get("x-ratelimit-remaining") == "0" and reset.isdigit():
        return max(0, int(reset) - time.time()) + 1
    return 60
