"""Upstream's tags and release branches: as REFs, and as the places that a base moves between."""

import pytest

from tests.support.advice import advice, follow
from tests.support.bumps import PIN, bump, carried, differences, fates, pick, pinning_by_text
from tests.support.repos import numbered
from tests.support.review import revert
from tests.support.world import PREFIX, A, B, C

VERSION = "llvm/CMakeLists.txt"
LAYOUTS = [
    pytest.param("subtree", marks=pytest.mark.exhaustive),
    "plain",
    pytest.param("pin", marks=pytest.mark.exhaustive),
]


def release(upstream, major, minor, *backports):
    """Tag a release on its branch, which leaves main if it is new. Ends on main again."""
    branch, tag = f"release/{major}.x", f"llvmorg-{major}.1.{minor}"
    upstream.git("switch", "-q", *([branch] if upstream.has(branch) else ["-c", branch]))
    for commit in backports:
        upstream.git("cherry-pick", "-x", commit)
    upstream.commit(f"Bump version to {tag}", {VERSION: f"project(LLVM {major}.1.{minor})\n"})
    upstream.git("tag", "-am", "Release", tag)
    upstream.git("switch", "-q", "main")
    return upstream.sha(branch)


def on_19(world, layout, config=""):
    """A fork of 19.1.1, which has PR 1 as a backport. 20.1.0 has PRs 1 and 2, and 3 as one."""
    upstream = world.upstream
    release(upstream, 19, 0)
    upstream.commit("Bump the trunk to 20", {VERSION: "project(LLVM 20.0.0)\n"})
    old = release(upstream, 19, 1, world.land(1, {A: numbered("a", l5="one")}, "One"))
    upstream.git("switch", "-q", "release/19.x")
    {"subtree": world.vendor, "plain": world.clone, "pin": lambda: pinning_by_text(world)}[layout]()
    world.configure(config)
    upstream.git("switch", "-q", "main")
    world.land(2, {B: numbered("b", l5="two")}, "Two")
    upstream.git("branch", "release/20.x")
    new = release(upstream, 20, 0, world.land(3, {C: numbered("c", l5="three")}, "Three"))
    world.land(4, {C: numbered("c", l5="three", l20="four")}, "Four")
    return old, new


@pytest.mark.parametrize(
    "config", ["", pytest.param('[base]\nbranch = "release/19.x"', marks=pytest.mark.exhaustive)]
)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_fork_moves_to_the_next_release_and_follows_that(bare_world, layout, config):
    world, kept = bare_world, []
    old, new = on_19(world, layout, config)
    if layout != "pin":
        pick(world, 2, 3, 4)
        world.patch("[EXTERNAL] Ours", {A: numbered("a", l5="one", l20="ours")})
        kept = [("pick", "keep"), ("local", "keep")]

    moved = bump(world, "llvmorg-20.1.0").json

    assert (moved["base"], moved["target"], moved["commits"]) == (old, new, 5)
    assert fates(moved) == ([("pick", "drop")] * 2 + kept if kept else [])
    if layout == "pin":
        assert world.fork.read("fix", PIN) == f"{new}\n"
    else:
        assert differences(world, new) == {A, C}
    assert world.json("check", "fix").json["warnings"] == []
    world.merge_picks()
    newer = release(world.upstream, 20, 1)
    world.delete_cache()
    after = carried(world)
    assert (after["base"], after["target"], after["unexplained"]) == (new, newer, [])
    assert fates(after) == kept


@pytest.mark.exhaustive
def test_a_pin_on_a_release_is_advised_the_pick_that_status_advises(bare_world):
    llvm = bare_world.upstream.clone(bare_world.root / "llvm.git", "--bare")
    on_19(bare_world, "pin", f'[base]\nurl = "{llvm.path}"\n')
    two = bare_world.upstream.sha("main~2")

    assert f"or run `syncer pick {two[:12]}" in bump(bare_world, 2, status=4).message
    assert bare_world.status(2)["next"].startswith("syncer pick 2")


@pytest.mark.exhaustive
@pytest.mark.parametrize("layout", ["subtree", "plain", "pin"])
def test_each_move_is_forward_and_the_last_is_back_to_main(bare_world, layout):
    world = bare_world
    _, new = on_19(world, layout)
    assert bump(world).json["moved"] is False
    assert "only moves forward" in bump(world, "llvmorg-19.1.0", status=4).message
    assert "has not merged" in bump(world, 2, status=4).message

    for ref, base in (("release/20.x", new), ("main", world.upstream.sha("main"))):
        bump(world, ref)
        world.json("check", "fix")
        world.merge_picks()
        found = carried(world)
        assert (found["base"], found["patches"], found["unexplained"]) == (base, [], [])
        assert "only moves forward" in bump(world, "llvmorg-19.1.1", status=4).message
    assert "only moves forward" in bump(world, "llvmorg-20.1.0", status=4).message


@pytest.mark.exhaustive
@pytest.mark.parametrize("layout", ["subtree", "plain", "pin"])
def test_a_backport_on_the_release_branch_counts_as_the_change(bare_world, layout):
    world = bare_world
    on_19(world, layout)
    assert world.status(1)["fork"] == "base"
    assert world.status(4)["fork"] == "absent"
    late = world.land(5, {"mlir/x": numbered("x", l5="five")}, "Five")
    tagged = release(world.upstream, 19, 2, late)

    assert bump(world, "--to-include", 5).json["target"] == world.upstream.sha(f"{tagged}^")
    world.merge_picks()
    assert world.status(5)["fork"] == "base"
    assert f"lacks {late[:12]}" in world.syncer("bump", "llvmorg-20.1.0", "--dry-run").err


@pytest.mark.exhaustive
@pytest.mark.parametrize("layout", ["subtree", "plain"])
def test_a_release_branch_of_another_name_is_refused_with_the_line_to_add(bare_world, layout):
    world = bare_world
    _, new = on_19(world, layout)
    world.upstream.git("branch", "-m", "release/20.x", "v20")

    line = bump(world, "v20", status=4).message.split("`")[1]
    config = world.fork.path / "syncer.toml"
    config.write_text(config.read_text().replace("[upstream]\n", f"[upstream]\n{line}\n"))

    bump(world, "v20")
    assert carried(world, "--branch", "fix")["base"] == new


@pytest.mark.exhaustive
def test_a_pin_on_a_release_is_advised_to_bump_only_once_that_has_the_change(bare_world):
    world = bare_world
    on_19(world, "pin")
    assert world.status(2)["next"] is None

    release(world.upstream, 19, 2, world.status(2)["live"][0])
    follow(world.fork, world.status(2)["next"] + " --branch develop")
    assert world.status(2)["fork"] == "base"


@pytest.mark.exhaustive
@pytest.mark.parametrize("layout", ["subtree", "plain"])
def test_a_local_revert_can_go_only_once_the_release_has_upstreams(bare_world, layout):
    world = bare_world
    early = world.land(9, {"mlir/x": "nine\n"}, "Nine")
    on_19(world, layout)
    world.json("revert", 9, "--branch", "develop")
    undone = revert(world, early)
    [warning] = world.json("status").json["warnings"]
    assert (warning["by"], warning["next"]) == ([undone], None)

    release(world.upstream, 19, 2, undone)
    follow(world.fork, advice(world.syncer("status"), "syncer bump") + " --branch develop")
    assert world.json("status").json["warnings"] == carried(world)["patches"] == []


@pytest.mark.exhaustive
def test_tags_and_branches_are_refs(bare_world):
    world = bare_world
    _, new = on_19(world, "subtree")
    world.upstream.git("tag", "-am", "A tag on main", "fourth")
    fourth, tag = world.upstream.sha("main"), world.upstream.sha("llvmorg-20.1.0")

    assert world.plan("fourth").commits == world.plan("main").commits == [fourth]
    assert world.plan("llvmorg-20.1.0~2..fourth^").commits == [world.upstream.sha("main^")]
    for ref in (tag, tag[:12], "https://github.com/llvm/llvm-project/releases/tag/llvmorg-20.1.0"):
        assert carried(world, ref, "--offline")["target"] == new
    assert "Did you mean llvmorg-20.1.0?" in bump(world, "llvmorg-20.1.O", status=2).message


@pytest.mark.exhaustive
@pytest.mark.parametrize("place", ["trailer", "pin", "config"])
def test_a_tags_id_stands_for_its_commit(bare_world, place):
    world, base = bare_world, bare_world.upstream.sha()
    world.upstream.git("tag", "-am", "Release", "v1")
    tag = world.upstream.sha("v1")
    if place == "pin":
        pinning_by_text(world, tag)
    elif place == "config":
        world.vendor(config=f'[base]\ncommit = "{tag}"')
    else:
        world.vendor().patch(f"Sync\n\ngit-subtree-dir: {PREFIX}\ngit-subtree-split: {tag}\n", {})
    new = world.land(1, {A: "one\n"})

    assert bump(world).json["base"] == base
    assert carried(world, "--branch", "fix")["base"] == new


def test_a_release_branch_that_a_lagging_mirror_lacked_is_noticed_once_it_is_there(bare_world):
    old, _ = on_19(bare_world, "plain")
    bare_world.upstream.git("branch", "-m", "release/19.x", "not-mirrored-yet")
    assert carried(bare_world)["base"] != old

    bare_world.upstream.git("branch", "-m", "not-mirrored-yet", "release/19.x")

    assert carried(bare_world)["base"] == old


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_bump_and_its_pr_name_what_only_the_old_release_had_reverted(bare_world, layout):
    world, upstream = bare_world, bare_world.upstream
    change = world.land(7, {B: numbered("b", l25="expand")}, "Expand more")
    upstream.git("switch", "-qc", "release/19.x")
    upstream.git("revert", "--no-edit", change)
    {"subtree": world.vendor, "plain": world.clone, "pin": lambda: pinning_by_text(world)}[layout]()
    upstream.git("switch", "-q", "main")
    world.land(8, {C: "later\n"})
    release(upstream, 20, 0)

    assert bump(world, "llvmorg-20.1.0").json["returning"] == [change]
    assert change[:12] in world.json("propose", "fix", "--dry-run", "--offline").json["body"]
