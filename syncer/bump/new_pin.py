"""What a pin's new commit has of the patches already, so that a bump need not apply them."""

from dataclasses import replace

from syncer.bump.rebase import Overrides, PatchAction, RebasePlan, RebasePlanner
from syncer.fork.base import fork_point
from syncer.fork.patch_stack import identity


def note_carried_by_target(planner: RebasePlanner, rebase: RebasePlan) -> None:
    """Call kept, with nothing to apply, each patch that the target has and its base lacks."""
    state, target = rebase.state, rebase.target
    session, tag = state.session, state.session.fork.config.fork.subject_prefix
    if session.fork.layout.is_vendored or target.commit in session.upstream.graph:
        return
    mirror = session.mirror_with(target.commit)
    base = fork_point(session, target.commit, mirror)
    copies = {identity(c, tag) for c in mirror.commits(target.commit, f"^{base.commit}")}
    on_base = planner.rebase(base, Overrides(), hindsight=False).actions
    lacking = {action.commit.id for action in on_base if action.next != "drop"}
    patches = {one.commit.id: one.patch for one in rebase.series}
    tree = target.tree_builder(session.scratch)

    def is_carried(action: PatchAction) -> bool:
        if action.commit.id not in lacking:
            return False
        merge = state.merger.merge(patches.get(action.commit.id, action.rest.patch), tree)
        is_refreshed = bool(merge.conflicts) and identity(action.commit, tag) in copies
        return merge.changes_nothing or is_refreshed

    reason = "the new pin carries it"
    rebase.actions = [
        replace(action, next="keep", cause=None, reason=reason, conflicts=(), is_in_target=True)
        if is_carried(action)
        else action
        for action in rebase.actions
    ]


def is_pinned_already(rebase: RebasePlan) -> bool:
    """Whether the pin is the target with patches on top, none of which would go."""
    state, target = rebase.state, rebase.target.commit
    if state.session.fork.layout.is_vendored:
        return False
    is_under_pin = target == state.base.commit or target in state.history.position
    return is_under_pin and all(action.next != "drop" for action in rebase.actions)
