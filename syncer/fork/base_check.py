"""Checks the recorded base against the content, which a sync without trailers leaves behind."""

from collections import Counter

from syncer.fork.matching import Evidence
from syncer.fork.state import ForkState
from syncer.git.objects import ObjectId
from syncer.upstream.patches import Patches

_SAMPLED_FILES = 100
# Fewer commits in a row may well have been picked.
_FEWEST_COMMITS = 10


def likelier_base(state: ForkState) -> ObjectId | None:
    """A later commit that the vendored tree is closer to, unless picks explain that."""
    session, history, base = state.session, state.session.base_history, state.base
    differing = _differing(state, base.tree)
    history.update(since=base.time)
    if not differing or base.commit not in history.graph:
        return None
    sample = sorted(differing)[:: max(1, len(differing) // _SAMPLED_FILES)]
    edits = history.graph.ordered(history.mirror.edits_since(history.tip, base.commit, sample))
    patches = Patches(session.scratch, history.mirror)
    patches.load(edits)
    # Each edit brings some of the sampled files to the fork's version, or takes them away from it.
    is_equal, equal_after = Counter[str](), {}
    for commit in edits:
        for path, _, new in patches.patch(commit).changes:
            if path in differing:
                is_equal[path] = new == state.vendored_tree.file(path)
        equal_after[history.graph.landing_of(commit).id] = is_equal.total()
    best = max(equal_after, key=equal_after.__getitem__, default=None)
    if not best or len(_differing(state, session.scratch.tree_of(best))) >= len(differing):
        return None
    crossed = [commit.id for commit in history.graph.between(base.commit, best)]
    if len(crossed) < _FEWEST_COMMITS:
        return None
    sampled = crossed[:: max(1, len(crossed) // _SAMPLED_FILES)]
    return best if 2 * sum(_is_picked(state, commit) for commit in sampled) < len(sampled) else None


def _differing(state: ForkState, tree: ObjectId) -> frozenset[str]:
    vendored = state.vendored_tree
    return state.session.scratch.diff(tree, vendored.write(), vendored.source).paths


def _is_picked(state: ForkState, commit: ObjectId) -> bool:
    return any(one.match.evidence > Evidence.CONTENT for one in state.provenance.picks_of(commit))
