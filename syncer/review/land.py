"""`land`: merge a pull request with every commit kept, at the head that was validated."""

import logging
import re
from contextlib import suppress
from dataclasses import dataclass, replace

from syncer.errors import CheckError, RefusedError, UsageError
from syncer.fork.advice import advised
from syncer.fork.fork import Fork
from syncer.fork.session import open_session
from syncer.fork.targets import is_configured, recorded_target
from syncer.git.branches import Remote
from syncer.git.objects import ObjectId, short
from syncer.github.connection import GitHubError
from syncer.github.pulls import MergeMethod, MergeQueue, Pull
from syncer.review.commit_range import CommitRange, range_between
from syncer.review.description import verdict_words
from syncer.review.evidence import ValidationEvidence
from syncer.review.fork_on_github import ForkOnGitHub
from syncer.review.rules import check
from syncer.upstream.refs import PullRef, parse_refs
from syncer.validate.branch import changes_between, is_upstreams
from syncer.validate.recall import Recall
from syncer.validate.results import Level, Verdict
from syncer.validate.run import Suite
from syncer.validate.selection import ValidateRequest
from syncer.validate.store.statuses import context

log = logging.getLogger(__name__)

_METHOD_FORBIDDEN = re.compile(
    r"(merges|commits) are not allowed|must not contain merge|merge method|can.t be rebased", re.I
)
_NAMES: dict[MergeMethod, str] = {
    "merge": "A merge commit",
    "rebase": "A rebase",
    "squash": "A squash",
}
_BY_HAND = "or push the branch to the fork's branch yourself."


@dataclass(frozen=True)
class Landing:
    """A PR that is merged or in the merge queue, and by which method."""

    pull: Pull
    method: MergeMethod | None
    """How this command merged or queued it. None if it was merged already."""
    is_queued: bool = False


def land(fork: Fork, word: str, is_target_named: bool, required: Level | None) -> Landing:
    """Merge the PR that `word` names, if it has passed validation and the history rules."""
    github = ForkOnGitHub(fork)
    pull = _find(github, word)
    if pull.state == "merged":
        return Landing(pull, None)
    made_for = recorded_target(fork, pull.source.partition(":")[2])
    if not is_target_named and (made_for or is_configured(fork, pull.target)):
        github = github.for_target(fork := fork.for_target(made_for or pull.target))
    target, head = fork.target, ObjectId(pull.head)
    if pull.state == "closed" or pull.is_draft or pull.target != target:
        state = "closed" if pull.state == "closed" else "a draft" if pull.is_draft else None
        why = f"is {state}" if state else f"goes into {pull.target}, and not {target}"
        raise RefusedError(f"PR {pull.number} {why}. Change that on GitHub first.")
    remote = Remote(fork.repo)
    newest = remote.fetch(target)
    remote.fetch_commits([head])
    evidence = github.collect(github.evidence(fork.repo.commits("--no-walk", head)[0]))
    github.publish(evidence)
    evidence = replace(evidence, required=required)
    if evidence.validation.verdict is not Verdict.PASSED:
        raise CheckError(
            f"PR {pull.number} was not merged. At its head: {verdict_words(evidence)} "
            f"Run `{advised(fork, 'validate', short(head))}`."
        )
    with open_session(fork.on(pull.source.partition(":")[2])) as session:
        commit_range = range_between(session, newest, head)
        problems = [finding for finding in check(session, commit_range) if not finding.is_warning]
        if problems:
            first = problems[0]
            raise CheckError(
                f"PR {pull.number} was not merged. {short(first.commit)}: {first.message}."
            )
        has_tested = _validate_the_merge(evidence, pull, commit_range, newest)
        if has_tested and _has_new_upstream(fork, newest, remote.fetch(target)):
            raise RefusedError(
                f"PR {pull.number} was not merged. {target} changed its copy of upstream again "
                "while the merge was tested. Run the command again."
            )
        # A branch that was pushed by hand may pin a commit that only this clone has.
        commit_range.publish()
    methods = _methods_that_keep(commit_range)
    if queue := github.merges.queue_of(pull.number):
        if commit_range.has_sync and fork.layout.history_tells_base:
            # A queue writes a squash's message itself, and may drop the trailers with the base.
            methods = ["merge"]
        return Landing(pull, _enqueue(github, pull, queue, methods), is_queued=True)
    return Landing(pull, _merge(github, pull, methods, evidence.commit.message))


def _has_new_upstream(fork: Fork, old: ObjectId, new: ObjectId) -> bool:
    """Whether upstream's source or tests differ between two commits of the fork."""
    changes = changes_between(fork, fork.repo.commits("--no-walk", old)[0], new)
    return any(is_upstreams(fork, path) for path in changes.files)


def _validate_the_merge(
    at_head: ValidationEvidence, pull: Pull, commit_range: CommitRange, target_tip: ObjectId
) -> bool:
    """Run the local validators on the merged tree, if the target's copy of upstream has moved.

    Two changes that each pass may fail together. Returns whether there was anything to test, and
    raises unless it passes. The remote runs of the PR's head still count.
    """
    fork, repo = at_head.fork, at_head.fork.repo
    if not (at_head.recall.tables and _has_new_upstream(fork, commit_range.start, target_tip)):
        return False
    moved = f"PR {pull.number} was not merged. {fork.target} has changed its copy of upstream"
    tree = repo.merged_tree(target_tip, commit_range.tip)
    if tree is None:
        raise RefusedError(f"{moved}, and the PR conflicts with it. Rebase the branch.")
    parents = ("-p", target_tip, "-p", commit_range.tip)
    message = f"PR {pull.number} merged into {fork.target}, for syncer land"
    merge = ObjectId(repo.git.text("commit-tree", "--no-gpg-sign", *parents, "-m", message, tree))
    [commit] = repo.commits("--no-walk", merge)

    def stored() -> ValidationEvidence:
        statuses = [s for s in at_head.statuses if s.context not in map(context, at_head.gpus)]
        return replace(at_head, recall=Recall(fork, commit), commit=commit, statuses=statuses)

    if stored().validation.verdict is not Verdict.PASSED:
        log.info("%s has moved since the PR was validated. Validating the merge", fork.target)
        Suite(fork, ValidateRequest(local=True), merge).validate()
    if (merged := stored()).validation.verdict is not Verdict.PASSED:
        raise CheckError(
            f"{moved}. With that merged in: {verdict_words(merged)} "
            f"`{advised(fork, 'validate', short(merge), '--local')}` shows why."
        )
    return True


def _find(github: ForkOnGitHub, word: str) -> Pull:
    refs = []
    # A URL may have the name from before a rename.
    for repo in (github.fork.github_repo, github.repo):
        with suppress(UsageError):
            refs = parse_refs([word], repo)
    if len(refs) != 1 or not isinstance(refs[0], PullRef):
        raise UsageError(f"Name one PR of {github.repo}, by its number or its URL.")
    if pull := github.pulls.get(refs[0].number):
        return pull
    raise UsageError(f"{github.repo} has no PR {refs[0].number}. Check the number.")


def _methods_that_keep(commit_range: CommitRange) -> list[MergeMethod]:
    """The merge methods that lose none of a branch's commits."""
    # A rebase drops merges and empty commits, and would replay a sync outside its prefix.
    has_sync = commit_range.has_sync and commit_range.session.fork.layout.history_tells_base
    keeps: dict[MergeMethod, bool] = {
        "merge": True,
        "rebase": not has_sync and all(commit.patch.changes for commit in commit_range.commits),
        "squash": commit_range.may_be_squashed,
    }
    return [method for method in keeps if keeps[method]]


def _enqueue(
    github: ForkOnGitHub, pull: Pull, queue: MergeQueue, methods: list[MergeMethod]
) -> MergeMethod:
    """Add the PR to the merge queue, if the queue's one method keeps its commits."""
    method = next((method for method in methods if method == queue.method), None)
    if method is None:
        first = "Take the PR out of the queue. " if queue.has_pull else ""
        raise RefusedError(
            f"PR {pull.number} was not merged. The method of {pull.target}'s merge queue is "
            f"{queue.method or 'hidden'}, and syncer merges only so that every commit is kept. "
            f"{first}Set that method to a merge commit, {_BY_HAND}"
        )
    try:
        if not queue.has_pull:
            github.merges.enqueue(queue, pull.head)
    except GitHubError as error:
        if error.is_refusal and error.retry_in is None:
            raise _refusal(pull, error) from None
        if not ((now := github.merges.queue_of(pull.number)) and now.has_pull):
            raise
    return method


def _merge(
    github: ForkOnGitHub, pull: Pull, methods: list[MergeMethod], message: str
) -> MergeMethod:
    """Merge by the first method that is allowed, starting with the config's."""
    forbidden = github.merges.forbidden(pull.target)
    reasons = [] if "rebase" in methods else ["A rebase would not keep them."]
    reasons += [] if "squash" in methods else ["syncer squashes only a PR of one commit."]
    for method in sorted(methods, key=lambda method: method != github.fork.config.propose.merge):
        if method in forbidden:
            reasons.append(f"{_NAMES[method]} is forbidden by {forbidden[method]}.")
            continue
        try:
            github.merges.merge(pull.number, pull.head, method, message)
        except GitHubError as error:
            if error.answer == 409:
                raise RefusedError(
                    f"PR {pull.number} has moved on from {short(pull.head)}, which is the head "
                    "that was validated. Validate the new one."
                ) from None
            if error.answer == 405:
                if not _METHOD_FORBIDDEN.search(str(error)):
                    raise _refusal(pull, error) from None
                reasons.append(f"{_NAMES[method]}: {str(error).rstrip('.')}.")
                continue
            now = None if error.is_refusal else github.pulls.get(pull.number)
            if not now or now.state != "merged":
                raise
        return method
    advice = f"Allow merge commits on {pull.target}, {_BY_HAND}"
    if not (github.fork.layout.history_tells_base or "squash" in (*methods, *forbidden)):
        advice = "A pin's patches outlive a squash, so you can squash it on GitHub yourself."
    raise RefusedError(
        f"{github.repo} allows no merge that keeps these commits. {' '.join(reasons)} {advice}"
    )


def _refusal(pull: Pull, error: GitHubError) -> RefusedError:
    return RefusedError(
        f"PR {pull.number} was not merged. {str(error).rstrip('.')}. See to that at {pull.url}, "
        "and run the command again."
    )
