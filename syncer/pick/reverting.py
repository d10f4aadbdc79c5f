"""From the changes that `revert` is given to the commits that it undoes."""

import logging
from collections.abc import Sequence

from syncer.fork.advice import advised, advised_git
from syncer.fork.presence import Presence
from syncer.fork.state import ForkState
from syncer.git.objects import ObjectId, short
from syncer.git.trials import Effect
from syncer.phrases import listing
from syncer.sequencer.steps import LocalRevert, Omit, Todo
from syncer.upstream.refs import Ref
from syncer.upstream.resolve import ResolvedCommit

log = logging.getLogger(__name__)


def select_reverts(state: ForkState, refs: Sequence[Ref], reason: str, branch: str) -> list[Todo]:
    """The series, newest first, with the follow-ups that are in its way."""
    named = state.resolver.resolve(refs)
    chains = state.follow([one.commit for one in named], "reverts")
    todos = {todo.commit: todo for todo in (_todo(state, one, reason, branch) for one in named)}
    wanted = [commit for commit, todo in todos.items() if isinstance(todo, LocalRevert)]
    for commit in _newest_first(state, wanted):
        newer = _newest_first(state, [c for c in todos if isinstance(todos[c], LocalRevert)])
        series = newer[: newer.index(commit) + 1]
        held = [
            fix.commit
            for fix in chains.follow_ups([commit])
            if fix.commit not in todos and state.contains.commit(fix.commit).is_held
        ]
        in_the_way = _in_the_way(state, series, held)
        for fix in in_the_way:
            note = f"it follows up {short(commit)}, and is in the way"
            words = f"It follows up {short(commit)}, which cannot be reverted without it."
            todos[fix] = LocalRevert(fix, chains.citations.pr(fix), words, note)
        if left := [short(fix) for fix in held if fix not in in_the_way]:
            message = "The follow-ups of %s stay: %s. Name them to revert them too."
            log.warning(message, short(commit), listing(left))
    return [todos[commit] for commit in _newest_first(state, list(todos))]


def drop_command(state: ForkState, patches: Sequence[str], branch: str | None = None) -> str:
    """The command that takes carried patches out of the target, or out of a branch for it."""
    fork = state.session.fork
    if fork.layout.is_vendored:
        return advised_git(fork, "revert", *patches)
    place = []
    if branch and state.tip != fork.commit(fork.target):
        place = ["--branch", branch] if fork.repo.branch_tip(branch) else ["--onto", state.tip]
    # The patches are commits of the LLVM fork, which git cannot revert from here.
    return advised(fork, "bump", short(state.base.commit), "--drop", ",".join(patches), *place)


def _todo(state: ForkState, named: ResolvedCommit, reason: str, branch: str) -> Todo:
    """Undo the version of a change that the base has, or say why not."""
    graph, chain = state.session.upstream.graph, state.chains.holding(named.commit)[0]
    same_role = [named.commit, *chain.after(named.commit)[1::2]]
    in_base = [c for c in same_role if c in graph and state.ancestry.descends_from(graph[c])]
    commit = in_base[-1] if in_base else named.commit
    pr = named.pr if commit == named.commit else state.chains.citations.pr(commit)
    status = state.contains.commit(commit)
    if status.presence is Presence.REVERTED:
        return Omit(commit, pr, status.evidence)
    if in_base or status.presence is Presence.BASE:
        note = (
            "" if commit == named.commit else f"the base has {short(named.commit)} as this reland"
        )
        return LocalRevert(commit, pr, reason, note)
    refusal = "the base does not have it"
    if picks := state.provenance.picks_of(commit):
        command = drop_command(state, [short(picks[0].pick.commit.id)], branch)
        refusal += f". The fork picked it, and `{command}` undoes that"
    return Omit(commit, pr, refusal, is_refused=True)


def _in_the_way(
    state: ForkState, series: Sequence[ObjectId], follow_ups: Sequence[ObjectId]
) -> list[ObjectId]:
    """The fewest follow-ups with which a series reverts cleanly. None, if no set does."""

    def is_clean(taken: Sequence[ObjectId]) -> bool:
        commits = _newest_first(state, [*series, *taken])
        patches = (state.session.patches.patch(commit).reversed() for commit in commits)
        return state.effect(patches) is not Effect.CONFLICT

    taken = list(follow_ups)
    if not taken or is_clean([]):
        return []
    # A follow-up that conflicts by itself, such as one that later work builds on, is no help.
    while taken and not is_clean(taken):
        taken.pop()
    for fix in reversed(taken):
        if is_clean(fewer := [other for other in taken if other != fix]):
            taken = fewer
    return taken


def _newest_first(state: ForkState, commits: Sequence[ObjectId]) -> list[ObjectId]:
    position = state.session.upstream.graph.position
    return sorted(commits, key=lambda commit: position.get(commit, len(position)), reverse=True)
