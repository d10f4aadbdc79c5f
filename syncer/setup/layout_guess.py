"""How a fork holds its upstream, judged by upstream's files where they are known, or by LLVM's."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from syncer.errors import UsageError
from syncer.fork.layout.patch_directory import SERIES, SUFFIXES
from syncer.fork.session import open_mirror
from syncer.fork.trailers import subtree_splits
from syncer.git.apply import PatchError, read_diffs
from syncer.git.command import FetchError
from syncer.git.objects import ObjectId, directories_of
from syncer.git.repository import Repository
from syncer.phrases import listing
from syncer.upstream.history import History
from syncer.validate.branch import LLVM_PROJECTS

_USUAL = ("main", "master")
_TRACKING = "refs/remotes/upstream/"


@dataclass(frozen=True)
class UpstreamProbe:
    """An upstream's main branch, and the files at its tip."""

    branch: str
    files: list[str]


def probe_tracking_branches(repo: Repository) -> UpstreamProbe | None:
    """Upstream as the fork's remote of that name was last fetched. None if it never was."""
    default = (repo.symbolic_ref(f"{_TRACKING}HEAD") or "").removeprefix(_TRACKING)
    for branch in _likeliest_first(default):
        if tip := repo.resolve(_TRACKING + branch):
            return UpstreamProbe(branch, repo.files(tip, ["."]))
    return None


def probe_url(repo: Repository, url: str) -> UpstreamProbe:
    """Upstream as it is now. Its recent history stays in the cache. Raises FetchError."""
    mirror = open_mirror(repo, url)
    default, branches = mirror.remote_branches(_USUAL)
    if not (branch := next((name for name in _likeliest_first(default) if name in branches), None)):
        raise FetchError(f"{mirror.name} has no main branch.")
    history = History(mirror, f"refs/heads/{branch}")
    history.update()
    return UpstreamProbe(branch, mirror.files(history.tip))


def _likeliest_first(default: str) -> list[str]:
    # The HEAD of a person's clone may be on any topic.
    names = [default, *_USUAL] if default in _USUAL else [*_USUAL, default]
    return list(filter(None, names))


LLVM_SIGN = "llvm/CMakeLists.txt"
LLVM_NAME = re.compile(r"\bllvm(-project)?(\.git)?/?( |$)")

# Where Triton has both, it generates AMD code with the first LLVM, and links the second.
_TRITON_PINS = (
    *("cmake/amd-llvm-info.json", "cmake/amd-llvm-build-info.json"),
    *("cmake/llvm-info.json", "cmake/llvm-build-info.json", "cmake/llvm-hash.txt"),
)
# XLA's and TensorFlow's.
_BAZEL_PIN = "third_party/llvm/workspace.bzl"
_SAMPLED_FILES = 1000
_SAMPLED_PATCHES = 5
# Shares of upstream's files. A copy may be years old, and may leave out whole projects.
_SURELY_A_COPY, _PERHAPS_A_COPY = 0.5, 0.2
_AS_LIKELY = 0.8


@dataclass(frozen=True)
class LayoutGuess:
    """A layout, and why it may be wrong."""

    layout: str
    path: str = ""
    """A subtree's prefix, or the pin's file."""
    doubt: str = ""


class LayoutGuesser:
    """Looks at one commit of the fork. `upstream_files` is None if upstream was not read."""

    def __init__(
        self, repo: Repository, tip: ObjectId, upstream: str, upstream_files: Sequence[str] | None
    ) -> None:
        self._repo, self._tip, self._upstream = repo, tip, upstream
        self._files = repo.files(tip, ["."])
        self._is_checked = upstream_files is not None
        self._upstream_files = frozenset(upstream_files or ())
        self.is_llvm = (
            bool(LLVM_NAME.search(upstream.lower()))
            if upstream_files is None
            else LLVM_SIGN in upstream_files
        )
        """Whether upstream is LLVM, or a fork of it."""
        signs = [LLVM_SIGN] if self.is_llvm else []
        self._shares = _shares(self._files, signs if upstream_files is None else upstream_files)

    def guess(self, layout: str | None, path: str | None, usual_pin: str | None) -> LayoutGuess:
        """Fill in what the user did not say, and check what they did."""
        if layout == "pin":
            return self._checked(LayoutGuess("pin", path) if path else self._pin(usual_pin))
        if layout == "plain":
            return self._checked(LayoutGuess("plain"))
        if layout == "subtree":
            return self._checked(LayoutGuess("subtree", path) if path else self._subtree())
        best = max(self._shares.values(), default=0)
        if best < _SURELY_A_COPY and self._pins():
            return self._checked(self._pin())
        if copies := self._copies() or self._subtrees():
            return self._checked(_first_of(copies))
        doubt = f"Nothing in the fork looks like a copy or a pin of {self._upstream}."
        return LayoutGuess("plain", doubt=doubt)

    def patch_directories(self) -> list[str]:
        """The directories that hold patches of upstream's source, the likeliest first."""
        listed = {posixpath.dirname(f) for f in self._files if posixpath.basename(f) == SERIES}
        found = defaultdict(list)
        for file in (file for file in self._files if file.endswith(SUFFIXES)):
            above = (directory for directory in directories_of(file) if directory in listed)
            found[next(above, posixpath.dirname(file))].append(file)
        fitting = [
            directory
            for directory, files in found.items()
            if directory
            # XLA keeps its files even while they are empty.
            and (self._names_upstream(directory) or self._edit_upstream(files[:_SAMPLED_PATCHES]))
        ]
        return sorted(fitting, key=lambda one: (not self._names_upstream(one), -len(found[one])))

    def _edit_upstream(self, patch_files: Sequence[str]) -> bool:
        """Whether most of the files that some patches edit are upstream's."""
        diffs = []
        for file in patch_files:
            with suppress(PatchError):
                diffs += read_diffs(self._repo.blob(ObjectId(f"{self._tip}:{file}")))[0]
        named = [[*diff.paths(1), *diff.paths(0)] for diff in diffs if not diff.creates]
        return 2 * sum(any(map(self._is_upstreams, paths)) for paths in named) > len(named)

    def _is_upstreams(self, path: str) -> bool:
        if self._is_checked:
            return path in self._upstream_files
        return self.is_llvm and path.partition("/")[0] in LLVM_PROJECTS

    def _checked(self, guess: LayoutGuess) -> LayoutGuess:
        """The guess, with a doubt if upstream's files say otherwise."""
        if guess.doubt or not self._is_checked:
            return guess
        copies, share = self._copies(), self._shares.get(guess.path, 0)
        if guess.layout != "pin" and share < _SURELY_A_COPY:
            doubt = f"{_place(guess.path)} has only {share:.0%} of the files of {self._upstream}."
            if copies and copies[0] != guess.path:
                doubt += f" {_place(copies[0])} has {self._shares[copies[0]]:.0%}."
            return replace(guess, doubt=doubt)
        if guess.layout == "pin" and copies and self._shares[copies[0]] >= _SURELY_A_COPY:
            return replace(guess, doubt=f"{_place(copies[0])} is a copy of {self._upstream}.")
        return guess

    def _copies(self) -> list[str]:
        """The directories that look most like upstream, the likeliest first."""
        best = max(self._shares.values(), default=0)
        enough = max(_PERHAPS_A_COPY, best * _AS_LIKELY)
        found = [directory for directory, share in self._shares.items() if share >= enough]
        return sorted(found, key=lambda one: (-self._shares[one], one.count("/"), one))

    def _subtree(self) -> LayoutGuess:
        if prefixes := list(filter(None, self._copies())) or self._subtrees():
            return _first_of(prefixes)
        raise UsageError(f"Cannot tell which directory holds {self._upstream}. Pass --prefix.")

    def _subtrees(self) -> list[str]:
        """The directories that git subtree made. If some are named like upstream, only those."""

        def search() -> list[str] | None:
            syncs = self._repo.commits("--fixed-strings", "--grep=git-subtree-dir:", self._tip)
            named = {prefix for sync in syncs for prefix in subtree_splits(sync.message)}
            return self._repo.existing(self._tip, named) or None

        found = self._repo.searching_deeper(search) or []
        return [prefix for prefix in found if self._names_upstream(prefix)] or found

    def _pin(self, usual: str | None = None) -> LayoutGuess:
        if not (pins := self._pins()):
            doubt = f"Cannot tell which file pins {self._upstream}."
            if not usual:
                raise UsageError(f"{doubt} Pass --pin-file.")
            return LayoutGuess("pin", usual, "" if usual in self._files else doubt)
        if pins[0] in _TRITON_PINS or not pins[1:]:
            return LayoutGuess("pin", pins[0])
        return LayoutGuess("pin", pins[0], f"Each of {listing(pins)} may pin {self._upstream}.")

    def _pins(self) -> list[str]:
        """The files and submodules that may pin upstream, the likeliest first."""
        files = [
            file for file in (*_TRITON_PINS, _BAZEL_PIN) if self.is_llvm and file in self._files
        ]
        modules = self._repo.submodules(self._tip).items()
        return files + [path for path, url in modules if self._names_upstream(path, url)]

    def _names_upstream(self, *places: str) -> bool:
        name = self._upstream.rpartition("/")[2].lower()
        ends = [place.lower().rstrip("/").removesuffix(".git") for place in places]
        return any(
            end.rpartition("/")[2] == name or (self.is_llvm and LLVM_NAME.search(end))
            for end in ends
        )


def build_file_beside(pin_file: str) -> str | None:
    """The file in which Triton would say what to build next, for one of its pins in use."""
    is_in_use = pin_file.endswith("llvm-info.json")
    return pin_file.removesuffix("info.json") + "build-info.json" if is_in_use else None


def _shares(files: Sequence[str], upstream_files: Sequence[str]) -> dict[str, float]:
    """For each directory of the fork, the share of upstream's paths that it has too."""
    sample = upstream_files[:: max(1, len(upstream_files) // _SAMPLED_FILES)]
    by_name = defaultdict(set)
    for path in sample:
        by_name[path.rpartition("/")[2]].add(path)
    found = Counter[str]()
    for file in files:
        if wanted := by_name.get(file.rpartition("/")[2]):
            below = {"": file} | {one: file[len(one) + 1 :] for one in directories_of(file)}
            found.update(directory for directory, path in below.items() if path in wanted)
    return {directory: count / len(sample) for directory, count in found.items()}


def _first_of(directories: Sequence[str]) -> LayoutGuess:
    doubt = f"Upstream may be in any of {listing([one or '.' for one in directories])}."
    first = directories[0]
    return LayoutGuess("subtree" if first else "plain", first, doubt if directories[1:] else "")


def _place(directory: str) -> str:
    return directory or "The fork's root"
