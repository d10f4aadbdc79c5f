"""What a commit changes against the branch that it is meant for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from syncer.errors import SyncerError
from syncer.fork.fork import Fork
from syncer.git.objects import Commit, Patch

LLVM_PROJECTS = frozenset(
    {
        *("llvm", "mlir", "clang", "clang-tools-extra", "lld", "lldb", "flang", "flang-rt"),
        *("polly", "bolt", "compiler-rt", "libc", "libclc", "libcxx", "libcxxabi", "libunwind"),
        *("offload", "openmp", "orc-rt"),
    }
)
_COMPILED_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".inc", ".def", ".td", ".pdll")

_NOTHING_TO_CHECK = re.compile(
    r"(^|/)(docs/.*|.*\.(md|rst)|(README|LICENSE|CREDITS|CODE_OWNERS)[^/]*|\.[^/]*)$"
    r"|(test|tests|unittests)/(.*/)?CMakeLists\.txt$"
)


@dataclass(frozen=True)
class BranchChanges:
    """The files that a branch adds or changes, by their paths in the fork."""

    start: Commit | None = None
    """Where it leaves the target. None if the commit is the target's own, or no different."""
    tests: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()
    deleted: frozenset[str] = frozenset()
    """A deleted source file is among the `sources`, and a deleted test is nowhere else."""
    problem: str | None = None
    """Why all this is not known."""

    @property
    def files(self) -> list[str]:
        return sorted((*self.tests, *self.sources))


def branch_changes(fork: Fork, commit: Commit) -> BranchChanges:
    repo, target = fork.repo, fork.target
    try:
        tip = fork.target_tip(commit.id)
        found = repo.searching_deeper(lambda: repo.merge_base(tip, commit.id))
    except SyncerError as error:
        return BranchChanges(problem=str(error).partition("\n")[0].rstrip(".:"))
    if found is None:
        return BranchChanges(problem=f"it shares no history with {target}")
    if found == commit.id:
        return BranchChanges()
    [start] = repo.commits("--no-walk", found)
    changed = repo.changed_files(start.id, commit.id, "ADMT")
    deleted = frozenset(repo.changed_files(start.id, commit.id, "D"))
    # Commits on the local target that are not pushed yet have their tests run, and no excuse.
    is_own = start.tree == commit.tree or commit.id == repo.branch_tip(target)
    return _sorted_out(fork, None if is_own else start, changed, deleted)


def changes_of_patch(fork: Fork, start: Commit, patch: Patch) -> BranchChanges:
    """The same, for a branch whose start and whole patch are known already."""
    changed = [change.path for change in patch.changes]
    deleted = frozenset(change.path for change in patch.changes if change.new is None)
    return _sorted_out(fork, start if changed else None, changed, deleted)


def _sorted_out(
    fork: Fork, start: Commit | None, changed: Sequence[str], deleted: frozenset[str]
) -> BranchChanges:
    changed = [path for path in changed if not _NOTHING_TO_CHECK.search(path)]
    is_test = fork.tests
    tests = {path for path in changed if upstream_path(fork, path) in is_test}
    sources = [path for path in changed if path not in tests and _is_source(fork, path)]
    return BranchChanges(start, tuple(sorted(tests - deleted)), tuple(sources), deleted)


def upstream_path(fork: Fork, path: str) -> str:
    """A path without the subtree's prefix. The fork's own paths stay as they are."""
    return path.removeprefix(f"{fork.prefix}/")


def project_of(fork: Fork, path: str) -> str:
    """The top directory that a file is in. A pin stands for `llvm`."""
    is_pin = path == fork.layout.for_bump().config.fork.pin_file
    return "llvm" if is_pin else upstream_path(fork, path).partition("/")[0]


def _is_source(fork: Fork, path: str) -> bool:
    return project_of(fork, path) in LLVM_PROJECTS or path.endswith(_COMPILED_SUFFIXES)
