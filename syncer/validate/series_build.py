"""Builds with [build] for `pick --build`, and says what a branch that does not build may lack."""

import logging
from dataclasses import replace
from pathlib import Path

from syncer.errors import SyncerError, UsageError
from syncer.fork.advice import advised
from syncer.fork.fork import Fork
from syncer.fork.session import open_session
from syncer.fork.state import ForkState
from syncer.git.objects import ObjectId, short
from syncer.phrases import listing
from syncer.pick.build import likely_suppliers, picks_between
from syncer.pick.plan import Build
from syncer.process import Processes
from syncer.validate.branch import BranchChanges, branch_changes
from syncer.validate.build import BuildResult, BuildWorktree, Recipe, Wanted, unmet_need
from syncer.validate.coverage import built_files
from syncer.validate.executor import Executor
from syncer.validate.results import Result, Status
from syncer.validate.toolchain import LLC, toolchain_in

log = logging.getLogger(__name__)


class SeriesBuilder:
    """Builds in the worktree that `validate` uses, which then finds the work done."""

    def __init__(self, fork: Fork) -> None:
        if fork.config.build is None:
            raise UsageError(
                f"--build needs a [build] table. Add one to {fork.config_path}: the presets have "
                "examples."
            )
        self._fork, self._recipe = fork, Recipe(fork.config.build)

    def build(self, commit: ObjectId, blame: bool) -> Build:
        fork, recipe = self._fork, self._recipe
        with Processes() as processes:
            executor = Executor(processes, {}, fork.config.validation.launch_timeout)
            if unmet := unmet_need(fork, recipe, executor):
                return Build("broken", unmet.detail)
            changes = self._changes(commit)
            start = changes.start.id if blame and changes.start else None
            worktree = BuildWorktree(fork, executor)
            with worktree.at(commit):
                built = worktree.build(recipe, Wanted(files=changes.compilable), start)
                if built.failure is None:
                    return self._accounted(built, changes)
        is_series_fault, detail = built.failure.status is Status.FAILED, built.failure.detail
        return Build("failed" if is_series_fault else "broken", detail, str(built.log))

    def fork_point(self, commit: ObjectId) -> ObjectId:
        start = self._changes(commit).start
        return start.id if start else commit

    def _changes(self, commit: ObjectId) -> BranchChanges:
        return branch_changes(self._fork, self._fork.repo.commits("--no-walk", commit)[0])

    def _accounted(self, built: BuildResult, changes: BranchChanges) -> Build:
        """A build that succeeded, which says nothing of the changed source that it left out."""
        tools = list(toolchain_in(built.output).tools) or [LLC]
        covered = built_files(self._fork, changes, tools, built.graph, built.compiled)
        if not (others := [path for path in changes.sources if path not in covered]):
            return Build("built", log=str(built.log))
        detail = f"[build] does not compile {listing(others, 10)}"
        if len(others) == len(changes.sources):
            return Build("not-run", detail, str(built.log))
        log.warning("%s.", detail)
        return Build("built", detail, str(built.log))


def with_likely_needs(
    fork: Fork, failure: Result, build_log: Path, start: ObjectId, revision: str
) -> Result:
    """A failed build's result, with the upstream commits that its picks likely need."""
    tip = fork.commit(revision)
    try:
        with open_session(fork) as session:
            state = ForkState(session, tip)
            likely = likely_suppliers(state, tip, picks_between(state, start, tip), build_log)
            needing = list(dict.fromkeys(found.needed_by for found in likely))
            flags = {
                "--allow-open": any(c not in session.upstream.graph for c in needing),
                "--allow-reverted": any(state.chains.holding(c)[0].live != c for c in needing),
            }
    except SyncerError as error:
        # The verdict stands without the advice.
        log.warning("Could not look for the commits that the build lacks. %s", error)
        return failure
    if not likely:
        return failure
    words = [*map(short, needing), "--build", "--with-deps", *filter(flags.get, flags)]
    needs = tuple(f"{short(p.commit)} {p.subject}, for {p.name}" for p in likely)
    return replace(failure, likely_needs=needs, remedy=advised(fork, "pick", *words))
