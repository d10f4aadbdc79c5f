"""The user's repository. Nothing here touches a checkout or moves a branch."""

import logging
import os
import re
from collections.abc import Callable, Collection
from functools import cached_property, lru_cache
from pathlib import Path
from typing import IO, NamedTuple, TypeVar

from syncer.cache import Cache
from syncer.errors import ExternalError, UsageError
from syncer.files import digest, write_atomically
from syncer.git.command import (
    OLDEST_GIT,
    FetchError,
    Git,
    fields,
    git_version,
    has_token,
    list_commits,
    parse_commits,
    read_commits,
    shallow_commits,
    token_environment,
)
from syncer.git.objects import Author, Commit, Entry, ObjectId
from syncer.git.scratch import ScratchRepository, merge_settings
from syncer.phrases import count

log = logging.getLogger(__name__)


FIRST_DEEPENING = 16

T = TypeVar("T")

_UNPACK_LIMIT = 100
# The walk that finds the base is also the one that lists the fork's own commits.
_parse_walk = lru_cache(1)(parse_commits)


class Checkout(NamedTuple):
    """One of the repository's worktrees, and the branch that it has checked out."""

    path: Path
    branch: str | None


class Repository:
    """The user's git repository."""

    def __init__(self, inside: Path, offline: bool = False) -> None:
        if not inside.is_dir():
            raise UsageError(f"{inside} is not a directory. Pass -C with a path inside the fork.")
        self.offline = offline
        self.signoff = False
        """Whether --signoff is given, or was when a pause began."""
        self.started_in = inside.resolve()
        self.env = {"GIT_ALLOW_PROTOCOL": "file"} if offline else {}
        found = Git(usable_directory(inside)).attempt(
            "rev-parse", "--path-format=absolute", "--show-toplevel", "--git-common-dir"
        )
        if found.status:
            raise UsageError(
                f"{inside} is not inside a git checkout. Run syncer in the fork, or pass -C DIR.\n"
                + found.stderr.strip()
            )
        self.root, self.common_dir = map(Path, fields(found.stdout.replace(b"\n", b"\0")))
        self.git = Git(self.root, self.env)
        if has_token() and not offline:
            self.env |= token_environment(self.settings)
            self.git = Git(self.root, self.env)

    def leave_worktree(self) -> None:
        """Work from the main checkout instead."""
        self.root = self.checkouts()[0].path
        vars(self).pop("settings", None)
        self.git = Git(self.root, self.env)

    @cached_property
    def settings(self) -> dict[str, str]:
        return dict(self.git.settings())

    def is_set(self, key: str) -> bool:
        return self.settings.get(key, "").lower() not in ("", "false", "no", "off", "0")

    @property
    def remotes(self) -> dict[str, str]:
        keys = (re.fullmatch(r"remote\.(.+)\.url", key) for key in self.settings)
        return {key[1]: self.settings[key[0]] for key in keys if key}

    @property
    def home_remote(self) -> str | None:
        """The remote that the fork was cloned from."""
        promisors = [name for name in self.remotes if self.is_set(f"remote.{name}.promisor")]
        return "origin" if "origin" in self.remotes else next(iter(promisors or self.remotes), None)

    @property
    def partial_filter(self) -> str | None:
        return self.settings.get(f"remote.{self.home_remote}.partialclonefilter")

    @property
    def merge_settings(self) -> list[str]:
        """What a cherry-pick here would obey."""
        return merge_settings(self.settings, self.root)

    def check_supported(self) -> None:
        if (version := git_version()) < OLDEST_GIT:
            found = ".".join(map(str, version))
            raise ExternalError(f"git {found} is too old. Install git 2.39 or later.")
        if self.settings.get("extensions.objectformat", "sha1") != "sha1":
            raise UsageError("This repository uses SHA-256, and syncer reads only SHA-1.")
        if "tree:" in (self.partial_filter or ""):
            raise UsageError(
                "This is a treeless clone, and syncer compares trees. "
                "Clone the fork with --filter=blob:none instead."
            )

    def expand_url(self, url: str) -> str:
        """A remote's URL, or `url` after the user's `insteadOf` rules."""
        if "/" in url and not any(
            key.startswith(("url.", f"remote.{url}.")) for key in self.settings
        ):
            return url
        return self.git.text("ls-remote", "--get-url", "--", url)

    def resolve(self, revision: str, kind: str = "commit") -> ObjectId | None:
        found = self.git.attempt(
            "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{{kind}}}"
        )
        name = found.stdout.decode().strip()
        return ObjectId(name) if not found.status and name.isalnum() else None

    def branch_tip(self, branch: str) -> ObjectId | None:
        return self.resolve(f"refs/heads/{branch}")

    def remote_tip(self, branch: str) -> ObjectId | None:
        """A branch of the remote that the fork was cloned from, as it was last fetched."""
        remote = self.home_remote
        return self.resolve(f"refs/remotes/{remote}/{branch}") if remote else None

    def resolve_all(self, names: Collection[str]) -> dict[str, ObjectId]:
        """The commits of whole SHAs or refs' names, for those that the repository has."""
        return self.git.commits_named(names)

    def has_branch(self, name: str) -> bool:
        """Whether a name is one of `branch_names`."""
        is_name = name != "HEAD" and not re.search(r"[~^:]|@\{", name)
        return is_name and bool(self.branch_tip(name) or self.remote_tip(name))

    def branch_names(self) -> set[str]:
        """The local branches, and those of the remote that the fork was cloned from."""
        places = ("refs/heads/", f"refs/remotes/{self.home_remote}/")
        refs = self.git.text("for-each-ref", "--format=%(refname)", *places).split()
        return {ref.removeprefix(places[0]).removeprefix(places[1]) for ref in refs} - {"HEAD"}

    def configure(self, key: str, value: str) -> None:
        self.git.run("config", "--local", "--", key, value, shielded=True)
        self.settings[key] = value

    def symbolic_ref(self, name: str) -> str | None:
        return self.git.optional("symbolic-ref", "--quiet", name)

    def is_ancestor(self, older: ObjectId, newer: ObjectId) -> bool:
        return self.git.optional("merge-base", "--is-ancestor", older, newer) is not None

    def merge_base(self, *commits: ObjectId) -> ObjectId | None:
        return self.git.optional_id("merge-base", "--octopus", *commits)

    def commits(self, *args: str) -> list[Commit]:
        return read_commits(self.git, *args)

    def cached_commits(self, cache: Cache, *args: str) -> list[Commit]:
        """The commits of a slow walk, from the cache. `args` must name commits by SHA alone."""
        question = f"commits {digest([args, sorted(self.boundary())])}"
        return list(_parse_walk(cache.recall(question, lambda: list_commits(self.git, *args))))

    def cached_ids(self, cache: Cache, *args: str) -> set[str]:
        """The ids that `git rev-list` gives, through the cache. No commit is parsed."""
        question = f"ids {digest([args, sorted(self.boundary())])}"
        return set(cache.recall(question, lambda: self.git.run("rev-list", *args)).decode().split())

    def commit_ids(self, *args: str) -> list[ObjectId]:
        return self.git.ids("rev-list", *args)

    def committers(self, span: str) -> set[str]:
        """The email addresses of those who committed a range."""
        emails = self.git.text("rev-list", "--no-commit-header", "--format=%ce", span)
        return set(emails.split("\n"))

    def directories(self, commit: ObjectId, path: str = "") -> list[str]:
        return fields(self.git.run("ls-tree", "-dz", "--name-only", f"{commit}:{path}"))

    def existing(self, commit: ObjectId, paths: Collection[str]) -> list[str]:
        """The given paths that exist in a commit."""
        options = ("-z", "--name-only", "--full-tree")
        return fields(self.git.run("ls-tree", *options, commit, "--", *paths)) if paths else []

    def files(self, commit: ObjectId, paths: Collection[str]) -> list[str]:
        """The files that a commit has at or below these paths."""
        options = ("-r", "-z", "--name-only", "--full-tree")
        return fields(self.git.run("ls-tree", *options, commit, "--", *paths)) if paths else []

    def changed_files(self, old: ObjectId, new: ObjectId, kinds: str) -> list[str]:
        """The paths that differ, in the ways that `kinds` lists as --diff-filter does."""
        options = ("-r", "-z", "--name-only", "--no-renames", f"--diff-filter={kinds}")
        return fields(self.git.run("diff-tree", *options, old, new))

    def entry(self, commit: ObjectId, path: str) -> Entry | None:
        return next(iter(self.entries(commit, "--", path).values()), None)

    def entries(self, commit: ObjectId, *args: str) -> dict[str, Entry]:
        """What `git ls-tree` lists of a commit with these arguments, by path."""
        rows = fields(self.git.run("ls-tree", "-z", "--full-tree", commit, *args))
        split = ((path, about.split()) for about, _, path in (row.partition("\t") for row in rows))
        return {path: Entry(mode.lstrip("0"), ObjectId(name)) for path, (mode, _, name) in split}

    def blob(self, name: ObjectId) -> bytes:
        return self.git.run("cat-file", "blob", name)

    def submodules(self, revision: str) -> dict[str, str]:
        """The URL of each submodule of a revision, by its path."""
        keys = dict(self.git.settings("--blob", f"{revision}:.gitmodules"))
        names = (key.removesuffix(".path") for key in keys if key.endswith(".path"))
        return {keys[f"{name}.path"]: keys.get(f"{name}.url", "") for name in names}

    def merged_tree(self, one: ObjectId, other: ObjectId) -> ObjectId | None:
        """What `git merge` would give. None if it conflicts."""
        return self.git.optional_id("merge-tree", "--write-tree", "--no-messages", one, other)

    def modified_files(self) -> list[str]:
        """Tracked files that differ from HEAD. The index is not refreshed on disk."""
        options = ("--porcelain=v2", "-z", "--untracked-files=no", "--no-renames")
        modified = []
        for row in fields(self.git.run("status", *options, env={"GIT_OPTIONAL_LOCKS": "0"})):
            if row.startswith("u "):
                modified.append(row.split(" ", 10)[-1])
            elif row.startswith("1 "):
                _, state, _, _, mode, now, _, blob, path = row.split(" ", 8)
                entry = Entry(mode, ObjectId(blob))
                if state != ".M" or not only_looks_edited(self.git, self.root, path, entry, now):
                    modified.append(path)
        return modified

    def tracked_files(self) -> list[str]:
        return fields(self.git.run("ls-files", "-z"))

    def identity(self) -> Author:
        """The user, and the time now."""
        found = self.git.attempt("var", "GIT_COMMITTER_IDENT")
        if found.status:
            raise UsageError(
                "git does not know who is committing. Set `git config user.name` and `user.email`."
            )
        name, _, rest = found.stdout.decode(errors="surrogateescape").strip().partition(" <")
        return Author(name, *rest.split("> ", 1))

    def checkouts(self) -> list[Checkout]:
        """Every worktree, the main one first."""
        found: list[Checkout] = []
        for row in fields(self.git.run("worktree", "list", "--porcelain", "-z")):
            key, _, value = row.partition(" ")
            if key == "worktree":
                found.append(Checkout(Path(value), None))
            elif key == "branch":
                found[-1] = Checkout(found[-1].path, value.removeprefix("refs/heads/"))
        return found

    def checkout_of(self, branch: str) -> Path | None:
        paths = (checkout.path for checkout in self.checkouts() if checkout.branch == branch)
        return next(filter(Path.is_dir, paths), None)

    def keep(self, ref: str, commit: ObjectId, reason: str) -> None:
        """Point `ref` at a commit, leaving its earlier values in a reflog."""
        self.git.run("update-ref", "--create-reflog", "-m", reason, ref, commit, shielded=True)

    def kept(self, ref: str) -> list[ObjectId]:
        """Every commit that `keep` has put under `ref`."""
        return self.commit_ids("--walk-reflogs", ref) if self.resolve(ref) else []

    def forget(self, ref: str) -> None:
        self.git.run("update-ref", "-d", ref, shielded=True)

    def copy_in(self, objects: Collection[ObjectId], scratch: ScratchRepository) -> None:
        """Take our own copy of objects, so that nothing here depends on the cache."""
        if objects:
            with scratch.pack(objects).open("rb") as pack:
                self.take_pack(pack, len(objects))

    def take_pack(self, pack: IO[bytes], size: int) -> None:
        """Add a pack's objects. A small pack is unpacked, as hundreds would slow git down."""
        how = ("unpack-objects", "-q") if size < _UNPACK_LIMIT else ("index-pack", "--stdin")
        self.git.run(*how, stdin=pack, shielded=True)

    def boundary(self) -> set[ObjectId]:
        """The commits at which a shallow clone's history is cut."""
        return shallow_commits(self.common_dir)

    def deepen(self, commits: int) -> bool:
        """Fetch more history into a shallow clone. False if there was none to get."""
        before = self.boundary()
        if before:
            log.info("The fork is a shallow clone: fetching %d more commits", commits)
            advice = "This clone is too shallow to show its base. Run `git fetch --unshallow`."
            self._fetch(self.git, sorted(before), advice, f"--deepen={commits}")
        return before != self.boundary()

    def searching_deeper(self, search: Callable[[], T | None]) -> T | None:
        """Repeat a search of history, deepening a shallow clone until it succeeds."""
        step = FIRST_DEEPENING
        while (found := search()) is None and self.deepen(step):
            step *= 2
        return found

    def fetch_history(self, url: str, commit: ObjectId) -> None:
        """Take a commit with all that it descends from. No ref is made."""
        git = Git(self.root, self.env, ["protocol.version=2"])
        git.fetch(url, [commit], "--no-auto-gc", problem="Could not fetch the new base.")

    def fetch_blobs(self, blobs: Collection[ObjectId]) -> None:
        if not self.partial_filter:
            raise ExternalError(
                f"The fork lacks the object {min(blobs)}. Check it with `git fsck`."
            )
        log.info("Fetching %s from the fork's remote", count(len(blobs), "file version"))
        git = Git(self.root, self.env, ["fetch.negotiationAlgorithm=noop"])
        advice = "This blobless clone lacks files that the merge needs."
        self._fetch(git, blobs, advice, "--filter=blob:none")

    def _fetch(self, git: Git, wanted: Collection[str], problem: str, *options: str) -> None:
        remote = self.home_remote
        if remote is None:
            raise FetchError(f"{problem} It has no remote to fetch from.")
        git.fetch(remote, wanted, "--no-auto-gc", *options, problem=f"{problem} The fetch failed.")


def only_looks_edited(git: Git, root: Path, path: str, entry: Entry, mode_now: str) -> bool:
    """Whether a file that git would stage differently is just what git made of `entry`.

    A blob that was committed with CRLF under a `text` attribute never equals what git would stage
    from its own checkout of it, so git reports it as modified for ever.
    """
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


CONFLICT_WORKTREES = Path("syncer/worktrees")
"""Where conflicts wait, below the git directory."""


def relink(common_dir: Path, worktree: Path) -> bool:
    """Tie a worktree to this repository's record of it. False if the repository has none.

    Two files tie them, and go stale when either is moved or copied. `git worktree repair` cannot be
    used: run in a copy, it takes over the original's worktrees.
    """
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
