"""From a commit's conflicts to the merged tests that scripts are given."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from syncer.fork.session import Session
from syncer.git.merge import Conflict, FileMerge
from syncer.git.objects import Entry, ObjectId
from syncer.regenerate.merge import MergedTest, NotRegeneratedError, merge_test, sides_of


@dataclass
class Regeneration:
    """How far each conflicted test has got. Paths are upstream's, without the prefix."""

    merged: dict[str, MergedTest] = field(default_factory=dict)
    """Those that wait for their script."""
    done: dict[str, bytes] = field(default_factory=dict)
    left: dict[str, str] = field(default_factory=dict)
    """Those that stay in conflict, and why."""

    def accept(self, path: str, output: bytes) -> None:
        try:
            self.done[path] = encode(self.merged.pop(path).accept(decode(output)))
        except NotRegeneratedError as error:
            self.left[path] = str(error)

    def leave(self, path: str, reason: str) -> None:
        self.merged.pop(path, None)
        self.done.pop(path, None)
        self.left[path] = reason


def merge_tests(
    session: Session,
    parent: ObjectId,
    conflicts: Iterable[Conflict],
    is_replay: bool,
    edited: Mapping[str, bytes] | None = None,
) -> Regeneration:
    """Merge each conflicted test, as far as that needs no script.

    `edited` are the files that a person has worked on, with whatever markers are left.
    """
    scratch, merger, onto = session.scratch, session.merger(parent), session.vendored_tree(parent)

    def text(entry: Entry | None) -> str:
        scratch.need([entry.id] if entry else [], session.fork.repo)
        return decode(scratch.read(entry.id)) if entry else ""

    def merge(conflict: Conflict) -> MergedTest:
        def merge_text(*texts: str) -> str | None:
            blobs = (Entry("100644", scratch.write("blob", encode(side))) for side in texts)
            contest = FileMerge(conflict.path, *blobs)
            entry, clash = merger.merge_files([contest], session.fork.repo, onto)[contest]
            return None if clash else text(entry)

        if not (conflict.ours and conflict.theirs):
            raise NotRegeneratedError(f"its conflict is not in its lines ({conflict.kind})")
        if not all(entry.is_regular_file for entry in conflict.stages.values()):
            raise NotRegeneratedError("it is a link or a submodule")
        if edited and conflict.path in edited:
            ours, theirs = sides_of(decode(edited[conflict.path]))
        else:
            ours, theirs = text(conflict.ours), text(conflict.theirs)
        # In a bump, upstream's side is the one that the patch is applied to.
        fork, upstream = (theirs, ours) if is_replay else (ours, theirs)
        return merge_test(text(conflict.base), fork, upstream, merge_text)

    regeneration = Regeneration()
    for conflict in conflicts:
        try:
            regeneration.merged[conflict.path] = merge(conflict)
        except NotRegeneratedError as error:
            regeneration.left[conflict.path] = str(error)
    return regeneration


def decode(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
