"""The fork's PRs, issues, labels and comments on the stand-in GitHub."""

import shutil
from itertools import count
from types import SimpleNamespace
from urllib.parse import unquote

from githubkit_schemas.v2026_03_10 import models

from tests.support.openapi import NOT_FOUND, QueryError, reply


def _invalid(message):
    return 422, {"message": "Validation Failed", "errors": [{"message": message}]}, {}


class Tracker:
    def __init__(self, hub):
        self._hub, self._repo = hub, hub.repo
        self.items = {}
        self.allowed = {"merge", "rebase", "squash"}
        self.has_issues = True
        self.needs_linear_history = False
        """By classic branch protection, which the API for rules does not show."""
        self.rules = []
        """What the active rulesets ask of the target. None where there are no rulesets."""
        self.unmet_rule = None
        self.queue_method, self.queue = None, []
        self.drops_labels = False
        self.writers = set()
        """The logins that may push."""
        self.lets_actions_open_pulls = True
        """None if the token is no administrator's, and may not read the setting."""
        self.on_merge = None
        self._comment_ids = count(1)

    @property
    def pulls(self):
        return [item for item in self.items.values() if item.branch]

    @property
    def issues(self):
        return [item for item in self.items.values() if not item.branch]

    def open(self, branch, title="A title", body="", number=None, **facts):
        number = number or max(self.items, default=0) + 1
        item = SimpleNamespace(number=number, branch=branch, title=title, body=body, state="open")
        vars(item).update(
            base="develop", owner=self._hub.owner, draft=False, merged=False, head=None
        )
        vars(item).update({"labels": [], "comments": {}, "association": "MEMBER"} | facts)
        return self.items.setdefault(number, item)

    def close(self, pull):
        pull.head, pull.state = self._head(pull), "closed"
        self._repo.git("update-ref", f"refs/pull/{pull.number}/head", pull.head)

    def merge(self, pull, method, message=None):
        """As GitHub's button does."""
        work = self._repo.clone(self._hub.world.root / "merging", "-b", pull.base)
        head, github = self._head(pull), {"GIT_COMMITTER_EMAIL": "noreply@github.com"}
        if method == "merge":
            work.git("merge", "-q", "--no-ff", "-m", f"Merge pull request #{pull.number}", head)
        elif method == "rebase":
            work.git("cherry-pick", f"HEAD..{head}", env=github)
        else:
            messages = work.git("log", "--reverse", "--format=* %B", f"HEAD..{head}")
            work.git("merge", "-q", "--squash", head)
            work.commit_index(
                message or f"{pull.title} (#{pull.number})\n\n{messages}\n", env=github
            )
        work.git("push", "-q")
        shutil.rmtree(work.path)
        self.close(pull)
        pull.merged = True

    def connection(self, _, headRefName, states, last):
        nodes = [
            {
                "number": pull.number,
                "state": "MERGED" if pull.merged else pull.state.upper(),
                "body": pull.body,
                "headRefOid": self._head(pull),
                "isCrossRepository": pull.owner != self._hub.owner,
            }
            for pull in self.pulls
            if pull.branch == headRefName
        ]
        return {"nodes": [node for node in nodes if node["state"] in states][-last:]}

    def node(self, _, number):
        queue = self.queue_method and {"configuration": {"mergeMethod": self.queue_method.upper()}}
        return {"id": f"PR_{number}", "isInMergeQueue": number in self.queue, "mergeQueue": queue}

    def enqueue(self, _, input):
        number = int(input["pullRequestId"].removeprefix("PR_"))
        assert self.queue_method and number not in self.queue
        if self.on_merge:
            self.on_merge()
        if input["expectedHeadOid"] != self._head(self.items[number]):
            raise QueryError(
                "UNPROCESSABLE", "expected head oid does not match the current head oid"
            )
        if self.unmet_rule:
            raise QueryError("UNPROCESSABLE", f"Pull request {self.unmet_rule}")
        self.queue.append(number)
        return {"mergeQueueEntry": {"id": f"MQE_{number}"}}

    def routes(self):
        return {
            r"GET ": self._settings,
            r"GET /rules/branches/(.+)": self._rules,
            r"GET /collaborators/(\w+)/permission": self._permission,
            r"GET /actions/permissions/workflow": self._workflow_permissions,
            r"GET /pulls": self._list_pulls,
            r"POST /pulls": self._create_pull,
            r"GET /pulls/(\d+)": self._get_pull,
            r"PATCH /pulls/(\d+)": self._edit_pull,
            r"PUT /pulls/(\d+)/merge": self._merge,
            r"GET /issues": self._list_issues,
            r"POST /issues": self._create_issue,
            r"PATCH /issues/(\d+)": self._edit_issue,
            r"POST /issues/(\d+)/labels": self._label,
            r"DELETE /issues/(\d+)/labels/(.+)": self._unlabel,
            r"GET /issues/(\d+)/comments": self._comments,
            r"POST /issues/(\d+)/comments": self._comment,
            r"DELETE /issues/comments/(\d+)": self._delete_comment,
        }

    def _head(self, pull):
        return pull.head or self._repo.sha(f"refs/heads/{pull.branch}")

    def _settings(self, _):
        facts = {
            "full_name": self._hub.name,
            "allow_merge_commit": "merge" in self.allowed,
            "allow_rebase_merge": "rebase" in self.allowed,
            "allow_squash_merge": "squash" in self.allowed,
        }
        return 200, reply(models.FullRepository, facts), {}

    def _permission(self, _, login):
        level = "write" if login in self.writers else "read"
        facts = {"permission": level, "role_name": level}
        return 200, reply(models.RepositoryCollaboratorPermission, facts), {}

    def _workflow_permissions(self, _):
        if self.lets_actions_open_pulls is None:
            return 403, {"message": "Resource not accessible by personal access token"}, {}
        facts = {"can_approve_pull_request_reviews": self.lets_actions_open_pulls}
        return 200, reply(models.ActionsGetDefaultWorkflowPermissions, facts), {}

    def _rules(self, request, _):
        if self.rules is None:
            return 403, {"message": "Upgrade to GitHub Pro or make this repository public"}, {}
        kinds = {
            "required_linear_history": models.RepositoryRuleDetailedOneof3,
            "pull_request": models.RepositoryRuleDetailedOneof7,
        }
        shown = [reply(kinds[rule["type"]], {**rule, "ruleset_id": 42}) for rule in self.rules]
        return self._hub.page(request, shown)

    def _common(self, item, kind):
        page = "pull" if item.branch else "issues"
        return {
            "url": f"{self._hub.api}/{kind}/{item.number}",
            "html_url": f"https://github.invalid/r/{page}/{item.number}",
            "number": item.number,
            "state": item.state,
            "title": item.title,
            "body": item.body or None,
            "author_association": item.association,
        }

    def _pull(self, pull, model=models.PullRequest):
        head = {"sha": self._head(pull), "ref": pull.branch, "label": f"{pull.owner}:{pull.branch}"}
        facts = {"head": head, "base": {"ref": pull.base}, "draft": pull.draft}
        facts["user"] = {"login": pull.owner}
        facts["merged_at"] = "2025-01-01T00:00:00Z" if pull.merged else None
        body = reply(model, self._common(pull, "pulls") | facts)
        return body | {"labels": [{"name": name} for name in pull.labels]}

    def _list_pulls(self, request):
        query = request.query
        shown = [
            self._pull(pull, models.PullRequestSimple)
            for pull in self.pulls
            if query["state"] in (pull.state, "all")
            and unquote(query.get("head", "")).lower()
            in ("", f"{pull.owner}:{pull.branch}".lower())
        ]
        return self._hub.page(request, shown)

    def _create_pull(self, request):
        sent = models.ReposOwnerRepoPullsPostBody.model_validate(request.body)
        owner, _, branch = sent.head.rpartition(":")
        owner = {"me": "me", self._hub.owner.lower(): self._hub.owner}.get(owner)
        if not owner or not self._repo.has(f"refs/heads/{branch}"):
            return _invalid("The head is invalid")
        if any(pull.branch == branch and pull.state == "open" for pull in self.pulls):
            return _invalid(f"A pull request already exists for {sent.head}.")
        if len(sent.body) > 65_536 or len(sent.title) > 256:
            return _invalid("Body is too long (maximum is 65536 characters)")
        pull = self.open(branch, sent.title, sent.body, base=sent.base, draft=bool(sent.draft))
        pull.owner = owner
        return 201, self._pull(pull), {}

    def _get_pull(self, _, number):
        item = self.items.get(int(number))
        return (200, self._pull(item), {}) if item and item.branch else NOT_FOUND

    def _edit_pull(self, request, number):
        models.ReposOwnerRepoPullsPullNumberPatchBody.model_validate(request.body)
        if len(request.body["body"]) > 65_536:
            return _invalid("Body is too long (maximum is 65536 characters)")
        vars(self.items[int(number)]).update(request.body)
        return self._get_pull(request, number)

    def _merge(self, request, number):
        sent = models.ReposOwnerRepoPullsPullNumberMergePutBody.model_validate(request.body)
        pull = self.items[int(number)]
        if self.on_merge:
            self.on_merge()
        if sent.sha != self._head(pull):
            return 409, {"message": "Head branch was modified. Review and try the merge again."}, {}
        if sent.merge_method == "merge" and self.needs_linear_history:
            return 405, {"message": "This branch must not contain merge commits."}, {}
        queue = self.queue_method and "Changes must be made through the merge queue"
        if unmet := self.unmet_rule or queue:
            return 405, {"message": f"Repository rule violations found\n\n{unmet}\n\n"}, {}
        assert sent.merge_method in self.allowed
        message = sent.commit_title and f"{sent.commit_title}\n\n{sent.commit_message}\n"
        self.merge(pull, sent.merge_method, message)
        return 200, reply(models.PullRequestMergeResult, {"merged": True}), {}

    def _issue(self, item):
        body = reply(models.Issue, self._common(item, "issues"))
        return body | {"labels": [{"name": name} for name in item.labels]}

    def _list_issues(self, request):
        query = request.query
        shown = [
            self._issue(item)
            for item in self.items.values()
            if query["labels"] in item.labels and query["state"] in (item.state, "all")
        ]
        return self._hub.page(request, shown)

    def _create_issue(self, request):
        sent = models.ReposOwnerRepoIssuesPostBody.model_validate(request.body)
        if not self.has_issues:
            return 410, {"message": "Issues are disabled for this repo"}, {}
        issue = self.open(None, sent.title, sent.body)
        issue.labels += [] if self.drops_labels else sent.labels
        return 201, self._issue(issue), {}

    def _edit_issue(self, request, number):
        models.ReposOwnerRepoIssuesIssueNumberPatchBody.model_validate(request.body)
        vars(self.items[int(number)]).update(request.body)
        return 200, self._issue(self.items[int(number)]), {}

    def _label(self, request, number):
        item = self.items[int(number)]
        item.labels = list(dict.fromkeys([*item.labels, *request.body]))
        return 200, [reply(models.Label, {"name": name}) for name in item.labels], {}

    def _unlabel(self, _, number, name):
        if name not in self.items[int(number)].labels:
            return NOT_FOUND
        self.items[int(number)].labels.remove(name)
        return 200, [], {}

    def _shown_comment(self, number, body):
        url = f"{self._hub.api}/issues/comments/{number}"
        return reply(models.IssueComment, {"id": number, "url": url, "body": body})

    def _comments(self, request, number):
        comments = self.items[int(number)].comments.items()
        return self._hub.page(request, [self._shown_comment(*comment) for comment in comments])

    def _comment(self, request, number):
        sent = models.ReposOwnerRepoIssuesIssueNumberCommentsPostBody.model_validate(request.body)
        comment = next(self._comment_ids)
        self.items[int(number)].comments[comment] = sent.body
        return 201, self._shown_comment(comment, sent.body), {}

    def _delete_comment(self, _, number):
        for item in self.items.values():
            item.comments.pop(int(number), None)
        return 204, b"", {}
