"""A bump's patches as the steps of a plan, so that they pause and resume as picks do."""

from collections.abc import Iterable, Iterator

from syncer.bump.rebase import Overrides, PatchAction, RebasePlan, RebasePlanner
from syncer.fork import trailers
from syncer.fork.base import new_base
from syncer.fork.patch_stack import identity
from syncer.fork.session import Session
from syncer.fork.state import ForkState
from syncer.git.objects import ObjectId
from syncer.pick.merging import describe_conflicts
from syncer.sequencer.pause import Pause
from syncer.sequencer.steps import (
    APPLIES_CLEANLY,
    Action,
    BumpOptions,
    Original,
    Plan,
    Replay,
    Step,
)


def replay_steps(
    rebase: RebasePlan, actions: Iterable[PatchAction], onto: ObjectId
) -> Iterator[Step]:
    session = rebase.state.session
    tree, tests = (
        session.vendored_tree(onto),
        session.fork.tests,
    )
    for action in actions:
        original, merge = _original(session, action), rebase.merge(action, tree)
        if action.cause == "reverted":  # since the pause began
            yield Step(original, Action.SKIP, action.reason)
        elif merge.conflicts:
            reason = describe_conflicts(merge.conflicts, tests)
            yield Step(original, Action.CONFLICT, reason, merge.edits, merge.conflicts)
        elif merge.edits:
            tree.apply(merge.edits)
            yield Step(original, Action.PICK, APPLIES_CLEANLY, merge.edits)
        else:
            yield Step(original, Action.SKIP, "it changes nothing here")


def plan_remaining_replays(session: Session, pause: Pause, start: ObjectId) -> Plan:
    """Plan what a paused bump left to do."""
    bump, steps = pause.operation, tuple[Step, ...]()
    assert isinstance(bump, BumpOptions)
    if remaining := {todo.commit for todo in pause.remaining}:
        planner = RebasePlanner(ForkState(session, bump.origin))
        rebase = planner.rebase(new_base(session, bump.base), Overrides(bump.keep, bump.drop))
        tag, actions = session.fork.config.fork.subject_prefix, []
        applied = session.fork.layout.patches_between(session, bump.sync, start)
        done = [identity(commit, tag) for commit in applied]
        for action in rebase.actions:
            # So a patch that a killed run has committed is not applied twice.
            if (key := identity(action.commit, tag)) in done:
                done.remove(key)
            elif action.commit.id in remaining:
                actions.append(action)
        steps = tuple(replay_steps(rebase, actions, start))
    return Plan(pause.branch, start, start, True, bump, steps)


def _original(session: Session, action: PatchAction) -> Original:
    config, commit = session.fork.config, action.commit
    tag = config.fork.subject_prefix
    # An old commit may lack the tag that the fork's rules now ask for.
    tag = "" if not session.fork.prefix or trailers.has_tag(commit.subject, tag) else f"{tag} "
    pr = next(iter(trailers.pulls(action.message, config.upstream.repo)), None)
    author = session.fork.repo.identity() if action.kind == "unexplained" else commit.author
    return Original(Replay(commit.id, pr), commit.subject, tag + action.message, author)
