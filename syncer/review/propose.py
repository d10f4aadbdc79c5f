"""`propose`: push a branch, and open or refresh its pull request."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from syncer.config.values import repo_name
from syncer.errors import ConflictError, RefusedError, UsageError
from syncer.fork.fork import Fork
from syncer.fork.session import Session, open_session
from syncer.fork.state import ForkState
from syncer.git.branches import Remote
from syncer.git.objects import short
from syncer.git.worktree import DISCARDED
from syncer.github.commits import CommitStatus
from syncer.github.connection import GitHubError, token
from syncer.github.pulls import Pull
from syncer.review.body import BodyWriter
from syncer.review.commit_range import CommitRange, current_branch, range_between, range_of
from syncer.review.description import Describer
from syncer.review.evidence import ValidationEvidence
from syncer.review.fork_on_github import ForkOnGitHub
from syncer.review.rules import Violation, check
from syncer.sequencer.pause import Pauses
from syncer.sequencer.run import ways_to_end
from syncer.validate.recall import Recall

log = logging.getLogger(__name__)

Change = Literal["opened", "refreshed", "unchanged", "dry-run"]


@dataclass(frozen=True)
class Proposal:
    """What `propose` sent, or would send."""

    branch: str
    title: str
    body: str
    change: Change
    pull: Pull | None
    evidence: ValidationEvidence
    statuses: list[CommitStatus]
    """The commit statuses that were posted, or would be."""
    findings: list[Violation]
    has_own_pin: bool
    """Whether it pins commits that were made here, which go to the fork of LLVM first."""


def propose(
    fork: Fork, named: str | None, *, to: str | None, draft: bool, force: bool, dry_run: bool
) -> Proposal:
    """Push a branch to a remote, and open or refresh its PR. A dry run sends nothing."""
    branch = current_branch(fork, named)
    if pause := Pauses(fork.repo).of(branch):
        raise ConflictError(f"A pick or bump is paused on {branch}. Run {ways_to_end(pause)}.")
    # A dry run reads GitHub if it can, to show the body with what people have added to it.
    is_online = not dry_run or (token() and not fork.repo.offline)
    github = ForkOnGitHub(fork, ", or pass --dry-run") if is_online else None
    remote = Remote(fork.repo, to) if github else None
    pushed_to = _repo_of(github, remote) if github and remote else None
    is_to_fork = github and pushed_to == github.repo and not dry_run
    with open_session(fork) as session:
        commit_range = _commit_range(session, branch, remote if is_to_fork else None)
        findings = check(session, commit_range)
        if marked := [finding for finding in findings if finding.rule == "markers"]:
            raise ConflictError(
                f"Nothing was sent. {short(marked[0].commit)}: {marked[0].message}."
            )
        state = ForkState(session, commit_range.start)
        description = Describer(state, commit_range, findings).describe()
        has_own_pin = commit_range.has_own_pin
        commit, writer = commit_range.commits[-1].commit, BodyWriter(fork)
        evidence = ValidationEvidence(fork, Recall(fork, commit), commit, ())
        if remote and not dry_run:
            # A mistake in the template is found before anything is sent.
            writer.write(description, commit_range, evidence, "", None)
            _push(fork, remote, branch, commit_range, force)
    pull, source = None, ""
    if github:
        evidence = github.evidence(commit)
        evidence = evidence if dry_run else github.collect(evidence)
        pull = github.pulls.open_from(source := github.pulls.source(branch, pushed_to))
    title, body = writer.write(description, commit_range, evidence, "", pull)
    statuses = list(evidence.new_statuses())
    plan = Proposal(branch, title, body, "dry-run", pull, evidence, statuses, findings, has_own_pin)
    return _send(github, plan, source, draft) if github and not dry_run else plan


def _send(github: ForkOnGitHub, proposal: Proposal, source: str, draft: bool) -> Proposal:
    """Open or refresh the PR from `source`, and post its commit's statuses."""
    pull, title, body = proposal.pull, proposal.title, proposal.body
    change: Change = "unchanged"
    if pull is None:
        pull, change = github.pulls.create(source, github.fork.target, title, body, draft), "opened"
    elif (title, body) != (pull.title, pull.body):
        github.pulls.edit(pull.number, title, body)
        change = "refreshed"
    try:
        statuses = github.publish(proposal.evidence)
    except GitHubError as error:
        if error.answer not in (403, 404):
            raise
        log.warning("No status was posted, since that needs push access to %s.", github.repo)
        statuses = []
    return replace(proposal, change=change, pull=pull, statuses=statuses)


def _commit_range(session: Session, branch: str, remote: Remote | None) -> CommitRange:
    """The commits that the PR will show: all that the fork's branch on GitHub lacks."""
    fork = session.fork
    target = fork.target
    if remote:
        commit_range = range_between(session, remote.fetch(target), fork.commit(branch))
    else:
        commit_range = range_of(session, branch)
    if not commit_range.commits:
        raise UsageError(f"{branch} adds no commit to {target}, so there is nothing to propose.")
    return commit_range


def _repo_of(github: ForkOnGitHub, remote: Remote) -> str:
    """Name the repository that a remote leads to. If its URL does not tell, that is the fork."""
    written = github.repo
    with suppress(ValueError):
        written = repo_name(remote.url) if ":" in remote.url else written
    return github.full_name(written)


def _push(fork: Fork, remote: Remote, branch: str, commit_range: CommitRange, force: bool) -> None:
    """Push the branch, unless that would replace commits which it never held."""
    repo, tip, theirs = fork.repo, commit_range.tip, remote.tips(branch).get(branch)
    if theirs and theirs != tip:
        remote.fetch_commits([theirs])
        # As with --force-if-includes, a tip that this branch once held was rewritten on purpose.
        walk = ("--walk-reflogs", "--max-count=200", f"refs/heads/{branch}")
        once = repo.commit_ids(*walk) if repo.branch_tip(branch) else []
        if not repo.is_ancestor(theirs, tip):
            if not force and theirs not in once:
                raise RefusedError(
                    f"{remote.name}/{branch} has commits that {branch} lacks, up to "
                    f"{short(theirs)}. Pull them, or pass --force to replace them."
                )
            repo.keep(DISCARDED, theirs, "syncer propose")
    # Also for a branch that is there, as it may have been pushed by hand.
    commit_range.publish()
    if theirs != tip:
        log.info("Pushing %s to %s", branch, remote.name)
        remote.push(tip, branch, theirs)
