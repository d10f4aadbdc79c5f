"""One GitHub Actions workflow, its runs and their artifacts."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import IO, TYPE_CHECKING

from syncer.github.connection import Connection, RepositoryClient

if TYPE_CHECKING:
    from github.WorkflowRun import WorkflowRun

_SEARCHED_RUNS = 1000


@dataclass(frozen=True)
class ActionsRun:
    """A run of a workflow, at its latest attempt."""

    id: int
    url: str
    attempt: int
    conclusion: str | None
    """How the run ended, such as `success`. None while it runs."""


@dataclass(frozen=True)
class Artifact:
    """An archive that a run uploaded."""

    id: int
    name: str
    size: int
    expired: bool


class Workflow(RepositoryClient):
    """Starts a workflow, and reads its runs."""

    def __init__(self, connection: Connection, repo: str, file: str) -> None:
        super().__init__(connection, repo)
        self.file = file

    def dispatch(self, ref: str, inputs: Mapping[str, str]) -> str | None:
        """Start a run, and return its URL. Older servers do not tell it."""
        # PyGithub's own call reads the reply only with a parameter that the API has dropped.
        path = f"/repos/{self.repo}/actions/workflows/{self.file}/dispatches"
        request = {"ref": ref, "inputs": dict(inputs)}
        _, started = self._connection.call(
            lambda: self._connection.requester.requestJsonAndCheck("POST", path, input=request)
        )
        return str(started["html_url"]) if started else None

    def run_named(self, word: str, since: str) -> ActionsRun | None:
        """The run, created on or after a date, whose `run-name` holds this word."""

        def search() -> ActionsRun | None:
            workflow = self._remote.get_workflow(self.file)
            runs = workflow.get_runs(event="workflow_dispatch", created=f">={since}")
            named = (run for run in islice(runs, _SEARCHED_RUNS) if word in run.display_title)
            return next(map(_run, named), None)

        return self._connection.find(search)

    def newest_runs(self) -> list[ActionsRun]:
        """Return the newest dispatched runs, as many as one request lists."""

        def first_page() -> list[ActionsRun]:
            runs = self._remote.get_workflow(self.file).get_runs(event="workflow_dispatch")
            return list(map(_run, runs.get_page(0)))

        return self._connection.find(first_page) or []

    def run(self, number: int) -> ActionsRun | None:
        return self._connection.find(lambda: _run(self._remote.get_workflow_run(number)))

    def artifacts(self, run: int) -> list[Artifact]:
        """List a run's artifacts. Of a job that was run again, only the newest counts."""
        remote = self._remote.get_workflow_run(run)
        found = self._connection.call(lambda: list(remote.get_artifacts()))
        newest = {item.name: item for item in sorted(found, key=lambda item: item.id)}
        return [Artifact(a.id, a.name, a.size_in_bytes, a.expired) for a in newest.values()]

    def unsuccessful_jobs(self, run: int) -> list[str]:
        remote = self._remote.get_workflow_run(run)
        jobs = self._connection.call(lambda: list(remote.jobs()))
        return [
            f"{j.name}: {j.conclusion}, {j.html_url}" for j in jobs if j.conclusion != "success"
        ]

    def download(self, artifact: Artifact, archive: IO[bytes]) -> None:
        import requests

        def fetch() -> None:
            # PyGithub's own download asks for a media type that this endpoint does not offer.
            path = f"/repos/{self.repo}/actions/artifacts/{artifact.id}/zip"
            headers, _ = self._connection.requester.requestJsonAndCheck("GET", path)
            # The link is signed and on another host, so the token stays behind.
            with requests.get(headers.get("location", ""), stream=True, timeout=60) as reply:
                reply.raise_for_status()
                archive.writelines(reply.iter_content(1 << 16))

        self._connection.call(fetch)


class RecentRuns:
    """Which runs are going, from one request for each workflow in place of one for each run."""

    def __init__(self, fresh_seconds: float) -> None:
        self._fresh_seconds = fresh_seconds
        self._going: dict[str, tuple[float, set[str]]] = {}

    def is_going(self, workflow: Workflow, url: str) -> bool:
        """Whether a run was going a moment ago. If not, only its own record tells what it is."""
        until, urls = self._going.get(workflow.file, (0.0, set()))
        if time.monotonic() > until:
            urls = {run.url for run in workflow.newest_runs() if run.conclusion is None}
            self._going[workflow.file] = time.monotonic() + self._fresh_seconds, urls
        return url in urls


def _run(run: "WorkflowRun") -> ActionsRun:
    conclusion = run.conclusion if run.status == "completed" else None
    return ActionsRun(run.id, run.html_url, run.run_attempt, conclusion)
