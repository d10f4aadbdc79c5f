"""`continue`, `skip` and `abort`, which hand a pause back to the planner that made it."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from syncer.backport import plan_backports
from syncer.bump.sync import plan_remaining_replays
from syncer.errors import SyncerError, UsageError
from syncer.fork.fork import Fork
from syncer.fork.session import Session
from syncer.git.objects import ObjectId
from syncer.git.repository import Repository
from syncer.pick.operations import plan_remaining_picks
from syncer.sequencer import continuing
from syncer.sequencer.pause import Pause, Pauses
from syncer.sequencer.run import Outcome
from syncer.sequencer.steps import BackportOptions, PickOptions, Plan

log = logging.getLogger(__name__)


def resume(
    repo: Repository,
    config: Path | None,
    branch: str | None,
    exclude: Sequence[str],
    regenerate: continuing.Regenerate | None,
    resolve: bool,
) -> list[tuple[Fork, Outcome]]:
    """Go on with a pause, and then with the other targets' pauses that its resolution frees."""
    with continuing.open_pause(repo, config, branch) as (session, pause):
        options = pause.operation
        if (exclude and options.kind != "pick") or (resolve and options.kind == "bump"):
            raise UsageError(
                f"A {options.kind} takes no {'--exclude' if exclude else '--resolve'}. "
                "Resolve the file, or skip the patch."
            )
        if options.kind == "pick":
            options = replace(options, exclude=(*options.exclude, *exclude))
        if resolve and options.kind != "bump":
            options = replace(options, resolve=True)
        pause = replace(pause, operation=options)
        if regenerate and isinstance(options, BackportOptions) and options.is_whole:
            raise UsageError(
                "--regenerate is for upstream's tests, and this backport edits the fork's own "
                "files. Resolve the conflict by hand, and continue without it."
            )
        outcome = continuing.retry(session, pause, _replan) if resolve and not regenerate else None
        outcome = outcome or continuing.resume(session, pause, _replan, regenerate)
    targets = _targets_of(pause)
    return [(session.fork, outcome), *_pass_on(repo, config, outcome, targets)]


def _targets_of(pause: Pause) -> tuple[str, ...]:
    """The targets of a pause that one `pick` for several has made."""
    return pause.operation.targets if isinstance(pause.operation, PickOptions) else ()


def _pass_on(
    repo: Repository, config: Path | None, resolved: Outcome, targets: tuple[str, ...]
) -> list[tuple[Fork, Outcome]]:
    """Go on with the same pick's other targets, where they wait at a commit that is now adapted."""
    done: list[tuple[Fork, Outcome]] = []
    news = [resolved] if targets else []
    while news:
        adapted = {s.todo.commit for outcome in news for s in outcome.plan.steps if s.fork_commit}
        news = []
        for other in Pauses(repo).all():
            is_waiting = other.conflict and other.conflict.original.todo.commit in adapted
            if not is_waiting or _targets_of(other) != targets:
                continue
            try:
                with continuing.open_pause(repo, config, other.branch) as (session, pause):
                    if outcome := continuing.retry(session, pause, _replan):
                        done.append((session.fork, outcome))
                        news.append(outcome)
            except SyncerError as error:
                log.warning("%s stays paused. %s", other.branch, error)
    return done


def skip(repo: Repository, config: Path | None, branch: str | None) -> tuple[Fork, Outcome]:
    """Leave out the commit that a pause stopped at, and go on."""
    with continuing.open_pause(repo, config, branch) as (session, pause):
        return session.fork, continuing.skip(session, pause, _replan)


def abort(
    repo: Repository, config: Path | None, branch: str | None, keep: bool
) -> continuing.Aborted:
    """End a pause, and put its branch back unless `keep` is set."""
    with continuing.open_pause(repo, config, branch) as (session, pause):
        return continuing.abort(session, pause, keep)


def _replan(session: Session, pause: Pause, start: ObjectId) -> Plan:
    if isinstance(pause.operation, PickOptions):
        return plan_remaining_picks(session, pause.branch, start, pause.remaining, pause.operation)
    if isinstance(pause.operation, BackportOptions):
        return plan_backports(session, pause.branch, start, pause.remaining, pause.operation)
    return plan_remaining_replays(session, pause, start)
