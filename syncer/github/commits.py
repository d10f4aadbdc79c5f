"""The fork's commits on GitHub: where they are, and their statuses."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from syncer.github.connection import RepositoryClient, RepositoryField

DESCRIPTION_LENGTH = 140

_LATEST = RepositoryField(
    """object(oid: $value) {
  ... on Commit { status { contexts { context state description targetUrl createdAt } } }
}""",
    "GitObjectID",
)


@dataclass(frozen=True)
class CommitStatus:
    """One status of a commit."""

    context: str
    state: str
    description: str
    url: str | None
    created: float = 0


class Commits(RepositoryClient):
    """Reads a repository's commits, and reads and posts their statuses."""

    def has(self, commit: str) -> bool:
        return bool(self._connection.find(lambda: self._remote.get_git_commit(commit).tree))

    def open_pull_at(self, commit: str) -> int | None:
        # GitHub's list of a commit's PRs is indexed late, so the open ones are read instead.
        pulls = self._connection.call(lambda: list(self._remote.get_pulls(state="open")))
        return min((pull.number for pull in pulls if pull.head.sha == commit), default=None)

    def branches_at(self, commit: str) -> list[str]:
        found = self._connection.find(
            lambda: self._remote.get_commit(commit).get_branches_where_head()
        )
        return [branch.name for branch in found or ()]

    def statuses(self, commit: str) -> list[CommitStatus]:
        """Every status that the commit has ever had, oldest first."""
        found = self._connection.find(lambda: list(self._remote.get_commit(commit).get_statuses()))
        return [
            CommitStatus(
                s.context, s.state, s.description or "", s.target_url, s.created_at.timestamp()
            )
            for s in sorted(found or (), key=lambda status: status.id)
        ]

    def latest_statuses(self, commits: Sequence[str]) -> dict[str, list[CommitStatus]]:
        """Ask for many commits' newest statuses. A commit that gets no answer is left out."""
        return {
            commit: [
                CommitStatus(
                    status["context"],
                    status["state"].lower(),
                    status["description"] or "",
                    status["targetUrl"],
                    datetime.fromisoformat(status["createdAt"]).timestamp(),
                )
                for status in (answer["status"] or {}).get("contexts", ())
            ]
            for commit, answer in self._ask_about_each(_LATEST, commits)
            if answer
        }

    def post(self, commit: str, status: CommitStatus) -> None:
        from github.GithubObject import NotSet

        self._connection.call(
            lambda: self._remote.get_commit(commit).create_status(
                status.state, status.url or NotSet, status.description, status.context
            )
        )
