"""What a commit changes against the branch that it is meant for, in every layout.

A file is named by its path in the fork. The files behind a pin are named by upstream's paths.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from syncer.errors import SyncerError
from syncer.fork.fork import Fork
from syncer.fork.session import Session, open_session
from syncer.git.command import fields
from syncer.git.objects import Commit, ObjectId, Patch, under

LLVM_PROJECTS = frozenset(
    {
        *("llvm", "mlir", "clang", "clang-tools-extra", "lld", "lldb", "flang", "flang-rt"),
        *("polly", "bolt", "compiler-rt", "libc", "libclc", "libcxx", "libcxxabi", "libunwind"),
        *("offload", "openmp", "orc-rt"),
    }
)
COMPILED_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".inc", ".def", ".td", ".pdll")

_NOTHING_TO_CHECK = re.compile(
    r"(^|/)(docs/.*|.*\.(md|rst)|(README|LICENSE|CREDITS|CODE_OWNERS)[^/]*|\.[^/]*)$"
    r"|(test|tests|unittests)/(.*/)?CMakeLists\.txt$"
)

_Touched = Mapping[str, bool]
"""The paths that differ between two commits, and whether the later commit has each."""


@dataclass(frozen=True)
class BranchChanges:
    """The source files and tests that a branch adds, changes or deletes."""

    start: Commit | None = None
    """Where the branch leaves its target. None if there is no other commit to compare it with."""
    tests: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()
    deleted: frozenset[str] = frozenset()
    """A deleted source file is among the `sources`, and a deleted test is nowhere else."""
    problem: str | None = None
    """Why the changes are not known."""

    @property
    def files(self) -> list[str]:
        return sorted((*self.tests, *self.sources))

    @property
    def compilable(self) -> list[str]:
        """The changed files that a compiler or TableGen could read, unit tests among them."""
        present = (path for path in self.files if path not in self.deleted)
        return [path for path in present if path.endswith(COMPILED_SUFFIXES)]


def branch_changes(fork: Fork, commit: Commit) -> BranchChanges:
    """What a commit changes since it left its target."""
    try:
        return _changes_since_target(fork, commit)
    except SyncerError as error:
        return BranchChanges(problem=str(error).partition("\n")[0].rstrip(".:"))


def changes_between(fork: Fork, start: Commit, end: ObjectId) -> BranchChanges:
    """The source files and tests that differ between two commits of the fork."""
    repo = fork.repo
    touched = dict.fromkeys(repo.changed_files(start.id, end, "AMT"), True)
    touched |= dict.fromkeys(repo.changed_files(start.id, end, "D"), False)
    if _moves_the_pin(fork, touched):
        with open_session(fork) as session:
            touched |= _behind_the_pin(session, start.id, end)
    return _sorted_out(fork, start, touched)


def changes_of_patch(session: Session, start: Commit, end: ObjectId, patch: Patch) -> BranchChanges:
    """What `changes_between` gives, for a caller that has the difference of the fork's trees."""
    touched = _touched_by(patch)
    if _moves_the_pin(session.fork, touched):
        touched |= _behind_the_pin(session, start.id, end)
    return _sorted_out(session.fork, start, touched)


def upstream_files(fork: Fork, commit: ObjectId, paths: Collection[str]) -> list[str]:
    """The files at or below some of upstream's paths, as a commit holds or pins them."""
    if fork.layout.commits_are_patches:
        return fork.repo.files(commit, [under(fork.prefix, path) for path in paths])
    with open_session(fork) as session:
        tree = session.for_bump.vendored_tree(commit).write()
        return fields(session.scratch.git.run("ls-tree", "-rz", "--name-only", tree, "--", *paths))


def upstream_path(fork: Fork, path: str) -> str:
    """A path without the subtree's prefix. The fork's own paths stay as they are."""
    return path.removeprefix(f"{fork.prefix}/")


def is_upstreams(fork: Fork, path: str) -> bool:
    """Whether a file is upstream's. A subtree's fork may have an `mlir/` of its own."""
    return not fork.prefix or upstream_path(fork, path) != path


def project_of(fork: Fork, path: str) -> str:
    """The top directory that a file is in, such as `llvm`."""
    return upstream_path(fork, path).partition("/")[0]


def _changes_since_target(fork: Fork, commit: Commit) -> BranchChanges:
    repo, target = fork.repo, fork.target
    tip = fork.target_tip(commit.id)
    found = repo.searching_deeper(lambda: repo.merge_base(tip, commit.id))
    is_on_target = found == commit.id or commit.id == repo.branch_tip(target)
    if is_on_target and fork.other_target:
        # A topic may be named like a release, or have been merged into one. Neither makes its
        # changes vanish: all that it adds to the main branch counts.
        main = fork.for_target(fork.config.fork.branch).target_tip(commit.id)
        found = repo.searching_deeper(lambda: repo.merge_base(main, commit.id)) or found
    if found is None:
        return BranchChanges(problem=f"it shares no history with {target}")
    if found == commit.id:
        return BranchChanges()
    changes = changes_between(fork, repo.commits("--no-walk", found)[0], commit.id)
    # A target's own commits have their tests run, and nothing to be excused by.
    return replace(changes, start=None) if is_on_target else changes


def _moves_the_pin(fork: Fork, touched: _Touched) -> bool:
    return any(map(fork.for_bump().layout.stands_for_source, touched))


def _behind_the_pin(session: Session, start: ObjectId, end: ObjectId) -> dict[str, bool]:
    built = session.for_bump
    before, after = built.vendored_tree(start), built.vendored_tree(end)
    return _touched_by(session.scratch.diff(before.write(), after.write(), after.source))


def _touched_by(patch: Patch) -> dict[str, bool]:
    return {change.path: change.new is not None for change in patch.changes}


def _sorted_out(fork: Fork, start: Commit, touched: _Touched) -> BranchChanges:
    changed = sorted(path for path in touched if not _NOTHING_TO_CHECK.search(path))
    deleted = frozenset(path for path, exists in touched.items() if not exists)
    is_test = fork.tests
    tests = {path for path in changed if upstream_path(fork, path) in is_test}
    sources = tuple(path for path in changed if path not in tests and _is_source(fork, path))
    return BranchChanges(
        start if touched else None, tuple(sorted(tests - deleted)), sources, deleted
    )


def _is_source(fork: Fork, path: str) -> bool:
    return project_of(fork, path) in LLVM_PROJECTS or path.endswith(COMPILED_SUFFIXES)
