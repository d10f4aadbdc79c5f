"""A whole linked worktree that is kept between builds."""

from pathlib import Path

from syncer.errors import RefusedError
from syncer.git.command import Git
from syncer.git.objects import ObjectId
from syncer.git.repository import Repository
from syncer.git.worktree import Worktree


def check_out(repo: Repository, path: Path, commit: ObjectId) -> ObjectId | None:
    """Make the tracked files at `path` those of `commit`, and return a commit of any edits lost.

    git rewrites only the files that differ, and leaves untracked ones: builds stay incremental.
    """
    if (path / ".git").is_file():
        _check_owner(repo, path)
    elif path.is_dir() and any(path.iterdir()):
        raise RefusedError(f"{path} holds other files. Move them, or change build.directory.")
    else:
        options = ("--quiet", "--force", "--no-checkout", "--detach")
        repo.git.run("worktree", "add", *options, str(path), commit, shielded=True)
    # A new worktree inherits a sparse checkout's patterns, and a build needs every file.
    git = Git(path, repo.env, ["core.sparseCheckout=false", "core.autocrlf=false"])
    worktree, edits = Worktree(repo, path), None
    if worktree.exists and git.run("status", "--porcelain", "--untracked-files=no"):
        edits = worktree.snapshot("Edits in the build worktree")
    git.run("checkout", "--quiet", "--force", "--detach", commit, shielded=True)
    return edits


def _check_owner(repo: Repository, path: Path) -> None:
    def owner() -> Path | None:
        found = Git(path).attempt("rev-parse", "--path-format=absolute", "--git-common-dir")
        return None if found.status else Path(found.stdout.decode().rstrip("\n"))

    if owner() is None:  # the fork has been moved
        repo.git.attempt("worktree", "repair", str(path), shielded=True)
    if owner() != repo.common_dir:
        raise RefusedError(
            f"{path} is the worktree of another clone. Delete it, or change build.directory."
        )
