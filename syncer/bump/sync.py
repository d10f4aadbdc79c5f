"""The commits that put a new base into the fork."""

import logging
from collections.abc import Sequence
from functools import partial

from syncer.bump.rebase import PatchAction, RebasePlan
from syncer.bump.reverted_sync import RecentSyncs
from syncer.errors import RefusedError
from syncer.fork import trailers
from syncer.fork.ancestry import BaseAncestry
from syncer.fork.layout.protocol import Sync
from syncer.git.objects import ObjectId, short
from syncer.git.tree_builder import TreeBuilder
from syncer.phrases import listing
from syncer.sequencer.message import listed

log = logging.getLogger(__name__)


def check_sync(rebase: RebasePlan) -> None:
    """Refuse a sync that would lose something, or leave something wrong."""
    state, base = rebase.state, rebase.state.base
    if not base.is_fetched and state.session.scratch.tree_of(base.arrival) != base.tree:
        raise RefusedError(
            f"The base {short(base.commit)} cannot be fetched, so edits that its sync commit "
            "folded in would be lost unseen. Name a repository that has it under [base]."
        )
    kept = [action.commit.id for action in rebase.actions if action.is_to_apply]
    state.session.fork.layout.refuse_unsafe_sync(state.tip, rebase.target, kept)
    syncs = RecentSyncs(state)
    # Kept as a patch, such a revert would take that whole range out of every later base.
    for action in rebase.patches:
        is_in_doubt = action.kind == "local" and action.commit.id not in rebase.overrides.keep
        if is_in_doubt and action.next != "drop" and syncs.is_reverted_by(action.commit):
            name = short(action.commit.id)
            raise RefusedError(
                f"{name} reverts an earlier bump. Kept, it would take all of that bump out of "
                f"the new base too. Pass --drop {name}, or --keep {name} if you mean that."
            )


def warn_of_lost_backports(rebase: RebasePlan) -> None:
    """Name the fixes that the old base's branch had backported, and that the new base lacks."""
    state, graph = rebase.state, rebase.state.session.upstream.graph
    new = BaseAncestry(state.session, rebase.target, state.trials)
    kept = {source for one in rebase.actions if one.next != "drop" for source in one.sources}
    lost = [
        short(commit)
        for commit in state.ancestry.backported()
        if commit not in kept
        and not new.has_taken(graph[commit])
        and state.contains.commit(commit).is_held
    ]
    if lost:
        log.warning("The new base lacks %s, which the old one had as backports.", listing(lost, 20))


def write_sync(rebase: RebasePlan) -> tuple[ObjectId, list[PatchAction]]:
    """The fork's commit on the new base, and the patches that are still to be applied to it."""
    state, session = rebase.state, rebase.state.session
    waiting = [action for action in rebase.actions if action.is_to_apply]
    layout, tree, follow = session.fork.layout, rebase.target.tree_builder(session.scratch), []
    if layout.merges_patches:
        follow = waiting = _merge_into(tree, rebase, waiting)
    sync = Sync(state.tip, state.base, rebase.target, tree, partial(_message, rebase, follow))
    return layout.write_sync(session, sync), waiting


def _merge_into(
    tree: TreeBuilder, rebase: RebasePlan, actions: Sequence[PatchAction]
) -> list[PatchAction]:
    """Apply the patches that a merge keeps as they are. Returns those that must follow it."""
    later, held_back = [], set[str]()
    for action in actions:
        is_whole = action.kind != "unexplained" and action.message == action.commit.message
        if action.next == "keep" and is_whole and held_back.isdisjoint(action.paths):
            merge = rebase.merge(action, tree)
            if not merge.conflicts:
                tree.apply(merge.edits)
                continue
        later.append(action)
        held_back |= action.paths
    return later


def _message(
    rebase: RebasePlan, follow: Sequence[PatchAction] = (), marks: Sequence[str] = ()
) -> str:
    fork, old, new = rebase.state.session.fork, rebase.state.base.commit, rebase.target.commit
    config = fork.config
    subject = f"Bump {fork.base_repo} to {short(new)}"
    if old == new:
        subject = f"Change the patches on {fork.base_repo} {short(new)}"
    paragraphs = [f"{config.fork.subject_prefix} {subject}".strip()]
    for heading, actions in (
        ("Dropped:", [action for action in rebase.actions if action.next == "drop"]),
        ("Carried by the new pin:", [action for action in rebase.actions if action.is_in_target]),
        ("Applied again after this merge:", follow),
    ):
        paragraphs += listed(fork, heading, [action.commit for action in actions])
    footer = [*marks, f"{trailers.BASE}: {new}", f"{trailers.PREVIOUS_BASE}: {old}"]
    return "\n\n".join([*paragraphs, "\n".join(footer)]) + "\n"
