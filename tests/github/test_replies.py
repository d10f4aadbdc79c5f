"""Replies that look like success, or like absence, and are neither."""

import pytest

from syncer.github.client import GitHub
from syncer.github.commits import Commits, CommitStatus
from syncer.github.connection import Connection, GitHubError, from_reply
from syncer.github.pulls import Issues, Pulls
from tests.support.world import A

STATUS = CommitStatus("syncer/gfx950", "success", "Passed", None)


@pytest.fixture
def upstream(github, tmp_path, monkeypatch):
    """A client of an upstream whose PRs 1 to 20 are open."""
    monkeypatch.setenv("GITHUB_TOKEN", "secret")
    github.open(1, [("Try", {A: "one\n"})])
    github.pulls |= dict.fromkeys(range(2, 21), github.pulls[1])
    return GitHub(github.REPO, tmp_path / "cache")


def states(upstream, numbers):
    upstream.expect(numbers, ration=False)
    return [pull and pull.state for pull in map(upstream.pull_request, numbers)]


def test_a_write_to_an_old_name_is_repeated_where_it_is_redirected(world, hub):
    hub.name = "AMD/compiler"

    Commits(Connection(), hub.REPO).post(world.fork.sha(), STATUS)

    assert [status.context for status in hub.statuses] == [STATUS.context]


def test_a_write_counts_only_if_the_reply_says_so(world, hub, github, git_server):
    commits, elsewhere = Commits(Connection(), hub.REPO), {"Location": f"{git_server.url}/x"}
    for status, headers, body in [
        (307, elsewhere, None),
        (307, None, None),
        (302, {"Location": f"{github.url}/login"}, None),
        (202, None, b"{}"),
        (200, None, b"<html>Sign in to the proxy</html>"),
        (201, None, b'{"id": 1, "sta'),
        (422, None, b'{"message": "Vali'),
    ]:
        github.fail("POST", status, headers=headers, body=body)
        with pytest.raises(GitHubError):
            commits.post(world.fork.sha(), STATUS)
    assert not git_server.requests

    hub.tracker.drops_labels = True
    with pytest.raises(GitHubError, match="without its label"):
        Issues(Connection(), hub.REPO).create("A title", "A body", "syncer")


@pytest.mark.parametrize("field", ["repository", "v1", "commit", "author"])
def test_what_a_costly_query_leaves_out_is_asked_in_smaller_batches(github, upstream, field):
    github.too_costly = lambda path, variables: path[-1] == field and "v8" in variables

    assert states(upstream, range(12, 22)) == [*["open"] * 9, None]
    assert upstream.pull_request(13).commits[0].author_email
    assert len(github.requests) <= 3


def test_a_query_that_times_out_is_asked_in_smaller_batches(github, upstream):
    github.fail("POST /graphql", 504)

    assert states(upstream, range(12, 22)) == [*["open"] * 9, None]
    assert [request.path for request in github.requests] == ["/graphql"] * 2


def test_a_pr_that_is_never_answered_for_is_unknown(github, upstream):
    github.too_costly = lambda path, _: len(path) == 2
    github.fail("GET", 501, skip=1)

    upstream.expect(range(1, 21), ration=False)

    assert len(github.requests) == 5
    assert upstream.pull_request(1).state == "open"
    with pytest.raises(GitHubError):
        upstream.pull_request(2)


def test_a_partial_reply_hides_no_status_and_no_closed_pr(world, hub, github):
    commit, connection = world.fork.sha(), Connection()
    hub.add_status(commit, "failure", "syncer/gfx950", "Failed", None)
    hub.tracker.close(hub.tracker.open("develop"))
    github.too_costly = lambda path, _: path[-1] in ("status", "body")

    assert Commits(connection, hub.REPO).latest_statuses([commit]) == {}
    with pytest.raises(GitHubError, match="did not say whether a PR from develop was closed"):
        Pulls(connection, hub.REPO).ended(["develop"])


def test_a_graphql_rate_limit_is_waited_out(hub, github):
    waits, github.rate_limited_queries = [], 2

    assert Pulls(Connection(waits.append), hub.REPO).ended(["fix"]) == {"fix": []}
    assert waits == [1, 1]


def test_a_search_follows_a_rename_and_is_whole_or_fails(github, upstream):
    github.name, github.labels = "llvm/llvm", {1: ["AMDGPU"], 2: ["AMDGPU"]}
    assert upstream.labelled(["AMDGPU"], 0) == [1, 2]
    assert upstream.pull_request(1).state == "open"

    github.search_times_out = True
    with pytest.raises(GitHubError, match="timed out"):
        upstream.labelled(["AMDGPU"], 0)


def test_a_refusal_that_quotes_the_words_rate_limit_is_not_waited_for():
    refusal = from_reply(422, {"message": "A pull request already exists for a:rate-limit."}, {})
    limit = from_reply(403, {"message": "API rate limit exceeded"}, {"retry-after": "7"})

    assert (refusal.retry_in, limit.retry_in) == (None, 7)
    assert "already exists" in str(refusal)
