"""Warnings about the patches that the fork carries, where upstream has moved on."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Literal

from syncer.fork.advice import advised
from syncer.fork.ancestry import Presence
from syncer.fork.state import ForkState
from syncer.git.objects import Commit, ObjectId, short
from syncer.phrases import listing
from syncer.pick.selection import missing_fixes
from syncer.track.changes import pick_command
from syncer.upstream.chains import Chain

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


def find_alerts(state: ForkState) -> list[Alert]:
    return [*_about_picks(state), *_about_local_reverts(state)]


def _about_picks(state: ForkState) -> list[Alert]:
    picks = _carried_picks(state)
    on_branch = [source for source in picks if source in state.chains.citations.graph]
    state.prepare_trials(state.chains.surroundings(on_branch))
    held: dict[Chain, ObjectId] = {}
    for source in picks:
        held |= {
            chain: source for chain in state.chains.holding(source) if source in chain.versions
        }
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
