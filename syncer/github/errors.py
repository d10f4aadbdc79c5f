"""GitHub's failures, and what to do about each."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from syncer.errors import ServerError
from syncer.github.token import token


class GitHubError(ServerError):
    """A request to GitHub failed."""

    retry_in: float | None = None
    """Seconds to wait, when the cause is a rate limit."""


@contextmanager
def as_github_errors() -> Iterator[None]:
    """Turn the block's failures in PyGithub and `requests` into GitHubError."""
    from github import GithubException

    try:
        yield
    except GithubException as raised:
        raise from_reply(raised.status, raised.data, raised.headers or {}) from None
    except OSError as raised:  # which includes every error of `requests`
        cause = type(raised).__name__
        raise GitHubError(f"Could not ask GitHub ({cause}). Try again later.") from None


def from_reply(status: int, body: object, headers: Mapping[str, str]) -> GitHubError:
    """The error that one of GitHub's replies stands for."""
    error = GitHubError(f"GitHub answered {status}. {_advice(status, body)}", status)
    if is_rate_limit(status, body):
        error.retry_in = _wait(headers)
    return error


def _advice(status: int, body: object) -> str:
    """What to do about one of GitHub's error replies."""
    if status == 401:
        return "It rejected the token: renew GITHUB_TOKEN or GH_TOKEN, or run `gh auth login`."
    if is_rate_limit(status, body):
        more = "" if token() else ", or set GITHUB_TOKEN for a higher limit"
        return f"The rate limit is used up: try again later{more}."
    if status >= 500:
        return "Try again later."
    if status in (405, 409, 422) and isinstance(body, dict):
        details = [e.get("message") if isinstance(e, dict) else e for e in body.get("errors", ())]
        said = ": ".join(str(text) for text in (body.get("message"), *details) if text)
        return re.sub(r"(?<=\w)\n\n", ": ", said.strip()).replace("\n", " ")[:500]
    return "Check the repository's name, and that the token has the permissions for it."


def is_rate_limit(status: int, body: object) -> bool:
    # Any other refusal may quote a name, such as that of a branch "rate-limit".
    says_so = status in (200, 403) and re.search("rate.limit", str(body), re.IGNORECASE)
    return status == 429 or bool(says_so)


def _wait(headers: Mapping[str, str]) -> float:
    if (seconds := headers.get("retry-after", "")).isdigit():
        return int(seconds)
    reset = headers.get("x-ratelimit-reset", "")
    if headers.get("x-ratelimit-remaining") == "0" and reset.isdigit():
        return max(0, int(reset) - time.time()) + 1
    return 60
