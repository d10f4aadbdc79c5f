"""A cache of one remote's history: shallow, and blobless where the server allows."""

import hashlib
import logging
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from syncer.cache import Cache
from syncer.credentials import without_credentials
from syncer.errors import ExternalError
from syncer.files import digest, exclusive, write_atomically
from syncer.git.command import (
    FetchError,
    Git,
    GitError,
    fields,
    lines,
    list_summaries,
    parse_summaries,
    read_commits,
    remove_stale_locks,
    shallow_commits,
)
from syncer.git.objects import Commit, ObjectId, Summary
from syncer.phrases import count
from syncer.progress import stage

log = logging.getLogger(__name__)


_SIGN_OF_DAMAGE = re.compile(
    r"corrupt|bad (object|tree|shallow|config)|inflate|packfile|unpack|cannot lock|broken|"
    r"not a git repository|could not (read|parse) [0-9a-f]|unable to read|necessary objects",
    re.IGNORECASE,
)


class Mirror:
    """A bare repository in the cache. It starts afresh when it is found to be damaged."""

    def __init__(
        self,
        parent: Path,
        url: str,
        offline: bool,
        cache: Cache | None = None,
        omits: str = "blob:none",
    ) -> None:
        """Derived answers go to `cache`, or else to a new one that lies in this mirror."""
        self._url, self._omits = url, omits
        self.name = without_credentials(url)
        self.can_fetch = is_local(url) or not offline
        label = re.sub(r"[^\w.-]+", "-", self.name)[-40:].strip("-.")
        unique = hashlib.sha256(self.name.encode(errors="surrogateescape")).hexdigest()[:12]
        self.path = parent / f"{label}-{unique}"
        self.cache = cache or Cache(self.path)
        self._mutex = self.path.with_name(self.path.name + ".mutex")
        self._in_flux = self.path / "fetch-in-progress"
        self._inventory = self.path / "inventory"
        self._on_mainline: set[tuple[str, str]] = set()
        # One of git's messages is recognised, so they must not be translated.
        place = {"GIT_DIR": str(self.path), "LANGUAGE": "C"}
        self._git = Git(parent, place)
        # The remote is known only to fetches, so that no other command can fetch lazily.
        settings = [
            f"remote.origin.url={url}",
            "remote.origin.promisor=true",
            f"remote.origin.partialCloneFilter={omits}",
            "protocol.version=2",
            "gc.autoDetach=false",
            "maintenance.autoDetach=false",
            "fetch.writeCommitGraph=false",
        ]
        if is_local(url):
            settings.append("remote.origin.uploadpack=git -c uploadpack.allowFilter upload-pack")
        self._fetcher = Git(parent, place, settings)
        self._blob_fetcher = Git(parent, place, [*settings, "fetch.negotiationAlgorithm=noop"])
        with exclusive(self._mutex, "the cache"):
            if self._in_flux.exists() or not (self.path / "HEAD").exists():
                self._start_afresh()
            elif not self._is_as_left() and self._clear_damage():
                log.warning("The cache of %s was damaged, so it is being rebuilt.", self.name)

    def check(self) -> None:
        """Look thoroughly for damage, as the cause of a failure. If there is any, start afresh."""
        with exclusive(self._mutex, "the cache"):
            if self._clear_damage():
                raise self._damaged()

    def without_trees(self) -> "Mirror":
        """A second cache of the remote, for questions that commits alone answer."""
        parent, offline = self.path.parent / "commits", not self.can_fetch
        return Mirror(parent, self._url, offline, self.cache, "tree:0")

    @property
    def objects(self) -> Path:
        return self.path / "objects"

    def tip(self, ref: str) -> ObjectId | None:
        return self._git.optional_id("rev-parse", "--verify", "--quiet", ref)

    def merge_base(self, *commits: ObjectId) -> ObjectId | None:
        """The newest ancestor of all these commits, if the cached history reaches one."""
        return self._git.optional_id("merge-base", "--octopus", *commits)

    def boundary(self) -> set[ObjectId]:
        """The commits whose parents have not been fetched."""
        return shallow_commits(self.path)

    @stage("Reading upstream's history")
    def summaries(self, ref: str) -> list[Summary]:
        """History, with each commit after its parents."""
        tip = self._git.text("rev-parse", "--verify", ref)
        walk = partial(list_summaries, self._git, "--topo-order", "--reverse")
        return parse_summaries(self.growing(f"history {ref}", tip, lambda span: walk(*span)))

    def growing(self, name: str, tip: str, compute: Callable[[Sequence[str]], bytes]) -> bytes:
        """A cached text about the history of `tip`, to which new commits only append.

        `compute` is given the revisions to describe.
        """
        question = f"growing {digest([str(self.path), name, sorted(self.boundary())])}"
        old_tip, _, text = (self.cache.get(question) or b"").partition(b"\n")
        if old_tip.decode() != tip:
            if old_tip and self._is_on_mainline(old_tip.decode(), tip):
                text += compute([tip, f"^{old_tip.decode()}"])
            else:
                text = compute([tip])
            self.cache.put(question, f"{tip}\n".encode() + text)
        return text

    def commits(self, *args: str) -> list[Commit]:
        return read_commits(self._git, *args)

    def by_authors(self, revisions: Sequence[str], authors: Iterable[str]) -> list[ObjectId]:
        """The commits whose `name <email>` holds any of these, in any case."""
        options = ("--no-merges", "--fixed-strings", "-i", *(f"--author={a}" for a in authors))
        return self._git.ids("rev-list", *options, *revisions)

    def touching(
        self,
        revisions: Sequence[str],
        paths: Iterable[str],
        newest: int = -1,
        wildcards: bool = False,
    ) -> list[ObjectId]:
        """The commits that touch any of `paths`, oldest first."""
        return self._git.ids(
            *("rev-list", "--stdin", "--no-merges", "--full-history", f"--max-count={newest}"),
            stdin=lines([*revisions, "--", *(path for path in paths if "\n" not in path)]),
            env={"GIT_LITERAL_PATHSPECS": "0"} if wildcards else None,
        )[::-1]

    def last_edits(self, tip: ObjectId, paths: Sequence[str], count: int) -> list[ObjectId]:
        """The newest commits up to `tip` that touch any of `paths`. The answer is cached."""
        question = f"last edits {digest([tip, paths, count, sorted(self.boundary())])}"
        found = self.cache.recall(question, lambda: lines(self.touching([tip], paths, count)))
        return list(map(ObjectId, found.decode().split()))

    def edits_since(
        self, tip: ObjectId, since: ObjectId, paths: Sequence[str], wildcards: bool = False
    ) -> list[ObjectId]:
        """The commits in `since..tip` that touch any of `paths`. The answer is cached."""

        def compute(span: Sequence[str]) -> bytes:
            return lines(self.touching([*span, f"^{since}"], paths, wildcards=wildcards))

        found = self.growing(f"edits {since} {wildcards} {paths}", tip, compute)
        return list(map(ObjectId, found.decode().split()))

    def missing(self, commits: Iterable[ObjectId]) -> list[ObjectId]:
        """The given commits that the mirror lacks. An annotated tag's id stands for its commit."""
        present = self._git.commits_named(commits := list(commits))
        return [commit for commit in commits if commit not in present]

    def remote_refs(self) -> dict[str, ObjectId]:
        """The remote's branches and tags as `git ls-remote` lists them. Offline, as last seen."""
        question = f"refs {self.name}"
        if self.can_fetch:
            self.cache.put(question, os.fsencode(self._ask("--heads", "--tags", "origin")))
        if (listed := self.cache.get(question)) is None:
            raise FetchError(
                f"The cache lacks the tags and branches of {self.name}. "
                "Run the command once without --offline."
            )
        return {ref: ObjectId(to) for to, ref in re.findall(r"(\w+)\t(.+)", os.fsdecode(listed))}

    def has_branch(self, name: str) -> bool:
        """Ask the remote whether it has a branch."""
        return bool(self._ask("origin", f"refs/heads/{name}"))

    def _ask(self, *args: str) -> str:
        try:
            return self._fetcher.text("ls-remote", *args)
        except GitError as error:
            raise FetchError(f"Could not reach {self.name}:\n{error.stderr}") from error

    def files(self, commit: ObjectId) -> list[str]:
        return fields(self._git.run("ls-tree", "-rz", "--name-only", commit))

    def remote_branches(self, names: Iterable[str]) -> tuple[str, set[str]]:
        """The branch that the remote's HEAD is on, and which of that and `names` it has now."""
        if not self.can_fetch:
            raise FetchError(f"--offline keeps syncer from asking {self.name}.")
        rows = self._ask("--symref", "origin", "HEAD", *(f"refs/heads/{name}" for name in names))
        default = re.findall(r"^ref: refs/heads/(.+)\tHEAD$", rows, re.MULTILINE)
        found = re.findall(r"^\w+\trefs/heads/(.+)", rows, re.MULTILINE)
        return "".join(default), {*default, *found}

    def fetch_history(self, refspec: str, *depth: str) -> None:
        """Bring `refspec` up to date, or reach further back with a `depth` option."""
        self._fetch(self._fetcher, [refspec], *depth)

    def fetch_commits(self, commits: Iterable[ObjectId]) -> None:
        """Make single commits available, without their history."""
        # git would cut the history at a commit that is already here.
        if missing := self.missing(commits):
            refspecs = [f"+{commit}:refs/commits/{commit}" for commit in missing]
            self._fetch(self._fetcher, refspecs, "--depth=1")

    def fetch_blobs(self, blobs: Collection[ObjectId]) -> None:
        log.info("Fetching %s from %s", count(len(blobs), "file version"), self.name)
        self._fetch(self._blob_fetcher, blobs)

    def _fetch(self, git: Git, wanted: Iterable[str], *depth: str) -> None:
        if not self.can_fetch:
            raise FetchError(
                f"The cache lacks part of {self.name} that this needs. "
                "Run the command once without --offline."
            )
        with exclusive(self._mutex, "the cache"):
            # Only we write here, and we hold the mutex, so any lock file is a killed run's.
            remove_stale_locks(self.path, "*.lock", "ref*/**/*.lock")
            old_boundary, was_empty = self.boundary(), not any(self.objects.glob("pack/*"))
            if depth:
                # Killed between its pack and its `shallow` file, git leaves a broken history.
                self._in_flux.touch()
            try:
                problem = f"Could not fetch from {self.name}:"
                git.fetch("origin", wanted, f"--filter={self._omits}", *depth, problem=problem)
            except FetchError as error:
                self._in_flux.unlink(missing_ok=True)
                # Some callers go on without what cannot be fetched, which would hide the damage.
                if _SIGN_OF_DAMAGE.search(str(error).partition("\n")[2]) and self._clear_damage():
                    raise self._damaged() from error
                raise
            if depth and not was_empty:
                self._undo_needless_cuts(self.boundary() - old_boundary)
            self._in_flux.unlink(missing_ok=True)
            self._take_inventory()

    def _undo_needless_cuts(self, cuts: set[ObjectId]) -> None:
        """Keep one branch's shallow fetch from cutting short the history that another shares."""
        if not cuts:
            return
        listing = ("rev-list", "--stdin", "--no-walk=unsorted", "--parents")
        uncut = self._git.attempt(*listing, stdin=lines(cuts), env={"GIT_SHALLOW_FILE": ""})
        rows = [list(map(ObjectId, row.split())) for row in uncut.stdout.decode().splitlines()]
        absent = set(self.missing({parent for row in rows for parent in row[1:]}))
        if needless := {row[0] for row in rows if absent.isdisjoint(row[1:])}:
            if rest := self.boundary() - needless:
                write_atomically(self.path / "shallow", lines(sorted(rest)))
            else:
                (self.path / "shallow").unlink()

    def _clear_damage(self) -> bool:
        """Start afresh if the mirror is damaged. False if it is sound."""
        if is_sound(self.path, self._git):
            self._take_inventory()
            return False
        self._start_afresh()
        return True

    def _damaged(self) -> ExternalError:
        return ExternalError(
            f"The cache of {self.name} was damaged, and has been deleted. "
            "Run the command again to rebuild it."
        )

    def _take_inventory(self) -> None:
        write_atomically(self._inventory, inventory(self.path))

    def _is_as_left(self) -> bool:
        return self._inventory.exists() and self._inventory.read_bytes() == inventory(self.path)

    def _is_on_mainline(self, older: str, tip: str) -> bool:
        """Whether `tip` leads to a commit by first parents. Every growing text asks this."""
        if (older, tip) not in self._on_mainline:
            walk = self._git.attempt("rev-list", "--first-parent", "--parents", tip, f"^{older}")
            rows = walk.stdout.decode().splitlines()
            if rows and rows[-1].split()[1:2] == [older]:
                self._on_mainline.add((older, tip))
        return (older, tip) in self._on_mainline

    def _start_afresh(self) -> None:
        self.path.mkdir(exist_ok=True)
        self._in_flux.touch()
        for item in set(self.path.iterdir()) - {self._in_flux}:
            shutil.rmtree(item) if item.is_dir() else item.unlink()
        self._git.run("init", "--bare", "--quiet", "--template=", "--object-format=sha1")
        self._take_inventory()
        self._in_flux.unlink()


def is_local(url: str) -> bool:
    """Whether git reaches `url` without a network. A colon before any slash makes it ssh."""
    return url.startswith("file://") or not re.match(r"[^/]*:", url)


_FILES = ("HEAD", "config", "packed-refs", "shallow")
_DIRECTORIES = ("refs", "reftable", "objects/info", "objects/pack")
# Each of these ends with the SHA-1 of what comes before.
_CHECKSUMMED = (".pack", ".idx", ".rev", ".bitmap", ".graph", "commit-graph", "multi-pack-index")
_CHUNK = 1 << 20


def inventory(mirror: Path) -> bytes:
    """The name, size and time of each file that git reads. It opens none of them."""
    return lines(sorted(_rows(mirror)))


def is_sound(mirror: Path, git: Git) -> bool:
    """Whether every pack has its checksum, and every ref its history.

    `git fsck` would parse each tree of a blobless clone, which takes minutes on LLVM.
    """
    files = list((mirror / "objects").rglob("*"))
    packs = list(mirror.glob("objects/pack/*.idx"))
    if not (
        all((mirror / name).exists() for name in ("config", "objects/pack"))
        and all(pack.with_suffix(end).exists() for pack in packs for end in (".pack", ".promisor"))
        and all(_has_its_checksum(file) for file in files if file.name.endswith(_CHECKSUMMED))
    ):
        return False
    walk = git.attempt("rev-list", "--all", "--quiet")
    return not (walk.status or walk.stderr or git.attempt("for-each-ref", "--count=1").stderr)


def _rows(mirror: Path) -> Iterator[str]:
    root = f"{mirror}/"
    paths = [root + name for name in _FILES]
    for top in _DIRECTORIES:
        for directory, _, names in os.walk(root + top):
            yield directory.removeprefix(root)
            paths += (f"{directory}/{name}" for name in names)
    for path in paths:
        try:
            found = os.lstat(path)
        except OSError:
            continue
        # git touches a pack whenever a borrower writes an object that is already in it.
        time = 0 if path.endswith(".pack") else found.st_mtime_ns
        yield f"{path.removeprefix(root)} {found.st_size} {time}"


def _has_its_checksum(path: Path) -> bool:
    checksum = hashlib.sha1(usedforsecurity=False)
    left = path.stat().st_size - checksum.digest_size
    with path.open("rb") as file:
        while left > 0 and (chunk := file.read(min(left, _CHUNK))):
            checksum.update(chunk)
            left -= len(chunk)
        return file.read() == checksum.digest()
