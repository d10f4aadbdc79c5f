"""The values that the rest of syncer knows git by."""

import hashlib
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, NewType, Protocol

ObjectId = NewType("ObjectId", str)

EMPTY_TREE = ObjectId("4b825dc642cb6eb9a060e54bf8d69288fbee4904")
TREE_MODE = "40000"
SUBMODULE_MODE = "160000"


class Entry(NamedTuple):
    """An entry of a git tree, without its name."""

    mode: str
    id: ObjectId

    @property
    def is_tree(self) -> bool:
        return self.mode == TREE_MODE

    @property
    def is_regular_file(self) -> bool:
        return self.mode.startswith("100")


Edits = Mapping[str, Entry | None]
"""What each changed path becomes. None deletes it."""


class Source(Protocol):
    """A repository that may be partial, and that can fetch its own missing blobs."""

    def fetch_blobs(self, blobs: Collection[ObjectId]) -> None: ...


class FileChange(NamedTuple):
    """One path's entry before and after. None means that there is no file."""

    path: str
    old: Entry | None
    new: Entry | None


@dataclass(frozen=True, eq=False)
class Patch:
    """The difference between two trees, with a rename seen as a delete and an add."""

    trees: Callable[[], tuple[ObjectId, ObjectId]]
    """Returns `before` and `after`. Most patches that syncer derives never need them written."""
    changes: tuple[FileChange, ...]
    new_directories: frozenset[str]
    gone_directories: frozenset[str]
    source: Source

    @property
    def before(self) -> ObjectId:
        return self.trees()[0]

    @property
    def after(self) -> ObjectId:
        return self.trees()[1]

    @cached_property
    def paths(self) -> frozenset[str]:
        return frozenset(change.path for change in self.changes)

    @property
    def edits(self) -> Edits:
        return {change.path: change.new for change in self.changes}

    @property
    def added_or_deleted(self) -> list[FileChange]:
        return [change for change in self.changes if not (change.old and change.new)]

    @property
    def blobs(self) -> set[ObjectId]:
        return blobs_of([side for _, old, new in self.changes for side in (old, new)])

    def reversed(self) -> "Patch":
        return Patch(
            lambda: (self.after, self.before),
            tuple(FileChange(path, new, old) for path, old, new in self.changes),
            self.gone_directories,
            self.new_directories,
            self.source,
        )


@dataclass(frozen=True)
class Author:
    """A commit's author, with the author date."""

    name: str
    email: str
    date: str
    """In git's raw form: seconds, then the time zone."""

    @property
    def time(self) -> int:
        return int(self.date.partition(" ")[0] or 0)

    def __str__(self) -> str:
        return f"{self.name} <{self.email}> {self.date}"


@dataclass(frozen=True)
class Commit:
    """A git commit, with its whole message."""

    id: ObjectId
    tree: ObjectId
    parents: tuple[ObjectId, ...]
    author: Author
    committed: int
    subject: str
    message: str

    def __hash__(self) -> int:
        return hash(self.id)


class Summary(NamedTuple):
    """The few facts about a commit that are kept for all of a long history."""

    id: ObjectId
    parents: list[ObjectId]
    committed: int
    committer_email: str
    subject: str


def object_header(kind: str, data: bytes) -> bytes:
    return f"{kind} {len(data)}\0".encode()


def object_id(kind: str, data: bytes) -> ObjectId:
    """The name that git gives an object."""
    digest = hashlib.sha1(object_header(kind, data), usedforsecurity=False)
    digest.update(data)
    return ObjectId(digest.hexdigest())


def entry_from_json(value: list[str] | None) -> Entry | None:
    return Entry(value[0], ObjectId(value[1])) if value else None


def blobs_of(entries: Collection[Entry | None]) -> set[ObjectId]:
    return {e.id for e in entries if e and e.mode not in (TREE_MODE, SUBMODULE_MODE)}


def directories_of(path: str) -> Iterator[str]:
    """The directories above `path`, from the nearest to the topmost, without the root."""
    while path := path.rpartition("/")[0]:
        yield path


def under(prefix: str, path: str) -> str:
    return f"{prefix}/{path}" if prefix and path else prefix or path


def short(commit: str) -> str:
    return commit[:12]
