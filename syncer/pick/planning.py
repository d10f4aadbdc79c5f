"""Making a plan from REFs. Nothing here writes to the fork."""

import hashlib
import logging
import re
from collections.abc import Sequence
from dataclasses import replace

from syncer.errors import UsageError
from syncer.fork.fork import Fork
from syncer.fork.survey import Survey
from syncer.fork.workspace import Workspace
from syncer.git.mirror import FetchError
from syncer.git.objects import ObjectId, short
from syncer.pick.plan import Action, Needs, Options, Plan, Step
from syncer.pick.planner import Planner
from syncer.pick.prerequisites import find_prerequisites, with_prerequisites
from syncer.pick.series import select, with_fixes
from syncer.upstream.refs import Ref
from syncer.upstream.resolve import Target

log = logging.getLogger(__name__)

_LONGEST_NAME = 40


def default_branch(refs: Sequence[object], verb: str = "pick") -> str:
    """A name that depends on the REFs, but not on their order or spelling."""
    names = sorted({re.sub(r"\W+", "-", str(ref).replace("..", "-to-")) for ref in refs})
    name = "-".join(names)
    if len(name) > _LONGEST_NAME:
        digest = hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()[:8]
        name = f"{names[0][:_LONGEST_NAME]}-{digest}"
    return f"syncer/{verb}-{name}"


def plan_refs(
    space: Workspace, refs: Sequence[Ref], branch: str, onto: str | None, options: Options
) -> Plan:
    fork = space.fork
    if fork.is_pinned:
        raise UsageError(
            "The pin layout holds no copy of upstream to pick into. "
            f"`syncer bump --to-include {' '.join(map(str, refs[:20]))}` moves the pin far enough. "
            'Or pick in an LLVM fork with layout = "plain", and `syncer bump` to that commit.'
        )
    start, exists = starting_point(fork, branch, onto)
    return replace(plan_on(Survey(space, start), refs, branch, options), branch_exists=exists)


def starting_point(fork: Fork, branch: str, onto: str | None) -> tuple[ObjectId, bool]:
    """Where new commits for a branch go, and whether the branch exists."""
    fork.repo.check_branch_name(branch)
    tip = fork.repo.branch_tip(branch)
    pushed = None if onto else fork.repo.resolve(f"refs/remotes/{fork.repo.home_remote}/{branch}")
    if tip and onto and not fork.repo.is_ancestor(fork.commit(onto), tip):
        log.warning("%s exists and does not hold %s. It is extended as it is.", branch, onto)
    return tip or pushed or fork.commit(onto or fork.config.fork.branch), bool(tip)


def plan_on(survey: Survey, refs: Sequence[Ref], branch: str, options: Options) -> Plan:
    """A plan that starts from the surveyed commit, whatever branches there are."""
    series, fixes = select(survey, refs, options)
    steps, needs = _steps(survey, series, options, options.with_deps)
    # A prerequisite can have follow-ups, and those can have prerequisites.
    while needs and needs.taken:
        taken = [step.original.target for step in steps if not step.original.target.undoes]
        wider, fixes = with_fixes(survey, taken, options)
        if not (more := wider[len(taken) :]):
            break
        series = with_prerequisites(survey, series, more)
        steps, needs = _steps(survey, series, options, take_needs=True)
    for glob in options.exclude:
        if not any(glob in step.excluded for step in steps):
            log.warning("--exclude '%s' leaves nothing out of these commits.", glob)
    return Plan(branch, survey.tip, False, options, steps, tuple(fixes), needs)


def plan_rest(
    space: Workspace, branch: str, start: ObjectId, targets: Sequence[Target], options: Options
) -> Plan:
    """Plan what a pause left to do, even if the cache has been deleted since."""
    plan = Plan(branch, start, space.fork.repo.branch_tip(branch) is not None, options, ())
    if not targets:
        return plan
    survey = Survey(space, start)
    space.upstream.mirror.fetch_commits(target.commit for target in targets if not target.undoes)
    steps, needs = _steps(survey, targets, options, take_needs=False)
    return replace(plan, steps=steps, needs=needs)


def _steps(
    survey: Survey, series: Sequence[Target], options: Options, take_needs: bool
) -> tuple[tuple[Step, ...], Needs | None]:
    planner = Planner(survey, options)
    steps = tuple(planner.steps(series))
    actions = {step.action for step in steps}
    if Action.CONFLICT not in actions or Action.REFUSE in actions:
        return steps, None
    try:
        needs = find_prerequisites(survey, series, options)
    except FetchError as error:
        if take_needs:
            raise
        log.warning("Could not look for prerequisites. %s", error)
        return steps, None
    if not take_needs:
        return steps, needs
    extra = [
        Target(p.commit, p.pr, note=f"{short(p.needed_by)} needs it{' for tests' * p.tests_only}")
        for p in needs.prerequisites
    ]
    steps = tuple(planner.steps(with_prerequisites(survey, series, extra)))
    _warn_of_reverted(survey, [target.commit for target in extra], steps)
    return steps, replace(needs, taken=True)


def _warn_of_reverted(survey: Survey, added: Sequence[ObjectId], steps: Sequence[Step]) -> None:
    taken = {step.original.target.commit for step in steps}
    chains = survey.follow(added, "prerequisites")
    for commit in added:
        for chain in chains.holding(commit):
            if (
                commit in chain.versions
                and commit != chain.live
                and chain.after(commit)[0] not in taken
            ):
                revert = short(chain.after(commit)[0])
                log.warning("Upstream reverted the prerequisite %s in %s.", short(commit), revert)
