"""A pin with its patch files applied, as a line of commits, and a commit's edits as a patch file.

The rest of syncer knows patches as commits. These are made afresh in the scratch repository by
each command, from the pin and the files alone, so they have the same ids in every clone. A paused
bump stores those ids. A change to what goes into the commits therefore needs a migration.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from syncer.fork import trailers
from syncer.fork.layout.patch_directory import PatchDirectory, PatchFile, ids_in_name
from syncer.git.apply import (
    MAIL_START,
    Applied,
    FileDiff,
    PatchError,
    apply_diffs,
    likeliest_strip,
    read_diffs,
)
from syncer.git.mail import mail_header, read_header
from syncer.git.objects import Commit, Edits, ObjectId, blobs_of, short
from syncer.git.scratch import ScratchRepository
from syncer.git.tree_builder import TreeBuilder
from syncer.git.writer import NewCommit

_NO_COMMIT = "0" * 40
_TRAILER = re.compile(r"[\w-]+: ")


@dataclass(frozen=True)
class FilePatch:
    """One patch in a file. A file of several mails holds one for each."""

    file: PatchFile
    diffs: Sequence[FileDiff]
    ending: bytes
    """The text after the last diff, such as git's signature."""
    strip: int
    applied: Applied
    id: ObjectId
    """The commit that stands for it."""
    message: str

    @cached_property
    def text(self) -> bytes:
        return b"".join(diff.lead + diff.text for diff in self.diffs) + self.ending


class PatchedSource:
    """Upstream's source after each patch of a directory. Raises PatchFileError."""

    def __init__(
        self, scratch: ScratchRepository, pin: Commit, tree: TreeBuilder, directory: PatchDirectory
    ) -> None:
        self._scratch, self._pin, self._tree, self._directory = scratch, pin, tree, directory
        self.patches: list[FilePatch] = []
        """Oldest first. A file with no diff in it has none."""
        self.objects: set[ObjectId] = set()
        """All that the commits add to the pin."""
        found = [one for item in directory.texts().items() for one in self._read(*item)]
        paths = {
            path
            for file, diffs, _ in found
            for diff in diffs
            for strip in ((0, 1, 2) if file.strip is None else (file.strip,))
            for path in diff.paths(strip)
        }
        scratch.need(blobs_of([tree.file(path) for path in paths]), tree.source)
        for file, diffs, ending in found:
            self._apply(file, diffs, ending)
        self.commits = scratch.commits([patch.id for patch in self.patches])

    @property
    def tip(self) -> ObjectId:
        """The commit that has every patch."""
        return self.patches[-1].id if self.patches else self._pin.id

    def _read(
        self, file: PatchFile, text: bytes
    ) -> Iterator[tuple[PatchFile, list[FileDiff], bytes]]:
        try:
            diffs, ending = read_diffs(text)
        except PatchError as error:
            raise self._directory.error(file.name, str(error), "Correct the file.") from None
        mail: list[FileDiff] = []
        for diff in diffs:
            if mail and (start := MAIL_START.search(diff.lead)):
                yield file, mail, diff.lead[: start.start()]
                mail = [replace(diff, lead=diff.lead[start.start() :])]
            else:
                mail.append(diff)
        if mail:
            yield file, mail, ending

    def _apply(self, file: PatchFile, diffs: Sequence[FileDiff], ending: bytes) -> None:
        strip = likeliest_strip(diffs, self._tree) if file.strip is None else file.strip
        try:
            applied = apply_diffs(self._scratch, diffs, self._tree, strip, file.is_reversed)
        except PatchError as error:
            advice = f"Correct it for the pin, {short(self._pin.id)}, or remove it."
            if self._directory.series is None and self.patches:
                advice += " If the order of the names is wrong, list the files in a `series` file."
            raise self._directory.error(file.name, str(error), advice) from None
        self.objects |= blobs_of(applied.edits.values())
        tree = self._tree.apply(applied.edits).write(lambda _, data: self._write("tree", data))
        header = read_header(diffs[0].lead)
        message = _message(file.name, header.subject, header.body, header.commit)
        text = (
            f"tree {tree}\nparent {self.tip}\nauthor {header.author}\n"
            f"committer syncer <> {self._pin.committed} +0000\n\n{message}"
        )
        commit = self._write("commit", text.encode(errors="replace"))
        self.patches.append(FilePatch(file, diffs, ending, strip, applied, commit, message))

    def _write(self, kind: str, data: bytes) -> ObjectId:
        self.objects.add(written := self._scratch.write(kind, data))
        return written


def _message(name: str, subject: str, body: str, commit: str | None) -> str:
    """A patch's message, with the upstream commits and PRs that its name or first line claims."""
    stem = re.sub(r"^\d{1,4}[-_]", "", posixpath.splitext(posixpath.basename(name))[0])
    paragraphs = [subject or " ".join(stem.split()) or name, body]
    claims = [*ids_in_name(name), *filter(None, [commit])]
    if claims and not (trailers.picked_from(body) or trailers.reverted(body)):
        paragraphs.append(f"Its file names {', '.join(claims)}.")
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def new_text(scratch: ScratchRepository, commit: NewCommit, tree: TreeBuilder, strip: int) -> bytes:
    """A commit that is to go on a tree, as a mail that `git am` and `patch` both apply."""
    source = next(reversed(trailers.picked_from(commit.message)), _NO_COMMIT)
    header = mail_header(source, commit.author, commit.message, "[PATCH] ")
    return header + b"".join(diff.text for diff in _diffs(scratch, tree, commit.edits, strip))


def refreshed_text(
    scratch: ScratchRepository, old: FilePatch, new: NewCommit, tree: TreeBuilder
) -> bytes:
    """A patch for a new base, with only those of its diffs made again that no longer do."""

    def edits_of(diffs: Sequence[FileDiff]) -> Edits:
        """What diffs do, if that is as sure as it was. `git am` and dpkg allow no fuzz."""
        try:
            now = apply_diffs(scratch, diffs, tree, old.strip, old.file.is_reversed)
        except PatchError:
            return {}
        is_sure = now.fuzz <= old.applied.fuzz and len(now.doubtful) <= len(old.applied.doubtful)
        return now.edits if is_sure else {}

    header = _with_new_trailers(old.diffs[0].lead, old.message, new.message)
    left = {path: entry for path, entry in new.edits.items() if entry != tree.file(path)}
    if edits_of(old.diffs) == left:
        return header + old.text.removeprefix(old.diffs[0].lead)
    kept = set()
    for index, diff in enumerate(old.diffs):
        if (edits := edits_of([diff])) and edits.items() <= left.items():
            kept.add(index)
            left = {path: entry for path, entry in left.items() if path not in edits}
    fresh: dict[str, bytes] = {}
    for diff in _diffs(scratch, tree, left, old.strip, old.file.is_reversed):
        [path] = diff.paths(old.strip)
        fresh[path] = fresh.get(path, b"") + diff.text
    parts = []
    for index, diff in enumerate(old.diffs):
        again = (fresh.pop(path, b"") for path in diff.paths(old.strip))
        parts += [diff.lead if index else b"", diff.text if index in kept else b"".join(again)]
    return b"".join([header, *fresh.values(), *parts, old.ending])


def _diffs(
    scratch: ScratchRepository,
    tree: TreeBuilder,
    edits: Edits,
    strip: int,
    is_reversed: bool = False,
) -> list[FileDiff]:
    """git's diffs for some edits, with `strip` directories before each path."""
    scratch.need(blobs_of([*map(tree.file, edits), *edits.values()]), tree.source)
    trees = [tree.write(), tree.copy().apply(edits).write()]
    options = ["-r", "-p", "--no-renames", "--no-ext-diff", "--binary", "--full-index"]
    options += [f"--src-prefix={'a/' * strip}", f"--dst-prefix={'b/' * strip}"]
    text = scratch.git.run("diff-tree", *options, *(reversed(trees) if is_reversed else trees))
    return read_diffs(text)[0]


def _with_new_trailers(header: bytes, old_message: str, new_message: str) -> bytes:
    """A header in which syncer's own lines follow a bump's changes to the message."""
    old, new = old_message.split("\n"), new_message.split("\n")
    for line in old:
        if line and line not in new and not trailers.without_provenance(line).strip():
            header = re.sub(rb"(?m)^ *" + re.escape(line.encode()) + rb"\r?\n", b"", header)
    added = "".join(f"{line}\n" for line in new if line not in old and _TRAILER.match(line))
    end = re.search(rb"(?m)^---[ \t]*\r?$", header)
    at = end.start() if end else len(header)
    return header[:at] + added.encode(errors="surrogateescape") + header[at:]
