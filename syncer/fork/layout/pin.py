"""The pin layout: the fork holds no source of upstream's, only the id of a commit."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import takewhile

from syncer.config.values import repo_name
from syncer.errors import RefusedError, UsageError
from syncer.fork import trailers
from syncer.fork.base import Base, ConfiguredRepository, Sources
from syncer.fork.layout.llvm_fork import LlvmFork, branch_of
from syncer.fork.layout.pin_file import read_pin
from syncer.fork.layout.protocol import (
    BaseOrigin,
    Layout,
    PinnedSource,
    Sync,
    SyncCheck,
    stand_in_message,
)
from syncer.git.objects import Commit, Edits, ObjectId, short
from syncer.git.repository import Repository
from syncer.git.tree_builder import TreeBuilder
from syncer.git.writer import NewCommit, lines_to_compare
from syncer.phrases import listing

_NAME_THE_FORK = "To carry patches, name your fork of LLVM under [base], as `repo` or `url`."


class PinLayout(Layout):
    """The base is the pinned commit, or where that left upstream if it is in a fork of upstream."""

    commits_are_patches = False
    history_tells_base = False
    prefers_bumps = True
    publishes_patches = True

    def __init__(self, fork: ConfiguredRepository) -> None:
        super().__init__(fork)
        self._pin_in = cache(lambda commit: read_pin(fork, commit))
        self._llvm = LlvmFork(fork)

    @property
    def takes_patches(self) -> bool:
        return self._has_llvm_fork

    def find_base(self, session: Sources, tip: ObjectId) -> Base:
        return self._llvm.base(session, self._pinned(tip))

    def base_without_fetching(self, tip: ObjectId) -> tuple[ObjectId, str] | None:
        return self._pinned(tip), self.fork.config.fork.pin_file

    def vendored_tree(self, session: Sources, commit: ObjectId) -> TreeBuilder:
        return self._llvm.tree(session, self._pinned(commit))

    def source_tree(self, session: Sources, source: ObjectId) -> TreeBuilder:
        return self._llvm.tree(session, source)

    def revision(self, session: Sources, commit: ObjectId) -> ObjectId:
        return self._llvm.peeled(session, self._pinned(commit))

    def own_commits(self, session: Sources, base: Base, tip: ObjectId) -> list[Commit]:
        return self._llvm.commits(session, base, self._pinned(tip))

    def source_of(self, session: Sources, commit: ObjectId) -> ObjectId:
        return self.revision(session, commit)

    def local_sources(self, session: Sources, commits: Iterable[ObjectId]) -> set[ObjectId]:
        return set(map(self._pinned, commits))

    def patch_commit(self, commit: ObjectId) -> ObjectId:
        return self._pinned(commit)

    def stands_for_source(self, path: str) -> bool:
        return path == self._built.fork.config.fork.pin_file

    def source_repository(self, session: Sources, commit: ObjectId | None = None) -> Repository:
        if commit is None:
            return self._llvm.clone(session)
        return self._llvm.take(session, self.revision(session, commit))

    def patches_between(self, session: Sources, old: ObjectId, new: ObjectId) -> list[Commit]:
        before = {c.id for c in self._llvm.made_up_to(session, self._pinned(old))}
        made = self._llvm.made_up_to(session, self._pinned(new))
        return [commit for commit in reversed(made) if commit.id not in before]

    def added_patches(self, session: Sources, start: ObjectId, tip: ObjectId) -> list[Commit]:
        had, has = self._patches_at(session, start), self._patches_at(session, tip)
        return [commit for commit in has if commit not in had]

    def commits_to_fold(
        self, session: Sources, origin: ObjectId, tip: ObjectId, sync: ObjectId | None
    ) -> list[Commit]:
        def is_syncers(commit: Commit) -> bool:
            is_plain = len(commit.parents) == 1 and not self.synced_to(commit)
            return commit.id == sync or (is_plain and self._is_step(session, commit))

        line = self.fork.repo.commits("--first-parent", f"{origin}..{tip}")
        return list(takewhile(is_syncers, line))[::-1]

    def pinned_patches(self, session: Sources, commit: Commit) -> list[Commit]:
        if len(commit.parents) != 1 or self.synced_to(commit) or not self.takes_patches:
            return []
        [parent] = commit.parents
        if not self.may_move_base(session, parent, commit.id):
            return []
        base = self.find_base(session, commit.id)
        if base.commit != self.find_base(session, parent).commit:
            return []
        if self.added_patches(session, commit.id, parent):
            return []
        return self.added_patches(session, parent, commit.id)[::-1]

    def content_of(self, session: Sources, commit: Commit) -> object:
        # The LLVM fork's commits get new ids each time that they are made.
        bare = TreeBuilder(session.scratch, commit.tree, self.fork.repo)
        patches = self._patches_at(session, commit.id)
        return (
            bare.apply({self.fork.config.fork.pin_file: None}).write(),
            self._pin_in(commit.id).around,
            self.vendored_tree(session, commit.id).write(),
            [(patch.tree, lines_to_compare(patch.message)) for patch in patches],
        )

    def synced_to(self, commit: Commit) -> ObjectId | None:
        return trailers.bumped_to(commit.message)

    def may_move_base(self, session: Sources, start: ObjectId, tip: ObjectId) -> bool:
        return self._is_in(start, tip) and self._pin_in(start).commit != self._pin_in(tip).commit

    def refuse_unsafe_sync(self, tip: ObjectId, new: Base, kept: Sequence[ObjectId]) -> None:
        self._refuse_stale_checksums(tip)
        if kept and not self.takes_patches:
            raise RefusedError(
                f"The pinned commit carries {listing(map(short, kept))}, which {short(new.commit)} "
                f"lacks. {_NAME_THE_FORK} "
                f"Or give them up with --drop {','.join(map(short, kept))}."
            )

    def refuse_unsafe_patch(self, tip: ObjectId, otherwise: str = "") -> None:
        if not self.takes_patches:
            raise UsageError(
                f"The pin has no fork of LLVM to hold a patch. {otherwise}{_NAME_THE_FORK}"
            )
        self._refuse_stale_checksums(tip)

    def write_sync(self, session: Sources, sync: Sync) -> ObjectId:
        return self._move(session, sync.parent, [(sync.new.commit, sync.message(()))])[0]

    def write_patches(
        self,
        session: Sources,
        parent: ObjectId,
        commits: Sequence[NewCommit],
        is_draft: bool = False,
    ) -> list[ObjectId]:
        if not commits:
            return []
        made = self._llvm.write(session, self.revision(session, parent), commits, is_draft)
        messages = (self._step_message(commit.message) for commit in commits)
        return self._move(session, parent, list(zip(made, messages, strict=True)), is_draft)

    def write_stand_in(
        self, session: Sources, outer: ObjectId, base: Base, patched: Callable[[], TreeBuilder]
    ) -> ObjectId:
        pinned, message = base.commit, stand_in_message(base)
        if self.takes_patches:
            tree = patched()
            if edits := session.scratch.diff(base.tree, tree.write(), tree.source).edits:
                patches = NewCommit(self.fork.repo.identity(), message, edits)
                [pinned] = self._llvm.write(session, pinned, [patches], is_draft=True)
        return self._move(session, outer, [(pinned, message)], is_draft=True)[0]

    def publish(self, session: Sources, start: ObjectId, commits: Sequence[Commit]) -> list[str]:
        layouts = dict.fromkeys((self._built, self))
        return [branch for layout in layouts for branch in layout._publish(session, start, commits)]

    def check_sync(
        self, session: Sources, commit: Commit, syncs: Mapping[ObjectId, Commit]
    ) -> SyncCheck | None:
        claimed, built = self.synced_to(commit), self._built
        if not commit.parents or (commit.parents[1:] and not claimed):
            return None
        if problem := built._leaves_checksums(commit) or self._leaves_checksums(commit):
            return SyncCheck(problem)
        if claimed and not built._is_on(session, commit.id, claimed):
            pinned = built._pinned(commit.id)
            return SyncCheck(f"it says that it pins {short(claimed)}, but pins {short(pinned)}")
        return SyncCheck()

    def base_origin(self) -> BaseOrigin:
        # [base] names the fork of LLVM, which holds only the patches.
        upstream = self.fork.config.upstream
        return BaseOrigin(upstream.repo, self.fork.upstream_url, upstream.branch)

    def patches_branch(self) -> str | None:
        return self.fork.config.base.branch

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

    def patches_repo(self) -> str | None:
        base = self.fork.config.base
        url = base.url or self.own_base_url() or ""
        with suppress(ValueError):
            return base.repo or (repo_name(url) if "github.com" in url else None)
        return None

    def pinned_source(self, session: Sources, commit: ObjectId) -> PinnedSource:
        pinned = self._built._pinned(commit)
        return PinnedSource(pinned, self._llvm.url_with(session, pinned))

    @cached_property
    def _built(self) -> PinLayout:
        """The layout of the pin that is built, which may be in `fork.pin_build_file`."""
        fork = self.fork.for_bump()
        return self if fork is self.fork else PinLayout(fork)

    @property
    def _has_llvm_fork(self) -> bool:
        """Whether the pin points into another repository than upstream."""
        return self.fork.upstream_url != self.fork.base_url

    def _pinned(self, commit: ObjectId) -> ObjectId:
        """The id that one of the fork's commits pins, which may be an annotated tag's."""
        return self._pin_in(commit).commit

    def _patches_at(self, session: Sources, commit: ObjectId) -> list[Commit]:
        """The patches that one of the fork's commits has on top of its base, newest first."""
        return self.own_commits(session, self.find_base(session, commit), commit)

    def _is_step(self, session: Sources, commit: Commit) -> bool:
        """Whether a commit is as `write_patches` makes it, and so holds no work of a person's."""
        [parent], pin_file = commit.parents, self.fork.config.fork.pin_file
        if self.fork.repo.changed_files(parent, commit.id, "ADMT") != [pin_file]:
            return False
        return bool(self.patches_between(session, parent, commit.id))

    def _is_in(self, *commits: ObjectId) -> bool:
        """Whether each of these commits has the pin's file."""
        return all(self.fork.repo.entry(c, self.fork.config.fork.pin_file) for c in commits)

    def _step_message(self, patch_message: str) -> str:
        """The message of the fork's commit that adds one patch."""
        tag, upstream = self.fork.config.fork.subject_prefix, self.fork.config.upstream.repo
        subject = patch_message.partition("\n")[0].removeprefix(tag).strip()
        return f"{tag} Patch {upstream}: {subject}\n".lstrip()

    def _is_on(self, session: Sources, commit: ObjectId, claimed: ObjectId) -> bool:
        """Whether a commit pins `claimed`, with or without patches on top."""
        if self._pinned(commit) == claimed:
            return True
        base = self.find_base(session, commit)
        return claimed in (base.commit, *(c.id for c in self.own_commits(session, base, commit)))

    def _leaves_checksums(self, commit: Commit) -> str | None:
        """What is wrong with a commit that moves the pin and not the checksums beside it."""
        if not self._is_in(commit.parents[0], commit.id):
            return None
        old, new = self._pin_in(commit.parents[0]), self._pin_in(commit.id)
        if old.commit == new.commit or old.checksums.isdisjoint(new.checksums):
            return None
        return f"it moves the pin in {self.fork.config.fork.pin_file}, and leaves the old checksums"

    def _refuse_stale_checksums(self, tip: ObjectId) -> None:
        if self._pin_in(tip).checksums:
            raise RefusedError(
                f"{self.fork.config.fork.pin_file} also holds checksums or links that belong to "
                "the pinned commit, which a new hash would leave stale. Set fork.pin_build_file "
                "to the file that says what to build, such as cmake/llvm-build-info.json."
            )

    def _publish(self, session: Sources, start: ObjectId, commits: Sequence[Commit]) -> list[str]:
        """Push the new pins of this layout's own file."""
        if not (self._has_llvm_fork and self._is_in(start)):
            return []
        llvm, pushed, reached = self._llvm, [], {self._pinned(start)}
        for commit in (c.id for c in reversed(commits) if self._is_in(c.id)):
            if (pin := self._pin_in(commit)).commit in reached:
                continue
            made = llvm.made_up_to(session, pin.commit)
            reached |= {pin.commit, *(parent for one in made for parent in one.parents)}
            read_from = {self.fork.base_url} if made else set()
            if pin.is_submodule:
                own = self.own_base_url()
                read_from |= {self.fork.resolve_url(own) if own else self.fork.upstream_url}
            # git asks only a submodule's own repository, even for one of upstream's commits.
            is_asked = self.fork.base_url in read_from
            if made or (is_asked and not llvm.serves(session, pin.commit)):
                is_new = llvm.push(session, pin.commit, self.find_base(session, start), read_from)
                pushed += [branch_of(pin.commit)] if is_new else []
        return pushed

    def _move(
        self,
        session: Sources,
        parent: ObjectId,
        moves: Sequence[tuple[ObjectId, str]],
        is_draft: bool = False,
    ) -> list[ObjectId]:
        """Commit each pinned commit in turn, with its message."""
        author = self.fork.repo.identity()
        commits = [
            NewCommit(author, message, self._pin_edit(session, parent, pinned))
            for pinned, message in moves
        ]
        return super().write_patches(session, parent, commits, is_draft)

    def _pin_edit(self, session: Sources, parent: ObjectId, pinned: ObjectId) -> Edits:
        """The edit that makes one of the fork's commits pin another commit."""
        pin = self._pin_in(parent)
        text = pin.text_with(pinned)
        content = pinned if text is None else session.scratch.write("blob", text)
        return {self.fork.config.fork.pin_file: pin.entry._replace(id=content)}
