"""What has become upstream of the commits that a scheduled branch picks."""

from collections.abc import Sequence

from syncer.fork import trailers
from syncer.fork.state import ForkState
from syncer.git.objects import ObjectId
from syncer.review.commit_range import BranchCommit


def superseded_by(state: ForkState, sources: Sequence[ObjectId]) -> list[ObjectId]:
    """The last commits of the chains that have moved on from these picks."""
    landed = [source for source in sources if source in state.session.upstream.graph]
    chains = state.follow(landed)
    lasts = (chain.commits[-1] for source in landed for chain in chains.holding(source))
    return [last for last in dict.fromkeys(lasts) if last not in sources]


def unpinned_picks(state: ForkState, picks: Sequence[BranchCommit]) -> list[ObjectId]:
    """The picks of code that has not landed upstream, at a head that no person has pinned."""
    pins = {entry.head for entry in state.session.fork.tracked} - {None}
    return [
        pick.commit.id
        for pick in picks
        if trailers.head(pick.commit.message) not in pins
        and not all(has_landed(state, source) for source in pick.sources)
    ]


def has_landed(state: ForkState, source: ObjectId) -> bool:
    if source not in state.session.upstream.graph:
        # That fetches older history if the commit may lie there.
        state.resolver.is_on_branch(source)
    return source in state.session.upstream.graph
