import pytest

from tests.support.repos import Repo
from tests.support.review import edit, land_three, revert
from tests.support.world import PREFIX, TEST, A, B, C


def check(world, *args, status=0):
    found = world.json("check", *(args or ["fix"]), "--offline", status=status).json
    return [finding["rule"] for finding in (*found["problems"], *found["warnings"])]


def on_fix(world, message, files):
    world.fork.git("switch", "-q", *(["fix"] if world.fork.has("fix") else ["-c", "fix"]))
    return world.fork.commit(message, files)


@pytest.mark.rest_exhaustive
def test_picks_pass_also_where_the_fork_has_its_own_edits(any_world):
    land_three(any_world)
    any_world.patch("Ours", edit(A, l25="ours"))
    any_world.pick(1, 2, 3)

    assert check(any_world) == check(any_world, "develop..fix") == []
    assert "nothing was checked" in any_world.syncer("check").out


def test_the_shape_of_each_commit(world):
    on_fix(world, "[external] In either case", {world.place(A): "1"})
    assert check(world) == []
    on_fix(world, "The fork's own", {"mlir/x": "2", f"{PREFIX}-notes": "2"})
    assert check(world) == ["own-fixes"]
    on_fix(world, "Forgot the [EXTERNAL] tag", {world.place(A): "3"})
    on_fix(world, 'Revert "[NFC][EXTERNAL] Both"', {world.place(A): "4", "mlir/x": "<<<<<<< a\n"})
    assert check(world, "HEAD~2..", status=1) == ["prefix", "mixed", "markers"]


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize("files", [edit(A, l5="other"), {B: "extra\n"}, edit(A)])
def test_a_pick_that_was_changed(world, files):
    land_three(world)
    world.pick(1)
    message = world.fork.message("fix")
    on_fix(world, "x", {world.place(path): text for path, text in files.items()})
    world.fork.git("reset", "-q", "--soft", "develop")

    world.fork.commit_index(message)
    assert check(world, status=1) == ["differs"]
    world.fork.git(
        "commit",
        "-q",
        "--amend",
        "--allow-empty",
        "-m",
        f"{message}Upstream-Differs: edited {next(iter(files))}",
    )
    assert check(world) == []


def test_what_syncer_resolves_or_leaves_out_is_declared(world):
    world.land(1, {**edit(A, l5="theirs"), **edit(B, l5="theirs"), TEST: "new\n"})
    world.patch("[EXTERNAL] Ours", edit(A, l5="ours"))
    desk = world.pick(1, "--exclude", "llvm/test", status=3).worktree
    desk.write({world.place(A): "resolved\n", world.place(B): "adapted\n"})
    desk.git("add", "--sparse", world.place(B))
    world.json("continue")

    assert f"Upstream-Differs: edited {B}" in world.fork.message("fix")
    assert check(world) == []


def test_a_pick_of_a_commit_that_upstream_lacks(world):
    on_fix(world, f"[EXTERNAL] X\n\n(cherry picked from commit {'1' * 40})", {world.place(A): "1"})

    assert "has no commit 1111" in world.syncer("check", status=1).out


def test_a_reverted_pick_fails_until_the_branch_undoes_it(world):
    commit = world.land(1, edit(A, l5="theirs"))
    world.pick(1)
    undone = revert(world, commit)

    assert check(world, status=1) == ["reverted"]
    world.pick(undone)
    assert check(world) == []


def test_a_reverted_pick_is_found_without_its_trailer(world):
    commit = world.land(1, edit(A, l5="theirs"), "Fix waits")
    on_fix(world, "[EXTERNAL] Fix waits (#1)", {world.place(A): edit(A, l5="theirs")[A]})
    assert check(world) == []

    revert(world, commit)

    assert check(world, status=1) == ["reverted"]


def test_commits_without_trailers_are_checked_while_upstream_is_out_of_reach(world):
    on_fix(world, "Lacks the tag", {world.place(A): "ours\n"})
    world.configure(url=str(world.root / "gone"))

    assert check(world, status=1) == ["prefix"]


def test_a_sync_is_accepted_only_with_upstreams_tree(world):
    land_three(world)
    world.fork.git("switch", "-qc", "fix")
    world.sync()
    assert check(world) == []

    world.replace_the_copy(world.land(4, {A: "newer\n"}), extra={B: "slipped in\n"})
    assert check(world, status=1) == ["sync"]


def test_in_a_shallow_checkout_of_the_branch_alone(world):
    land_three(world)
    world.pick(1, 2, 3)
    on_fix(world, "No prefix", {world.place(A): "3"})
    world.use_clone_of_fork("--depth=1", "--branch=fix", "--filter=blob:none", "--sparse")

    assert check(world, "HEAD", status=1) == ["prefix"]


def subjects(world, span):
    return world.fork.git("log", "--reverse", "--format=%an: %s", span).splitlines()


def test_split_divides_mixed_commits_and_keeps_the_tree(world):
    land_three(world)
    world.pick(1)
    pick = world.fork.sha("fix")
    on_fix(world, "Own", {"mlir/x": "1"})
    world.fork.write({world.place(B): None, world.place(C): "2", "mlir/x": "2", "new": "2"})
    original = world.fork.commit("Both", env={"GIT_AUTHOR_NAME": "Writer"})

    ran = world.json("split")

    assert subjects(world, f"{pick}..fix-upstream") == ["Writer: [EXTERNAL] Both"]
    assert subjects(world, "fix-upstream..fix-fork") == ["Tester: Own", "Writer: Both"]
    assert world.fork.sha("fix-fork^{tree}") == world.fork.sha("fix^{tree}")
    assert world.fork.sha("fix") == original
    assert check(world, "fix-upstream") == check(world, "fix-upstream..fix-fork") == []
    assert world.json("split").json == ran.json
    world.assert_sound()


def test_split_overwrites_nothing(world):
    on_fix(world, "Own", {"mlir/x": "1"})
    assert "nothing to split" in world.syncer("split").out

    on_fix(world, "[EXTERNAL] Theirs", {world.place(A): "1"})
    world.fork.git("branch", "fix-fork")
    assert "exists, with other commits" in world.json("split", status=4).message
    assert not world.fork.has("fix-upstream")


def test_split_reorders_a_plain_fork(bare_world):
    world = bare_world.clone()
    land_three(world)
    on_fix(world, "Own", edit(A, l25="ours"))
    world.pick(1)

    world.json("split")

    assert world.read(A, "fix-upstream") == edit(A, l5="theirs")[A]
    assert Repo(world.fork.path).sha("fix-fork^{tree}") == world.fork.sha("fix^{tree}")
