"""The pin layout: the fork holds no source of upstream's, only the id of a commit."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING

from syncer.config.values import repo_name
from syncer.errors import RefusedError
from syncer.fork import trailers
from syncer.fork.base import Base, fork_point, without_earlier_bases
from syncer.fork.layout.pin_file import read_pin
from syncer.fork.layout.protocol import Layout, Sync, SyncCheck, stand_in_message
from syncer.git.mirror import FetchError, Mirror
from syncer.git.objects import Commit, ObjectId, short
from syncer.git.tree_builder import TreeBuilder
from syncer.git.writer import NewCommit
from syncer.phrases import listing

if TYPE_CHECKING:
    from syncer.fork.fork import Fork
    from syncer.fork.session import Session


class PinLayout(Layout):
    """The base is the pinned commit, or where that left upstream if it is in a fork of upstream."""

    is_vendored = False

    def __init__(self, fork: Fork) -> None:
        self.fork = fork
        self._pin_in = cache(lambda commit: read_pin(fork, commit))

    def find_base(self, session: Session, tip: ObjectId) -> Base:
        return fork_point(session, *self._pinned(session, tip))

    def base_without_fetching(self, tip: ObjectId) -> tuple[ObjectId, str] | None:
        return self._pin_in(tip).commit, self.fork.config.fork.pin_file

    def vendored_tree(self, session: Session, commit: ObjectId) -> TreeBuilder:
        pinned, mirror = self._pinned(session, commit)
        return TreeBuilder(session.scratch, session.scratch.tree_of(pinned), mirror)

    def revision(self, session: Session, commit: ObjectId) -> ObjectId:
        return self._pinned(session, commit)[0]

    def own_commits(self, session: Session, base: Base, tip: ObjectId) -> list[Commit]:
        pinned, mirror = self._pinned(session, tip)
        if pinned == base.commit:
            return []
        return without_earlier_bases(
            partial(mirror.commits, "--topo-order", pinned, f"^{base.commit}")
        )

    def synced_to(self, commit: Commit) -> ObjectId | None:
        return trailers.bumped_to(commit.message)

    def may_move_base(self, session: Session, start: ObjectId, tip: ObjectId) -> bool:
        return self._is_in(start, tip) and self._pin_in(start).commit != self._pin_in(tip).commit

    def refuse_unsafe_sync(self, tip: ObjectId, new: Base, kept: Sequence[ObjectId]) -> None:
        if self._pin_in(tip).checksums:
            raise RefusedError(
                f"{self.fork.config.fork.pin_file} also holds checksums or links that belong to "
                "the pinned commit, which a new hash would leave stale. Set fork.pin_build_file "
                "to the file that says what to build, such as cmake/llvm-build-info.json."
            )
        if kept:
            raise RefusedError(
                f"The pinned commit carries {listing(map(short, kept))}, which {short(new.commit)} "
                "lacks. Bump the LLVM fork first and name its new commit here, or give each up "
                "with --drop. `syncer carried` lists them."
            )

    def write_sync(self, session: Session, sync: Sync) -> ObjectId:
        return self._move(session, sync.parent, sync.new.commit, sync.message(()))

    def write_stand_in(
        self, session: Session, outer: ObjectId, base: Base, patched: Callable[[], TreeBuilder]
    ) -> ObjectId:
        return self._move(session, outer, base.commit, stand_in_message(base))

    def check_sync(
        self, session: Session, commit: Commit, syncs: Mapping[ObjectId, Commit]
    ) -> SyncCheck | None:
        claimed, built = self.synced_to(commit), PinLayout(self.for_bump())
        if not commit.parents or (commit.parents[1:] and not claimed):
            return None
        for view in (view for view in (built, self) if view._is_in(commit.parents[0], commit.id)):
            old, new = view._pin_in(commit.parents[0]), view._pin_in(commit.id)
            if old.commit != new.commit and old.checksums & new.checksums:
                file = view.fork.config.fork.pin_file
                return SyncCheck(f"it moves the pin in {file}, and leaves the old checksums")
        if claimed and (pinned := built._pin_in(commit.id).commit) != claimed:
            return SyncCheck(f"it says that it pins {short(claimed)}, but pins {short(pinned)}")
        return SyncCheck()

    def own_base_url(self) -> str | None:
        repo, config = self.fork.repo, self.fork.config
        url = repo.submodules("HEAD").get(config.fork.pin_file)
        if url and url.startswith(("./", "../")):
            home = repo.remotes.get(repo.home_remote or "", str(repo.root))
            start, colon, path = home.rpartition(":")
            url = start + colon + posixpath.normpath(f"{path}/{url}")
        with suppress(ValueError):
            if url and repo_name(url).lower() == config.upstream.repo.lower():
                return None
        return url or None

    def for_bump(self) -> Fork:
        """The fork, pinned by the file that says what to build if it has one."""
        config = self.fork.config
        if config.fork.pin_build_file in ("", config.fork.pin_file):
            return self.fork
        table = config.fork.model_copy(update={"pin_file": config.fork.pin_build_file})
        return replace(self.fork, config=config.model_copy(update={"fork": table}))

    def build_values(self, commit: ObjectId) -> dict[str, str]:
        return {"pin": read_pin(self.for_bump(), commit).commit, "pin_url": self.fork.base_url}

    def _is_in(self, *commits: ObjectId) -> bool:
        """Whether each of these commits has the pin's file."""
        return all(self.fork.repo.entry(c, self.fork.config.fork.pin_file) for c in commits)

    def _pinned(self, session: Session, commit: ObjectId) -> tuple[ObjectId, Mirror]:
        pinned = self._pin_in(commit).commit
        try:
            mirror = session.mirror_with(pinned)
            return session.scratch.commit(pinned).id, mirror
        except FetchError as error:
            raise FetchError(
                f"Cannot get the pinned commit {short(pinned)}. If it is in a fork of "
                f"upstream, name that under [base]. {error}"
            ) from None

    def _move(self, session: Session, parent: ObjectId, commit: ObjectId, message: str) -> ObjectId:
        pin = self._pin_in(parent)
        text = pin.text_with(commit)
        entry = pin.entry._replace(
            id=commit if text is None else session.scratch.write("blob", text)
        )
        new = NewCommit(self.fork.repo.identity(), message, {self.fork.config.fork.pin_file: entry})
        return session.writer.write(parent, [new])[0]
