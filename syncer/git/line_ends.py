"""Tells an edit from a file that only looks edited.

A blob that was committed with CRLF under a `text` attribute never equals what git would stage from
its own checkout of it, so git reports it as modified for ever.
"""

import re
from pathlib import Path

from syncer.git.command import Git, fields
from syncer.git.objects import Entry


def only_looks_edited(git: Git, root: Path, path: str, entry: Entry, mode_now: str) -> bool:
    """Whether a file that git would stage differently is just what git made of `entry`."""
    file = root / path
    if mode_now != entry.mode or not entry.is_regular_file or not file.is_file():
        return False
    content = file.read_bytes()
    if b"\r\n" not in content:
        return False
    blob = git.run("cat-file", "blob", entry.id)
    # `cat-file --filters` would miss the attributes that a sparse worktree has only in its index.
    return content == blob or (
        content == re.sub(rb"(?<!\r)\n", b"\r\n", blob)
        and fields(git.run("check-attr", "-z", "eol", "--", path))[-1] == "crlf"
    )
