"""Running the config's `pick.regenerate` in a conflict's worktree."""

import logging
import os
from pathlib import Path

from syncer.errors import ExternalError
from syncer.git.objects import ObjectId, under
from syncer.phrases import count, listing
from syncer.process import Processes
from syncer.regenerate.conflicts import Regeneration, encode
from syncer.sequencer.worktree import ConflictWorktree

log = logging.getLogger(__name__)


def run_configured(
    worktree: ConflictWorktree, parent: ObjectId, regeneration: Regeneration
) -> None:
    """Run it once on all the merged tests, and leave the worktree as it was."""
    fork, paths = worktree.session.fork, list(regeneration.merged)
    command = fork.config.pick.regenerate
    # A script from the tree needs its directory, which holds the modules that it imports.
    tree = worktree.session.vendored_tree(parent)
    words = (word.removeprefix(under("{worktree}", fork.prefix) + "/") for word in command)
    scripts = [word for word in map(os.path.normpath, words) if tree.file(word)]
    worktree.widen(worktree.place(script.rpartition("/")[0] or script) for script in scripts)
    argv = list(command)
    for name, place in {
        "{fork}": fork.config_path.parent,
        "{worktree}": worktree.path,
    }.items():
        argv = [word.replace(name, str(place)) for word in argv]
    argv += [f"./{path}" if path.startswith(("-", "@")) else path for path in paths]
    log.info("Regenerating %s with %s", count(len(paths), "test"), argv[0])
    saved = {path: worktree.file(path).read_bytes() for path in paths}
    # LLVM's scripts do not substitute %t, so a RUN line may write a file of that name.
    scratch_files = set(worktree.file("").glob("%t*"))
    given = {path: encode(test.text) for path, test in regeneration.merged.items()}
    try:
        for path, content in given.items():
            worktree.file(path).write_bytes(content)
        _run(argv, worktree)
        for path in paths:
            file = worktree.file(path)
            regeneration.accept(path, file.read_bytes() if file.is_file() else b"")
    finally:
        # What was not accepted may be an edit that a person made while the command ran.
        rejected = (worktree.file(path) for path in paths if path not in regeneration.done)
        if any(file.is_file() and file.read_bytes() not in given.values() for file in rejected):
            worktree.preserve("continue --regenerate")
        for path, content in saved.items():
            worktree.file(path).write_bytes(content)
        for file in filter(Path.is_file, set(worktree.file("").glob("%t*")) - scratch_files):
            file.unlink()


def warn_of_other_compiler(worktree: ConflictWorktree, start: ObjectId, resolved: ObjectId) -> None:
    """Warn if the compiler is from outside the worktree, and lacks the changes since `start`."""
    fork = worktree.session.fork
    places = " ".join(word for word in fork.config.pick.regenerate if not word.endswith(".py"))
    if "{worktree}" in places and "{fork}" not in places:
        return
    is_test = fork.tests
    repo = fork.layout.source_repository(worktree.session, start)
    changed = repo.changed_files(fork.layout.source_of(worktree.session, start), resolved, "ADMT")
    if sources := [p for p in changed if p.removeprefix(f"{fork.prefix}/") not in is_test]:
        log.warning(
            "pick.regenerate uses a compiler that syncer did not build, so it cannot hold the "
            "source changes to %s, and the check lines may be wrong. Without that key, syncer "
            "builds the resolved source with [build].",
            listing(sources, 3),
        )


def _run(argv: list[str], worktree: ConflictWorktree) -> None:
    try:
        with Processes() as processes:
            ended = processes.run(argv, cwd=worktree.file(""))
    except OSError as error:
        raise ExternalError(
            f"Cannot run {argv[0]}: {error.strerror}. Correct pick.regenerate in the config. "
            "The conflict is as it was."
        ) from None
    if ended.status != 0:
        raise ExternalError(f"{argv[0]} {ended}. The conflict is as it was.\n{ended.log}")
    log.debug("%s", ended.log)
