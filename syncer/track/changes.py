"""One change: what happened to it upstream, and whether the fork has it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from syncer.config.tables import TrackTable
from syncer.fork import trailers
from syncer.fork.advice import advised
from syncer.fork.ancestry import ChangeStatus, Presence
from syncer.fork.state import ForkState
from syncer.git.objects import ObjectId, short
from syncer.phrases import count, listing
from syncer.pick.plan import Fix
from syncer.pick.selection import drop_command, missing_fixes
from syncer.track.lists import Workaround
from syncer.upstream.chains import Chain, Role
from syncer.upstream.citations import Mention
from syncer.upstream.resolve import Unmerged

UpstreamState = Literal["open", "closed", "landed", "reverted", "relanded", "unknown"]


@dataclass(frozen=True)
class Event:
    """A landing, revert or reland in a change's timeline."""

    commit: ObjectId
    role: Role
    pr: int | None
    subject: str
    time: int


@dataclass(frozen=True)
class Change:
    """One change's state upstream and in the fork, and the command to run next."""

    ref: str
    pr: int | None
    upstream: UpstreamState
    upstream_evidence: str
    fork: Presence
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
    mentions: list[Mention] = field(default_factory=list)
    """The commits that name it, and are not taken for follow-ups."""
    possible_relands: list[Mention] = field(default_factory=list)
    possible_fixes: list[Mention] = field(default_factory=list)
    """The later commits that seem to repair its lines, and do not name it."""
    possible_revert: Mention | None = None
    """The commit that took most of it away, if that is not plainly a revert."""

    @property
    def subject(self) -> str:
        return self.chain[0].subject if self.chain else ""


def landed_change(state: ForkState, ref: str, pr: int | None, chains: Sequence[Chain]) -> Change:
    """A change on upstream's branch. It has one chain for each of its commits."""
    graph, citations = state.chains.citations.graph, state.chains.citations
    roles = {commit: role for chain in chains for commit, role in chain.links}
    landed = (graph[commit] for commit in graph.ordered(roles))
    events = [Event(c.id, roles[c.id], citations.pr(c.id), c.subject, c.committed) for c in landed]
    live = graph.ordered({chain.live for chain in chains if chain.live})
    upstream_state, evidence = _upstream_state(chains, events, live)
    statuses = {chain: state.contains.chain(chain) for chain in chains}
    status = state.contains.pull_request(pr, chains)
    fixes = missing_fixes(state, live)
    command, steps = None, _updates(statuses)
    applies = not steps or state.applies(steps)
    gone = [chain.commits[-1] for chain in chains if statuses[chain].outdated and not chain.live]
    # The REF itself may name a revert, which `pick` would take at its word.
    names = [str(pr)] if pr and all(chain.live for chain in chains) else list(map(short, live))
    if gone:
        command = pick_command(state, gone, applies)
    elif live and (fixes or not status.is_held):
        # No bump brings back a change that the base has, and that the fork undid.
        is_passed = all(state.ancestry.descends_from(graph[commit]) for commit in live)
        is_undone = is_passed and not status.is_held
        follow_ups = [fix.commit for fix in fixes]
        command = pick_command(state, live, applies, follow_ups, names, is_undone)
    return Change(
        ref,
        pr,
        upstream_state,
        evidence,
        status.presence,
        status.evidence,
        command,
        live,
        events,
        fixes,
        applies=applies if steps else None,
        names=names,
        reverts=gone,
        mentions=_described(state, state.chains.mentions(chains)),
        possible_relands=_described(state, map(state.chains.possible_reland, chains)),
        possible_fixes=_described(state, state.chains.possible_fixes(chains)),
        possible_revert=next(iter(_described(state, (c.possible_revert for c in chains))), None),
    )


def _described(state: ForkState, commits: Iterable[ObjectId | None]) -> list[Mention]:
    return list(map(state.chains.citations.mention, dict.fromkeys(filter(None, commits))))


def _updates(statuses: Mapping[Chain, ChangeStatus]) -> set[ObjectId]:
    """The commits that would bring the fork to upstream's state."""
    commits = set()
    for chain, status in statuses.items():
        if status.outdated:
            commits.update(chain.after(status.outdated))
        elif chain.live and not status.is_held:
            commits.add(chain.live)
    return commits


def pick_command(
    state: ForkState,
    commits: Sequence[ObjectId],
    applies: bool,
    fixes: Sequence[ObjectId] = (),
    names: Sequence[str] = (),
    is_undone: bool = False,
) -> str | None:
    """The command that brings commits, if any can. A pin takes them by a bump where it may."""
    fork, names = state.session.fork, names or list(map(short, commits))
    if fork.layout.prefers_bumps and not (is_undone and fork.layout.takes_patches):
        if state.can_bump_to([*commits, *fixes]):
            return advised(fork, "bump", "--to-include", *dict.fromkeys(names), *map(short, fixes))
        if not fork.layout.takes_patches:
            return None
    flags = {"--with-deps": not applies, "--with-fixes": bool(fixes)}
    return advised(fork, "pick", *dict.fromkeys(names), *filter(flags.get, flags))


def unmerged_change(state: ForkState, ref: str, unmerged: Unmerged) -> Change:
    pull, head = unmerged.pull, ObjectId(unmerged.pull.head)
    is_open, can_pick = pull.state == "open", state.session.fork.layout.takes_patches
    pick = advised(state.session.fork, "pick", str(pull.number), "--allow-open")
    command = pick if is_open and can_pick else None
    presence, fork_evidence = Presence.ABSENT, "it has no pick of this"
    if picks := state.provenance.unmerged_picks(pull.number):
        names = [short(pick.commit.id) for pick in reversed(picks)]
        picked_at = trailers.head(picks[-1].commit.message) or head
        presence = Presence.OUTDATED
        if pull.state == "closed":
            fork_evidence = f"it carries {listing(names)}, which will not land"
            command = drop_command(state, names)
        elif picked_at != head:
            fork_evidence = f"picked at {short(picked_at)}, but the head has moved"
        else:
            presence, command = Presence.PICKED, None
            fork_evidence = f"picked at this head, as {listing(names)}"
    upstream_state: UpstreamState = "open" if is_open else "closed"
    evidence = f"{unmerged.why}; its head is {short(head)}"
    return Change(
        ref, pull.number, upstream_state, evidence, presence, fork_evidence, command, head=head
    )


def unknown_change(state: ForkState, ref: str, pr: int | None, why: str) -> Change:
    """A change of which upstream says nothing. The fork's own trailers may still tell."""
    if picks := state.provenance.trailer_picks(pr) if pr else []:
        names = listing(short(pick.commit.id) for pick in picks)
        return Change(ref, pr, "unknown", why, Presence.PICKED, f"it carries {names}")
    return Change(ref, pr, "unknown", why, Presence.UNKNOWN, "its commits are not known")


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
