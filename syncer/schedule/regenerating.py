"""Committing a plan whose conflicts are all in generated tests, with no person at hand."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile

from syncer.fork.workspace import Workspace
from syncer.git.objects import Edits, Entry, ObjectId
from syncer.git.writer import NewCommit
from syncer.globs import Globs
from syncer.pick.apply import commit_steps, new_pick
from syncer.pick.message import describe
from syncer.pick.plan import Action, Plan, Step
from syncer.regenerate.conflicts import Regeneration, merge_tests
from syncer.regenerate.scripts import BuildError, run_scripts
from syncer.schedule.outcome import BrokenBuildError
from syncer.validate.results import Status

Replan = Callable[[ObjectId, Sequence[Step]], Plan]
"""Plans the remaining steps again, on a new tip."""
Resolve = Callable[[Workspace, Plan, Step, ObjectId], Edits | str]
"""What a step's conflicted files become on a tip, or why they stay in conflict."""


def is_enabled(space: Workspace) -> bool:
    config = space.fork.config
    return config.schedule.regenerate and config.build is not None


def obstacle(space: Workspace, step: Step, parent: ObjectId) -> str | None:
    """Why a step's conflicts cannot be regenerated, as far as is known before any build."""
    is_test = Globs(space.fork.config.pick.tests, space.fork.prefix)
    if step.action is not Action.CONFLICT or not is_enabled(space):
        return ""
    if not all(conflict.path in is_test for conflict in step.conflicts):
        return ""
    return _why_left(_merged(space, step, parent))


def regenerated(space: Workspace, plan: Plan, step: Step, tip: ObjectId) -> Edits | str:
    """Build the step's source, and run its conflicted tests' scripts."""
    if (reason := obstacle(space, step, tip)) is not None:
        return reason
    regeneration = _merged(space, step, tip)
    draft = NewCommit(step.original.author, "A pick's source, for syncer run\n", step.edits)
    [source] = space.writer.write_unsigned(tip, [draft])
    try:
        run_scripts(space.fork, source, regeneration, plan.origin or plan.start)
    except BuildError as error:
        if error.result.status is Status.ERROR:
            raise BrokenBuildError(error.result) from None
        return f"it does not build: {error.result.detail}"
    modes = {path: entry.mode for path, entry in step.edits.items() if entry}
    return _why_left(regeneration) or {
        path: Entry(modes[path], space.store.write("blob", content))
        for path, content in regeneration.done.items()
    }


def commit_all(
    space: Workspace, plan: Plan, replan: Replan, resolve: Resolve = regenerated
) -> ObjectId | tuple[Step, str]:
    """The new tip, or the step that needs a person, and why regenerating did not do."""
    origin = plan.origin or plan.start
    while True:
        clean = list(takewhile(lambda step: not step.stops, plan.steps))
        tip = commit_steps(space, plan, clean)[1]
        if len(clean) == len(plan.steps):
            return tip
        stop, *rest = plan.steps[len(clean) :]
        tests = resolve(space, replace(plan, origin=origin), stop, tip)
        if isinstance(tests, str):
            return stop, tests
        edits, copy = {**stop.edits, **tests}, space.copy_in(tip)
        if all(copy.file(path) == entry for path, entry in edits.items()):
            return stop, "once regenerated, it changes nothing"
        differences = describe("regenerated", sorted(tests))
        commit = new_pick(space, stop.original, edits, stop.excluded, differences)
        plan = replan(space.writer.write(tip, [commit])[0], rest)


def _merged(space: Workspace, step: Step, parent: ObjectId) -> Regeneration:
    return merge_tests(space, parent, step.conflicts, step.original.target.replays)


def _why_left(regeneration: Regeneration) -> str | None:
    return next((f"in {path}, {reason}" for path, reason in regeneration.left.items()), None)
