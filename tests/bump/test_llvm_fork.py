"""A pin that points into a fork of LLVM: patches go there, and the pin follows."""

import shlex
import shutil

import pytest

from tests.support.bumps import MODULE, PIN, PinnedFork, bump, carried, pinning
from tests.support.repos import Repo, Script
from tests.support.review import checking, configure, edit, tracking
from tests.support.schedule import assert_writes_nothing, run
from tests.support.world import TEST, A, B, C, syncer

exhaustive = pytest.mark.exhaustive
FETCH = "git init -q {build}/l && cd {build}/l && git fetch -q --depth=1 {pin_url} {pin}"
VALIDATING = f'[build]\ncommands = [["sh", "-c", "{FETCH}"]]\n' + checking("echo fine")
REVERT = 'Revert "Break it'


@pytest.fixture(params=[MODULE, pytest.param(PIN, marks=exhaustive)], ids=["submodule", "file"])
def pinned(request, bare_world):
    return PinnedFork(bare_world, request.param)


@pytest.fixture
def world(pinned):
    configure(pinned.world, pinned.table, validating=VALIDATING)
    return pinned.world


def follow(world, command, status=0):
    """Run advice as it is printed."""
    program, *words = shlex.split(command)
    assert program == "syncer"
    return world.json(*words, status=status)


def body(world):
    return world.json("propose", "fix", "--dry-run", "--offline").json["body"]


def listed(text, heading):
    """The rows under a heading of a commit's message or a PR's body."""
    return text.partition(f"\n{heading}:\n")[2].lstrip().partition("\n\n")[0]


def test_one_bump_moves_the_patches_and_then_the_pin(pinned, world, hub):
    new = world.land(2, edit(B, l5="two"))

    bump(world)

    assert pinned.differences(new) == [C]
    assert world.fork.git("diff", "--name-only", "develop", "fix") == pinned.path
    assert len(world.picks()) == 1
    world.json("validate", "fix")
    assert not pinned.llvm.has(f"{pinned.pin()}^{{commit}}")

    text = world.json("propose", "fix").json["body"]

    for said in (pinned.message(), text):
        assert REVERT in listed(said, "Kept")
        assert "Fix it" in listed(said, "Dropped")
        assert "Revert" not in listed(said, "Dropped")
    assert pinned.llvm.git("branch", "--contains", pinned.pin("fix", hub.repo))
    pinned.llvm.git("fsck", "--full")
    assert "Do not squash" not in text
    hub.tracker.allowed = {"squash"}
    assert world.json("land", 1).json["method"] == "squash"
    assert hub.repo.git("log", "-1", "--format=%B", "develop") == pinned.message()
    world.assert_sound()


@exhaustive
def test_no_pin_is_sent_that_the_llvm_fork_refuses(pinned, world, hub):
    world.land(2, edit(B, l5="two"))
    bump(world)
    pinned.llvm.write({"hooks/pre-receive": Script("#!/bin/sh\nexit 1\n")})

    assert "the pin was not sent" in world.json("propose", "fix", status=5).message
    assert (hub.repo.has("fix"), hub.tracker.pulls) == (False, [])

    pinned.llvm.write({"hooks/pre-receive": None})
    world.delete_cache()
    hub.push("fix")
    world.json("propose", "fix")
    assert pinned.llvm.git("branch", "--contains", pinned.pin())


@exhaustive
def test_a_push_url_must_lead_to_where_the_pin_is_read(pinned, world, hub):
    other = pinned.llvm.clone(world.root / "other.git", "--bare")
    world.configure(f'[base]\nurl = "{pinned.llvm.path}"\npush_url = "{other.path}"\n')
    world.land(2, edit(B, l5="two"))
    bump(world)

    assert "which lacks it" in world.json("propose", "fix", status=4).message
    assert not hub.repo.has("fix")


@exhaustive
def test_a_submodule_gets_even_upstreams_own_commit(pinned, world, hub):
    new = world.land(2, edit(B, l5="two"))
    bump(world, "--drop", pinned.first)

    world.json("propose", "fix")

    assert pinned.pin() == new
    assert pinned.llvm.has(f"{new}^{{commit}}") == (pinned.path == MODULE)


def test_picks_go_through_the_pin(pinned, world):
    base = pinned.broken
    world.land(2, edit(B, l5="two"))
    world.land(3, edit(A, l5="one", l20="three"))

    world.pick(2, 3)

    assert pinned.differences(base) == [A, B, C]
    assert len(world.picks()) == 1
    assert pinned.clone.sha(f"{pinned.pin()}~2") == pinned.first
    proposal = world.json("propose", "fix", "--dry-run", "--offline").json
    assert (proposal["title"], proposal["problems"]) == (
        "[UPSTREAM] Pick llvm/llvm-project PRs 2, 3",
        [],
    )
    assert "Nothing differs from upstream" in proposal["body"]
    assert world.pick(2).actions == ["skip"]


@exhaustive
def test_another_clone_reads_the_same_from_the_llvm_fork(pinned, world, hub):
    world.land(2, edit(B, l5="two"))
    world.pick(2)
    proposed = world.json("propose", "fix").json["body"]
    shutil.rmtree(pinned.clone.path)
    world.delete_cache()

    assert world.json("propose", "fix").json["body"] == proposed
    world.merge_picks()
    assert world.status(2)["fork"] == "picked"


def conflicting_bump(world):
    new = world.land(2, edit(C, l5="nine", l6="two"))
    return new, bump(world, status=3).worktree


@exhaustive
def test_a_conflict_pauses_the_bump(pinned, world):
    new, worktree = conflicting_bump(world)
    assert "paused" in world.json("propose", "fix", "--dry-run", status=3).message
    worktree.write(edit(C, l6="two"))
    world.delete_cache()

    syncer("continue", "-C", worktree.path)

    assert pinned.differences(new) == [C]
    assert pinned.clone.read(pinned.pin(), C) == edit(C, l6="two")[C]
    assert len(world.picks()) == 1
    assert REVERT in listed(pinned.message(), "Kept")
    assert "Break it" in listed(body(world), "Refreshed by hand")
    assert not worktree.path.exists()


@exhaustive
def test_a_skipped_patch_is_called_left_out(pinned, world):
    new, _ = conflicting_bump(world)

    world.json("skip")

    assert pinned.pin() == new
    assert REVERT in listed(pinned.message(), "Left out")
    assert "Kept" not in pinned.message()
    assert "Break it" in listed(body(world), "Left out by hand, though the new base lacks them")


@exhaustive
def test_abort_keeps_the_edits(pinned, world):
    _, worktree = conflicting_bump(world)
    worktree.git("sparse-checkout", "disable")
    worktree.write({C: "half done\n"})

    said = world.json("abort").err

    assert not world.fork.has("fix")
    assert str(pinned.clone.path) in said
    assert pinned.clone.read("refs/syncer/discarded", C) == "half done\n"
    world.assert_sound()


@exhaustive
def test_a_pick_pauses_and_goes_on(pinned, world):
    world.land(2, edit(B, l5="two"))
    world.land(3, edit(C, l5="three"))
    world.land(4, edit(A, l5="one", l20="four"))
    worktree = world.pick(2, 3, 4, status=3).worktree
    assert world.pick(2, 3, 4, status=3).worktree.path == worktree.path
    worktree.write(edit(C, l5="mine"))
    pinned.clone.git("gc", "-q", "--prune=now")

    world.json("continue")

    assert pinned.differences(pinned.broken) == [A, B, C]
    assert len(world.picks()) == 1
    assert f"resolved {C}" in body(world)


@exhaustive
def test_a_pause_at_a_test_offers_to_regenerate_it(pinned, world):
    world.land(2, edit(TEST.replace(".ll", "x.cpp"), l5="x") | {TEST: "; CHECK: two\n"})
    world.land(3, {TEST: "; CHECK: three\n"})
    assert "--regenerate" in world.syncer("pick", 3, "--branch", "fix", status=3).out
    assert "written by hand" in world.json("continue", "--regenerate", status=3).message


@exhaustive
def test_a_pin_that_a_person_made_is_described_truly(pinned, world):
    new = world.land(2, edit(B, l5="two"))
    pinned.work.git("fetch", "-q")
    pinned.work.git("rebase", "-q", "--onto", new, "HEAD^")
    pinned.work.git("push", "-q", pinned.llvm.path, "HEAD:refs/heads/next")

    bump(world, pinned.work.sha())

    assert pinned.pin() == pinned.work.sha()
    assert REVERT in listed(pinned.message(), "Carried by the new pin")
    assert "Revert" not in listed(pinned.message(), "Dropped")
    assert "Break it" in listed(body(world), "Kept")


@exhaustive
def test_run_pushes_the_llvm_fork_first_and_then_rests(pinned, world, hub):
    new = world.land(2, edit(B, l5="two"))
    configure(world, pinned.table + tracking(2, 3), validating=VALIDATING)

    [branch] = run(world).json["branches"]

    first = pinned.pin(branch["branch"], hub.repo)
    assert pinned.llvm.git("diff", "--name-only", new, first) == C
    assert (branch["state"], branch["verdict"]) == ("open", "passed")
    shutil.rmtree(pinned.clone.path)
    assert_writes_nothing(world, hub)

    newer = world.land(3, edit(B, l5="three"))
    run(world)
    assert pinned.llvm.sha(f"{pinned.pin(branch['branch'], hub.repo)}^") == newer
    assert pinned.llvm.git("branch", "--contains", first)


@exhaustive
def test_a_runs_conflict_is_taken_over_as_printed(pinned, world, hub):
    world.land(2, edit(C, l5="nine", l6="two"))
    configure(world, pinned.table + tracking(2), validating=VALIDATING)
    [branch] = run(world, status=None).json["branches"]
    blocker = branch["trouble"]

    follow(world, blocker["command"], status=3).worktree.write(edit(C, l6="two"))
    for command in blocker["afterwards"].split(" && "):
        follow(world, command)

    assert pinned.llvm.git("branch", "--contains", pinned.pin(branch["branch"], hub.repo))


@exhaustive
def test_the_advice_of_status_works(pinned, world, github):
    world.land(2, edit(B, l5="two"))
    for number in (9, 2):
        world.fork.git("merge", "-q", follow(world, world.status(number)["next"]).json["branch"])
        assert world.status(number)["next"] is None
    assert carried(world)["patches"] == []


@exhaustive
def test_an_open_pr_is_picked_and_dropped_as_advised(pinned, world, github):
    github.open(7, [("Seven", edit(B, l5="seven"))])
    world.fork.git("merge", "-q", follow(world, world.status(7)["next"]).json["branch"])
    assert pinned.differences(pinned.broken, "develop") == [A, B, C]
    github.pulls[7].state = "closed"

    world.fork.git("merge", "-q", follow(world, world.status(7)["next"]).json["branch"])

    assert pinned.differences(pinned.broken, "develop") == [A, C]


@exhaustive
def test_a_pick_moves_the_pin_that_says_what_to_build(bare_world):
    pinned = PinnedFork(bare_world, PIN)
    files = {PIN: f"{pinned.first}\n", "used.txt": f"{pinned.first}\n{'c0ffee00' * 8}\n"}
    shutil.rmtree(bare_world.fork.path)
    keys = f'pin_file = "used.txt"\npin_build_file = "{PIN}"'
    world = pinning(bare_world, files, keys, pinned.table)
    world.land(2, edit(B, l5="two"))

    world.pick(2)

    assert world.fork.git("diff", "--name-only", "develop", "fix") == PIN
    assert pinned.differences(pinned.broken) == [A, B, C]
    assert "/pull/2" in body(world)


def revert(world, *args, status=0):
    return world.json("revert", *args, "--branch", "fix", status=status)


def bump_to_pr_2(world):
    new = world.land(2, edit(B, l5="two"), title="Add two")
    bump(world)
    return new


@exhaustive
@pytest.mark.parametrize("is_on_the_bump", [True, False])
def test_a_revert_goes_through_the_pin_and_its_pr_says_why(pinned, world, hub, is_on_the_bump):
    new = bump_to_pr_2(world)
    assert "(llvm/llvm-project#9)" in listed(pinned.message(), "Kept")
    if not is_on_the_bump:
        world.json("propose", "fix")
        world.merge_picks()
        hub.push("develop")

    revert(world, 2, "--reason", "It is slow.", "--signoff")

    assert pinned.differences(new) == [B, C]
    assert pinned.clone.read(pinned.pin(), B) == edit(B)[B]
    assert "Signed-off-by" in pinned.clone.git("log", "-1", "--format=%B", pinned.pin())
    assert "the pinned commit to" in world.syncer("propose", "fix", "--dry-run").out
    text = world.json("propose", "fix").json["body"]
    assert pinned.llvm.git("branch", "--contains", pinned.pin("fix", hub.repo))
    for words in ("It is slow.", "undoes upstream's", "and 2 commits of the fork of LLVM"):
        assert words in text
    for words in ("Nothing differs", "Do not squash", "new in the fork"):
        assert words not in text


@exhaustive
def test_a_reverts_conflict_pauses(pinned, world):
    world.land(2, edit(B, l5="two"))
    new = world.land(3, edit(B, l5="two", l6="three"))
    bump(world)

    revert(world, 2, status=3).worktree.write(edit(B, l6="three"))
    world.json("continue")

    assert pinned.differences(new) == [B, C]
    patches = world.json("carried", "--branch", "fix").json["patches"]
    assert [one["pr"] for patch in patches for one in patch["reverts"]] == [9, 2]


@exhaustive
def test_reverting_a_pick_is_refused_with_advice_that_works(pinned, world):
    world.land(2, edit(B, l5="two"))
    world.pick(2)

    follow(world, revert(world, 2, status=4).message.split("`")[1])

    assert pinned.differences(pinned.broken) == [A, C]


@exhaustive
@pytest.mark.parametrize("base_has_the_fix", [True, False])
def test_a_revert_goes_as_advised_once_upstream_has_a_fix(pinned, world, base_has_the_fix):
    fix = world.land(2, edit(C, l5="nine", l20="mended"), title="Fix a crash after #9")
    if base_has_the_fix:
        bump(world)
        world.merge_picks()
    [warning] = world.json("status").json["warnings"]

    follow(world, f"{warning['next']} --branch fix")

    assert pinned.pin() == fix
    assert "--drop" not in body(world)


@exhaustive
def test_upstreams_later_revert_is_no_warning_while_the_pin_has_its_own(pinned, world):
    new = world.land(2, edit(B, l5="two"))
    world.upstream.git("revert", "--no-edit", pinned.broken)

    assert bump(world, new).json["later_reverts"] == []
    assert "later" not in body(world)


@exhaustive
@pytest.mark.parametrize(
    ("meanwhile", "loss"), [(("bump",), "moves the base back"), (("pick", 3), "leaves out")]
)
def test_a_rebase_that_keeps_a_stale_pin_is_noticed(pinned, world, meanwhile, loss):
    world.land(2, edit(B, l5="two"))
    world.land(3, edit(A, l5="one", l20="three"))
    world.pick(2)
    world.json(*meanwhile, "--branch", "other")
    world.fork.git("merge", "-q", "other")
    stale = world.fork.git("commit-tree", "-p", "develop", "-m", "Pick 2", "fix^{tree}")
    world.fork.git("branch", "-f", "fix", stale)

    [warning] = world.json("check", "fix").json["warnings"]

    assert (warning["rule"], loss in warning["message"]) == ("lost", True)
    assert "a new patch of LLVM" in body(world)


@exhaustive
def test_a_pin_that_is_a_tags_id_takes_picks(bare_world):
    llvm = bare_world.upstream.clone(bare_world.root / "llvm.git", "--bare")
    bare_world.upstream.git("tag", "-am", "A release", "v1")
    tag, base = bare_world.upstream.git("rev-parse", "v1", "v1^{}").split()
    table = f'[base]\nurl = "{llvm.path}"\n'
    world = pinning(bare_world, {PIN: f"{tag}\n"}, f'pin_file = "{PIN}"', table)
    world.land(1, edit(A, l5="one"))
    world.land(2, edit(A, l5="two"))

    world.pick(2, status=3).worktree.write(edit(A, l5="two"))
    world.json("continue")

    clone = Repo(world.fork.path / ".git/syncer/pinned")
    assert clone.sha(f"{world.fork.git('show', f'fix:{PIN}')}^") == base


@exhaustive
def test_a_series_is_built_on_top_of_a_branchs_picks(pinned, world):
    world.land(2, edit(B, l5="two"))
    world.land(3, edit(A, l5="one", l20="three"))
    world.pick(2)

    assert world.pick(3, "--build").json["build"]["status"] == "built"


@exhaustive
def test_a_pins_pick_is_not_backported_but_picked_again(pinned, world):
    world.fork.git("branch", "release/1")
    world.layout += '\nbranches = ["release/*"]'
    configure(world, pinned.table)
    world.land(2, edit(B, l5="two"))
    bump(world)
    world.land(3, edit(A, l5="one", l20="three"))
    world.pick(3)
    world.merge_picks()

    refusal = world.json("backport", "develop", "--target", "release/1", status=4).message
    branch = follow(world, refusal.split("`")[1]).json["branch"]

    assert pinned.differences(pinned.broken, branch) == [A, C]
    assert pinned.clone.read(pinned.pin(branch), A) == edit(A, l5="one", l20="three")[A]


@exhaustive
def test_old_pushed_commits_leave_the_clone_and_unpushed_ones_stay(pinned, world, hub, monkeypatch):
    world.land(2, edit(B, l5="two"))
    with monkeypatch.context() as long_ago:
        long_ago.setenv("GIT_COMMITTER_DATE", "2020-01-01T00:00:00Z")
        world.json("bump", "--branch", "pushed")
        world.json("pick", 2, "--branch", "unpushed")
    world.json("validate", "pushed")
    world.json("propose", "pushed")
    assert pinned.llvm.has(pinned.pin("pushed"))

    world.land(3, edit(B, l5="two", l20="three"))
    bump(world)

    kept = pinned.clone.git("for-each-ref", "--format=%(objectname)").split()
    assert pinned.pin("pushed") not in kept
    assert {pinned.pin("unpushed"), pinned.pin()} <= set(kept)
    assert len(carried(world, "--branch", "pushed")["patches"]) == 1


@exhaustive
def test_the_revert_of_the_llvm_forks_own_commit_follows_to_a_branch_that_has_it(bare_world):
    world, work = bare_world, bare_world.upstream.clone(bare_world.root / "vendor")
    work.commit("Tune the library", edit(C, l5="tuned"))
    work.git("switch", "-qc", "week-27")
    work.git("revert", "--no-edit", "HEAD")
    pinning(world, {PIN: f"{work.sha()}\n"}, f'pin_file = "{PIN}"', f'[base]\nurl = "{work.path}"')
    world.land(2, edit(B, l5="two"))
    work.git("switch", "-q", "main")
    work.git("pull", "-q", "--no-rebase", "--no-edit")

    bump(world, work.sha())

    clone, pin = Repo(world.fork.path / ".git/syncer/pinned"), world.fork.read("fix", PIN).strip()
    assert "two" in clone.read(pin, B)
    assert "tuned" not in clone.read(pin, C)
