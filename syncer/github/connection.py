"""Reaching GitHub's REST and GraphQL APIs through PyGithub: the token, failures and rate limits."""

import json
import logging
import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit

from syncer.credentials import GITHUB_TOKENS
from syncer.errors import ServerError
from syncer.progress import stage

if TYPE_CHECKING:
    from github.Repository import Repository
    from github.Requester import Requester

log = logging.getLogger(__name__)


_GH_SECONDS = 10


def api_address() -> str:
    return os.environ.get("GITHUB_API_URL", "").rstrip("/") or "https://api.github.com"


def token() -> str | None:
    """The token for the API's server. A variable that is set but empty means "use none"."""
    given = [os.environ[name].strip() for name in GITHUB_TOKENS if name in os.environ]
    if given:
        return next(filter(None, given), None)
    gh = shutil.which("gh")
    return _login_token(gh, api_address()) if gh else None


@cache
def _login_token(gh: str, address: str) -> str | None:
    try:
        # Naming the host keeps github.com's token from going to another server.
        host = urlsplit(address).netloc.removeprefix("api.")
        if not host:
            return None
        asked = subprocess.run(
            [gh, "auth", "token", f"--hostname={host}"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GH_SECONDS,
            check=True,
        )
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
    return asked.stdout.decode(errors="replace").strip() or None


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
    """Return the error that one of GitHub's replies stands for."""
    error = GitHubError(f"GitHub answered {status}. {_advice(status, body)}", status)
    if is_rate_limit(status, body):
        error.retry_in = _wait(headers)
    return error


def _advice(status: int, body: object) -> str:
    """Say what to do about one of GitHub's error replies."""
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


# PyGithub gives None in silence for a field that this version has dropped, such as a PR's
# `merge_commit_sha`. The tests' stand-in checks its replies against this version's schemas.
API_VERSION = "2026-03-10"

_LONGEST_WAIT = 3700
_RATE_LIMIT_TRIES = 4

T = TypeVar("T")


@dataclass(frozen=True)
class Reply:
    """What a GraphQL query gave. Where it has errors, a null in `data` may stand for anything."""

    data: Mapping[str, Any]
    errors: Sequence[Mapping[str, Any]]

    @property
    def complaint(self) -> str:
        messages = dict.fromkeys(str(error.get("message")) for error in self.errors)
        return " ".join(messages)[:500]


class Connection:
    """A client of GitHub's API. It waits out rate limits, unless `sleep` is None."""

    def __init__(self, sleep: Callable[[float], object] | None = time.sleep) -> None:
        self.address = api_address()
        self._sleep = sleep

    @cached_property
    def requester(self) -> "Requester":
        from github import Auth, Consts  # 0.3 s, which most commands need not pay
        from urllib3 import Retry

        secret = token()
        if secret and not re.fullmatch(r"[!-~]+", secret):
            raise GitHubError("The GitHub token holds spaces or other characters that none has.")
        if not self.address.startswith(("http://", "https://")):
            raise GitHubError("GITHUB_API_URL must start with https://.")
        return _strict_requester()(
            auth=Auth.Token(secret) if secret else None,
            base_url=self.address,
            timeout=Consts.DEFAULT_TIMEOUT,
            user_agent=Consts.DEFAULT_USER_AGENT,
            per_page=100,
            verify=True,
            # Only reads are repeated, since a write that is answered with 502 may have been made.
            # PyGithub's default would also sleep through a rate limit unseen.
            retry=Retry(
                2,
                allowed_methods=("GET",),
                backoff_factor=0.2,
                status_forcelist=(500, 502, 503, 504),
                respect_retry_after_header=False,
            ),
            pool_size=None,
            lazy=True,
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

        return retry_rate_limit(attempt, self._sleep) if self._sleep else attempt()

    def find(self, request: Callable[[], T]) -> T | None:
        """Make a request for something that may not exist, and return None if it does not."""
        try:
            return self.call(request)
        except GitHubError as error:
            if error.answer in (404, 410, 422):
                return None
            raise

    def find_if_allowed(self, request: Callable[[], T]) -> T | None:
        """Make a request, and return None if the server or the token does not offer the answer."""
        try:
            return self.find(request)
        except GitHubError as error:
            if error.answer == 403 and error.retry_in is None:
                return None
            raise

    def graphql(self, query: str, variables: Mapping[str, object]) -> Reply:
        """Send one GraphQL query. A rate limit is treated as it is in the REST API."""
        requester, request = self.requester, {"query": query, "variables": variables}

        def send() -> Reply:
            # PyGithub's own GraphQL call raises at any error, and loses the rest of the reply.
            headers, body = requester.requestJsonAndCheck(
                "POST", requester.graphql_url, input=request
            )
            errors = body.get("errors") or ()
            said = [(error.get("type"), error.get("message")) for error in errors]
            if is_rate_limit(200, said):
                raise from_reply(200, said, headers)
            return Reply(body.get("data") or {}, errors)

        return self.call(send)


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


_MOST_REDIRECTS = 3
_MOVED = "GitHub redirected a request to where it cannot be followed. Check GITHUB_API_URL."


def _strict_requester() -> "type[Requester]":
    """A requester class that is strict about which replies mean success.

    PyGithub takes every status below 400 for success. That includes the 307 with which a renamed
    repository answers a write, and a proxy's page of HTML. The class is made in a function because
    its base class is slow to import.
    """
    from github.Requester import Requester

    class StrictRequester(Requester):
        """Repeats a redirected request, and raises unless the reply is GitHub's answer to it."""

        _knows_our_version = True

        def _send(
            self,
            verb: str,
            url: str,
            parameters: dict[str, Any] | None = None,
            headers: dict[str, Any] | None = None,
            *arguments: Any,
            **options: Any,
        ) -> tuple[int, dict[str, Any], str]:
            """Send one request, naming the API's version unless the server is too old for it."""
            send = partial(super().requestJson, verb, url, parameters)
            if self._knows_our_version:
                named = {**(headers or {}), "X-GitHub-Api-Version": API_VERSION}
                status, _, text = reply = send(named, *arguments, **options)
                if status != 400 or "version" not in text.lower():
                    return reply
                self._knows_our_version = False
            return send(headers, *arguments, **options)

        def requestJson(
            self, verb: str, url: str, *arguments: Any, **options: Any
        ) -> tuple[int, dict[str, Any], str]:
            for _ in range(_MOST_REDIRECTS):
                try:
                    status, headers, text = self._send(verb, url, *arguments, **options)
                except RuntimeError:  # PyGithub's refusal of a 301 to another host, or to itself
                    raise GitHubError(_MOVED, 301) from None
                location = headers.get("location", "")
                # The token goes with the request, so it must stay on this server.
                is_same_server = urlsplit(location)[:2] == urlsplit(self.base_url)[:2]
                if status not in (307, 308) or not is_same_server:
                    break
                url = location
            if status >= 400:
                return status, headers, text if _is_json(text, dict) else "{}"
            is_download = verb == "GET" and status == 302 and url.endswith("/zip")
            if status >= 300 and not is_download:
                raise GitHubError(_MOVED, status)
            if not (is_download or status == 204 or (status != 202 and _is_json(text, dict, list))):
                raise GitHubError(
                    f"GitHub's reply ({status}) does not say that the request was carried out. "
                    "Check GITHUB_API_URL and any proxy, and try again."
                )
            return status, headers, text

    return StrictRequester


def _is_json(text: str, *kinds: type) -> bool:
    try:
        return isinstance(json.loads(text), kinds)
    except ValueError:
        return False


# What one size leaves unanswered is asked again at the next.
_BATCH_SIZES = (50, 8, 1)
# After this many replies in a row that answer nothing, a size is given up.
_FRUITLESS_REPLIES = 2
_TIMEOUTS = (502, 504)

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class RepositoryField:
    """A field of a repository, whose `$value` is of this GraphQL type."""

    text: str
    value_type: str


class RepositoryClient:
    """The base of the classes that make requests about one repository."""

    def __init__(self, connection: Connection, repo: str) -> None:
        self._connection, self.repo = connection, repo

    @property
    def _remote(self) -> "Repository":
        return self._connection.repository(self.repo)

    def _ask_about_each(
        self, field: RepositoryField, values: Sequence[Key]
    ) -> Iterator[tuple[Key, Any]]:
        """Yield each value that GitHub answers in full, with its answer, in few requests.

        The answer is None only for NOT_FOUND. A value that is not yielded is unknown.
        """
        waiting = dict.fromkeys(values)
        for size in _BATCH_SIZES:
            asked, fruitless = list(waiting), 0
            for batch in (asked[start : start + size] for start in range(0, len(asked), size)):
                answers = _ask(self._connection, self.repo, field, batch)
                for value, answer in answers.items():
                    del waiting[value]
                    yield value, answer
                fruitless = 0 if answers else fruitless + 1
                if fruitless == _FRUITLESS_REPLIES:
                    break


def _ask(
    connection: Connection, repo: str, field: RepositoryField, batch: Sequence[Key]
) -> dict[Key, Any]:
    """Ask for a field with each of these values in one query, and return the whole answers."""
    aliases = {f"v{index}": value for index, value in enumerate(batch)}
    declared = ", ".join(f"${alias}: {field.value_type}!" for alias in aliases)
    fields = " ".join(f"{alias}: {field.text.replace('$value', f'${alias}')}" for alias in aliases)
    query = (
        f"query($owner: String!, $name: String!, {declared}) "
        f"{{ repository(owner: $owner, name: $name) {{ {fields} }} }}"
    )
    owner, name = repo.split("/")
    try:
        reply = connection.graphql(query, {"owner": owner, "name": name, **aliases})
    except GitHubError as error:
        if error.answer not in _TIMEOUTS:
            raise
        return {}
    if reply.errors:
        log.debug("GitHub's reply has errors: %s", reply.complaint)
    found = reply.data.get("repository") or {}
    answers = {alias: found[alias] for alias in aliases if _is_whole(found.get(alias))}
    absent = set()
    for problem in reply.errors:
        path, is_absent = list(problem.get("path") or ()), problem.get("type") == "NOT_FOUND"
        if is_absent and len(path) == 1:
            raise GitHubError(
                f"GitHub has no repository {repo}. Check its name, and that the token may read it."
            )
        if len(path) < 2:
            # It does not say which answers it cut short.
            return {}
        answers.pop(path[1], None)
        if is_absent and len(path) == 2:
            absent.add(path[1])
    return {
        value: answers.get(alias)
        for alias, value in aliases.items()
        if alias in answers or alias in absent
    }


def _is_whole(answer: object) -> bool:
    """Whether this is an answer, with no null among the nodes of any connection in it."""
    if isinstance(answer, list):
        return all(map(_is_whole, answer))
    if isinstance(answer, dict):
        return all(_is_whole(v) for key, v in answer.items() if v is not None or key == "nodes")
    return answer is not None
