"""What a bump would do, as plain data that can be shown and cached."""

from dataclasses import dataclass

from syncer.bump.base_selector import BaseSelector, LaterRevert
from syncer.bump.obsolete import Cause
from syncer.bump.rebase import Kind, Next, PatchAction, RebasePlan
from syncer.fork import trailers
from syncer.fork.state import ForkState
from syncer.git.objects import ObjectId, under


@dataclass(frozen=True)
class RevertedCommit:
    """A commit of the base that a carried patch undoes."""

    commit: ObjectId
    pr: int | None
    subject: str


@dataclass(frozen=True)
class PatchForecast:
    """One carried patch. Its paths are the fork's, with the prefix."""

    commit: ObjectId
    subject: str
    kind: Kind
    next: Next
    cause: Cause | None
    reason: str
    picked_from: list[ObjectId]
    pr: int | None
    paths: list[str]
    conflicts: list[str]
    reverts: list[RevertedCommit]


@dataclass(frozen=True)
class Forecast:
    """The fork's patches, held against one new base."""

    base: ObjectId
    target: ObjectId
    moves: bool
    commits: int | None
    """None if an end of the range is not on the base's branch."""
    patches: list[PatchForecast]
    unexplained: PatchForecast | None
    returning: dict[ObjectId, str]
    """The subjects of the changes that the fork undid, and that the new base brings back."""
    later_reverts: list[LaterRevert]


def forecast(rebase: RebasePlan) -> Forecast:
    state, target = rebase.state, rebase.target.commit
    moves, selector = rebase.target is not state.base, BaseSelector(state)
    crossed = selector.commits_to(target) if moves else []
    later = selector.later_reverts(target) if moves else []
    undone = {c for action in rebase.actions if action.next != "drop" for c in action.reverts}
    return Forecast(
        base=state.base.commit,
        target=target,
        moves=moves,
        commits=None if crossed is None else len(crossed),
        patches=[_of_patch(state, action) for action in rebase.patches],
        unexplained=_of_patch(state, rebase.unexplained) if rebase.unexplained else None,
        returning={commit.id: commit.subject for commit in rebase.returning},
        later_reverts=[one for one in later if one.commit not in undone],
    )


def _of_patch(state: ForkState, action: PatchAction) -> PatchForecast:
    fork, commit = state.session.fork, action.commit
    numbers = trailers.pulls(commit.message, fork.config.upstream.repo)
    numbers += filter(None, map(state.chains.citations.pr, action.sources))
    return PatchForecast(
        commit=commit.id,
        subject=commit.subject,
        kind=action.kind,
        next=action.next,
        cause=action.cause,
        reason=action.reason,
        picked_from=list(action.sources) or state.provenance.trailer_sources(commit),
        pr=next(iter(numbers), None),
        paths=sorted(under(fork.prefix, path) for path in action.paths),
        conflicts=sorted(under(fork.prefix, path) for path in action.conflicts),
        reverts=[
            RevertedCommit(c, state.chains.citations.pr(c), state.session.upstream.graph[c].subject)
            for c in action.reverts
        ],
    )
