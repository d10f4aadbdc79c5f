"""A tree that is edited in memory."""

import os

from syncer.git.objects import EMPTY_TREE, Edits, Entry, ObjectId, Source, directories_of
from syncer.git.store import Listing, Store

_DIRECTORY = b"40000"
_UNWRITTEN = (_DIRECTORY, bytes.fromhex(EMPTY_TREE))


class Draft:
    """Loads only the directories that it is asked about, and writes nothing until `write`."""

    def __init__(self, store: Store, tree: ObjectId, source: Source) -> None:
        self.source = source
        self._store = store
        self._tree = tree
        self._edited: dict[str, Listing] = {}
        self._unwritten: set[str] = set()

    def file(self, path: str) -> Entry | None:
        """The file, link or submodule at `path`."""
        found = self._lookup(path)
        if found is None or found[0] == _DIRECTORY:
            return None
        return Entry(found[0].decode(), ObjectId(found[1].hex()))

    def has_directory(self, path: str) -> bool:
        found = self._lookup(path)
        return found is not None and found[0] == _DIRECTORY

    def apply(self, edits: Edits) -> "Draft":
        # Deletes go first, so that a file can take a directory's place.
        for path, entry in edits.items():
            if entry is None and self.file(path):
                self._delete(path)
        for path, entry in edits.items():
            if entry is not None:
                directory, name = _split(path)
                self._open(directory)[name] = (entry.mode.encode(), bytes.fromhex(entry.id))
        return self

    def write(self) -> ObjectId:
        for directory in sorted(self._unwritten, key=len, reverse=True):
            tree = self._store.write_listing(self._edited[directory])
            if directory:
                parent, name = _split(directory)
                self._edited[parent][name] = (_DIRECTORY, bytes.fromhex(tree))
            else:
                self._tree = tree
        self._unwritten.clear()
        return self._tree

    def _lookup(self, path: str) -> tuple[bytes, bytes] | None:
        directory, name = _split(path)
        return self._listing(directory).get(name)

    def _listing(self, directory: str) -> Listing:
        if directory in self._edited:
            return self._edited[directory]
        if not directory:
            return self._store.listing(self._tree)
        found = self._lookup(directory)
        if found is None or found[0] != _DIRECTORY:
            return {}
        return self._store.listing(ObjectId(found[1].hex()))

    def _open(self, directory: str) -> Listing:
        """The listing of `directory` for editing, made if need be."""
        if directory not in self._edited:
            self._edited[directory] = dict(self._listing(directory))
        if directory:
            parent, name = _split(directory)
            self._open(parent)[name] = _UNWRITTEN
        self._unwritten.add(directory)
        return self._edited[directory]

    def _delete(self, path: str) -> None:
        self._open(_split(path)[0])
        for doomed in (path, *directories_of(path)):
            parent, name = _split(doomed)
            del self._edited[parent][name]
            if self._edited[parent] or not parent:
                return
            del self._edited[parent]
            self._unwritten.discard(parent)


def _split(path: str) -> tuple[str, bytes]:
    directory, _, name = path.rpartition("/")
    return directory, os.fsencode(name)
