"""Asking GitHub's GraphQL API, which answers 200 to a rate limit and to half a query."""

import logging
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from syncer.github.connection import (
    Connection,
    GitHubError,
    as_github_errors,
    from_reply,
    is_rate_limit,
)

log = logging.getLogger(__name__)

# What one size leaves unanswered is asked again at the next.
_BATCH_SIZES = (50, 8, 1)
# After this many replies in a row that answer nothing, a size is given up.
_FRUITLESS_REPLIES = 2
_TIMEOUTS = (502, 504)

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Reply:
    """What a query gave. Where it has errors, a null in `data` may stand for anything."""

    data: Mapping[str, Any]
    errors: Sequence[Mapping[str, Any]]

    @property
    def complaint(self) -> str:
        messages = dict.fromkeys(str(error.get("message")) for error in self.errors)
        return " ".join(messages)[:500]


def send(connection: Connection, query: str, variables: Mapping[str, object]) -> Reply:
    """Make one request. A rate limit raises, as it does in the REST API."""
    # PyGithub's own GraphQL call raises at any error, and loses the rest of the reply.
    requester, request = connection.requester, {"query": query, "variables": variables}
    with as_github_errors():
        headers, body = requester.requestJsonAndCheck("POST", requester.graphql_url, input=request)
    errors = body.get("errors") or ()
    said = [(error.get("type"), error.get("message")) for error in errors]
    if is_rate_limit(200, said):
        raise from_reply(200, said, headers)
    return Reply(body.get("data") or {}, errors)


@dataclass(frozen=True)
class RepositoryField:
    """A field of a repository, whose `$value` is of this GraphQL type."""

    text: str
    value_type: str


def ask_about_each(
    connection: Connection,
    repo: str,
    field: RepositoryField,
    values: Sequence[Key],
    wait: bool = True,
) -> Iterator[tuple[Key, Any]]:
    """Yield each value that GitHub answers in full, with its answer, in few requests.

    The answer is None only for NOT_FOUND. A value that is not yielded is unknown.
    """
    waiting = dict.fromkeys(values)
    call: Callable[[Callable[[], Reply]], Reply] = connection.call if wait else lambda ask: ask()
    for size in _BATCH_SIZES:
        asked, fruitless = list(waiting), 0
        for batch in (asked[start : start + size] for start in range(0, len(asked), size)):
            answers = _ask(connection, repo, field, batch, call)
            for value, answer in answers.items():
                del waiting[value]
                yield value, answer
            fruitless = 0 if answers else fruitless + 1
            if fruitless == _FRUITLESS_REPLIES:
                break


def _ask(
    connection: Connection,
    repo: str,
    field: RepositoryField,
    batch: Sequence[Key],
    call: Callable[[Callable[[], Reply]], Reply],
) -> dict[Key, Any]:
    aliases = {f"v{index}": value for index, value in enumerate(batch)}
    declared = ", ".join(f"${alias}: {field.value_type}!" for alias in aliases)
    fields = " ".join(f"{alias}: {field.text.replace('$value', f'${alias}')}" for alias in aliases)
    query = (
        f"query($owner: String!, $name: String!, {declared}) "
        f"{{ repository(owner: $owner, name: $name) {{ {fields} }} }}"
    )
    owner, name = repo.split("/")
    try:
        reply = call(lambda: send(connection, query, {"owner": owner, "name": name, **aliases}))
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
