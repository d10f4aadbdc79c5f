"""A scheduled branch that moves the base."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from syncer.bump.base_selector import BaseSelector, BumpTarget
from syncer.bump.operations import plan_bump, plan_rebase
from syncer.bump.rebase import RebasePlan
from syncer.bump.sync import check_sync, replay_steps
from syncer.errors import RefusedError
from syncer.fork.advice import advised, handing_back
from syncer.fork.patch_stack import identity
from syncer.fork.session import Session
from syncer.fork.state import ForkState
from syncer.git.objects import Edits, ObjectId, short, under
from syncer.git.trials import Effect
from syncer.review.commit_range import BranchCommit, CommitRange
from syncer.schedule import regenerating
from syncer.schedule.desired import DesiredBranch, bump_branch, is_bump_due
from syncer.schedule.kinds.protocol import BranchKind, ReadyCommits, Work, is_made_again
from syncer.schedule.outcome import Blocker
from syncer.sequencer.steps import Plan, Step


class BumpBranch(BranchKind):
    """A branch that moves the base. Its name ends in the base that it moves from."""

    def start(self, desired: DesiredBranch) -> Work:
        state = self._state_at(self.state.tip)
        try:
            if not (target := self._new_base(state, desired)):
                return None
            check_sync(rebase := plan_rebase(state, target))
        except RefusedError as error:
            command = advised(state.session.fork, "carried")
            return Blocker("refused", str(error).rstrip("."), command, self.branch)
        is_test = state.session.fork.tests
        may_regenerate = regenerating.is_enabled(state.session)
        for action in rebase.actions:
            if not all(may_regenerate and path in is_test for path in action.conflicts):
                patch = action.commit
                return self._conflict(target, patch.id, patch.subject, action.conflicts)
        return ReadyCommits(f"the base would move to {short(target)}", lambda: self._write(rebase))

    def _conflict(
        self, base: ObjectId, patch: ObjectId, subject: str, paths: Sequence[str], why: str = ""
    ) -> Blocker:
        fork = self.state.session.fork
        command = advised(fork, "bump", base, *self.onto, "--branch", self.branch)
        summary = f"On the new base, {short(patch)} {subject} conflicts"
        summary += f". It was not regenerated: {why}" if why else ""
        files = tuple(under(fork.prefix, path) for path in paths)
        afterwards = handing_back(fork, self.branch)
        return Blocker("conflict", summary, command, (patch, files), files, afterwards=afterwards)

    def lacks(self, desired: DesiredBranch, commit_range: CommitRange) -> bool:
        # That upstream has moved on is no reason to start a sweep again.
        return bool(desired.refs and self._new_base(self._state_at(commit_range.tip), desired))

    def repeats(self, desired: DesiredBranch, commit_range: CommitRange) -> bool:
        # A bump that a person closed comes back after another period.
        return not (
            self.lacks(desired, commit_range) or is_bump_due(self._state_at(commit_range.tip))
        )

    def is_spent(self, commit_range: CommitRange) -> bool:
        return self.branch != bump_branch(self.state) or self.effect(commit_range) is Effect.NONE

    def is_bot_authored(self, commit_range: CommitRange) -> bool:
        return is_made_again(commit_range, self._once_more)

    def new_picks(self, commit_range: CommitRange) -> list[BranchCommit]:
        tag = self.state.session.fork.config.fork.subject_prefix
        carried = {identity(p.commit, tag) for p in self.state.stack.patches}
        return [one for one in commit_range.picks if identity(one.commit, tag) not in carried]

    def _once_more(self, commit_range: CommitRange) -> ObjectId | None:
        session = self.state.session.for_bump
        base = session.fork.layout.find_base(session, commit_range.tip).commit
        state = self._state_at(commit_range.start)
        if not (target := BaseSelector(state).choose(BumpTarget(base))):
            return None
        rebase = plan_rebase(state, target)
        has_conflicts = any(action.conflicts for action in rebase.actions)
        if has_conflicts and not regenerating.is_enabled(session):
            return None
        again = self._write(rebase, partial(_as_regenerated_in, commit_range))
        return None if isinstance(again, Blocker) else again

    def _new_base(self, state: ForkState, desired: DesiredBranch) -> ObjectId | None:
        table = self.state.session.fork.config.bump
        wanted = BumpTarget(None, desired.refs, table.avoid_reverted, table.wait_days)
        return BaseSelector(state).choose(wanted)

    def _state_at(self, commit: ObjectId) -> ForkState:
        session = self.state.session.for_bump
        is_same = commit == self.state.tip and session is self.state.session
        return self.state if is_same else ForkState(session, commit)

    def _write(
        self, rebase: RebasePlan, resolve: regenerating.Resolve = regenerating.regenerated
    ) -> ObjectId | Blocker:
        plan = plan_bump(rebase, self.branch, exists=False)

        def replan(tip: ObjectId, rest: Sequence[Step]) -> Plan:
            remaining = {step.todo.commit for step in rest}
            actions = [action for action in rebase.actions if action.commit.id in remaining]
            return replace(plan, start=tip, steps=tuple(replay_steps(rebase, actions, tip)))

        tip = regenerating.commit_all(rebase.state.session, plan, replan, resolve)
        if isinstance(tip, str):
            return tip
        (stop, why), base = tip, rebase.target.commit
        paths = [conflict.path for conflict in stop.conflicts]
        return self._conflict(base, stop.todo.commit, stop.original.subject, paths, why)


def _as_regenerated_in(
    commit_range: CommitRange, session: Session, plan: Plan, step: Step, tip: ObjectId
) -> Edits | str:
    """Take a step's regenerated tests from the branch that a run made, to spare a build."""
    repo, tree = session.fork.repo, session.scratch.tree_of(tip)
    for commit in (one.commit for one in commit_range.commits if len(one.commit.parents) == 1):
        is_ours = repo.committers(f"{commit.id}^!") == {repo.identity().email}
        if is_ours and session.scratch.tree_of(commit.parents[0]) == tree:
            copy = session.vendored_tree(commit.id)
            return {conflict.path: copy.file(conflict.path) for conflict in step.conflicts}
    return "a person resolved it"
