"""A scheduled branch of the picks that a search has proved to cure the target's failures."""

from dataclasses import replace

from syncer.fork import trailers
from syncer.phrases import count
from syncer.review.commit_range import BranchCommit
from syncer.schedule.desired import DesiredBranch
from syncer.schedule.kinds.picks import PickBranch
from syncer.schedule.kinds.protocol import ReadyCommits, Work
from syncer.sequencer.run import commit_clean_steps
from syncer.sequencer.steps import Pick


class CureBranch(PickBranch):
    """It starts as the search planned it. Made afresh later, it no longer claims to cure."""

    def start(self, desired: DesiredBranch) -> Work:
        if not (plan := desired.plan):
            return super().start(desired)
        summary = f"{count(len(plan.steps), 'commit')} would be picked"
        return ReadyCommits(summary, lambda: commit_clean_steps(self.state.session, plan)[1])

    def _todo(self, one: BranchCommit) -> Pick:
        return replace(super()._todo(one), cures=tuple(trailers.cures(one.commit.message)))
