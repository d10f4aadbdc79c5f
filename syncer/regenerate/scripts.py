"""Running each test's own script with tools built from the resolved source, and then the test."""

import glob
import logging
import os
import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from syncer.config.validators import LitTable
from syncer.errors import ExternalError
from syncer.fork.fork import Fork
from syncer.fork.layout.protocol import PinnedSource
from syncer.git.objects import ObjectId, directories_of, under
from syncer.phrases import count
from syncer.process import Processes
from syncer.regenerate.merge import Regeneration
from syncer.validate.build import BuildWorktree, Recipe, Wanted, unmet_need
from syncer.validate.executor import BrokenError, Call, Executor, headline
from syncer.validate.results import Result, Status
from syncer.validate.selection import ValidateRequest, jobs_at_once
from syncer.validate.toolchain import Toolchain, toolchain_in
from syncer.validate.validator import Job
from syncer.validate.validators.lit.runner import Lit, missing_tools
from syncer.validate.validators.lit.test_file import UTILITIES, possible_targets

log = logging.getLogger(__name__)

# The name comes from upstream's text, so nothing but one of LLVM's update scripts is run.
_SCRIPT = re.compile(r"update_\w+\.py")
# This script calls opt, whatever the RUN lines say.
_EXTRA_TOOLS = {"update_cc_test_checks.py": {"opt"}}


class BuildError(ExternalError):
    """The resolved source did not build."""

    def __init__(self, result: Result, build_log: Path | None) -> None:
        where = f" The log is {build_log}." if build_log else ""
        super().__init__(
            f"The resolved source was not built: {result.detail}. The conflict is as it was.{where}"
        )
        self.result = result


def run_scripts(
    fork: Fork,
    commit: ObjectId,
    regeneration: Regeneration,
    start: ObjectId | None = None,
    pinned: PinnedSource | None = None,
) -> None:
    """Build `commit`, which holds the resolved source, and regenerate the merged tests there.

    `pinned` holds that source instead, if no commit of the fork pins it yet.
    If the build fails, `start` is built to tell whether the commit is at fault.
    """
    assert fork.config.build
    recipe = Recipe(fork.config.build)
    at_once = jobs_at_once(fork, ValidateRequest())
    with ThreadPoolExecutor(at_once) as threads, Processes() as processes:
        executor = Executor(processes, {}, 0)
        if failure := unmet_need(fork, recipe, executor):
            raise BuildError(failure, None)
        worktree = BuildWorktree(fork, executor)
        with worktree.at(commit, pinned):
            scripts = _find_scripts(fork, worktree.upstream_root, regeneration)
            if not scripts:
                return
            targets = set(UTILITIES)
            for test in regeneration.merged.values():
                targets |= possible_targets(test.text) | _EXTRA_TOOLS.get(test.script, set())
            built = worktree.build(recipe, Wanted(helpers=frozenset(targets)), start)
            if built.failure:
                raise BuildError(built.failure, built.log)
            toolchain = toolchain_in(built.output)
            tables, source = fork.config.all_validators.values(), worktree.upstream_root
            limit = next((t for t in tables if isinstance(t, LitTable)), LitTable()).timeout
            run = _ScriptRun(fork.prefix, source, toolchain, executor, regeneration, limit)
            log.info("Regenerating %s", count(len(scripts), "test"))
            try:
                list(threads.map(run.regenerate, scripts, scripts.values()))
                run.test(at_once)
            finally:
                worktree.restore([under(fork.prefix, path) for path in scripts])


def _find_scripts(fork: Fork, source: Path, regeneration: Regeneration) -> dict[str, Path]:
    """Each test's script, from its own project's utils or from LLVM's."""
    scripts = {}
    for path, test in list(regeneration.merged.items()):
        homes = (
            source / fork.prefix / top / "utils" for top in (*directories_of(path), "llvm", "")
        )
        script = next(filter(Path.is_file, (home / test.script for home in homes)), None)
        if script and _SCRIPT.fullmatch(test.script):
            scripts[path] = script
        else:
            regeneration.leave(path, f"it names {test.script}, which is no update script here")
    return scripts


@dataclass
class _ScriptRun:
    """Runs the update scripts, and then the tests, in the build worktree."""

    prefix: str
    source: Path
    toolchain: Toolchain
    executor: Executor
    regeneration: Regeneration
    limit: float

    def regenerate(self, path: str, script: Path) -> None:
        regeneration, file = self.regeneration, self.source / self.prefix / path
        text = regeneration.merged[path].text
        # The script would take the machine's own tool from PATH instead.
        if absent := missing_tools(self.toolchain, text):
            regeneration.leave(path, f"the build has no {absent[0]}")
            return
        file.write_bytes(os.fsencode(text))
        tools = os.pathsep.join([*map(str, self.toolchain.directories), *os.get_exec_path()])
        argv = [sys.executable, "-B", str(script), glob.escape(str(file))]
        try:
            # The scripts do not substitute %t, so a RUN line may write a file of that name.
            with tempfile.TemporaryDirectory(prefix="syncer-") as scratch:
                ended = self.executor.run(
                    Call(argv, Path(scratch), self.limit, env={"PATH": tools})
                )
        except BrokenError as error:
            regeneration.leave(path, str(error))
            return
        log.debug("%s", ended.log)
        if ended.status != 0:
            regeneration.leave(path, headline(script.name, ended))
            return
        regeneration.accept(path, file.read_bytes())
        if path in regeneration.done:
            file.write_bytes(regeneration.done[path])

    def test(self, at_once: int) -> None:
        """Run the regenerated tests. One that fails stays in conflict."""
        paths = {under(self.prefix, path): path for path in sorted(self.regeneration.done)}
        if not paths:
            return
        log.info("Running %s", count(len(paths), "regenerated test"))
        try:
            lit = Lit(self.toolchain, self.source, self.executor, at_once, self.limit)
            results = lit.run(Job("lit", None, place) for place in paths)
        except BrokenError as error:
            log.warning("The regenerated tests were not run: %s.", error)
            return
        for result in results:
            if result.status is Status.FAILED:
                reason = f"it fails once regenerated: {result.detail}"
                self.regeneration.leave(paths[result.case], reason)
            elif result.status is not Status.PASSED:
                log.warning("%s was regenerated, but not tested: %s.", result.case, result.detail)
