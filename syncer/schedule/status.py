"""`status`: the state of each change, the branch that it is on, and what waits for a person.

The list of what waits is that of a dry run that starts no branch, and applies no watch rule.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from syncer.errors import ExternalError, UsageError
from syncer.fork.fork import Fork
from syncer.fork.session import open_session
from syncer.fork.state import ForkState
from syncer.git.branches import Remote
from syncer.git.objects import ObjectId
from syncer.review.fork_on_github import ForkOnGitHub
from syncer.schedule.attention import Overview
from syncer.schedule.desired import DesiredState, scheduled_prefix
from syncer.schedule.kinds.protocol import RemoteTarget
from syncer.schedule.observed import Listing, ObservedState
from syncer.schedule.outcome import Attention, BranchOutcome
from syncer.schedule.run import Scheduler
from syncer.track.changes import Change
from syncer.track.status import (
    Alert,
    StatusReport,
    refs_to_show,
    status_of,
    without_early_untracking,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ShownChange:
    """A change as `status` shows it."""

    change: Change
    refs: list[str]
    """All the REFs that name its chain."""
    underway: BranchOutcome | None
    """The branch that brings it to the target."""
    is_repeat: bool = False
    """An earlier REF names the same chain, so a reader has seen this already."""


@dataclass(frozen=True)
class TargetStatus:
    """The result of `status` for one target."""

    report: StatusReport
    changes: list[ShownChange]
    attention: list[Attention] | None = None
    """None if REFs or a branch were named."""

    @property
    def distinct_changes(self) -> list[ShownChange]:
        """One change for each chain, however many of its PRs were named."""
        return [shown for shown in self.changes if not shown.is_repeat]

    @property
    def unlisted_alerts(self) -> list[Alert]:
        """The warnings that the list of what waits does not stand for."""
        return [alert for alert in self.report.alerts if self.attention is None or not alert.next]


def status(forks: Sequence[Fork], words: Sequence[str], branch: str | None) -> list[TargetStatus]:
    """Report on each target, or on `branch` in its place."""
    with open_session(forks[0]) as session:
        states, reports = [], []
        for fork in forks:
            name = branch or fork.target
            states.append(ForkState(session.for_target(fork), fork.commit(name)))
            reports.append(status_of(states[-1], refs_to_show(fork, words), not words, name))
        reports = without_early_untracking(forks, reports)
        has_work = any(change.next for report in reports for change in report.changes)
        if branch or (words and not has_work):
            return [TargetStatus(r, _shown(r, None, {})) for r in reports]

        def complete(github: ForkOnGitHub | None) -> list[TargetStatus]:
            repo = forks[0].repo
            if github:
                Remote(repo).fetch_all([fork.target for fork in forks])
            listing = Listing(repo, github, list(map(scheduled_prefix, forks)))
            pairs = zip(states, reports, strict=True)
            return [_with_branches(*pair, listing, not words) for pair in pairs]

        try:
            return complete(_github(forks[0]))
        except ExternalError as error:
            log.warning("The fork's PRs and their results are left out. %s", error)
            return complete(None)


def _github(fork: Fork) -> ForkOnGitHub | None:
    """Connect to the fork on GitHub, or return None without a token, a remote or a network."""
    try:
        return ForkOnGitHub(fork, waits=False) if fork.repo.home_remote else None
    except UsageError:
        return None


def _with_branches(
    state: ForkState, report: StatusReport, listing: Listing, is_bare: bool
) -> TargetStatus:
    target = _remote_target(state)
    known = report if target.state is state and is_bare else None
    wants = DesiredState(target.state, (), known, only_tracked=True) if is_bare else None
    observed = ObservedState(target, listing)
    outcomes = Scheduler(observed, "report", is_whole=True, cap=0).run(list(wants or ()))
    overview = Overview(observed, outcomes)
    attention = overview.attention(wants, may_read_notices=True) if wants else None
    blocked = {item.branch: item.next for item in attention or () if item.kind == "conflict"}
    commands = {
        ref: blocked[d.branch] for d in wants or () if d.branch in blocked for ref in d.refs
    }
    return TargetStatus(report, _shown(report, overview, commands), attention)


def _remote_target(state: ForkState) -> RemoteTarget:
    """Return the target as its remote has it, unless this clone has commits that are not pushed."""
    fork = state.session.fork
    repo = fork.repo
    pushed = repo.remote_tip(fork.target)
    if not pushed or not (pushed == state.tip or repo.is_ancestor(state.tip, pushed)):
        return RemoteTarget(state, None)
    remote = Remote(repo)
    onto = f"{remote.name}/{fork.target}"
    if pushed == state.tip:
        return RemoteTarget(state, onto if remote.is_reachable else None)
    log.warning("%s is behind %s. Pull it, to see the changes as they are now.", fork.target, onto)
    return RemoteTarget(ForkState(state.session, pushed), onto)


def _shown(
    report: StatusReport, overview: Overview | None, commands: dict[str, str]
) -> list[ShownChange]:
    """Mark repeated chains. A change that is on a branch, or conflicts, gets that command."""
    shown: list[ShownChange] = []
    refs_of: dict[object, list[str]] = {}
    for change in report.changes:
        chain: frozenset[ObjectId] = frozenset(event.commit for event in change.chain)
        # An entry with a workaround has news of its own.
        key = (chain, change.workaround and change.workaround.commit) if chain else change.ref
        refs = refs_of.setdefault(key, [])
        refs.append(change.ref)
        underway = overview.branch_with(change) if overview and change.next else None
        if underway:
            step = underway.waits_for
            change = replace(change, next=step and step.command)
        elif command := next(filter(None, map(commands.get, change.names)), None):
            change = replace(change, next=command)
        shown.append(ShownChange(change, refs, underway, is_repeat=len(refs) > 1))
    return shown
