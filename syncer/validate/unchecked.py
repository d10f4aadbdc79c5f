"""Which of a branch's changes no validator built or ran."""

from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatch

from syncer.config.validators import BUILD
from syncer.fork.fork import Fork
from syncer.git.objects import directories_of
from syncer.validate.branch import (
    COMPILED_SUFFIXES,
    LLVM_PROJECTS,
    BranchChanges,
    project_of,
    upstream_path,
)
from syncer.validate.lit.test_file import directory_served_by
from syncer.validate.lit.validator import LitValidator
from syncer.validate.ninja import Ninja
from syncer.validate.results import Result, Status, Unchecked, Validation
from syncer.validate.validator import Validator

_NO_VALIDATOR = "no validator runs it"

# The projects that a tool is built from, besides llvm.
_PROJECTS_OF_TOOLS = {
    "mlir-*": {"mlir"},
    "rocmlir-*": {"mlir", "lld"},
    "clang*": {"clang"},
    "*lld": {"lld"},
    "flang*": {"flang", "mlir"},
}


def built_files(
    fork: Fork, changes: BranchChanges, tools: Collection[str], ninja: Ninja | None
) -> set[str]:
    """The changed files that these tools are built from.

    ninja knows that exactly of what is compiled. The rest is judged by its project.
    """
    if not tools:
        return set()
    projects = {"llvm"}.union(
        *(own for name, own in _PROJECTS_OF_TOOLS.items() if any(fnmatch(t, name) for t in tools))
    )
    # A subtree's fork may have an mlir/ of its own, which is no part of upstream's tools.
    has_forks_tool = any(tool.startswith("rocmlir-") for tool in tools)
    built = {
        path
        for path in changes.sources
        if project_of(fork, path) not in LLVM_PROJECTS - projects
        and (has_forks_tool or not fork.prefix or upstream_path(fork, path) != path)
    }
    compiled = {path for path in changes.files if path.endswith(COMPILED_SUFFIXES)}
    if compiled and ninja and (used := ninja.inputs_among(compiled, tools)) is not None:
        return (built - compiled) | used
    return built


def find_unchecked(
    changes: BranchChanges,
    validators: Collection[Validator],
    results: Collection[Result],
    built: Collection[str],
) -> tuple[Unchecked, ...]:
    """Nothing is named after a failed build, which says it all."""
    if any(result.validator == BUILD for result in results):
        return ()
    lit = {validator.name for validator in validators if isinstance(validator, LitValidator)}
    tests = [r for r in results if r.validator in lit and r.case != r.validator]
    ran = {test.case for test in tests if test.status in (Status.PASSED, Status.FAILED)}
    skipped = {test.case: test.detail for test in tests if test.case not in ran}
    sources: list[str] = []
    active = {result.validator for result in results}
    if not any(validator.is_opaque and validator.name in active for validator in validators):
        directories = {directory for path in ran for directory in directories_of(path)}
        for path in changes.tests:
            if not (path in ran or path in built or directory_served_by(path) in directories):
                skipped.setdefault(path, _NO_VALIDATOR)
        sources = [path for path in changes.sources if path not in built]
    return (
        *(Unchecked(path, "source") for path in sources),
        *(Unchecked(path, "test", reason) for path, reason in sorted(skipped.items())),
    )


def is_whole_change(changes: BranchChanges, unchecked: Iterable[Unchecked]) -> bool:
    return bool(changes.files) and {item.path for item in unchecked} >= set(changes.files)


def unchecked_by_all(reports: Sequence[Validation]) -> tuple[Unchecked, ...]:
    """What is unchecked once these parts of a validation are merged."""
    everywhere = set.intersection(*({item.path for item in r.unchecked} for r in reports))
    items = [item for report in reports for item in report.unchecked]
    # Only the part that was dealt a test knows why it did not run.
    kept = {item.path: item for item in items if item.path in everywhere}
    kept |= {item.path: item for item in items if item.reason not in ("", _NO_VALIDATOR)}
    return tuple(kept.values())
