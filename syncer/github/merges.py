"""Merging the fork's pull requests: what its settings and rules allow, and its merge queue."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, get_args
from urllib.parse import quote

from syncer.github.connection import Connection, GitHubError
from syncer.github.graphql import RepositoryField, ask_about_each, send

if TYPE_CHECKING:
    from github.Rule import Rule

MergeMethod = Literal["merge", "rebase", "squash"]

_QUEUE = RepositoryField(
    """pullRequest(number: $value) {
  id isInMergeQueue mergeQueue { configuration { mergeMethod } }
}""",
    "Int",
)
_ENQUEUE = """mutation($id: ID!, $head: GitObjectID!) {
  enqueuePullRequest(input: {pullRequestId: $id, expectedHeadOid: $head}) { mergeQueueEntry { id } }
}"""


@dataclass(frozen=True)
class MergeQueue:
    """The merge queue that a PR must go through."""

    pull_id: str
    method: str | None
    """`merge`, `rebase` or `squash`. None if GitHub does not show it."""
    has_pull: bool


class Merges:
    """Merges the fork's PRs, or adds them to its merge queue."""

    def __init__(self, connection: Connection, repo: str) -> None:
        self._connection, self._repo = connection, repo

    def forbidden(self, branch: str) -> dict[MergeMethod, str]:
        """The methods that a setting or a ruleset forbids on a branch, each with what does.

        Classic branch protection shows only to administrators, so a merge may still be refused.
        """
        remote = self._connection.repository(self._repo)
        settings: dict[MergeMethod, bool | None] = self._connection.call(
            lambda: {
                "merge": remote.allow_merge_commit,
                "rebase": remote.allow_rebase_merge,
                "squash": remote.allow_squash_merge,
            }
        )
        found = {m: "the repository's settings" for m, is_on in settings.items() if is_on is False}
        for rule in self._rules(branch):
            ruleset = f"ruleset {rule.ruleset_id}"
            if rule.type == "required_linear_history":
                found.setdefault("merge", f"{ruleset}, which requires a linear history")
            if allowed := (rule.parameters or {}).get("allowed_merge_methods"):
                found = {m: ruleset for m in get_args(MergeMethod) if m not in allowed} | found
        return found

    def queue_of(self, number: int) -> MergeQueue | None:
        """The PR's merge queue. None also where GitHub cannot tell, as an older server cannot."""
        answer = dict(ask_about_each(self._connection, self._repo, _QUEUE, [number])).get(number)
        if not (answer and answer["mergeQueue"]):
            return None
        method = (answer["mergeQueue"]["configuration"] or {}).get("mergeMethod")
        return MergeQueue(answer["id"], method and method.lower(), answer["isInMergeQueue"])

    def enqueue(self, queue: MergeQueue, head: str) -> None:
        """Add a PR to its queue. GitHub refuses if its head is no longer `head`."""
        variables = {"id": queue.pull_id, "head": head}
        reply = self._connection.call(lambda: send(self._connection, _ENQUEUE, variables))
        if not (reply.data.get("enqueuePullRequest") or {}).get("mergeQueueEntry"):
            is_refusal = any(e.get("type") in ("UNPROCESSABLE", "FORBIDDEN") for e in reply.errors)
            said = reply.complaint or "It does not say that the PR is in the queue."
            raise GitHubError(f"GitHub answered: {said}", 200 if is_refusal else None)

    def merge(self, number: int, head: str, method: MergeMethod, message: str) -> None:
        """Merge a PR. GitHub refuses if its head is no longer `head`. A squash gets `message`."""
        pull = self._connection.repository(self._repo).get_pull(number)
        title, _, body = message.strip().partition("\n")
        reply = self._connection.call(
            lambda: (
                pull.merge(body.strip(), title, merge_method=method, sha=head)
                if method == "squash"
                else pull.merge(merge_method=method, sha=head)
            )
        )
        if not reply.merged:
            raise GitHubError(f"GitHub does not say that PR {number} was merged. Try again.")

    def _rules(self, branch: str) -> list["Rule"]:
        from github.PaginatedList import PaginatedList
        from github.Rule import Rule

        # PyGithub's own `Branch.get_rules` sends its request to a placeholder.
        path = f"/repos/{self._repo}/rules/branches/{quote(branch, safe='')}"
        try:
            return self._connection.call(
                lambda: list(PaginatedList(Rule, self._connection.requester, path, None))
            )
        except GitHubError as error:
            # Older servers have no rulesets, and nor have private repositories on the free plan.
            if error.answer not in (403, 404) or error.retry_in is not None:
                raise
            return []
