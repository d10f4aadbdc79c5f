"""A run of the fork's validation workflow, whose jobs each upload a report."""

import json
import re
import secrets
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from syncer.config.validators import ActionsTable
from syncer.errors import ServerError, UsageError
from syncer.git.objects import short
from syncer.github.workflows import ActionsRun, Artifact, Workflow
from syncer.validate import record
from syncer.validate.results import NOTHING_CHECKED, Level, Result, Status, Validation, Verdict
from syncer.validate.validators.remote.runs import LostError, RunRequest, RunState, WaitingError

_ARTIFACT_PREFIX = "syncer-report"
_MAX_MATRIX_JOBS, _MAX_INPUTS = 256, 25
_MAX_BYTES = record.MAX_MEBIBYTES << 20


class ActionsService:
    """Dispatches the workflow, and merges the reports in its artifacts."""

    def __init__(self, table: ActionsTable, request: RunRequest) -> None:
        self._table, self._job, self._gpus = table, request.job, request.gpus
        self._context, self._commits = request.context, request.commits
        self._workflow = Workflow(request.connection, request.commits.repo, table.workflow)
        self._recent = request.recent
        # The branch whose workflow file runs. The commit to test is an input.
        self._ref = table.ref or request.fork_branch

    def new_ticket(self) -> str:
        if len(self._gpus) * self._table.shards > _MAX_MATRIX_JOBS:
            raise ServerError(f"GitHub runs {_MAX_MATRIX_JOBS} jobs at most. Lower `shards`.", 422)
        if len(self._inputs("")) > _MAX_INPUTS:
            raise ServerError(f"GitHub takes {_MAX_INPUTS} inputs at most. Remove some.", 422)
        if not self._commits.has(self._context.commit):
            commit = short(self._context.commit)
            raise WaitingError(f"waiting for {commit} to be pushed to {self._commits.repo}")
        return secrets.token_hex(8)

    def start(self, ticket: str) -> str | None:
        try:
            return self._workflow.dispatch(self._ref, self._inputs(ticket))
        except ServerError as error:
            if error.answer == 404:
                raise ServerError(
                    f"{self._commits.repo} has no workflow {self._table.workflow} on its default "
                    "branch, or the token may not start it. `syncer init --workflow validate` "
                    "writes one.",
                    error.answer,
                ) from None
            raise

    def find(self, ticket: str, since: float) -> str | None:
        day = (datetime.fromtimestamp(since, UTC) - timedelta(minutes=1)).date()
        run = self._workflow.run_named(ticket, day.isoformat())
        return run.url if run else None

    def look(self, url: str) -> RunState:
        if self._recent and self._recent.is_going(self._workflow, url):
            return RunState(url, None)
        run = self._run(url)
        return RunState(run.url, run.conclusion and f"{run.attempt} {run.conclusion}")

    def clean_up(self, url: str) -> None:
        """A dispatch leaves the workflow as it was."""

    def collect(self, url: str) -> list[Result]:
        run = self._run(url)
        reports: list[Validation] = []
        problems: list[str] = []
        for artifact in self._workflow.artifacts(run.id):
            if artifact.name.startswith(_ARTIFACT_PREFIX):
                try:
                    reports += [self._checked(report) for report in self._reports(artifact)]
                except (UsageError, zipfile.BadZipFile) as error:
                    problems.append(f"{artifact.name}: {error}")
        results = []
        try:
            if reports:
                merged = record.merge(reports, self._gpus, Level.COMPILED)
                name = self._job.validator
                # A validator that the runner could not build is not going to run there later.
                results = [
                    replace(r, validator=f"{name}/{r.validator}", pending=None, optional=False)
                    if r.could_not_be_built
                    else replace(r, validator=f"{name}/{r.validator}")
                    for r in merged.results
                ]
                if merged.change_is_unchecked:
                    results.append(self._job.result(Status.NOT_RUN, detail=NOTHING_CHECKED))
        except UsageError as error:
            problems.append(str(error))
        all_pass = all(report.verdict is Verdict.PASSED for report in reports)
        if not results and not problems:
            problems.append(f"the run ended as {run.conclusion}, and left no report")
        elif run.conclusion != "success" and not problems and all_pass:
            problems.append(f"the run ended as {run.conclusion}, with no report of why")
        if problems:
            jobs = "\n".join(self._workflow.unsuccessful_jobs(run.id))
            detail = f"{problems[0].rstrip('.')}. --fresh starts another"
            results.append(self._job.result(Status.ERROR, detail=detail, log=jobs))
        return results

    def _inputs(self, ticket: str) -> dict[str, str]:
        count = self._table.shards
        return {
            **self._table.inputs,
            "commit": self._context.commit,
            "gpus": json.dumps(self._gpus),
            "shards": json.dumps([f"{index}/{count}" for index in range(1, count + 1)]),
            "ticket": ticket,
        }

    def _run(self, url: str) -> ActionsRun:
        number = re.search(r"/actions/runs/([0-9]{1,18})", url)
        if run := number and self._workflow.run(int(number[1])):
            return run
        raise LostError("GitHub no longer has the run")

    def _reports(self, artifact: Artifact) -> Iterator[Validation]:
        if artifact.expired or artifact.size > _MAX_BYTES:
            raise UsageError("it has expired" if artifact.expired else "it is too large")
        with tempfile.TemporaryFile() as file:
            self._workflow.download(artifact, file)
            with zipfile.ZipFile(file) as archive:
                members = [m for m in archive.infolist() if m.filename.endswith(".json")]
                if sum(member.file_size for member in members) > _MAX_BYTES:
                    raise UsageError("it is too large")
                for member in members:
                    yield record.from_json(archive.read(member), member.filename)

    def _checked(self, report: Validation) -> Validation:
        if report.tree != self._context.tree:
            raise UsageError(f"it is about another tree, that of {short(report.commit)}")
        if not report.toolchain.built_from and any(
            result.status is Status.PASSED for result in report.results
        ):
            raise UsageError("its toolchain was not built from the commit. Commit a [build] table")
        return report
