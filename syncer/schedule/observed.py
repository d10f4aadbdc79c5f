"""What earlier runs and people have left on GitHub: branches, and PRs open or closed."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from syncer.git.branches import Remote
from syncer.git.objects import ObjectId
from syncer.github.pulls import EndedPull, Issue
from syncer.review.commit_range import CommitRange, range_between
from syncer.review.fork_on_github import ForkOnGitHub
from syncer.review.marker import marker_in
from syncer.schedule.desired import DesiredBranch, scheduled_prefix
from syncer.schedule.kinds import kind_of
from syncer.schedule.kinds.protocol import RemoteTarget
from syncer.schedule.notices import LABEL
from syncer.schedule.sources import superseded_by


class Listing:
    """The branches, PRs and notices of every target, each asked for once."""

    def __init__(self, github: ForkOnGitHub, remote: Remote, prefixes: Sequence[str]) -> None:
        self._github = github
        self.tips = remote.tips(*(f"{prefix}*" for prefix in prefixes))
        self.pulls = github.pulls.all_open()
        self.ended: dict[str, list[EndedPull]] = {}
        proposed = {pull.source for pull in self.pulls}
        self.look_up(name for name in self.tips if github.pulls.source(name) not in proposed)
        self.fetched = [tip for name, tip in self.tips.items() if not self.ended_at_tip(name)]
        """The tips of the branches that are still on their way."""
        remote.fetch_commits(self.fetched)
        github.expect(self.fetched)

    def look_up(self, branches: Iterable[str]) -> None:
        """Ask for these branches' closed PRs, in one request."""
        self.ended |= self._github.pulls.ended([b for b in branches if b not in self.ended])

    def ended_at_tip(self, branch: str) -> EndedPull | None:
        pulls = reversed(self.ended.get(branch, ()))
        return next((pull for pull in pulls if pull.head == self.tips.get(branch)), None)

    @cached_property
    def notices(self) -> list[Issue]:
        return self._github.issues.labelled(LABEL)


class ObservedState:
    """One target's scheduled branches on the remote, and their PRs."""

    def __init__(
        self, github: ForkOnGitHub, remote: Remote, target: RemoteTarget, listing: Listing
    ) -> None:
        self._github, self._remote, self._target, self._listing = github, remote, target, listing
        self._prefix = prefix = scheduled_prefix(github.fork)
        self._pulls = [pull for pull in listing.pulls if pull.target == github.fork.target]
        ours = {
            pull.source.partition(":")[2]: pull
            for pull in listing.pulls
            if pull.source.startswith(github.pulls.source(prefix))
        }
        self.open = {name: pull for name, pull in ours.items() if pull in self._pulls}
        self.for_others = {name: pull for name, pull in ours.items() if name not in self.open}
        """The PRs that have the target's names for their branches, but go somewhere else."""
        self.tips = {
            name: tip
            for name, tip in listing.tips.items()
            if name.startswith(prefix) and name not in self.for_others
        }
        self._ranges: dict[ObjectId, CommitRange] = {}
        self.live = [name for name in self.tips if not self._ended_at_tip(name)]
        """The branches that are still on their way, those with a PR first."""
        self.live.sort(key=lambda name: name not in self.open)

    def commit_range(self, tip: ObjectId) -> CommitRange:
        if tip not in self._ranges:
            state = self._target.state
            if tip not in self._listing.fetched:
                self._remote.fetch_commits([tip])
            self._ranges[tip] = range_between(state.session, state.tip, tip)
        return self._ranges[tip]

    def note(self, branch: str, commit_range: CommitRange) -> None:
        self._holders[branch] = (branch, tuple(commit_range.sources))

    def holder(self, branch: str, commits: Sequence[ObjectId]) -> str | None:
        """Another branch, or a member's PR, that picks these commits."""
        others = (found for name, found in self._holders.items() if name != branch)
        return next((place for place, picks in others if _holds(picks, commits)), None)

    def closed_for(self, desired: DesiredBranch) -> EndedPull | None:
        """The PR in which a person turned this content down."""
        ours = (item for item in self._listing.ended.items() if item[0].startswith(self._prefix))
        for name, pulls in ours:
            for pull in (pull for pull in pulls if not pull.is_merged):
                marker = marker_in(pull.body)
                if marker and desired.commits:
                    # If it was closed over a pick that upstream reverted, the rest may go on.
                    if _holds(marker.picks, desired.commits) and not self._is_outdated(
                        marker.picks
                    ):
                        return pull
                elif name == desired.branch and kind_of(self._target, name).repeats(
                    desired, self.commit_range(ObjectId(pull.head))
                ):
                    return pull
        return None

    def holds_a_persons_work(self, branch: str) -> bool:
        """Whether replacing the branch of a closed PR would take away what was never merged."""
        pull = self._ended_at_tip(branch)
        return bool(
            pull
            and not pull.is_merged
            and not kind_of(self._target, branch).is_bot_authored(
                self.commit_range(self.tips[branch])
            )
        )

    @cached_property
    def _holders(self) -> dict[str, tuple[str, tuple[str, ...]]]:
        """For each branch, what to call it and the starts of the upstream commits that it picks."""
        ours, found = self._github.pulls.source(""), dict[str, tuple[str, tuple[str, ...]]]()
        for pull in self._pulls:
            if (marker := marker_in(pull.body)) and self._github.pulls.is_by_maintainer(pull):
                found[pull.source.removeprefix(ours)] = (f"PR {pull.number}", marker.picks)
        for name in (name for name in self.live if name not in found):
            found[name] = (name, tuple(self.commit_range(self.tips[name]).sources))
        return found

    def _ended_at_tip(self, branch: str) -> EndedPull | None:
        return None if branch in self.open else self._listing.ended_at_tip(branch)

    def _is_outdated(self, picks: Sequence[str]) -> bool:
        graph = self._target.state.session.upstream.graph
        return bool(
            superseded_by(
                self._target.state, [c for pick in picks for c in graph.starting_with(pick)]
            )
        )


def _holds(picks: tuple[str, ...], commits: Sequence[ObjectId]) -> bool:
    return bool(commits) and all(commit.startswith(picks) for commit in commits)
