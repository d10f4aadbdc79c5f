"""`propose`: push a branch, and open or refresh its pull request."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from syncer.config.values import repo_name
from syncer.errors import ConflictError, RefusedError, UsageError
from syncer.fork.fork import Fork
from syncer.fork.survey import Survey
from syncer.fork.workspace import Workspace, open_workspace
from syncer.git.objects import ObjectId, short
from syncer.git.remote import Remote
from syncer.git.worktree import DISCARDED
from syncer.github.commits import CommitStatus
from syncer.github.connection import GitHubError, token
from syncer.github.pulls import Pull
from syncer.pick.pause import Pauses
from syncer.review.body import Writer
from syncer.review.description import Describer
from syncer.review.evidence import Evidence
from syncer.review.hub import Hub
from syncer.review.rules import Finding, check
from syncer.review.span import Span, current_branch, span_between, span_of
from syncer.validate.recall import Recall

log = logging.getLogger(__name__)

Change = Literal["opened", "refreshed", "unchanged", "dry-run"]


@dataclass(frozen=True)
class Request:
    branch: str | None
    remote: str | None = None
    draft: bool = False
    force: bool = False
    dry_run: bool = False


@dataclass(frozen=True)
class Proposal:
    branch: str
    title: str
    body: str
    change: Change
    pull: Pull | None
    evidence: Evidence
    statuses: list[CommitStatus]
    """Those that were posted, or would be."""
    findings: list[Finding]


def propose(fork: Fork, request: Request) -> Proposal:
    branch = current_branch(fork, request.branch)
    if Pauses(fork.repo).of(branch):
        raise ConflictError(
            f"A pick or bump is paused on {branch}. Run `syncer continue`, `skip` or `abort`."
        )
    # A dry run reads GitHub if it can, to show the body with what people have added to it.
    is_online = not request.dry_run or (token() and not fork.repo.offline)
    hub = Hub(fork, ", or pass --dry-run") if is_online else None
    remote = Remote(fork.repo, request.remote) if hub else None
    with open_workspace(fork) as space:
        span = _span(space, branch, None if request.dry_run else remote)
        findings = check(space, span)
        if marked := [finding for finding in findings if finding.rule == "markers"]:
            raise ConflictError(
                f"Nothing was sent. {short(marked[0].commit)}: {marked[0].message}."
            )
        description = Describer(Survey(space, span.start), span, findings).describe()
    commit, writer = span.members[-1].commit, Writer(fork)
    evidence, pull, source = Evidence(fork, Recall(fork, commit), commit, ()), None, ""
    if hub and remote and not request.dry_run:
        # A mistake in the template is found before anything is sent.
        writer.write(description, span, evidence, "", None)
        _push(fork, remote, branch, span.tip, request.force)
    if hub and remote:
        evidence = hub.evidence(commit) if request.dry_run else hub.collect(hub.evidence(commit))
        pull = hub.pulls.open_from(source := hub.pulls.source(branch, _repo_of(remote)))
    title, body = writer.write(description, span, evidence, "", pull)
    statuses = list(evidence.new_statuses())
    if request.dry_run or not hub:
        return Proposal(branch, title, body, "dry-run", pull, evidence, statuses, findings)
    change: Change = "unchanged"
    if pull is None:
        target = fork.config.fork.branch
        pull, change = hub.pulls.create(source, target, title, body, request.draft), "opened"
    elif (title, body) != (pull.title, pull.body.replace("\r\n", "\n")):
        hub.pulls.edit(pull.number, title, body)
        change = "refreshed"
    try:
        hub.publish(evidence)
    except GitHubError as error:
        if error.answer not in (403, 404):
            raise
        log.warning("No status was posted, since that needs push access to %s.", hub.repo)
        statuses = []
    return Proposal(branch, title, body, change, pull, evidence, statuses, findings)


def _span(space: Workspace, branch: str, remote: Remote | None) -> Span:
    """The PR will show all that the fork's branch on GitHub lacks, whatever the local one has."""
    fork = space.fork
    target = fork.config.fork.branch
    if remote and (_repo_of(remote) or fork.github_repo).lower() == fork.github_repo.lower():
        span = span_between(space, remote.fetch(target), fork.commit(branch))
    else:
        span = span_of(space, branch)
    if not span.members:
        raise UsageError(f"{branch} adds no commit to {target}, so there is nothing to propose.")
    return span


def _repo_of(remote: Remote) -> str | None:
    with suppress(ValueError):
        return repo_name(remote.url) if ":" in remote.url else None
    return None


def _push(fork: Fork, remote: Remote, branch: str, tip: ObjectId, force: bool) -> None:
    repo, theirs = fork.repo, remote.tips(branch).get(branch)
    if theirs == tip:
        return
    if theirs:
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
    log.info("Pushing %s to %s", branch, remote.name)
    remote.push(tip, branch, theirs)
