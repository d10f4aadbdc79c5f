"""What the fork should pick now, and which changes share a branch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from syncer.fork.survey import Survey
from syncer.git.objects import ObjectId, short
from syncer.pick.planning import default_branch
from syncer.track.changes import Change
from syncer.track.scan import scan_of
from syncer.track.status import refs_to_show, status_of
from syncer.upstream.refs import parse_refs

BRANCHES = "syncer/auto/"

_VERBS = {"reverted": "revert", "relanded": "reland"}


@dataclass
class Want:
    branch: str
    refs: list[str] = field(default_factory=list)
    commits: list[ObjectId] = field(default_factory=list)
    """A branch that has picked these needs nothing more."""
    pinned_heads: list[ObjectId] = field(default_factory=list)
    is_revert: bool = False


@dataclass(frozen=True)
class Aside:
    """A tracked change that is not picked, for a reason that a person may want to know."""

    ref: str
    reason: str


class Wants:
    """With `words`, those changes alone, in one branch."""

    def __init__(self, survey: Survey, words: Sequence[str]) -> None:
        self._survey, self._config = survey, survey.space.fork.config
        self._wants: dict[str, Want] = {}
        self._seen: set[ObjectId] = set()
        self.asides: list[Aside] = []
        status = status_of(survey, refs_to_show(survey.space.fork, words), not words, "")
        self.is_partial = any(change.upstream == "unknown" for change in status.changes)
        """Something could not be looked up, so a change that is not wanted now may yet be."""
        self._together = None
        if words:
            name = default_branch(parse_refs(words, self._config.upstream.repo))
            self._together = name.removeprefix("syncer/")
        for change in status.changes:
            self._add(change, change.entry.group if change.entry else None, is_named=bool(words))
        for alert in () if words else status.alerts:
            if alert.kind != "fixed":
                self._note(
                    f"{_VERBS[alert.kind]}-{short(alert.by[0])}",
                    alert.by,
                    alert.by,
                    alert.kind == "reverted",
                )
        if self._config.watch and not words:
            scan = scan_of(survey)
            self.is_partial |= bool(scan.unchecked)
            for found in scan.found:
                if found.is_offered:
                    self._add(found.change, found.group, is_named=False)

    def __iter__(self) -> Iterator[Want]:
        """Reverts come first: they take a known fault out of the fork."""
        return iter(sorted(self._wants.values(), key=lambda want: not want.is_revert))

    def _add(self, change: Change, group: str | None, is_named: bool) -> None:
        name = (
            f"pr-{change.pr}"
            if change.pr
            else f"commit-{short(change.chain[0].commit)}"
            if change.chain
            else ""
        )
        name = f"group-{group}" if group else name
        pin = change.entry.head if change.entry else None
        if change.upstream == "open" and pin and pin == change.head:
            if change.fork != "picked":
                self._note(name, [str(change.pr)], [], False).pinned_heads.append(ObjectId(pin))
        elif change.upstream == "open" and pin:
            self.asides.append(
                Aside(change.ref, f"its head has moved from the pinned {short(pin)}")
            )
        elif change.upstream == "unknown":
            self.asides.append(Aside(change.ref, change.upstream_evidence))
        elif change.fork == "reverted" and change.live and not is_named:
            self.asides.append(
                Aside(change.ref, "the fork undid it, so only a person picks it again")
            )
        elif change.reverts:
            self._note(f"revert-{short(change.reverts[-1])}", change.reverts, change.reverts, True)
        elif change.fork == "outdated" and not change.live:
            self.asides.append(Aside(change.ref, change.fork_evidence))
        elif change.live:
            fixes = [fix.commit for fix in change.fixes] if self._config.schedule.with_fixes else []
            missing = [] if change.fork in ("base", "picked") else change.live
            if missing or fixes:
                self._note(name, change.names, [*missing, *fixes], False)
        elif is_named:
            self.asides.append(Aside(change.ref, change.upstream_evidence))

    def _note(
        self, name: str, refs: Sequence[str], commits: Sequence[ObjectId], is_revert: bool
    ) -> Want:
        """A change can be tracked, watched and carried at once. The first to want it has it."""
        want = Want(BRANCHES + (self._together or name), is_revert=is_revert)
        if not commits or not self._seen.issuperset(commits):
            want = self._wants.setdefault(want.branch, want)
            want.refs += (ref for ref in refs if ref not in want.refs)
            want.commits += commits
            self._seen.update(commits)
        return want
