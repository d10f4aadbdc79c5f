"""The two files that tie a linked worktree to its repository, after either was moved or copied.

`git worktree repair` cannot be used. Run in a copy, it takes over the original's worktrees.
"""

import os
from pathlib import Path

from syncer.files import write_atomically

CONFLICT_WORKTREES = Path("syncer/worktrees")
"""Where conflicts wait, below the git directory."""


def relink(common_dir: Path, worktree: Path) -> bool:
    """Tie a worktree to this repository's record of it. False if the repository has none."""
    link = worktree.resolve() / ".git"
    if not (named := _target(link)):
        return False
    own = common_dir / "worktrees" / named.name
    if _target(named / "gitdir") == link:
        return named == own
    recorded = _target(own / "gitdir")
    if not recorded or (recorded != link and _target(recorded) == own):
        return False
    write_atomically(own / "gitdir", os.fsencode(f"{link}\n"))
    _write_link(link, own)
    return True


def make_link_relative(worktree: Path) -> None:
    """Let git in a worktree inside the git directory follow a move or a copy of the repository."""
    link = worktree.resolve() / ".git"
    if record := _target(link):
        _write_link(link, record)


def usable_directory(inside: Path) -> Path:
    """`inside`, or the main checkout if it lies in a conflict's worktree that is not the fork's.

    git may have forgotten it, or it may belong to the clone of a pin's LLVM fork.
    """
    real = inside.resolve()
    for directory in (real, *real.parents):
        if directory.parent.match(str(CONFLICT_WORKTREES)) and (directory / ".git").is_file():
            common_dir = directory.parents[len(CONFLICT_WORKTREES.parts)]
            if (common_dir / "HEAD").is_file() and not relink(common_dir, directory):
                return common_dir.parent
    return inside


def _write_link(link: Path, record: Path) -> None:
    is_conflicts = link.parents[1].match(str(CONFLICT_WORKTREES))
    moves_with_it = is_conflicts or link.is_relative_to(record.parents[1])
    target = os.path.relpath(record, link.parent) if moves_with_it else record
    write_atomically(link, os.fsencode(f"gitdir: {target}\n"))


def _target(file: Path) -> Path | None:
    """The path that one of the two files names."""
    if not file.is_file():
        return None
    text = os.fsdecode(file.read_bytes()).removeprefix("gitdir: ").rstrip("\r\n")
    return (file.parent / text).resolve()
