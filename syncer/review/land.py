"""`land`: merge a pull request with every commit kept, at the head that was validated."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from syncer.errors import CheckError, RefusedError, UsageError
from syncer.fork.fork import Fork
from syncer.fork.workspace import open_workspace
from syncer.git.objects import ObjectId, short
from syncer.git.remote import Remote
from syncer.github.connection import GitHubError
from syncer.github.pulls import MergeMethod, Pull
from syncer.review.description import verdict_words
from syncer.review.hub import Hub
from syncer.review.rules import check
from syncer.review.span import Span, span_between
from syncer.upstream.refs import PullRef, parse_refs
from syncer.validate.results import Verdict

_METHOD_FORBIDDEN = re.compile(r"(merges|commits) are not allowed|must not contain merge", re.I)
_ONLY_SQUASH = (
    "allows no merge that keeps these commits, and syncer never squashes. Allow merge commits in "
    "its settings, or push the branch to the fork's branch yourself."
)


@dataclass(frozen=True)
class Landing:
    pull: Pull
    method: MergeMethod | None
    """None if it was merged already."""


def land(fork: Fork, word: str) -> Landing:
    hub = Hub(fork)
    pull = _find(hub, word)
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
    evidence = hub.collect(hub.evidence(fork.repo.commits("--no-walk", head)[0]))
    hub.publish(evidence)
    if evidence.validation.verdict is not Verdict.PASSED:
        raise CheckError(
            f"PR {pull.number} was not merged. At its head: {verdict_words(evidence)} "
            f"Run `syncer validate {short(head)}`."
        )
    with open_workspace(fork) as space:
        span = span_between(space, newest, head)
        problems = [finding for finding in check(space, span) if not finding.is_warning]
    if problems:
        first = problems[0]
        raise CheckError(
            f"PR {pull.number} was not merged. {short(first.commit)}: {first.message}."
        )
    return Landing(pull, _merge(hub, pull, _methods(hub, span)))


def _find(hub: Hub, word: str) -> Pull:
    try:
        refs = parse_refs([word], hub.repo)
    except UsageError:
        refs = []
    if len(refs) != 1 or not isinstance(refs[0], PullRef):
        raise UsageError(f"Name one PR of {hub.repo}, by its number or its URL.")
    if pull := hub.pulls.get(refs[0].number):
        return pull
    raise UsageError(f"{hub.repo} has no PR {refs[0].number}. Check the number.")


def _methods(hub: Hub, span: Span) -> list[MergeMethod]:
    # A rebase drops merges and empty commits, and would replay a sync outside its prefix.
    can_rebase = not span.has_sync and all(member.patch.changes for member in span.members)
    allowed = [method for method in hub.pulls.merge_methods() if can_rebase or method == "merge"]
    return sorted(allowed, key=lambda method: method != hub.fork.config.propose.merge)


def _merge(hub: Hub, pull: Pull, methods: Sequence[MergeMethod]) -> MergeMethod:
    for method in methods:
        try:
            hub.pulls.merge(pull.number, pull.head, method)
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
            now = None if error.is_refusal else hub.pulls.get(pull.number)
            if not now or now.state != "merged":
                raise
        return method
    raise RefusedError(f"{hub.repo} {_ONLY_SQUASH}")
