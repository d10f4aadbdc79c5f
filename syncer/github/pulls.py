"""The fork's own pull requests."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from syncer.github.connection import Connection, GitHubError
from syncer.github.graphql import RepositoryField, ask_about_each

if TYPE_CHECKING:
    from github.PullRequest import PullRequest
    from github.Repository import Repository

BODY_LENGTH, TITLE_LENGTH = 65_536, 256

_MEMBERS = ("OWNER", "MEMBER", "COLLABORATOR")
_ENDED = RepositoryField(
    """pullRequests(headRefName: $value, states: [CLOSED, MERGED], last: 20) {
  nodes { number state body headRefOid isCrossRepository }
}""",
    "String",
)


@dataclass(frozen=True)
class Pull:
    """A PR of the fork."""

    number: int
    url: str
    state: Literal["open", "closed", "merged"]
    title: str
    body: str
    source: str
    """`owner:branch`."""
    head: str
    target: str
    is_draft: bool
    labels: frozenset[str]
    is_by_member: bool


@dataclass(frozen=True)
class EndedPull:
    """A PR of the fork that was closed or merged."""

    number: int
    is_merged: bool
    body: str
    head: str


class Pulls:
    """Reads, opens and edits the fork's PRs."""

    def __init__(self, connection: Connection, repo: str) -> None:
        self._connection, self._repo = connection, repo

    def source(self, branch: str, repo: str | None = None) -> str:
        return f"{(repo or self._repo).partition('/')[0].lower()}:{branch}"

    def get(self, number: int) -> Pull | None:
        return self._connection.find(lambda: _pull(self._remote.get_pull(number)))

    def all_open(self) -> list[Pull]:
        return self._connection.call(lambda: list(map(_pull, self._remote.get_pulls(state="open"))))

    def open_from(self, source: str) -> Pull | None:
        def search() -> Pull | None:
            return next(map(_pull, self._remote.get_pulls(state="open", head=source)), None)

        return self._connection.call(search)

    def ended(self, branches: Sequence[str]) -> dict[str, list[EndedPull]]:
        """The last closed and merged PRs from each of the fork's own branches."""
        answers = dict(ask_about_each(self._connection, self._repo, _ENDED, branches))
        if unknown := [branch for branch in branches if not answers.get(branch)]:
            raise GitHubError(
                f"GitHub did not say whether a PR from {unknown[0]} was closed. Try again later."
            )
        return {
            branch: [
                EndedPull(
                    node["number"], node["state"] == "MERGED", node["body"], node["headRefOid"]
                )
                for node in answer["nodes"]
                if not node["isCrossRepository"]
            ]
            for branch, answer in answers.items()
        }

    def create(self, source: str, target: str, title: str, body: str, draft: bool) -> Pull:
        def send() -> Pull:
            return _pull(
                self._remote.create_pull(target, source, title=title, body=body, draft=draft)
            )

        try:
            return self._connection.call(send)
        except GitHubError as error:
            # After a 5xx it may exist all the same, and a 422 may mean that it did already.
            if (not error.is_refusal or error.answer == 422) and (made := self.open_from(source)):
                return made
            if error.answer == 403:
                raise GitHubError(
                    f"{error} For GITHUB_TOKEN, the repository's Actions settings must also allow "
                    "it to create pull requests.",
                    error.answer,
                ) from None
            raise

    def edit(self, number: int, title: str, body: str) -> None:
        self._connection.call(lambda: self._remote.get_pull(number).edit(title=title, body=body))

    @property
    def _remote(self) -> "Repository":
        return self._connection.repository(self._repo)


def _pull(pull: "PullRequest") -> Pull:
    """Convert PyGithub's PR, by the fields that a listing has: any other costs a request."""
    owner = (pull.head.label or "").partition(":")[0].lower()
    return Pull(
        pull.number,
        pull.html_url,
        "open" if pull.state == "open" else "merged" if pull.merged_at else "closed",
        pull.title,
        pull.body or "",
        f"{owner}:{pull.head.ref}",
        pull.head.sha,
        pull.base.ref,
        bool(pull.draft),
        frozenset(label.name for label in pull.labels),
        pull.author_association in _MEMBERS,
    )
