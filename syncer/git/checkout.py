"""The whole checkouts that are kept between builds: the fork's, and that of a pinned commit.

git rewrites only the files that differ and leaves untracked ones, so builds stay incremental. The
caller keeps other runs of syncer away from these directories.
"""

from collections.abc import Collection
from pathlib import Path

from syncer.errors import RefusedError
from syncer.git.command import Git, fields, nul_ended, remove_stale_locks
from syncer.git.objects import ObjectId, short
from syncer.git.repository import Repository, relink
from syncer.git.worktree import DISCARDED, Worktree

_FETCHED = "refs/syncer/fetched/"
_LOCKS = ("index.lock", "HEAD.lock", "shallow.lock", f"{_FETCHED}*.lock")


def check_out(repo: Repository, path: Path, commit: ObjectId) -> ObjectId | None:
    """Make the tracked files at `path` those of `commit`. Returns a commit of any work replaced."""
    if path.is_dir() and any(path.iterdir()):
        is_ours = _note_of(path).exists() or path.is_relative_to(repo.common_dir)
        if not (is_ours and relink(repo.common_dir, path)):
            raise RefusedError(f"{path} holds other files. Move them, or change build.directory.")
    else:
        _note_of(path).write_text(commit)
        # The second --force overrides the lock that a killed `worktree add` leaves.
        options = ("--quiet", "--force", "--force", "--no-checkout", "--detach")
        repo.git.run("worktree", "add", *options, str(path), commit, shielded=True)
    return _replace_files(repo, path, commit)


def check_out_pinned(
    pinning: Repository, path: Path, commit: ObjectId, url: str
) -> ObjectId | None:
    """Make `path` a shallow repository with a pinned commit checked out, as `check_out` does.

    It shares nothing with the clone that holds unpushed picks, so a build may run any git in it.
    """
    if not (path / ".git/objects").is_dir():
        path.mkdir(parents=True, exist_ok=True)
        Git(path).run("init", "--quiet", "--template=", "--object-format=sha1", shielded=True)
    repo, ref = Repository(path, pinning.offline), _FETCHED + commit
    if not repo.resolve(ref):
        remove_stale_locks(repo.common_dir, *_LOCKS)
        git = Git(path, pinning.env, ["protocol.version=2"])
        problem = f"Could not fetch the pinned commit {short(commit)} from {url}."
        git.fetch(url, [f"+{commit}:{ref}"], "--depth=1", "--no-auto-gc", problem=problem)
    # It is a repository of its own, which lacks a user that only the fork's config names.
    for key in ("user.name", "user.email"):
        if key not in repo.settings and key in pinning.settings:
            repo.configure(key, pinning.settings[key])
    return _replace_files(repo, path, repo.resolve(ref) or commit)


def restore_files(repo: Repository, path: Path, files: Collection[str]) -> None:
    """Put files of the checkout at `path` back as its commit has them."""
    command = ("checkout-index", "--force", "--index", "-z", "--stdin")
    _whole_checkout(repo, path).run(*command, stdin=nul_ended(files), shielded=True)


def matching_lines(path: Path, pattern: str, globs: Collection[str]) -> list[tuple[str, str]]:
    """Each tracked file of a checkout that fits a glob, with each part that matches a pattern."""
    options = ("-I", "-z", "-o", "-E", "--no-line-number", "--no-column", "-e", pattern)
    found = Git(path).attempt("grep", *options, "--", *globs, env={"GIT_LITERAL_PATHSPECS": "0"})
    words = fields(found.stdout.replace(b"\n", b"\0"))
    return list(zip(words[::2], words[1::2], strict=False))


def _replace_files(repo: Repository, path: Path, commit: ObjectId) -> ObjectId | None:
    git, worktree, note = _whole_checkout(repo, path), Worktree(repo, path), _note_of(path)
    git_dir = Path(git.text("rev-parse", "--absolute-git-dir"))
    remove_stale_locks(git_dir, *_LOCKS)
    head, work = worktree.head, None
    if head:
        # With a damaged note, HEAD is kept in case it is a commit of the user's.
        is_ours = head == commit or (note.exists() and head.encode() in note.read_bytes())
        work = None if is_ours else head
        if (git_dir / "index").exists():
            in_the_way = worktree.in_the_way_of(commit).values()
            worktree.stage(file for files in in_the_way for file in files)
            if worktree.has_edits():
                work = worktree.snapshot("Edits in the build worktree")
    if work:
        repo.keep(DISCARDED, work, "syncer validate")
    note.write_text(f"{head} {commit}")
    git.run("checkout", "--quiet", "--force", "--detach", commit, shielded=True)
    return work


def _note_of(path: Path) -> Path:
    """The file that shows that a checkout is syncer's, and which commits syncer has put there."""
    return path.with_name(f"{path.name}.commits")


def _whole_checkout(repo: Repository, path: Path) -> Git:
    # A new worktree inherits a sparse checkout's patterns, and a build needs every file.
    return Git(path, repo.env, ["core.sparseCheckout=false", "core.autocrlf=false"])
