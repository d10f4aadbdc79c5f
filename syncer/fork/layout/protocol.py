"""What each layout must answer. The defaults suit a fork that holds upstream's source itself."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

from syncer.fork.base import Base, ConfiguredRepository, Sources
from syncer.git.objects import Commit, ObjectId
from syncer.git.repository import Repository
from syncer.git.tree_builder import TreeBuilder
from syncer.git.writer import NewCommit


@dataclass(frozen=True)
class Sync:
    """A move of the base that is to be committed on `parent`."""

    parent: ObjectId
    old: Base
    new: Base
    tree: TreeBuilder
    """The new base, with the patches that the layout merges."""
    message: Callable[[Sequence[str]], str]
    """Gives the message, with any trailers of the layout's own."""


class SyncCheck(NamedTuple):
    """What `check` is told of a commit that moves the base."""

    problem: str | None = None
    merged_tree: ObjectId | None = None
    """The new base's tree, if the commit merges that with the fork's patches."""


class PinnedSource(NamedTuple):
    """A commit of upstream's source that a build checks out, and a repository that has it."""

    commit: ObjectId
    url: str


class BaseOrigin(NamedTuple):
    """The repository and the branch that the base moves along."""

    repo: str
    url: str
    branch: str


class Layout(Protocol):
    """Where a fork keeps upstream, how its base is found, and which commits move that."""

    fork: ConfiguredRepository
    commits_are_patches: ClassVar[bool] = True
    """Whether each patch is one of the fork's own commits, which git can revert or copy."""
    history_tells_base: ClassVar[bool] = True
    """Whether the base is found from the fork's history, and not written in a file.

    Such a base has to lie on a branch that syncer follows, and its sync has to land as it is.
    """
    prefers_bumps: ClassVar[bool] = False
    """Whether a wanted change comes by a bump wherever one can bring it, and not by a pick."""
    publishes_patches: ClassVar[bool] = False
    """Whether patches are commits for another repository, which `publish` has to push."""
    merges_patches: ClassVar[bool] = False
    """Whether a sync keeps the patches that apply. Otherwise each follows it as a commit."""

    def __init__(self, fork: ConfiguredRepository) -> None:
        self.fork = fork

    @property
    def takes_patches(self) -> bool:
        """Whether a pick or a revert has somewhere to go."""
        return True

    @abstractmethod
    def find_base(self, session: Sources, tip: ObjectId) -> Base:
        """The base of one of the fork's commits."""

    @abstractmethod
    def base_without_fetching(self, tip: ObjectId) -> tuple[ObjectId, str] | None:
        """The base and what tells it, if the fork alone can."""

    @abstractmethod
    def own_commits(self, session: Sources, base: Base, tip: ObjectId) -> list[Commit]:
        """The commits that may have edited upstream's source, children before their parents."""

    @abstractmethod
    def synced_to(self, commit: Commit) -> ObjectId | None:
        """The base that a commit says it moves to."""

    @abstractmethod
    def may_move_base(self, session: Sources, start: ObjectId, tip: ObjectId) -> bool:
        """Whether `start..tip` looks as if it moves the base, judged without upstream."""

    @abstractmethod
    def write_sync(self, session: Sources, sync: Sync) -> ObjectId:
        """Commit a move of the base, and return the fork's commit on the new one."""

    @abstractmethod
    def write_stand_in(
        self, session: Sources, outer: ObjectId, base: Base, patched: Callable[[], TreeBuilder]
    ) -> ObjectId:
        """A commit for `bisect` to build: the fork's own files of `outer`, on another base."""

    @abstractmethod
    def check_sync(
        self, session: Sources, commit: Commit, syncs: Mapping[ObjectId, Commit]
    ) -> SyncCheck | None:
        """Check a commit of a branch that has these `syncs`. None if it is an ordinary one."""

    def vendored_tree(self, session: Sources, commit: ObjectId) -> TreeBuilder:
        """Upstream's source as one of the fork's commits has it."""
        tree = session.scratch.tree_of(commit, self.fork.prefix)
        return TreeBuilder(session.scratch, tree, self.fork.repo)

    def source_of(self, session: Sources, commit: ObjectId) -> ObjectId:
        """The commit that holds upstream's source, with the patches, for one of the fork's."""
        return commit

    def local_sources(self, session: Sources, commits: Iterable[ObjectId]) -> set[ObjectId]:
        """`source_of` each of these commits, as far as that is known without a fetch."""
        return set(commits)

    def patch_commit(self, commit: ObjectId) -> ObjectId:
        """The commit to show for a patch, given the fork's commit that `write_patches` made."""
        return commit

    def patch_file(self, patch: ObjectId) -> str | None:
        """The name of the file in which the fork keeps one of `own_commits`, if it is in one."""
        return None

    def source_problem(self, session: Sources, commit: ObjectId) -> str | None:
        """Why one of the fork's commits gives no source, as when a patch file does not apply."""
        return None

    def left_to_edit(self, session: Sources, start: ObjectId, tip: ObjectId) -> list[str]:
        """What a person has to change in a branch's build files, each as an instruction."""
        return []

    def stands_for_source(self, path: str) -> bool:
        """Whether one of the fork's files says what upstream's source is, as a pin does."""
        return False

    def source_tree(self, session: Sources, source: ObjectId) -> TreeBuilder:
        """Upstream's source in a commit that holds it."""
        return self.vendored_tree(session, source)

    def source_repository(self, session: Sources, commit: ObjectId | None = None) -> Repository:
        """The repository in which patches are committed, ready for one on the fork's `commit`."""
        return self.fork.repo

    def write_patches(
        self,
        session: Sources,
        parent: ObjectId,
        commits: Sequence[NewCommit],
        is_draft: bool = False,
    ) -> list[ObjectId]:
        """Commit patches, and return the fork's commit after each. A draft is only to be built."""
        writer = session.writer
        return writer.write_unsigned(parent, commits) if is_draft else writer.write(parent, commits)

    def patches_between(self, session: Sources, old: ObjectId, new: ObjectId) -> list[Commit]:
        """The source commits that one command has added from `old` to `new`, oldest first."""
        return self.fork.repo.commits(f"{old}..{new}")[::-1]

    def added_patches(self, session: Sources, start: ObjectId, tip: ObjectId) -> list[Commit]:
        """The source commits that a branch adds, whoever made them, newest first."""
        return self.fork.repo.commits("--no-merges", f"{start}..{tip}")

    def commits_to_fold(
        self, session: Sources, origin: ObjectId, tip: ObjectId, sync: ObjectId | None
    ) -> list[Commit]:
        """The last commits of a pick or a bump that are to end as one, oldest first."""
        return []

    def pinned_patches(self, session: Sources, commit: Commit) -> list[Commit]:
        """The LLVM fork's commits that a commit puts on top of the pin, oldest first."""
        return []

    def content_of(self, session: Sources, commit: Commit) -> object:
        """What is equal when one of the fork's commits is made again."""
        return commit.tree

    def publish(self, session: Sources, start: ObjectId, commits: Sequence[Commit]) -> list[str]:
        """Push what these commits name in another repository. Returns the branches made there."""
        return []

    def revision(self, session: Sources, commit: ObjectId) -> ObjectId:
        """The commit that a bump moves the fork on from."""
        return self.find_base(session, commit).commit

    def merged_bases(self, old: ObjectId, tip: ObjectId) -> list[ObjectId]:
        """The bases that `old..tip` merges with their history, which is not the branch's own."""
        return []

    def fetch_for_sync(self, commit: ObjectId) -> None:
        """Fetch into the fork what a sync to a new base needs there, if it needs anything."""
        return

    def refuse_unsafe_sync(self, tip: ObjectId, new: Base, kept: Sequence[ObjectId]) -> None:
        """Raise RefusedError if the layout cannot move to a base and keep these patches."""
        return

    def refuse_unsafe_patch(self, tip: ObjectId, otherwise: str = "") -> None:
        """Raise if no patch can go on a commit. `otherwise` is a sentence of advice."""
        return

    def base_origin(self) -> BaseOrigin:
        """Where a bump takes the new base from."""
        base, upstream = self.fork.config.base, self.fork.config.upstream
        repo, branch = base.repo or upstream.repo, base.branch or upstream.branch
        return BaseOrigin(repo, self.fork.base_url, branch)

    def patches_branch(self) -> str | None:
        """The branch of the other repository that holds the patches, if the config names one."""
        return None

    def own_base_url(self) -> str | None:
        """The base's repository, if the fork's own files name one that is not upstream."""
        return None

    def patches_repo(self) -> str | None:
        """The `owner/name` of the other repository that holds the patches, if it has one."""
        return None

    def pinned_source(self, session: Sources, commit: ObjectId) -> PinnedSource | None:
        """Upstream's source to check out beside one of the fork's commits, if that lacks it."""
        return None


def stand_in_message(base: Base) -> str:
    return f"The fork on {base.commit}, for syncer bisect\n"
