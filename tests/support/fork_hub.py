"""The fork's side of the stand-in GitHub: statuses and Actions, on a bare repository."""

import io
import json
import re
import threading
import zipfile
from datetime import UTC, datetime, timedelta
from itertools import count
from types import SimpleNamespace
from urllib.parse import parse_qs

from githubkit_schemas.v2026_03_10 import models

from tests.support.openapi import NOT_FOUND, reply
from tests.support.tracker import Tracker


class ForkHub:
    REPO = "ROCm/rocMLIR"
    TOKEN = "ghp_standintoken"

    def __init__(self, server, world):
        self.server, self.world = server, world
        self.repo = world.fork.clone(world.root / "origin.git", "--bare")
        world.fork.git("remote", "add", "origin", f"https://github.com/{self.REPO}.git")
        world.fork.git(
            "config", f"url.{self.repo.path}.insteadOf", f"https://github.com/{self.REPO}.git"
        )
        world.fork.git("fetch", "-q", "origin")
        self.repo.git("config", "uploadpack.allowFilter", "true")
        self.statuses, self.runs, self.writes = [], [], []
        self.tracker = Tracker(self)
        self.workflows = {"syncer-validate.yml": {"commit", "gpus", "shards", "ticket"}}
        self.has_run_names = True
        self.on_poll = None
        """Called with a run each time that it is asked about."""
        self.on_claim = None
        self._ids = count(1000)
        self._lock = threading.RLock()
        self.name = self.REPO
        """What the fork is called now."""

    @property
    def owner(self):
        return self.name.partition("/")[0]

    @property
    def api(self):
        return f"{self.server.url}/repos/{self.name}"

    def push(self, branch):
        self.world.fork.git("push", "-q", "--force", "origin", branch)

    def latest(self, context):
        return [status for status in self.statuses if status.context == context][-1]

    def let_time_pass(self, minutes):
        for status in self.statuses:
            status.created -= timedelta(minutes=minutes)

    def upload(self, run, name, files):
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as writing:
            for file, content in files.items():
                writing.writestr(file, content)
        run.artifacts.append(
            SimpleNamespace(id=next(self._ids), name=name, data=archive.getvalue(), expired=False)
        )

    def object(self, _, oid):
        contexts = {
            s.context: {
                "context": s.context,
                "state": s.state.upper(),
                "description": s.description,
                "targetUrl": s.url,
                "createdAt": s.created.strftime("%Y-%m-%dT%H:%M:%SZ"),
            }
            for s in self.statuses
            if s.sha == oid
        }
        status = {"contexts": list(contexts.values())} if contexts else None
        return {"__typename": "Commit", "status": status}

    def answer(self, method, url, headers, sent):
        if found := re.fullmatch(r"/blobs/(\d+)", url.path):
            assert "Authorization" not in headers
            return 200, self._artifact(found[1]).data, {}
        path = url.path.removeprefix(f"/repos/{self.REPO}")
        if path == url.path:
            return None
        if headers.get("Authorization", "").split()[-1:] != [self.TOKEN]:
            return 401, {"message": "Bad credentials"}, {}
        query = {key: values[0] for key, values in parse_qs(url.query).items()}
        request = SimpleNamespace(
            path=url.path, query=query, headers=headers, body=json.loads(sent or "null")
        )
        for pattern, handler in self._routes().items():
            if found := re.fullmatch(pattern, f"{method} {path}"):
                if self.on_claim and handler == self._post_status:
                    self.on_claim(request.body)
                self.writes += [f"{method} {path}"] if method != "GET" else []
                with self._lock:
                    return handler(request, *found.groups())
        raise AssertionError(f"the stand-in does not know {method} {path}")

    def _routes(self):
        return {
            r"GET /git/commits/(\w+)": self._commit,
            r"GET /commits/(\w+)/branches-where-head": self._branches,
            r"GET /statuses/(\w+)": self._statuses,
            r"POST /statuses/(\w+)": self._post_status,
            **self.tracker.routes(),
            r"POST /actions/workflows/([\w.-]+)/dispatches": self._dispatch,
            r"GET /actions/workflows/([\w.-]+)/runs": self._runs,
            r"GET /actions/runs/(\d+)": self._get_run,
            r"GET /actions/runs/(\d+)/artifacts": self._artifacts,
            r"GET /actions/runs/(\d+)/jobs": self._jobs,
            r"GET /actions/artifacts/(\d+)/zip": self._download,
        }

    def page(self, request, items, key=None):
        size, page = int(request.query.get("per_page", 30)), int(request.query.get("page", 1))
        query = "&".join(f"{k}={v}" for k, v in {**request.query, "page": page + 1}.items())
        link = {"Link": f'<{self.server.url}{request.path}?{query}>; rel="next"'}
        shown = items[(page - 1) * size : page * size]
        body = {"total_count": len(items), key: shown} if key else shown
        return 200, body, link if page * size < len(items) else {}

    def _has(self, sha):
        return self.repo.has(f"{sha}^{{commit}}")

    def _commit(self, _, sha):
        if not self._has(sha):
            return NOT_FOUND
        tree = {"sha": self.repo.sha(f"{sha}^{{tree}}")}
        return 200, reply(models.GitCommit, {"sha": sha, "tree": tree}), {}

    def _branches(self, _, sha):
        if not self._has(sha):
            return 422, {"message": f"No commit found for SHA: {sha}"}, {}
        names = self.repo.git("branch", "--format=%(refname:short)", "--points-at", sha).split()
        return 200, [reply(models.BranchShort, {"name": name}) for name in names], {}

    def _statuses(self, request, sha):
        own = [self._status(status) for status in self.statuses[::-1] if status.sha == sha]
        return self.page(request, own)

    def _post_status(self, request, sha):
        sent = models.ReposOwnerRepoStatusesShaPostBody.model_validate(request.body)
        if not self._has(sha):
            return 422, {"message": f"No commit found for SHA: {sha}"}, {}
        if len(sent.description) > 140 or max(map(ord, sent.description)) > 0xFFFF:
            return 422, {"message": "Validation Failed"}, {}
        status = self.add_status(sha, sent.state, sent.context, sent.description, sent.target_url)
        return 201, self._status(status), {}

    def add_status(self, sha, state, context, description, url):
        status = SimpleNamespace(
            id=next(self._ids),
            sha=sha,
            state=state,
            context=context,
            description=description,
            url=url or None,
            created=datetime.now(UTC),
        )
        self.statuses.append(status)
        return status

    def _status(self, status):
        facts = {key: getattr(status, key) for key in ("id", "state", "context", "description")}
        created = status.created.strftime("%Y-%m-%dT%H:%M:%SZ")
        return reply(models.Status, {**facts, "target_url": status.url, "created_at": created})

    def _dispatch(self, request, file):
        body = request.body
        models.ReposOwnerRepoActionsWorkflowsWorkflowIdDispatchesPostBody.model_validate(body)
        if file not in self.workflows:
            return NOT_FOUND
        assert set(body) == {"ref", "inputs"}
        if not self.repo.has(f"refs/heads/{body['ref']}"):
            return 422, {"message": f"No ref found for: {body['ref']}"}, {}
        if unknown := set(body["inputs"]) - self.workflows[file]:
            return 422, {"message": f"Unexpected inputs provided: {json.dumps([*unknown])}"}, {}
        inputs, number = body["inputs"], next(self._ids)
        title = f"Validate {inputs['commit']} {inputs['ticket']}" if self.has_run_names else "A run"
        url = f"https://github.invalid/{self.REPO}/actions/runs/{number}"
        run = SimpleNamespace(id=number, url=url, inputs=inputs, title=title, conclusion=None)
        run.attempt, run.artifacts, run.jobs = 1, [], {}
        self.runs.append(run)
        if self.server.is_old:
            return 204, b"", {}
        api = f"{self.api}/actions/runs/{number}"
        facts = {"workflow_run_id": number, "run_url": api, "html_url": url}
        return 200, reply(models.WorkflowDispatchResponse, facts), {}

    def _runs(self, request, _):
        return self.page(request, [self._run(run) for run in self.runs[::-1]], "workflow_runs")

    def _find_run(self, number):
        return next((run for run in self.runs if run.id == int(number)), None)

    def _get_run(self, _, number):
        if not (run := self._find_run(number)):
            return NOT_FOUND
        if self.on_poll:
            self.on_poll(run)
        return 200, self._run(run), {}

    def _run(self, run):
        facts = {
            "id": run.id,
            "url": f"{self.api}/actions/runs/{run.id}",
            "html_url": run.url,
            "display_title": run.title,
            "run_attempt": run.attempt,
            "status": "completed" if run.conclusion else "in_progress",
            "conclusion": run.conclusion,
            "artifacts_url": f"{self.api}/actions/runs/{run.id}/artifacts",
            "jobs_url": f"{self.api}/actions/runs/{run.id}/jobs",
        }
        return reply(models.WorkflowRun, facts)

    def _artifacts(self, request, number):
        shown = [
            reply(
                models.Artifact,
                {"id": a.id, "name": a.name, "size_in_bytes": len(a.data), "expired": a.expired},
            )
            for a in self._find_run(number).artifacts
        ]
        return self.page(request, shown, "artifacts")

    def _jobs(self, request, number):
        jobs = self._find_run(number).jobs.items()
        shown = [reply(models.Job, {"name": name, "conclusion": end}) for name, end in jobs]
        return self.page(request, shown, "jobs")

    def _artifact(self, number):
        return next(a for run in self.runs for a in run.artifacts if a.id == int(number))

    def _download(self, request, number):
        if request.headers.get("Accept") == "application/octet-stream":
            return 415, {"message": "Unsupported 'Accept' header"}, {}
        if self._artifact(number).expired:
            return 410, {"message": "Artifact has expired"}, {}
        return 302, b"", {"Location": f"{self.server.url}/blobs/{number}"}
