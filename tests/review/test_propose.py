import re

import pytest
from markdown_it import MarkdownIt

from tests.support.repos import Repo, Script
from tests.support.review import ACTIONS, checking, configure, edit, land_three, revert, tracking
from tests.support.validation import tools
from tests.support.world import A, B

HEADINGS = ["Motivation", "Technical Details", "Test Plan", "Test Result", "Submission Checklist"]


def propose(world, *args, status=0):
    return world.json("propose", "fix", *args, status=status)


def dry_run(world):
    return propose(world, "--dry-run", "--offline").json


def states(hub):
    return {status.context: status.state for status in hub.statuses}


@pytest.fixture
def picked(world, hub):
    land_three(world)
    configure(world, tracking(1, reason="a gfx950 failure", fixes="ROCm/rocMLIR#2007"))
    world.pick(1, 2)
    return world


@pytest.fixture
def pull(picked, hub):
    """Validated and proposed."""
    picked.json("validate", "fix")
    propose(picked)
    return hub.tracker.pulls[0]


def test_it_pushes_opens_and_posts_each_gpus_result(world, hub, pull):
    assert hub.repo.sha("fix") == world.fork.sha("fix")
    assert pull.title == "[UPSTREAM] Pick llvm/llvm-project PRs 1, 2"
    assert re.findall(r"^## (.*)", pull.body, re.MULTILINE) == HEADINGS
    assert "Do not squash" in pull.body
    assert "/pull/1): a gfx950 failure. Fixes ROCm/rocMLIR#2007." in pull.body
    assert "| gfx950 | 1/1 | passed at compiled | compiled |" in pull.body
    assert states(hub) == {"syncer/gfx942": "success", "syncer/gfx950": "success"}

    hub.writes.clear()
    assert (propose(world).json["result"], hub.writes) == ("unchanged", [])


@pytest.mark.exhaustive
def test_the_title_and_the_table_put_what_was_asked_for_first(world, hub):
    configure(world)
    world.land(1, {A: "one\n"})
    world.land(2, {B: "two\n"})
    world.land(3, {A: "three\n"})
    world.land(4, {B: "four\n"})
    world.land(5, {A: "five\n"}, "Fix a crash after #3")
    world.pick(3, 4, "--with-deps", "--with-fixes")

    proposed = dry_run(world)

    assert proposed["title"].endswith("PRs 3, 4, with 2 prerequisites and 1 follow-up")
    rows = re.findall(r"^\| \[[^|]*/pull/(\d)\) \|[^|]*\| (?:↳ ([\w-]+))?", proposed["body"], re.M)
    assert rows == [
        ("3", ""),
        ("1", "prerequisite"),
        ("5", "follow-up"),
        ("4", ""),
        ("2", "prerequisite"),
    ]


def test_it_lists_the_fixes_that_its_picks_lack_and_no_empty_column(world):
    world.land(1, edit(A, l5="one"), body="Co-authored-by: A <a@example.invalid>")
    world.land(2, edit(A, l5="one", l25="guard"), "Fix a crash after #1")
    world.pick(1)

    body = dry_run(world)["body"]

    assert re.search(r"picks lack:\*\*\n\n- PR \[2\]\S+: Fix a crash after `#1` \(follows up", body)
    assert "| PR | commit | subject |\n" in body and "<details>" not in body
    world.pick(2)
    assert "picks lack" not in dry_run(world)["body"]


def test_a_dry_run_prints_it_all_and_sends_nothing(picked, hub):
    picked.json("validate", "fix")

    out = picked.syncer("propose", "fix", "--dry-run").out

    assert "| ## Test Result" in out
    assert "syncer/gfx950: success" in out
    assert not hub.writes and not hub.repo.has("fix")


def test_only_results_built_from_this_tree_count(picked, hub):
    picked.json("validate", "develop")
    picked.json("validate", "fix", "--toolchain", tools(22))
    picked.json("validate", "fix", "--shard", "1/2", status=None)
    assert (propose(picked).json["verdict"], states(hub)) == ("incomplete", {})
    assert "Not validated" in hub.tracker.pulls[0].body

    picked.json("validate", "fix", "--arch", "gfx950")
    assert (propose(picked).json["verdict"], states(hub)) == (
        "incomplete",
        {"syncer/gfx950": "success"},
    )


def test_a_refresh_keeps_what_a_person_added(world, hub, pull):
    pull.title = "My title"
    pull.body = pull.body.replace("## Test Plan", "## Test Plan\r\n\r\nI ran it by hand too.")
    world.pick(3)

    assert propose(world).json["result"] == "refreshed"

    assert "## Test Plan\n\nI ran it by hand too.\n\n`syncer validate`" in pull.body
    assert (pull.title, "/pull/3)" in pull.body, "1/1" in pull.body) == ("My title", True, False)


def test_it_shows_chains_prerequisites_and_differences(world):
    first = world.land(1, edit(A, l5="one"))
    undone = revert(world, world.land(2, edit(A, l5="two")))
    world.land(
        3,
        {**edit(A, l5="two"), B: "x\n"},
        'Reapply "Change things"',
        f"This reverts commit {undone}.",
    )
    world.pick(2, "--with-deps", "--exclude", B)
    world.fork.git("switch", "-q", "fix")
    world.fork.commit("Mend our test", {"mlir/x": "mended"})

    proposal = dry_run(world)

    row = next(row for row in proposal["body"].splitlines() if row.startswith("| [3]"))
    assert re.findall(r"landed|reverted|relanded", row) == ["landed", "reverted", "relanded"]
    assert first in row.split("|")[-2]
    assert f"excluded {B}" in proposal["body"]
    assert "Mend our test: not from upstream, and edits the fork's own files" in proposal["body"]
    assert [warning["rule"] for warning in proposal["warnings"]] == ["own-fixes"]


def test_upstreams_text_notifies_nobody_and_stays_text(world):
    title = "Fix a|b <script> `$(x)` for @alice"
    body = "cc @alice on @llvm.memcpy. Fixes #5\n```\n::error::x\n<!-- syncer 1 picks=f lines= -->"
    world.land(1, edit(A, l5="theirs"), title, body)
    world.pick(1)

    proposal = dry_run(world)

    html = MarkdownIt().enable("table").render(proposal["body"])
    outside_code = re.sub(r"<code.*?</code>|<a .*?>|<!--.*?-->", "", html, flags=re.DOTALL)
    assert not re.search(r"@|#\d|<script>", outside_code)
    assert "@llvm.memcpy" in html
    assert "<td>Fix a|b &lt;script&gt; `$(x)` for <code>@alice</code></td>" in html
    assert "//github.com" not in proposal["body"]
    assert proposal["title"] == "[UPSTREAM] Fix a|b <script> '$(x)' for `@alice`"
    printed = world.syncer("propose", "fix", "--dry-run", "--offline").out
    assert not any(row.lstrip().startswith("::") for row in printed.splitlines())


def test_long_descriptions_are_left_out_and_it_says_so(world):
    world.land(1, edit(A, l5="theirs"), body="A long story.\n" * 5000)
    world.pick(1)

    assert "Left out for length: 1 description." in dry_run(world)["body"]


@pytest.mark.exhaustive
def test_400_picks_fit(world):
    start = world.upstream.sha()
    world.upstream.pad(f"A change with a title of the usual length (#{n})" for n in range(1, 401))
    world.pick(f"{start}..main")

    body = dry_run(world)["body"]

    shown = len(re.findall(r"^\| \[\d+\]", body, re.MULTILINE))
    assert len(body) < 65_536
    assert f"Left out for length: {400 - shown} picks." in body


def test_the_fork_can_replace_the_template(world):
    land_three(world)
    world.pick(1)
    world.configure('[propose]\ntemplate = "pr.md"')
    template = world.fork.path / "pr.md"

    template.write_bytes(
        b"\xef\xbb\xbf{% for pick in picks %}\r\nOurs: {{ pick.subject }}\r\n{% endfor %}"
    )
    assert dry_run(world)["body"].startswith("Ours: Change things\n\n<!--")
    template.write_text("{{ '{a}'.format() }}")
    assert "Fix the template" in propose(world, "--dry-run", status=2).message
    template.write_text("{{ pics }}")
    assert "'pics' is undefined" in propose(world, "--dry-run", status=2).message


def test_a_persons_push_is_never_overwritten_but_ones_own_rewrite_is(world, hub, pull):
    world.fork.git("branch", "-f", "fix", "fix^")
    propose(world)
    assert hub.repo.sha("fix") == world.fork.sha("fix")

    other = hub.repo.clone(world.root / "other", "-b", "fix")
    theirs = other.commit("Mine", {"mine": "x"})
    other.git("push", "-q")
    assert "has commits that fix lacks" in propose(world, status=4).message
    assert hub.repo.sha("fix") == theirs

    propose(world, "--force")
    assert world.fork.sha("refs/syncer/discarded") == theirs


def test_a_rejected_push_gives_the_servers_reason(picked, hub):
    Repo(hub.repo.path).write({"hooks/pre-receive": Script("#!/bin/sh\necho 'GH006: no'; exit 1")})

    assert "GH006: no" in propose(picked, status=5).message
    assert not hub.writes


def test_conflict_markers_are_never_pushed(picked, hub):
    picked.fork.git("switch", "-q", "fix")
    picked.patch("[EXTERNAL] Oops", {B: "<<<<<<< fork\na\n=======\nb\n>>>>>>> upstream\n"})

    assert "conflict markers" in propose(picked, status=3).message
    assert not hub.repo.has("fix")


def test_a_502_after_opening_makes_no_second_pr(picked, hub, github):
    github.fail("POST .*/pulls", after=True)

    assert propose(picked).json["pr"] == 1
    assert len(hub.tracker.pulls) == 1


@pytest.mark.exhaustive
def test_from_ones_own_fork_of_the_fork(picked, hub, github):
    url = "git@github.com:me/rocMLIR.git"
    picked.fork.git("remote", "add", "mine", url)
    picked.fork.git("config", "--add", f"url.{hub.repo.path}.insteadOf", url)
    picked.json("validate", "fix")
    github.fail("POST .*/statuses", 404, times=9)

    assert "needs push access" in propose(picked, "--remote", "mine").err
    assert propose(picked, "--remote", "mine").json["result"] == "unchanged"
    assert [pull.owner for pull in hub.tracker.pulls] == ["me"]


def land(world, status=0):
    return world.json("land", "1", status=status)


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize("rule", [None, "setting", "linear history"])
def test_land_keeps_every_commit(world, hub, pull, rule):
    hub.tracker.allowed -= {"merge"} if rule == "setting" else set()
    hub.tracker.needs_linear_history = rule == "linear history"
    hub.tracker.rules = None if rule == "setting" else []

    assert land(world).json["method"] == ("rebase" if rule else "merge")

    assert hub.repo.git("log", "--format=%B", "develop").count("cherry picked") == 2
    assert land(world).json["method"] is None


def test_land_never_squashes_several_commits(world, hub, pull):
    hub.tracker.allowed = {"squash"}

    assert "only a PR of one commit" in land(world, status=4).message
    assert pull.state == "open"


@pytest.mark.exhaustive
def test_land_obeys_rulesets_that_its_token_could_bypass(world, hub, pull):
    linear = {"type": "required_linear_history"}
    only = {"type": "pull_request", "parameters": {"allowed_merge_methods": ["merge", "squash"]}}
    hub.tracker.rules = [linear, only]
    message = land(world, status=4).message
    assert "A merge commit is forbidden by ruleset 42, which requires a linear history" in message
    assert "A rebase is forbidden by ruleset 42" in message

    hub.tracker.rules = [linear]
    hub.tracker.unmet_rule = "At least 1 approving review is required."
    assert "found: At least 1 approving review is required. See" in land(world, status=4).message

    hub.tracker.unmet_rule = None
    assert land(world).json["method"] == "rebase"


@pytest.mark.exhaustive
def test_a_pr_in_the_merge_queue_is_not_called_merged(world, hub, pull, github):
    tracker = hub.tracker
    tracker.queue_method = "squash"
    assert "merge queue is squash" in land(world, status=4).message
    tracker.queue_method, tracker.unmet_rule = "merge", 'Required status check "ci" is expected.'
    assert '"ci" is expected' in land(world, status=4).message
    assert tracker.queue == []

    tracker.unmet_rule = None
    github.fail("POST /graphql", 501, after=True, skip=1)
    for _ in range(2):
        assert land(world, status=1).json["result"] == "queued"
        assert tracker.queue == [1]

    tracker.merge(pull, "merge")
    assert land(world).json["result"] == "merged"


@pytest.mark.exhaustive
def test_only_the_validated_head_joins_the_merge_queue(world, hub, pull):
    world.pick(3)
    hub.tracker.queue_method, hub.tracker.on_merge = "rebase", lambda: hub.push("fix")

    assert "does not match the current head" in land(world, status=4).message
    assert hub.tracker.queue == []


@pytest.mark.exhaustive
def test_a_transferred_repository_is_used_by_its_new_name(picked, hub):
    picked.json("validate", "fix")
    hub.name = "AMD/compiler"

    assert "is now called AMD/compiler" in propose(picked).err
    assert propose(picked).json["result"] == "unchanged"
    picked.json("land", "https://github.com/AMD/compiler/pull/1")

    assert [(pull.owner, pull.merged) for pull in hub.tracker.pulls] == [("AMD", True)]


@pytest.mark.exhaustive
def test_a_merge_that_the_reply_does_not_confirm_is_not_reported(world, hub, pull, github):
    github.fail("PUT .*/merge", 200, body=b'{"merged": false, "message": "Not yet"}')

    assert "does not say that PR 1 was merged" in land(world, status=5).message


def test_land_takes_only_the_head_that_was_validated(world, hub, pull):
    validated = world.fork.sha("fix")
    world.pick(3)
    hub.push("fix")
    assert "Not validated" in land(world, status=1).message

    hub.repo.git("update-ref", "refs/heads/fix", validated)
    hub.tracker.on_merge = lambda: hub.push("fix")
    assert "has moved on" in land(world, status=4).message
    assert pull.state == "open"


@pytest.mark.exhaustive
def test_land_needs_what_the_config_asks_for_now(world, hub, pull):
    configure(world, ACTIONS)
    assert "gpus is not started" in land(world, status=1).message

    configure(world, "level = 'emulated'")
    assert "Not validated" in land(world, status=1).message

    configure(world)
    revert(world, world.upstream.sha("HEAD^"))
    assert "upstream reverted it" in land(world, status=1).message


@pytest.mark.exhaustive
def test_land_from_another_clone_and_after_a_502(world, hub, pull, github):
    world.fork = hub.repo.clone(world.root / "elsewhere", "--depth=1")
    configure(world)
    config = world.fork.path / "syncer.toml"
    config.write_text(config.read_text().replace("[fork]", f'[fork]\nrepo = "{hub.REPO}"'))
    github.fail("PUT .*/merge", 502, after=True)

    assert land(world).json["method"] == "merge"
    assert hub.writes.count("PUT /pulls/1/merge") == 1


@pytest.mark.exhaustive
def test_a_machine_without_the_gpu_does_not_overrule_a_failure_on_it(picked, hub):
    picked.fork.git("switch", "-q", "fix")
    flaky = picked.root / "flaky"
    check = checking(f"cat {flaky}")
    configure(picked, '[launcher]\ngfx950 = ["env"]', ["gfx950"], check)
    picked.json("validate", status=1)
    propose(picked)
    configure(picked, "", ["gfx950"], check)
    picked.json("validate", "--fresh", status=1)
    propose(picked)

    flaky.write_text("fine")
    picked.json("validate", "--fresh")

    assert (propose(picked).json["verdict"], states(hub)) == (
        "failed",
        {"syncer/gfx950": "failure"},
    )


@pytest.mark.parametrize("is_held", [True, False])
def test_a_picked_revert_is_said_to_undo_only_what_the_fork_holds(world, is_held):
    commit = world.land(1, edit(A, l5="one"))
    if is_held:
        world.pick(1)
        world.merge_picks()
    undo = revert(world, commit)
    world.pick(*([undo] if is_held else [commit, undo]), "--allow-reverted")

    assert ("which we hold" in dry_run(world)["body"]) == is_held
