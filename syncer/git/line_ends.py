"""Tells an edit from a file that only looks edited.

A blob that was committed with CRLF under a `text` attribute never equals what git would stage from
its own checkout of it, so git reports it as modified for ever.
"""

from pathlib import Path

from syncer.git.command import Git
from syncer.git.objects import Entry


def only_looks_edited(git: Git, root: Path, path: str, entry: Entry, mode_now: str) -> bool:
    """Whether a file that git would stage differently is just what git made of `entry`."""
    file = root / path
    if mode_now != entry.mode or not entry.is_regular_file or not file.is_file():
        return False
    content = file.read_bytes()
    # It may have been written before its attributes changed.
    return b"\r\n" in content and (
        content == git.run("cat-file", "blob", entry.id)
        or content == git.run("cat-file", "--filters", f"--path={path}", entry.id)
    )
