"""Writing a pack of new trees and commits, for git to check and take in.

`git fast-import` could do this, but it sorts and formats a 5,000-entry directory afresh for each
commit, which would be a quarter of the time of a long pick. The format is gitformat-pack(5).
"""

import hashlib
import struct
import zlib
from bisect import bisect_left
from typing import IO, NamedTuple

from syncer.git.objects import ObjectId, object_id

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
    """Builds a pack of trees and commits."""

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
