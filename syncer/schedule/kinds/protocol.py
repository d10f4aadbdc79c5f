"""What each kind of scheduled branch must answer. None of them uses a local branch or worktree."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Protocol

from syncer.fork.state import ForkState
from syncer.git.objects import ObjectId
from syncer.git.trials import Effect
from syncer.git.writer import lines_to_compare
from syncer.review.commit_range import BranchCommit, CommitRange
from syncer.schedule.desired import DesiredBranch
from syncer.schedule.outcome import Blocker


class RemoteTarget(NamedTuple):
    """The fork's branch, as its remote has it."""

    state: ForkState

    @property
    def onto(self) -> tuple[str, ...]:
        """The arguments that start a person's command from it."""
        revision = self.state.session.fork.onto
        return ("--onto", revision) if revision else ()


@dataclass(frozen=True)
class ReadyCommits:
    """Commits that are ready to be made."""

    summary: str
    write: Callable[[], ObjectId | Blocker]
    """It may have to regenerate tests, and find that they need a person after all."""
    builds: bool = False
    """Whether writing takes a build, to regenerate tests."""


Work = ReadyCommits | Blocker | None
"""None if there is nothing to do."""


class BranchKind(Protocol):
    """Makes and judges one branch. The defaults suit a kind that is always made afresh."""

    state: ForkState
    onto: tuple[str, ...]
    branch: str
    catch_up: ClassVar[str] = "merge"
    """The git command with which a person brings such a branch up to date."""

    def __init__(self, target: RemoteTarget, branch: str) -> None:
        self.state, self.onto, self.branch = target.state, target.onto, branch

    @abstractmethod
    def start(self, desired: DesiredBranch) -> Work:
        """Plan the branch from the target's tip."""

    @abstractmethod
    def is_bot_authored(self, commit_range: CommitRange) -> bool:
        """Whether syncer wrote every commit, so that making it again would lose nobody's work."""

    @abstractmethod
    def is_spent(self, commit_range: CommitRange) -> bool:
        """Whether the target has no more use for the branch."""

    def update(self, desired: DesiredBranch, commit_range: CommitRange, conflicts: bool) -> Work:
        """Plan a branch again, because it lacks something or conflicts with the target."""
        return forced(self.start(desired)) if desired.parts else None

    def with_build_needs(self, commit_range: CommitRange) -> ObjectId | None:
        """The tip of a branch that did not build, with what makes it build, if that is found."""
        return None

    def lacks(self, desired: DesiredBranch, commit_range: CommitRange) -> bool:
        """Whether something is wanted now that the branch does not have."""
        return False

    def repeats(self, desired: DesiredBranch, commit_range: CommitRange) -> bool:
        """Whether a closed PR's branch has the content that is wanted now."""
        return not self.lacks(desired, commit_range)

    def effect(self, commit_range: CommitRange) -> Effect:
        """What merging the branch would do to the target."""
        tip, session = self.state.tip, self.state.session
        if commit_range.start == tip:
            return Effect.CHANGE
        if not (merged := session.fork.repo.merged_tree(tip, commit_range.tip)):
            return Effect.CONFLICT
        return Effect.NONE if merged == session.scratch.tree_of(tip) else Effect.CHANGE

    def new_picks(self, commit_range: CommitRange) -> list[BranchCommit]:
        """The picks that the branch brings to the target."""
        return commit_range.picks

    def new_sources(self, commit_range: CommitRange) -> list[ObjectId]:
        return [source for pick in self.new_picks(commit_range) for source in pick.sources]


def is_made_again(
    commit_range: CommitRange, make: Callable[[CommitRange], ObjectId | None]
) -> bool:
    """Whether syncer committed a branch's tip, and `make` gives the same trees and messages."""
    session, start = commit_range.session.for_bump, commit_range.start
    repo, content_of = session.fork.repo, session.fork.layout.content_of
    if repo.committers(f"{commit_range.tip}^!") - {repo.identity().email}:
        return False
    there, again = (
        [
            (content_of(session, commit), lines_to_compare(commit.message))
            for commit in repo.commits("--first-parent", f"{start}..{end}")
        ]
        for end in (commit_range.tip, make(commit_range) or start)
    )
    return there == again


def forced(work: Work) -> Work:
    """The same work, where a person who takes it over replaces the branch that is out."""
    if not isinstance(work, ReadyCommits):
        return work and _with_force(work)

    def write() -> ObjectId | Blocker:
        tip = work.write()
        return _with_force(tip) if isinstance(tip, Blocker) else tip

    return replace(work, write=write)


def _with_force(blocker: Blocker) -> Blocker:
    return replace(blocker, afterwards=blocker.afterwards and f"{blocker.afterwards} --force")
