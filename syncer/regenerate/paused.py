"""`continue --regenerate`: regenerating the conflicted tests of a paused pick or bump."""

import logging
import os
from dataclasses import replace
from pathlib import Path

from syncer.errors import ConflictError, ExternalError, UsageError
from syncer.fork.advice import at_pause
from syncer.fork.layout.protocol import PinnedSource
from syncer.git.objects import ObjectId, under
from syncer.git.tree_builder import TreeBuilder
from syncer.phrases import count, listing
from syncer.process import Processes
from syncer.regenerate.merge import WRITTEN_CONFLICT, Regeneration, merge_tests
from syncer.regenerate.scripts import run_scripts
from syncer.sequencer.pause import Conflicted, Pause, Pauses
from syncer.sequencer.steps import Replay
from syncer.sequencer.worktree import PROBE, ConflictWorktree
from syncer.validate.validator import fill_in

log = logging.getLogger(__name__)

_LISTED = 20


def regenerate_paused(worktree: ConflictWorktree, pause: Pause) -> Pause:
    """Regenerate the unresolved tests, and record that. Raises ConflictError if any is left."""
    session, fork, conflict = worktree.session, worktree.session.fork, pause.conflict
    assert conflict
    command = fork.config.pick.regenerate
    if not (command or fork.config.build):
        raise UsageError(
            "--regenerate needs a command in pick.regenerate, or a [build] that makes the tools "
            f"for each test's own script. Add one to {fork.config_path}: the presets have [build]."
        )
    unresolved, is_test = worktree.unresolved(conflict), fork.tests
    if sources := [path for path in unresolved if path not in is_test]:
        raise ConflictError(
            f"--regenerate fixes only tests. First resolve {listing(map(worktree.place, sources))} "
            f"in {worktree.path}."
        )
    wanted = {*unresolved, *conflict.to_regenerate}
    tests = [file for file in conflict.files if file.path in wanted]
    gone = [test.path for test in tests if not worktree.file(test.path).is_file()]
    tests = [test for test in tests if test.path not in gone]
    edited = _edited(worktree, conflict, [test.path for test in tests])
    is_replay = isinstance(conflict.original.todo, Replay)
    regeneration = merge_tests(session, conflict.parent, tests, is_replay, edited)
    regeneration.left |= {path: "it is not in the worktree" for path in gone if path in unresolved}
    if regeneration.merged:
        worktree.preserve("continue --regenerate")
        resolved = worktree.snapshot("The resolved source, for syncer continue --regenerate")
        if command:
            _warn_of_old_compiler(worktree, pause.tips[0], resolved)
            _run_configured(worktree, conflict.parent, regeneration)
        else:
            _run_scripts_on(worktree, conflict.parent, resolved, regeneration)
    for path, content in regeneration.done.items():
        worktree.file(path).write_bytes(content)
    worktree.stage(map(worktree.place, regeneration.done))
    written = [path for path, reason in regeneration.left.items() if reason == WRITTEN_CONFLICT]
    conflict = replace(
        conflict,
        regenerated=tuple(sorted({*conflict.regenerated, *regeneration.done})),
        edited_first=(*conflict.edited_first, *(p for p in regeneration.done if p in edited)),
        to_regenerate=tuple(written),
    )
    pause = Pauses(fork.repo).save(replace(pause, phase=conflict))
    if regeneration.left:
        raise ConflictError(_still_in_conflict(worktree, regeneration, bool(written)))
    return pause


def _run_scripts_on(
    worktree: ConflictWorktree, parent: ObjectId, resolved: ObjectId, regeneration: Regeneration
) -> None:
    """Regenerate with tools that are built from a snapshot, unless it is outdated by then."""
    session, fork = worktree.session, worktree.session.fork
    repo = fork.layout.source_repository(session)
    if repo is fork.repo:
        run_scripts(fork, resolved, regeneration)
    else:
        run_scripts(fork, parent, regeneration, pinned=PinnedSource(resolved, str(repo.root)))
    if edited := repo.changed_files(resolved, worktree.snapshot("After the build"), "ADMT"):
        again = at_pause(worktree.branch, "continue", "--regenerate")
        raise ConflictError(
            f"{listing(edited, 3)} changed in {worktree.path} while the tools were built, so no "
            f"test was written. Run `{again}` again."
        )


def _edited(worktree: ConflictWorktree, conflict: Conflicted, paths: list[str]) -> dict[str, bytes]:
    """The tests that a person has changed since the pause. Probes are what a killed run left."""
    scratch, fork = worktree.session.scratch, worktree.session.fork
    shown = TreeBuilder(scratch, scratch.tree_of(conflict.shown, fork.prefix), fork.repo)
    edited = {}
    for path in paths:
        entry, content = shown.file(path), worktree.file(path).read_bytes()
        # By lines, because an `eol` attribute changes their ends on disk.
        is_changed = entry and content.splitlines() != scratch.read(entry.id).splitlines()
        if is_changed and PROBE.encode() not in content:
            edited[path] = content
    return edited


def _still_in_conflict(
    worktree: ConflictWorktree, regeneration: Regeneration, any_written: bool
) -> str:
    done, left = regeneration.done, regeneration.left
    rows = [f"{worktree.place(path)}: {reason}" for path, reason in left.items()]
    rows[_LISTED:] = [f"and {len(rows) - _LISTED} more"] if rows[_LISTED:] else []
    advice = f"Resolve them there, then run `{at_pause(worktree.branch, 'continue')}`."
    if any_written:
        advice = (
            "Resolve them there. In a generated test, resolve only what people wrote, and run "
            f"`{at_pause(worktree.branch, 'continue', '--regenerate')}` again for its check lines."
        )
    return "\n".join(
        [
            f"Regenerated {count(len(done), 'test')}, and left {len(left)} in conflict in "
            f"{worktree.path}. {advice}",
            *rows,
        ]
    )


def _run_configured(
    worktree: ConflictWorktree, parent: ObjectId, regeneration: Regeneration
) -> None:
    """Run `pick.regenerate` once on all the merged tests, and leave the worktree as it was."""
    fork, paths = worktree.session.fork, list(regeneration.merged)
    command = fork.config.pick.regenerate
    # A script from the tree needs its directory, which holds the modules that it imports.
    tree = worktree.session.vendored_tree(parent)
    words = (word.removeprefix(under("{worktree}", fork.prefix) + "/") for word in command)
    scripts = [word for word in map(os.path.normpath, words) if tree.file(word)]
    worktree.widen(worktree.place(script.rpartition("/")[0] or script) for script in scripts)
    places = {"fork": fork.config_path.parent, "worktree": worktree.path}
    argv = [fill_in(word, places) for word in command]
    argv += [f"./{path}" if path.startswith(("-", "@")) else path for path in paths]
    log.info("Regenerating %s with %s", count(len(paths), "test"), argv[0])
    saved = {path: worktree.file(path).read_bytes() for path in paths}
    # LLVM's scripts do not substitute %t, so a RUN line may write a file of that name.
    scratch_files = set(worktree.file("").glob("%t*"))
    given = {path: os.fsencode(test.text) for path, test in regeneration.merged.items()}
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


def _warn_of_old_compiler(worktree: ConflictWorktree, start: ObjectId, resolved: ObjectId) -> None:
    """Warn if the compiler is from outside the worktree, and lacks the changes since `start`."""
    fork = worktree.session.fork
    places = " ".join(word for word in fork.config.pick.regenerate if not word.endswith(".py"))
    if "{worktree}" in places and "{fork}" not in places:
        return
    repo = fork.layout.source_repository(worktree.session, start)
    changed = repo.changed_files(fork.layout.source_of(worktree.session, start), resolved, "ADMT")
    if sources := [p for p in changed if p.removeprefix(f"{fork.prefix}/") not in fork.tests]:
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
