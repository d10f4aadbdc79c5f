"""Whether a toolchain was built from a commit. The answer is yes only on positive evidence.

`llc` does not know its own revision. LLVM's build writes the source's HEAD to VCSRevision.h, but
that says nothing of uncommitted edits, or of whether `llc` was linked afterwards.
"""

import re
from dataclasses import replace
from pathlib import Path

from syncer.config.file import FILE_NAME
from syncer.errors import SyncerError
from syncer.git.objects import ObjectId, short
from syncer.git.repository import Repository
from syncer.validate.results import ToolchainFacts
from syncer.validate.toolchain import Toolchain

_HEADER = "include/llvm/Support/VCSRevision.h"


def provenance(toolchain: Toolchain, repo: Repository, commit: ObjectId) -> ToolchainFacts:
    """The facts of a toolchain, with `built_from` set only if it was built from the commit."""
    doubt = _doubt(toolchain, repo, commit)
    evidence = doubt or "its build records this tree, and its source is unchanged since"
    return ToolchainFacts(
        str(toolchain.path), toolchain.version, None if doubt else commit, evidence
    )


def with_source(toolchain: Toolchain) -> Toolchain:
    """A toolchain with the checkout that it was built in, once `provenance` has vouched for it."""
    source = Repository(Path(str(_cmake_source(toolchain))), offline=True)
    newest = max(map(_modified, _source_files(source)), default=0)
    return replace(toolchain, source=source.root, source_time=newest)


def _source_files(source: Repository) -> list[Path]:
    return [source.root / path for path in source.tracked_files() if path != FILE_NAME]


def _cmake_source(toolchain: Toolchain) -> str | None:
    caches = (directory / "CMakeCache.txt" for directory in toolchain.path.resolve().parents)
    return next(filter(None, (_setting(c, r"CMAKE_HOME_DIRECTORY:\w+=(.+)") for c in caches)), None)


def _doubt(toolchain: Toolchain, repo: Repository, commit: ObjectId) -> str | None:
    if toolchain.is_from_pip:
        return "it comes from pip"
    tools = [tool.resolve() for tool in toolchain.tools.values()]
    headers = [tool.parent.parent / _HEADER for tool in tools]
    header = next(filter(Path.is_file, headers), headers[0])
    revision = _setting(header, r'#define LLVM_REVISION R?"\(?([0-9a-f]{40})')
    home = _cmake_source(toolchain)
    if not revision or not home:
        return "it is not in a build directory that records a revision"
    tree = repo.resolve(commit, "tree")
    try:
        source = Repository(Path(home), offline=True)
    except SyncerError:
        return f"its source, {home}, is not a git checkout"
    if source.resolve(revision, "tree") != tree:
        return f"its build records {short(revision)}"
    if source.resolve("HEAD", "tree") != tree:
        return f"its source, {source.root}, has moved to another commit"
    if edited := [path for path in source.modified_files() if path != FILE_NAME]:
        return f"its source has uncommitted edits, such as {edited[0]}"
    oldest = min(tools, key=_modified)
    linked = _modified(oldest)
    inputs = [header, *_source_files(source)]
    if newer := next((file for file in inputs if _modified(file) > linked), None):
        return f"{newer} is newer than {oldest.name}"
    return None


def _setting(file: Path, pattern: str) -> str | None:
    found = re.search(pattern, file.read_text(errors="replace")) if file.is_file() else None
    return found[1] if found else None


def _modified(file: Path) -> float:
    try:
        return file.lstat().st_mtime
    except FileNotFoundError:  # left out of a sparse checkout
        return 0
