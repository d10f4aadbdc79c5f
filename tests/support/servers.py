"""Servers on loopback: git's own HTTP back end, and a stand-in for GitHub's REST API."""

import base64
import json
import os
import re
import subprocess
import threading
import time
import types
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from githubkit_schemas.v2026_03_10 import models
from graphql import build_schema, graphql_sync

from tests.support.openapi import QueryError, reply

# The part of GitHub's GraphQL schema that syncer uses.
_SCHEMA = build_schema("""
    type Query { repository(owner: String!, name: String!): Repository }
    type Mutation { enqueuePullRequest(input: EnqueuePullRequestInput!): EnqueuePullRequestPayload }
    input EnqueuePullRequestInput { pullRequestId: ID!  expectedHeadOid: GitObjectID }
    type EnqueuePullRequestPayload { mergeQueueEntry: MergeQueueEntry }
    type MergeQueueEntry { id: ID! }
    type MergeQueue { configuration: MergeQueueConfiguration }
    type MergeQueueConfiguration { mergeMethod: PullRequestMergeMethod }
    enum PullRequestMergeMethod { MERGE REBASE SQUASH }
    type Repository {
        pullRequest(number: Int!): PullRequest
        pullRequests(headRefName: String, states: [PullRequestState!], last: Int)
            : PullRequestConnection!
        object(oid: GitObjectID): GitObject
    }
    scalar GitObjectID
    interface GitObject { oid: String! }
    enum StatusState { ERROR EXPECTED FAILURE PENDING SUCCESS }
    type Status { contexts: [StatusContext!]! }
    type StatusContext {
        context: String!  state: StatusState!  description: String  targetUrl: String
        createdAt: String!
    }
    type PullRequestConnection { nodes: [PullRequest] }
    enum PullRequestState { OPEN CLOSED MERGED }
    type PullRequest {
        state: PullRequestState!  baseRefName: String!  headRefOid: String!  mergeCommit: Commit
        number: Int!  body: String!  isCrossRepository: Boolean!
        id: ID!  isInMergeQueue: Boolean!  mergeQueue: MergeQueue
        commits(first: Int): PullRequestCommitConnection!
    }
    type PullRequestCommitConnection { totalCount: Int!  nodes: [PullRequestCommit] }
    type PullRequestCommit { commit: Commit! }
    type Commit implements GitObject {
        oid: String!  message: String!  authoredDate: String!  author: GitActor  status: Status
    }
    type GitActor { email: String }
""")


class Server:
    def __init__(self):
        owner = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                status, headers, body = owner.answer_or_fail(self)
                self.send_response(status)
                for name, value in {**headers, "Content-Length": len(body)}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.requests = []
        self.faults = []
        self.crashes = []
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def fail(self, pattern, status=502, *, after=False, times=1, skip=0, headers=None, body=None):
        """Fail requests whose "METHOD path" matches, before or `after` they have taken effect."""
        self.faults.append(
            types.SimpleNamespace(
                pattern=pattern,
                status=status,
                after=after,
                times=times,
                skip=skip,
                headers=headers,
                body=body,
            )
        )

    def answer_or_fail(self, request):
        line = f"{request.command} {request.path}"
        fault = next((f for f in self.faults if f.times and re.search(f.pattern, line)), None)
        if fault and fault.skip:
            fault.skip, fault = fault.skip - 1, None
        try:
            if not fault:
                return self.answer(request)
            fault.times -= 1
            if fault.after:
                self.answer(request)
            else:
                request.rfile.read(int(request.headers.get("Content-Length", 0)))
        except Exception as error:
            self.crashes.append(error)
            raise
        message = "You have exceeded a secondary rate limit" if fault.headers else "It failed"
        body = fault.body or json.dumps({"message": message}).encode()
        return fault.status, fault.headers or {}, body

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        assert not self.crashes


class GitServer(Server):
    """Serves the repositories below `root`. Their own config says what it supports."""

    def __init__(self, root):
        self._root = root
        self.protocol_v2 = True
        self.password = None
        super().__init__()

    def answer(self, request):
        url = urlsplit(request.path)
        body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        self.requests.append(body)
        given = request.headers.get_all("Authorization", [])
        wanted = base64.b64encode(f"x-access-token:{self.password}".encode()).decode()
        if self.password and [value.split()[-1] for value in given] != [wanted]:
            return 401, {"WWW-Authenticate": 'Basic realm="GitHub"'}, b""
        env = {
            **os.environ,
            "GIT_PROJECT_ROOT": str(self._root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "x-access-token" if self.password else "",
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", "") if self.protocol_v2 else "",
            "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "REQUEST_METHOD": request.command,
            "PATH_INFO": url.path,
            "QUERY_STRING": url.query,
        }
        done = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True)
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        headers = dict(row.split(": ", 1) for row in head.decode().splitlines())
        return int(headers.pop("Status", "200")[:3]), headers, content


class FakeGitHub(Server):
    """PRs on a real repository. Each reply is checked against GitHub's OpenAPI description."""

    REPO = "llvm/llvm-project"

    def __init__(self, repo):
        self.repo = repo
        self.pulls = {}
        self.labels = {}
        self.outage = None
        self.is_old = False
        self.fork = None
        self.name = self.REPO
        """What upstream is called now."""
        self.search_times_out = False
        self.rate_limited_queries = 0
        self.too_costly = lambda path, variables: False
        """Whether a reply's field at this path is dropped, as at a resource limit."""
        super().__init__()

    def open(self, number, commits, base="main"):
        """Open a PR of `commits`, each a message and its files, or a function that makes them."""
        self.repo.git("switch", "-q", "--detach", base)
        if callable(commits):
            commits()
        else:
            for message, files in commits:
                self.repo.commit(message, files)
        head = self.repo.sha()
        self.repo.git("update-ref", f"refs/pull/{number}/head", head)
        self.repo.git("switch", "-q", "main")
        listed = self.repo.commits(f"{base}..{head}")
        self.pulls[number] = types.SimpleNamespace(
            state="open", merged=False, base=base, head=head, commits=listed, merge_commit=None
        )
        return listed

    def merge(self, number, method, title=None):
        """Merge as GitHub's button does, and return the commits that are new on the base."""
        pull, repo = self.pulls[number], self.repo
        github = {"GIT_COMMITTER_NAME": "GitHub", "GIT_COMMITTER_EMAIL": "noreply@github.com"}
        repo.git("switch", "-q", pull.base)
        before = repo.sha()
        if method == "rebase":
            repo.git("switch", "-q", "--detach", pull.head)
            repo.git("rebase", "-q", "--force-rebase", "--no-keep-empty", pull.base, env=github)
            repo.git("switch", "-q", "-C", pull.base)
        elif method == "squash":
            repo.git("merge", "-q", "--squash", pull.head)
            repo.commit_index(title or f"A squashed PR (#{number})", env=github)
        else:
            subject = title or f"Merge pull request #{number} from someone/topic"
            repo.git("merge", "-q", "--no-ff", "-m", subject, pull.head, env=github)
        pull.state, pull.merged, pull.merge_commit = "closed", True, repo.sha()
        repo.git("switch", "-q", "main")
        return repo.git("rev-list", "--reverse", "--no-merges", f"{before}..{pull.base}").split()

    def answer(self, request):
        self.requests.append(types.SimpleNamespace(path=request.path, headers=request.headers))
        url = urlsplit(request.path)
        sent = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        early = self._refusal_of_version(request.headers) or self._redirect(request.command, url)
        url = url._replace(path=self._path_by_first_name(url.path))
        theirs = early or (
            self.fork and self.fork.answer(request.command, url, request.headers, sent)
        )
        status, body, headers = self.outage or theirs or self._route(url, request.headers, sent)
        if isinstance(body, bytes):
            return status, headers, body
        return status, {"Content-Type": "application/json", **headers}, json.dumps(body).encode()

    @property
    def _repositories(self):
        """By their ids."""
        return {1: self, 2: self.fork} if self.fork else {1: self}

    def _redirect(self, method, url):
        """An old name leads to the repository's id: with 301 for a read, and 307 for a write."""
        for number, repo in self._repositories.items():
            rest = url.geturl().removeprefix(f"/repos/{repo.REPO}")
            if repo.name != repo.REPO and rest != url.geturl():
                place = f"{self.url}/repositories/{number}{rest}"
                body = {"message": "Moved Permanently", "url": place}
                return 301 if method == "GET" else 307, body, {"Location": place}
        return None

    def _path_by_first_name(self, path):
        for number, repo in self._repositories.items():
            path = re.sub(
                rf"^/(repositories/{number}|repos/{repo.name})\b", f"/repos/{repo.REPO}", path
            )
        return path

    def _route(self, url, headers, sent):
        if url.path == "/graphql":
            if "Authorization" not in headers:
                return 401, {"message": "This endpoint requires you to be authenticated."}, {}
            if self.rate_limited_queries:
                self.rate_limited_queries -= 1
                error = {
                    "type": "RATE_LIMITED",
                    "message": "API rate limit exceeded for user ID 1.",
                }
                reset = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": int(time.time()) - 1}
                return 200, {"errors": [error]}, reset
            return 200, self._graphql(json.loads(sent)), {}
        if url.path == "/search/issues":
            return self._search(parse_qs(url.query)["q"][0])
        path = url.path.removeprefix(f"/repos/{self.REPO}")
        if not path:
            facts = {"default_branch": "main", "full_name": self.name}
            return 200, reply(models.FullRepository, facts), {}
        if found := re.fullmatch(r"/commits/(\w+)", path):
            if not self.repo.has(f"{found[1]}^{{commit}}"):
                return 422, {"message": f"No commit found for SHA: {found[1]}"}, {}
            return 200, self._commits([found[1]])[0], {}
        if found := re.fullmatch(r"/issues/(\d+)/events", path):
            return 200, self._events(self.pulls[int(found[1])]), {}
        found = re.fullmatch(r"/pulls/(\d+)(/commits)?", path)
        if not found or int(found[1]) not in self.pulls:
            return 404, {"message": "Not Found"}, {}
        number = int(found[1])
        if found[2]:
            return self._page(url, self.pulls[number].commits[:250])
        return 200, self._pull(number), {}

    def _events(self, pull):
        merged = [{"event": "merged", "commit_id": pull.merge_commit}] * pull.merged
        mentioned = {"event": "referenced", "commit_id": pull.head}
        return [reply(models.IssueEvent, facts) for facts in (mentioned, *merged)]

    def _refusal_of_version(self, headers):
        """A server from before this version of the API refuses it. Others want it named."""
        named = headers.get("X-GitHub-Api-Version")
        if self.is_old and named:
            complaint = f'The version you specified, "{named}", is not a supported version.'
            return 400, {"message": "Bad Request", "errors": complaint}, {}
        assert self.is_old or named == "2026-03-10" or "PyGithub" not in headers["User-Agent"]
        return None

    def _graphql(self, request):
        def pull_request(_, number):
            if number not in self.pulls:
                raise QueryError(
                    "NOT_FOUND", f"Could not resolve to a PullRequest with the number of {number}."
                )
            pull = self.pulls[number]
            return {
                "state": "MERGED" if pull.merged else pull.state.upper(),
                "baseRefName": pull.base,
                "headRefOid": pull.head,
                "mergeCommit": {"oid": pull.merge_commit} if pull.merged else None,
                "commits": lambda _, first: {
                    "totalCount": len(pull.commits),
                    "nodes": [
                        {
                            "commit": {
                                "oid": item["sha"],
                                "authoredDate": item["commit"]["author"]["date"],
                                **item["commit"],
                            }
                        }
                        for item in self._commits(pull.commits[:first])
                    ],
                },
            }

        def repository(_, owner, name):
            # `followRenames` is true by default.
            if self.fork and f"{owner}/{name}" in (self.fork.REPO, self.fork.name):
                return {
                    "pullRequest": self.fork.tracker.node,
                    "pullRequests": self.fork.tracker.connection,
                    "object": self.fork.object,
                }
            if f"{owner}/{name}" in (self.REPO, self.name):
                return {"pullRequest": pull_request}
            raise QueryError("NOT_FOUND", f"Could not resolve to a Repository named '{name}'.")

        def limited(resolve, parent, info, **arguments):
            if self.too_costly(info.path.as_list(), request["variables"]):
                raise QueryError(
                    "RESOURCE_LIMITS_EXCEEDED", "Resource limits for this query exceeded."
                )
            return resolve(parent, info, **arguments)

        root = {
            "repository": repository,
            "enqueuePullRequest": self.fork and self.fork.tracker.enqueue,
        }
        done = graphql_sync(
            _SCHEMA,
            request["query"],
            root,
            variable_values=request["variables"],
            middleware=[limited],
        )
        errors = [
            {"type": getattr(error.original_error, "type", None), **error.formatted}
            for error in done.errors or ()
        ]
        assert all(error["type"] for error in errors), errors
        return {"data": done.data, **({"errors": errors} if errors else {})}

    def _search(self, query):
        wanted = set(re.findall(r'"([^"]+)"', query.partition("label:")[2]))
        assert {"is:pr", "is:merged"} <= set(query.split())
        if f"repo:{self.name}" not in query.split():
            error = {"message": "The listed users and repositories cannot be searched"}
            return 422, {"message": "Validation Failed", "errors": [error]}, {}
        numbers = [number for number, labels in self.labels.items() if wanted & set(labels)]
        items = [
            reply(models.IssueSearchResultItem, {"number": n, "url": f"{self.url}/issues/{n}"})
            for n in numbers[self.search_times_out :]
        ]
        found = {"total_count": len(items), "incomplete_results": self.search_times_out}
        return 200, {**found, "items": items}, {}

    def _pull(self, number):
        pull = self.pulls[number]
        facts = {
            "url": f"{self.url}/repos/{self.REPO}/pulls/{number}",
            "number": number,
            "state": pull.state,
            "merged": pull.merged,
            "commits": len(pull.commits),
            "head": {"sha": pull.head},
            "base": {"ref": pull.base},
        }
        return reply(models.PullRequest, facts)

    def _page(self, url, commits):
        query = {key: int(value[0]) for key, value in parse_qs(url.query).items()}
        assert set(query) <= {"page", "per_page"}
        size, page = min(query.get("per_page", 30), 100), query.get("page", 1)
        more = f'<{self.url}{url.path}?per_page={size}&page={page + 1}>; rel="next"'
        headers = {"Link": more} if page * size < len(commits) else {}
        return 200, self._commits(commits[(page - 1) * size : page * size]), headers

    def _commits(self, commits):
        layout = "--format=%H%x01%ae%x01%ad%x01%B"
        dates = "--date=format-local:%Y-%m-%dT%H:%M:%SZ"
        log = self.repo.git(
            "log", "--no-walk=unsorted", "-z", layout, dates, *commits, env={"TZ": "UTC"}
        )
        rows = (row.split("\x01") for row in log.split("\0") if row)
        return [
            reply(
                models.Commit,
                {
                    "sha": sha,
                    "url": f"{self.url}/repos/{self.REPO}/commits/{sha}",
                    "commit": {"author": {"email": email, "date": date}, "message": text.strip()},
                },
            )
            for sha, email, date, text in rows
        ]
