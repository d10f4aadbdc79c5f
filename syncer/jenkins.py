"""The only code that calls Jenkins.

python-jenkins does not fit. It follows the 303 that says "already queued" and so loses the queue
item, and it gives one error for a refusal and for a 500, after which a build may have started.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import requests
from requests.auth import HTTPBasicAuth

from syncer.credentials import JENKINS_TOKEN
from syncer.errors import ServerError

USER_VARIABLE = "JENKINS_USER"
URL_VARIABLE = "JENKINS_URL"

_SECONDS = 30
_SEARCHED_BUILDS = 1000
_PARAMETERS = "parameters[name,value]"
_JOB = "nextBuildNumber,property[parameterDefinitions[name,defaultParameterValue[value]]]"
_BUILD = (
    "number,queueId,building,inProgress,result,"
    f"actions[{_PARAMETERS},revision[hash,pullHash],lastBuiltRevision[SHA1]]"
)
_ADVICE = {
    401: f"It rejected {USER_VARIABLE} and {JENKINS_TOKEN}, which must be an API token.",
    403: f"Set {USER_VARIABLE} and {JENKINS_TOKEN} to a user who may read and build the job.",
    404: "Check `url` and `job`, and that the token may read the job.",
    409: "The job cannot build: it may be disabled.",
}


@dataclass(frozen=True)
class JenkinsJob:
    """A job's declared parameters, and the number that its next build gets."""

    parameters: Mapping[str, str]
    """Each parameter's default, which is empty if Jenkins does not show it."""
    next_build: int


@dataclass(frozen=True)
class JenkinsBuild:
    """One build of a job."""

    number: int
    queue_item: int
    result: str | None
    """How the build ended, such as SUCCESS. None while it runs."""
    parameters: Mapping[str, str]
    head: str | None
    """The commit of a multibranch job's branch or PR."""
    checkouts: frozenset[str]
    """The commits that its git steps checked out."""


@dataclass(frozen=True)
class QueueItem:
    """A request for a build, in the queue or just out of it."""

    number: int
    parameters: Mapping[str, str]
    build: int | None
    cancelled: bool


def job_path(*names: str) -> str:
    """The path in a job's URL, from its folders and name."""
    return "".join(f"/job/{quote(name, safe='')}" for name in names)


def branch_job_name(branch: str) -> str:
    """The name of a branch's job in a multibranch project. Its URL escapes that again."""
    return re.sub(r"[#%/?\[\]\\]", lambda found: f"%{ord(found[0]):02X}", branch)


class Jenkins:
    """A client of one Jenkins server. A `job` is a path from `job_path`."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._session = requests.Session()
        user, secret = (os.environ.get(name, "").strip() for name in (USER_VARIABLE, JENKINS_TOKEN))
        if secret:
            self._session.auth = HTTPBasicAuth(os.fsencode(user), os.fsencode(secret))

    def job(self, job: str) -> JenkinsJob | None:
        found = self._read(job, _JOB)
        if found is None:
            return None
        declared = _each(found.get("property"), "parameterDefinitions")
        defaults = {
            item["name"]: _text((item.get("defaultParameterValue") or {}).get("value", ""))
            for items in declared
            for item in items
        }
        if "nextBuildNumber" not in found:
            raise ServerError(
                f"{self.url}{job} is a folder. Set `multibranch`, or name a job.", 404
            )
        return JenkinsJob(defaults, found["nextBuildNumber"])

    def exists(self, job: str) -> bool:
        return self._read(job, "name") is not None

    def start(self, job: str, parameters: Mapping[str, str], takes_parameters: bool) -> int | None:
        """Queue a build, and return its queue item. The request is never sent twice."""
        endpoint = "buildWithParameters" if takes_parameters else "build"
        with self._request("POST", f"{job}/{endpoint}", data=parameters) as reply:
            item = re.search(r"/queue/item/(\d+)", reply.headers.get("Location", ""))
        return int(item[1]) if item else None

    def queue_item(self, number: int) -> QueueItem | None:
        """A queue item, or None. Jenkins forgets one five minutes after it leaves the queue."""
        found = self._read(f"/queue/item/{number}", "id,cancelled,executable[number]")
        return None if found is None else _queue_item(found)

    def queued(self, job: str) -> list[QueueItem]:
        found = self._read("/queue", f"items[id,task[url],actions[{_PARAMETERS}]]") or {}
        return [
            _queue_item(item)
            for item in found.get("items", ())
            if (item["task"].get("url") or "").endswith(f"{job}/")
        ]

    def build(self, job: str, number: int) -> JenkinsBuild | None:
        found = self._read(f"{job}/{number}", _BUILD)
        return None if found is None else _build(found)

    def builds(self, job: str) -> list[JenkinsBuild]:
        """A job's builds, newest first."""
        found = self._read(job, f"allBuilds[{_BUILD}]{{0,{_SEARCHED_BUILDS}}}") or {}
        return list(map(_build, found.get("allBuilds", ())))

    def read_log(self, job: str, number: int, reader: Callable[[bytes], object]) -> None:
        with self._request("GET", f"{job}/{number}/consoleText", stream=True) as reply:
            for chunk in reply.iter_content(1 << 16):
                reader(chunk)

    def _read(self, path: str, tree: str) -> dict[str, Any] | None:
        try:
            with self._request("GET", f"{path}/api/json", params={"tree": tree}) as reply:
                return dict(reply.json())
        except ServerError as error:
            if error.answer == 404:
                return None
            raise

    @contextmanager
    def _request(self, method: str, path: str, **options: Any) -> Iterator[requests.Response]:
        try:
            with self._session.request(
                method, self.url + path, timeout=_SECONDS, allow_redirects=False, **options
            ) as reply:
                status = reply.status_code
                if status >= 400:
                    advice = _ADVICE.get(status, "Try again later, or look at the job's page.")
                    raise ServerError(f"Jenkins answered {status}. {advice}", status)
                if status >= 300 and not (method == "POST" and status == 303):
                    raise ServerError(
                        f"Jenkins answered with a redirect, as to a login page. {_ADVICE[403]} "
                        "Check `url` too.",
                        status,
                    )
                yield reply
        except requests.RequestException as error:
            cause = type(error).__name__
            raise ServerError(f"Could not ask Jenkins at {self.url} ({cause}).") from None


def _each(items: Any, key: str) -> list[Any]:
    return [item[key] for item in items or () if item and item.get(key)]


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _parameters(found: Mapping[str, Any]) -> dict[str, str]:
    return {
        item["name"]: _text(value)
        for items in _each(found.get("actions"), "parameters")
        for item in items
        if (value := item.get("value")) is not None
    }


def _queue_item(found: Mapping[str, Any]) -> QueueItem:
    build = (found.get("executable") or {}).get("number")
    return QueueItem(found["id"], _parameters(found), build, bool(found.get("cancelled")))


def _build(found: Mapping[str, Any]) -> JenkinsBuild:
    actions = found.get("actions")
    heads = (item.get("pullHash") or item.get("hash") for item in _each(actions, "revision"))
    # A pipeline can have a result while it still runs, and that result can still worsen.
    ended = not (found.get("building") or found.get("inProgress"))
    return JenkinsBuild(
        found["number"],
        found["queueId"],
        found.get("result") if ended else None,
        _parameters(found),
        next(filter(None, heads), None),
        frozenset(item["SHA1"] for item in _each(actions, "lastBuiltRevision")),
    )
