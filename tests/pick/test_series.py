import pytest

from tests.support.repos import numbered
from tests.support.world import FILES, A, B, C

FIRST = numbered("a", l5="first try")
SECOND = numbered("a", l5="second try")


def revert(world):
    world.upstream.git("revert", "--no-edit", "HEAD")
    return world.upstream.sha()


def reland(world, files, number=2):
    return world.land(number, files, 'Reland "Change things"')


def test_the_live_version_is_taken_and_that_is_said(any_world):
    world = any_world
    land = world.land(1, {A: FIRST})
    revert(world)
    reland(world, {A: FIRST})
    revert(world)
    live = reland(world, {A: SECOND}, 3)

    [step] = world.pick(1).json["steps"]

    assert (step["commit"], step["pr"], step["instead_of"]) == (live, 3, land)
    assert "the live version of #1" in step["reason"]
    assert world.read(A) == SECOND
    assert world.pick(1, 2, 3).actions == ["skip"]


def test_a_reverted_change_is_refused_unless_allowed(world):
    world.land(1, {A: FIRST})
    undone = revert(world)

    assert undone[:12] in world.pick(1, status=4).message
    assert not world.fork.has("fix")
    assert world.pick(1, "--allow-reverted").actions == ["pick"]
    assert f"syncer pick {undone[:12]}" in world.pick(1, status=4).message


def test_an_old_version_can_be_had_by_its_sha(world):
    land = world.land(1, {A: FIRST})
    revert(world)
    live = reland(world, {A: SECOND})

    assert world.plan(land, "--allow-reverted").commits == [land]
    assert world.plan(1, "--allow-reverted").commits == [live]


def test_naming_a_revert_picks_that_revert(world):
    world.land(1, {A: FIRST})
    world.pick(1)
    undone = revert(world)
    reland(world, {A: SECOND})

    assert world.pick(undone).commits == [undone]
    assert world.read(A) == FILES[A]


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize("holder", ["pick", "hand", "base"])
@pytest.mark.parametrize("second", [{A: SECOND}, {A: FIRST}, {A: FIRST, B: "first\n", C: "more\n"}])
def test_an_outdated_version_is_brought_up_to_date(world, holder, second):
    first = {A: FIRST, B: "first\n"}
    world.land(1, first)
    if holder == "pick":
        world.pick(1)
        world.merge_picks()
    elif holder == "hand":
        world.patch("By hand", first)
    else:
        world.sync()
    expected = [revert(world), reland(world, second)]
    assert world.status(1)["fork"] == "outdated"

    ran = world.pick(1)

    assert (ran.commits, ran.actions) == (expected, ["pick", "pick"])
    assert world.copy() == world.upstream.sha("HEAD^{tree}")
    assert world.pick(1).actions == ["skip"]
    assert world.status(1, "--branch", "fix")["fork"] == "picked"


def test_a_reland_with_the_same_content_needs_nothing(world):
    world.land(1, {A: FIRST})
    world.pick(1)
    revert(world)
    revert(world)

    assert world.pick(1).actions == ["skip"]


def test_a_range_is_followed_commit_by_commit_and_on_to_the_live_version(world):
    base = world.upstream.sha()
    commits = [world.land(1, {A: FIRST}), revert(world), reland(world, {A: FIRST})]
    assert world.plan(f"{base}..main").commits == commits
    commits += [revert(world), reland(world, {A: SECOND}, 3)]

    assert world.plan(f"{base}..{commits[2]}").commits == commits


def test_follow_ups_are_transitive_and_live(world):
    land = world.land(1, {A: FIRST})
    fix = world.land(2, {B: "two\n"}, "Fix build after #1")
    world.land(3, {C: "bad\n"}, "Another try", "Follow-up to #1.")
    revert(world)
    second = world.land(4, {"mlir/x": "four\n"}, "Mend that", f"Fixes: {fix[:12]}")

    assert "--with-fixes takes" in world.syncer("plan", 1).out
    assert [item["commit"] for item in world.pick(1).json["follow_ups"]] == [fix, second]
    ran = world.pick(1, "--with-fixes")

    assert (ran.commits, ran.actions) == ([land, fix, second], ["skip", "pick", "pick"])
    assert world.plan(1, "--branch", "fix").json["follow_ups"] == []


@pytest.fixture
def picked_open(world, github):
    github.open(7, [("Draft", {A: FIRST}), ("More", {B: "draft\n"})])
    assert world.status(7)["next"] == "syncer pick 7 --allow-open"
    world.pick(7, "--allow-open")
    world.merge_picks()
    return world


def state(world):
    change = world.status(7)
    return change["upstream"], change["fork"]


def test_an_open_pr_whose_head_moves(picked_open, github):
    world = picked_open
    assert state(world) == ("open", "picked")
    github.open(7, [("Rewritten", {A: SECOND})])
    assert state(world) == ("open", "outdated")

    ran = world.pick(7, "--allow-open")

    assert [bool(step["undoes"]) for step in ran.json["steps"]] == [True, True, False]
    assert (world.read(A), world.read(B)) == (SECOND, FILES[B])
    assert world.fork.message("fix^").startswith(
        '[EXTERNAL] Revert "Draft"\n\nThis reverts commit '
    )
    world.merge_picks()
    assert state(world) == ("open", "picked")


@pytest.mark.exhaustive
def test_an_open_pr_that_gains_a_commit(picked_open, github):
    def one_more():
        picked_open.upstream.git("switch", "-q", "--detach", github.pulls[7].head)
        picked_open.upstream.commit("Review", {C: "review\n"})

    github.open(7, one_more)

    assert picked_open.pick(7, "--allow-open").actions == ["skip", "skip", "pick"]


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize("method", ["squash", "rebase", "merge"])
def test_an_open_pr_that_merges_unchanged(picked_open, github, method):
    github.merge(7, method)

    assert state(picked_open) == ("landed", "picked")
    assert set(picked_open.pick(7).actions) == {"skip"}


def test_an_open_pr_is_replaced_by_its_merged_form(picked_open, github):
    world = picked_open
    github.open(7, [("Only this survived review", {A: FIRST})])
    [merged] = github.merge(7, "squash")
    assert state(world) == ("landed", "outdated")

    world.pick(7)

    assert world.copy() == world.upstream.sha("HEAD^{tree}")
    assert merged in world.fork.message("fix")
    assert world.pick(7).actions == ["skip"]


def test_an_open_pr_that_is_closed(picked_open, github):
    github.pulls[7].state = "closed"

    assert state(picked_open) == ("closed", "outdated")
    picked_open.fork.git(*picked_open.status(7)["next"].split()[1:], "--no-edit")
    assert state(picked_open) == ("closed", "absent")


def test_a_joint_revert_does_not_cost_the_fork_its_other_change(world):
    lands = [world.land(1, {A: FIRST}, "One"), world.land(2, {B: "first\n"}, "Two")]
    world.pick(1, 2)
    message = f"Revert both\n\nThis reverts commits {lands[0]} and {lands[1]}."
    world.upstream.commit(message, {A: FILES[A], B: FILES[B]})
    world.land(3, {A: SECOND}, 'Reland "One"')
    assert "also reverts" in world.plan(1, "--branch", "fix").err
    world.land(4, {B: "second\n"}, 'Reland "Two"')

    world.pick(1)

    assert (world.read(A), world.read(B)) == (SECOND, "second\n")
