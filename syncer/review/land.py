"""`land`: merge a pull request with every commit kept, at the head that was validated."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from syncer.errors import CheckError, RefusedError, UsageError
from syncer.fork.fork import Fork
from syncer.fork.session import open_session
from syncer.git.objects import ObjectId, short
from syncer.git.remote import Remote
from syncer.github.connection import GitHubError
from syncer.github.pulls import MergeMethod, Pull
from syncer.review.commit_range import CommitRange, range_between
from syncer.review.description import verdict_words
from syncer.review.fork_on_github import ForkOnGitHub
from syncer.review.rules import check
from syncer.upstream.refs import PullRef, parse_refs
from syncer.validate.results import Verdict

_METHOD_FORBIDDEN = re.compile(r"(merges|commits) are not allowed|must not contain merge", re.I)
_ONLY_SQUASH = (
    "allows no merge that keeps these commits, and syncer never squashes. Allow merge commits in "
    "its settings, or push the branch to the fork's branch yourself."
)


@dataclass(frozen=True)
class Landing:
    """A merged PR, and how it was merged."""

    pull: Pull
    method: MergeMethod | None
    """None if it was merged already."""


def land(fork: Fork, word: str) -> Landing:
    """Merge the PR that `word` names, if its head has passed validation and the history rules."""
    github = ForkOnGitHub(fork)
    pull = _find(github, word)
    if pull.state == "merged":
        return Landing(pull, None)
    target, head = fork.config.fork.branch, ObjectId(pull.head)
    if pull.state == "closed" or pull.is_draft or pull.target != target:
        state = "closed" if pull.state == "closed" else "a draft" if pull.is_draft else None
        why = f"is {state}" if state else f"goes into {pull.target}, and not {target}"
        raise RefusedError(f"PR {pull.number} {why}. Change that on GitHub first.")
    remote = Remote(fork.repo)
    newest = remote.fetch(target)
    remote.fetch_commits([head])
    evidence = github.collect(github.evidence(fork.repo.commits("--no-walk", head)[0]))
    github.publish(evidence)
    if evidence.validation.verdict is not Verdict.PASSED:
        raise CheckError(
            f"PR {pull.number} was not merged. At its head: {verdict_words(evidence)} "
            f"Run `syncer validate {short(head)}`."
        )
    with open_session(fork) as session:
        commit_range = range_between(session, newest, head)
        problems = [finding for finding in check(session, commit_range) if not finding.is_warning]
    if problems:
        first = problems[0]
        raise CheckError(
            f"PR {pull.number} was not merged. {short(first.commit)}: {first.message}."
        )
    return Landing(pull, _merge(github, pull, _methods(github, commit_range)))


def _find(github: ForkOnGitHub, word: str) -> Pull:
    try:
        refs = parse_refs([word], github.repo)
    except UsageError:
        refs = []
    if len(refs) != 1 or not isinstance(refs[0], PullRef):
        raise UsageError(f"Name one PR of {github.repo}, by its number or its URL.")
    if pull := github.pulls.get(refs[0].number):
        return pull
    raise UsageError(f"{github.repo} has no PR {refs[0].number}. Check the number.")


def _methods(github: ForkOnGitHub, commit_range: CommitRange) -> list[MergeMethod]:
    """The merge methods that keep these commits, the preferred one first."""
    # A rebase drops merges and empty commits, and would replay a sync outside its prefix.
    can_rebase = not commit_range.has_sync and all(
        commit.patch.changes for commit in commit_range.commits
    )
    allowed = [method for method in github.pulls.merge_methods() if can_rebase or method == "merge"]
    return sorted(allowed, key=lambda method: method != github.fork.config.propose.merge)


def _merge(github: ForkOnGitHub, pull: Pull, methods: Sequence[MergeMethod]) -> MergeMethod:
    for method in methods:
        try:
            github.pulls.merge(pull.number, pull.head, method)
        except GitHubError as error:
            if error.answer == 409:
                raise RefusedError(
                    f"PR {pull.number} has moved on from {short(pull.head)}, which is the head "
                    "that was validated. Validate the new one."
                ) from None
            if error.answer == 405:
                # A branch's rules can forbid a method that the repository allows.
                if _METHOD_FORBIDDEN.search(str(error)):
                    continue
                raise RefusedError(f"PR {pull.number} was not merged. {error}") from None
            now = None if error.is_refusal else github.pulls.get(pull.number)
            if not now or now.state != "merged":
                raise
        return method
    raise RefusedError(f"{github.repo} {_ONLY_SQUASH}")
