"""`carried` and `bump`: what a bump would do with each patch, doing it, and exporting patches."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from syncer.bump.base_selector import BaseSelector, BumpTarget, LaterRevert
from syncer.bump.obsolete import Cause
from syncer.bump.rebase import (
    Kind,
    Next,
    Overrides,
    PatchAction,
    RebasePlan,
    RebasePlanner,
    is_pinned_already,
    note_carried_by_target,
    standing_patches,
    unexplained_commit,
)
from syncer.bump.sync import (
    check_sync,
    plan_remaining_replays,
    replay_steps,
    warn_of_lost_backports,
    write_sync,
)
from syncer.errors import UsageError
from syncer.files import exclusive
from syncer.fork import trailers
from syncer.fork.advice import advised
from syncer.fork.base import find_base, new_base
from syncer.fork.fork import Fork
from syncer.fork.session import Session, open_session
from syncer.fork.state import ForkState
from syncer.fork.targets import branch_name
from syncer.git.command import FetchError
from syncer.git.diffs import diff_text
from syncer.git.mail import mail_header
from syncer.git.objects import ObjectId, short, under
from syncer.pick.operations import name_for, starting_point
from syncer.sequencer.continuing import resume
from syncer.sequencer.pause import Pause, Pauses
from syncer.sequencer.run import Outcome, carry_out, in_the_way, waiting_worktree
from syncer.sequencer.steps import Action, BumpOptions, Plan, Step
from syncer.upstream.citations import Mention
from syncer.upstream.refs import parse_refs

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PatchForecast:
    """One carried patch. Its paths are the fork's, with the prefix."""

    commit: ObjectId
    subject: str
    file: str | None
    """Its name below `fork.patches`, if the fork keeps it there."""
    kind: Kind
    next: Next
    cause: Cause | None
    reason: str
    picked_from: list[ObjectId]
    pr: int | None
    paths: list[str]
    conflicts: list[str]
    reverts: list[Mention]
    """The base's commits that it undoes."""


@dataclass(frozen=True)
class Forecast:
    """The fork's patches, held against one new base."""

    base: ObjectId
    target: ObjectId
    moves: bool
    commits: int | None
    """None if an end of the range is not on the base's branch."""
    patches: list[PatchForecast]
    unexplained: PatchForecast | None
    returning: dict[ObjectId, str]
    """The subjects of the changes that the fork undid, and that the new base brings back."""
    later_reverts: list[LaterRevert]


def forecast(rebase: RebasePlan) -> Forecast:
    state, target = rebase.state, rebase.target.commit
    moves, selector = rebase.target is not state.base, BaseSelector(state)
    crossed = selector.commits_to(target) if moves else []
    later = selector.later_reverts(target) if moves else []
    undone = {c for action in rebase.actions if action.next != "drop" for c in action.reverts}
    return Forecast(
        base=state.base.commit,
        target=target,
        moves=moves,
        commits=None if crossed is None else len(crossed),
        patches=[_of_patch(state, action) for action in rebase.patches],
        unexplained=_of_patch(state, rebase.unexplained) if rebase.unexplained else None,
        returning={commit.id: commit.subject for commit in rebase.returning},
        later_reverts=[one for one in later if one.commit not in undone],
    )


def _of_patch(state: ForkState, action: PatchAction) -> PatchForecast:
    fork, prefix, commit = state.session.fork, state.session.fork.prefix, action.commit
    numbers = trailers.pulls(commit.message, fork.config.upstream.repo)
    numbers += filter(None, map(state.chains.citations.pr, action.sources))
    return PatchForecast(
        commit=commit.id,
        subject=commit.subject,
        file=fork.layout.patch_file(commit.id),
        kind=action.kind,
        next=action.next,
        cause=action.cause,
        reason=action.reason,
        picked_from=list(action.sources) or state.provenance.trailer_sources(commit),
        pr=next(iter(numbers), None),
        paths=sorted(under(prefix, path) for path in action.paths),
        conflicts=sorted(under(prefix, path) for path in action.conflicts),
        reverts=list(map(state.chains.citations.mention, action.reverts)),
    )


def export_series(state: ForkState, directory: Path) -> list[Path]:
    unexplained = state.stack.unexplained
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise UsageError(f"{directory} is not an empty directory. Name a new one.")
    patches = [(one.commit, one.patch) for one in standing_patches(state) if one.patch.changes]
    if unexplained.changes:
        patches.insert(0, (unexplained_commit(state), unexplained))
    mails = {}
    for number, (commit, patch) in enumerate(patches, start=1):
        slug = re.sub(r"[^A-Za-z0-9]+", "-", commit.subject)[:52].strip("-")
        author = commit.author if commit.author.email else state.session.fork.repo.identity()
        name = f"{number:0{max(4, len(str(len(patches))))}}-{slug}.patch"
        header = mail_header(commit.id, author, commit.message)
        mails[name] = header + diff_text(state.session.scratch, patch, for_mail=True)
    directory.mkdir(parents=True, exist_ok=True)
    for name, mail in mails.items():
        (directory / name).write_bytes(mail)
    listed = [f"# These apply, in this order, to {state.base.commit}", *mails, ""]
    (directory / "series").write_text("\n".join(listed))
    return [directory / name for name in mails]


@dataclass(frozen=True)
class CarriedReport:
    """The result of `carried`."""

    branch: str
    forecast: Forecast
    diff: str | None
    exported: list[Path] | None


@dataclass(frozen=True)
class BumpRequest:
    """The arguments of `bump`."""

    bump_target: BumpTarget
    branch: str | None = None
    onto: str | None = None
    keep: Sequence[str] = ()
    drop: Sequence[str] = ()
    dry_run: bool = False


@dataclass(frozen=True)
class BumpResult:
    """The result of `bump`."""

    branch: str
    forecast: Forecast | None
    """None if an earlier call has paused."""
    outcome: Outcome | None
    """None if nothing was written."""
    existed: bool = False


def carried(
    fork: Fork, bump_target: BumpTarget, branch: str | None, diff: bool, directory: Path | None
) -> CarriedReport:
    branch = branch or fork.target
    with open_session(fork) as session:
        state = ForkState(session, fork.commit(branch))
        try:
            target = BaseSelector(state).choose(bump_target)
        except FetchError as error:
            if bump_target.ref or state.base.is_fetched:
                raise
            log.warning("The patches are held against the present base alone. %s", error)
            target = None
        found = forecast(plan_rebase(state, target))
        text = diff_text(session.scratch, state.stack.unexplained, fork.prefix) if diff else None
        return CarriedReport(
            branch,
            found,
            diff=None if text is None else text.decode(errors="replace"),
            exported=export_series(state, directory) if directory else None,
        )


def plan_rebase(
    state: ForkState, target: ObjectId | None, keep: Sequence[str] = (), drop: Sequence[str] = ()
) -> RebasePlan:
    """Hold the patches against a new base, or against the present one if there is none."""
    planner = RebasePlanner.for_target(state, target)
    if target is None:
        return planner.rebase(state.base)
    overrides = Overrides(_patches(planner, keep), _patches(planner, drop))
    if both := set(overrides.keep) & set(overrides.drop):
        raise UsageError(f"--keep and --drop both name {short(min(both))}. Choose one.")
    rebase = planner.rebase(new_base(state.session, target), overrides)
    note_carried_by_target(planner, rebase)
    return rebase


def plan_bump(rebase: RebasePlan, branch: str, exists: bool) -> Plan:
    """The steps of a bump. Making them writes the sync commits, but no ref."""
    sync, waiting = write_sync(rebase)
    origin, overrides = rebase.state.tip, rebase.overrides
    replays = tuple(action.commit.id for action in waiting)
    base = rebase.target.commit
    bumping = BumpOptions(origin, sync, base, overrides.keep, overrides.drop, replays)
    steps = tuple(replay_steps(rebase, waiting, sync)) if waiting else ()
    return Plan(branch, origin, sync, exists, bumping, steps)


def bump(fork: Fork, request: BumpRequest) -> BumpResult:
    fork, pauses = fork.for_bump(), Pauses(fork.repo)
    with exclusive(pauses.mutex, "this fork"), open_session(fork) as session:
        branch = request.branch
        if branch is None:
            branch = branch_name(fork, _default_name(session, request))
        start, exists = starting_point(fork, branch, request.onto)
        if pause := pauses.of(branch):
            return BumpResult(branch, None, _paused(session, pause, request))
        state = ForkState(session, start)
        target = BaseSelector(state).choose(request.bump_target)
        if request.drop and not (target or exists or fork.layout.commits_are_patches):
            # git cannot revert an LLVM fork's commit from here, so a bump in place drops it.
            target = state.base.commit
        if target and request.branch is None and not request.dry_run:
            # From here on, advice is about the bump's branch.
            session = session.for_target(fork.on(branch))
            state = ForkState(session, start)
        if target and not request.dry_run:
            # Planning then finds upstream's files in the fork, and fetches none of them twice.
            session.fork.layout.fetch_for_sync(target)
        rebase = plan_rebase(state, target, request.keep, request.drop)
        if target and is_pinned_already(rebase):
            target, rebase = None, plan_rebase(state, None)
        if target:
            check_sync(rebase)
        elif request.keep or request.drop:
            raise UsageError(
                f"{branch} needs no bump, so --keep and --drop would do nothing. To bump again "
                "with them, delete that branch or name another --branch."
            )
        found = forecast(rebase)
        if target:
            warn_of_lost_backports(rebase)
        if request.dry_run or not target:
            return BumpResult(branch, found, None, exists)
        plan = plan_bump(rebase, branch, exists)
        return BumpResult(branch, found, carry_out(session, plan, None))


def _default_name(session: Session, request: BumpRequest) -> str:
    """A name for a bump's branch. With no REF it has the old base's, which is new each time."""
    fork, ref, include = session.fork, request.bump_target.ref, request.bump_target.include
    repo = fork.config.upstream.repo
    if include:
        return name_for(parse_refs(include, repo), "bump-for")
    if ref and ref not in (session.base_history.branch, fork.config.base.branch):
        is_relative = "^" in ref or "~" in ref
        return name_for([ref] if is_relative else parse_refs([ref], repo), "bump")
    base = find_base(session, fork.commit(request.onto or fork.target))
    return f"bump-from-{short(base.commit)}"


def _paused(session: Session, pause: Pause, request: BumpRequest) -> Outcome:
    """Report the pause of an earlier, equal call, or complete one that was killed."""
    begun = pause.operation
    if not isinstance(begun, BumpOptions) or not _is_same_bump(session, begun, request):
        raise in_the_way(session, pause)
    worktree, conflict = waiting_worktree(session, pause, "bump"), pause.conflict
    if not (worktree and conflict):
        return resume(session, pause, plan_remaining_replays)
    stop = Step(conflict.original, Action.CONFLICT, "conflicts", conflicts=conflict.files)
    plan = Plan(pause.branch, conflict.parent, conflict.parent, True, begun, (stop,))
    return Outcome(plan, is_paused=True, worktree=worktree.path)


def _is_same_bump(session: Session, begun: BumpOptions, request: BumpRequest) -> bool:
    if request.dry_run:
        return False
    if request.keep or request.drop:
        planner = RebasePlanner.for_target(ForkState(session, begun.origin), begun.base)
        asked = (_patches(planner, words) for words in (request.keep, request.drop))
        if tuple(asked) != (begun.keep, begun.drop):
            return False
    wanted = request.bump_target
    if wanted.ref or wanted.include:
        return BaseSelector(ForkState(session, begun.origin)).choose(wanted) == begun.base
    return True


def _patches(planner: RebasePlanner, words: Sequence[str]) -> tuple[ObjectId, ...]:
    state = planner.state
    ids = [*(one.commit.id for one in planner.series), *planner.taken_out]
    files, found = {commit: state.session.fork.layout.patch_file(commit) for commit in ids}, []
    for word in (part.strip() for text in words for part in text.split(",")):
        matches = [commit for commit in ids if len(word) > 3 and commit.startswith(word.lower())]
        if in_file := [commit for commit, file in files.items() if file == word]:
            found += in_file
            continue
        if word.lower() == "unexplained":
            matches = [state.base.commit]
        elif not matches and (commit := state.session.fork.repo.resolve(word)) and commit in ids:
            matches = [commit]
        if len(matches) != 1:
            command = advised(state.session.fork, "carried")
            raise UsageError(f"'{word}' does not name one carried patch. `{command}` lists them.")
        found += matches
    return tuple(found)
