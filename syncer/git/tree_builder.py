"""A tree that is edited in memory."""

import os
from bisect import insort
from collections.abc import Callable, Container, Iterator
from functools import cache, lru_cache

from syncer.git.objects import (
    EMPTY_TREE,
    TREE_MODE,
    Edits,
    Entry,
    FileChange,
    ObjectId,
    Patch,
    Source,
    directories_of,
)
from syncer.git.scratch import Listing, ScratchRepository, entry_of


class TreeBuilder:
    """An editable tree. It reads directories as needed, and writes nothing until `write`."""

    def __init__(
        self, scratch: ScratchRepository, tree: ObjectId | Callable[[], ObjectId], source: Source
    ) -> None:
        """`tree` may be a function, which is called only when a directory has to be read."""
        self.source = source
        self._scratch = scratch
        self._tree = tree
        self._edited: dict[str, Listing] = {}
        self._unwritten: set[str] = set()
        self._read: dict[str, Listing] = {}
        self._added: dict[str, set[bytes]] = {}
        self._files: dict[str, Entry | None] = {}
        self._edited_in_place: dict[str, Entry] = {}

    @classmethod
    def before(cls, scratch: ScratchRepository, patch: Patch) -> "TreeBuilder":
        """The tree that a patch starts from. It knows the patch's files without reading."""
        tree = cls(scratch, lambda: patch.before, patch.source)
        tree._files = {path: old for path, old, _ in patch.changes}
        return tree

    @classmethod
    def after(cls, scratch: ScratchRepository, patch: Patch) -> "TreeBuilder":
        """The tree that a patch gives. It knows the patch's files without reading."""
        tree = cls(scratch, lambda: patch.after, patch.source)
        tree._files = {path: new for path, _, new in patch.changes}
        return tree

    def copy(self) -> "TreeBuilder":
        twin = TreeBuilder(self._scratch, self._tree, self.source)
        twin._edited = {directory: dict(listing) for directory, listing in self._edited.items()}
        twin._unwritten = set(self._unwritten)
        twin._added = {directory: set(names) for directory, names in self._added.items()}
        twin._files, twin._edited_in_place = dict(self._files), dict(self._edited_in_place)
        return twin

    def has_room_for(self, path: str) -> bool:
        """Whether a new file can go at `path` without replacing a file or a directory."""
        return not self._entry(path) and not any(map(self.file, directories_of(path)))

    def file(self, path: str) -> Entry | None:
        """The file, link or submodule at `path`."""
        if path not in self._files:
            entry = self._entry(path)
            self._files[path] = None if entry and entry.is_tree else entry
        return self._files[path]

    def has_directory(self, path: str) -> bool:
        entry = self._entry(path)
        return entry is not None and entry.is_tree

    def names_in(self, directory: str) -> Iterator[str]:
        return map(os.fsdecode, self._listing(directory))

    def apply(self, edits: Edits) -> "TreeBuilder":
        # Deletes go first, so that a file can take a directory's place.
        for path, entry in edits.items():
            if entry is None and self.file(path):
                self._delete(path)
        for path, entry in edits.items():
            if entry and not entry.is_tree and self.file(path):
                # No directory gains or loses a name, so none is read until the tree is written.
                self._files[path] = self._edited_in_place[path] = entry
            elif entry:
                if entry.is_tree or self.has_directory(path):
                    self._forget_directory(path)
                self._files.pop(path, None)
                self._set(path, entry)
        return self

    def write(self, save: Callable[[str, bytes], ObjectId] | None = None) -> ObjectId:
        """Write each edited directory to the store, or hand it to `save` with its path."""
        while self._edited_in_place:
            self._set(*self._edited_in_place.popitem())
        for directory in sorted(self._unwritten, key=len, reverse=True):
            if directory in self._added:
                self._sort(directory)
            data = b"".join(self._edited[directory].values())
            tree = save(directory, data) if save else self._scratch.write("tree", data)
            if directory:
                self._put(directory, Entry(TREE_MODE, tree))
            else:
                self._tree = tree
        self._unwritten.clear()
        return self._root()

    def patch_to(self, edits: Edits) -> Patch:
        """The patch that makes these edits to this tree, which itself stays as it is."""
        edits, twin = dict(edits), self.copy()
        paths = sorted((path for path in edits if self.file(path) != edits[path]), key=os.fsencode)
        changes = tuple(FileChange(path, self.file(path), edits[path]) for path in paths)
        above = {d for path, old, new in changes if not (old and new) for d in directories_of(path)}
        after = self.copy().apply(edits) if above else self
        had, has = (frozenset(filter(tree.has_directory, above)) for tree in (self, after))
        trees = cache(lambda: (twin.write(), twin.apply(edits).write()))
        return Patch(trees, changes, has - had, had - has, self.source)

    def _root(self) -> ObjectId:
        return self._tree() if callable(self._tree) else self._tree

    def _set(self, path: str, entry: Entry) -> None:
        if entry != self._entry(path):
            self._open(path.rpartition("/")[0])
            self._put(path, entry)

    def _forget(self, file: str) -> None:
        self._files[file] = None
        self._edited_in_place.pop(file, None)

    def _forget_directory(self, directory: str) -> None:
        """Drop what has been read or edited in a directory that another entry is to replace."""
        for known in (self._edited, self._read, self._added, self._files, self._edited_in_place):
            for path in [path for path in known if f"{path}/".startswith(f"{directory}/")]:
                del known[path]
        self._unwritten &= self._edited.keys()

    def _entry(self, path: str) -> Entry | None:
        directory, name = _split(path)
        row = self._listing(directory).get(name)
        return entry_of(row) if row else None

    def _listing(self, directory: str) -> Listing:
        if directory in self._edited:
            return self._edited[directory]
        if directory not in self._read:
            entry = self._entry(directory) if directory else Entry(TREE_MODE, self._root())
            self._read[directory] = (
                self._scratch.listing(entry.id) if entry and entry.is_tree else {}
            )
        return self._read[directory]

    def _open(self, directory: str) -> None:
        """Make `directory` and those above it ready for editing, and create any that is missing."""
        if directory in self._unwritten:
            return
        if directory not in self._edited:
            self._edited[directory] = dict(self._listing(directory))
        self._unwritten.add(directory)
        if directory:
            self._forget(directory)  # it may take a file's place
            self._open(directory.rpartition("/")[0])
            self._put(directory, Entry(TREE_MODE, EMPTY_TREE))

    def _put(self, path: str, entry: Entry) -> None:
        directory, name = _split(path)
        listing, row = self._edited[directory], tree_row(name, entry)
        if name not in listing or _order((name, listing[name])) != _order((name, row)):
            self._added.setdefault(directory, set()).add(name)
        listing[name] = row

    def _sort(self, directory: str) -> None:
        listing = self._edited[directory]
        added = [
            (name, listing.pop(name)) for name in self._added.pop(directory) if name in listing
        ]
        rows = list(listing.items())
        for item in added:
            insort(rows, item, key=_order)
        self._edited[directory] = dict(rows)

    def _delete(self, path: str) -> None:
        self._forget(path)
        self._open(path.rpartition("/")[0])
        for doomed in (path, *directories_of(path)):
            parent, name = _split(doomed)
            del self._edited[parent][name]
            if self._edited[parent] or not parent:
                return
            del self._edited[parent]
            self._read.pop(parent, None)
            self._unwritten.discard(parent)


def part_of(scratch: ScratchRepository, patch: Patch, paths: Container[str]) -> Patch:
    """What a patch does to these paths."""
    edits = {path: new for path, _, new in patch.changes if path in paths}
    if len(edits) == len(patch.changes):
        return patch
    return TreeBuilder.before(scratch, patch).patch_to(edits)


def tree_row(name: bytes, entry: Entry) -> bytes:
    return b"%b %b\0%b" % (entry.mode.encode(), name, bytes.fromhex(entry.id))


def _order(item: tuple[bytes, bytes]) -> bytes:
    """git sorts a directory as if its name ended in a slash."""
    name, row = item
    return name + b"/" if row.startswith((b"4", b"04")) else name


@lru_cache(1 << 14)
def _split(path: str) -> tuple[str, bytes]:
    directory, _, name = path.rpartition("/")
    return directory, os.fsencode(name)
