"""The pin layout with `fork.patches`: the fork's copy is the pin with a directory of files applied.

A bump works as it does on commits. Its sync moves the pin and takes every patch out, and each kept
patch then comes back under its old name, with its old bytes if those still do. At the end these
steps are folded into one commit, in which such a file is untouched.
"""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from statistics import mode

from syncer.errors import RefusedError
from syncer.fork import trailers
from syncer.fork.base import Base, ConfiguredRepository, Sources
from syncer.fork.layout.patch_directory import (
    SERIES,
    NewPatch,
    PatchDirectory,
    PatchFileError,
    build_files_naming,
    list_problems,
    name_like,
    series_with_new,
    series_with_old,
)
from syncer.fork.layout.patched_source import FilePatch, PatchedSource, new_text, refreshed_text
from syncer.fork.layout.pin import PinLayout
from syncer.fork.layout.pin_file import has_checksum
from syncer.fork.layout.protocol import Layout, PinnedSource, Sync, stand_in_message
from syncer.git.objects import Commit, Edits, Entry, ObjectId, short
from syncer.git.repository import Repository
from syncer.git.tree_builder import TreeBuilder
from syncer.git.writer import NewCommit
from syncer.phrases import listing

log = logging.getLogger(__name__)

_FILE_MODE = "100644"


class PatchFilesLayout(PinLayout):
    """Each patch is a file in the fork, and a commit on top of the pin only while syncer runs."""

    publishes_patches = False
    takes_patches = True

    def __init__(self, fork: ConfiguredRepository) -> None:
        super().__init__(fork)
        self._directories: dict[object, PatchDirectory] = {}
        self._sources: dict[object, PatchedSource] = {}
        self._made_from: dict[ObjectId, tuple[ObjectId, FilePatch]] = {}
        """The pin and the patch behind each commit that stands for a patch."""
        self._warn_once = cache(log.warning)

    def directory(self, session: Sources, commit: ObjectId) -> PatchDirectory:
        if (key := (session.scratch, commit)) not in self._directories:
            self._directories[key] = PatchDirectory(session, commit)
        return self._directories[key]

    def patched(self, session: Sources, commit: ObjectId) -> PatchedSource:
        """The pin of one of the fork's commits, with that commit's patch files applied."""
        pinned, directory = self._pinned(commit), self.directory(session, commit)
        if (key := (session.scratch, pinned, directory.files)) not in self._sources:
            tree = self._llvm.tree(session, pinned)
            source = PatchedSource(session.scratch, session.scratch.commit(pinned), tree, directory)
            self._sources[key] = source
            self._made_from |= {patch.id: (pinned, patch) for patch in source.patches}
            # With a series the tool is quilt. Without one it may be either.
            for patch in source.patches if directory.series is None else ():
                for hunk in patch.applied.doubtful:
                    message = "In %s, %s, is applied where patch puts it. `git am` would differ."
                    self._warn_once(message, directory.place(patch.file.name), hunk)
        return self._sources[key]

    def source_problem(self, session: Sources, commit: ObjectId) -> str | None:
        try:
            self.patched(session, commit)
        except PatchFileError as error:
            return str(error)
        return None

    def vendored_tree(self, session: Sources, commit: ObjectId) -> TreeBuilder:
        return self.source_tree(session, self.source_of(session, commit))

    def source_tree(self, session: Sources, source: ObjectId) -> TreeBuilder:
        pinned, _ = self._made_from.get(source, (source, None))
        files = self._llvm.tree(session, pinned).source
        return TreeBuilder(session.scratch, session.scratch.tree_of(source), files)

    def source_of(self, session: Sources, commit: ObjectId) -> ObjectId:
        return self.patched(session, commit).tip

    def local_sources(self, session: Sources, commits: Iterable[ObjectId]) -> set[ObjectId]:
        has = self._llvm.clone(session).has
        here = (commit for commit in commits if has(self._pinned(commit)))
        return {self.source_of(session, c) for c in here if not self.source_problem(session, c)}

    def patch_commit(self, commit: ObjectId) -> ObjectId:
        return commit

    def patch_file(self, patch: ObjectId) -> str | None:
        _, found = self._made_from.get(patch, (None, None))
        return found.file.name if found else None

    def stands_for_source(self, path: str) -> bool:
        is_in_directory = path.startswith(f"{self.fork.config.fork.patches}/")
        return is_in_directory or super().stands_for_source(path)

    def source_repository(self, session: Sources, commit: ObjectId | None = None) -> Repository:
        if commit is None:
            return self._llvm.clone(session)
        clone, pinned = self._llvm.clone(session), self.revision(session, commit)
        if not clone.has(pinned):
            clone.prune()
            self._llvm.take(session, pinned)
        source = self.patched(session, commit)
        if not clone.has(source.tip):
            clone.copy_in(source.objects, session.scratch)
            clone.keep_made([source.tip], is_spare=True)
        return clone

    def pinned_source(self, session: Sources, commit: ObjectId) -> PinnedSource:
        if not self.patched(session, commit).patches:
            return super().pinned_source(session, commit)
        clone = self.source_repository(session, commit)
        return PinnedSource(self.source_of(session, commit), str(clone.root))

    def own_commits(self, session: Sources, base: Base, tip: ObjectId) -> list[Commit]:
        source = self.patched(session, tip)
        files = [source.commits[patch.id] for patch in reversed(source.patches)]
        return files + super().own_commits(session, base, tip)

    def may_move_base(self, session: Sources, start: ObjectId, tip: ObjectId) -> bool:
        if not self._is_in(start, tip):
            return False
        try:
            old, new = ((self._pinned(c), self.directory(session, c).files) for c in (start, tip))
        except PatchFileError:
            return True
        return old != new

    def added_patches(self, session: Sources, start: ObjectId, tip: ObjectId) -> list[Commit]:
        # A file that is put in before others gives them new ids, so they are told by their text.
        def name_of(commit: Commit) -> object:
            _, patch = self._made_from.get(commit.id, (None, None))
            return (patch.file.name, patch.text) if patch else commit.id

        had, has = self._patches_at(session, start), self._patches_at(session, tip)
        known = set(map(name_of, had))
        return [commit for commit in has if name_of(commit) not in known]

    def patches_between(self, session: Sources, old: ObjectId, new: ObjectId) -> list[Commit]:
        had = {(patch.file.name, patch.text) for patch in self.patched(session, old).patches}
        source = self.patched(session, new)
        return [source.commits[p.id] for p in source.patches if (p.file.name, p.text) not in had]

    def pinned_patches(self, session: Sources, commit: Commit) -> list[Commit]:
        ends = (*commit.parents, commit.id)
        if not self._is_in(*ends) or any(self.source_problem(session, end) for end in ends):
            return []
        return super().pinned_patches(session, commit)

    def commits_to_fold(
        self, session: Sources, origin: ObjectId, tip: ObjectId, sync: ObjectId | None
    ) -> list[Commit]:
        return super().commits_to_fold(session, origin, tip, sync) if sync else []

    def content_of(self, session: Sources, commit: Commit) -> object:
        return commit.tree

    def left_to_edit(self, session: Sources, start: ObjectId, tip: ObjectId) -> list[str]:
        try:
            old = self.directory(session, start)
        except PatchFileError:
            old = self.directory(session, tip)
        lists = list_problems(session, old, self.directory(session, tip))
        return [*self._stale_lines(session, start, tip), *lists]

    def refuse_unsafe_patch(self, tip: ObjectId, otherwise: str = "") -> None:
        return

    def refuse_unsafe_sync(self, tip: ObjectId, new: Base, kept: Sequence[ObjectId]) -> None:
        if commits := [short(patch) for patch in kept if patch not in self._made_from]:
            raise RefusedError(
                f"The pinned commit itself carries {listing(commits)}, which {short(new.commit)} "
                "lacks. Name a commit of the same fork of LLVM, or give them up with --drop."
            )

    def write_sync(self, session: Sources, sync: Sync) -> ObjectId:
        edits = self._bare_pin(session, sync.parent, sync.new.commit)
        commit = NewCommit(self.fork.repo.identity(), sync.message(()), edits)
        return Layout.write_patches(self, session, sync.parent, [commit])[0]

    def write_patches(
        self,
        session: Sources,
        parent: ObjectId,
        commits: Sequence[NewCommit],
        is_draft: bool = False,
    ) -> list[ObjectId]:
        if not commits:
            return []
        writer, user = _FileWriter(self, session, parent), self.fork.repo.identity()
        steps = [NewCommit(user, self._step_message(c.message), writer.add(c)) for c in commits]
        made = Layout.write_patches(self, session, parent, steps, is_draft)
        if self.vendored_tree(session, made[-1]).write() != writer.tree.write():
            raise RefusedError(
                f"In their order in {self.fork.config.fork.patches}, the files would not give "
                f"the source that was meant. List them in a `{SERIES}` file there, and try again."
            )
        return made

    def write_stand_in(
        self, session: Sources, outer: ObjectId, base: Base, patched: Callable[[], TreeBuilder]
    ) -> ObjectId:
        user, message, tree = self.fork.repo.identity(), stand_in_message(base), patched()
        bare = NewCommit(user, message, self._bare_pin(session, outer, base.commit))
        [commit] = Layout.write_patches(self, session, outer, [bare], is_draft=True)
        edits = session.scratch.diff(base.tree, tree.write(), tree.source).edits
        patches = [NewCommit(user, message, edits)] if edits else []
        return [commit, *self.write_patches(session, commit, patches, is_draft=True)][-1]

    def _bare_pin(self, session: Sources, parent: ObjectId, pinned: ObjectId) -> Edits:
        """The edits that move the pin and take out every patch. Empty files and comments stay."""
        directory = self.directory(session, parent)
        files = {patch.file for patch in self.patched(session, parent).patches}
        edits: dict[str, Entry | None] = {directory.place(file.name): None for file in files}
        if directory.series is not None:
            gone = {directory.line_of[file.name] for file in files}
            series = (line for index, line in enumerate(directory.series) if index not in gone)
            edits |= _series_edit(session, directory, series)
        return {**edits, **self._pin_edit(session, parent, pinned)}

    def _is_step(self, session: Sources, commit: Commit) -> bool:
        return commit.subject.startswith(self._step_message("").strip())

    def _leaves_checksums(self, commit: Commit) -> str | None:
        # A later commit may correct them, so `left_to_edit` judges the branch as a whole.
        return None

    def _stale_lines(self, session: Sources, start: ObjectId, tip: ObjectId) -> Iterator[str]:
        """The lines of build files that still describe the archive of an earlier pin."""
        if not self._is_in(start, tip) or self._pinned(start) == self._pinned(tip):
            return
        old, new = self._pin_in(start), self._pin_in(tip)
        for path, text in build_files_naming(session, self.directory(session, tip), [old.commit]):
            rows = enumerate(text.split("\n"), start=1) if has_checksum(text) else ()
            for number in (number for number, line in rows if old.commit in line):
                yield f"change line {number} of {path} to {new.commit}, and its checksum with it"
        stale = old.checksums & new.checksums
        for number, line in enumerate(new.commit.join(new.around or ()).split("\n"), start=1):
            if any(checksum in line for checksum in stale):
                yield (
                    f"change line {number} of {self.fork.config.fork.pin_file}, whose checksum or "
                    f"link is for {short(old.commit)}, to that for {new.commit}"
                )


class _FileWriter:
    """Turns commits on upstream's source into edits of the directory, one after another."""

    def __init__(self, layout: PatchFilesLayout, session: Sources, parent: ObjectId) -> None:
        self._layout, self._session, self._parent = layout, session, parent
        self._directory = directory = layout.directory(session, parent)
        self._series = directory.series
        self._texts = {file.name: text for file, text in directory.texts().items()}
        patches = layout.patched(session, parent).patches
        self._strip = mode([p.strip for p in patches if directory.series is None] or [1])
        self._last_editors = {path: p.file.name for p in patches for path in p.applied.edits}
        self._origin = cache(self._before_bump)
        self.tree = layout.vendored_tree(session, parent)
        """Upstream's source with all that has been added."""

    def add(self, commit: NewCommit) -> Edits:
        """The edits of the fork that add one patch."""
        scratch, directory = self._session.scratch, self._directory
        if old := self._original_of(commit):
            name, file_mode = old.file.name, old.file.entry.mode
            text = refreshed_text(scratch, old, commit, self.tree)
        else:
            name, file_mode = self._name_for(commit), _FILE_MODE
            text = new_text(scratch, commit, self.tree, self._strip)
        if self._series is not None and name not in self._texts:
            self._series = self._series_with(self._series, name, old)
        # A file of several mails comes back one mail at a time.
        self._texts[name] = self._texts.get(name, b"") + text
        self._last_editors |= dict.fromkeys(commit.edits, name)
        self.tree.apply(commit.edits)
        edits = {directory.place(name): Entry(file_mode, scratch.write("blob", self._texts[name]))}
        if self._series is not None:
            edits |= _series_edit(self._session, directory, self._series)
        return edits

    def _before_bump(self) -> ObjectId | None:
        """The fork's commit from which the bump that is under way started."""
        search = ("--first-parent", "--max-count=1", f"--grep=^{trailers.PREVIOUS_BASE}: ")
        syncs = self._session.fork.repo.commits(*search, self._parent)
        return syncs[0].parents[0] if syncs else None

    def _original_of(self, commit: NewCommit) -> FilePatch | None:
        if not (commit.copy_of and (origin := self._origin())):
            return None
        patches = self._layout.patched(self._session, origin).patches
        return next((patch for patch in patches if patch.id == commit.copy_of), None)

    def _series_with(self, series: list[bytes], name: str, old: FilePatch | None) -> list[bytes]:
        if old and (origin := self._origin()):
            before = self._layout.directory(self._session, origin)
            if before.series:
                return series_with_old(series, before.series, before.line_of[name])
        return series_with_new(series, name)

    def _name_for(self, commit: NewCommit) -> str:
        config, message = self._session.fork.config, commit.message
        subject = message.partition("\n")[0].removeprefix(config.fork.subject_prefix)
        number = re.compile(rf"\({re.escape(config.upstream.repo)}#(\d{{1,9}})\)")
        pulls = trailers.pulls(message, config.upstream.repo) or number.findall(subject)
        undone = trailers.reverted(message)
        patch = NewPatch(
            title=number.sub("", subject).strip(" []"),
            pr=int(pulls[-1]) if pulls else None,
            commit=next(reversed(undone or trailers.picked_from(message)), None),
            is_revert=bool(undone),
        )
        there = (path.removeprefix(self._directory.place("")) for path in self._directory.entries)
        # Where the names give the order, the file has to follow those that edit the same source.
        earlier = (self._last_editors.get(path, "") for path in commit.edits)
        after = max(earlier, default="") if self._series is None else ""
        return name_like(list(self._texts), patch, {*there, *self._texts}, after)


def _series_edit(
    session: Sources, directory: PatchDirectory, lines: Iterable[bytes]
) -> dict[str, Entry]:
    path = directory.place(SERIES)
    blob = session.scratch.write("blob", b"".join(lines))
    return {path: directory.entries[path]._replace(id=blob)}
