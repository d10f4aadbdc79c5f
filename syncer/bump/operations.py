"""`carried` and `bump`."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from syncer.bump.course import Aim, Course, LaterRevert
from syncer.bump.export import export_series
from syncer.bump.sync import check_sync, write_sync
from syncer.errors import UsageError
from syncer.files import exclusive
from syncer.fork.account import Account, Accountant, Overrides
from syncer.fork.base import find_base, new_base
from syncer.fork.fork import Fork
from syncer.fork.survey import Survey
from syncer.fork.workspace import Workspace, open_workspace
from syncer.git.diffs import diff_text
from syncer.git.mirror import FetchError
from syncer.git.objects import ObjectId, short
from syncer.pick.apply import carry_out
from syncer.pick.conflict import Desk
from syncer.pick.operations import go_on, in_the_way
from syncer.pick.pause import Pause, Pauses
from syncer.pick.plan import Action, Bumping, Options, Outcome, Plan, Step
from syncer.pick.planning import default_branch, starting_point
from syncer.pick.replay import replay_steps
from syncer.upstream.refs import parse_refs

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Forecast:
    """What a bump would do."""

    account: Account
    commits: int | None = 0
    """None if an end of the range is not on the base's branch."""
    later_reverts: Sequence[LaterRevert] = ()
    moves: bool = False


@dataclass(frozen=True)
class Carried:
    branch: str
    forecast: Forecast
    diff: str | None
    exported: list[Path] | None


@dataclass(frozen=True)
class Request:
    aim: Aim
    branch: str | None = None
    onto: str | None = None
    keep: Sequence[str] = ()
    drop: Sequence[str] = ()
    dry_run: bool = False


@dataclass(frozen=True)
class Bumped:
    branch: str
    forecast: Forecast | None
    """None if an earlier call has paused."""
    outcome: Outcome | None
    """None if nothing was written."""
    existed: bool = False


def carried(fork: Fork, aim: Aim, branch: str | None, diff: bool, folder: Path | None) -> Carried:
    branch = branch or fork.config.fork.branch
    with open_workspace(fork) as space:
        survey = Survey(space, fork.commit(branch))
        try:
            found = forecast(survey, aim)
        except FetchError as error:
            if aim.ref or survey.base.is_fetched:
                raise
            log.warning("The patches are held against the present base alone. %s", error)
            found = Forecast(Accountant(survey).account(survey.base))
        residue = found.account.series.unexplained
        text = (
            diff_text(space.store, residue, fork.prefix).decode(errors="replace") if diff else None
        )
        return Carried(
            branch, found, text, export_series(found.account, folder) if folder else None
        )


def forecast(
    survey: Survey, aim: Aim, keep: Sequence[str] = (), drop: Sequence[str] = ()
) -> Forecast:
    course = Course(survey)
    target = course.choose(aim)
    if target is None:
        return Forecast(Accountant(survey).account(survey.base))
    commits, later = course.commits_to(target), course.later_reverts(target)
    accountant = Accountant(survey)
    overrides = Overrides(_patches(accountant, keep), _patches(accountant, drop))
    if both := set(overrides.keep) & set(overrides.drop):
        raise UsageError(f"--keep and --drop both name {short(min(both))}. Choose one.")
    account = accountant.account(new_base(survey.space, target), overrides)
    return Forecast(account, None if commits is None else len(commits), later, moves=True)


def plan_bump(account: Account, branch: str, exists: bool) -> Plan:
    """This writes the sync commits, but no ref."""
    sync, waiting = write_sync(account)
    origin, overrides = account.survey.tip, account.overrides
    bumping = Bumping(origin, sync, account.target.commit, overrides.keep, overrides.drop)
    steps = tuple(replay_steps(account, waiting, sync)) if waiting else ()
    return Plan(branch, sync, exists, Options(), steps, bump=bumping, origin=origin)


def bump(fork: Fork, request: Request) -> Bumped:
    fork, pauses = fork.as_bumped, Pauses(fork.repo)
    with exclusive(pauses.mutex, "this fork"), open_workspace(fork) as space:
        branch = _default_branch(space, request) if request.branch is None else request.branch
        start, exists = starting_point(fork, branch, request.onto)
        if pause := pauses.of(branch):
            return Bumped(branch, None, _paused(space, pause, request))
        found = forecast(Survey(space, start), request.aim, request.keep, request.drop)
        if found.moves:
            check_sync(found.account)
        elif request.keep or request.drop:
            raise UsageError(
                f"{branch} needs no bump, so --keep and --drop would do nothing. To bump again "
                "with them, delete that branch or name another --branch."
            )
        if request.dry_run or not found.moves:
            return Bumped(branch, found, None, exists)
        return Bumped(
            branch, found, carry_out(space, plan_bump(found.account, branch, exists), None)
        )


def _default_branch(space: Workspace, request: Request) -> str:
    """With no REF it is named for the old base, so that next month's bump gets another."""
    fork, aim = space.fork, request.aim
    if aim.include:
        return default_branch(parse_refs(aim.include, fork.config.upstream.repo), "bump-for")
    if aim.ref and aim.ref not in (space.base_history.branch, fork.config.base.branch):
        is_relative = "^" in aim.ref or "~" in aim.ref
        refs = [aim.ref] if is_relative else parse_refs([aim.ref], fork.config.upstream.repo)
        return default_branch(refs, "bump")
    base = find_base(space, fork.commit(request.onto or fork.config.fork.branch))
    return f"syncer/bump-from-{short(base.commit)}"


def _paused(space: Workspace, pause: Pause, request: Request) -> Outcome:
    """The same call again finds its pause, and completes one that was killed."""
    desk, bumping = Desk(space, Pauses(space.fork.repo).worktree_path(pause)), pause.bump
    if bumping is None or request.dry_run:
        raise in_the_way(pause, desk)
    aim = request.aim
    if request.keep or request.drop:
        accountant = Accountant(Survey(space, bumping.origin))
        asked = (_patches(accountant, words) for words in (request.keep, request.drop))
        if tuple(asked) != (bumping.keep, bumping.drop):
            raise in_the_way(pause, desk)
    if (aim.ref or aim.include) and Course(Survey(space, bumping.origin)).choose(
        aim
    ) != bumping.base:
        raise in_the_way(pause, desk)
    if pause.conflict is None or not desk.worktree.exists:
        desk.preserve(None, "bump")
        return go_on(space, pause, [])
    stop = Step(pause.conflict.original, Action.CONFLICT, "conflicts")
    steps = (replace(stop, conflicts=pause.conflict.files),)
    plan = Plan(pause.branch, pause.conflict.parent, True, Options(), steps, bump=bumping)
    return Outcome(plan, is_paused=True, worktree=desk.worktree.path)


def _patches(accountant: Accountant, words: Sequence[str]) -> tuple[ObjectId, ...]:
    survey = accountant.survey
    ids = [layer.commit.id for layer in accountant.series.layers]
    found = []
    for word in (part.strip() for text in words for part in text.split(",")):
        matches = [commit for commit in ids if len(word) > 3 and commit.startswith(word.lower())]
        if word.lower() == "unexplained":
            matches = [survey.base.commit]
        elif not matches and (commit := survey.space.fork.repo.resolve(word)) and commit in ids:
            matches = [commit]
        if len(matches) != 1:
            raise UsageError(
                f"'{word}' does not name one carried patch. `syncer carried` lists them."
            )
        found += matches
    return tuple(found)
