"""One change: what happened to it upstream, and whether the fork has it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from syncer.config.tables import TrackTable
from syncer.fork import trailers
from syncer.fork.standing import Standing, StateName, stale_picks, standing, unmerged_picks
from syncer.fork.state import ForkState
from syncer.git.objects import ObjectId, short
from syncer.phrases import count, listing
from syncer.pick.plan import Fix
from syncer.pick.series import missing_fixes
from syncer.track.workarounds import Workaround
from syncer.upstream.chains import Chain, Role
from syncer.upstream.resolve import Unmerged

UpstreamState = Literal["open", "closed", "landed", "reverted", "relanded", "unknown"]


@dataclass(frozen=True)
class Event:
    commit: ObjectId
    role: Role
    pr: int | None
    subject: str
    time: int


@dataclass(frozen=True)
class Change:
    ref: str
    pr: int | None
    upstream: UpstreamState
    upstream_evidence: str
    fork: StateName
    fork_evidence: str
    next: str | None = None
    """The command to run, if there is anything to do."""
    live: list[ObjectId] = field(default_factory=list)
    chain: list[Event] = field(default_factory=list)
    fixes: list[Fix] = field(default_factory=list)
    """The follow-ups that the fork lacks."""
    head: ObjectId | None = None
    reason: str | None = None
    applies: bool | None = None
    """Whether what the fork lacks picks cleanly by itself. None if there is nothing to pick."""
    names: list[str] = field(default_factory=list)
    """The REFs that pick its live version."""
    reverts: list[ObjectId] = field(default_factory=list)
    """Upstream's reverts of what the fork holds."""
    entry: TrackTable | None = None
    workaround: Workaround | None = None

    @property
    def subject(self) -> str:
        return self.chain[0].subject if self.chain else ""


def landed_change(state: ForkState, ref: str, pr: int | None, chains: Sequence[Chain]) -> Change:
    """A change on upstream's branch. It has one chain for each of its commits."""
    graph, citations = state.chains.citations.graph, state.chains.citations
    roles = {commit: role for chain in chains for commit, role in chain.links}
    events = [
        Event(
            commit,
            roles[commit],
            citations.pr(commit),
            graph[commit].subject,
            graph[commit].committed,
        )
        for commit in graph.ordered(roles)
    ]
    live = graph.ordered({chain.live for chain in chains if chain.live})
    upstream_state, evidence = _upstream_state(chains, events, live)
    standings = [standing(state, chain) for chain in chains]
    held = _stale_standing(state, pr, chains) or _together(chains, standings)
    fixes = missing_fixes(state, live)
    command, steps = None, _updates(chains, standings)
    applies = not steps or state.applies(steps)
    gone = [c.commits[-1] for c, s in zip(chains, standings, strict=True) if s.held and not c.live]
    # The REF itself may name a revert, which `pick` would take at its word.
    names = [str(pr)] if pr and all(chain.live for chain in chains) else list(map(short, live))
    if gone:
        command = pick_command(state, list(map(short, gone)), applies)
    elif live and (fixes or not held.is_current):
        command = pick_command(state, names, applies, [fix.commit for fix in fixes])
    return Change(
        ref,
        pr,
        upstream_state,
        evidence,
        held.state,
        held.evidence,
        command,
        live,
        events,
        fixes,
        applies=applies if steps else None,
        names=names,
        reverts=gone,
    )


def _updates(chains: Sequence[Chain], standings: Sequence[Standing]) -> set[ObjectId]:
    """The commits that would bring the fork to upstream's state."""
    return {
        commit
        for chain, found in zip(chains, standings, strict=True)
        if not found.is_current
        for commit in (chain.after(found.held) if found.held else filter(None, [chain.live]))
    }


def pick_command(
    state: ForkState, names: Sequence[str], applies: bool, fixes: Sequence[ObjectId] = ()
) -> str:
    if not state.session.fork.layout.is_vendored:
        return " ".join(["syncer bump --to-include", *dict.fromkeys(names), *map(short, fixes)])
    flags = ["--with-deps"] * (not applies) + ["--with-fixes"] * bool(fixes)
    return " ".join(["syncer pick", *dict.fromkeys(names), *flags])


def unmerged_change(state: ForkState, ref: str, unmerged: Unmerged) -> Change:
    pull, head = unmerged.pull, ObjectId(unmerged.pull.head)
    is_open, can_pick = pull.state == "open", state.session.fork.layout.is_vendored
    command = f"syncer pick {pull.number} --allow-open" if is_open and can_pick else None
    held = Standing("absent", "it has no pick of this")
    if picks := unmerged_picks(state, pull.number):
        names = [short(pick.commit.id) for pick in reversed(picks)]
        picked_at = trailers.head(picks[-1].commit.message) or head
        if pull.state == "closed":
            held = Standing("outdated", f"it carries {listing(names)}, which will not land")
            command = f"git revert {' '.join(names)}"
        elif picked_at != head:
            held = Standing("outdated", f"picked at {short(picked_at)}, but the head has moved")
        else:
            held, command = Standing("picked", f"picked at this head, as {listing(names)}"), None
    upstream_state: UpstreamState = "open" if is_open else "closed"
    evidence = f"{unmerged.why}; its head is {short(head)}"
    return Change(
        ref, pull.number, upstream_state, evidence, held.state, held.evidence, command, head=head
    )


def unknown_change(state: ForkState, ref: str, pr: int | None, why: str) -> Change:
    """Upstream is silent, but the fork's own trailers may still tell."""
    inventory, repo = state.presence.inventory, state.session.fork.config.upstream.repo
    carried = inventory.carried.patches if pr and inventory.mentions(f"#{pr}") else ()
    if picks := [p.commit.id for p in carried if pr in trailers.pulls(p.commit.message, repo)]:
        return Change(ref, pr, "unknown", why, "picked", f"it carries {listing(map(short, picks))}")
    return Change(ref, pr, "unknown", why, "unknown", "its commits are not known")


def _upstream_state(
    chains: Sequence[Chain], events: Sequence[Event], live: Sequence[ObjectId]
) -> tuple[UpstreamState, str]:
    reverts = [short(chain.commits[-1]) for chain in chains if not chain.live]
    if not live:
        return "reverted", f"reverted in {listing(dict.fromkeys(reverts))}"
    partial = [*reverts, *(short(commit) for chain in chains for commit in chain.partial_reverts)]
    flag = f", and partly reverted in {listing(dict.fromkeys(partial))}" if partial else ""
    if any(event.role == "reland" and event.commit in live for event in events):
        times = count(sum(event.role == "revert" for event in events), "revert")
        return "relanded", f"live as {listing(map(short, live))}, after {times}{flag}"
    return "landed", f"landed as {listing(map(short, live))}{flag}"


def _stale_standing(state: ForkState, pr: int | None, chains: Sequence[Chain]) -> Standing | None:
    """How the fork stands if it picked this PR while that was open, and the PR changed since."""
    commits = [chain.live or chain.commits[0] for chain in chains]
    if not (stale := stale_picks(state, pr, commits) if pr else []):
        return None
    undo = [pick.patch.reversed() for pick in reversed(stale)]
    redo = [state.session.patches.patch(chain.live) for chain in chains if chain.live]
    names = listing(short(pick.commit.id) for pick in stale)
    if state.net_effect([*undo, *redo]) is False:
        return Standing("picked", f"picked while open, as {names}, and it merged unchanged")
    return Standing("outdated", f"picked while open, as {names}, and it has changed since")


def _together(chains: Sequence[Chain], standings: Sequence[Standing]) -> Standing:
    if outdated := [found for found in standings if found.state == "outdated"]:
        return outdated[0]
    wanted = [s for c, s in zip(chains, standings, strict=True) if c.live] or list(standings)
    have = [found for found in wanted if found.is_current]
    if have and len(have) < len(wanted):
        return Standing("partial", f"it has {len(have)} of the {len(wanted)} commits")
    return max(wanted, key=lambda found: found.state not in ("base", "absent"))
