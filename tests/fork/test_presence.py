import pytest

from tests.support.repos import numbered
from tests.support.world import FILES, A, B

FIX = numbered("a", l5="fixed")
REWRITE = numbered("a", l5="rewritten")


def verdict(world, *refs):
    ran = world.plan(*refs, status=None)
    return list(zip(ran.actions, ran.reasons, strict=True))


@pytest.fixture
def staging(bare_world):
    """A repository like amd-staging, which merges upstream and changes it."""
    repo = bare_world.upstream.clone(bare_world.root / "staging")
    repo.git("switch", "-qc", "amd-staging")
    repo.commit("AMD's own", {"amd/file": "x\n"})
    repo.merge_upstream = lambda: repo.git("pull", "-q", "--no-rebase", "origin", "main")
    repo.config = f'[base]\nurl = "{repo.path}"\nbranch = "amd-staging"\n'
    return repo


@pytest.mark.parametrize("layout", ["vendor", "clone"])
@pytest.mark.parametrize("later", [FIX, REWRITE])
def test_in_the_base(bare_world, layout, later):
    bare_world.land(1, {A: FIX})
    bare_world.land(2, {A: later})
    world = getattr(bare_world, layout)()

    assert verdict(world, 1) == [("skip", "already in the base")]


def test_in_the_base_and_since_removed_by_upstream(bare_world):
    bare_world.land(1, {"llvm/temporary": "x\n"})
    bare_world.land(2, {"llvm/temporary": None, A: FIX})

    [(action, reason)] = verdict(bare_world.vendor(), 1)

    assert action == "skip"
    assert "has since removed" in reason


def test_in_the_base_but_reverted_by_the_fork(bare_world):
    bare_world.land(1, {A: FIX})
    world = bare_world.vendor()
    undo = world.patch("Back this out for now", {A: FILES[A]})

    assert verdict(world, 1) == [("pick", f"the fork undid it in {undo[:12]}")]

    world.patch("Build on the old code", {A: numbered("a", l5="ours")})
    assert world.plan(1, status=3).actions == ["conflict"]


def test_in_a_base_from_another_repository(bare_world, staging):
    bare_world.land(1, {A: FIX})
    bare_world.land(2, {A: REWRITE})
    staging.merge_upstream()
    bare_world.land(3, {B: "after the base\n"})
    world = bare_world.vendor(staging, staging.config)

    assert world.pick(1, 2, 3).actions == ["skip", "skip", "pick"]
    assert world.read("amd/file") == "x\n"


@pytest.mark.parametrize("how", ["with git revert", "without a word", "then edited"])
def test_ancestry_does_not_prove_presence(bare_world, staging, how):
    commit = bare_world.land(1, {A: FIX})
    staging.merge_upstream()
    if how == "without a word":
        staging.commit("Keep the old behaviour", {A: FILES[A]})
    else:
        staging.git("revert", "--no-edit", commit)
    if how == "then edited":
        staging.commit("Our own way", {A: numbered("a", l5="amd")})
    world = bare_world.vendor(staging, staging.config)

    assert world.plan(1, status=None).actions == ["conflict" if how == "then edited" else "pick"]


def test_reverted_and_relanded_in_the_base(bare_world):
    bare_world.land(1, {A: FIX})
    for _ in range(2):
        bare_world.upstream.git("revert", "--no-edit", "HEAD")
    bare_world.land(2, {A: REWRITE})

    assert bare_world.vendor().plan(1).reasons[0].startswith("already in the base")


@pytest.mark.parametrize("edited_since", [False, True])
@pytest.mark.parametrize("how", ["syncer", "by hand", "squashed"])
def test_picked(any_world, how, edited_since):
    world = any_world
    world.land(1, {A: FIX})
    if how == "syncer":
        world.pick(1)
        world.merge_picks()
    else:
        world.patch(
            "[external] Some fixes", {A: FIX, B: "other\n" if how == "squashed" else FILES[B]}
        )
    holder = world.fork.sha()
    if edited_since:
        world.patch("Adapt it", {A: REWRITE})

    [(action, reason)] = verdict(world, 1)

    assert action == "skip"
    assert holder[:12] in reason or reason == "the fork already has this content"


@pytest.mark.parametrize("second", [REWRITE, numbered("a", l5="fixed", l25="a line 25")])
def test_squashed_with_a_change_that_rewrites_it(world, second):
    world.land(1, {A: numbered("a", l5="fixed", l25="temporary")})
    world.land(2, {A: second})
    world.patch("Both at once, and our own", {A: second.replace("a line 15", "ours")})

    assert world.plan(1, 2).actions == ["skip", "skip"]


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize("other_patch", [False, True])
def test_picked_then_reverted_is_not_present(any_world, other_patch):
    world = any_world
    world.land(1, {A: FIX})
    world.pick(1)
    world.merge_picks()
    pick = world.fork.sha()
    if other_patch:
        world.patch("Unrelated", {A: numbered("a", l5="fixed", l25="ours")})
    world.fork.git("revert", "--no-edit", pick)

    assert world.pick(1).actions == ["pick"]
    assert world.pick(1).reasons == [f"already picked as {world.fork.sha('fix')[:12]}"]


def test_picked_reverted_and_rewritten_is_a_conflict(world):
    world.land(1, {A: FIX})
    world.pick(1)
    world.merge_picks()
    world.fork.git("revert", "--no-edit", "HEAD")
    world.patch("Our own way", {A: REWRITE})

    assert world.plan(1, status=3).actions == ["conflict"]


def test_reverting_one_of_two_picks_is_seen(world):
    world.land(1, {A: FIX})
    world.land(2, {A: numbered("a", l5="fixed", l25="second")})
    world.pick(1, 2)
    world.merge_picks()
    world.fork.git("revert", "--no-edit", "HEAD^")

    assert world.plan(1, 2).actions == ["pick", "skip"]


def test_reverting_part_of_a_squash_of_picks_is_seen(world):
    world.land(1, {A: FIX})
    world.land(2, {B: "two\n"})
    world.pick(1, 2)
    world.fork.git("merge", "-q", "--squash", "fix")
    world.fork.git("commit", "-q", "--no-edit")
    assert "already picked as" in world.plan(1).reasons[0]

    world.patch("Back out the first", {A: FILES[A]})

    assert world.plan(1, 2).actions == ["pick", "skip"]


def test_a_trailer_without_the_content_proves_nothing(world):
    commit = world.land(1, {A: FIX})
    world.patch(f"Something else\n\n(cherry picked from commit {commit})\n", {B: "other\n"})

    assert world.plan(1).actions == ["pick"]


@pytest.mark.parametrize(
    "versions", [[FIX, FILES[A]], [FIX, FILES[A], FIX], [FIX, REWRITE, FILES[A]]]
)
def test_a_series_that_undoes_itself_is_picked_once(world, versions):
    numbers = range(1, len(versions) + 1)
    for number, text in zip(numbers, versions, strict=True):
        world.land(number, {A: text})

    assert set(world.pick(*numbers).actions) == {"pick"}
    assert set(world.pick(*numbers).actions) == {"skip"}


def test_a_sync_that_lists_upstreams_subjects_is_no_pick(world):
    commit = world.land(1, {A: FIX})
    world.upstream.git("revert", "--no-edit", commit)
    world.land(2, {B: "two\n"})
    world.sync()
    assert "Change things (#1)" in world.fork.message("HEAD^2")

    assert verdict(world, 1, 2, "--allow-reverted") == [
        ("pick", "the base took it and reverted it"),
        ("skip", "already in the base"),
    ]


NEIGHBOUR = numbered("a", l6="neighbour")
BOTH = numbered("a", l5="fixed", l6="neighbour")


def test_a_revert_of_a_pick_is_seen_beside_a_neighbouring_edit(world):
    world.land(1, {A: FIX})
    world.pick(1)
    world.merge_picks()
    world.patch("Ours", {A: BOTH})
    world.patch("Take the fix out", {A: NEIGHBOUR})

    assert world.plan(1, status=3).actions == ["conflict"]


def test_a_revert_in_the_base_is_seen_beside_a_neighbouring_edit(bare_world, staging):
    commit = bare_world.land(1, {A: FIX})
    staging.merge_upstream()
    staging.commit("Ours", {A: BOTH})
    staging.commit(f"Take it out\n\nThis reverts commit {commit}.", {A: NEIGHBOUR})

    assert bare_world.vendor(staging, staging.config).plan(1, status=3).actions == ["conflict"]


def test_a_later_version_that_undoes_a_commit_does_not_hold_it(world):
    world.land(1, {A: FIX}, title="One")
    world.land(2, {A: BOTH}, title="Two")
    world.land(3, {A: NEIGHBOUR}, title="Three")
    world.patch("The neighbour, by hand", {A: NEIGHBOUR})

    assert world.plan(1, "--allow-reverted", status=3).actions == ["conflict"]


def test_the_rest_of_a_half_undone_pick_is_picked(world):
    world.land(1, {A: FIX, B: "two\n"})
    world.pick(1)
    world.merge_picks()
    world.patch("Take half of it out", {A: FILES[A]})

    assert world.pick(1).actions == ["pick"]
    assert world.read(A) == FIX
    assert world.pick(1).actions == ["skip"]


def test_what_an_earlier_step_takes_away_is_put_back(world):
    for number, text in enumerate([FIX, FILES[A], FIX], start=1):
        world.land(number, {A: text})
    world.pick(1)

    assert world.pick(2, 3).actions == ["pick", "pick"]
    assert world.read(A) == FIX


def test_a_commit_in_the_base_and_its_undoing_settle_after_one_run(bare_world):
    bare_world.land(1, {A: FIX})
    world = bare_world.vendor()
    world.land(2, {A: FILES[A]})

    assert world.pick(1, 2).actions == ["skip", "pick"]
    assert world.pick(1, 2).actions == ["skip", "skip"]


def test_a_series_that_the_fork_reverted_whole_is_picked_again(world):
    world.land(1, {A: FIX})
    world.land(2, {A: REWRITE})
    world.pick(1, 2)
    world.merge_picks()
    world.fork.git("revert", "--no-edit", "HEAD", "HEAD^")

    assert world.pick(1, 2).actions == ["pick", "pick"]


def test_a_squash_of_a_change_and_its_partial_revert_holds_both(world):
    one = world.land(1, {A: FIX, "llvm/lib/b.cpp": "tried\n"})
    two = world.land(2, {"llvm/lib/b.cpp": numbered("b")}, body="This partially reverts #1.")
    trailers = "".join(f"(cherry picked from commit {commit})\n" for commit in (one, two))
    world.patch(f"Both\n\n{trailers}", {A: FIX})

    change = world.status(1)

    assert (change["fork"], change["follow_ups"], change["next"]) == ("picked", [], None)
