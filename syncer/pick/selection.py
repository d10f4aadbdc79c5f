"""Selects the commits to pick or revert, given the REFs that the user named."""

import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from syncer.fork.advice import advised, advised_git
from syncer.fork.ancestry import Presence
from syncer.fork.state import ForkState
from syncer.fork.trailers import Purpose
from syncer.git.objects import ObjectId, short
from syncer.git.trials import Effect
from syncer.phrases import listing
from syncer.pick.plan import Fix
from syncer.sequencer.steps import LocalRevert, Omit, Pick, PickOptions, Revert, Todo
from syncer.upstream.chains import Chain, Chains
from syncer.upstream.refs import PullRef, Ref
from syncer.upstream.resolve import ResolvedCommit

log = logging.getLogger(__name__)


def select(
    state: ForkState, refs: Sequence[Ref], options: PickOptions
) -> tuple[list[Todo], list[Fix]]:
    """Choose the commits to pick, in upstream's order, and list the follow-ups left out."""
    named = [Pick(**vars(resolved)) for resolved in state.resolver.resolve(refs)]
    by_number = {ref.number for ref in refs if isinstance(ref, PullRef)}
    chains = state.follow([todo.commit for todo in named])
    commits = {todo.commit for todo in named}
    chosen: dict[ObjectId, Todo] = {}
    for todo in named:
        for chain in chains.holding(todo.commit):
            exact = options.allow_reverted and not (chain.live and todo.pr in by_number)
            for found in _members(state, chain, todo, commits, exact):
                if isinstance(found, Omit) or found.commit not in chosen:
                    chosen[found.commit] = found
    # A revert of several changes also takes out others that the fork holds. They come back too.
    for commit in [commit for commit in chosen if commit not in commits]:
        for chain in chains.holding(commit):
            if commit not in chain.versions and state.contains.chain(chain).outdated:
                if chain.live:
                    chosen = {found.commit: found for found in up_to_date(state, chain)} | chosen
                else:
                    log.warning(
                        "%s also reverts %s, which the fork holds.",
                        *map(short, (commit, chain.commits[0])),
                    )
    series, fixes = with_fixes(state, list(chosen.values()), options)
    warn_of_possible_reverts(state.chains, [todo.commit for todo in series])
    return _replacing_unmerged(state, in_order(state, series)), fixes


def warn_of_possible_reverts(chains: Chains, commits: Sequence[ObjectId]) -> None:
    """Name the upstream commit that took most of one of these away, unless it is among them."""
    for commit in commits:
        chain = chains.holding(commit)[0]
        if commit == chain.live and (taker := chain.possible_revert) and taker not in commits:
            words = 'Upstream possibly reverted %s: %s "%s" takes most of it away.'
            log.warning(words, short(commit), short(taker), chains.citations.graph[taker].subject)


def with_fixes(
    state: ForkState, todos: Sequence[Todo], options: PickOptions
) -> tuple[list[Todo], list[Fix]]:
    """Add follow-ups to a series if --with-fixes asks. Also returns the follow-ups left out."""
    chosen = {todo.commit: todo for todo in todos}
    versions = [c for c in chosen if any(c in chain.versions for chain in state.chains.holding(c))]
    fixes = missing_fixes(state, versions, chosen)
    if not options.with_fixes:
        return list(todos), fixes
    for fix in fixes:
        purpose = Purpose("follow-up", fix.follows)
        for found in up_to_date(state, state.chains.holding(fix.commit)[0]):
            pick = replace(found, note=found.note or fix.relation, purpose=purpose)
            chosen.setdefault(found.commit, pick)
    return list(chosen.values()), []


def in_order(state: ForkState, todos: Sequence[Todo]) -> list[Todo]:
    """Sort steps into upstream's order. Commits that have not landed come last."""
    return sorted(todos, key=lambda todo: state.session.upstream.graph.rank(todo.commit))


def missing_fixes(
    state: ForkState, commits: Sequence[ObjectId], taken: Collection[ObjectId] = ()
) -> list[Fix]:
    """The follow-ups to these commits that the fork lacks."""
    chains, patches = state.chains, state.session.patches
    found = [item for item in chains.follow_ups(commits) if item.commit not in taken]
    patches.load(item.commit for item in found)
    fixes = []
    for item in found:
        # Without what it follows, a partial revert changes nothing and would seem to be there.
        if not all(state.contains.commit(one).is_held for one in (item.follows, item.commit)):
            pr, subject = chains.citations.pr(item.commit), patches.commit(item.commit).subject
            fixes.append(Fix(item.commit, pr, subject, item.follows, item.is_partial_revert))
    return fixes


def _members(
    state: ForkState, chain: Chain, todo: Pick, named: set[ObjectId], exact: bool
) -> list[Todo]:
    """What to do for a named commit, given the reverts and relands in its chain."""
    asked = [link for link in chain.links if link.commit in named]
    last = asked[-1]
    if exact or len(chain.links) == 1 or last.role == "revert":
        return [todo]
    if chain.live is None:
        if todo.commit != last.commit:
            return [todo]
        revert = short(chain.commits[-1])
        hint = _possible_reland(state, chain)
        refusal = f"upstream reverted it in {revert}{hint}. Pass --allow-reverted to pick it anyway"
        if state.contains.chain(chain).outdated:
            undo = f"The fork holds it: `{advised(state.session.fork, 'pick', revert)}` undoes that"
            refusal = f"upstream reverted it{hint}. {undo}"
        return [Omit(todo.commit, todo.pr, refusal, is_refused=True)]
    if any(link.role == "revert" for link in asked):
        # A range that holds a change and its revert is followed commit by commit.
        return [todo, *(_link(state, chain, commit) for commit in chain.after(last.commit))]
    if last.commit == chain.live == todo.commit and not state.contains.chain(chain).outdated:
        return [todo]
    return [replace(found, instead_of=todo.commit) for found in up_to_date(state, chain)]


def _possible_reland(state: ForkState, chain: Chain) -> str:
    if not (commit := state.chains.possible_reland(chain)):
        return ""
    subject = state.session.upstream.graph[commit].subject
    return f', and possibly relanded it as {short(commit)} "{subject}"'


def up_to_date(state: ForkState, chain: Chain) -> list[Pick]:
    """The picks that bring the fork from the version that it holds to a chain's live one."""
    held = state.contains.chain(chain).outdated if len(chain.links) > 1 else None
    commits = chain.after(held) if held else chain.commits[-1:]
    return [_link(state, chain, commit) for commit in commits]


def _link(state: ForkState, chain: Chain, commit: ObjectId) -> Pick:
    citations, landing = state.chains.citations, chain.commits[0]
    name = f"#{citations.pr(landing)}" if citations.pr(landing) else short(landing)
    if commit == landing:
        note = ""
    elif commit == chain.live:
        note = f"the live version of {name}, which upstream reverted and relanded"
    else:
        note = f"on the way to the live version of {name}"
    return Pick(commit, citations.pr(commit), note=note)


def _replacing_unmerged(state: ForkState, series: list[Todo]) -> list[Todo]:
    """Before a PR's commits, undo the picks that were made from an earlier head of it."""
    by_pull = defaultdict(list)
    for todo in series:
        by_pull[_pull_of(state, todo)].append(todo)
    for pr, own in by_pull.items():
        commits = [todo.commit for todo in own]
        if not (stale := state.contains.stale_picks(pr, commits) if pr else []):
            continue
        if state.contains.is_equivalent(stale, commits):
            same = f"already picked before it changed, as {short(stale[-1].commit.id)}"
            series = [
                Omit(t.commit, t.pr, same, instead_of=_instead_of(t)) if t in own else t
                for t in series
            ]
        else:
            why = f"undoes the pick of an earlier head of #{pr}"
            sources = state.provenance.trailer_sources
            undos = [Revert(sources(p.commit)[-1], pr, p.commit.id, why) for p in reversed(stale)]
            at = series.index(own[0])
            series = [*series[:at], *undos, *series[at:]]
    return series


def _pull_of(state: ForkState, todo: Todo) -> int | None:
    """The PR that a step stands for, which for a reland is the one that was asked for."""
    asked = _instead_of(todo)
    return state.chains.citations.pr(asked) if asked else todo.pr


def _instead_of(todo: Todo) -> ObjectId | None:
    return todo.instead_of if isinstance(todo, Pick) else None


def select_reverts(state: ForkState, refs: Sequence[Ref], reason: str, branch: str) -> list[Todo]:
    """Choose the commits to revert, newest first, with the follow-ups that are in the way."""
    named = state.resolver.resolve(refs)
    chains = state.follow([one.commit for one in named])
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
    if fork.layout.commits_are_patches:
        return advised_git(fork, "revert", *patches)
    place = []
    if branch and state.tip != fork.commit(fork.target):
        place = ["--branch", branch] if fork.repo.branch_tip(branch) else ["--onto", state.tip]
    # The patches are commits of the LLVM fork, which git cannot revert from here.
    return advised(fork, "bump", short(state.base.commit), "--drop", ",".join(patches), *place)


def _todo(state: ForkState, named: ResolvedCommit, reason: str, branch: str) -> Todo:
    """The step that reverts the version of a change which the base has, or says why not."""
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
    """The fewest follow-ups with which a series reverts cleanly. Empty if no set does."""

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
    return sorted(commits, key=state.session.upstream.graph.rank, reverse=True)
