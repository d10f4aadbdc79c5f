"""What the fork should pick now, and which changes share a branch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from syncer.bump.base_selector import BaseSelector, BumpTarget
from syncer.fork.ancestry import Presence
from syncer.fork.fork import Fork
from syncer.fork.state import ForkState
from syncer.fork.targets import namespace
from syncer.git.mirror import FetchError
from syncer.git.objects import ObjectId, short
from syncer.pick.operations import name_for
from syncer.track.changes import Change
from syncer.track.scan import scan_of
from syncer.track.status import refs_to_show, status_of
from syncer.upstream.history import DAY
from syncer.upstream.refs import parse_refs

BUMPS, UNDOS = "bump-from-", "undo-"

_VERBS = {"reverted": "revert", "relanded": "reland"}


@dataclass(frozen=True)
class DesiredChange:
    """A change that a branch should pick."""

    refs: Sequence[str]
    commits: Sequence[ObjectId]
    """A branch that has picked these has it."""
    pinned_head: ObjectId | None = None


@dataclass
class DesiredBranch:
    """A branch that should be on its way into the fork."""

    branch: str
    parts: list[DesiredChange] = field(default_factory=list)
    is_revert: bool = False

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

    def __init__(self, state: ForkState, words: Sequence[str]) -> None:
        self._state, self._config = state, state.session.fork.config
        self._branches: dict[str, DesiredBranch] = {}
        self._prefix = scheduled_prefix(state.session.fork)
        self._seen: set[ObjectId] = set()
        self.skipped: list[SkippedChange] = []
        status = status_of(state, refs_to_show(state.session.fork, words), not words, "")
        self.is_partial = any(change.upstream == "unknown" for change in status.changes)
        """Something could not be looked up, so a change that is not wanted now may yet be."""
        self._together = None
        if words and len(status.changes) > 1:
            self._together = name_for(parse_refs(words, self._config.upstream.repo))
        for change in status.changes:
            self._add(change, change.entry.group if change.entry else None, is_named=bool(words))
        for alert in () if words else status.alerts:
            if alert.local_revert:
                # A person made the revert, and only a person knows whether its reason is gone.
                reason = f"{alert.subject}: {alert.words}"
                self.skipped.append(SkippedChange(short(alert.fork_commit), reason))
            elif alert.kind != "fixed":
                name = f"{_VERBS[alert.kind]}-{short(alert.by[0])}"
                self._note(
                    name, DesiredChange(alert.by, alert.by), is_revert=alert.kind == "reverted"
                )
        if state.session.fork.watched and not words:
            scan = scan_of(state)
            self.is_partial |= bool(scan.unchecked)
            for found in scan.found:
                if found.is_offered:
                    self._add(found.change, found.group, is_named=False)
        for change in status.changes:
            if change.workaround and change.workaround.state == "ready":
                name = self._prefix + UNDOS + short(change.workaround.commit)
                self._add_branch(name, [change.ref])
            elif change.workaround and change.workaround.state == "unknown":
                reason = f"its workaround {short(change.workaround.commit)} is not in the fork"
                self.skipped.append(SkippedChange(change.ref, reason))
        if not words and self._may_bump():
            self._add_branch(bump_branch(state), [])

    def __iter__(self) -> Iterator[DesiredBranch]:
        """The branches, with reverts first: those take a known fault out of the fork."""
        return iter(sorted(self._branches.values(), key=lambda desired: not desired.is_revert))

    def _add_branch(self, branch: str, refs: Sequence[str]) -> None:
        self._branches.setdefault(branch, DesiredBranch(branch)).parts.append(
            DesiredChange(refs, ())
        )

    def _may_bump(self) -> bool:
        try:
            return is_bump_due(self._state)
        except FetchError:
            # The bump then reports that, and holds back nothing else.
            return True

    def _add(self, change: Change, group: str | None, is_named: bool) -> None:
        pin, reason = change.entry.head if change.entry else None, None
        if change.upstream == "open" and pin and pin == change.head:
            if change.fork is not Presence.PICKED:
                self._note(_name(change, group), DesiredChange([str(change.pr)], (), ObjectId(pin)))
        elif change.upstream == "open" and pin:
            reason = f"its head has moved from the pinned {short(pin)}"
        elif change.reverts:
            part = DesiredChange(change.reverts, change.reverts)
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
                self._note(_name(change, group), DesiredChange(change.names, [*missing, *fixes]))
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
        if not self._state.session.fork.layout.is_vendored:
            # A pin takes a change only by moving past it.
            if part.commits:
                self._add_branch(bump_branch(self._state), part.commits)
        elif not part.commits or not self._seen.issuperset(part.commits):
            branch = self._prefix + (self._together or name)
            self._branches.setdefault(
                branch, DesiredBranch(branch, is_revert=is_revert)
            ).parts.append(part)
            self._seen.update(part.commits)


def scheduled_prefix(fork: Fork) -> str:
    """How the names of the target's scheduled branches start."""
    return f"{namespace(fork)}auto/"


def bump_branch(state: ForkState) -> str:
    """The bump's branch. It is named for the old base, which stays while upstream moves."""
    session = state.session.for_bump
    start = session.fork.layout.revision(session, state.tip)
    return scheduled_prefix(session.fork) + BUMPS + short(start)


def is_bump_due(state: ForkState) -> bool:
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
