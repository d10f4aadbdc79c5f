"""What a commit has to show locally, and what its results add up to.

A pass is earned. The checklist starts from what the branch changes and what the config asks for:
each job, each changed file, and the target's side of each failure or lower level. An item that no
result answers becomes a result that is `not-run`, so that it blocks by itself.

`validate` fills the list in by building and running. `propose`, `run` and `land` fill in the same
list from stored results.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

from syncer.config.validators import BUILD
from syncer.fork.fork import Fork
from syncer.git.objects import Commit
from syncer.phrases import listing
from syncer.validate.branch import BranchChanges
from syncer.validate.inherited import (
    KnownFailures,
    doubtful_jobs,
    excusable_jobs,
    held_against,
    with_changed_code,
)
from syncer.validate.local import ON_TARGET, LocalResults, StoredRun, Work
from syncer.validate.results import NO_VALIDATOR, Result, Status, Unchecked
from syncer.validate.validator import Job, Validator
from syncer.validate.validators.lit.validator import LitValidator

_CHANGES = "changes"
_SPARED = "not run, because an earlier check failed"


@dataclass
class Findings(LocalResults):
    """A checklist, as far as it could be filled in."""

    unchecked: tuple[Unchecked, ...] = ()
    change_is_unchecked: bool = False
    left_out: list[str] = field(default_factory=list)
    """The directories of tests that `--quick` left out."""


@dataclass(frozen=True)
class Checklist:
    """All that one commit has to show to the local validators."""

    fork: Fork
    commit: Commit
    changes: BranchChanges
    work: Work
    is_quick: bool = False
    """Leave out the directories of tests."""
    is_thorough: bool = False
    """Run the directories of tests even after a failure."""

    def fill_in(self, run: StoredRun) -> Findings:
        """Get the branch's own tests and the convolutions answered, and then the directories."""
        first = {v: [job for job in jobs if not job.directory] for v, jobs in self.work.items()}
        answers = run.results(self.commit, first, self.changes)
        found = Findings(answers.facts)
        self._add(found, run, answers)
        later = {
            validator: needed
            for validator, jobs in self.work.items()
            if (needed := validator.needed([job for job in jobs if job.directory], found.built))
        }
        directories = dict.fromkeys((j.validator, j.directory) for js in later.values() for j in js)
        has_failed = any(result.is_new_failure for result in found.results)
        if self.is_quick:
            found.left_out = [directory for _, directory in directories]
        elif answers.did_not_build or (has_failed and not self.is_thorough):
            jobs = (Job(name, None, directory) for name, directory in directories)
            found.results += (job.result(Status.NOT_RUN, detail=_SPARED) for job in jobs)
        elif later:
            self._add(found, run, run.results(self.commit, later, self.changes, part="directories"))
        if found.facts.built_from:
            self._account_for_changes(found)
        return found

    def _add(self, found: Findings, run: StoredRun, answers: LocalResults) -> None:
        """Take some results in, judged against the config's known failures and the target."""
        results = list(KnownFailures(self.fork.config.known_failure).mark(answers.results))
        # A toolchain of the user's own would be the same on both sides.
        if self.changes.start and not run.has_users_tools:
            results = self._against_target(found, run, self.changes.start, results)
        found.add(replace(answers, results=results))

    def _against_target(
        self, found: Findings, run: StoredRun, start: Commit, results: list[Result]
    ) -> list[Result]:
        failing, doubtful = excusable_jobs(self.work, results), doubtful_jobs(self.work, results)
        if asked := dict.fromkeys([*failing, *doubtful]):
            on_target = run.results(start, self._work_of(asked), BranchChanges(), part=ON_TARGET)
            found.missing |= on_target.missing
            results = held_against(results, on_target.results)
            if doubtful:
                errors = (r for r in on_target.results if r.status is Status.ERROR)
                results += (r for r in errors if r.validator == BUILD)
        kernels = [Job(r.validator, r.arch, r.case, r.operation) for r in results if r.code]
        return with_changed_code(results, run.stored(start, self._work_of(kernels)))

    def _work_of(self, jobs: Iterable[Job]) -> Work:
        wanted = dict.fromkeys(jobs)
        work = {v: [job for job in wanted if job.validator == v.name] for v in self.work}
        return {validator: jobs for validator, jobs in work.items() if jobs}

    def _account_for_changes(self, found: Findings) -> None:
        """Name the changed files that nothing built or ran."""
        changes, validators = self.changes, list(self.work)
        has_lit = any(isinstance(validator, LitValidator) for validator in validators)
        if changes.problem and (self.fork.config.build or has_lit):
            detail = f"cannot tell what the branch changes: {changes.problem}"
            found.results.append(Result(_CHANGES, None, _CHANGES, Status.ERROR, detail=detail))
        if any(result.validator == BUILD for result in found.results):
            return
        found.unchecked = _unchecked(changes, validators, found)
        # A command that names none of the build's tools may check anything.
        is_certain = bool(changes.files) and not any(v.is_opaque for v in validators)
        paths = {item.path for item in found.unchecked}
        found.change_is_unchecked = is_certain and paths >= set(changes.files)


def _unchecked(
    changes: BranchChanges, validators: Collection[Validator], found: LocalResults
) -> tuple[Unchecked, ...]:
    """The changed sources that nothing built, and the changed tests that nothing ran."""
    lit = {validator.name for validator in validators if isinstance(validator, LitValidator)}
    own = set(changes.tests)
    tests = [result for result in found.results if result.validator in lit and result.case in own]
    ran = {test.case for test in tests if test.status in (Status.PASSED, Status.FAILED)}
    skipped = {test.case: test.detail for test in tests if test.case not in ran}
    opaque = [validator.name for validator in validators if validator.is_opaque]
    sources: list[Unchecked] = []
    if found.is_exact or len(opaque) < len(validators):
        doubt = f"unless {listing(opaque)} does" if opaque else ""
        # A unit test that was only compiled has not run.
        read = {path for path in found.built if "unittests/" not in path}
        for path in own - ran - read:
            skipped.setdefault(path, ", ".join(filter(None, (NO_VALIDATOR, doubt))))
        sources = [Unchecked(p, "source", doubt) for p in changes.sources if p not in found.built]
    return (*sources, *(Unchecked(path, "test", why) for path, why in sorted(skipped.items())))
