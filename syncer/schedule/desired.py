"""What the fork should pick now, and which changes share a branch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from syncer.bump.base_selector import BaseSelector, BumpTarget
from syncer.fork.ancestry import Presence
from syncer.fork.fork import Fork
from syncer.fork.state import ForkState
from syncer.fork.targets import namespace
from syncer.git.command import FetchError
from syncer.git.objects import ObjectId, short
from syncer.phrases import count
from syncer.pick.operations import name_for
from syncer.pick.plan import PickPlan
from syncer.track.changes import Change
from syncer.track.scan import Scanner, ScanRequest
from syncer.track.status import StatusReport, changes_of, refs_to_show, status_of
from syncer.upstream.history import DAY
from syncer.upstream.refs import parse_refs

BUMPS, CURES, UNDOS = "bump-from-", "cure-", "undo-"

_VERBS = {"reverted": "revert", "relanded": "reland"}


@dataclass(frozen=True)
class DesiredChange:
    """A change that a branch should pick."""

    refs: Sequence[str]
    commits: Sequence[ObjectId]
    """The upstream commits that a branch must have picked to count as having the change."""
    pinned_head: ObjectId | None = None
    subject: str = ""
    applies: bool | None = None
    """Whether it picks cleanly by itself. None if that has not been tried."""


@dataclass
class DesiredBranch:
    """A branch that should be on its way into the fork."""

    branch: str
    parts: list[DesiredChange] = field(default_factory=list)
    is_revert: bool = False
    is_tracked: bool = False
    """Whether it is wanted for a tracked or carried change, and not just by a watch rule."""
    plan: PickPlan | None = None
    """Its picks, if a search has proved them already."""

    @property
    def subject(self) -> str:
        return and_more([part.subject for part in self.parts if part.subject])

    @property
    def may_conflict(self) -> bool:
        """Whether one of its changes is known not to apply by itself."""
        return any(part.applies is False for part in self.parts)

    @property
    def refs(self) -> list[str]:
        return list(dict.fromkeys(ref for part in self.parts for ref in part.refs))

    @property
    def commits(self) -> list[ObjectId]:
        return [commit for part in self.parts for commit in part.commits]

    @property
    def pinned_heads(self) -> list[ObjectId]:
        return [part.pinned_head for part in self.parts if part.pinned_head]


@dataclass(frozen=True)
class SkippedChange:
    """A tracked change that is not picked, for a reason that a person may want to know."""

    ref: str
    reason: str


class DesiredState:
    """The branches that the config asks for now. With `words`, those changes in one branch."""

    def __init__(
        self,
        state: ForkState,
        words: Sequence[str],
        status: StatusReport | None = None,
        only_tracked: bool = False,
    ) -> None:
        """`status` spares working it out again. `only_tracked` leaves out watch rules and bumps."""
        fork = state.session.fork
        self._state, self._config, self._prefix = state, fork.config, scheduled_prefix(fork)
        self._branches: dict[str, DesiredBranch] = {}
        self._seen: set[ObjectId] = set()
        self._only_tracked = only_tracked
        self.skipped: list[SkippedChange] = []
        self.status = status = status or status_of(state, refs_to_show(fork, words), not words, "")
        self.is_partial = only_tracked or any(c.upstream == "unknown" for c in status.changes)
        """Something was not looked up, so a change that is not wanted now may yet be."""
        self._together = None
        if words and len(status.changes) > 1:
            self._together = name_for(parse_refs(words, self._config.upstream.repo))
        for change in status.changes:
            self._add(change, change.entry.group if change.entry else None, is_named=bool(words))
        if not words:
            self._add_reverts_and_relands()
        for desired in self._branches.values():
            desired.is_tracked = bool(desired.commits or desired.pinned_heads)
        if fork.watched and not (words or only_tracked):
            self._add_watched()
        self._add_undos()
        if not (words or only_tracked) and self._may_bump():
            self._add_branch(bump_branch(state), [])

    def __iter__(self) -> Iterator[DesiredBranch]:
        """Yield the branches, with reverts first: those take a known fault out of the fork."""
        return iter(sorted(self._branches.values(), key=lambda desired: not desired.is_revert))

    def among_left_out(self, branches: Sequence[str]) -> dict[str, list[ObjectId]]:
        """Of the branches that `only_tracked` left out, find those that may still be wanted.

        Each comes with its commits, if its name tells them.
        """
        state, fork = self._state, self._state.session.fork
        if not self._only_tracked:
            return {}
        groups = {f"{self._prefix}group-{rule.group}" for rule in fork.watched if rule.group}
        found: dict[str, list[ObjectId]] = {}
        for branch in (branch for branch in branches if branch not in self._branches):
            kind, _, word = branch.removeprefix(self._prefix).partition("-")
            if kind in ("pr", "commit") and fork.watched:
                refs = parse_refs([word], self._config.upstream.repo)
                lacking = (c for c in changes_of(state, refs, True) if not c.fork.is_held)
                if commits := [commit for change in lacking for commit in change.live]:
                    found[branch] = commits
            elif branch in groups or (BUMPS in branch and branch == bump_branch(state)):
                found[branch] = []
        return found

    def _add_reverts_and_relands(self) -> None:
        """Follow upstream where it has reverted or replaced a pick that the fork carries."""
        for alert in self.status.alerts:
            if alert.local_revert:
                # A person made the revert, and only a person knows whether its reason is gone.
                reason = f"{alert.subject}: {alert.words}"
                self.skipped.append(SkippedChange(short(alert.fork_commit), reason))
            elif alert.kind != "fixed":
                subject = self._state.session.upstream.graph[alert.by[0]].subject
                part = DesiredChange(alert.by, alert.by, subject=subject)
                name = f"{_VERBS[alert.kind]}-{short(alert.by[0])}"
                self._note(name, part, is_revert=alert.kind == "reverted")

    def _add_watched(self) -> None:
        scan = Scanner(self._state, ScanRequest()).run()
        self.is_partial |= bool(scan.unchecked)
        for found in scan.found:
            if found.is_offered:
                self._add(found.change, found.group, is_named=False)

    def _add_undos(self) -> None:
        """Want the revert of each workaround that is no longer needed."""
        for change in self.status.changes:
            if change.workaround and change.workaround.state == "ready":
                name = self._prefix + UNDOS + short(change.workaround.commit)
                self._add_branch(name, [change.ref], f'Revert "{change.workaround.subject}"')
                self._branches[name].is_tracked = True
            elif change.workaround and change.workaround.state == "unknown":
                reason = f"its workaround {short(change.workaround.commit)} is not in the fork"
                self.skipped.append(SkippedChange(change.ref, reason))

    def _add_branch(self, branch: str, refs: Sequence[str], subject: str = "") -> None:
        desired = self._branches.setdefault(branch, DesiredBranch(branch))
        desired.parts.append(DesiredChange(refs, (), subject="" if desired.parts else subject))

    def _may_bump(self) -> bool:
        try:
            return is_bump_due(self._state)
        except FetchError:
            # The bump then reports that, and holds back nothing else.
            return True

    def _add(self, change: Change, group: str | None, is_named: bool) -> None:
        """Put a change, or upstream's revert of it, in a branch, or say why it is skipped."""
        pin, reason = change.entry.head if change.entry else None, None
        if change.upstream == "open" and pin and pin == change.head:
            if change.fork is not Presence.PICKED:
                part = DesiredChange([str(change.pr)], (), ObjectId(pin), f"PR {change.pr}")
                self._note(_name(change, group), part)
        elif change.upstream == "open" and pin:
            reason = f"its head has moved from the pinned {short(pin)}"
        elif change.reverts:
            subject = f'Revert "{change.subject}"'
            part = DesiredChange(change.reverts, change.reverts, None, subject, change.applies)
            self._note(f"revert-{short(change.reverts[-1])}", part, is_revert=True)
        elif not change.live:
            reason = change.fork_evidence if change.fork is Presence.OUTDATED else None
            if is_named or change.upstream == "unknown":
                reason = reason or change.upstream_evidence
        elif self._was_turned_down(change) and not is_named:
            reason = "the fork undid it, so only a person picks it again"
        elif change.possible_revert and not (is_named or change.fork.is_held):
            taker = short(change.possible_revert.commit)
            reason = f"upstream possibly reverted it in {taker}, so only a person picks it"
        else:
            fixes = [fix.commit for fix in change.fixes] if self._config.schedule.with_fixes else []
            missing = [] if change.fork.is_held else change.live
            if missing or fixes:
                commits = [*missing, *fixes]
                part = DesiredChange(change.names, commits, None, change.subject, change.applies)
                self._note(_name(change, group), part)
        self.skipped += [SkippedChange(change.ref, reason)] if reason else []

    def _was_turned_down(self, change: Change) -> bool:
        """Whether the fork undid a change of its own will, and not by upstream's revert."""
        if change.fork is not Presence.REVERTED:
            return False
        picks_of = self._state.provenance.picks_of
        followed = any(picks_of(event.commit) for event in change.chain if event.role == "revert")
        return not followed or any(map(picks_of, change.live))

    def _note(self, name: str, part: DesiredChange, is_revert: bool = False) -> None:
        """Put a change in a branch, unless it is in one: it may be both tracked and watched."""
        if self._state.session.fork.layout.prefers_bumps:
            # A pin takes a change only by moving past it.
            if part.commits:
                self._add_branch(bump_branch(self._state), part.commits)
        elif not part.commits or not self._seen.issuperset(part.commits):
            branch = self._prefix + (self._together or name)
            desired = self._branches.setdefault(branch, DesiredBranch(branch, is_revert=is_revert))
            desired.parts.append(part)
            self._seen.update(part.commits)


def and_more(subjects: Sequence[str]) -> str:
    """Name several changes by the first one's subject."""
    more = f", and {count(len(subjects) - 1, 'more change')}" if subjects[1:] else ""
    return subjects[0] + more if subjects else ""


def scheduled_prefix(fork: Fork) -> str:
    """Return the start that the names of the target's scheduled branches share."""
    return f"{namespace(fork)}auto/"


def bump_branch(state: ForkState) -> str:
    """Name the bump's branch, after the old base, which stays the same while upstream moves."""
    session = state.session.for_bump
    start = session.fork.layout.revision(session, state.tip)
    return scheduled_prefix(session.fork) + BUMPS + short(start)


def is_bump_due(state: ForkState) -> bool:
    """Whether a bump would move the base by `schedule.bump_days` or more."""
    config = state.session.fork.config
    if config.schedule.bump_days is None:
        return False
    selector = BaseSelector(state)
    target = selector.choose(BumpTarget(wait_days=config.bump.wait_days))
    if target is None:
        return False
    gain = selector.history.graph[target].committed - state.base.time
    return max(gain, 0) >= config.schedule.bump_days * DAY


def _name(change: Change, group: str | None) -> str:
    if group:
        return f"group-{group}"
    return f"pr-{change.pr}" if change.pr else f"commit-{short(change.chain[0].commit)}"
