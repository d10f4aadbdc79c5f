import pytest

from tests.support.repos import numbered
from tests.support.world import FILES, A, B, C

FIX = numbered("a", l5="fixed")


def summary(ran):
    return [(c["ref"], c["upstream"], c["fork"], c["next"]) for c in ran.json["changes"]]


def test_every_state_of_the_tracked_list_in_its_order(bare_world):
    world = bare_world
    world.land(1, {"llvm/one": "1\n"}, "One")
    world.vendor()
    for number in range(2, 7):
        world.land(
            number, {f"llvm/{number}{half}": f"{number}\n" for half in "ab"}, f"Add {number}"
        )
    world.pick(3, 4)
    world.merge_picks()
    world.fork.git("revert", "--no-edit", "HEAD")
    world.patch("Half of five", {"llvm/5a": "5\n"})
    world.patch("All of six", {"llvm/6a": "6\n", "llvm/6b": "6\n"})
    world.json("track", 6, 5, 4, 3, 2, 1, 99, "--reason", "wanted")

    ran = world.json("status", "--offline")

    assert summary(ran) == [
        ("6", "landed", "picked", None),
        ("5", "landed", "partial", "syncer pick 5"),
        ("4", "landed", "reverted", "syncer pick 4"),
        ("3", "landed", "picked", None),
        ("2", "landed", "absent", "syncer pick 2"),
        ("1", "landed", "base", "syncer untrack 1"),
        ("99", "unknown", "unknown", None),
    ]
    assert all(
        c["upstream_evidence"] and c["fork_evidence"] and c["reason"] for c in ran.json["changes"]
    )


def test_a_base_that_reverted_it(bare_world):
    commit = bare_world.land(1, {A: FIX})
    staging = bare_world.upstream.clone(bare_world.root / "staging")
    staging.git("revert", "--no-edit", commit)
    world = bare_world.vendor(staging, f'[base]\nurl = "{staging.path}"\n')

    assert summary(world.json("status", 1)) == [("1", "landed", "reverted", "syncer pick 1")]


def test_part_of_a_pr_of_several_commits(world, github):
    github.open(7, [("First", {A: "one\n"}), ("Second", {B: "two\n"})])
    commits = github.merge(7, "merge")
    world.pick(commits[0])

    change = world.status(7, "--branch", "fix")

    assert (change["live"], change["fork"]) == (commits, "partial")


def test_one_change_is_a_timeline(world):
    world.land(1, {A: FIX}, "Fix \x1b[31mit")
    world.land(2, {B: "two\n"}, "Other")
    world.upstream.git("revert", "--no-edit", "HEAD^")
    world.upstream.git("revert", "--no-edit", "HEAD")

    rows = [row.split() for row in world.syncer("status", 1).out.splitlines()]

    assert [(r[0], r[2]) for r in rows if r[:1] in (["o"], ["x"], ["*"])] == [
        ("o", "land"),
        ("x", "revert"),
        ("*", "reland"),
    ]
    several = world.syncer("status", 1, 2).out
    assert "<- live" not in several
    assert "\x1b" not in several


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize(
    "picked", ["by syncer", "[external] [AMDGPU] Keep it", "Take llvm/llvm-project#1", "A backport"]
)
@pytest.mark.parametrize("event", ["reverted", "relanded", "fixed"])
def test_an_untracked_pick_is_warned_of_until_the_advice_is_taken(world, picked, event):
    world.land(1, {A: FIX}, "[AMDGPU] Keep it")
    if picked == "by syncer":
        world.pick(1)
        world.merge_picks()
    else:
        world.patch(picked, {A: FIX})
    assert world.json("status").json["warnings"] == []
    if event == "fixed":
        world.land(2, {B: "two\n"}, "Fix build after #1")
    else:
        world.upstream.git("revert", "--no-edit", "HEAD")
    if event == "relanded":
        world.land(2, {A: numbered("a", l5="better")}, 'Reland "[AMDGPU] Keep it"')

    [warning] = world.json("status").json["warnings"]

    assert (warning["kind"], warning["fork_commit"]) == (event, world.fork.sha())
    assert warning["next"] in world.syncer("status").out
    world.pick(*warning["next"].split()[2:])
    world.merge_picks()
    assert world.json("status").json["warnings"] == []
    assert world.copy("develop") == world.upstream.sha("HEAD^{tree}")


def test_a_patch_that_only_shares_a_subject_is_not_warned_of(world):
    world.land(1, {A: FIX}, "Fix a typo")
    world.upstream.git("revert", "--no-edit", "HEAD")
    world.patch("Fix a typo", {C: "ours\n"})

    assert world.json("status").json["warnings"] == []


def test_a_pick_that_a_subtree_pull_kept_after_its_revert(world):
    world.land(1, {A: FIX})
    world.pick(1)
    world.merge_picks()
    world.upstream.git("revert", "--no-edit", "HEAD")
    world.land(2, {B: "two\n"}, "Other")
    world.sync()

    change = world.status(1)

    assert (change["upstream"], change["fork"]) == ("reverted", "outdated")
    world.pick(*change["next"].split()[2:])
    assert world.read(A) == FILES[A]


@pytest.fixture
def many(world, github):
    """200 tracked PRs that history does not show: one rebase-merged, one missing, the rest open."""
    github.open(1, [("First", {A: "one\n"}), ("Second", {B: "two\n"})])
    github.merge(1, "rebase")
    github.open(2, [("Draft", {C: "draft\n"})])
    github.pulls |= dict.fromkeys(range(3, 200), github.pulls[2])
    world.json("track", *range(1, 201))
    return world


@pytest.mark.exhaustive
def test_200_prs_cost_at_most_10_requests_and_a_merge_is_asked_about_once(
    many, github, monkeypatch
):
    monkeypatch.setenv("GITHUB_TOKEN", "secret")

    changes = many.json("status").json["changes"]

    assert [c["upstream"] for c in changes] == ["landed", *["open"] * 198, "unknown"]
    assert len(changes[0]["live"]) == 2
    assert len(github.requests) == 4
    assert many.status(1)["live"] == changes[0]["live"]
    assert len(github.requests) == 4


def test_without_a_token_the_requests_are_rationed(many, github):
    changes = many.json("status").json["changes"]

    assert len(github.requests) == 10
    assert "GITHUB_TOKEN" in changes[-1]["upstream_evidence"]


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize("token", ["", "secret"])
@pytest.mark.parametrize(
    "outage",
    [(503, {}, {}), (403, {"message": "API rate limit exceeded"}, {"Retry-After": "3600"})],
)
def test_when_github_is_out_git_still_answers(world, github, monkeypatch, token, outage):
    monkeypatch.setenv("GITHUB_TOKEN", token)
    world.land(1, {A: FIX})
    github.open(2, [("Draft", {C: "draft\n"})])
    world.pick(2, "--allow-open")
    github.outage = outage
    github.requests.clear()

    ran = world.json("status", 1, 2, *range(3, 30), "--branch", "fix")

    assert [row[1:3] for row in summary(ran)[:3]] == [
        ("landed", "absent"),
        ("unknown", "picked"),
        ("unknown", "unknown"),
    ]
    assert len(github.requests) <= 3


def test_a_graphql_rate_limit_is_not_taken_for_a_missing_pr(world, github, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "secret")
    github.outage = (
        200,
        {"errors": [{"type": "RATE_LIMITED", "message": "API rate limit exceeded"}]},
        {},
    )

    changes = world.json("status", 1, 2).json["changes"]

    assert all("rate limit" in change["upstream_evidence"] for change in changes)


def test_the_next_command_works_when_a_change_and_its_fix_are_both_reverted(world):
    commits = [world.land(1, {A: FIX}, "One"), world.land(2, {A: numbered("a", l5="x")}, "Two")]
    world.pick(1, 2)
    world.merge_picks()
    world.upstream.git("revert", "--no-edit", *reversed(commits))

    world.pick(*world.status(1)["next"].split()[2:])

    assert world.read(A) == FILES[A]


def test_new_files_in_a_directory_that_the_fork_lacks_take_no_merge(world):
    numbers = range(1, 13)
    for number in numbers:
        world.land(number, {f"llvm/lib/New/{number}.cpp": f"file {number}\n"})

    ran = world.json("status", *numbers, "-v")

    assert [change["applies"] for change in ran.json["changes"]] == [True] * len(numbers)
    assert ran.err.count(" merge-tree ") == 0
    assert ran.err.count(" ls-tree ") <= 3


def test_files_that_the_fork_lacks_are_sought_in_one_search(world):
    moved = "llvm/src/a.cpp"
    world.land(1, {A: None, moved: FILES[A], **{f"llvm/{n}": numbered(n) for n in "xyz"}})
    world.land(2, {moved: FIX})
    for number, name in enumerate("xyz", 3):
        world.land(number, {f"llvm/{name}": numbered(name, l5="edited")})

    ran = world.json("status", 2, 3, 4, 5, "-v")

    assert [change["applies"] for change in ran.json["changes"]] == [True, False, False, False]
    assert ran.err.count("git merge-tree") == 1


def test_a_new_file_conflicts_once_its_directory_has_taken_in_a_file_of_the_forks(bare_world):
    bare_world.upstream.commit("Base", {"llvm/old/x": numbered("x")})
    world = bare_world.vendor()
    world.land(1, {"llvm/new/a": numbered("first")})
    world.land(2, {"llvm/new/b": numbered("second")})
    world.land(3, {"llvm/old/x": None, "llvm/new/x": numbered("x")})
    world.land(4, {"llvm/new/c": numbered("third")})

    changes = world.json("status", 2, 4).json["changes"]

    assert [change["applies"] for change in changes] == [True, False]
    assert world.plan(4, status=3).actions == ["conflict"]
