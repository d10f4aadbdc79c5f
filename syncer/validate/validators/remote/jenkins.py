"""A build of a parameterised Jenkins job, credited only with what it is known to have covered."""

import logging
import os
import re
import secrets
from collections.abc import Collection, Mapping
from functools import cached_property

from syncer.config.validators import JenkinsTable, web_address
from syncer.errors import ServerError, UsageError
from syncer.git.objects import short
from syncer.jenkins import URL_VARIABLE, Jenkins, JenkinsBuild, branch_job_name, job_path
from syncer.phrases import assignments, listing
from syncer.process import Excerpt, Finder, LineSplitter
from syncer.validate.executor import BROKEN_MACHINE
from syncer.validate.results import Level, Result, Status
from syncer.validate.validator import Job, fill_in
from syncer.validate.validators.remote.runs import LostError, RunRequest, RunState, WaitingError
from syncer.validate.validators.rocmlir.sweep_log import SweepLog

log = logging.getLogger(__name__)

_QUEUE_URL = re.compile(r"/queue/item/([0-9]{1,18})/(?:#([\w%.~-]+))?$", re.ASCII)
_BUILD_URL = re.compile(r"/job/([\w%.~-]+)/([0-9]{1,18})/$", re.ASCII)


class JenkinsService:
    """Starts a build, and judges it by its result and its log.

    Only numbers and a job's name are taken from a recorded URL, and never a host.
    """

    def __init__(self, table: JenkinsTable, request: RunRequest) -> None:
        self._table, self._job, self._gpus = table, request.job, request.gpus
        self._commits, self._commit = request.commits, request.context.commit
        self._named = request.named
        self._processes = request.context.executor.processes
        try:
            self._server = Jenkins(
                table.url or web_address(os.environ.get(URL_VARIABLE, "").strip())
            )
        except ValueError:
            raise UsageError(
                f"set {URL_VARIABLE} or `url` to Jenkins' address, such as https://ci.example.org, "
                "or pass --local"
            ) from None
        self._project = job_path(*table.job.split("/"))
        self._declared: Collection[str] = ()

    def new_ticket(self) -> str:
        job = self._server.job(self._path)
        if self._table.multibranch and (job is None or (self._required and not job.parameters)):
            if not self._server.exists(self._project):
                raise ServerError(f"Jenkins has no project {self._table.job}. Check `job`.", 404)
            # A pipeline declares its parameters by running once.
            raise WaitingError(f"waiting for Jenkins to index {self._name}, and to run it once")
        if job is None:
            raise ServerError(f"Jenkins has no job {self._table.job}. Check `job`.", 404)
        if unknown := sorted({*self._required, *self._table.restore} - job.parameters.keys()):
            raise ServerError(
                f"The job would ignore {listing(unknown)}: its parameters are "
                f"{listing(sorted(job.parameters), 40) or 'none'}. Correct the config.",
                400,
            )
        if unknown := sorted(self._parameters.keys() - job.parameters.keys()):
            log.warning(
                "The job has no %s, so its own defaults say whether those GPUs run. Correct "
                "`disable` in the config.",
                listing(unknown),
            )
        self._declared = job.parameters.keys()
        return f"{job.next_build}-{secrets.token_hex(4)}"

    def start(self, ticket: str) -> str | None:
        if effects := self._table.side_effects:
            log.warning("%s %s", self._job.validator, effects)
        sent = {name: value for name, value in self._parameters.items() if name in self._declared}
        item = self._server.start(self._path, sent, takes_parameters=bool(self._declared))
        return None if item is None else self._queue_url(item)

    def find(self, ticket: str, since: float) -> str | None:
        """Find a ticket's build. Jenkins drops unknown parameters, so a ticket is a number."""
        first = ticket.partition("-")[0]
        # The queue comes first, because items move from it to the builds.
        queued = [item for item in self._server.queued(self._path) if self._fits(item.parameters)]
        for build in reversed(self._server.builds(self._path)):
            is_ours = self._fits(build.parameters) and build.head in (None, self._commit)
            if first.isdigit() and build.number >= int(first) and is_ours:
                return self._build_url(self._path, build.number)
        return self._queue_url(queued[0].number) if queued else None

    def look(self, url: str) -> RunState:
        if queued := _QUEUE_URL.search(url):
            path = f"{self._project}/job/{queued[2]}" if queued[2] else self._project
            number = self._build_from_queue(path, int(queued[1]))
            if number is None:
                return RunState(self._server.url + queued[0], None)
            url = self._build_url(path, number)
        path, build = self._build(url)
        return RunState(self._build_url(path, build.number), build.result)

    def collect(self, url: str) -> list[Result]:
        """Judge a build that has ended, by its result and its log."""
        path, build = self._build(url)
        job, table = self._job, self._table
        excerpt, sweeps, machines = Excerpt(), SweepLog(), _MachineTrouble()
        evidence = Finder(table.evidence) if table.evidence else None

        def read(chunk: bytes) -> None:
            self._processes.sleep(0)
            excerpt.feed(chunk)
            for reader in filter(None, (evidence, sweeps, machines)):
                reader.feed(chunk)

        self._server.read_log(path, build.number, read)
        sweeps.close()
        machines.close()
        if problem := self._mismatch(build):
            detail = f"{problem}. --fresh starts another"
            return [job.result(Status.ERROR, detail=detail, log=str(excerpt))]
        if build.result == "SUCCESS" and not sweeps.failures:
            shown = evidence.matches() if evidence else table.gpus
            return self._credit({gpu.lower() for gpu in shown}, build)
        status, detail = _blame(build, machines, has_failing_cases=bool(sweeps.failures))
        # The failing cases are kept whoever is to blame, since they can be run again locally.
        return [
            job.result(status, detail=detail, log=str(excerpt)),
            *(
                Job(job.validator, case.gpu, str(case), case.operation).result(
                    status, detail=how, log=str(excerpt)
                )
                for case, how in sweeps.failures.items()
            ),
        ]

    def clean_up(self, url: str) -> None:
        if self._table.side_effects or self._table.restore:
            _restore_defaults(self._server, *self._build(url), self._table)

    def _credit(self, shown: set[str], build: JenkinsBuild) -> list[Result]:
        """Return a green build's results: a pass for each GPU that it shows and had switched on."""
        name, table = self._job.validator, self._table
        off = {gpu for gpu, key in table.disable.items() if build.parameters.get(key) == "true"}
        unseen = "the build passed, but its log does not show this GPU"
        results = [
            Result(name, gpu, name, Status.PASSED, Level(table.level))
            if gpu in shown - off
            else Result(name, gpu, name, Status.NOT_RUN, detail=unseen)
            for gpu in self._gpus
            if gpu in shown - off or gpu in table.gpus
        ]
        detail = "the build passed, but its log shows none of these GPUs. Check `evidence`"
        if shown:
            # rocMLIR's MFMA sweep, for one, takes any of three GPUs and ignores their switches.
            ran_on, asked = listing(sorted(shown), 10), listing(self._gpus, 10)
            detail = f"the build passed on {ran_on}, and not on {asked}: the job chose its GPUs"
        return results or [self._job.result(Status.NOT_RUN, detail=detail)]

    def _mismatch(self, build: JenkinsBuild) -> str | None:
        """Say why a build is not the one that was asked for, or return None if it is."""
        if not self._required.items() <= build.parameters.items():
            return "the build has other parameters than it was given"
        built = {build.head} if self._table.multibranch and build.head else build.checkouts
        if built and self._commit not in built:
            return f"the build is of {short(min(built))}, and not of {short(self._commit)}"
        if not built and not self._table.is_told_the_commit:
            return "the build does not say which commit it is of"
        return None

    def _build_from_queue(self, path: str, number: int) -> int | None:
        if item := self._server.queue_item(number):
            if item.cancelled:
                raise LostError("The build was cancelled in the queue")
            return item.build
        for build in self._server.builds(path):
            if build.queue_item == number:
                return build.number
        raise LostError("Jenkins no longer has the queued build")

    def _build(self, url: str) -> tuple[str, JenkinsBuild]:
        if found := _BUILD_URL.search(url):
            path = f"{self._project}/job/{found[1]}" if self._table.multibranch else self._project
            if build := self._server.build(path, int(found[2])):
                return path, build
        raise LostError("Jenkins no longer has the build")

    def _fits(self, parameters: Mapping[str, str]) -> bool:
        """Whether a build has what this run sends, as far as its job declares that."""
        wanted = self._parameters.items()
        return self._required.keys() <= parameters.keys() and all(
            parameters.get(name, value) == value for name, value in wanted
        )

    def _queue_url(self, item: int) -> str:
        """A queue item's URL. It names the job, since the PR may move on meanwhile."""
        name = f"#{self._path.rpartition('/')[2]}" if self._table.multibranch else ""
        return f"{self._server.url}/queue/item/{item}/{name}"

    def _build_url(self, path: str, number: int) -> str:
        return f"{self._server.url}{path}/{number}/"

    @cached_property
    def _parameters(self) -> dict[str, str]:
        """All the parameters that are sent.

        A job may leave a GPU off by default, because its nodes are often down. Only a GPU that is
        asked for by name is switched on against that.
        """
        switches = self._table.disable
        insisted = (switches[gpu] for gpu in (*self._named, *self._table.gpus) if gpu in switches)
        return dict.fromkeys(insisted, "false") | self._required

    @cached_property
    def _required(self) -> dict[str, str]:
        """The parameters without which a build is not the one that was asked for."""
        table = self._table
        values = {"commit": self._commit, "gpus": ",".join(self._gpus)}
        needed = {switch for gpu, switch in table.disable.items() if gpu in self._gpus}
        off = {switch: "true" for switch in table.disable.values() if switch not in needed}
        return off | {name: fill_in(value, values) for name, value in table.parameters.items()}

    @cached_property
    def _name(self) -> str:
        """The name of the commit's job within a multibranch project."""
        commit, repo = short(self._commit), self._commits.repo
        if self._table.multibranch == "pr":
            if number := self._commits.open_pull_at(self._commit):
                return f"PR-{number}"
            raise WaitingError(f"waiting for a PR in {repo} whose head is {commit}")
        if branches := self._commits.branches_at(self._commit):
            return branch_job_name(min(branches))
        raise WaitingError(f"waiting for a branch in {repo} whose tip is {commit}")

    @cached_property
    def _path(self) -> str:
        if self._table.multibranch:
            return self._project + job_path(self._name)
        if not self._commits.has(self._commit):
            commit = short(self._commit)
            raise WaitingError(f"waiting for {commit} to be pushed to {self._commits.repo}")
        return self._project


class _MachineTrouble(LineSplitter):
    """Finds the last sign of a broken machine in a log, and whether any case passed after it."""

    def __init__(self) -> None:
        super().__init__(self._search)
        self.sign: str | None = None
        self.has_recovered = False

    def _search(self, lines: str) -> None:
        for found in re.finditer(BROKEN_MACHINE, lines):
            self.sign, self.has_recovered = found[0], False
        after = lines.rpartition(self.sign)[2] if self.sign else ""
        self.has_recovered |= "PASS: " in after


def _blame(
    build: JenkinsBuild, machines: _MachineTrouble, has_failing_cases: bool
) -> tuple[Status, str]:
    """Decide whether a build that did not pass is a failure or an error, and say why."""
    ending = f"the build ended as {build.result}"
    # A pipeline may replace a broken node and go on. The cases that then fail are real failures.
    if has_failing_cases and (machines.has_recovered or not machines.sign):
        return Status.FAILED, f"{ending}, and its log lists failing cases"
    if machines.sign:
        return Status.ERROR, f"a machine is broken: {machines.sign}. --fresh starts another"
    if build.result not in ("FAILURE", "UNSTABLE"):
        return Status.ERROR, f"{ending}. --fresh starts another"
    return Status.FAILED, ending


def _restore_defaults(server: Jenkins, path: str, ended: JenkinsBuild, table: JenkinsTable) -> None:
    """Start one build with `restore`, if the job's defaults differ. Warn of what stays changed.

    A pipeline declares its parameters anew in each build, and may take a default from that build's
    value, as rocMLIR's `weekly` does. Nobody may configure a multibranch project's jobs, so only
    another build can change a default back.
    """
    place = f"{server.url}{path}/"
    try:
        job, builds = server.job(path), server.builds(path)
        defaults = job.parameters if job else {}
        earlier = [build for build in builds if build.number < ended.number]
        kept = {
            name: value
            for name, value in ended.parameters.items()
            if name in table.parameters.keys() - table.restore.keys()
            and defaults.get(name) == value
            and any(build.parameters.get(name, value) != value for build in earlier)
        }
        if kept:
            log.warning(
                "%s now defaults to %s, so later pushes are built with that too. Start a build "
                "there with the usual values. `restore` in the config has syncer do that.",
                place,
                assignments(kept),
            )
        if any(defaults.get(name, value) != value for name, value in table.restore.items()):
            later = [build for build in builds if build.number > ended.number]
            _start_once(server, path, table.restore, later)
    except ServerError as error:
        log.warning(
            "The defaults of %s may still be this build's, and later pushes would be built with "
            "them. Start a build there with %s. %s",
            place,
            assignments(table.restore) or "the usual values",
            error,
        )


def _start_once(
    server: Jenkins, path: str, values: Mapping[str, str], later: list[JenkinsBuild]
) -> None:
    """Start a build with these values, unless one is queued or among the `later` builds."""
    place, words = f"{server.url}{path}/", assignments(values)
    tried = [build for build in later if values.items() <= build.parameters.items()]
    if tried and all(build.result for build in tried):
        log.warning("%s does not default to %s. Start a build there with that.", place, words)
    elif not (tried or any(values.items() <= i.parameters.items() for i in server.queued(path))):
        server.start(path, values, takes_parameters=True)
        log.info("Started a build with %s, to put back the defaults of %s", words, place)
