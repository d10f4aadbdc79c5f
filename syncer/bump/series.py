"""The carried patches as a bump takes them: without those that the fork has reverted."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from syncer.fork.own_history import ForkPatch
from syncer.fork.state import ForkState
from syncer.git.lines import load_lines
from syncer.git.objects import Entry, ObjectId
from syncer.git.tree_builder import TreeBuilder


def standing_patches(state: ForkState) -> list[ForkPatch]:
    """The stack, oldest first, less each patch and its revert. It still gives the same tree."""
    series = {one.commit.id: one for one in state.stack.patches}
    changes = (change for one in series.values() for change in one.patch.changes)
    load_lines(state.session.scratch, changes, state.vendored_tree.source)
    state.provenance.search([one.commit for one in state.patches_in_play])
    state.local_reverts.search([one.commit for one in series.values()])
    reverted_by = defaultdict(list)
    for commit in series:
        if (revert := state.reverts.first_of(commit)) and _cancel(state, commit, revert):
            reverted_by[revert.commit.id].append(commit)
    for last in [commit for commit in series if commit in reverted_by]:
        if left_out := [commit for commit in reverted_by[last] if commit in series]:
            order = list(series)
            span = order[order.index(left_out[0]) : order.index(last) + 1]
            if replayed := _without(state, [series[commit] for commit in span], left_out):
                series |= replayed
                for commit in (*left_out, *([] if series[last].patch.changes else [last])):
                    del series[commit]
    return list(series.values())


def _cancel(state: ForkState, commit: ObjectId, revert: ForkPatch) -> bool:
    """Whether a patch and its revert can both go. A pick that still stands stays one."""
    sources, chains = state.provenance.sources, state.chains
    if any(source in chains.holding(source)[0].versions[1:] for source in sources(revert.commit)):
        return False
    return not sources(state.history.commit(commit)) or bool(state.contains.revert_of_pick(commit))


def _without(
    state: ForkState, span: Sequence[ForkPatch], left_out: Sequence[ObjectId]
) -> dict[ObjectId, ForkPatch] | None:
    """The patches of a span that change when some are left out. None if its result would change."""
    scratch, replayed = state.session.scratch, {}
    differing: dict[str, Entry | None] = {}
    for one in span:
        patch = one.patch
        if one.commit.id in left_out:
            differing = {path: old for path, old, _ in patch.changes} | differing
        elif not patch.paths.isdisjoint(differing):
            tree = TreeBuilder(scratch, patch.before, patch.source).apply(differing)
            before, merge = tree.write(), state.merger.merge(patch, tree)
            if merge.conflicts:
                return None
            after = tree.apply(merge.edits).write()
            replayed[one.commit.id] = replace(one, patch=scratch.diff(before, after, patch.source))
            differing |= {path: tree.file(path) for path in (*patch.paths, *merge.edits)}
        for path, _, new in patch.changes:
            if path in differing and differing[path] == new:
                del differing[path]
    revert = replayed.get(span[-1].commit.id, span[-1])
    # A pick that also does something else must stay comparable with upstream's commit.
    is_cut_pick = revert.patch.changes and state.provenance.sources(revert.commit)
    return None if differing or is_cut_pick else replayed
