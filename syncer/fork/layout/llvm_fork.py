"""The fork of LLVM that a pin points into: reading its commits, adding to them, pushing them."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

from syncer.credentials import without_credentials
from syncer.errors import ExternalError, RefusedError
from syncer.fork.base import Base, ConfiguredRepository, Sources, fork_point, without_earlier_bases
from syncer.git.command import FetchError
from syncer.git.mirror import Mirror
from syncer.git.objects import Commit, ObjectId, short
from syncer.git.pinned_clone import PinnedClone
from syncer.git.tree_builder import TreeBuilder
from syncer.git.writer import NewCommit

log = logging.getLogger(__name__)


def branch_of(pinned: ObjectId) -> str:
    """The LLVM fork's branch for a pin. It never moves, so every old pin can still be fetched."""
    return f"syncer/pin-{short(pinned)}"


class LlvmFork:
    """The fork of LLVM, with the local clone that holds the commits which syncer made for it."""

    def __init__(self, fork: ConfiguredRepository) -> None:
        self._fork = fork
        self._clone: PinnedClone | None = None

    @property
    def push_url(self) -> str:
        written = self._fork.config.base.push_url
        return self._fork.resolve_url(written) if written else self._fork.base_url

    def clone(self, session: Sources) -> PinnedClone:
        """The clone, which is made if there is none."""
        self._clone = self._clone or PinnedClone(self._fork.repo, self.push_url)
        session.scratch.borrow(self._clone.common_dir / "objects")
        return self._clone

    def made_up_to(self, session: Sources, pinned: ObjectId) -> list[Commit]:
        """The commits that syncer made here and that lead to a pin, newest first."""
        return self.clone(session).made_up_to(pinned) if self._is_cloned else []

    def peeled(self, session: Sources, pinned: ObjectId) -> ObjectId:
        """The commit that a pin stands for. Its file may hold an annotated tag's id."""
        if not self._is_here(session, pinned):
            _mirror_with(session, pinned)
        return session.scratch.commit(pinned).id

    def base(self, session: Sources, pinned: ObjectId) -> Base:
        root = self._root(session, pinned)
        return fork_point(session, root, _mirror_with(session, root))

    def tree(self, session: Sources, pinned: ObjectId) -> TreeBuilder:
        root = self._root(session, pinned)
        # A resolved conflict is committed with no help from upstream or the cache.
        is_here = self._is_here(session, pinned)
        source = _WhenNeeded(session, root) if is_here else _mirror_with(session, root)
        return TreeBuilder(session.scratch, session.scratch.tree_of(pinned), source)

    def commits(self, session: Sources, base: Base, pinned: ObjectId) -> list[Commit]:
        """The commits that a pin has and its base lacks, children before their parents."""
        made = self.made_up_to(session, pinned)
        root = self._root(session, pinned)
        if root == base.commit:
            return made
        walk = partial(_mirror_with(session, root).commits, "--topo-order", root, f"^{base.commit}")
        return made + without_earlier_bases(walk)

    def url_with(self, session: Sources, pinned: ObjectId) -> str:
        """A repository from which a build can fetch a pin, even before it is pushed."""
        if self._is_here(session, pinned):
            return str(self.clone(session).root)
        is_upstreams = not session.upstream.mirror.missing([pinned])
        return self._fork.upstream_url if is_upstreams else self._fork.base_url

    def take(self, session: Sources, pinned: ObjectId) -> PinnedClone:
        """The clone, with all the files of a commit."""
        clone = self.clone(session)
        if not clone.has(pinned):
            clone.take(pinned, self._origin(session, pinned))
        return clone

    def write(
        self, session: Sources, parent: ObjectId, commits: Sequence[NewCommit], is_draft: bool
    ) -> list[ObjectId]:
        clone = self.take(session, parent)
        writer = session.writer_in(clone)
        made = writer.write_unsigned(parent, commits) if is_draft else writer.write(parent, commits)
        clone.keep_made(made, is_spare=is_draft)
        clone.prune()
        return made

    def serves(self, session: Sources, commit: ObjectId) -> bool:
        """Whether the LLVM fork itself has a commit. On GitHub, a fork has all of upstream's."""
        try:
            session.base_mirror.fetch_commits([commit])
        except FetchError:
            return False
        return True

    def push(
        self, session: Sources, pinned: ObjectId, old_base: Base, read_from: Collection[str]
    ) -> bool:
        """Push a pin's branch unless it is there, and see that each of `read_from` has it."""
        clone, branch, url = self.take(session, pinned), branch_of(pinned), self.push_url
        place = without_credentials(url)
        try:
            is_new = clone.tip_at(url, branch) != pinned
            if is_new:
                log.info("Pushing %s to %s", branch, place)
                origin = self._origin(session, self._root(session, pinned))
                clone.push(pinned, branch, origin, old_base.time)
        except ExternalError as error:
            raise ExternalError(
                f"The pinned commit {short(pinned)} could not be pushed to {place}, so the pin "
                f"was not sent either. It is kept in {clone.root}. Get push access there, or set "
                f"base.push_url, and run the command again.\n{error}"
            ) from None
        for other in sorted(set(read_from) - {url}):
            if clone.tip_at(other, branch) != pinned:
                raise RefusedError(
                    f"{branch} is in {place}, but the pin is fetched from "
                    f"{without_credentials(other)}, which lacks it. So the pin was not sent. Let "
                    "[base] and .gitmodules name one repository, and run the command again."
                )
        return is_new

    @property
    def _is_cloned(self) -> bool:
        return PinnedClone.exists_in(self._fork.repo)

    def _is_here(self, session: Sources, commit: ObjectId) -> bool:
        return self._is_cloned and self.clone(session).has(commit)

    def _root(self, session: Sources, pinned: ObjectId) -> ObjectId:
        """The newest commit of a pin that came from a server."""
        if made := self.made_up_to(session, pinned):
            return made[-1].parents[0]
        return pinned

    def _origin(self, session: Sources, commit: ObjectId) -> str:
        is_upstreams = _mirror_with(session, commit) is session.upstream.mirror
        return self._fork.upstream_url if is_upstreams else self._fork.base_url


@dataclass(frozen=True, eq=False)
class _WhenNeeded:
    """The repository that has a commit, which is not asked until a file is missing."""

    session: Sources
    commit: ObjectId

    def fetch_blobs(self, blobs: Collection[ObjectId]) -> None:
        _mirror_with(self.session, self.commit).fetch_blobs(blobs)


def _mirror_with(session: Sources, pinned: ObjectId) -> Mirror:
    try:
        return session.mirror_with(pinned)
    except FetchError as error:
        raise FetchError(
            f"Cannot get the pinned commit {short(pinned)}. If it is in a fork of "
            f"upstream, name that under [base], or push it there. If syncer made it, it is in "
            f".git/syncer/pinned of the clone where that ran. {error}"
        ) from None
