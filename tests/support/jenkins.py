"""A stand-in for Jenkins' remote API, written from its source."""

import base64
import json
import re
from itertools import count
from types import SimpleNamespace
from urllib.parse import parse_qsl, quote, urlsplit

from tests.support.servers import Server

NOT_FOUND = 404, {}, b"<html>Not Found</html>"


class FakeJenkins(Server):
    USER, TOKEN = "ci", "11standinapitoken"

    def __init__(self):
        super().__init__()
        self.root = f"{self.url}/jenkins"
        self.jobs, self.queue = {}, {}
        self.on_poll = None
        self._ids = count(50)

    def add_job(self, *names, **defaults):
        """The keywords are the parameters that it declares."""
        path = "".join(f"/job/{quote(name, safe='')}" for name in names)
        self.jobs[path] = SimpleNamespace(path=path, defaults=defaults, builds=[], enabled=True)
        self.jobs[path].sticky = set()
        return self.jobs[path]

    @property
    def waiting(self):
        return [item for item in self.queue.values() if not item.build and not item.cancelled]

    def begin(self, head=None, checkout=None):
        """Start the oldest queued build."""
        item = self.waiting[0]
        item.build = SimpleNamespace(number=len(item.job.builds) + 1, item=item, head=head)
        item.build.checkout, item.build.result, item.build.log = checkout, None, ""
        item.build.building = True
        item.job.builds.append(item.build)
        # A pipeline declares its parameters again, and a default may be `params.NAME`.
        item.job.defaults |= {name: item.values[name] for name in item.job.sticky}
        return item.build

    def finish(self, result, log="", **commits):
        """Run the oldest queued build to its end. Its queue item is forgotten by then."""
        build = self.begin(**commits)
        build.building, build.result, build.log = False, result, log
        del self.queue[build.item.id]
        return build

    def answer(self, request):
        url = urlsplit(request.path)
        sent = request.rfile.read(int(request.headers.get("Content-Length", 0))).decode()
        self.requests.append(f"{request.command} {url.path}")
        credentials = base64.b64encode(f"{self.USER}:{self.TOKEN}".encode()).decode()
        if (given := request.headers.get("Authorization")) != f"Basic {credentials}":
            return 401 if given else 403, {}, b"<html>Authentication required</html>"
        path = url.path.removeprefix("/jenkins")
        if request.command == "POST":
            return self.trigger(*path.rsplit("/", 1), dict(parse_qsl(f"{url.query}&{sent}")))
        if self.on_poll:
            self.on_poll()
        if path.endswith("/consoleText"):
            build = self._build_at(path.removesuffix("/consoleText"))
            return (200, {}, build.log.encode()) if build else NOT_FOUND
        found = self._object(path.removesuffix("/api/json"))
        if found is None:
            return NOT_FOUND
        shown = _pruned(found, _parse_tree(dict(parse_qsl(url.query))["tree"]))
        return 200, {"Content-Type": "application/json"}, json.dumps(shown).encode()

    def trigger(self, path, verb, given):
        if not (job := self.jobs.get(path)):
            return NOT_FOUND
        if not job.enabled:
            return 409, {}, b"<html>The job is not buildable</html>"
        if verb != ("buildWithParameters" if job.defaults else "build"):
            return 400, {}, b"<html>Nothing is submitted</html>"
        values = {
            name: given[name] == "true" if isinstance(default, bool) else given[name]
            for name, default in job.defaults.items()
            if name in given
        }
        values = {**job.defaults, **values}
        same = [item for item in self.waiting if item.job is job and item.values == values]
        item = SimpleNamespace(id=next(self._ids), job=job, values=values, build=None)
        item.cancelled = False
        item = same[0] if same else self.queue.setdefault(item.id, item)
        return 303 if same else 201, {"Location": f"{self.root}/queue/item/{item.id}/"}, b""

    def _object(self, path):
        if path == "/queue":
            return {"items": [self._item(item) for item in self.waiting]}
        if found := re.fullmatch(r"/queue/item/(\d+)", path):
            return (item := self.queue.get(int(found[1]))) and self._item(item)
        if job := self.jobs.get(path):
            declared = {
                "parameterDefinitions": [
                    {"name": name, "defaultParameterValue": {"value": value}}
                    for name, value in job.defaults.items()
                ]
            }
            return {
                "name": path,
                "nextBuildNumber": len(job.builds) + 1,
                "property": [{}, *([declared] if job.defaults else [])],
                "allBuilds": [self._build(build) for build in job.builds[::-1]],
            }
        if any(other.startswith(f"{path}/job/") for other in self.jobs):
            return {"name": path}
        return (build := self._build_at(path)) and self._build(build)

    def _build_at(self, path):
        folder, _, number = path.rpartition("/")
        builds = self.jobs[folder].builds if folder in self.jobs else []
        return next((build for build in builds if str(build.number) == number), None)

    def _item(self, item):
        left = {"cancelled": item.cancelled, "executable": item.build and self._build(item.build)}
        return {
            "id": item.id,
            "task": {"url": f"{self.root}{item.job.path}/"},
            "actions": [_parameters(item)],
            **(left if item.build or item.cancelled else {}),
        }

    def _build(self, build):
        key = "pullHash" if "/job/PR-" in build.item.job.path else "hash"
        return {
            "number": build.number,
            "queueId": build.item.id,
            "building": build.building,
            "result": build.result,
            "actions": [
                {},
                _parameters(build.item),
                {"revision": {key: build.head}} if build.head else {},
                {"lastBuiltRevision": {"SHA1": build.checkout}} if build.checkout else {},
            ],
        }


def _parameters(item):
    return {"parameters": [{"name": name, "value": value} for name, value in item.values.items()]}


def _parse_tree(text):
    stack, name = [{}], None
    for token in re.findall(r"\w+|[\[\]]", re.sub(r"\{.*?\}", "", text)):
        if token == "[":
            stack.append(stack[-1][name])
        elif token == "]":
            stack.pop()
        else:
            stack[-1][name := token] = {}
    return stack[0]


def _pruned(value, tree):
    """Jenkins gives only what `tree` asks for, and each object's class."""
    if isinstance(value, list):
        return [_pruned(item, tree) for item in value]
    if not isinstance(value, dict) or not value:
        return value
    return {"_class": "x", **{k: _pruned(v, tree[k]) for k, v in value.items() if k in tree}}
