"""Whether the fork has the bug that an upstream commit repairs.

A commit that reverts another, or names the one that it fixes, repairs the fork if the fork holds
that one. Most fixes name nothing. For those the subject must speak of a fix, and the lines decide:
the fork has the bug if it has at least half of the lines that the fix edits.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from syncer.fork.state import ForkState
from syncer.git.objects import ObjectId, short
from syncer.patches.compare import source_paths
from syncer.patches.lines import HALF, edited_lines_in
from syncer.phrases import count
from syncer.upstream.chains import Chain
from syncer.upstream.wording import FOLLOWING, says_fix

NAMES_A_BUG = re.compile(
    r"\b(bugs?|crash\w*|wrong\w*|incorrect\w*|miscompil\w+|regress\w+|overflow\w*|after free)\b",
    re.IGNORECASE,
)


class Bug(NamedTuple):
    """What an upstream commit repairs, and whether the fork has that."""

    is_in_fork: bool
    evidence: str
    culprits: tuple[ObjectId, ...] = ()
    """The commits that brought the bug, where the repair names them."""


def bugs_repaired_by(state: ForkState, commits: Collection[ObjectId]) -> dict[ObjectId, Bug]:
    """The bug of each of these upstream commits that is a fix or a revert."""
    citations, graph = state.chains.citations, state.session.upstream.graph
    named = _named_by_each(state)
    likely = [
        commit
        for commit in commits
        if commit in graph
        and (
            commit in named
            or _sounds_like_a_fix(graph[commit].subject)
            or citations.made_by(commit)
            or citations.subject_kind(commit)
        )
    ]
    state.follow([*likely, *(culprit for c in likely for culprit in named.get(c, ()))])
    found = state.session.scratch.fetching_together(
        likely, lambda commit: _named_bug(state, commit, named.get(commit, ()))
    )
    unnamed = [commit for commit in likely if not found[commit] and _live_chain(state, commit)]
    found |= _by_lines(state, [c for c in unnamed if _sounds_like_a_fix(graph[c].subject)])
    return {commit: bug for commit, bug in found.items() if bug}


def _sounds_like_a_fix(subject: str) -> bool:
    return says_fix(subject) or bool(NAMES_A_BUG.search(subject))


def _named_by_each(state: ForkState) -> dict[ObjectId, list[ObjectId]]:
    """For each commit, the earlier ones that it may follow up or partly revert."""
    citations, named = state.chains.citations, defaultdict(list)
    for commit in citations.graph.position:
        for citation in citations.naming(commit):
            if citation.verb in (*FOLLOWING, "partly reverts"):
                named[citation.source].append(commit)
    return named


def _live_chain(state: ForkState, commit: ObjectId) -> Chain | None:
    """The chain of which a commit is a version, unless upstream has reverted that for good."""
    chains = state.chains.holding(commit)
    return next((chain for chain in chains if chain.live and commit in chain.versions), None)


def _named_bug(state: ForkState, commit: ObjectId, named: Sequence[ObjectId]) -> Bug | None:
    """The bug of a commit that takes back what the fork has, or that follows up one of `named`."""
    chains, contains = state.chains, state.contains
    for chain in chains.holding(commit):
        if (held := contains.chain(chain).outdated) and commit in chain.after(held):
            return Bug(True, f"it takes back {short(held)}, which the fork has", (held,))
    # Neither the revert of what the fork lacks nor a fix that was reverted is any use to it.
    if not (own := _live_chain(state, commit)):
        return None
    culprits = tuple(
        earlier
        for earlier in named
        if any(later.commit == own.live for later in chains.follow_ups([earlier]))
    )
    if not culprits:
        return None
    held = next((c for c in culprits if _holds_a_version(state, c)), None)
    name, verb = short(held or culprits[0]), "has" if held else "lacks"
    return Bug(bool(held), f"it follows up {name}, which the fork {verb}", culprits)


def _holds_a_version(state: ForkState, commit: ObjectId) -> bool:
    statuses = map(state.contains.chain, state.chains.holding(commit))
    return any(status.is_held or status.outdated for status in statuses)


def _by_lines(state: ForkState, commits: Sequence[ObjectId]) -> dict[ObjectId, Bug]:
    """Judge whether the fork has each fix's bug, by how many of the edited lines the fork has."""
    session, bugs = state.session, {}
    fixes = {commit: session.patches.patch(commit) for commit in commits}
    paths = {fix: source_paths(fix, session.fork.tests) for fix in fixes.values()}
    counts = edited_lines_in(session.scratch, paths, state.vendored_tree)
    for commit, fix in fixes.items():
        if (lines := counts[fix]).size:
            has = f"the fork has {lines.found} of the {count(lines.size, 'line')} that it repairs"
            bugs[commit] = Bug(lines.share >= HALF, has)
    return bugs
