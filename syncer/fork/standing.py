"""Where the fork stands with a change: which version of it, if any, the fork holds."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from syncer.fork import trailers
from syncer.fork.carried import ForkPatch
from syncer.fork.presence import Finding, Holding
from syncer.fork.state import ForkState
from syncer.git.objects import ObjectId, short
from syncer.upstream.chains import Chain

StateName = Literal["absent", "base", "picked", "partial", "outdated", "reverted", "unknown"]

_STATES: dict[Holding, StateName] = {
    Holding.BASE: "base",
    Holding.PICKED: "picked",
    Holding.PARTIAL: "partial",
    Holding.UNDONE: "reverted",
    Holding.ABSENT: "absent",
}


@dataclass(frozen=True)
class Standing:
    state: StateName
    evidence: str
    held: ObjectId | None = None
    """The version that the fork holds, if upstream has since reverted it."""

    @property
    def is_current(self) -> bool:
        return self.state in ("base", "picked")


def standing(state: ForkState, chain: Chain) -> Standing:
    old = {v: _old_version(state, chain, v) for v in chain.versions if v != chain.live}
    live = chain.live and state.presence.of(state.wanted(chain.live))
    if held := [version for version, finding in old.items() if finding.present]:
        # One version can contain another, and then a trailer tells best which the fork took.
        version = next(filter(state.presence.inventory.picks_of, reversed(held)), held[-1])
        updates = map(state.session.patches.patch, chain.after(version))
        if not (live and live.present) or state.net_effect(updates):
            evidence = f"it holds the reverted {short(version)}: {old[version].reason}"
            return Standing("outdated", evidence, version)
    if chain.live and live and live.holding is not Holding.ABSENT:
        return Standing(_STATES[live.holding], live.reason)
    if undone := [finding for finding in old.values() if finding.holding is Holding.UNDONE]:
        return Standing("reverted", undone[-1].reason)
    if chain.live and (there := _files_there(state, chain.live)):
        return Standing("partial", f"it has the change to {there[0]}, but not all the rest")
    return Standing("absent", "it has no pick of this, and not its content")


def unmerged_picks(state: ForkState, pr: int) -> list[ForkPatch]:
    """The carried picks that were made from a PR before it had landed, oldest first."""
    inventory, repo = state.presence.inventory, state.session.fork.config.upstream.repo
    if not inventory.mentions(trailers.HEAD):
        return []
    return [
        patch
        for patch in inventory.carried.patches
        if trailers.head(patch.commit.message)
        and trailers.pulls(patch.commit.message, repo) == [pr]
    ]


def stale_picks(state: ForkState, pr: int, commits: Collection[ObjectId]) -> list[ForkPatch]:
    """Those of a PR's unmerged picks that its present `commits` no longer include."""
    return [pick for pick in unmerged_picks(state, pr) if set(pick.sources).isdisjoint(commits)]


def _old_version(state: ForkState, chain: Chain, version: ObjectId) -> Finding:
    wanted, presence = state.wanted(version), state.presence
    finding = presence.of(wanted)
    # The base may have taken a revert whose message does not show it for one.
    if (
        finding.holding is Holding.BASE
        and presence.ancestry.descends_from(state.session.patches.commit(chain.after(version)[0]))
        and not state.trials.is_in(wanted.patch, state.vendored_tree)
    ):
        return Finding(Holding.UNDONE, "the base took it and reverted it")
    return finding


def _files_there(state: ForkState, commit: ObjectId) -> list[str]:
    tree, base = state.vendored_tree, state.base_tree
    changes = state.session.patches.patch(commit).changes
    return [path for path, _, new in changes if tree.file(path) == new != base.file(path)]
