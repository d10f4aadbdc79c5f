"""Mending conflicted tests by taking upstream's side and regenerating their CHECK lines."""

import logging
import os
from pathlib import Path

from syncer.errors import ConflictError, ExternalError, UsageError
from syncer.git.merge import Conflict
from syncer.globs import Globs
from syncer.phrases import count, listing
from syncer.pick.conflict import Desk
from syncer.pick.pause import OpenConflict
from syncer.process import Processes

log = logging.getLogger(__name__)


def regenerate(desk: Desk, conflict: OpenConflict) -> tuple[str, ...]:
    """Regenerate the unresolved tests, and return their paths. A failure changes nothing."""
    fork = desk.space.fork
    command = fork.config.pick.regenerate
    if not command:
        raise UsageError(
            f"--regenerate needs a command. Add one to {fork.config_path}, such as\n[pick]\n"
            'regenerate = ["llvm/utils/update_llc_test_checks.py", "--llc-binary", '
            '"{fork}/build/bin/llc"]'
        )
    unresolved, is_test = desk.unresolved(conflict), Globs(fork.config.pick.tests, fork.prefix)
    if sources := [path for path in unresolved if path not in is_test]:
        raise ConflictError(
            f"--regenerate mends only tests. First resolve {listing(map(desk.place, sources))} "
            f"in {desk.worktree.path}."
        )
    tests = [file for file in conflict.files if file.path in unresolved]
    if not tests:
        return ()
    if odd := [t.path for t in tests if not all(e.is_regular_file for e in t.stages.values())]:
        raise ConflictError(f"Links and submodules cannot be regenerated. Resolve {listing(odd)}.")
    desk.preserve(conflict, "continue --regenerate")
    saved = {test.path: _content(desk.file(test.path)) for test in tests}
    try:
        _take_upstream_and_run(desk, conflict, tests, command)
    except BaseException:
        for path, content in saved.items():
            _put(desk.file(path), content)
        raise
    desk.worktree.stage(desk.place(test.path) for test in tests)
    return tuple(saved)


def _take_upstream_and_run(
    desk: Desk, conflict: OpenConflict, tests: list[Conflict], command: tuple[str, ...]
) -> None:
    # In a bump, upstream's side is the one that the patch is applied to.
    replays = conflict.original.target.replays
    upstreams = {test.path: test.ours if replays else test.theirs for test in tests}
    for path, entry in upstreams.items():
        _put(desk.file(path), desk.space.store.read(entry.id) if entry else None)
    paths = [path for path, entry in upstreams.items() if entry]
    if not paths:
        return
    # A script from the tree needs its directory, which holds the modules that it imports.
    tree = desk.space.copy_in(conflict.parent)
    scripts = [word for word in map(os.path.normpath, command) if tree.file(word)]
    desk.worktree.widen(desk.place(script.rpartition("/")[0] or script) for script in scripts)
    places = {"{fork}": desk.space.fork.config_path.parent, "{worktree}": desk.worktree.path}
    argv = list(command)
    for name, place in places.items():
        argv = [word.replace(name, str(place)) for word in argv]
    argv += [f"./{path}" if path.startswith(("-", "@")) else path for path in paths]
    log.info("Regenerating %s with %s", count(len(paths), "test"), argv[0])
    try:
        with Processes() as processes:
            result = processes.run(argv, cwd=desk.file(""))
    except OSError as error:
        raise ExternalError(
            f"Cannot run {argv[0]}: {error.strerror}. Correct pick.regenerate in the config. "
            "The conflict is as it was."
        ) from None
    if result.status != 0:
        raise ExternalError(f"{argv[0]} {result}. The conflict is as it was.\n{result.log}")
    log.debug("%s", result.log)


def _content(file: Path) -> bytes | None:
    return file.read_bytes() if file.is_file() else None


def _put(file: Path, content: bytes | None) -> None:
    if content is None:
        file.unlink(missing_ok=True)
    else:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
