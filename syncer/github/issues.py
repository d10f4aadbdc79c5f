"""The fork's issues, and the labels and comments that its pull requests share with them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from syncer.github.connection import Connection, GitHubError

if TYPE_CHECKING:
    from github.Issue import Issue as RemoteIssue


@dataclass(frozen=True)
class Issue:
    """An issue of the fork."""

    number: int
    url: str
    is_open: bool
    body: str


class Issues:
    """Reads and writes the fork's issues, labels and comments."""

    def __init__(self, connection: Connection, repo: str) -> None:
        self._connection, self._repo = connection, repo

    def labelled(self, label: str) -> list[Issue]:
        """The issues with a label, open or closed, without pull requests."""
        remote = self._connection.repository(self._repo)
        found = self._connection.find(lambda: list(remote.get_issues(state="all", labels=[label])))
        return [_issue(item) for item in found or () if "/pull/" not in item.html_url]

    def create(self, title: str, body: str, label: str) -> Issue:
        remote = self._connection.repository(self._repo)
        made = self._connection.call(lambda: remote.create_issue(title, body, labels=[label]))
        # GitHub drops labels in silence without push access, and the label is how it is found.
        if label.lower() not in (given.name.lower() for given in made.labels):
            raise GitHubError(
                f"Issue {made.number} was opened without its label. Label it {label}, and give "
                "the token push access."
            )
        return _issue(made)

    def reword(self, number: int, title: str, body: str) -> None:
        self._connection.call(lambda: self._issue(number).edit(title, body, state="open"))

    def close(self, number: int) -> None:
        self._connection.call(lambda: self._issue(number).edit(state="closed"))

    def add_label(self, number: int, label: str) -> None:
        self._connection.call(lambda: self._issue(number).add_to_labels(label))

    def remove_label(self, number: int, label: str) -> None:
        self._connection.find(lambda: self._issue(number).remove_from_labels(label))

    def comments(self, number: int) -> dict[int, str]:
        return self._connection.call(
            lambda: {c.id: c.body for c in self._issue(number).get_comments()}
        )

    def comment(self, number: int, body: str) -> None:
        self._connection.call(lambda: self._issue(number).create_comment(body))

    def delete_comment(self, number: int, comment: int) -> None:
        self._connection.find(lambda: self._issue(number).get_comment(comment).delete())

    def _issue(self, number: int) -> "RemoteIssue":
        return self._connection.repository(self._repo).get_issue(number)


def _issue(issue: "RemoteIssue") -> Issue:
    return Issue(issue.number, issue.html_url, issue.state == "open", issue.body or "")
