"""`backport`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from syncer.backport.planning import options_for, plan_backports, todos_for
from syncer.backport.refs import ForkResolver, words_of
from syncer.files import exclusive
from syncer.fork.fork import Fork
from syncer.fork.session import open_session
from syncer.fork.targets import branch_name
from syncer.git.objects import short
from syncer.pick.operations import name_for, starting_point
from syncer.sequencer.pause import Pauses
from syncer.sequencer.run import Outcome, carry_out, in_the_way, waiting_worktree
from syncer.sequencer.steps import Action


@dataclass(frozen=True)
class BackportRequest:
    """The arguments of `backport`."""

    refs: Sequence[str]
    branch: str | None
    onto: str | None
    dry_run: bool


def backport(fork: Fork, request: BackportRequest) -> tuple[Fork, Outcome]:
    """Copy commits to the target. The fork is returned as the steps' paths see it."""
    words, pauses = words_of(request.refs), Pauses(fork.repo)
    with exclusive(pauses.mutex, "this fork"), open_session(fork, is_quick=True) as session:
        commits = ForkResolver(session).resolve(words)
        # A branch or a range names other commits next week, and those get a branch of their own.
        numbers = [word.lstrip("#") for word in words if re.fullmatch(r"#?\d{1,9}", word)]
        names = numbers if len(numbers) == len(words) else [short(one.id) for one in commits]
        branch = request.branch
        if branch is None:
            branch = branch_name(fork, name_for(names, "backport"))
        start, exists = starting_point(fork, branch, request.onto)
        options, todos = options_for(session, commits), todos_for(session, commits, start)
        view = session.whole if options.is_whole else session
        plan = replace(plan_backports(view, branch, start, todos, options), branch_exists=exists)
        if request.dry_run:
            return view.fork, Outcome(plan)
        if pause := pauses.of(branch):
            left = [todo.commit for todo in pause.remaining]
            if pause.operation != options or set(left) - {todo.commit for todo in todos}:
                raise in_the_way(view, pause)
            if worktree := waiting_worktree(view, pause, "backport"):
                stop = plan.first(Action.CONFLICT)
                if not stop or stop.todo.commit != left[0]:
                    raise in_the_way(view, pause)
                return view.fork, Outcome(plan, is_paused=True, worktree=worktree.path)
        return view.fork, carry_out(view, plan, pause)
