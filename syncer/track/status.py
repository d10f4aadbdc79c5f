"""`status`: the tracked changes, and warnings about whatever else the fork carries."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from syncer.config.tables import TrackTable
from syncer.errors import UsageError
from syncer.fork import trailers
from syncer.fork.carried import ForkPatch
from syncer.fork.fork import Fork
from syncer.fork.session import open_session
from syncer.fork.standing import standing
from syncer.fork.state import ForkState
from syncer.git.mirror import FetchError
from syncer.git.objects import ObjectId, short
from syncer.github.connection import GitHubError
from syncer.pick.series import missing_fixes
from syncer.track.changes import (
    Change,
    landed_change,
    pick_command,
    unknown_change,
    unmerged_change,
)
from syncer.track.lists import listed_ref
from syncer.track.workarounds import Workaround, workaround_state
from syncer.upstream.chains import Chain
from syncer.upstream.refs import PullRef, RangeRef, Ref, parse_refs
from syncer.upstream.resolve import ResolvedCommit, Unmerged, UnresolvedError
from syncer.upstream.wording import plain_title

Answer = list[ResolvedCommit] | Unmerged | str
"""A string says why nothing is known."""


@dataclass(frozen=True)
class Alert:
    """Upstream has moved on from a commit that the fork carries a pick of."""

    fork_commit: ObjectId
    commit: ObjectId
    subject: str
    kind: Literal["reverted", "relanded", "fixed"]
    by: list[ObjectId]
    next: str


@dataclass(frozen=True)
class StatusReport:
    branch: str
    base: ObjectId
    changes: list[Change]
    alerts: list[Alert]


def status(fork: Fork, words: Sequence[str], branch: str | None) -> StatusReport:
    branch = branch or fork.config.fork.branch
    with open_session(fork) as session:
        refs = refs_to_show(fork, words)
        return status_of(ForkState(session, fork.commit(branch)), refs, not words, branch)


def refs_to_show(fork: Fork, words: Sequence[str]) -> list[Ref]:
    tracked = list(dict.fromkeys(listed_ref(fork, "track", e.ref) for e in fork.config.track))
    return parse_refs(words, fork.config.upstream.repo) if words else tracked


def status_of(state: ForkState, refs: Sequence[Ref], tolerant: bool, branch: str) -> StatusReport:
    fork = state.session.fork
    tracked = {listed_ref(fork, "track", entry.ref): entry for entry in fork.config.track}
    state.resolver.expect(refs, ration=True)
    answers = {ref: _lookup(state, ref, tolerant) for ref in refs}
    commits = [t.commit for a in answers.values() if isinstance(a, list) for t in a]
    chains = state.follow(commits, "status")
    picks = _carried_picks(state)
    on_branch = [c for c in (*commits, *picks) if c in chains.citations.graph]
    chains.prepare(on_branch, "status-picks")
    with state.trying(chains.surroundings(on_branch), "status"):
        found = {ref: _changes(state, ref, answer) for ref, answer in answers.items()}
        workarounds = _workarounds(state, tracked, found)
        changes = [
            _as_tracked(change, tracked.get(ref), workarounds.get(ref))
            for ref in found
            for change in found[ref]
        ]
        return StatusReport(branch, state.base.commit, changes, _alerts(state, picks))


def _workarounds(
    state: ForkState, tracked: Mapping[Ref, TrackTable], changes: Mapping[Ref, Sequence[Change]]
) -> dict[Ref, Workaround]:
    """A workaround that several entries name waits for them all."""
    shas = {ref: entry.workaround for ref, entry in tracked.items() if entry.workaround}

    def is_in_fork(ref: Ref) -> bool:
        own = changes.get(ref) or _changes(state, ref, _lookup(state, ref, tolerant=True))
        return all(c.fork in ("base", "picked") and c.upstream != "reverted" for c in own)

    found = {}
    for ref, sha in shas.items():
        if ref in changes:
            awaited = (other for other, its in shas.items() if its[:7] == sha[:7])
            found[ref] = workaround_state(
                state.session, state.tip, sha, all(map(is_in_fork, awaited))
            )
    return found


def _as_tracked(change: Change, entry: TrackTable | None, workaround: Workaround | None) -> Change:
    if entry is None:
        return change
    last_step = f"syncer untrack {shlex.quote(entry.ref)}" if change.fork == "base" else None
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
            groups.setdefault(own or state.chains.citations.pr(landing) or landing, {})[chain] = (
                None
            )
    changes = []
    for key, chains in groups.items():
        name = str(key)[:12] if isinstance(ref, RangeRef) else str(ref)
        changes.append(
            landed_change(state, name, key if isinstance(key, int) else None, list(chains))
        )
    return changes


def _carried_picks(state: ForkState) -> dict[ObjectId, ForkPatch]:
    """The upstream commits that the fork's patches come from, by trailer or else by subject."""
    citations = state.chains.citations
    found: dict[ObjectId, ForkPatch] = {}
    repo = state.session.fork.config.upstream.repo
    for patch in state.presence.inventory.carried.patches:
        sources, subject = patch.sources, patch.commit.subject
        numbers = trailers.pulls(patch.commit.message, repo)
        if not sources:
            numbers += map(int, re.findall(r"#(\d{1,9})\b", subject))
            sources = citations.titled(plain_title(subject))[-3:]
        sources += (commit for number in numbers for commit in citations.commits_of(number))
        if not sources and patch.patch.paths:
            # Nothing in its message tells, so content must: it is held against each rival.
            known = state.session.patches
            known.load(citations.spoken_of, "spoken-of")
            sources = [
                c
                for c in citations.spoken_of
                if not patch.patch.paths.isdisjoint(known.patch(c).paths)
            ]
        found |= {source: patch for source in sources if source in citations.graph}
    return found


def _alerts(state: ForkState, picks: dict[ObjectId, ForkPatch]) -> list[Alert]:
    alerts: dict[Chain, Alert] = {}
    for commit, patch in picks.items():
        for chain in state.chains.holding(commit):
            if commit not in chain.versions or chain in alerts:
                continue
            fixes = [fix.commit for fix in missing_fixes(state, [commit])] if chain.live else []
            if len(chain.links) == 1 and not fixes:
                continue
            # Only content shows that the patch really is this change.
            found, last = standing(state, chain), chain.commits[-1]
            about = (patch.commit.id, commit, patch.commit.subject)
            if found.held:
                kind: Literal["relanded", "reverted"] = "relanded" if chain.live else "reverted"
                alerts[chain] = Alert(
                    *about,
                    kind,
                    [last],
                    pick_command(state, [short(last)], state.applies(chain.after(found.held))),
                )
            elif fixes and found.state == "picked":
                command = pick_command(state, [short(last)], True, fixes)
                alerts[chain] = Alert(*about, "fixed", fixes, command)
    return list(alerts.values())
