import pytest

from syncer.upstream import resolve
from tests.support.repos import numbered
from tests.support.world import A, B, C

THREE = [(f"Step {n}", {A: numbered("a", l5=f"step {n}")}) for n in (1, 2, 3)]


@pytest.mark.parametrize("method", ["squash", "merge", "rebase"])
def test_each_merge_method(any_world, github, method):
    github.open(7, THREE)
    any_world.land(8, {B: "landed meanwhile\n"})
    landed = github.merge(7, method)
    any_world.land(9, {C: "landed later\n"})

    ran = any_world.pick(7)

    assert ran.commits == landed
    assert len(any_world.picks()) == (1 if method == "squash" else 3)
    assert {step["pr"] for step in ran.json["steps"]} == {7}
    assert any_world.read(A) == numbered("a", l5="step 3")
    assert bool(github.requests) is (method == "rebase")
    assert set(any_world.pick(7).actions) == {"skip"}


@pytest.mark.exhaustive
@pytest.mark.parametrize("method", ["merge", "rebase"])
def test_a_pr_of_251_commits(world, github, method):
    github.open(7, lambda: world.upstream.pad(f"Step {n}" for n in range(251)))
    world.land(8, {B: "landed meanwhile\n"})
    landed = github.merge(7, method)

    assert world.pick(7).commits == landed
    assert len(world.picks()) == 251


@pytest.mark.parametrize("method", ["squash", "merge"])
def test_an_edited_title(world, github, method):
    github.open(7, THREE)
    for number in (8, 9):
        world.land(number, {B: f"{number}\n"})
    landed = github.merge(7, method, title="Step 3")

    assert "--offline" in world.pick(7, "--offline", status=2).message
    assert github.requests == []
    assert world.pick(7).commits == landed


def test_a_rebase_that_dropped_a_commit_takes_no_neighbour(world, github):
    github.open(7, [THREE[0], ("Empty", {}), THREE[1], ("Empty too", {})])
    world.land(8, {B: "landed meanwhile\n"})
    landed = github.merge(7, "rebase")

    assert world.pick(7).commits == landed
    assert len(landed) == 2


def test_a_merged_branch_that_began_before_the_base(bare_world, github):
    github.open(700, THREE)
    bare_world.upstream.pad(f"Work (#{number})" for number in range(1, 300))
    world = bare_world.vendor()
    landed = github.merge(700, "merge")

    assert world.pick(700).commits == landed


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize("state", ["open", "closed"])
def test_an_unmerged_pr_is_refused_unless_allowed(world, github, state):
    commits = github.open(7, THREE)
    github.pulls[7].state = state
    world.land(8, {B: "fine\n"})

    refused = world.pick(7, 8, status=4)

    assert state in refused.message
    assert not world.fork.has("fix")
    assert world.pick(7, 8, "--allow-open").commits[1:] == commits
    assert world.fork.message("fix").endswith(f"Upstream-Head: {commits[-1]}\n")


def test_a_pr_merged_into_another_branch_is_refused(world, github):
    world.upstream.git("branch", "users/someone/stack")
    github.open(7, THREE, base="users/someone/stack")
    [elsewhere] = github.merge(7, "squash")

    assert "merged into users/someone/stack" in world.pick(7, status=4).message
    assert "not on upstream's main" in world.pick(elsewhere[:10], status=4).message


def test_a_stacked_pr_counts_once_its_branch_has_landed(world, github):
    world.upstream.git("branch", "stack")
    github.open(7, THREE, base="stack")
    landed = github.merge(7, "squash")
    world.upstream.git(
        "merge", "-q", "--no-ff", "-m", "Merge pull request #8 from a/stack", "stack"
    )

    assert world.pick(7).commits == landed


def test_an_unknown_pr_or_commit(world, github):
    assert "has no PR 7" in world.pick(7, status=2).message
    assert "no upstream commit" in world.pick("abcdef12", status=2).message
    assert "has no commit" in world.pick("ab" * 20, status=2).message


@pytest.mark.parametrize(
    ("outage", "advice"),
    [
        ((403, {"message": "API rate limit exceeded"}, {"Retry-After": "3600"}), "rate limit"),
        ((429, {"message": "Slow down"}, {"Retry-After": "3600"}), "rate limit"),
        ((401, {"message": "Bad credentials"}, {}), "rejected the token"),
        ((502, {}, {}), "Try again later"),
    ],
)
def test_github_failing_is_one_message_without_the_token(
    world, github, monkeypatch, outage, advice
):
    monkeypatch.setenv("GH_TOKEN", "hunter2")
    github.outage = outage

    ran = world.pick(7, "-v", status=5)

    assert advice in ran.message
    assert "hunter2" not in ran.out + ran.err
    assert github.requests[0].headers["Authorization"] == "token hunter2"


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize(
    "subject",
    [
        'Revert "Fix it (#7)"',
        'Revert "Fix it (#7)',
        'Reapply "Fix it" (#7)',
        "Fix it (#7)",
        "Mend the build after (#7)",
    ],
)
def test_a_later_subject_that_repeats_the_number_is_not_the_pr(world, subject):
    landing = world.land(7, {A: "fixed\n"}, title="Fix it")
    later = world.upstream.commit(subject, {B: "later\n"})

    assert world.plan(7).commits == [landing]
    assert world.plan(later).json["steps"][0]["pr"] is None


def test_a_copied_number_is_checked_against_history_before_the_base(bare_world):
    landing = bare_world.land(7, {A: "fixed\n"})
    bare_world.upstream.pad(["Some work", "More work"])
    world = bare_world.vendor()
    world.upstream.commit('Reapply "Something" (#7)', {B: "later\n"})

    assert world.plan(7).commits == [landing]


def test_two_prs_with_one_number_are_left_to_github(world, github):
    github.open(7, THREE)
    [inherited] = github.merge(7, "squash", title="From the parent project (#7)")
    github.open(7, [("Ours", {B: "ours\n"})])
    landed = github.merge(7, "squash")

    assert inherited[:12] in world.plan(7, "--offline", status=2).message
    assert world.plan(7).commits == landed


def test_commits_and_ranges(world):
    base = world.upstream.sha()
    one = world.land(1, {A: "one\n"})
    two = world.upstream.commit("Pushed directly", {B: "two\n"})
    three = world.land(3, {C: "three\n"})

    assert world.plan(three, two[:9], 3).commits == [two, three]
    assert world.plan(f"{one}..{three[:9]}").commits == [two, three]
    assert world.plan(f"{two}^..main").commits == [two, three]
    assert [step["pr"] for step in world.plan(f"{base}..main").json["steps"]] == [1, None, 3]
    assert "OLDER..NEWER" in world.plan(f"{three}..{one}", status=2).message
    assert "is not a REF" in world.plan(f"{one}..--all", status=2).message


def test_a_range_past_the_limit_is_refused(world, monkeypatch):
    monkeypatch.setattr(resolve, "MAX_COMMITS", 5)
    world.upstream.pad(map(str, range(6)))

    assert len(world.plan("main~5..main", status=3).commits) == 5
    assert "limit of 5 commits" in world.plan("main~6..main", status=2).message


@pytest.mark.parametrize(
    "edited",
    [{}, {B: "edited\n"}, {A: numbered("a", l1="side")}, {A: numbered("a", l30="main")}],
    ids=["no edit", "adds a file", "drops main's change", "drops the side's change"],
)
def test_a_pr_whose_merge_holds_edits_is_refused(world, edited):
    upstream = world.upstream
    upstream.git("switch", "-qc", "side")
    side = upstream.commit("On the side", {A: numbered("a", l1="side")})
    upstream.git("switch", "-q", "main")
    world.land(8, {A: numbered("a", l30="main")})
    upstream.git("merge", "-q", "--no-ff", "--no-commit", "side")
    upstream.commit("Merge pull request #7 from a/side", edited)

    picked = world.pick(7, status=4 if edited else 0)

    assert side[:12] in (picked.message if edited else picked.out)
    assert world.status(7)["live"] == [side]


def test_a_pr_that_merged_main_is_still_ordered_by_its_landing(world):
    upstream = world.upstream
    upstream.git("switch", "-qc", "side")
    first = upstream.commit("First", {A: "side\n"})
    upstream.git("switch", "-q", "main")
    earlier = world.land(8, {B: "main\n"})
    upstream.git("switch", "-q", "side")
    upstream.git("merge", "-q", "--no-edit", "main")
    second = upstream.commit("Second", {C: "side\n"})
    upstream.git("switch", "-q", "main")
    upstream.git("merge", "-q", "--no-ff", "-m", "Merge pull request #7 from a/side", "side")

    assert world.plan(7, 8).commits == [earlier, first, second]
    assert world.plan(first).json["steps"][0]["pr"] == 7


def test_dates_that_are_out_of_order_hide_nothing(world):
    wanted = world.land(7, {A: "new\n"})
    world.upstream.commit("From a slow clock", env={"GIT_COMMITTER_DATE": "1000000000 +0000"})
    base_time = world.upstream.git("log", "-1", "--format=%cI", "HEAD~2")
    world.upstream.commit("At the time of the base", env={"GIT_COMMITTER_DATE": base_time})
    world.land(8, {B: "new\n"})

    assert world.plan(wanted).actions == ["pick"]
