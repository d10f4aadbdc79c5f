"""A scratch repository that sees the objects of the fork and of the caches.

Trial merges write only here. It has no remote, so git never fetches a missing object one at a
time, or from the wrong side: `need` fetches them in a batch from the repository that has them.
"""

import os
import re
import shlex
import shutil
import threading
import zlib
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import TypeVar

from syncer.cache import Cache
from syncer.errors import ExternalError, RefusedError
from syncer.files import expand_home, keep_newest
from syncer.git.command import (
    END_OF_RECORD,
    Git,
    GitError,
    for_each_core,
    git_version,
    lines,
    list_commits,
    parse_commits,
    read_commits,
)
from syncer.git.objects import (
    EMPTY_TREE,
    SUBMODULE_MODE,
    TREE_MODE,
    Commit,
    Entry,
    FileChange,
    ObjectId,
    Patch,
    Source,
    blobs_of,
    object_header,
    object_id,
)

Listing = dict[bytes, bytes]
"""One directory: each name's row of the tree object, in git's order."""

_TREE_ROW = re.compile(rb"([0-7]+ ([^\0]+)\0.{20})", re.DOTALL)
# This may find more than a tree's directories, among the bytes of ids, but never fewer.
_SUBTREE_ID = re.compile(rb"40000 (?=[^\0]+\0(.{20}))", re.DOTALL)
_DIFF_RECORD = re.compile(r":(.{6}) (.{6}) (.{40}) (.{40}) .\0([^\0]+)\0")
_DIFF_OF_A_PAIR = re.compile(rb"\w{40} \w{40}\n((?::[^\0]+\0[^\0]+\0)*)")
_EDITED_DIRECTORY = re.compile(rb":040000 040000 \w{40} \w{40} M\0[^\0]+\0")
_UNSAFE_PATH = re.compile(r"(^|/)(\.\.?|\.git)(/|$)", re.IGNORECASE)
_CACHED_LISTINGS = 1024
_SMALL_TREE = 8192
_KEPT_PACKS = 50
# Up to this many questions are quicker through the long-lived process than through a new one.
_FEW = 50


T = TypeVar("T")
R = TypeVar("R")


class _PostponedError(Exception):
    """Work needs blobs that the next batch will bring."""


class ScratchRepository:
    """A temporary repository that borrows others' objects, and holds those that merges make."""

    def __init__(
        self,
        directory: Path,
        lenders: Iterable[Path],
        settings: Iterable[str],
        cache: Cache | None = None,
    ) -> None:
        self.cache = cache or Cache()
        self.work_tree = directory
        self.git_dir = directory / ".git"
        # Made by hand, so that no template or default format of the user's applies.
        for name in ("objects/info", "refs/heads", "info"):
            (self.git_dir / name).mkdir(parents=True)
        (self.git_dir / "HEAD").write_text("ref: refs/heads/none\n")
        self._commits: dict[ObjectId, Commit] = {}
        self._lenders = list(lenders)
        self._write_alternates()
        self.settings = list(settings)
        # What a merge writes here is deleted within seconds, so compressing it is wasted.
        self._git = Git(directory, settings=[*self.settings, "core.looseCompression=0"])
        self._listings: OrderedDict[ObjectId, Listing] = OrderedDict()
        self._present: set[ObjectId] = set()
        self._unwritten: dict[ObjectId, tuple[str, bytes]] = {}
        self._writing = threading.Lock()
        self._loose_directory = lru_cache(256)(self._make_loose_directory)
        self.merges_directory: Path | None = None
        self.merged_files: dict[ObjectId, str] = {}
        """The blobs of the merges that are new to the cache, with their paths."""
        self._packer = ThreadPoolExecutor(1)
        self._batch: dict[Source, set[ObjectId]] | None = None

    def close(self) -> None:
        self._git.close()
        self.save_merged_files()
        self.cache.close()
        self._packer.shutdown()
        if self.merges_directory:
            # A merge whose file has gone with an old pack is simply made again.
            keep_newest(self.merges_directory.glob("pack/*.idx"), _KEPT_PACKS)
            for file in self.merges_directory.glob("pack/pack-*"):
                if not file.with_suffix(".idx").exists():
                    file.unlink(missing_ok=True)

    def borrow(self, objects: Path) -> None:
        """Read one more lender's objects from now on."""
        if objects not in self._lenders:
            self._lenders.append(objects)
            self._write_alternates()
            # The long-lived processes of an older git do not read that file again.
            self._git.close()

    def _write_alternates(self) -> None:
        (self.git_dir / "objects/info/alternates").write_bytes(lines(map(str, self._lenders)))

    def missing(self, names: Iterable[ObjectId]) -> list[ObjectId]:
        unknown = sorted(set(names) - self._present)
        if len(unknown) > _FEW:
            command = ("cat-file", "--batch-check=%(objectname)", "--buffer")
            found = self._git.text(*command, stdin=lines(unknown))
            self._present.update(map(ObjectId, found.split("\n")))
        else:
            self._present.update(name for name in unknown if self._git.object_id(name))
        return [name for name in unknown if name not in self._present]

    def content(self, entry: Entry | None) -> bytes:
        """The bytes of a file whose blob is here. Empty for a submodule, or for no file."""
        return b"".join(map(self.read, blobs_of([entry])))

    def need(self, blobs: Iterable[ObjectId], source: Source) -> list[ObjectId]:
        """Fetch the given blobs if no lender has them, and return the ones that were missing."""
        if missing := self.missing(blobs):
            if self._batch is not None:
                self._batch[source].update(missing)
                raise _PostponedError
            source.fetch_blobs(missing)
        return missing

    def fetching_together(self, items: Iterable[T], work: Callable[[T], R]) -> dict[T, R]:
        """Do some work for each item, with one fetch for all the items that lack blobs.

        Work that lacks a blob is broken off, and begun again after the fetch.
        """
        waiting, fetched, results = list(items), set[ObjectId](), dict[T, R]()
        while waiting and self._batch is None:
            self._batch = batch = defaultdict[Source, set[ObjectId]](set)
            try:
                for item in waiting:
                    with suppress(_PostponedError):
                        results[item] = work(item)
            finally:
                self._batch = None
            waiting = [item for item in waiting if item not in results]
            wanted = set[ObjectId]().union(*batch.values())
            if wanted <= fetched:
                break
            fetched |= wanted
            for source, blobs in batch.items():
                self.need(blobs, source)
        return results | {item: work(item) for item in waiting}

    def read(self, name: ObjectId) -> bytes:
        found = self._unwritten.get(name) or self._git.object(name)
        if found is None:
            raise _missing(name)
        return found[1]

    def write(self, kind: str, data: bytes) -> ObjectId:
        """Add an object. Most trees are only compared, so a small one waits until git needs it."""
        name = object_id(kind, data)
        if name not in self._present:
            self._present.add(name)
            self._unwritten[name] = kind, data
            if kind != "tree" or len(data) > _SMALL_TREE:
                self.git_reading(name)
        return name

    @property
    def git(self) -> Git:
        """git in this repository, which sees every object that has been written."""
        return self.git_reading(*self._unwritten)

    def git_reading(self, *roots: ObjectId) -> Git:
        """git in this repository, for a command that reads only what these objects lead to."""
        waiting = list(roots)
        with self._writing:
            while waiting:
                if not (found := self._unwritten.pop(name := waiting.pop(), None)):
                    continue
                kind, data = found
                if kind == "tree":
                    waiting += (ObjectId(raw.hex()) for raw in _SUBTREE_ID.findall(data))
                elif kind == "commit":
                    waiting.append(ObjectId(data[5:45].decode()))
                # GitPython's writer takes twice as long, and a bump writes thousands of trees.
                path = self._loose_directory(name[:2]) / name[2:]
                with suppress(FileExistsError), path.open("xb") as file:  # git may have written it
                    file.write(zlib.compress(object_header(kind, data) + data, level=0))
        return self._git

    def _make_loose_directory(self, name: str) -> Path:
        (directory := self.git_dir / "objects" / name).mkdir(exist_ok=True)
        return directory

    def with_branches(self, view: int, tips: Iterable[tuple[str, ObjectId]]) -> dict[str, str]:
        """The environment in which git sees these branches. Each `view` has branches of its own."""
        directory = self.git_dir / f"view-{view}"
        if not directory.exists():
            (directory / "refs/heads").mkdir(parents=True)
            shutil.copy(self.git_dir / "HEAD", directory)
            for name in ("objects", "info"):
                (directory / name).symlink_to(self.git_dir / name)
        for name, commit in tips:
            ref = directory / "refs/heads" / name
            ref.unlink(missing_ok=True)  # some file systems flush a file that is overwritten
            ref.write_text(f"{commit}\n")
        return {"GIT_DIR": str(directory)}

    def keep_merges_in(self, directory: Path) -> None:
        """Cache merges from now on. The files that they make go to this object directory."""
        (directory / "pack").mkdir(parents=True, exist_ok=True)
        self.borrow(directory)
        listing = ("cat-file", "--batch-all-objects", "--batch-check=%(objectname)", "--buffer")
        self._present.update(self._git.ids(*listing, env={"GIT_OBJECT_DIRECTORY": str(directory)}))
        self.merges_directory = directory

    def save_merged_files(self, at_least: int = 1) -> None:
        """Pack the `merged_files` in the background, once there are `at_least` of them."""
        if self.merges_directory and len(self.merged_files) >= at_least:
            request = lines(f"{blob} {path!a}" for blob, path in self.merged_files.items())
            packing = ("pack-objects", "-q", "--local", "--window=2", "--compression=1")
            stem, self.merged_files = f"{self.merges_directory}/pack/pack", {}
            self._packer.submit(self._git.attempt, *packing, stem, stdin=request)

    def commits(self, ids: Collection[ObjectId]) -> dict[ObjectId, Commit]:
        """Commits with their true parents, also where a shallow cache hides them."""
        found = read_commits(self._git, "--no-walk=unsorted", revisions=ids) if ids else []
        return {commit.id: commit for commit in found}

    def remembered_commits(self, ids: Collection[ObjectId]) -> dict[ObjectId, Commit]:
        """Read commits through the cache, which spares a process the next time."""

        def work_out(unknown: Sequence[ObjectId]) -> list[bytes]:
            listed = list_commits(self._git, "--no-walk=unsorted", revisions=unknown)
            return [record + END_OF_RECORD for record in listed.split(END_OF_RECORD)[:-1]]

        if self.missing(ids):
            return self.commits(ids)
        records = self.cache.recall_all({commit: f"commit {commit}" for commit in ids}, work_out)
        return dict(zip(records, parse_commits(b"".join(records.values())), strict=True))

    def commit(self, commit: ObjectId) -> Commit:
        """One commit. An annotated tag's id stands for the commit that it tags."""
        if commit not in self._commits:
            [self._commits[commit]] = self.commits([commit]).values()
        return self._commits[commit]

    def tree_of(self, commit: ObjectId, path: str = "") -> ObjectId:
        """The directory `path` in a commit or tree, which is empty if there is none."""
        root = self.git_reading(commit).object_id(f"{commit}^{{tree}}")
        if root is None:
            raise _missing(commit)
        return ObjectId((self._git.object_id(f"{root}:{path}/") or EMPTY_TREE) if path else root)

    def trees_of(self, commits: Collection[ObjectId]) -> dict[ObjectId, ObjectId]:
        if len(commits) > _FEW:
            return {name: commit.tree for name, commit in self.remembered_commits(commits).items()}
        return {commit: self.tree_of(commit) for commit in commits}

    def listing(self, tree: ObjectId) -> Listing:
        """A directory's entries. The result is shared, so copy it before a change."""
        if tree not in self._listings:
            self._listings[tree] = {name: row for row, name in _TREE_ROW.findall(self.read(tree))}
            if len(self._listings) > _CACHED_LISTINGS:
                self._listings.popitem(last=False)
        self._listings.move_to_end(tree)
        return self._listings[tree]

    def blobs_under(self, tree: ObjectId) -> set[ObjectId]:
        entries = list(map(entry_of, self.listing(tree).values()))
        return blobs_of(entries).union(*(self.blobs_under(e.id) for e in entries if e.is_tree))

    def diff(self, before: ObjectId, after: ObjectId, source: Source) -> Patch:
        """Compare two trees. No blob is read."""
        [output] = self._compare([(before, after)]) if before != after else [b""]
        return _patch(before, after, output, source)

    def diffs(self, pairs: Sequence[tuple[ObjectId, ObjectId]], source: Source) -> list[Patch]:
        """Compare many pairs of trees, on every core for those that are not in the cache."""

        def compare(unknown: Sequence[tuple[ObjectId, ObjectId]]) -> Iterable[bytes]:
            with ThreadPoolExecutor() as pool:
                return chain.from_iterable(pool.map(self._compare, for_each_core(unknown)))

        questions = {pair: f"diff {pair[0]} {pair[1]}" for pair in pairs}
        outputs = self.cache.recall_all(questions, compare)
        return [_patch(*pair, outputs[pair], source) for pair in pairs]

    def _compare(self, pairs: Sequence[tuple[ObjectId, ObjectId]]) -> list[bytes]:
        """What `git diff-tree` prints for each pair of trees."""
        request = lines(f"{before} {after}" for before, after in pairs)
        options = ("-r", "-t", "-z", "--raw", "--no-renames", "--ignore-submodules=none")
        git = self.git_reading(*chain(*pairs))
        compared = git.attempt("diff-tree", "--stdin", *options, stdin=request)
        # It exits with 0 after a tree that it cannot find.
        if compared.status or "error: " in compared.stderr:
            raise GitError("diff-tree", compared.stderr)
        outputs: list[bytes] = _DIFF_OF_A_PAIR.findall(compared.stdout)
        if len(outputs) != len(pairs):
            raise ExternalError("git could not read a tree. Check the fork with `git fsck`.")
        return [_EDITED_DIRECTORY.sub(b"", output) for output in outputs]

    def added_objects(self, before: ObjectId, after: ObjectId) -> list[Entry]:
        """The trees and blobs of `after` that `before` does not have in the same place."""
        rows = self.git.text("diff-tree", "-r", "-t", "-z", "--raw", "--no-renames", before, after)
        found = (_entry(mode, new) for _, mode, _, new, _ in _DIFF_RECORD.findall(rows))
        return [Entry(TREE_MODE, after), *(e for e in found if e and e.mode != SUBMODULE_MODE)]

    def pack(self, objects: Collection[ObjectId]) -> Path:
        """Write a pack of exactly these objects, and return its path."""
        stem = self.git_dir / "export"
        options = ("--window=0", "--compression=1", "-q")
        name = self.git.text("pack-objects", *options, str(stem), stdin=lines(objects))
        return stem.with_name(f"export-{name}.pack")


@lru_cache(1 << 14)
def entry_of(row: bytes) -> Entry:
    """The entry in one row of a tree object."""
    return Entry(row[: row.index(b" ")].decode().lstrip("0"), ObjectId(row[-20:].hex()))


def _missing(name: ObjectId) -> ExternalError:
    return ExternalError(
        f"The git object {name} is missing. If the cache was deleted just now, run the "
        "command again. Otherwise check the fork with `git fsck`."
    )


# Of two commits that edit a file, the second starts from the entry that the first made.
@lru_cache(1 << 14)
def _entry(mode: str, name: ObjectId) -> Entry | None:
    return Entry(mode.lstrip("0"), name) if int(mode) else None


def _patch(before: ObjectId, after: ObjectId, output: bytes, source: Source) -> Patch:
    changes, new_directories, gone_directories = [], set(), set()
    for old_mode, new_mode, old, new, path in _DIFF_RECORD.findall(os.fsdecode(output)):
        if ("/." in path or path[0] == ".") and _UNSAFE_PATH.search(path):
            raise RefusedError(f"A commit touches the path {path}, which git cannot check out.")
        if "040000" not in (old_mode, new_mode):
            changes.append(FileChange(path, _entry(old_mode, old), _entry(new_mode, new)))
        elif not int(old_mode):
            new_directories.add(path)
        elif not int(new_mode):
            gone_directories.add(path)
    directories = frozenset(new_directories), frozenset(gone_directories)
    return Patch(lambda: (before, after), tuple(changes), *directories, source)


_AS_THEY_ARE = ("merge.", "diff.renames", "diff.renamelimit")
_FOR_RENORMALIZING = ("filter.", "core.autocrlf", "core.eol")
_ALGORITHM = "diff.algorithm"
_FIRST_TO_OBEY_ALGORITHM = (2, 47)

_QUOTED_OR_PLACEHOLDER = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|%.""", re.DOTALL)
# How to expand the variable inside each kind of quotes.
_SCRATCH = {"'": "'\"$syncer_scratch\"'", '"': "${syncer_scratch}", "%": '"$syncer_scratch"'}


def merge_settings(settings: Mapping[str, str], checkout: Path) -> list[str]:
    """What a cherry-pick in `checkout` would obey, in a form that works from another directory."""
    kept = _AS_THEY_ARE + (_FOR_RENORMALIZING if "merge.renormalize" in settings else ())
    found = []
    for key, value in settings.items():
        if key.startswith("merge.") and key.endswith(".driver"):
            found.append(f"{key}={_run_in(checkout, value)}")
        elif key == "core.attributesfile" and value:
            found.append(f"{key}={value if value.startswith('~') else checkout / value}")
        elif key.startswith(kept) or (
            key == _ALGORITHM and git_version() >= _FIRST_TO_OBEY_ALGORITHM
        ):
            found.append(f"{key}={value}")
    return found


def user_attributes(settings: Iterable[str]) -> Path:
    """The user's own attributes file, which git reads in every repository."""
    named = dict(setting.split("=", 1) for setting in settings).get("core.attributesfile")
    usual = f"{os.environ.get('XDG_CONFIG_HOME') or '~/.config'}/git/attributes"
    return Path(expand_home(named or usual))


def merge_tree_options(settings: Iterable[str]) -> list[str]:
    """The options for those of `merge_settings` that `merge-tree`, being plumbing, ignores."""
    pairs = (setting.partition("=") for setting in settings)
    return [f"-Xdiff-algorithm={value}" for key, _, value in pairs if key == _ALGORITHM]


def _run_in(checkout: Path, driver: str) -> str:
    """A merge driver that runs in the checkout, on the three files that git made in the scratch."""

    def with_whole_paths(part: re.Match[str]) -> str:
        scratch = _SCRATCH.get(part[0][0])
        return re.sub(
            r"%.", lambda p: f"{scratch}/{p[0]}" if scratch and p[0][1] in "OAB" else p[0], part[0]
        )

    directory = shlex.quote(str(checkout)).replace("%", "%%")
    return (
        f"syncer_scratch=$PWD; cd {directory} || exit; "
        "unset GIT_DIR GIT_WORK_TREE GIT_CONFIG_PARAMETERS GIT_LITERAL_PATHSPECS; "
        + _QUOTED_OR_PLACEHOLDER.sub(with_whole_paths, driver)
    )
