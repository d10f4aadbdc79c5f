"""A whole linked worktree that is kept between builds."""

import os
from collections.abc import Collection
from pathlib import Path

from syncer.errors import RefusedError
from syncer.git.command import Git
from syncer.git.objects import ObjectId
from syncer.git.repository import Repository, relink
from syncer.git.worktree import DISCARDED, Worktree


def check_out(repo: Repository, path: Path, commit: ObjectId) -> ObjectId | None:
    """Make the tracked files at `path` those of `commit`. Returns a commit of any work replaced.

    git rewrites only the files that differ, and leaves untracked ones: builds stay incremental.
    """
    # It shows that the worktree is ours, and which commits we have put there.
    note = path.with_name(f"{path.name}.commits")
    if path.is_dir() and any(path.iterdir()):
        if not (note.exists() and relink(repo.common_dir, path)):
            raise RefusedError(f"{path} holds other files. Move them, or change build.directory.")
    else:
        note.write_text(commit)
        options = ("--quiet", "--force", "--no-checkout", "--detach")
        repo.git.run("worktree", "add", *options, str(path), commit, shielded=True)
    git = _whole_checkout(repo, path)
    worktree, head = Worktree(repo, path), ObjectId(git.text("rev-parse", "HEAD"))
    work = None if head in note.read_text() else head
    if worktree.exists:
        worktree.stage(file for files in worktree.in_the_way_of(commit).values() for file in files)
        if worktree.has_edits():
            work = worktree.snapshot("Edits in the build worktree")
    if work:
        repo.keep(DISCARDED, work, "syncer validate")
    note.write_text(f"{head} {commit}")
    git.run("checkout", "--quiet", "--force", "--detach", commit, shielded=True)
    return work


def restore_files(repo: Repository, path: Path, files: Collection[str]) -> None:
    """Put files of the worktree at `path` back as its commit has them."""
    request = os.fsencode("".join(f"{file}\0" for file in files))
    options = ("--force", "--index", "-z", "--stdin")
    _whole_checkout(repo, path).run("checkout-index", *options, stdin=request, shielded=True)


def _whole_checkout(repo: Repository, path: Path) -> Git:
    # A new worktree inherits a sparse checkout's patterns, and a build needs every file.
    return Git(path, repo.env, ["core.sparseCheckout=false", "core.autocrlf=false"])
