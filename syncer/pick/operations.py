"""`plan`, `pick` and `revert`. One run at a time writes to a fork."""

from collections.abc import Sequence
from dataclasses import dataclass

from syncer.files import exclusive
from syncer.fork.fork import Fork
from syncer.fork.session import open_session
from syncer.fork.targets import branch_name
from syncer.pick.plan import Builder
from syncer.pick.planning import name_for, plan_refs
from syncer.sequencer.pause import Pauses
from syncer.sequencer.run import Outcome, carry_out, in_the_way, waiting_worktree
from syncer.sequencer.steps import Action, PickOptions, Plan
from syncer.upstream.refs import parse_refs


@dataclass(frozen=True)
class PickRequest:
    """The arguments of `plan`, `pick` and `revert`."""

    refs: Sequence[str]
    branch: str | None
    onto: str | None
    options: PickOptions
    builder: Builder | None = None
    """Given for --build."""


def plan(fork: Fork, request: PickRequest) -> Plan:
    refs = parse_refs(request.refs, fork.config.upstream.repo)
    branch = branch_name(fork, name_for(refs)) if request.branch is None else request.branch
    with open_session(fork.layout.for_bump(), is_quick=True) as session:
        return plan_refs(session, refs, branch, request.onto, request.options, request.builder)


def pick(fork: Fork, request: PickRequest) -> Outcome:
    """Plan and carry out a pick. The same call again finds its pause, or completes a killed one."""
    refs = parse_refs(request.refs, fork.config.upstream.repo)
    name = name_for(refs, "revert" if request.options.is_revert else "pick")
    branch = branch_name(fork, name) if request.branch is None else request.branch
    pauses = Pauses(fork.repo)
    with (
        exclusive(pauses.mutex, "this fork"),
        open_session(fork.layout.for_bump(), is_quick=True) as session,
    ):
        planned = plan_refs(session, refs, branch, request.onto, request.options, request.builder)
        if pause := pauses.of(branch):
            asked = {step.todo.commit for step in planned.steps}
            paused = pause.operation
            is_alike = paused.kind == "pick" and paused.is_revert == request.options.is_revert
            if not is_alike or {t.commit for t in pause.remaining} - asked:
                raise in_the_way(session, pause)
            if worktree := waiting_worktree(session, pause, "pick"):
                stop = planned.first(Action.CONFLICT)
                if not stop or stop.todo.commit != pause.remaining[0].commit:
                    raise in_the_way(session, pause)
                return Outcome(planned, is_paused=True, worktree=worktree.path)
        if planned.first(Action.REFUSE):
            return Outcome(planned)
        return carry_out(session, planned, pause)
