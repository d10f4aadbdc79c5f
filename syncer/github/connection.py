"""Reaching GitHub through PyGithub, and waiting out its rate limits."""

import logging
import re
import time
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from syncer.github.errors import GitHubError as GitHubError
from syncer.github.errors import as_github_errors
from syncer.github.token import api_address
from syncer.github.token import token as token
from syncer.progress import stage

if TYPE_CHECKING:
    from github.Repository import Repository
    from github.Requester import Requester

log = logging.getLogger(__name__)

# Later versions drop `merge_commit_sha`, and PyGithub would then give None in silence.
API_VERSION = "2022-11-28"

_LONGEST_WAIT = 3700
_RATE_LIMIT_TRIES = 4

T = TypeVar("T")


class Connection:
    """A client of GitHub's API, which waits out rate limits."""

    def __init__(self, sleep: Callable[[float], object] = time.sleep) -> None:
        self.address = api_address()
        self._sleep = sleep

    @cached_property
    def requester(self) -> "Requester":
        from github import Auth, Consts  # 0.3 s, which most commands need not pay
        from urllib3 import Retry

        from syncer.github.requester import StrictRequester

        secret = token()
        if secret and not re.fullmatch(r"[!-~]+", secret):
            raise GitHubError("The GitHub token holds spaces or other characters that none has.")
        if not self.address.startswith(("http://", "https://")):
            raise GitHubError("GITHUB_API_URL must start with https://.")
        return StrictRequester(
            auth=Auth.Token(secret) if secret else None,
            base_url=self.address,
            timeout=Consts.DEFAULT_TIMEOUT,
            user_agent=Consts.DEFAULT_USER_AGENT,
            per_page=100,
            verify=True,
            # PyGithub's default would send a POST again, and sleep through a rate limit unseen.
            retry=Retry(
                2,
                backoff_factor=0.2,
                status_forcelist=(500, 502, 503, 504),
                respect_retry_after_header=False,
            ),
            pool_size=None,
            lazy=True,
            api_version=API_VERSION,
        )

    def repository(self, repo: str) -> "Repository":
        """PyGithub's object for `owner/name`. Making it costs no request."""
        from github.Repository import Repository

        return Repository(self.requester, url=f"/repos/{repo}")

    def full_name(self, repo: str) -> str:
        """Ask what a repository is called now, after any rename or transfer."""
        # PyGithub's own `full_name` is read from the URL that it was given.
        return str(self.repository(repo).raw_data["full_name"])

    def call(self, request: Callable[[], T]) -> T:
        """Make a request, waiting out a rate limit. A limited request has had no effect."""

        def attempt() -> T:
            with as_github_errors():
                return request()

        return retry_rate_limit(attempt, self._sleep)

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
            with stage("Waiting for GitHub's rate limit"):
                sleep(error.retry_in)
    return attempt()
