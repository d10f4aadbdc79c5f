import os
import shutil

import pytest

from tests.support.repos import Link, Repo, numbered
from tests.support.world import FILES, TEST, A, B, C, syncer

RESOLVED = numbered("a", l5="ours and theirs")
BODY = "#include <x>\n---\ndiff --git a/x b/x"


@pytest.fixture
def clash(any_world):
    """PR 1 is clean, PR 2 conflicts in A, and PR 3 is clean."""
    any_world.patch("Ours", {A: numbered("a", l5="ours")})
    any_world.land(1, {B: "one\n"})
    any_world.land(2, {A: numbered("a", l5="theirs"), TEST: "two\n"}, "[AMDGPU] Clash", BODY)
    any_world.land(3, {C: "three\n"})
    return any_world


subtree_only = pytest.mark.parametrize("any_world", ["subtree"], indirect=True)


def test_plan_predicts_the_conflict(clash):
    ran = clash.plan(1, 2, 3, status=3)

    assert ran.actions == ["pick", "conflict", "pick"]
    assert "worktree" not in ran.json


def test_the_clean_picks_are_kept_and_continue_does_the_rest(clash):
    paused = clash.pick(1, 2, 3, status=3)
    desk = paused.worktree

    assert [step["fork_commit"] for step in paused.json["steps"]] == [*clash.picks(), None, None]
    assert desk.git("status", "--porcelain").split() == [
        "UU",
        clash.place(A),
        "M",
        clash.place(TEST),
    ]
    assert "<<<<<<< fork\nours\n" in (desk.path / clash.place(A)).read_text()
    assert not (desk.path / clash.place(C)).exists()

    desk.write({clash.place(A): RESOLVED})
    clash.delete_cache()
    done = syncer("continue", "--json", "-C", desk.path)

    assert [step["fork_commit"] for step in done.json["steps"]] == clash.picks()[1:]
    assert [clash.read(p) for p in (A, B, C, TEST)] == [RESOLVED, "one\n", "three\n", "two\n"]
    message = clash.fork.message("fix^")
    assert f"[AMDGPU] Clash (llvm/llvm-project#2)\n\n{BODY}\n\n" in message
    assert message.endswith(f"Upstream-Differs: resolved {A}\n")
    assert not desk.path.exists()
    assert len(clash.fork.git("worktree", "list").splitlines()) == 1
    assert clash.pick(1, 2, 3).actions == ["skip"] * 3
    clash.assert_sound()


@subtree_only
def test_continue_works_from_a_shell_inside_the_worktree(clash):
    desk = clash.pick(2, 3, status=3).worktree
    desk.write({clash.place(A): RESOLVED})
    clash.fork = Repo(".")

    process = clash.start("continue", cwd=desk.path / "external")

    assert (process.communicate(), process.returncode)[1] == 0
    assert not desk.path.exists()


@subtree_only
def test_the_message_names_the_files_their_kind_and_the_next_command(clash):
    clash.patch("Our test", {TEST: "ours\n"})

    ran = clash.syncer("pick", 2, "--branch", "fix", status=3)

    assert f"source  {clash.place(A)}" in ran.out
    assert f"test    {clash.place(TEST)}" in ran.out
    assert "syncer continue --branch fix" in ran.out
    assert "conflicts in source" in ran.err


@subtree_only
def test_the_next_command_quotes_an_odd_branch_name_once(clash):
    ran = clash.syncer("pick", 2, "--branch", "fix(gfx950)", status=3)

    assert "syncer continue --branch 'fix(gfx950)'  " in ran.out


@pytest.mark.rest_exhaustive
@subtree_only
@pytest.mark.parametrize("staged", [False, True])
@pytest.mark.parametrize("left", ["<<<<<<< fork", "=======", ">>>>>>> upstream\r", "||||||| 1234"])
def test_markers_are_refused(clash, staged, left):
    desk = clash.pick(2, status=3).worktree
    desk.write({clash.place(A): numbered("a", l5=left)})
    if staged:
        desk.git("add", clash.place(A))

    assert "markers" in clash.json("continue", status=3).message
    assert clash.picks() == []


@subtree_only
def test_markers_in_the_index_alone_are_never_committed(clash):
    desk = clash.pick(2, status=3).worktree
    desk.git("add", clash.place(A))
    desk.write({clash.place(A): RESOLVED})

    clash.json("continue")

    assert clash.read(A) == RESOLVED


@pytest.mark.exhaustive
def test_marker_like_lines_that_belong_to_the_file_are_allowed(bare_world):
    def text(line):
        return numbered("a", l1="<<<<<<< HEAD", l2="=======", l9=line)

    bare_world.upstream.commit("A test of markers", {A: text("base")})
    world = bare_world.vendor()
    world.patch("Ours", {A: text("ours")})
    world.land(1, {A: text("theirs")})
    desk = world.pick(1, status=3).worktree
    desk.write({world.place(A): text("=======")})
    world.json("continue", status=3)
    desk.write({world.place(A): text("both")})

    world.json("continue")

    assert world.read(A) == text("both")


@pytest.mark.parametrize(("verb", "action"), [("add", "pick"), ("rm", "skip")])
def test_a_conflict_without_markers_needs_a_decision(world, verb, action):
    world.patch("Remove it", {A: None})
    world.land(1, {A: numbered("a", l5="theirs")})
    desk = world.pick(1, status=3).worktree

    assert "undecided" in world.json("continue", status=3).message

    desk.git(verb, world.place(A))
    assert world.json("continue").actions == [action]


def test_a_conflict_over_a_files_place_can_be_resolved(world):
    world.land(1, {"flang/lib/f.cpp": None, "flang/src/f.cpp": FILES["flang/lib/f.cpp"]})
    world.land(2, {"flang/src/g [1].cpp": "new\n"})
    world.pick(2, status=3).worktree.git("add", "-u")

    world.json("continue")

    assert world.read("flang/lib/g [1].cpp") == "new\n"
    assert world.pick(2).actions == ["skip"]


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize("ending", ["continue", "skip", "abort"])
def test_a_submodule_conflict_can_be_ended(bare_world, ending):
    def point(digit, message):
        bare_world.upstream.git("update-index", "--add", "--cacheinfo", f"160000,{digit * 40},sub")
        bare_world.upstream.commit_index(message)

    point("1", "Add a submodule")
    world = bare_world.vendor()
    point("2", "Move it (#1)")
    point("3", "Move it again (#2)")
    desk = world.pick(2, status=3).worktree
    command = world.json("continue", status=3).message.split("`")[1]
    if ending == "continue":
        desk.git(*command.split()[1:])

    world.json(ending)

    assert not desk.path.exists()
    assert not world.fork.has("refs/syncer/discarded")
    assert ending != "continue" or world.copy() == world.upstream.sha("HEAD^{tree}")


@pytest.mark.exhaustive
@pytest.mark.parametrize("ours", [{A: None, f"{A}/inside": "x\n"}, {A: b"\0"}, {A: Link("b.cpp")}])
def test_a_conflict_between_kinds_of_file_can_be_aborted(world, ours):
    world.patch("Ours", ours)
    world.land(1, {A: "theirs\n"})
    desk = world.pick(1, status=3).worktree
    assert "undecided" in world.json("continue", status=3).message

    world.json("abort")

    assert not desk.path.exists()


def test_crlf_survives_a_conflict_with_autocrlf(bare_world):
    def text(line):
        return numbered("a", l5=line).replace("\n", "\r\n")

    bare_world.upstream.commit("CRLF", {A: text("base")})
    world = bare_world.vendor()
    world.patch("Ours", {A: text("ours")})
    world.land(1, {A: text("theirs"), B: "lf\n"})
    world.fork.git("config", "core.autocrlf", "true")
    desk = world.pick(1, status=3).worktree
    desk.write({world.place(A): text("both")})
    desk.git("add", "-u")

    world.json("continue")

    assert (world.read(A), world.read(B)) == (text("both"), "lf\n")


@subtree_only
def test_the_worktree_can_be_widened_and_a_build_in_it_is_kept(clash):
    desk = clash.pick(2, status=3).worktree
    desk.git("sparse-checkout", "disable")
    assert (desk.path / "mlir/x").exists()
    desk.write({clash.place(A): RESOLVED, "build/llc": "hours of work"})

    done = clash.json("continue")

    assert (desk.path / "build/llc").exists()
    assert "so it stays" in done.err
    assert clash.fork.git("diff", "--name-only", "develop", "fix").split() == [
        clash.place(A),
        clash.place(TEST),
    ]


@subtree_only
def test_other_edits_must_be_staged_and_under_the_prefix(clash):
    desk = clash.pick(2, status=3).worktree
    desk.git("sparse-checkout", "disable")
    desk.write({clash.place(A): RESOLVED, clash.place(C): "needed too\n", "mlir/x": "own\n"})
    assert "not staged" in clash.json("continue", status=3).message

    desk.git("add", "-u")
    assert "mlir/x" in clash.json("continue", status=4).message

    desk.git("restore", "--staged", "--worktree", "mlir/x")
    clash.json("continue")
    assert clash.read(C) == "needed too\n"


@subtree_only
def test_a_resolution_that_the_user_committed_is_taken(clash):
    clash.pick(2, status=3).worktree.commit("wip", {clash.place(A): RESOLVED})

    clash.json("continue")

    assert (len(clash.picks()), clash.read(A)) == (1, RESOLVED)


@pytest.mark.exhaustive
@subtree_only
def test_a_second_conflict_pauses_again(clash):
    clash.patch("Ours too", {C: "ours\n"})
    desk = clash.pick(1, 2, 3, status=3).worktree
    desk.write({clash.place(A): RESOLVED})

    again = clash.json("continue", status=3)

    assert (again.actions, again.worktree.path) == (["pick", "conflict"], desk.path)
    assert desk.git("status", "--porcelain") == f"UU {clash.place(C)}"
    desk.write({clash.place(C): "both\n"})
    clash.json("continue")
    assert (len(clash.picks()), clash.read(C)) == (3, "both\n")


@subtree_only
def test_picking_again_leaves_the_conflict_as_it_is(clash):
    desk = clash.pick(1, 2, 3, status=3).worktree
    desk.write({clash.place(A): "half done\n"})

    assert clash.pick(1, 2, 3, status=3).worktree.path == desk.path
    assert "Another pick, revert or backport is paused" in clash.pick(3, status=3).message
    assert (desk.path / clash.place(A)).read_text() == "half done\n"
    assert len(clash.picks()) == 1


@subtree_only
def test_skip_leaves_the_commit_out_and_keeps_a_copy_of_the_edits(clash):
    clash.pick(1, 2, 3, status=3).worktree.write({clash.place(A): "half done\n"})

    assert clash.json("skip").actions == ["skip", "pick"]

    assert [clash.read(path) for path in (TEST, C)] == [FILES[TEST], "three\n"]
    assert clash.read(A, "refs/syncer/discarded") == "half done\n"


@subtree_only
def test_abort_removes_a_branch_that_the_pick_made(clash):
    desk = clash.pick(1, 2, status=3).worktree
    desk.write({clash.place(A): "half done\n"})

    clash.json("abort")

    assert not clash.fork.has("fix")
    assert not desk.path.exists()
    assert clash.read(A, "refs/syncer/discarded") == "half done\n"
    assert "No pick is paused" in clash.json("continue", status=2).message


@pytest.mark.rest_exhaustive
@subtree_only
@pytest.mark.parametrize("checked_out", [False, True])
def test_abort_puts_an_older_branch_back(clash, checked_out):
    clash.pick(3)
    before = clash.fork.sha("fix")
    if checked_out:
        clash.fork.git("switch", "-q", "fix")
    clash.pick(1, 2, status=3)

    clash.json("abort")

    assert clash.fork.sha("fix") == before
    assert clash.fork.git("status", "--porcelain", "-uno") == ""


@subtree_only
def test_abort_can_keep_the_picks(clash):
    clash.pick(1, 2, status=3)

    clash.json("abort", "--keep")

    assert len(clash.picks()) == 1


@subtree_only
@pytest.mark.parametrize("command", ["abort", "continue"])
def test_a_commit_made_on_the_branch_during_the_pause_is_never_lost(clash, command):
    clash.pick(1, 2, status=3).worktree.write({clash.place(A): RESOLVED})
    clash.fork.git("switch", "-q", "fix")
    mine = clash.fork.commit("Mine", {"own": "x\n"})

    clash.json(command)

    assert mine in clash.picks()
    assert (clash.read(A) == RESOLVED) is (command == "continue")


@subtree_only
def test_several_pauses_need_a_branch(clash):
    clash.pick(2, status=3)
    other = clash.json("pick", 2, "--branch", "other", status=3).worktree

    assert "fix, other" in clash.json("skip", status=2).message
    assert syncer("abort", "--json", "-C", other.path).json["branch"] == "other"
    assert clash.json("skip").json["branch"] == "fix"


@subtree_only
def test_a_deleted_worktree_is_opened_again(clash):
    desk = clash.pick(1, 2, status=3).worktree
    assert not desk.path.is_relative_to(os.environ["XDG_CACHE_HOME"])
    shutil.rmtree(desk.path)

    assert clash.json("continue", status=3).worktree.git("ls-files", "-u")


@pytest.mark.exhaustive
@subtree_only
def test_a_pause_survives_moving_the_fork(clash):
    clash.pick(2, status=3).worktree.write({clash.place(A): RESOLVED})
    clash.fork = Repo(clash.fork.path.rename(clash.root / "moved"))

    clash.json("continue")

    assert clash.read(A) == RESOLVED


@subtree_only
def test_rerere_replays_a_resolution(clash):
    clash.fork.git("config", "rerere.enabled", "true")
    clash.pick(2, status=3).worktree.write({clash.place(A): RESOLVED})
    clash.json("continue")

    again = clash.syncer("pick", 2, "--branch", "other", status=3)
    clash.json("continue")

    assert "resolved by rerere" in again.out
    assert clash.copy("other") == clash.copy("fix")


@pytest.mark.exhaustive
@subtree_only
def test_a_refusal_that_only_shows_after_a_conflict_pauses(clash):
    clash.land(4, {"flang/lib/g.cpp": "new\n", "mlir/x": "four\n"})
    desk = clash.pick(2, 4, status=3).worktree
    desk.git("rm", "-rq", "--sparse", clash.place("flang"))
    desk.write({clash.place(A): RESOLVED})

    assert clash.json("continue", status=4).actions == ["pick", "refuse"]
    assert clash.json("continue", "--exclude", "flang").actions == ["pick"]
    assert len(clash.picks()) == 2


@subtree_only
def test_a_new_file_is_neither_left_out_nor_overwritten(clash):
    new = clash.place("llvm/lib/new.h")
    clash.patch("Ours too", {"mlir/x": "ours\n"})
    clash.land(4, {"mlir/x": "theirs\n", "llvm/lib/new.h": "upstream's\n"})
    desk = clash.pick(2, 4, status=3).worktree
    desk.write({clash.place(A): RESOLVED, new: "mine\n"})

    assert "git add --sparse" in clash.json("continue", status=3).message
    clash.json("skip", status=3)

    assert {file.read_text() for file in desk.path.glob(f"{new}*")} == {"mine\n", "upstream's\n"}


@pytest.mark.exhaustive
@subtree_only
def test_a_pause_survives_git_gc(clash):
    clash.pick(2, status=3).worktree.write({clash.place(A): RESOLVED})
    clash.fork.git("gc", "-q", "--prune=now")

    clash.json("continue")

    assert clash.fork.git("for-each-ref", "refs/syncer") == ""
