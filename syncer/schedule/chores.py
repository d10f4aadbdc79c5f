"""The scheduled branches that hold no picks of their own: a bump, and undoing a workaround."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from syncer.bump.course import Aim, Course
from syncer.bump.operations import forecast, plan_bump
from syncer.bump.sync import check_sync
from syncer.errors import RefusedError
from syncer.fork.account import Account
from syncer.fork.base import find_base
from syncer.fork.series import identity
from syncer.fork.survey import Survey
from syncer.fork.workspace import Workspace
from syncer.git.objects import Edits, ObjectId, short, under
from syncer.globs import Globs
from syncer.pick.plan import Plan, Step
from syncer.pick.replay import replay_steps
from syncer.review.span import Member, Span
from syncer.schedule import regenerating
from syncer.schedule.outcome import Trouble
from syncer.schedule.picking import Picker, Work, forced
from syncer.schedule.wants import BUMPS, UNDOS, Want, bump_branch, is_bump_due
from syncer.track.workarounds import workaround_state, write_undo


def picker_for(picker: Picker, branch: str) -> Picker:
    kinds = {BUMPS: _Bumper, UNDOS: _Undoer}
    kind = next((kinds[start] for start in kinds if branch.startswith(start)), None)
    return kind(picker.survey, picker.remote, branch) if kind else picker


@dataclass(frozen=True)
class _Chore(Picker, ABC):
    branch: str
    catch_up = "merge"

    def again(self, want: Want, span: Span, conflicts: bool) -> Work | Trouble | None:
        return forced(self.start(want)) if want.parts else None

    def effect(self, span: Span) -> bool | None:
        tip, space = self.survey.tip, self.survey.space
        if span.start == tip:
            return True
        merged = space.fork.repo.merged_tree(tip, span.tip)
        return merged != space.store.tree_of(tip) if merged else None

    def is_spent(self, span: Span) -> bool:
        return self.effect(span) is False

    def made(self, span: Span) -> bool:
        """Only if doing it again gives the same."""
        repo = self.survey.space.fork.repo
        if repo.committers(f"{span.tip}^!") - {repo.identity().email}:
            return False
        again = self._once_more(span)
        ends = [
            repo.commits("--first-parent", f"{span.start}..{end}")
            for end in (span.tip, again or span.start)
        ]
        return len({tuple((commit.tree, commit.message) for commit in end) for end in ends}) == 1

    @abstractmethod
    def _once_more(self, span: Span) -> ObjectId | None:
        """The tip that a run gives from the same start, if it needs no person."""


class _Bumper(_Chore):
    def start(self, want: Want) -> Work | Trouble | None:
        survey = self._survey_at(self.survey.tip)
        try:
            found = forecast(survey, self._aim(want))
            if not found.moves:
                return None
            check_sync(found.account)
        except RefusedError as error:
            return Trouble("refused", str(error).rstrip("."), "syncer carried", self.branch)
        account, target = found.account, found.account.target.commit
        is_test = Globs(survey.space.fork.config.pick.tests, survey.space.fork.prefix)
        may_regenerate = regenerating.is_enabled(survey.space)
        for fate in account.fates:
            if not all(may_regenerate and path in is_test for path in fate.conflicts):
                return self._conflict(target, fate.commit.id, fate.commit.subject, fate.conflicts)
        return Work(f"the base would move to {short(target)}", lambda: self._write(account))

    def _conflict(
        self, base: ObjectId, patch: ObjectId, subject: str, paths: Sequence[str], why: str = ""
    ) -> Trouble:
        command = shlex.join(["syncer", "bump", base, *self.onto, "--branch", self.branch])
        summary = f"On the new base, {short(patch)} {subject} conflicts"
        summary += f". It was not regenerated: {why}" if why else ""
        files = tuple(under(self.survey.space.fork.prefix, path) for path in paths)
        afterwards = f"syncer continue && syncer propose {self.branch}"
        return Trouble("conflict", summary, command, (patch, files), files, afterwards=afterwards)

    def lacks(self, want: Want, span: Span) -> bool:
        """That upstream has moved on is no reason to start a sweep again."""
        return bool(want.refs and Course(self._survey_at(span.tip)).choose(self._aim(want)))

    def repeats(self, want: Want, span: Span) -> bool:
        """A bump that a person closed comes back after another period."""
        return not (self.lacks(want, span) or is_bump_due(self._survey_at(span.tip)))

    def is_spent(self, span: Span) -> bool:
        return self.branch != bump_branch(self.survey) or super().is_spent(span)

    def new_picks(self, span: Span) -> list[Member]:
        tag = self.survey.space.fork.config.fork.subject_prefix
        carried = {
            identity(p.commit, tag) for p in self.survey.presence.inventory.carried.taken_off
        }
        return [member for member in span.picks if identity(member.commit, tag) not in carried]

    def _once_more(self, span: Span) -> ObjectId | None:
        space = self.survey.space.as_bumped
        base = (
            space.pinned_by(span.tip)[0]
            if space.fork.is_pinned
            else find_base(space, span.tip).commit
        )
        found = forecast(self._survey_at(span.start), Aim(base))
        has_conflicts = any(fate.conflicts for fate in found.account.fates)
        if not found.moves or (has_conflicts and not regenerating.is_enabled(space)):
            return None
        again = self._write(found.account, partial(_as_regenerated_in, span))
        return None if isinstance(again, Trouble) else again

    def _aim(self, want: Want) -> Aim:
        table = self.survey.space.fork.config.bump
        return Aim(None, want.refs, table.avoid_reverted, table.wait_days)

    def _survey_at(self, commit: ObjectId) -> Survey:
        space = self.survey.space.as_bumped
        is_same = commit == self.survey.tip and space is self.survey.space
        return self.survey if is_same else Survey(space, commit)

    def _write(
        self, account: Account, resolve: regenerating.Resolve = regenerating.regenerated
    ) -> ObjectId | Trouble:
        plan = plan_bump(account, self.branch, exists=False)

        def replan(tip: ObjectId, rest: Sequence[Step]) -> Plan:
            remaining = {step.original.target.commit for step in rest}
            fates = [fate for fate in account.fates if fate.commit.id in remaining]
            return replace(plan, start=tip, steps=tuple(replay_steps(account, fates, tip)))

        tip = regenerating.commit_all(account.survey.space, plan, replan, resolve)
        if isinstance(tip, str):
            return tip
        (stop, why), base = tip, account.target.commit
        paths = [conflict.path for conflict in stop.conflicts]
        return self._conflict(base, stop.original.target.commit, stop.original.subject, paths, why)


def _as_regenerated_in(
    span: Span, space: Workspace, plan: Plan, step: Step, tip: ObjectId
) -> Edits | str:
    """A step's tests as a run has regenerated them in the branch, which spares a build."""
    repo, tree = space.fork.repo, space.store.tree_of(tip)
    for commit in (member.commit for member in span.members if len(member.commit.parents) == 1):
        is_ours = repo.committers(f"{commit.id}^!") == {repo.identity().email}
        if is_ours and space.store.tree_of(commit.parents[0]) == tree:
            copy = space.copy_in(commit.id)
            return {conflict.path: copy.file(conflict.path) for conflict in step.conflicts}
    return "a person resolved it"


class _Undoer(_Chore):
    def start(self, want: Want) -> Work | Trouble | None:
        space, tip = self.survey.space, self.survey.tip
        found = workaround_state(space, tip, self._sha, is_due=True)
        if found.conflicts:
            switch = shlex.join(["git", "switch", "-C", self.branch, *self.onto[1:]])
            command = f"{switch} && {found.command}"
            summary = f"The workaround {short(found.commit)} can go, but undoing it conflicts"
            afterwards = f"git revert --continue && syncer propose {self.branch}"
            return Trouble(
                "conflict",
                summary,
                command,
                found.conflicts,
                found.conflicts,
                afterwards=afterwards,
            )
        summary = f"the workaround {short(found.commit)} would be undone"
        return Work(summary, lambda: write_undo(space, tip, self._sha))

    def is_spent(self, span: Span) -> bool:
        found = workaround_state(self.survey.space, self.survey.tip, self._sha, is_due=True)
        return found.state == "undone"

    @property
    def _sha(self) -> str:
        return self.branch.removeprefix(UNDOS)

    def _once_more(self, span: Span) -> ObjectId | None:
        space = self.survey.space
        found = workaround_state(space, span.start, self._sha, is_due=True)
        is_clean = found.state == "ready" and not found.conflicts
        return write_undo(space, span.start, self._sha) if is_clean else None
