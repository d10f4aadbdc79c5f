"""Building a commit in a worktree that is kept for the purpose."""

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

from syncer.config.validators import BUILD, RecipeTable
from syncer.credentials import without_credentials
from syncer.files import digest, exclusive, expand_home, keep_newest
from syncer.fork.fork import Fork
from syncer.fork.session import open_session
from syncer.git.checkout import check_out, restore_files
from syncer.git.objects import ObjectId, short
from syncer.git.worktree import DISCARDED
from syncer.process import end_leftovers
from syncer.progress import stage
from syncer.validate.executor import BrokenError, Call, Executor, check_machine, headline
from syncer.validate.ninja import MANIFEST, Ninja
from syncer.validate.results import Result, Status
from syncer.validate.toolchain import remove_tools
from syncer.validate.validator import fill_in
from syncer.validate.validators.lit.test_file import is_tool_under_test

log = logging.getLogger(__name__)

_KEPT_LOGS = 50
_MAX_LOG_BYTES = 1 << 28
_NEED_SECONDS = 60
# build.directory may hold logs of the user's too.
_OUR_LOG = re.compile(r"[0-9a-f]{12}-\d{8}-\d{6}\.log")
# ninja's `[12/1689]`, or make's `[ 45%]` in a build that CMake wrote.
_STEP = re.compile(rb"^\[(?:(\d{1,9})/(\d{1,9})| *(\d{1,3})%)\]", re.MULTILINE)
_OWN_CACHE_SETTING = re.compile(r"COMPILER_LAUNCHER|CCACHE_BUILD")


@dataclass(frozen=True)
class Recipe:
    """A build's commands, and whose build it is."""

    table: RecipeTable
    validator: str | None = None
    """The validator whose own build it is. None for [build]."""

    @property
    def directory_name(self) -> str:
        return f"build-{self.validator}" if self.validator else "build"


@dataclass(frozen=True)
class BuildResult:
    """Where a build left its output and its log, and its failure if it had one."""

    output: Path
    log: Path
    failure: Result | None
    ninja: Ninja | None = None


class BuildWorktree:
    """The worktree in which commits are checked out and built, one at a time."""

    def __init__(self, fork: Fork, executor: Executor) -> None:
        self._fork, self._executor = fork, executor
        self._home = build_directory(fork)
        self.source = self._home / "source"

    @contextmanager
    def at(self, commit: ObjectId) -> Iterator[None]:
        """Hold the worktree for the block, whatever other runs want, and check a commit out."""
        sessions = self._home / "running-sessions"
        with exclusive(self._home / "mutex", "the build worktree"):
            if sessions.exists():
                # A killed run's compiler would write its commit's code into this one's build.
                end_leftovers(sessions, self.source)
            with self._executor.processes.logging_sessions(sessions):
                self._check_out(commit)
                yield

    def build(
        self, recipe: Recipe, targets: Collection[str] = (), fresh: bool = False
    ) -> BuildResult:
        """Run a recipe on the commit that is checked out, and make any further `targets`."""
        commit, output = self._commit, self.source / recipe.directory_name
        output.mkdir(exist_ok=True)
        last, this = self._home / f"last-{output.name}", f"{commit} {digest(recipe.table.commands)}"
        is_ninja = (output / MANIFEST).exists()
        if not last.exists() or last.read_text() != this:
            # ninja remakes what is out of date. A script may leave another commit's tool behind.
            remove_tools(output, () if is_ninja else [*filter(is_tool_under_test, targets)])
            last.write_text(this)
        path = self._new_log()
        log.info("Building %s. The log is %s", short(commit), path)
        commands = self._commands(recipe, output)
        deadline = time.monotonic() + recipe.table.timeout
        configured = output / ".syncer-configured"
        env = compiler_cache_settings(commands, self.source)
        with path.open("ab", buffering=0) as file:
            if is_ninja and not fresh and self._is_configured(configured, commands):
                failure = self._run_all(_after_cmake(commands), deadline, file, env)
            else:
                configured.unlink(missing_ok=True)
                if not (failure := self._run_all(commands, deadline, file, env)):
                    configured.write_text(f"{commit} {digest(commands)}")
            ninja = None if failure else Ninja.find(output, self.source, self._executor)
            if ninja and (more := ninja.targets(targets)):
                argv = ["ninja", "-C", str(ninja.directory), *_ninja_limits(commands), *more]
                failure = self._run_all([argv], deadline, file, env)
        return BuildResult(output, path, failure, ninja)

    def blame(
        self, failure: Result, recipe: Recipe, targets: Collection[str], start: ObjectId
    ) -> Result:
        """A build's failure, turned into an error if `start` does not build either.

        It is built again even if it once built, since the machine may have changed.
        """
        if failure.status is not Status.FAILED:
            return failure
        log.info("The build failed. Trying it without the branch's commits")
        self._check_out(start)
        without = self.build(recipe, targets).failure
        if without is None:
            return failure
        detail = (
            f"{self._fork.target} does not build here either, at {short(start)}: {without.detail}"
        )
        return replace(without, status=Status.ERROR, detail=detail)

    def restore(self, paths: Collection[str]) -> None:
        """Undo syncer's own edits to files of the commit, so that none is taken for the user's."""
        restore_files(self._fork.repo, self.source, paths)

    @stage("Checking out the source")
    def _check_out(self, commit: ObjectId) -> None:
        log.info("Checking out %s in %s", short(commit), self.source)
        if work := check_out(self._fork.repo, self.source, commit):
            log.warning(
                "Your changes in the build worktree were undone, and kept as commit %s (%s).",
                short(work),
                DISCARDED,
            )
        self._commit = commit

    def _new_log(self) -> Path:
        directory = self._home / "logs"
        directory.mkdir(exist_ok=True)
        keep_newest((f for f in directory.iterdir() if _OUR_LOG.fullmatch(f.name)), _KEPT_LOGS - 1)
        return directory / f"{short(self._commit)}-{time.strftime('%Y%m%d-%H%M%S')}.log"

    def _commands(self, recipe: Recipe, output: Path) -> list[list[str]]:
        fork = self._fork
        values: dict[str, object] = {
            "source": self.source,
            "build": output,
            "fork": fork.config_path.parent,
        }
        if not fork.layout.is_vendored:
            with open_session(fork) as session:
                if pinned := fork.layout.pinned_source(session, self._commit):
                    values |= {"pin": pinned.commit, "pin_url": pinned.url}
        return [[fill_in(word, values) for word in words] for words in recipe.table.commands]

    def _is_configured(self, note: Path, commands: Sequence[Sequence[str]]) -> bool:
        """Whether ninja can be left to run cmake, which it does except for a glob's new files."""
        commit, _, ran = note.read_text().partition(" ") if note.exists() else ("", "", "")
        repo = self._fork.repo
        if ran != digest(commands) or not repo.resolve(commit):
            return False
        is_test = self._fork.tests
        added_or_deleted = repo.changed_files(ObjectId(commit), self._commit, "AD")
        return all(path in is_test and "CMakeLists" not in path for path in added_or_deleted)

    def _run_all(
        self,
        commands: Sequence[Sequence[str]],
        deadline: float,
        file: IO[bytes],
        env: dict[str, str],
    ) -> Result | None:
        for argv in commands:
            failure = self._step(argv, max(deadline - time.monotonic(), 0.001), file, env)
            if failure:
                return failure
        return None

    def _step(
        self, argv: Sequence[str], limit: float, file: IO[bytes], env: dict[str, str]
    ) -> Result | None:
        def record(chunk: bytes) -> None:
            if file.tell() < _MAX_LOG_BYTES:
                file.write(chunk)
            for done, total, percent in _STEP.findall(chunk)[-1:]:
                building.update(int(done or percent), int(total or 100))

        command = without_credentials(f"cd {shlex.quote(str(self.source))} && {shlex.join(argv)}")
        file.write(f"$ {command}\n".encode(errors="replace"))
        program = Path(argv[0]).name
        try:
            with stage(f"Building with {program}") as building:
                ended = self._executor.run(Call(argv, self.source, limit, watch=record, env=env))
            if ended.status == 0:
                return None
            check_machine(ended.log)
            if ended.status is None or "Killed signal terminated program" in ended.log:
                raise BrokenError(f"{program} ran out of time or memory", ended.log)
            status, detail, excerpt = Status.FAILED, headline(program, ended), ended.log
        except BrokenError as error:
            status, detail, excerpt = Status.ERROR, str(error), error.log
        return Result(BUILD, None, BUILD, status, detail=detail, log=excerpt, command=command)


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
            return Result(name, None, name, Status.NOT_RUN, detail=detail, optional=True)
        return Result(BUILD, None, BUILD, Status.ERROR, detail=detail)
    return None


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


def _after_cmake(commands: Sequence[Sequence[str]]) -> Sequence[Sequence[str]]:
    """The commands without a first `cmake -B` that only ninja follows."""
    programs = [Path(argv[0]).name for argv in commands]
    is_usual = programs[0] == "cmake" and "-B" in commands[0] and set(programs[1:]) == {"ninja"}
    return commands[1:] if is_usual else commands


def _ninja_limits(commands: Sequence[Sequence[str]]) -> list[str]:
    """The -j and -l that the user gives ninja."""
    last = next((argv for argv in reversed(commands) if Path(argv[0]).name == "ninja"), ())
    return [flag + value for flag, value in re.findall(r" (-[jl]) ?([\d.]+)", " ".join(last))]
