"""Each conflict names the commits behind it."""

from tests.support.repos import numbered
from tests.support.world import A, B


def causes(ran):
    [step] = (step for step in ran.json["steps"] if step["conflicts"])
    return [(c["line"], c["kind"], c["commit"]) for f in step["conflicts"] for c in f["causes"]]


def test_each_hunk_has_its_own_cause(any_world):
    world = any_world
    ours = world.patch("Our limit", {A: numbered("a", l5="ours")})
    world.patch("Elsewhere", {A: numbered("a", l5="ours", l12="ours\nand more")})
    missing = world.land(1, {A: numbered("a", l20="one")}, "Rework it")
    world.land(2, {A: numbered("a", l20="one", l28="elsewhere")})
    world.land(3, {A: numbered("a", l5="three", l20="three", l28="elsewhere")})

    assert causes(world.plan(3, status=3)) == [(5, "patch", ours), (21, "missing", missing)]
    said = world.syncer("plan", 3, status=3).out
    assert f"line 5: the fork's own patch {ours[:12]} Our limit" in said
    assert f"line 21: the fork lacks upstream's {missing[:12]} Rework it (#1)" in said


def test_deleted_lines_and_files_have_a_cause(world):
    ours = world.patch("Drop a line", {A: numbered("a", l5=None)})
    dropped = world.patch("Drop a file", {B: None})
    missing = world.land(1, {A: numbered("a", l20=None)})
    world.land(2, {A: numbered("a", l6="two", l20=None, l21="two"), B: "two\n"})

    assert causes(world.plan(2, status=3)) == [
        (5, "patch", ours),
        (19, "missing", missing),
        (None, "patch", dropped),
    ]


def test_a_pick_is_not_called_the_forks_own(world):
    world.land(1, {A: numbered("a", l5="one")})
    world.land(2, {A: numbered("a", l5="one", l6="two")}, "The later one")
    world.patch("[EXTERNAL] The later one (#2)", {A: numbered("a", l6="two")})

    assert causes(world.plan(1, status=3)) == [(6, "pick", world.fork.sha())]
    assert "fork's own" not in world.syncer("plan", 1, status=3).out


def test_the_edit_after_a_pick_is_named_and_not_the_pick(world):
    world.land(1, {A: numbered("a", l5="helper")})
    world.land(2, {A: numbered("a", l5="helper, fixed")})
    world.pick(1)
    world.merge_picks()
    ours = [world.patch("Ours", {A: numbered("a", l5="helper", l6=n)}) for n in (1, 2)]

    assert causes(world.plan(2, status=3)) == [(6, "patch", ours[1])]


def test_a_revert_names_the_later_commit_of_the_base(bare_world):
    bare_world.land(1, {A: numbered("a", l5="one")})
    later = bare_world.land(2, {A: numbered("a", l5="two")})

    ran = bare_world.vendor().json("revert", 1, status=3)

    assert causes(ran) == [(5, "base", later)]


def test_a_moved_file_is_traced_under_its_old_name(world):
    added = world.land(1, {"llvm/lib/new.cpp": numbered("new")})
    world.land(2, {"llvm/lib/new.cpp": None, "llvm/lib/newer.cpp": numbered("new")})

    assert causes(world.plan(2, status=3)) == [(None, "missing", added)]


def test_a_pick_that_left_the_file_out_is_named(world):
    world.land(1, {A: numbered("a", l5="one"), "llvm/test/new.ll": "one\n"})
    world.land(2, {"llvm/test/new.ll": "two\n"})
    world.pick(1, "--exclude", "llvm/test")
    world.merge_picks()

    assert causes(world.plan(2, status=3)) == [(None, "pick", world.fork.sha())]
