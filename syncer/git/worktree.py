"""A sparse linked worktree in which a person resolves a conflict."""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from syncer.git.command import Git, fields, lines, nul_ended
from syncer.git.objects import Entry, FileChange, ObjectId, directories_of
from syncer.git.repository import Repository, make_link_relative, only_looks_edited, relink

DISCARDED = "refs/syncer/discarded"

_NO_OBJECT = "0" * 40


class ReflogEntry(NamedTuple):
    """One move of a worktree's HEAD."""

    commit: ObjectId
    action: str
    """git's words, such as `commit: My subject` or `checkout: moving from A to B`."""


class Worktree:
    """Paths are relative to its root. Commands that take a lock are shielded from a kill."""

    def __init__(self, repo: Repository, path: Path) -> None:
        self.path = path
        self._repo = repo
        # Files are shown byte for byte, and taken back as `git add` would take them.
        self._autocrlf = "input" if repo.is_set("core.autocrlf") else "false"
        settings = [f"core.autocrlf={self._autocrlf}", "core.safecrlf=false"]
        self._git = Git(path, repo.env, [*settings, "diff.autoRefreshIndex=true"])

    @property
    def exists(self) -> bool:
        """False also when a kill came before its first checkout."""
        return relink(self._repo.common_dir, self.path) and self._git_path("index").exists()

    @property
    def is_forgotten(self) -> bool:
        """Whether its files are there, but the repository has no record of it."""
        return (self.path / ".git").is_file() and not relink(self._repo.common_dir, self.path)

    @property
    def head(self) -> ObjectId | None:
        return self._git.optional_id("rev-parse", "--verify", "--quiet", "HEAD")

    def create(self, head: ObjectId) -> None:
        self.remove()
        # The lock keeps `git worktree prune` from dropping its index once the fork has moved.
        options = ("--quiet", "--no-checkout", "--detach", "--lock", "--reason=syncer is paused")
        Git(self._repo.root, self._repo.env, ["core.logAllRefUpdates=true"]).run(
            "worktree", "add", *options, str(self.path), head, shielded=True
        )
        make_link_relative(self.path)
        # Cone mode takes whole directories, and LLVM's test directories hold hundreds of MB.
        self._run("sparse-checkout", "set", "--no-cone", "--no-sparse-index", "--stdin")
        if self._autocrlf != "false":
            self._run("config", "--worktree", "core.autocrlf", self._autocrlf)

    def unlock(self) -> None:
        # This fails when it is not locked, which is as good.
        self._repo.git.attempt("worktree", "unlock", str(self.path), shielded=True)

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
        self._run("reflog", "expire", "--expire=all", "HEAD")
        self._run("read-tree", "--reset", "-u", content)
        rows = []
        for path, stages in unmerged.items():
            rows.append(f"0 {_NO_OBJECT} 0\t{path}")
            rows += [f"{e.mode} {e.id} {stage}\t{path}" for stage, e in stages.items()]
        self._run("update-index", "-z", "--index-info", stdin=nul_ended(rows))

    def propose(self, content: ObjectId, paths: Iterable[str], marked: ObjectId) -> None:
        """Write these files as `content` has them, and leave them unmerged in the index.

        As after git's own merges, `git diff AUTO_MERGE` then compares them with the tree `marked`.
        """
        self._run("update-ref", "AUTO_MERGE", marked)
        for path in paths:
            text = self._git.run("cat-file", "--filters", f"{content}:{path}")
            (self.path / path).write_bytes(text)

    def reflog(self) -> list[ReflogEntry]:
        """Where HEAD has been since `show`, newest first."""
        if not self.head:
            return []
        options = ("--walk-reflogs", "--no-show-signature", "--format=%H %gs", "-z")
        rows = (row.partition(" ") for row in fields(self._git.run("log", *options, "HEAD", "--")))
        return [ReflogEntry(ObjectId(commit), action) for commit, _, action in rows]

    def keep_commits(self, reason: str) -> list[ObjectId]:
        """Put under DISCARDED each commit that only this worktree knows of, and return those."""
        visited = [entry.commit for entry in reversed(self.reflog())]
        visited += filter(None, [self.head])
        if not visited:
            return []
        refs = ("--branches", "--remotes", "--tags", "--glob=refs/syncer")
        alone = self._repo.commits(*visited, "--not", *refs, *self._repo.kept(DISCARDED))
        tips = {commit.id for commit in alone} - {p for commit in alone for p in commit.parents}
        kept = [commit for commit in dict.fromkeys(visited) if commit in tips]
        for commit in kept:
            self._repo.keep(DISCARDED, commit, reason)
        return kept

    def in_the_way_of(self, content: ObjectId) -> dict[str, list[str]]:
        """The paths that checking out `content` would replace, with the untracked files at each."""
        options = ("--cached", "--diff-filter=D", "--name-only", "-z")
        new = fields(self._git.run("diff-index", *options, content))
        above = {directory for path in new for directory in directories_of(path)}
        needed = [*new, *(path for path in above if not _is_directory(self.path / path))]
        if not (taken := {path for path in needed if os.path.lexists(self.path / path)}):
            return {}
        found = defaultdict(list)
        for file in fields(self._git.run("ls-files", "-z", "--others")):
            for path in taken.intersection((file, *directories_of(file))):
                found[path].append(file)
        return found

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
        """The files that have been edited since they were staged."""
        options = ("--raw", "-z", "--no-abbrev", "--no-renames", "--no-relative", "--base")
        rows = fields(self._git.run("diff", *options, "--ignore-submodules"))
        edited = set()
        for details, path in zip(rows[::2], rows[1::2], strict=True):
            mode, mode_now, blob, _, _ = details.removeprefix(":").split()
            entry = Entry(mode, ObjectId(blob))
            if not only_looks_edited(self._git, self.path, path, entry, mode_now):
                edited.add(path)
        return edited

    def has_edits(self) -> bool:
        """Whether the index or a tracked file differs from HEAD."""
        is_staged = self._git.optional("diff-index", "--cached", "--quiet", "HEAD", "--") is None
        return is_staged or bool(self.unstaged())

    def unstage_line_ends(self, staged: Iterable[FileChange]) -> bool:
        """Undo what `git add -u` makes of files that only look edited. False if there are none."""
        rows = [
            f"{old.mode} {old.id} 0\t{path}"
            for path, old, new in staged
            if old and new and only_looks_edited(self._git, self.path, path, old, new.mode)
        ]
        if rows:
            self._run("update-index", "-z", "--index-info", stdin=nul_ended(rows))
        return bool(rows)

    def untracked(self, ignored_too: bool) -> list[str]:
        """A directory that holds nothing tracked is given whole, with a final slash."""
        scope = () if ignored_too else ("--exclude-standard",)
        options = ("-z", "--others", "--directory", "--no-empty-directory", *scope)
        return fields(self._git.run("ls-files", *options))

    def stage(self, paths: Iterable[str], env: Mapping[str, str] | None = None) -> None:
        if request := nul_ended(paths):
            options = ("--add", "--remove", "--replace", "-z", "--stdin")
            self._git.run("update-index", *options, stdin=request, env=env, shielded=True)

    def write_tree(self) -> ObjectId:
        return ObjectId(self._git.text("write-tree", "--missing-ok", shielded=True))

    def snapshot(self, message: str) -> ObjectId:
        """A commit of the tracked files as they are on disk. The index stays as it is.

        As in a stash, a second parent holds the index, if a staged file was edited again.
        """
        index = self._git_path("index")
        copy = {"GIT_INDEX_FILE": str(shutil.copy2(index, index.with_name("index-snapshot")))}
        unmerged = self.unmerged()
        unstaged = self.unstaged() - unmerged
        tree, parents = self._tree_with(unmerged, copy), ["-p", "HEAD"]
        options = ("--cached", "--name-only", "-z", "HEAD", "--")
        if unstaged.intersection(fields(self._git.run("diff-index", *options))):
            parents += ["-p", self._git.text("commit-tree", "-p", "HEAD", "-m", "The index", tree)]
        tree = self._tree_with(unstaged, copy) if unstaged else tree
        return ObjectId(self._git.text("commit-tree", *parents, "-m", message, tree))

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        # This fails when git never knew the worktree, which is as good.
        args = ("worktree", "remove", "--force", "--force", str(self.path))
        self._repo.git.attempt(*args, shielded=True)

    def _tree_with(self, paths: set[str], index: Mapping[str, str]) -> str:
        """Stage files in another index, and write its tree."""
        # Where a directory stands, as for a submodule, the disk holds nothing to take.
        if directories := {path for path in paths if _is_directory(self.path / path)}:
            self._git.run("reset", "--quiet", "HEAD", "--", *directories, env=index, shielded=True)
        self.stage(paths - directories, index)
        return self._git.text("write-tree", "--missing-ok", env=index, shielded=True)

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


def _is_directory(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
