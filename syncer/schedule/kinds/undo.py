"""A scheduled branch that reverts a workaround, once the fork has the change that it waited for."""

import shlex

from syncer.fork.advice import advised
from syncer.git.objects import ObjectId, short
from syncer.review.commit_range import CommitRange
from syncer.schedule.desired import UNDOS, DesiredBranch
from syncer.schedule.kinds.protocol import BranchKind, ReadyCommits, Work, is_made_again
from syncer.schedule.outcome import Blocker
from syncer.track.lists import Workaround, workaround_state, write_undo


class UndoBranch(BranchKind):
    """A branch that reverts a workaround. Its name ends in the workaround's SHA."""

    def start(self, desired: DesiredBranch) -> Work:
        found = self._workaround(self.state.tip)
        name, files = short(found.commit), found.conflicts
        if files:
            fork = self.state.session.fork
            switch = f"git switch --no-track -C {shlex.join([self.branch, self.start_point])}"
            command = f"{switch} && git revert {shlex.join(found.revert_arguments)}"
            summary = f"The workaround {name} can go, but undoing it conflicts"
            afterwards = f"git revert --continue && {advised(fork, 'propose', self.branch)}"
            return Blocker("conflict", summary, command, files, files, afterwards=afterwards)
        summary = f"the workaround {name} would be undone"
        return ReadyCommits(summary, lambda: self._write(self.state.tip))

    def is_bot_authored(self, commit_range: CommitRange) -> bool:
        return is_made_again(commit_range, self._once_more)

    def is_spent(self, commit_range: CommitRange) -> bool:
        return self._workaround(self.state.tip).state == "undone"

    def _once_more(self, commit_range: CommitRange) -> ObjectId | None:
        found = self._workaround(commit_range.start)
        is_clean = found.state == "ready" and not found.conflicts
        return self._write(commit_range.start) if is_clean else None

    def _workaround(self, tip: ObjectId) -> Workaround:
        sha = self.branch.rpartition(UNDOS)[2]
        return workaround_state(self.state.session, tip, sha, is_due=True)

    def _write(self, tip: ObjectId) -> ObjectId:
        return write_undo(self.state.session, tip, self.branch.rpartition(UNDOS)[2])
