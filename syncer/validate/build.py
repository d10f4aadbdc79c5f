"""Building a commit in a worktree that is kept for the purpose."""

import json
import logging
import os
import re
import shlex
import shutil
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from pydantic import TypeAdapter, ValidationError

from syncer.config.validators import BUILD, RecipeTable
from syncer.credentials import without_credentials
from syncer.files import digest, exclusive, expand_home, keep_newest, write_atomically
from syncer.fork.fork import Fork
from syncer.fork.layout.protocol import PinnedSource
from syncer.fork.session import open_session
from syncer.git.checkout import check_out, check_out_pinned, restore_files
from syncer.git.objects import ObjectId, short
from syncer.git.repository import Repository
from syncer.git.worktree import DISCARDED
from syncer.process import Processes, end_leftovers
from syncer.progress import stage
from syncer.validate.coverage import MANIFEST, BuildGraph, Ninja, RunStep, build_graph
from syncer.validate.executor import BrokenError, Call, Executor, check_machine, headline
from syncer.validate.results import Result, Status
from syncer.validate.toolchain import LIT, remove_tools
from syncer.validate.validator import Job, Validator, fill_in
from syncer.validate.validators.lit.test_file import is_tool_under_test

log = logging.getLogger(__name__)

# Below the worktree. The commands of the first pin presets expect the pinned commit here.
_PINNED_CHECKOUT = "build/llvm-project"
_KEPT_LOGS = 50
_MAX_LOG_BYTES = 1 << 28
_NEED_SECONDS = 60
# build.directory may hold logs of the user's too.
_OUR_LOG = re.compile(r"[0-9a-f]{12}-\d{8}-\d{6}\.log")
# ninja's `[12/1689]`, or make's `[ 45%]` in a build that CMake wrote.
_STEP = re.compile(rb"^\[(?:(\d{1,9})/(\d{1,9})| *(\d{1,3})%)\]", re.MULTILINE)
_NOTE = TypeAdapter(tuple[list[str], list[str]])
_OWN_CACHE_SETTING = re.compile(r"COMPILER_LAUNCHER|CCACHE_BUILD")


@dataclass(frozen=True)
class Recipe:
    """A build's commands, and whose build it is."""

    table: RecipeTable
    validator: str | None = None
    """The validator whose own build it is. None for [build]."""


@dataclass(frozen=True)
class Wanted:
    """What a build is to make besides what its recipe names, as far as it can."""

    tools: frozenset[str] = frozenset()
    """The programs under test. None may be left over from another commit."""
    helpers: frozenset[str] = frozenset()
    """Any other words that may name a program or a library which the tests need."""
    files: Sequence[str] = ()
    """The changed files to compile."""


@dataclass(frozen=True)
class BuildResult:
    """Where a build left its output and its log, and its failure if it had one."""

    output: Path
    log: Path
    failure: Result | None
    graph: BuildGraph | None = None
    compiled: frozenset[str] = frozenset()
    """The changed files that the build covers."""
    failed_early: bool = False
    """A changed source did not compile, before the recipe's own targets were tried."""


class _StepError(Exception):
    """A command of a build failed."""

    def __init__(self, result: Result) -> None:
        super().__init__(result.detail)
        self.result = result


class BuildWorktree:
    """The worktree in which commits are checked out and built, one at a time."""

    def __init__(self, fork: Fork, executor: Executor) -> None:
        self._fork, self._executor = fork, executor
        self._home = build_directory(fork)
        self.source = self._home / "source"
        self.upstream_root = self.source
        """The directory that upstream's files are named from. A pin has a checkout of its own."""
        self.commit: ObjectId | None = None
        self._pinned: PinnedSource | None = None
        self._has_upstream = False
        self._built: dict[str, Path] = {}
        """The log of each recipe that has been run on `commit`."""

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep other runs out of the worktree for the block."""
        sessions = self._home / "running-sessions"
        with exclusive(self._home / "mutex", "the build worktree"):
            if sessions.exists():
                # A killed run's compiler would write its commit's code into this one's build.
                end_leftovers(sessions, self.source)
            with self._executor.processes.logging_sessions(sessions):
                self.commit = None
                yield

    @contextmanager
    def at(self, commit: ObjectId, pinned: PinnedSource | None = None) -> Iterator[None]:
        """Hold the worktree, with a commit and upstream's source checked out.

        `pinned` stands in for the commit's own pin.
        """
        with self.held():
            self.check_out(commit)
            self.check_out_upstream(pinned)
            yield

    @stage("Checking out the source")
    def check_out(self, commit: ObjectId) -> None:
        """Move the worktree, which must be held, to a commit of the fork."""
        if commit != self.commit:
            log.info("Checking out %s in %s", short(commit), self.source)
            self.commit, self._has_upstream, self._built = None, False, {}
            _warn_of_undone(check_out(self._fork.repo, self.source, commit))
            self.commit = commit

    @stage("Checking out the pinned source")
    def check_out_upstream(self, pinned: PinnedSource | None = None) -> None:
        """Check out the commit that the fork's commit pins, if it pins one."""
        fork = self._fork
        if self._has_upstream or fork.layout.commits_are_patches:
            return
        assert self.commit
        if pinned is None:
            with open_session(fork) as session:
                pinned = fork.layout.pinned_source(session, self.commit)
        assert pinned
        self.upstream_root = self.source / _PINNED_CHECKOUT
        work = check_out_pinned(fork.repo, self.upstream_root, *pinned)
        _warn_of_undone(work, f" of {self.upstream_root}")
        self._pinned, self._has_upstream = pinned, True

    def build(
        self, recipe: Recipe, wanted: Wanted, start: ObjectId | None = None, fresh: bool = False
    ) -> BuildResult:
        """Run a recipe on the commit that is checked out, and make what else is wanted.

        A failure becomes an error if the commit `start` does not get that far either. That one is
        built again even if it once built, since the machine may have changed.
        """
        built = self._build(recipe, wanted, fresh)
        if not (start and built.failure and built.failure.status is Status.FAILED):
            return built
        log.info("The build failed. Trying it without the branch's commits")
        self.commit = None  # a pin that stood in for the commit's own goes too
        self.check_out(start)
        without = self._build(recipe, wanted, only_files=built.failed_early).failure
        if without is None:
            return built
        target = self._fork.target
        detail = f"{target} does not build here either, at {short(start)}: {without.detail}"
        return replace(built, failure=replace(without, status=Status.ERROR, detail=detail))

    def restore(self, paths: Collection[str]) -> None:
        """Undo syncer's own edits to upstream's files, so that none is taken for the user's."""
        restore_files(self._fork.repo, self.upstream_root, paths)

    def _build(
        self, recipe: Recipe, wanted: Wanted, fresh: bool = False, only_files: bool = False
    ) -> BuildResult:
        """Make one attempt at a build.

        Changed sources are compiled as soon as the build is configured, so that their errors do
        not wait for the rest. With `only_files`, it ends there if the build has any of them.
        """
        self.check_out_upstream()
        output = self.source / (f"build-{recipe.validator}" if recipe.validator else "build")
        output.mkdir(exist_ok=True)
        commands = self._commands(recipe, output)
        is_whole = self._remove_stale_tools(output, commands, wanted)
        path = self._built.pop(output.name, None) if is_whole else None
        has_run, path = path is not None, path or self._new_log()
        if not has_run:
            log.info("Building %s. The log is %s", short(self._commit), path)
        is_early = False
        with path.open("ab", buffering=0) as file:
            env = compiler_cache_settings(commands, self.source)
            run = _runner(self._executor, file, recipe.table.timeout, env)
            try:
                if not has_run:
                    rest = self._configure(output, commands, run, is_whole and not fresh)
                    graph = self._graph(output, commands) if rest and wanted.files else None
                    if graph and (files := [f for f in wanted.files if f in graph.sources]):
                        is_early = True
                        graph.compile(files, run)
                        if only_files:
                            return BuildResult(output, path, None)
                        is_early = False
                    for argv in rest:
                        run(argv, self.source)
                graph = self._graph(output, commands)
                if isinstance(graph, Ninja):
                    graph.make(graph.targets(wanted.tools | wanted.helpers), run)
                compiled = graph.compile_changed(wanted.files, run) if graph else set()
            except _StepError as error:
                return BuildResult(output, path, error.result, failed_early=is_early)
        self._built[output.name] = path
        return BuildResult(output, path, None, graph, frozenset(compiled))

    @property
    def _commit(self) -> ObjectId:
        assert self.commit, "nothing is checked out"
        return self.commit

    @property
    def _state(self) -> list[str]:
        """The commits that are checked out: the fork's, and any that it pins."""
        return [self._commit, *([self._pinned.commit] if self._pinned else [])]

    def _new_log(self) -> Path:
        directory = self._home / "logs"
        directory.mkdir(exist_ok=True)
        keep_newest((f for f in directory.iterdir() if _OUR_LOG.fullmatch(f.name)), _KEPT_LOGS - 1)
        return directory / f"{short(self._commit)}-{time.strftime('%Y%m%d-%H%M%S')}.log"

    def _commands(self, recipe: Recipe, output: Path) -> list[list[str]]:
        values: dict[str, object] = {
            "source": self.source,
            "llvm": self.upstream_root / self._fork.prefix,
            "build": output,
            "fork": self._fork.config_path.parent,
        }
        if self._pinned:
            # The pin's own URL may hold a token, and its commit may not have been pushed yet.
            values |= {"pin": self._pinned.commit, "pin_url": self.upstream_root}
        return [[fill_in(word, values) for word in words] for words in recipe.table.commands]

    def _graph(self, output: Path, commands: Sequence[Sequence[str]]) -> BuildGraph | None:
        roots = list(dict.fromkeys((self.upstream_root, self.source)))
        return build_graph(output, roots, self._executor, _ninja_limits(commands))

    def _remove_stale_tools(
        self, output: Path, commands: Sequence[Sequence[str]], wanted: Wanted
    ) -> bool:
        """Delete the tools that another commit may have left. True if ninja can remake them all."""
        note, this = self._home / f"last-{output.name}", [*self._state, digest(commands)]
        made_from, made = _read_note(note)
        tools = {*wanted.tools, *filter(is_tool_under_test, wanted.helpers)} - {LIT}
        is_same = made_from == this
        stale = tools - set(made) if is_same else tools | set(made)
        if is_same and not stale:
            return True
        removed = remove_tools(output, stale, usual_too=not is_same)
        _write_note(note, this, sorted({*made, *tools} if is_same else tools))
        graph = self._graph(output, commands) if removed else None
        return len(graph.targets(removed) if graph else ()) == len(removed)

    def _configure(
        self, output: Path, commands: Sequence[Sequence[str]], run: RunStep, may_skip: bool
    ) -> Sequence[Sequence[str]]:
        """Run the commands that come before the first `ninja`, and return the others."""
        programs = [Path(argv[0]).name for argv in commands]
        first = programs.index("ninja") if "ninja" in programs else len(commands)
        is_usual = programs[0] == "cmake" and "-B" in commands[0] and set(programs[1:]) == {"ninja"}
        note, graph = output / ".syncer-configured", self._graph(output, commands)
        if (
            may_skip
            and is_usual
            and isinstance(graph, Ninja)
            and self._is_configured(note, commands)
        ):
            graph.make([MANIFEST], run)
        else:
            note.unlink(missing_ok=True)
            for argv in commands[:first]:
                run(argv, self.source)
            _write_note(note, self._state, [digest(commands)])
        return commands[first:]

    def _is_configured(self, note: Path, commands: Sequence[Sequence[str]]) -> bool:
        """Whether ninja can be left to run cmake, which it does except for a glob's new files."""
        then, ran = _read_note(note)
        if ran != [digest(commands)] or len(then) != len(self._state):
            return False
        repos = [self._fork.repo, *([Repository(self.upstream_root)] if self._pinned else [])]
        is_test = self._fork.tests
        for repo, old, new in zip(repos, then, self._state, strict=True):
            if not (old.isalnum() and repo.resolve(old)):
                return False
            added_or_deleted = repo.changed_files(ObjectId(old), ObjectId(new), "AD")
            if any(path not in is_test or "CMakeLists" in path for path in added_or_deleted):
                return False
        return True


def _runner(executor: Executor, file: IO[bytes], limit: float, env: dict[str, str]) -> RunStep:
    """A function that runs the commands of one build, within one time limit and into one log."""
    deadline = time.monotonic() + limit

    def run(argv: Sequence[str], directory: Path) -> None:
        """Run one command. Raises _StepError unless it succeeds."""
        program = Path(argv[0]).name

        def record(chunk: bytes) -> None:
            if file.tell() < _MAX_LOG_BYTES:
                file.write(chunk)
            for done, total, percent in _STEP.findall(chunk)[-1:]:
                building.update(int(done or percent), int(total or 100))

        command = without_credentials(f"cd {shlex.quote(str(directory))} && {shlex.join(argv)}")
        file.write(f"$ {command}\n".encode(errors="replace"))
        left = max(deadline - time.monotonic(), 0.001)
        try:
            with stage(f"Building with {program}") as building:
                ended = executor.run(Call(argv, directory, left, watch=record, env=env))
            if ended.status == 0:
                return
            check_machine(ended.log)
            if ended.status is None or "Killed signal terminated program" in ended.log:
                raise BrokenError(f"{program} ran out of time or memory", ended.log)
            status, detail, excerpt = Status.FAILED, headline(program, ended), ended.log
        except BrokenError as error:
            status, detail, excerpt = Status.ERROR, str(error), error.log
        raise _StepError(
            Result(BUILD, None, BUILD, status, detail=detail, log=excerpt, command=command)
        )

    return run


def build_directory(fork: Fork) -> Path:
    named = fork.config.build and fork.config.build.directory
    home = fork.config_path.parent / expand_home(named) if named else fork.state_directory / "build"
    return home.resolve()


def unmet_need(fork: Fork, recipe: Recipe, executor: Executor) -> Result | None:
    """The result to report for a build, if one of its `needs` fails on this machine."""
    home = fork.config_path.parent
    for words in recipe.table.needs:
        argv = [fill_in(word, {"fork": home}) for word in words]
        with suppress(BrokenError):
            if executor.run(Call(argv, home, _NEED_SECONDS)).status == 0:
                continue
        detail = f"its build needs `{shlex.join(argv)}`, which fails here"
        if name := recipe.validator:
            job = Job(name, None, name)
            return job.result(Status.NOT_RUN, detail=detail, optional=True, pending="waiting")
        return Result(BUILD, None, BUILD, Status.ERROR, detail=detail)
    return None


def can_be_built(fork: Fork, validator: Validator) -> bool:
    """Whether this machine meets the needs of a validator's own build."""
    if validator.own_build is None:
        return True
    with Processes() as processes:
        recipe = Recipe(validator.own_build, validator.name)
        return unmet_need(fork, recipe, Executor(processes, {}, 0)) is None


def compiler_cache() -> str | None:
    return next(filter(shutil.which, ("ccache", "sccache")), None)


def compiler_cache_settings(commands: Sequence[Sequence[str]], source: Path) -> dict[str, str]:
    """The variables that make CMake use ccache or sccache, unless the user has chosen."""
    # With paths relative to the source, another checkout finds the same objects.
    settings = {"CCACHE_BASEDIR": str(source), "SCCACHE_BASEDIRS": str(source)}
    is_chosen = any(_OWN_CACHE_SETTING.search(word) for argv in commands for word in argv)
    if not is_chosen and (program := compiler_cache()):
        settings |= {f"CMAKE_{language}_COMPILER_LAUNCHER": program for language in ("C", "CXX")}
    return {name: value for name, value in settings.items() if name not in os.environ}


def _write_note(note: Path, state: list[str], done: list[str]) -> None:
    write_atomically(note, json.dumps([state, done]).encode())


def _read_note(note: Path) -> tuple[list[str], list[str]]:
    """The two lists in one of the build directory's notes. A damaged note counts as none."""
    with suppress(OSError, ValidationError):
        return _NOTE.validate_json(note.read_bytes())
    return [], []


def _warn_of_undone(work: ObjectId | None, where: str = "") -> None:
    if work:
        log.warning(
            "Your changes in the build worktree were undone, and kept as commit %s (%s%s).",
            short(work),
            DISCARDED,
            where,
        )


def _ninja_limits(commands: Sequence[Sequence[str]]) -> list[str]:
    """The -j and -l that the user gives ninja."""
    last = next((argv for argv in reversed(commands) if Path(argv[0]).name == "ninja"), ())
    return [flag + value for flag, value in re.findall(r" (-[jl]) ?([\d.]+)", " ".join(last))]
