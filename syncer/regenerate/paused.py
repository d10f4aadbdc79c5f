"""`continue --regenerate`: regenerating the conflicted tests of a paused pick or bump."""

from dataclasses import replace

from syncer.errors import ConflictError, UsageError
from syncer.fork.advice import at_pause
from syncer.fork.layout.protocol import PinnedSource
from syncer.git.objects import ObjectId
from syncer.git.tree_builder import TreeBuilder
from syncer.phrases import count, listing
from syncer.regenerate.configured import run_configured, warn_of_other_compiler
from syncer.regenerate.conflicts import Regeneration, merge_tests
from syncer.regenerate.merge import WRITTEN_CONFLICT
from syncer.regenerate.scripts import run_scripts
from syncer.sequencer.pause import Conflicted, Pause, Pauses
from syncer.sequencer.steps import Replay
from syncer.sequencer.worktree import PROBE, ConflictWorktree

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
            warn_of_other_compiler(worktree, pause.tips[0], resolved)
            run_configured(worktree, conflict.parent, regeneration)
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
