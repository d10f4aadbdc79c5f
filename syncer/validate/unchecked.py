"""Which of a branch's changes no validator built or ran."""

from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatch

from syncer.config.validators import BUILD
from syncer.fork.fork import Fork
from syncer.phrases import listing
from syncer.validate.branch import (
    LLVM_PROJECTS,
    BranchChanges,
    project_of,
    upstream_path,
)
from syncer.validate.ninja import Ninja
from syncer.validate.results import Result, Status, Unchecked, Validation
from syncer.validate.validator import Validator
from syncer.validate.validators.lit.validator import LitValidator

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

    ninja knows that exactly. Without it, a file is judged by its project.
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
    # ninja knows nothing of a file that is gone, or of a pin.
    pin = fork.layout.for_bump().config.fork.pin_file
    present = {path for path in changes.files if path not in changes.deleted and path != pin}
    used = ninja.inputs_among(present, tools) if ninja and present else None
    if ninja is None or used is None:
        return built
    # CMake reads the lists of every project that it configures, built or not.
    return (built - present) | used | ninja.configured_from(built & present - used)


def find_unchecked(
    changes: BranchChanges,
    validators: Collection[Validator],
    results: Collection[Result],
    built: Collection[str],
) -> tuple[Unchecked, ...]:
    """The branch's changes that nothing checked. None are named after a failed build."""
    if any(result.validator == BUILD for result in results):
        return ()
    lit = {validator.name for validator in validators if isinstance(validator, LitValidator)}
    tests = [r for r in results if r.validator in lit and r.case != r.validator]
    ran = {test.case for test in tests if test.status in (Status.PASSED, Status.FAILED)}
    skipped = {test.case: test.detail for test in tests if test.case not in ran}
    sources: list[Unchecked] = []
    if not all(validator.is_opaque for validator in validators):
        opaque = listing(validator.name for validator in validators if validator.is_opaque)
        doubt = f", unless {opaque} does" if opaque else ""
        for path in (path for path in changes.tests if path not in ran and path not in built):
            skipped.setdefault(path, _NO_VALIDATOR + doubt)
        unbuilt = (path for path in changes.sources if path not in built)
        sources = [Unchecked(path, "source", doubt.removeprefix(", ")) for path in unbuilt]
    return (*sources, *(Unchecked(path, "test", why) for path, why in sorted(skipped.items())))


def is_whole_change(
    changes: BranchChanges, validators: Iterable[Validator], unchecked: Iterable[Unchecked]
) -> bool:
    """Whether it is certain that nothing which the branch changes was checked."""
    if not changes.files or any(validator.is_opaque for validator in validators):
        return False
    return {item.path for item in unchecked} >= set(changes.files)


def unchecked_by_all(reports: Sequence[Validation]) -> tuple[Unchecked, ...]:
    """What is unchecked once these parts of a validation are merged."""
    everywhere = set.intersection(*({item.path for item in r.unchecked} for r in reports))
    items = [item for report in reports for item in report.unchecked]
    # Only the part that was dealt a test knows why it did not run.
    kept = {item.path: item for item in items if item.path in everywhere}
    tests = (item for item in items if item.kind == "test")
    kept |= {test.path: test for test in tests if not test.reason.startswith(_NO_VALIDATOR)}
    return tuple(kept.values())
