"""The fork's own pull requests and issues: opening, labelling and merging them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal, get_args
from urllib.parse import quote

from syncer.github.connection import Connection, GitHubError, RepositoryClient, RepositoryField

if TYPE_CHECKING:
    from github.Issue import Issue as RemoteIssue
    from github.PullRequest import PullRequest
    from github.Rule import Rule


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
    """The PR's branch, as `owner:branch`."""
    head: str
    target: str
    is_draft: bool
    labels: frozenset[str]
    author: str
    is_by_member: bool
    """Whether GitHub shows its author as a member. GITHUB_TOKEN cannot see private members."""


@dataclass(frozen=True)
class EndedPull:
    """A PR of the fork that was closed or merged."""

    number: int
    is_merged: bool
    body: str
    head: str


class Pulls(RepositoryClient):
    """Reads, opens and edits the fork's PRs."""

    def __init__(self, connection: Connection, repo: str) -> None:
        super().__init__(connection, repo)
        self._may_push: dict[str, bool] = {}

    def source(self, branch: str, repo: str | None = None) -> str:
        """Return `owner:branch`, which is how a PR names a branch of the fork, or of `repo`."""
        return f"{(repo or self.repo).partition('/')[0].lower()}:{branch}"

    def get(self, number: int) -> Pull | None:
        return self._connection.find(lambda: _pull(self._remote.get_pull(number)))

    def all_open(self) -> list[Pull]:
        return self._connection.call(lambda: list(map(_pull, self._remote.get_pulls(state="open"))))

    def open_from(self, source: str) -> Pull | None:
        def search() -> Pull | None:
            return next(map(_pull, self._remote.get_pulls(state="open", head=source)), None)

        return self._connection.call(search)

    def is_by_maintainer(self, pull: Pull) -> bool:
        """Whether a PR comes from the fork itself, from a member, or from someone who may push."""
        if pull.source.startswith(self.source("")) or pull.is_by_member:
            return True
        if pull.author not in self._may_push:
            ask = partial(self._remote.get_collaborator_permission, pull.author)
            permission = self._connection.find_if_allowed(ask)
            self._may_push[pull.author] = permission in ("admin", "write")
        return self._may_push[pull.author]

    def may_be_opened_by_actions(self) -> bool | None:
        """Whether the fork lets GITHUB_TOKEN open PRs. None if this token may not read that."""
        path = f"/repos/{self.repo}/actions/permissions/workflow"
        ask = partial(self._connection.requester.requestJsonAndCheck, "GET", path)
        reply = self._connection.find_if_allowed(ask)
        # One setting allows both creating and approving.
        return bool(reply[1]["can_approve_pull_request_reviews"]) if reply else None

    def ended(self, branches: Sequence[str]) -> dict[str, list[EndedPull]]:
        """The last closed and merged PRs from each of the fork's own branches."""
        answers = dict(self._ask_about_each(_ENDED, branches))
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
        ask = partial(self._remote.create_pull, target, source, title=title, body=body, draft=draft)
        try:
            return self._connection.call(lambda: _pull(ask()))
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
        pull.user.login if pull.user else owner,
        pull.author_association in _MEMBERS,
    )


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


class Merges(RepositoryClient):
    """Merges the fork's PRs, or adds them to its merge queue."""

    def forbidden(self, branch: str) -> dict[MergeMethod, str]:
        """Return the merge methods that are forbidden on a branch, each with what forbids it.

        Classic branch protection shows only to administrators, so a merge may still be refused.
        """
        remote = self._remote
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
        """Return a PR's merge queue, or None if it has none or the server is too old to tell."""
        answer = dict(self._ask_about_each(_QUEUE, [number])).get(number)
        if not (answer and answer["mergeQueue"]):
            return None
        method = (answer["mergeQueue"]["configuration"] or {}).get("mergeMethod")
        return MergeQueue(answer["id"], method and method.lower(), answer["isInMergeQueue"])

    def enqueue(self, queue: MergeQueue, head: str) -> None:
        """Add a PR to its queue. GitHub refuses if its head is no longer `head`."""
        reply = self._connection.graphql(_ENQUEUE, {"id": queue.pull_id, "head": head})
        if not (reply.data.get("enqueuePullRequest") or {}).get("mergeQueueEntry"):
            is_refusal = any(e.get("type") in ("UNPROCESSABLE", "FORBIDDEN") for e in reply.errors)
            said = reply.complaint or "It does not say that the PR is in the queue."
            raise GitHubError(f"GitHub answered: {said}", 200 if is_refusal else None)

    def merge(self, number: int, head: str, method: MergeMethod, message: str) -> None:
        """Merge a PR. GitHub refuses if its head is no longer `head`. A squash gets `message`."""
        pull = self._remote.get_pull(number)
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
        path = f"/repos/{self.repo}/rules/branches/{quote(branch, safe='')}"
        # Older servers have no rulesets, and nor have private repositories on the free plan.
        rules = PaginatedList(Rule, self._connection.requester, path, None)
        return self._connection.find_if_allowed(lambda: list(rules)) or []


@dataclass(frozen=True)
class Issue:
    """An issue of the fork."""

    number: int
    url: str
    is_open: bool
    title: str
    body: str


class Issues(RepositoryClient):
    """Reads and writes the fork's issues, labels and comments."""

    def labelled(self, label: str) -> list[Issue]:
        """The issues with a label, open or closed, without pull requests."""
        remote = self._remote
        found = self._connection.find(lambda: list(remote.get_issues(state="all", labels=[label])))
        return [_issue(item) for item in found or () if "/pull/" not in item.html_url]

    def create(self, title: str, body: str, label: str) -> Issue:
        made = self._connection.call(lambda: self._remote.create_issue(title, body, labels=[label]))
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
        return self._remote.get_issue(number)


def _issue(issue: "RemoteIssue") -> Issue:
    return Issue(issue.number, issue.html_url, issue.state == "open", issue.title, issue.body or "")
