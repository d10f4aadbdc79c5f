"""The state of some changes, and warnings about whatever else the fork carries."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from syncer.config.tables import TrackTable
from syncer.errors import UsageError
from syncer.fork.advice import advised
from syncer.fork.ancestry import Presence
from syncer.fork.fork import Fork
from syncer.fork.state import ForkState
from syncer.fork.targets import configured_globs, expand
from syncer.git.command import FetchError
from syncer.git.objects import Commit, ObjectId, short
from syncer.github.connection import GitHubError
from syncer.phrases import listing
from syncer.pick.selection import missing_fixes
from syncer.track.changes import (
    Change,
    landed_change,
    pick_command,
    unknown_change,
    unmerged_change,
)
from syncer.track.lists import Workaround, listed_ref, workaround_state
from syncer.upstream.chains import Chain
from syncer.upstream.refs import PullRef, RangeRef, Ref, parse_refs
from syncer.upstream.resolve import ResolvedCommit, Unmerged, UnresolvedError

_EVENTS = {
    "reverted": "reverted {} in",
    "relanded": "replaced {} with",
    "fixed": "followed {} up in",
}


@dataclass(frozen=True)
class Alert:
    """Upstream has moved on from a commit that the fork carries a pick or a revert of."""

    fork_commit: ObjectId
    commit: ObjectId
    subject: str
    kind: Literal["reverted", "relanded", "fixed"]
    by: list[ObjectId]
    next: str | None
    """None while the base's branch lacks what a bump would have to bring."""
    local_revert: bool = False

    @property
    def words(self) -> str:
        """The news, and what to do about it."""
        if self.next:
            return f"{self.news}. Next: {self.next}"
        return f"{self.news}, but the base's branch does not have that yet"

    @property
    def news(self) -> str:
        """What upstream has done, as a sentence without its full stop."""
        by = listing(map(short, self.by))
        if self.local_revert:
            outcome = ", so this revert can go" if self.next else ""
            return f"Upstream has {self.kind} {short(self.commit)} in {by}{outcome}"
        return f"Upstream has {_EVENTS[self.kind].format(short(self.commit))} {by}"


def _carried_picks(state: ForkState) -> dict[ObjectId, Commit]:
    """The upstream commits that the fork's patches hold, and that upstream has since spoken of."""
    commits = [one.commit for one in state.stack.patches]
    state.provenance.search(commits)
    held = {source: commit for commit in commits for source in state.provenance.sources(commit)}
    chains = state.chains
    return {
        source: commit
        for source, commit in held.items()
        if chains.holding(source)[0].links[1:] or chains.follow_ups([source])
    }


def _about_picks(state: ForkState) -> list[Alert]:
    picks = _carried_picks(state)
    on_branch = [source for source in picks if source in state.chains.citations.graph]
    state.prepare_trials(state.chains.surroundings(on_branch))
    holding = state.chains.holding
    held = {chain: pick for pick in picks for chain in holding(pick) if pick in chain.versions}
    found = state.session.scratch.fetching_together(
        held, lambda chain: _alert(state, chain, held[chain], picks)
    )
    return [alert for chain in held if (alert := found[chain])]


def _alert(
    state: ForkState, chain: Chain, source: ObjectId, picks: Mapping[ObjectId, Commit]
) -> Alert | None:
    status, last = state.contains.chain(chain), chain.commits[-1]
    if status.outdated and status.outdated in picks:
        source = status.outdated
    about = (picks[source].id, source, picks[source].subject)
    if status.outdated:
        command = pick_command(state, [last], state.applies(chain.after(status.outdated)))
        return Alert(*about, "relanded" if chain.live else "reverted", [last], command)
    is_picked = chain.live and status.presence is Presence.PICKED
    if is_picked and (fixes := [fix.commit for fix in missing_fixes(state, [source])]):
        return Alert(*about, "fixed", fixes, pick_command(state, [last], True, fixes))
    return None


def _about_local_reverts(state: ForkState) -> Iterator[Alert]:
    commits = [one.commit for one in state.stack.patches]
    state.local_reverts.search(commits)
    for commit in commits:
        for source in state.local_reverts.undone_by(commit):
            alert = _local_revert_alert(state, commit, source)
            if alert and not state.timeline.revert_of(commit.id):
                yield alert


def _local_revert_alert(state: ForkState, revert: Commit, source: ObjectId) -> Alert | None:
    """What has happened upstream that lets a local revert go, and the command for that."""
    fork, chain = state.session.fork, state.chains.holding(source)[0]
    alert = partial(Alert, revert.id, source, revert.subject, local_revert=True)
    last = chain.commits[-1]
    if last == source or (chain.live and state.chains.is_same_code(source, last)):
        if not (fixes := state.local_reverts.fixes_since(revert, source)):
            return None
        if fork.layout.prefers_bumps and state.can_bump_to(fixes):
            words = ["--to-include", *map(short, fixes), "--drop", short(revert.id)]
            return alert("fixed", fixes, advised(fork, "bump", *words))
        applies = state.applies([source, *(fix.commit for fix in missing_fixes(state, [source]))])
        return alert("fixed", fixes, pick_command(state, [source], applies, fixes))
    if not chain.live:
        command = advised(fork, "bump", "--to-include", short(last))
        return alert("reverted", [last], command if state.can_bump_to([last]) else None)
    if state.contains.commit(last).is_held:
        return None
    return alert("relanded", [last], pick_command(state, [last], state.applies([last])))


Answer = list[ResolvedCommit] | Unmerged | str
"""What upstream says of a REF. A string says why nothing is known."""


@dataclass(frozen=True)
class StatusReport:
    """The changes and the warnings, for one commit of the fork."""

    branch: str
    base: ObjectId
    changes: list[Change]
    alerts: list[Alert]


def without_early_untracking(
    forks: Sequence[Fork], reports: Sequence[StatusReport]
) -> list[StatusReport]:
    """Take back the advice to untrack a change while any target's base still lacks it."""
    everyone = expand(forks[0], configured_globs(forks[0]))
    done = {
        (fork.target, change.entry.ref)
        for fork, report in zip(forks, reports, strict=True)
        for change in report.changes
        if change.entry and change.next == _untrack(fork, change.entry)
    }
    wanted = {e.ref for fork in everyone for e in fork.tracked if (fork.target, e.ref) not in done}

    def revised(change: Change) -> Change:
        entry = change.entry
        is_early = entry and entry.ref in wanted and change.next == _untrack(forks[0], entry)
        return replace(change, next=None) if is_early else change

    return [replace(report, changes=list(map(revised, report.changes))) for report in reports]


def _untrack(fork: Fork, entry: TrackTable) -> str:
    return advised(fork, "untrack", entry.ref)


def refs_to_show(fork: Fork, words: Sequence[str]) -> list[Ref]:
    """Return the REFs that were typed, or else the target's tracked ones."""
    tracked = list(dict.fromkeys(listed_ref(fork, "track", e.ref) for e in fork.tracked))
    return parse_refs(words, fork.config.upstream.repo) if words else tracked


def status_of(state: ForkState, refs: Sequence[Ref], tolerant: bool, branch: str) -> StatusReport:
    """Judge each REF against one commit of the fork, and warn of its outdated patches."""
    changes = changes_of(state, refs, tolerant)
    alerts = [*_about_picks(state), *_about_local_reverts(state)]
    return StatusReport(branch, state.base.commit, changes, alerts)


def changes_of(state: ForkState, refs: Sequence[Ref], tolerant: bool) -> list[Change]:
    """Return the changes that REFs name. If `tolerant`, a wrong REF is `unknown`, and no error."""
    fork = state.session.fork
    tracked = {listed_ref(fork, "track", entry.ref): entry for entry in fork.tracked}
    state.resolver.expect(refs, ration=True)
    answers = {ref: _lookup(state, ref, tolerant) for ref in refs}
    commits = [t.commit for a in answers.values() if isinstance(a, list) for t in a]
    state.follow(commits)
    on_branch = [commit for commit in commits if commit in state.chains.citations.graph]
    state.prepare_trials(state.chains.surroundings(on_branch))
    found = state.session.scratch.fetching_together(
        answers, lambda ref: _changes(state, ref, answers[ref])
    )
    workarounds = _workarounds(state, tracked, found)
    return [
        _as_tracked(fork, change, tracked.get(ref), workarounds.get(ref))
        for ref in answers
        for change in found[ref]
    ]


def _workarounds(
    state: ForkState, tracked: Mapping[Ref, TrackTable], changes: Mapping[Ref, Sequence[Change]]
) -> dict[Ref, Workaround]:
    """Return the state of each entry's workaround. One that several name waits for them all."""
    shas = {ref: entry.workaround for ref, entry in tracked.items() if entry.workaround}

    def is_in_fork(ref: Ref) -> bool:
        own = changes.get(ref) or _changes(state, ref, _lookup(state, ref, tolerant=True))
        return all(c.fork.is_held and c.upstream != "reverted" for c in own)

    found = {}
    for ref, sha in shas.items():
        if ref in changes:
            awaited = (other for other, its in shas.items() if its[:7] == sha[:7])
            is_due = all(map(is_in_fork, awaited))
            found[ref] = workaround_state(state.session, state.tip, sha, is_due)
    return found


def _as_tracked(
    fork: Fork, change: Change, entry: TrackTable | None, workaround: Workaround | None
) -> Change:
    if entry is None:
        return change
    is_in_base = change.fork is Presence.BASE
    last_step = _untrack(fork, entry) if is_in_base else None
    if workaround and workaround.state != "undone":
        last_step = workaround.command if workaround.state == "ready" else None
    command = change.next or last_step
    return replace(change, entry=entry, reason=entry.reason, next=command, workaround=workaround)


def _lookup(state: ForkState, ref: Ref, tolerant: bool) -> Answer:
    try:
        return state.resolver.lookup(ref)
    except (UnresolvedError, GitHubError, FetchError) as error:
        return str(error)
    except UsageError as error:
        # One wrong entry in the list must not hide the state of the others.
        if tolerant:
            return str(error)
        raise


def _changes(state: ForkState, ref: Ref, answer: Answer) -> list[Change]:
    pr = ref.number if isinstance(ref, PullRef) else None
    if isinstance(answer, Unmerged):
        return [unmerged_change(state, str(ref), answer)]
    if isinstance(answer, str) or not answer or answer[0].unmerged:
        why = answer if isinstance(answer, str) else "it is not on upstream's branch"
        return [unknown_change(state, str(ref), pr, why)]
    # A range holds many changes, and so can one revert.
    groups: dict[int | ObjectId, dict[Chain, None]] = {}
    for target in answer:
        for chain in state.chains.holding(target.commit):
            landing = chain.commits[0]
            own = target.pr if landing == target.commit else None
            key = own or state.chains.citations.pr(landing) or landing
            groups.setdefault(key, {})[chain] = None
    changes = []
    for key, chains in groups.items():
        name = str(key)[:12] if isinstance(ref, RangeRef) else str(ref)
        number = key if isinstance(key, int) else None
        changes.append(landed_change(state, name, number, list(chains)))
    return changes
