import re

import pytest

from tests.support.repos import numbered
from tests.support.world import FILES, PREFIX, A, B, C


def base_of(world):
    return world.base_check()["message"]


def test_the_newest_squash(world):
    newest = world.land(1, {A: "one\n"})
    world.sync()
    world.land(2, {A: "two\n"})

    assert base_of(world).startswith(f"{newest[:12]}, from subtree trailers")


def test_the_single_parent_shape(world):
    newest = world.land(1, {A: "one\n"})
    world.replace_the_copy(newest)
    world.land(2, {A: "two\n"})

    assert base_of(world).startswith(f"{newest[:12]}, from subtree trailers")
    assert world.pick(1, 2).actions == ["skip", "pick"]


def test_another_subtrees_trailers_are_not_ours(world):
    trailers = f"git-subtree-dir: {PREFIX}-extras\ngit-subtree-split: {'1' * 40}\n"
    world.fork.commit(f"Squashed another\n\n{trailers}")

    assert base_of(world).startswith(world.upstream.sha()[:12])


def test_the_merge_base_far_behind_upstream(bare_world):
    world = bare_world.clone()
    base = world.upstream.sha()
    world.patch("Ours", {A: "ours\n"})
    world.upstream.pad(f"Work (#{number})" for number in range(1, 700))
    world.fork.git("fetch", "-q", world.upstream.path, "main:refs/remotes/upstream/main")

    assert base_of(world).startswith(f"{base[:12]}, from merge base")


def test_a_plain_fork_of_another_repository(bare_world):
    staging = bare_world.upstream.clone(bare_world.root / "staging")
    base = staging.commit("AMD's own", {"amd/file": "x\n"})
    world = bare_world.clone(f'[base]\nurl = "{staging.path}"\n')
    world.fork.git("pull", "-q", staging.path, "main")
    world.land(1, {A: "one\n"})

    assert base_of(world).startswith(f"{base[:12]}, from merge base")
    assert world.pick(1).actions == ["pick"]


def test_the_config_tells_where_history_cannot(world):
    world.fork.git("switch", "-q", "--orphan", "copied")
    world.patch("Copy LLVM in", FILES)
    world.fork.git("branch", "-M", "develop")
    base = world.upstream.sha()
    world.land(1, {A: numbered("a", l5="one")})
    world.land(2, {A: numbered("a", l5="two")})
    assert "[base]" in world.pick(1, status=2).message

    world.configure(f'[base]\ncommit = "{base.upper()}"\n')

    assert world.pick(1, 2).actions == ["pick", "pick"]
    assert world.pick(1, 2).actions == ["skip", "skip"]


def test_an_unreachable_base_repository_does_not_stop_a_pick(bare_world):
    staging = bare_world.upstream.clone(bare_world.root / "staging")
    staging.commit("AMD's own", {"amd/file": "x\n"})
    world = bare_world.vendor(staging, '[base]\nrepo = "ROCm/llvm-project"\n')
    world.land(1, {A: "one\n"})

    ran = world.pick(1, "--offline")

    assert ran.actions == ["pick"]
    assert "only content shows" in ran.err


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (PREFIX, "external/typo", "no directory external/typo"),
        ('"develop"', '"trunk"', "no branch trunk"),
        ('"main"', '"MAIN"', "no branch MAIN"),
        ('"main"', '"main."', "write a branch name"),
        (f'"subtree"\nprefix = "{PREFIX}"', '"plain"', "shares no history"),
        (f'"subtree"\nprefix = "{PREFIX}"', '"pin"', "needs a pin_file"),
    ],
)
def test_a_config_that_does_not_fit_the_fork(world, old, new, cause):
    config = world.fork.path / "syncer.toml"
    config.write_text(config.read_text().replace(old, new))

    assert cause in world.pick(1, status=2).message


def test_a_depth_1_clone_is_deepened_only_as_far_as_needed(bare_world):
    bare_world.upstream.pad(f"Old work {number}" for number in range(100))
    for layout in ("clone", "vendor"):
        bare_world.root /= layout
        bare_world.root.mkdir()
        world = getattr(bare_world, layout)()
        if layout == "vendor":
            world.fork.pad(f"Old work {number}" for number in range(100))
            world.land(1, {C: "synced\n"})
            world.sync()
        world.fork.pad(f"Our work {number}" for number in range(20))
        number = len(layout)
        world.land(number, {A: f"{layout}\n"})
        world.use_clone_of_fork("--depth=1")

        assert world.pick(number).actions == ["pick"]
        assert world.pick(number).actions == ["skip"]
        assert len(world.fork.commits("develop")) < 60


def test_a_shallow_clone_that_cannot_be_deepened_names_the_cause(world):
    world.patch("Ours", {B: "ours\n"})
    world.use_clone_of_fork("--depth=1")
    world.fork.git("remote", "set-url", "origin", world.root / "gone")

    assert "too shallow" in world.pick(1, status=5).message


@pytest.mark.rest_exhaustive
def test_a_sparse_blobless_clone_fetches_each_side_from_its_own_remote(any_world):
    world = any_world
    world.patch("Ours", {A: numbered("a", l1="ours"), C: numbered("c", l5="ours")})
    world.patch("Move it", {B: None, "llvm/lib/moved.cpp": numbered("b", l1="ours")})
    world.land(1, {A: numbered("a", l30="theirs")})
    world.land(2, {B: numbered("b", l30="theirs")})
    world.land(3, {C: numbered("c", l5="theirs")})
    world.use_clone_of_fork("--filter=blob:none", "--sparse")

    paused = world.pick(1, 2, 3, "-v", status=3)
    paused.worktree.write({world.place(C): "resolved\n"})
    world.json("continue")

    assert len(re.findall("file versions? from the fork", paused.err)) <= 3
    world.delete_cache()
    world.fork.git("push", "-q", "origin", "fix")
    assert world.read(A) == numbered("a", l1="ours", l30="theirs")
    assert world.read("llvm/lib/moved.cpp") == numbered("b", l1="ours", l30="theirs")
    assert not (world.fork.path / world.place(A)).exists()
    world.fork.git("fsck", "--no-dangling")


def test_a_treeless_clone_names_the_cause(world):
    world.use_clone_of_fork("--filter=tree:0")

    assert "treeless" in world.pick(1, status=2).message


def test_a_branch_that_was_never_checked_out_comes_from_the_remote(world):
    world.land(1, {A: "new\n"})
    world.fork.git("switch", "-qc", "topic")
    world.use_clone_of_fork()

    world.pick(1)

    assert world.fork.sha("fix^") == world.fork.sha("origin/develop")
