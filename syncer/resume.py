"""`continue`, `skip` and `abort`, which hand a pause back to the planner that made it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from syncer.backport.planning import plan_backports
from syncer.bump.sync import plan_remaining_replays
from syncer.errors import UsageError
from syncer.fork.fork import Fork
from syncer.fork.session import Session
from syncer.git.objects import ObjectId
from syncer.git.repository import Repository
from syncer.pick.operations import plan_remaining_picks
from syncer.sequencer import continuing
from syncer.sequencer.pause import Pause
from syncer.sequencer.run import Outcome
from syncer.sequencer.steps import BackportOptions, PickOptions, Plan


def resume(
    repo: Repository,
    config: Path | None,
    branch: str | None,
    exclude: Sequence[str],
    regenerate: continuing.Regenerate | None = None,
) -> tuple[Fork, Outcome]:
    with continuing.open_pause(repo, config, branch) as (session, pause):
        if isinstance(options := pause.operation, PickOptions):
            pause = replace(pause, operation=replace(options, exclude=(*options.exclude, *exclude)))
        elif exclude:
            raise UsageError(
                f"--exclude is for picks. In a {options.kind}, resolve the file or skip the patch."
            )
        if regenerate and isinstance(options, BackportOptions) and options.is_whole:
            raise UsageError(
                "--regenerate is for upstream's tests, and this backport edits the fork's own "
                "files. Resolve the conflict by hand, and continue without it."
            )
        return session.fork, continuing.resume(session, pause, _replan, regenerate)


def skip(repo: Repository, config: Path | None, branch: str | None) -> tuple[Fork, Outcome]:
    with continuing.open_pause(repo, config, branch) as (session, pause):
        return session.fork, continuing.skip(session, pause, _replan)


def abort(
    repo: Repository, config: Path | None, branch: str | None, keep: bool
) -> continuing.Aborted:
    with continuing.open_pause(repo, config, branch) as (session, pause):
        return continuing.abort(session, pause, keep)


def _replan(session: Session, pause: Pause, start: ObjectId) -> Plan:
    if isinstance(pause.operation, PickOptions):
        return plan_remaining_picks(session, pause.branch, start, pause.remaining, pause.operation)
    if isinstance(pause.operation, BackportOptions):
        return plan_backports(session, pause.branch, start, pause.remaining, pause.operation)
    return plan_remaining_replays(session, pause, start)
