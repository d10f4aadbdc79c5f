"""What each kind of scheduled branch must answer. None of them uses a local branch or worktree."""

import shlex
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Protocol

from syncer.fork import trailers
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
    revision: str | None
    """Its remote-tracking branch. A person's clone may be behind, so advice starts from there."""

    @property
    def onto(self) -> tuple[str, ...]:
        """The arguments that start a person's `pick` or `bump` from this branch."""
        return ("--onto", self.revision) if self.revision else ()

    def starting_here(self, command: str) -> str:
        """Add --onto to an advised `pick` or `bump` that lacks it."""
        return command if "--onto" in command else f"{command} {shlex.join(self.onto)}".strip()


@dataclass(frozen=True)
class ReadyCommits:
    """Commits that are ready to be made."""

    summary: str
    write: Callable[[], ObjectId | Blocker]
    """Makes the commits and returns their tip, unless their tests cannot be regenerated."""
    builds: bool = False
    """Whether writing takes a build, to regenerate tests."""


Work = ReadyCommits | Blocker | None
"""What planning a branch comes to. None means that there is nothing to do."""


class BranchKind(Protocol):
    """Makes and judges one branch. The defaults suit a kind that is always made afresh."""

    state: ForkState
    onto: tuple[str, ...]
    start_point: str
    """The revision that a person's command of git's starts from."""
    branch: str
    is_scheduled: ClassVar[bool] = True
    catch_up: ClassVar[str] = "merge"
    """The git command with which a person brings such a branch up to date."""

    def __init__(self, target: RemoteTarget, branch: str) -> None:
        self.state, self.onto, self.branch = target.state, target.onto, branch
        self.start_point = target.revision or target.state.session.fork.target

    @abstractmethod
    def start(self, desired: DesiredBranch) -> Work:
        """Plan the branch from the target's tip."""

    @abstractmethod
    def is_bot_authored(self, commit_range: CommitRange) -> bool:
        """Whether syncer wrote every commit, so that making it again would lose nobody's work."""

    @abstractmethod
    def is_spent(self, commit_range: CommitRange) -> bool:
        """Whether the target has no more use for the branch."""

    def sketch(self, desired: DesiredBranch) -> Work:
        """Plan as `start` does, but do not look into a conflict's causes, which takes seconds."""
        return self.start(desired)

    def glance(self, desired: DesiredBranch) -> Work:
        """Sketch a branch, unless a trial has shown a conflict that no setting would get past."""
        settings = self.state.session.fork.config.schedule
        may_pass = settings.exclude or settings.with_deps or settings.regenerate or settings.resolve
        known = None if may_pass or desired.parts[1:] else self.likely_conflict(desired)
        return known or self.sketch(desired)

    def likely_conflict(self, desired: DesiredBranch) -> Blocker | None:
        """Return the conflict that a trial has shown already, without the cost of any plan."""
        return None

    def update(self, desired: DesiredBranch, commit_range: CommitRange, conflicts: bool) -> Work:
        """Plan a branch again, because it lacks something or conflicts with the target."""
        return with_force_advice(self.start(desired)) if desired.parts else None

    def with_build_needs(self, commit_range: CommitRange) -> ObjectId | None:
        """Add what a branch needs in order to build, and return its tip. None if nothing helps."""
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


class PersonsBranch(BranchKind):
    """A branch that a person made, which is judged but never written to."""

    is_scheduled = False
    catch_up = "rebase"

    def start(self, desired: DesiredBranch) -> Work:
        return None

    def is_bot_authored(self, commit_range: CommitRange) -> bool:
        return False

    def is_spent(self, commit_range: CommitRange) -> bool:
        # Long after a squash merge, the branch conflicts with the later edits to its own picks.
        is_all_picks = all(one.sources for one in commit_range.patches)
        is_taken = is_all_picks and not self.new_picks(commit_range)
        return is_taken or self.effect(commit_range) is Effect.NONE

    def new_picks(self, commit_range: CommitRange) -> list[BranchCommit]:
        graph, contains = self.state.session.upstream.graph, self.state.contains
        return [
            pick
            for pick in commit_range.picks
            if not all(c in graph and contains.commit(c).is_held for c in pick.sources)
        ]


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


def with_force_advice(work: Work) -> Work:
    """Add --force to the command that hands a blocked branch back, as it replaces a pushed one."""
    if not isinstance(work, ReadyCommits):
        return work and _with_force(work)

    def write() -> ObjectId | Blocker:
        tip = work.write()
        return _with_force(tip) if isinstance(tip, Blocker) else tip

    return replace(work, write=write)


def _with_force(blocker: Blocker) -> Blocker:
    return replace(blocker, afterwards=blocker.afterwards and f"{blocker.afterwards} --force")


def superseded_by(state: ForkState, sources: Sequence[ObjectId]) -> list[ObjectId]:
    """Find upstream's last revert or reland of each of these picks that has one."""
    landed = [source for source in sources if source in state.session.upstream.graph]
    chains = state.follow(landed)
    lasts = (chain.commits[-1] for source in landed for chain in chains.holding(source))
    return [last for last in dict.fromkeys(lasts) if last not in sources]


def unpinned_picks(state: ForkState, picks: Sequence[BranchCommit]) -> list[ObjectId]:
    """Find the picks of code that has not landed upstream, at a head that nobody has pinned."""
    pins = {entry.head for entry in state.session.fork.tracked} - {None}
    return [
        pick.commit.id
        for pick in picks
        if trailers.head(pick.commit.message) not in pins
        and not all(has_landed(state, source) for source in pick.sources)
    ]


def has_landed(state: ForkState, source: ObjectId) -> bool:
    if source not in state.session.upstream.graph:
        # That fetches older history if the commit may lie there.
        state.resolver.is_on_branch(source)
    return source in state.session.upstream.graph
