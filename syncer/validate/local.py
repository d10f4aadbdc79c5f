"""Running the local validators on one commit: reuse what is stored, and build only for the rest."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

from syncer.config.validators import BuildTable
from syncer.files import digest
from syncer.fork.fork import Fork
from syncer.phrases import count
from syncer.validate.build import BuildSite
from syncer.validate.journal import Journal, Shelf
from syncer.validate.pool import run_jobs
from syncer.validate.provenance import provenance
from syncer.validate.results import Result, Status, ToolchainFacts
from syncer.validate.toolchain import Toolchain, toolchain_in
from syncer.validate.validator import Bench, Job, Validator, outside_inputs

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LocalRun:
    fork: Fork
    bench: Bench
    threads: ThreadPoolExecutor
    at_once: int
    fresh: bool

    def run(self, work: Mapping[Validator, Sequence[Job]]) -> tuple[ToolchainFacts, list[Result]]:
        """With no toolchain on the bench, the config's build makes one."""
        bench, given = self.bench, self.bench.toolchain
        recipe = None if given else self.fork.config.build
        identity = given.fingerprint() if given else self._recipe_identity()
        shelf = Shelf(self.fork.state_directory, bench.tree)
        journals = {v: shelf.journal(identity, v.name, v.settings()) for v in work}
        done = self._stored(work, journals)
        todo = {v: left for v, jobs in work.items() if (left := [j for j in jobs if j not in done])}
        facts = self._facts(given) if not recipe else None if self.fresh else shelf.facts(identity)
        builds = recipe and (todo or not facts)
        with ExitStack() as stack:
            site = BuildSite(self.fork)
            if builds or any(validator.needs_source for validator in todo):
                stack.enter_context(site.at(bench.commit))
                bench = replace(bench, source=site.source)
            if recipe and builds:
                facts, built = _build(site, recipe, bench)
                shelf.keep_facts(identity, None if isinstance(built, Result) else facts)
                if isinstance(built, Result):
                    return facts, [built, *_not_run(job for jobs in work.values() for job in jobs)]
                bench = replace(bench, toolchain=built)
            for validator, jobs in todo.items():
                keep = partial(self._keep, journals[validator], done)
                at_once = min(self.at_once, validator.most_at_once or self.at_once)
                run_jobs(self.threads, validator, jobs, bench, at_once, keep)
        assert facts
        results = [result for jobs in work.values() for job in jobs for result in done[job]]
        if given and todo and given.fingerprint() != identity:
            detail = "it was rebuilt during the run. Run the command again"
            results.append(Result("toolchain", None, "toolchain", Status.ERROR, detail=detail))
        return replace(facts, built_from=bench.commit) if recipe else facts, results

    def _recipe_identity(self) -> str:
        commands = self.fork.config.build.commands if self.fork.config.build else ()
        words = (word for argv in commands for word in argv)
        return digest(
            [commands, outside_inputs(words, self.fork.config_path.parent, folders=False)]
        )

    def _facts(self, toolchain: Toolchain | None) -> ToolchainFacts:
        if toolchain:
            return provenance(toolchain, self.fork.repo, self.bench.commit)
        evidence = "the commands ran in a checkout of this tree"
        return ToolchainFacts(built_from=self.bench.commit, evidence=evidence)

    def _stored(
        self, work: Mapping[Validator, Sequence[Job]], journals: Mapping[Validator, Journal]
    ) -> dict[Job, list[Result]]:
        done: dict[Job, list[Result]] = {}
        for validator, jobs in work.items():
            entries = {} if self.fresh else journals[validator].read()
            done |= {job: found for job in jobs if (found := entries.get(self._key(job)))}
        if done:
            log.info("Reusing the results of %s. --fresh runs them again", count(len(done), "case"))
        return done

    def _keep(
        self, journal: Journal, done: dict[Job, list[Result]], job: Job, results: list[Result]
    ) -> None:
        done[job] = results
        # A broken machine may be mended by the next run.
        journal.write(self._key(job), [] if any(r.is_unjudged for r in results) else results)

    def _key(self, job: Job) -> str:
        return f"{job.arch} ({self.bench.machines.place(job.arch)}) {job.case}"


def _build(
    site: BuildSite, recipe: BuildTable, bench: Bench
) -> tuple[ToolchainFacts, Toolchain | Result]:
    """The toolchain, or the build's failure."""
    build_log, failure = site.build(recipe, bench.commit, bench.machines)
    if failure:
        return ToolchainFacts(evidence="the build failed", build_log=str(build_log)), failure
    built, evidence = toolchain_in(site.output), "syncer built it from this tree"
    return ToolchainFacts(str(built.path), built.version, None, evidence, str(build_log)), built


def _not_run(jobs: Iterable[Job]) -> list[Result]:
    return [job.result(Status.NOT_RUN, detail="the build did not succeed") for job in jobs]
