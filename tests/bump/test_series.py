from syncer.bump.rebase import standing_patches
from syncer.fork.fork import Fork
from syncer.fork.session import open_session
from syncer.fork.state import ForkState
from syncer.git.repository import Repository
from tests.support.repos import numbered
from tests.support.world import FILES, A, B, C

FIX = numbered("a", l5="fixed")


def carried(world):
    fork, tip = Fork.open(Repository(world.fork.path)), world.fork.sha()
    with open_session(fork) as session:
        state = ForkState(session, tip)
        patches = [patch.commit.id for patch in standing_patches(state)]
        return patches, set(state.stack.unexplained.paths)


def pick(world, number):
    world.pick(number)
    world.merge_picks()
    return world.fork.sha()


def test_a_fresh_fork_carries_nothing(any_world):
    any_world.land(1, {A: FIX})

    assert carried(any_world) == ([], set())


def test_picks_and_local_edits_in_order(any_world):
    any_world.land(1, {A: FIX})
    first = pick(any_world, 1)
    second = any_world.patch("Adapt it", {A: numbered("a", l5="adapted"), B: None})

    assert carried(any_world) == ([first, second], set())


def test_a_patch_and_its_revert_cancel(world):
    undone = world.patch("Try this", {A: FIX})
    kept = world.patch("Keep this", {A: numbered("a", l5="fixed", l25="ours")})
    world.fork.git("revert", "--no-edit", undone)

    assert carried(world) == ([kept], set())


def test_the_newest_copy_wins(world):
    kept = world.patch("Keep this", {A: numbered("a", l25="ours")})
    world.land(1, {A: FIX})
    pick(world, 1)
    world.fork.git("revert", "--no-edit", "HEAD")
    again = pick(world, 1)

    assert carried(world) == ([kept, again], set())


def test_a_pick_that_a_sync_dropped_is_not_carried(world):
    base = world.land(1, {A: numbered("a", l5="rewritten")})
    world.land(2, {A: FILES[A]})
    world.land(3, {A: FIX})
    pick(world, 3)
    world.replace_the_copy(base)
    local = world.patch("Ours", {A: numbered("a", l5="rewritten", l25="ours")})

    assert carried(world) == ([local], set())
    assert world.plan(3, status=3).actions == ["conflict"]


def test_a_pick_that_the_base_absorbed_is_not_carried(world):
    world.land(1, {A: FIX})
    pick(world, 1)
    local = world.patch("Ours", {A: numbered("a", l5="fixed", l25="ours")})
    world.sync()

    assert carried(world) == ([local], set())


def test_a_pick_that_survived_a_subtree_pull_is_carried(world):
    world.land(1, {A: FIX})
    survivor = pick(world, 1)
    world.upstream.git("revert", "--no-edit", "HEAD")
    world.land(2, {B: "two\n"})
    world.sync()

    assert carried(world) == ([survivor], set())


def test_a_patch_is_followed_to_where_upstream_moved_its_file(world):
    local = world.patch("Ours", {A: FIX})
    world.land(1, {A: None, "llvm/src/a.cpp": FILES[A]})
    world.sync()

    assert carried(world) == ([local], set())


def test_an_edit_hidden_in_a_sync_is_unexplained(world):
    world.replace_the_copy(world.land(1, {B: "two\n"}), {C: "hidden\n"})

    assert carried(world) == ([], {C})


def test_upstream_merged_into_a_plain_fork_is_not_carried(bare_world):
    world = bare_world.clone()
    local = world.patch("Ours", {A: FIX})
    world.land(1, {B: "two\n"})
    world.fork.git("pull", "-q", "--no-rebase", world.upstream.path, "main")

    assert carried(world) == ([local], set())
