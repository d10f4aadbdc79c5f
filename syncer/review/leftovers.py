"""Conflict markers that were committed by mistake."""

import re

from syncer.fork.workspace import Workspace
from syncer.git.objects import Entry, blobs_of
from syncer.review.span import Member, Span

_MARKER = re.compile(rb"^(?:<{7}|>{7}) ", re.MULTILINE)


def left_markers(space: Workspace, span: Span) -> list[tuple[Member, str]]:
    """Each file that a commit adds markers to, unless upstream's own commit does."""
    store, found = space.store, []
    changes = [(member, change) for member in span.members for change in member.patch.changes]
    store.need(blobs_of([side for _, (_, *sides) in changes for side in sides]), space.fork.repo)

    def markers(entry: Entry | None) -> int:
        return len(_MARKER.findall(store.read(entry.id))) if entry and entry.is_regular_file else 0

    for member, (path, old, new) in changes:
        if (present := markers(new)) and present > markers(old):
            name = path.removeprefix(f"{member.prefix}/")
            patches = (space.patches.patch(s) for s in member.sources if not store.missing([s]))
            theirs = [patch.edits.get(name) for patch in patches]
            store.need(blobs_of(theirs), space.upstream.mirror)
            if present > max(map(markers, theirs), default=0):
                found.append((member, path))
    return found
