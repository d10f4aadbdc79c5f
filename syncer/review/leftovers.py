"""Conflict markers that were committed by mistake."""

import re

from syncer.fork.session import Session
from syncer.git.objects import Entry, blobs_of
from syncer.review.commit_range import BranchCommit, CommitRange

_MARKER = re.compile(rb"^(?:<{7}|>{7}) ", re.MULTILINE)


def left_markers(session: Session, commit_range: CommitRange) -> list[tuple[BranchCommit, str]]:
    """Each file that a commit adds markers to, unless upstream's own commit does."""
    scratch, found = session.scratch, []
    changes = [
        (branch_commit, change)
        for branch_commit in commit_range.commits
        for change in branch_commit.patch.changes
    ]
    scratch.need(
        blobs_of([side for _, (_, *sides) in changes for side in sides]), session.fork.repo
    )

    def markers(entry: Entry | None) -> int:
        return (
            len(_MARKER.findall(scratch.read(entry.id))) if entry and entry.is_regular_file else 0
        )

    for branch_commit, (path, old, new) in changes:
        if (present := markers(new)) and present > markers(old):
            name = path.removeprefix(f"{branch_commit.prefix}/")
            patches = (
                session.patches.patch(s) for s in branch_commit.sources if not scratch.missing([s])
            )
            theirs = [patch.edits.get(name) for patch in patches]
            scratch.need(blobs_of(theirs), session.upstream.mirror)
            if present > max(map(markers, theirs), default=0):
                found.append((branch_commit, path))
    return found
