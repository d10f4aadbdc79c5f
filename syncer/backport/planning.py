"""Deciding what to do with each commit of a backport."""

from collections.abc import Collection, Iterator, Sequence
from functools import cache

from syncer.fork import trailers
from syncer.fork.session import Session
from syncer.fork.state import ForkState
from syncer.git.objects import Commit, ObjectId, Patch, short
from syncer.git.repository import Repository
from syncer.pick.merging import describe_conflicts
from syncer.sequencer.message import backport_message
from syncer.sequencer.steps import (
    APPLIES_CLEANLY,
    Action,
    BackportOptions,
    Omit,
    Original,
    Plan,
    Replay,
    Step,
    Todo,
)


def options_for(session: Session, commits: Sequence[Commit]) -> BackportOptions:
    fork = session.fork
    if not fork.prefix:
        return BackportOptions(is_whole=not fork.layout.commits_are_patches)
    paths = (path for patch in _patches(session.whole, commits) for path in patch.paths)
    return BackportOptions(is_whole=not all(path.startswith(f"{fork.prefix}/") for path in paths))


def todos_for(session: Session, commits: Sequence[Commit], start: ObjectId) -> list[Todo]:
    """Leave out the picks of upstream's commits that the target has in another way."""
    state = cache(lambda: ForkState(session, start))

    def todo(commit: Commit) -> Todo:
        sources = trailers.own_picked_from(commit.message, session.upstream_message)
        is_pick = sources and session.fork.layout.commits_are_patches
        if is_pick and all(map(state().resolver.is_on_branch, sources)):
            statuses = list(map(state().contains.commit, sources))
            if all(status.is_held for status in statuses):
                return Omit(commit.id, None, statuses[0].evidence)
        return Replay(commit.id)

    return list(map(todo, commits))


def plan_backports(
    session: Session, branch: str, start: ObjectId, todos: Sequence[Todo], options: BackportOptions
) -> Plan:
    """`session` is the whole repository's if `options` ask for that."""
    steps = tuple(_steps(session, start, todos)) if todos else ()
    return Plan(branch, start, start, True, options, steps)


def _steps(session: Session, start: ObjectId, todos: Sequence[Todo]) -> Iterator[Step]:
    found = session.scratch.commits([todo.commit for todo in todos])
    commits, fork = [found[todo.commit] for todo in todos], session.fork
    tree, merger = session.vendored_tree(start), session.merger(start, ("fork", "backport"))
    series = {name for commit in commits for name in _names(commit)}
    for todo, commit, patch in zip(todos, commits, _patches(session, commits), strict=True):
        original = Original(todo, commit.subject, backport_message(commit), commit.author)
        if copy := _standing_copy(fork.repo, commit, start, series):
            reason = (
                "already in its history" if copy == commit.id else f"already there as {short(copy)}"
            )
            yield Step(original, Action.SKIP, reason)
        elif isinstance(todo, Omit):
            yield Step(original, Action.SKIP, todo.reason)
        elif not patch.changes:
            yield Step(original, Action.SKIP, "it is an empty commit")
        elif (merge := merger.merge(patch, tree)).conflicts:
            reason = describe_conflicts(merge.conflicts, fork.tests)
            yield Step(original, Action.CONFLICT, reason, merge.edits, merge.conflicts)
        elif merge.changes_nothing:
            yield Step(original, Action.SKIP, "the target already has this content")
        else:
            tree.apply(merge.edits)
            yield Step(original, Action.PICK, APPLIES_CLEANLY, merge.edits)


def _patches(session: Session, commits: Sequence[Commit]) -> list[Patch]:
    tree_of, fork = session.scratch.tree_of, session.fork
    pairs = [(tree_of(c.parents[0], fork.prefix), tree_of(c.id, fork.prefix)) for c in commits]
    return session.scratch.diffs(pairs, fork.repo)


def _names(commit: Commit) -> list[ObjectId]:
    """A commit's id, and those of the commits that it is a backport of."""
    return [commit.id, *trailers.backported_from(commit.message)]


def _standing_copy(
    repo: Repository, commit: Commit, start: ObjectId, series: Collection[ObjectId]
) -> ObjectId | None:
    """The commit in `start`'s history that is this one or a copy of it, unless it was reverted."""

    def mentioning(names: Sequence[ObjectId], since: ObjectId) -> list[Commit]:
        greps = (f"--grep={name}" for name in names)
        return repo.commits("--topo-order", "--fixed-strings", *greps, start, f"^{since}")

    names = _names(commit)
    copies = [
        one.id
        for one in mentioning(names, commit.id)
        if not set(names).isdisjoint(
            (*trailers.backported_from(one.message), *trailers.picked_from(one.message))
        )
    ]
    originals = (name for name in names if repo.resolve(name) and repo.is_ancestor(name, start))
    if not (copy := next(iter(copies), None) or next(originals, None)):
        return None
    for later in mentioning([copy, *names], copy):
        # A series that holds a commit and its revert has been backported whole.
        if set(series).isdisjoint(_names(later)) and any(
            f"This reverts commit {name}" in later.message for name in (copy, *names)
        ):
            return None
    return copy
