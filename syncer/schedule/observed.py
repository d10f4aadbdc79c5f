"""What earlier runs and people have left on GitHub: branches, and PRs open or closed."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from syncer.git.objects import ObjectId
from syncer.git.remote import Remote
from syncer.github.pulls import EndedPull
from syncer.review.commit_range import CommitRange, range_between
from syncer.review.fork_on_github import ForkOnGitHub
from syncer.review.marker import marker_in
from syncer.schedule.desired import BRANCHES, DesiredBranch
from syncer.schedule.kinds import kind_of
from syncer.schedule.kinds.protocol import Target
from syncer.schedule.sources import superseded_by


class ObservedState:
    """The scheduled branches on the remote, and their PRs."""

    def __init__(self, github: ForkOnGitHub, remote: Remote, target: Target) -> None:
        self._github, self._remote, self._target = github, remote, target
        self.tips = remote.tips(f"{BRANCHES}*")
        self._pulls = github.pulls.all_open()
        ours = github.pulls.source(BRANCHES)
        self.open = {
            p.source.partition(":")[2]: p for p in self._pulls if p.source.startswith(ours)
        }
        self._ended: dict[str, list[EndedPull]] = {}
        self._ranges: dict[ObjectId, CommitRange] = {}
        self.look_up(name for name in self.tips if name not in self.open)
        self.live = [name for name in self.tips if not self._ended_at_tip(name)]
        """The branches that are still on their way, those with a PR first."""
        self.live.sort(key=lambda name: name not in self.open)
        remote.fetch_commits([self.tips[name] for name in self.live])

    def knows_of(self, branch: str) -> bool:
        return branch in self._ended

    def look_up(self, branches: Iterable[str]) -> None:
        """Ask for these branches' closed PRs, in one request."""
        self._ended |= self._github.pulls.ended(
            [name for name in branches if name not in self._ended]
        )

    def commit_range(self, tip: ObjectId) -> CommitRange:
        if tip not in self._ranges:
            state = self._target.state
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
        for name, pulls in self._ended.items():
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
            if (pull.source.startswith(ours) or pull.is_by_member) and (
                marker := marker_in(pull.body)
            ):
                found[pull.source.removeprefix(ours)] = (f"PR {pull.number}", marker.picks)
        for name in (name for name in self.live if name not in found):
            found[name] = (name, tuple(self.commit_range(self.tips[name]).sources))
        return found

    def _ended_at_tip(self, branch: str) -> EndedPull | None:
        pulls = self._ended.get(branch, ()) if branch not in self.open else ()
        return next((pull for pull in reversed(pulls) if pull.head == self.tips.get(branch)), None)

    def _is_outdated(self, picks: Sequence[str]) -> bool:
        graph = self._target.state.session.upstream.graph
        return bool(
            superseded_by(
                self._target.state, [c for pick in picks for c in graph.starting_with(pick)]
            )
        )


def _holds(picks: tuple[str, ...], commits: Sequence[ObjectId]) -> bool:
    return bool(commits) and all(commit.startswith(picks) for commit in commits)
