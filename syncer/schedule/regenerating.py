"""Committing a plan whose conflicts are all in generated tests, with no person at hand."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from syncer.fork.session import Session
from syncer.git.objects import Edits, Entry, ObjectId
from syncer.git.writer import NewCommit
from syncer.regenerate.merge import Regeneration, merge_tests
from syncer.schedule.outcome import BrokenBuildError
from syncer.sequencer.message import describe
from syncer.sequencer.run import commit_clean_steps, fold_pin_moves, new_commit
from syncer.sequencer.steps import Action, Plan, Replay, Step
from syncer.validate.results import Status

Replan = Callable[[ObjectId, Sequence[Step]], Plan]
"""Plans the remaining steps again, on a new tip."""
Resolve = Callable[[Session, Plan, Step, ObjectId], Edits | str]
"""What a step's conflicted files become on a tip, or why they stay in conflict."""


def is_enabled(session: Session) -> bool:
    config = session.fork.config
    return config.schedule.regenerate and config.build is not None


def obstacle(session: Session, step: Step, parent: ObjectId) -> str | None:
    """Why a step's conflicts cannot be regenerated, as far as is known before any build."""
    is_test = session.fork.tests
    if step.action is not Action.CONFLICT or not is_enabled(session):
        return ""
    if not all(conflict.path in is_test for conflict in step.conflicts):
        return ""
    return _why_left(_merged(session, step, parent))


def regenerated(session: Session, plan: Plan, step: Step, tip: ObjectId) -> Edits | str:
    """Build the step's source, and run its conflicted tests' scripts."""
    # This loads every validator, which `status` and a report should not wait for.
    from syncer.regenerate.scripts import BuildError, run_scripts

    if (reason := obstacle(session, step, tip)) is not None:
        return reason
    regeneration = _merged(session, step, tip)
    draft = NewCommit(step.original.author, "A pick's source, for syncer run\n", step.edits)
    [source] = session.fork.layout.write_patches(session, tip, [draft], is_draft=True)
    try:
        run_scripts(session.fork, source, regeneration, plan.origin)
    except BuildError as error:
        if error.result.status is Status.ERROR:
            raise BrokenBuildError(error.result) from None
        return f"it does not build: {error.result.detail}"
    modes = {path: entry.mode for path, entry in step.edits.items() if entry}
    return _why_left(regeneration) or {
        path: Entry(modes[path], session.scratch.write("blob", content))
        for path, content in regeneration.done.items()
    }


def commit_all(
    session: Session, plan: Plan, replan: Replan, resolve: Resolve = regenerated
) -> ObjectId | tuple[Step, str]:
    """The new tip, or the step that needs a person, and why regenerating did not do."""
    origin = plan.origin
    while True:
        _, tip, remaining = commit_clean_steps(session, plan)
        if not remaining:
            return fold_pin_moves(session, plan.operation, origin, tip)
        stop, *rest = remaining
        tests = resolve(session, replace(plan, origin=origin), stop, tip)
        if isinstance(tests, str):
            return stop, tests
        edits, copy = {**stop.edits, **tests}, session.vendored_tree(tip)
        if all(copy.file(path) == entry for path, entry in edits.items()):
            return stop, "once regenerated, it changes nothing"
        differences = describe("regenerated", sorted(tests))
        commit = new_commit(session, stop.original, edits, stop.excluded, differences)
        plan = replan(session.fork.layout.write_patches(session, tip, [commit])[0], rest)


def _merged(session: Session, step: Step, parent: ObjectId) -> Regeneration:
    return merge_tests(session, parent, step.conflicts, isinstance(step.todo, Replay))


def _why_left(regeneration: Regeneration) -> str | None:
    return next((f"in {path}, {reason}" for path, reason in regeneration.left.items()), None)
