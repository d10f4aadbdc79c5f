"""The one list of what waits for a person, which `status` and `run` both give.

It starts from the outcomes of the scheduled branches, and adds the pauses, people's own branches,
the tracked changes that will conflict, and upstream's news about what the fork has.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import get_args

from syncer.errors import SyncerError
from syncer.fork.targets import is_configured, recorded_target
from syncer.git.objects import ObjectId, short
from syncer.github.pulls import Pull
from syncer.phrases import listing
from syncer.schedule.desired import DesiredBranch, DesiredState
from syncer.schedule.judge import BranchJudge
from syncer.schedule.kinds import kind_of
from syncer.schedule.kinds.protocol import PersonsBranch
from syncer.schedule.notices import MOST_ISSUES, read_notices
from syncer.schedule.observed import ObservedState
from syncer.schedule.outcome import Attention, AttentionKind, Blocker, BranchOutcome, NextStep
from syncer.sequencer.pause import Pauses
from syncer.track.changes import Change, pick_command
from syncer.track.lists import Declined
from syncer.track.status import StatusReport

log = logging.getLogger(__name__)

FEW_CONFLICTS = 3
"""With more conflicts than this on one target, a report does not look into each."""


def by_urgency(items: Iterable[Attention]) -> list[Attention]:
    return sorted(items, key=lambda item: get_args(AttentionKind).index(item.kind))


def attention_of(outcomes: Iterable[BranchOutcome], target: str) -> list[Attention]:
    """Return an item for each of these branches that waits for a person."""
    items = []
    for outcome in outcomes:
        if step := outcome.waits_for:
            summary = ": ".join(filter(None, (outcome.subject, step.words.rstrip("."))))
            items.append(
                Attention(step.kind, outcome.branch, summary, step.command, target, outcome.url)
            )
    return items


@dataclass
class Overview:
    """All the work that is on its way to one target, and what of it waits for a person."""

    observed: ObservedState
    scheduled: Sequence[BranchOutcome]
    """What a run made, or would make, of the scheduled branches."""

    def __post_init__(self) -> None:
        self._target = self.observed.target
        self._fork = self._target.state.session.fork
        scheduled = {o.branch: o for o in self.scheduled if o.commit}
        own = {outcome.branch: outcome for outcome in self._persons_branches(scheduled)}
        paused = {outcome.branch: outcome for outcome in self._pauses(scheduled | own)}
        self._underway = list((scheduled | own | paused).values())

    def branch_with(self, change: Change) -> BranchOutcome | None:
        """Return the branch that brings the target a change, or its revert, or its fixes."""
        missing = [] if change.fork.is_held else change.live or list(filter(None, [change.head]))
        fixes = [fix.commit for fix in change.fixes]
        return self._holder(change.reverts or missing or fixes)

    def attention(self, wants: DesiredState, may_read_notices: bool) -> list[Attention]:
        """List what waits for a person. Notices tell of what only an earlier run has tried."""
        names = {outcome.branch for outcome in self._underway}
        unmade = [o for o in self.scheduled if o.branch not in names]
        wanted = {desired.branch: desired.commits for desired in wants}
        unmade = [o for o in unmade if not self._holder(wanted.get(o.branch, ()))]
        blocked = [*(o for o in unmade if o.blocker), *self._foreseen(unmade, wants)]
        items = attention_of([*self._underway, *blocked], self._fork.target)
        if may_read_notices:
            untried = {o.branch for o in unmade if o.state == "queued"}
            items += self._from_notices(wants, untried, {*names, *(o.branch for o in blocked)})
        stuck = {commit for outcome in blocked for commit in wanted.get(outcome.branch, ())}
        for commits, item in self._upstreams_news(wants.status):
            is_unwanted = item.kind == "fix" and all(map(self._is_declined, commits))
            if not (is_unwanted or self._holder(commits) or stuck.issuperset(commits)):
                items.append(item)
        return by_urgency(dict.fromkeys(items))

    def _holder(self, commits: Sequence[ObjectId]) -> BranchOutcome | None:
        holders = (o for o in reversed(self._underway) if {*o.picks, *o.refs}.issuperset(commits))
        return next(holders, None) if commits else None

    def _persons_branches(self, scheduled: dict[str, BranchOutcome]) -> Iterator[BranchOutcome]:
        """Judge the maintainers' PRs, and the branches that syncer made in this clone."""
        observed = self.observed
        pulls = observed.proposals
        tips = {name: ObjectId(pull.head) for name, pull in pulls.items()}
        tips |= {name: outcome.commit for name, outcome in scheduled.items() if outcome.commit}
        for name, local in observed.local_tips().items():
            with _skipping_errors(name):
                if name not in tips or observed.is_newer(local, tips[name]):
                    tips[name] = local
        for name, tip in tips.items():
            if name not in scheduled or scheduled[name].commit != tip:
                with _skipping_errors(name):
                    if outcome := self._judged(name, tip, pulls.get(name)):
                        yield outcome

    def _judged(self, name: str, tip: ObjectId, pull: Pull | None) -> BranchOutcome | None:
        kind, commit_range = PersonsBranch(self._target, name), self.observed.commit_range(tip)
        if not commit_range.commits or kind.is_spent(commit_range):
            return None
        outcome = BranchOutcome(name, [])
        if pull:
            outcome.pr, outcome.url = pull.number, pull.url
        evidence = self.observed.evidence(commit_range, is_pushed=bool(pull and pull.head == tip))
        BranchJudge(kind, outcome).look(commit_range, None, evidence, pull)
        return outcome

    def _pauses(self, branches: dict[str, BranchOutcome]) -> Iterator[BranchOutcome]:
        fork, pauses = self._fork, Pauses(self._fork.repo)
        with _skipping_errors("the paused picks"):
            for pause in pauses.all():
                name, conflict = pause.branch, pause.conflict
                usual = name if is_configured(fork, name) else fork.config.fork.branch
                if (recorded_target(fork, name) or usual) != fork.target:
                    continue
                outcome = BranchOutcome(name, [], "attention")
                done = branches[name].picks if name in branches else ()
                outcome.picks = (*done, *(todo.commit for todo in pause.remaining))
                words = "It stopped before its last commit"
                if conflict:
                    outcome.subject = conflict.original.subject
                    words = f"Resolve its conflict in {pauses.worktree_path(pause)}"
                outcome.next_step = NextStep("paused", words, pause.command("continue"))
                yield outcome

    def _foreseen(
        self, outcomes: Sequence[BranchOutcome], wants: DesiredState
    ) -> list[BranchOutcome]:
        """Find the tracked changes that no run has tried yet, and that will need a person."""
        queued = {outcome.branch for outcome in outcomes if outcome.state == "queued"}
        plans_left = MOST_ISSUES - sum(bool(outcome.blocker) for outcome in outcomes)
        are_few = sum(desired.may_conflict for desired in wants) <= FEW_CONFLICTS
        found: list[tuple[DesiredBranch, Blocker]] = []
        for desired in (d for d in wants if d.branch in queued and d.is_tracked):
            if all(part.applies for part in desired.parts):
                continue
            kind, plans_left = kind_of(self._target, desired.branch), plans_left - 1
            with _skipping_errors(desired.branch):
                look = kind.sketch if are_few else kind.glance
                work = look(desired) if plans_left >= 0 else kind.likely_conflict(desired)
                if isinstance(work, Blocker):
                    found.append((desired, work))
        self.observed.listing.look_up(desired.branch for desired, _ in found)
        return [
            BranchOutcome(desired.branch, desired.refs, blocker=blocker, subject=desired.subject)
            for desired, blocker in found
            if not self.observed.closed_for(desired)
        ]

    def _from_notices(
        self, wants: DesiredState, untried: set[str], listed: set[str]
    ) -> list[Attention]:
        """Repeat the open notices of the trouble that has not been worked out again here."""
        fork = self._fork
        if fork.config.schedule.mode not in ("draft", "pr"):
            return []
        issues = self.observed.listing.notices
        notices = [notice for notice in read_notices(fork, issues) if notice.branch not in listed]
        # A notice stays open until the next run, even if a person has dealt with it.
        unasked = wants.among_left_out([notice.branch for notice in notices])
        standing = {name for name, commits in unasked.items() if not self._holder(commits)}
        return [notice for notice in notices if notice.branch in (fork.target, *untried, *standing)]

    def _upstreams_news(self, status: StatusReport) -> Iterator[tuple[list[ObjectId], Attention]]:
        """Yield upstream's reverts and fixes of what the fork has, each with its commits."""
        told: set[ObjectId] = set()
        kind: AttentionKind
        for alert in status.alerts:
            told.update(alert.by)
            if alert.next:
                kind = "fix" if alert.kind == "fixed" or alert.local_revert else "reverted"
                summary = f"{alert.subject}: {alert.news}"
                yield alert.by, self._about_target(kind, summary, alert.next)
        # Alerts are about the fork's patches. A tracked change may be in the base instead.
        for change in status.changes:
            fixes = [fix.commit for fix in change.fixes] if change.fork.is_held else []
            commits = change.reverts or fixes
            if change.next and not told.issuperset(commits):
                verb = "reverted it" if change.reverts else "followed it up"
                summary = f"{change.subject}: Upstream has {verb} in {listing(map(short, commits))}"
                kind = "reverted" if change.reverts else "fix"
                yield commits, self._about_target(kind, summary, change.next)
            if change.fork.is_held:
                yield from self._possible_news(change)

    def _possible_news(self, change: Change) -> Iterator[tuple[list[ObjectId], Attention]]:
        """Yield the commits that seem to repair or undo a change, although they do not say so."""
        state = self._target.state
        suspects = [(fix, "fixed") for fix in change.possible_fixes]
        suspects += [(change.possible_revert, "reverted")] if change.possible_revert else []
        for suspect, verb in suspects:
            if not state.contains.commit(suspect.commit).is_held:
                summary = f"{change.subject}: Upstream has possibly {verb} it in {suspect.subject}"
                if command := pick_command(state, [suspect.commit], applies=True):
                    yield [suspect.commit], self._about_target("fix", summary, command)

    def _is_declined(self, commit: ObjectId) -> bool:
        return Declined(self._fork).has(commit, self._target.state.chains.citations.pr(commit))

    def _about_target(self, kind: AttentionKind, summary: str, command: str) -> Attention:
        target = self._fork.target
        return Attention(kind, target, summary, self._target.starting_here(command), target)


@contextmanager
def _skipping_errors(name: str) -> Iterator[None]:
    """Warn of an error in one item, so that it does not hide the rest of the list."""
    try:
        yield
    except SyncerError as error:
        log.warning("Could not look at %s. %s", name, error)
