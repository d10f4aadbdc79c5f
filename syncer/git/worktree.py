"""A sparse linked worktree in which a person resolves a conflict."""

import os
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from syncer.git.command import Git, fields, lines
from syncer.git.objects import Entry, ObjectId
from syncer.git.repository import Repository

DISCARDED = "refs/syncer/discarded"

_NO_OBJECT = "0" * 40


class Worktree:
    """Paths are relative to its root. Commands that take a lock are shielded from a kill."""

    def __init__(self, repo: Repository, path: Path) -> None:
        self.path = path
        self._repo = repo
        # Files are shown and taken back byte for byte.
        self._git = Git(path, repo.env, ["core.autocrlf=false", "core.safecrlf=false"])

    @property
    def exists(self) -> bool:
        """False also when a kill came before its first checkout."""
        link = self.path / ".git"
        if not link.is_file():
            return False
        if not _linked_directory(link).exists():
            # The fork has been moved, and this worktree with it.
            self._repo.git.run("worktree", "repair", str(self.path), shielded=True)
        return (_linked_directory(link) / "index").exists()

    def create(self, head: ObjectId) -> None:
        self.remove()
        options = ("--quiet", "--no-checkout", "--detach")
        self._repo.git.run("worktree", "add", *options, str(self.path), head, shielded=True)
        # Cone mode takes whole directories, and LLVM's test directories hold hundreds of MB.
        self._run("sparse-checkout", "set", "--no-cone", "--no-sparse-index", "--stdin")
        self._run("config", "--worktree", "core.autocrlf", "false")

    def show(
        self,
        head: ObjectId,
        content: ObjectId,
        visible: Iterable[str],
        unmerged: Mapping[str, Mapping[int, Entry]],
    ) -> None:
        """Check out `content` over `head`, with the `unmerged` paths' stages in the index."""
        self._add_patterns(visible)
        self._run("update-ref", "--no-deref", "HEAD", head)
        self._run("read-tree", "--reset", "-u", content)
        rows = []
        for path, stages in unmerged.items():
            rows.append(f"0 {_NO_OBJECT} 0\t{path}\0")
            rows += [f"{e.mode} {e.id} {stage}\t{path}\0" for stage, e in stages.items()]
        self._run("update-index", "-z", "--index-info", stdin=os.fsencode("".join(rows)))

    def in_the_way_of(self, content: ObjectId) -> list[Path]:
        """The untracked files that checking out `content` would overwrite."""
        options = ("--cached", "--diff-filter=D", "--name-only", "-z")
        new = (self.path / path for path in fields(self._git.run("diff-index", *options, content)))
        return [path for path in new if path.is_file()]

    def widen(self, paths: Iterable[str]) -> None:
        self._add_patterns(paths)
        if self._is_sparse():
            self._run("sparse-checkout", "reapply")

    def rerere(self) -> None:
        """Replay or record resolutions. git does nothing unless the user has rerere on."""
        self._run("rerere")

    def forget_rerere(self) -> None:
        self._run("rerere", "clear")

    def unmerged(self) -> set[str]:
        return {row.partition("\t")[2] for row in fields(self._git.run("ls-files", "-uz"))}

    def unstaged(self) -> set[str]:
        return set(fields(self._git.run("diff", "--name-only", "-z", "--ignore-submodules")))

    def untracked(self, ignored_too: bool) -> list[str]:
        """A directory that holds nothing tracked is given whole, with a final slash."""
        scope = () if ignored_too else ("--exclude-standard",)
        options = ("-z", "--others", "--directory", "--no-empty-directory", *scope)
        return fields(self._git.run("ls-files", *options))

    def stage(self, paths: Iterable[str], env: Mapping[str, str] | None = None) -> None:
        request = os.fsencode("".join(f"{path}\0" for path in paths))
        if request:
            options = ("--add", "--remove", "--replace", "-z", "--stdin")
            self._git.run("update-index", *options, stdin=request, env=env, shielded=True)

    def write_tree(self) -> ObjectId:
        return ObjectId(self._git.text("write-tree", "--missing-ok", shielded=True))

    def snapshot(self, message: str) -> ObjectId:
        """A commit of the tracked files as they are on disk. The index stays as it is."""
        index = self._git_path("index")
        copy = {"GIT_INDEX_FILE": str(shutil.copy2(index, index.with_name("index-snapshot")))}
        changed = self.unstaged() | self.unmerged()
        # Where a directory stands, as for a submodule, the disk holds nothing to take.
        if directories := {path for path in changed if _is_directory(self.path / path)}:
            self._git.run("reset", "--quiet", "HEAD", "--", *directories, env=copy, shielded=True)
        self.stage(changed - directories, copy)
        tree = self._git.text("write-tree", "--missing-ok", env=copy, shielded=True)
        return ObjectId(self._git.text("commit-tree", "-p", "HEAD", "-m", message, tree))

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        # This fails when git never knew the worktree, which is as good.
        args = ("worktree", "remove", "--force", "--force", str(self.path))
        self._repo.git.attempt(*args, shielded=True)

    def _add_patterns(self, paths: Iterable[str]) -> None:
        # `sparse-checkout add` would rewrite the whole index for each call.
        literal = ("/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", p).replace("\n", "?") for p in paths)
        with self._git_path("info/sparse-checkout").open("ab") as patterns:
            patterns.write(lines(literal))

    def _is_sparse(self) -> bool:
        return self._git.optional("config", "--type=bool", "core.sparseCheckout") == "true"

    def _git_path(self, name: str) -> Path:
        return Path(self._git.text("rev-parse", "--path-format=absolute", "--git-path", name))

    def _run(self, *args: str, stdin: bytes = b"") -> None:
        self._git.run(*args, stdin=stdin, shielded=True)


def _linked_directory(link: Path) -> Path:
    return link.parent / os.fsdecode(link.read_bytes()).removeprefix("gitdir: ").rstrip("\n")


def _is_directory(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
