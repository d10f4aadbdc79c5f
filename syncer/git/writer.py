"""Making commits in the user's repository without an index: their footers and their pack."""

import hashlib
import re
import struct
import tempfile
import zlib
from bisect import bisect_left
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import IO, NamedTuple

from syncer.git.objects import TREE_MODE, Author, Edits, Entry, ObjectId, blobs_of, object_id, under
from syncer.git.repository import Repository
from syncer.git.scratch import ScratchRepository
from syncer.git.tree_builder import TreeBuilder

_TYPES = {"commit": 1, "tree": 2}
_DELTA_TYPE = 7
_LONGEST_CHAIN = 50
# Up to so many bytes, a delta saves next to nothing.
_SMALL_TREE = 400
_LONGEST_COPY = 0xFFFFFF
_LONGEST_INSERT = 0x7F
_COPY = b"\xff"


class _Version(NamedTuple):
    id: ObjectId
    data: bytes
    depth: int


class PackWriter:
    """Builds a pack of new trees and commits, as gitformat-pack(5) describes, for git to take in.

    `git fast-import` could do this, but it sorts and formats a 5,000-entry directory afresh for
    each commit, which would be a quarter of the time of a long pick.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._written: set[ObjectId] = set()
        self._latest: dict[str, _Version] = {}
        file.write(self._header())

    def __len__(self) -> int:
        return len(self._written)

    def add_tree(self, directory: str, data: bytes) -> ObjectId:
        """Add a tree, as a delta against the version of that directory before it."""
        tree, base = object_id("tree", data), self._latest.get(directory)
        if tree not in self._written:
            if base and base.depth < _LONGEST_CHAIN and _SMALL_TREE < len(data) <= _LONGEST_COPY:
                self._append(tree, _DELTA_TYPE, _delta(base.data, data), bytes.fromhex(base.id))
                self._latest[directory] = _Version(tree, data, base.depth + 1)
            else:
                self._append(tree, _TYPES["tree"], data)
                self._latest[directory] = _Version(tree, data, 0)
        return tree

    def add_commit(self, data: bytes) -> ObjectId:
        commit = object_id("commit", data)
        self._append(commit, _TYPES["commit"], data)
        return commit

    def finish(self) -> None:
        """Complete the pack, and leave the file ready to be read."""
        file = self._file
        file.seek(0)
        file.write(self._header())
        file.seek(0)
        checksum = hashlib.sha1(usedforsecurity=False)
        while chunk := file.read(1 << 20):
            checksum.update(chunk)
        file.write(checksum.digest())
        file.seek(0)

    def _header(self) -> bytes:
        return b"PACK" + struct.pack(">II", 2, len(self._written))

    def _append(self, name: ObjectId, kind: int, data: bytes, base: bytes = b"") -> None:
        self._written.add(name)
        # The type takes three bits of the size's first byte.
        size = len(data) >> 4 << 7 | kind << 4 | len(data) & 0xF
        # Ids do not compress, so a tree shrinks too little to be worth the time.
        level = zlib.Z_BEST_SPEED if kind == _TYPES["commit"] else zlib.Z_NO_COMPRESSION
        self._file.write(_varint(size) + base + zlib.compress(data, level))


def _varint(number: int) -> bytes:
    if number < 0x80:
        return bytes([number])
    return bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _delta(old: bytes, new: bytes) -> bytes:
    """Copy the head and the tail that they share, and insert what lies between."""
    view, most = memoryview(new), min(len(old), len(new))
    head = bisect_left(range(most), True, key=lambda n: not old.startswith(view[: n + 1]))
    tail = bisect_left(range(most - head), True, key=lambda n: not old.endswith(view[-n - 1 :]))
    middle = new[head : len(new) - tail]
    pieces = (middle[at : at + _LONGEST_INSERT] for at in range(0, len(middle), _LONGEST_INSERT))
    inserts = b"".join(bytes([len(piece)]) + piece for piece in pieces)
    sizes = _varint(len(old)) + _varint(len(new))
    return sizes + _copy(0, head) + inserts + _copy(len(old) - tail, tail)


def _copy(offset: int, size: int) -> bytes:
    return _COPY + offset.to_bytes(4, "little") + size.to_bytes(3, "little") if size else b""


_SIGNOFF = "Signed-off-by: "
_FOOTER = re.compile(r"\n(?:\n(?:[\w-]+: .+|\(cherry picked from commit \w+\)))+\Z")


def with_trailers(message: str, trailers: Sequence[str]) -> str:
    """Add lines to a message's footer. As with `git cherry-pick -x`, its own stay trailers."""
    text = message.rstrip() or "(no message)"
    gap = [] if _FOOTER.search(text) else [""]
    return "\n".join([text, *gap, *trailers, ""])


def signed_off(message: str, user: Author) -> str:
    """Add the user's sign-off, unless it is the last one already, as on a replayed patch."""
    line, footer = f"{_SIGNOFF}{user.name} <{user.email}>", _FOOTER.search(message.rstrip())
    signoffs = [row for row in footer[0].splitlines() if row.startswith(_SIGNOFF)] if footer else []
    return message if signoffs[-1:] == [line] else with_trailers(message, [line])


def lines_to_compare(message: str) -> list[str]:
    """A message's lines, but for blank ones and sign-offs, which make it no other message."""
    return [line for line in message.split("\n") if line.strip() and not line.startswith(_SIGNOFF)]


_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True)
class NewCommit:
    """A commit that is yet to be written."""

    author: Author
    message: str
    edits: Edits
    copy_of: ObjectId | None = None
    """The fork's patch that it applies again."""


class CommitWriter:
    """Writes commits into a repository, and moves no ref. Their paths lie under `prefix`."""

    def __init__(
        self, repo: Repository, scratch: ScratchRepository, prefix: str, signoff: bool = False
    ) -> None:
        self._signoff = signoff
        self._repo = repo
        self._scratch = scratch
        self._prefix = prefix

    def write(self, parent: ObjectId, commits: Sequence[NewCommit]) -> list[ObjectId]:
        """Make a line of commits on `parent`, signed if the user signs commits."""
        if self._signoff:
            user = self._repo.identity()
            commits = [replace(c, message=signed_off(c.message, user)) for c in commits]
        made = self.write_unsigned(parent, commits)
        sign = self._repo.is_set("commit.gpgsign")
        # commit-tree signs, and fixes text that is not UTF-8 as a cherry-pick would.
        texts = (commit.author.name + commit.message for commit in commits)
        if sign or any(map(_UNDECODED_BYTE.search, texts)):
            for index, commit in enumerate(commits):
                parent = made[index] = self.commit(
                    made[index], [parent], commit.message, commit.author
                )
        return made

    def write_unsigned(self, parent: ObjectId, commits: Sequence[NewCommit]) -> list[ObjectId]:
        if not commits:
            return []
        blobs = blobs_of([entry for commit in commits for entry in commit.edits.values()])
        self._scratch.need(blobs, self._repo)
        with ThreadPoolExecutor(1) as aside, tempfile.TemporaryFile() as file:
            copying = aside.submit(self._repo.copy_in, blobs, self._scratch)
            pack = PackWriter(file)
            made = self._fill(pack, parent, commits)
            copying.result()
            self._repo.take_pack(file, len(pack))
        return made

    def _fill(
        self, pack: PackWriter, parent: ObjectId, commits: Sequence[NewCommit]
    ) -> list[ObjectId]:
        committer, made = self._repo.identity(), []
        builder = TreeBuilder(self._scratch, self._scratch.tree_of(parent), self._repo)
        for commit in commits:
            builder.apply({under(self._prefix, path): new for path, new in commit.edits.items()})
            text = (
                f"tree {builder.write(pack.add_tree)}\nparent {parent}\n"
                f"author {commit.author}\ncommitter {committer}\n\n"
            )
            parent = pack.add_commit(_encode(text + commit.message))
            made.append(parent)
        pack.finish()
        return made

    def commit(
        self,
        tree: ObjectId,
        parents: Sequence[ObjectId],
        message: str,
        author: Author,
        not_before: int = 0,
    ) -> ObjectId:
        """A commit of a tree, or of a commit's tree, that the repository has."""
        if self._signoff:
            message = signed_off(message, self._repo.identity())
        env = {
            "GIT_AUTHOR_NAME": author.name,
            "GIT_AUTHOR_EMAIL": author.email,
            "GIT_AUTHOR_DATE": f"@{author.date}",
        }
        if not_before and not_before > self._repo.identity().time:
            env["GIT_COMMITTER_DATE"] = f"@{not_before} +0000"
        options = ["-S"] if self._repo.is_set("commit.gpgsign") else []
        options += (word for parent in parents for word in ("-p", parent))
        args = ("commit-tree", *options, f"{tree}^{{tree}}")
        return ObjectId(self._repo.git.text(*args, stdin=_encode(message), env=env))

    def replace_vendored_tree(self, commit: ObjectId, vendored: TreeBuilder) -> ObjectId:
        """Give the repository the tree of `commit` with another at the prefix, and return it."""
        scratch, old = self._scratch, self._scratch.tree_of(commit)
        entry = Entry(TREE_MODE, vendored.write())
        new = TreeBuilder(scratch, old, self._repo).apply({self._prefix: entry}).write()
        added = scratch.added_objects(old, new)
        scratch.need(blobs_of(added), vendored.source)
        self._repo.copy_in({entry.id for entry in added}, scratch)
        return new


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
