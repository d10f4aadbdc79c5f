import time

import pytest

from tests.support.repos import numbered
from tests.support.world import A, B, C


def scan(world, *args):
    return {change["pr"]: change for change in world.json("scan", *args).json["changes"]}


def test_what_the_fork_lacks_with_its_state_and_whether_it_applies(bare_world):
    world = bare_world
    world.land(1, {"llvm/lib/old": "in the base\n"}, "One")
    world.vendor(config='[[watch]]\nname = "lib"\npaths = ["llvm/lib"]\n')
    world.land(2, {A: numbered("a", l5="two")}, "Two")
    world.land(3, {A: numbered("a", l5="three")}, "Three")
    world.land(4, {A: numbered("a", l5="three", l25="four")}, "Four")
    world.land(5, {"mlir/x": "not watched\n"}, "Five")
    world.land(6, {B: "picked\n"}, "Six")
    world.pick(6)
    world.merge_picks()
    assert list(scan(world)) == [2, 3, 4]
    world.land(7, {C: "seven\n"}, "Seven")
    world.upstream.git("revert", "--no-edit", "HEAD")
    world.land(8, {"llvm/lib/old": None}, 'Revert "One"', "Reverts llvm/llvm-project#1")

    found = scan(world)

    assert {
        pr: (c["upstream"], c["fork"], c["applies"], c["offered"]) for pr, c in found.items()
    } == {
        1: ("reverted", "outdated", True, True),
        2: ("landed", "absent", True, True),
        3: ("landed", "absent", False, True),
        4: ("landed", "absent", True, True),
        7: ("reverted", "absent", None, False),
    }
    assert found[2]["rules"] == ["lib"]
    assert "4 changes on offer" in world.syncer("scan").out


def test_applying_cleanly_follows_the_forks_attributes(world):
    world.configure('[[watch]]\npaths = ["llvm"]\n')
    world.patch(
        "Ours",
        {
            A: numbered("a", l5="ours"),
            B: numbered("b", l5="ours"),
            ".gitattributes": "a.cpp merge=union\n",
        },
    )
    world.land(1, {A: numbered("a", l5="one")})
    world.land(2, {B: numbered("b", l5="two")})

    assert {pr: change["applies"] for pr, change in scan(world).items()} == {1: True, 2: False}


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ('paths = ["*.ll", "mlir"]', [2, 3]),
        ("subjects = ['^\\[AMDGPU\\]']", [1, 2]),
        ('authors = ["GPU-DEV@example"]', [3]),
        ('labels = ["backend:AMDGPU", "other"]', [1, 4]),
        ('subjects = ["AMDGPU"]\npaths = ["llvm/lib"]', [1]),
    ],
)
def test_each_kind_of_rule(world, github, rule, expected):
    world.configure(f"[[watch]]\n{rule}\n")
    world.land(1, {A: "one\n"}, "[AMDGPU] One")
    world.land(2, {"llvm/test/new.ll": "two\n"}, "[AMDGPU] Two")
    world.upstream.commit(
        "Three (#3)", {"mlir/x": "3\n"}, env={"GIT_AUTHOR_EMAIL": "gpu-dev@example.invalid"}
    )
    github.open(4, [("First", {B: "4\n"}), ("Second", {C: "4\n"})])
    github.merge(4, "rebase")
    github.labels = {1: ["backend:AMDGPU"], 2: ["clang"], 4: ["other"]}

    assert list(scan(world)) == expected


def test_a_rule_that_needs_github_is_left_out_when_it_cannot_be_asked(world):
    world.configure('[[watch]]\nname = "label"\nlabels = ["x"]\n[[watch]]\npaths = ["llvm"]\n')
    world.land(1, {A: "one\n"})

    ran = world.json("scan", "--offline")

    assert (len(ran.json["changes"]), ran.json["unchecked"]) == (1, ["label"])


def test_a_rule_waits_for_reverts(world):
    world.configure('[[watch]]\npaths = ["llvm"]\nwait_days = 3\n')
    for number, path, days in ((1, A, 4), (2, B, 2)):
        when = {"GIT_COMMITTER_DATE": f"{int(time.time()) - days * 86400} +0000"}
        world.upstream.commit(f"Change {number} (#{number})", {path: "new\n"}, env=when)

    assert {pr: change["offered"] for pr, change in scan(world).items()} == {1: True, 2: False}


def test_a_declined_change_stays_declined_when_it_relands(world):
    world.configure('[[watch]]\npaths = ["llvm"]\n')
    world.land(1, {A: "one\n"})
    world.json("decline", 1, "--reason", "slows gfx90a")
    world.upstream.git("revert", "--no-edit", "HEAD")
    world.land(2, {A: "two\n"}, 'Reland "Change things"')

    ran = world.json("scan")

    assert (ran.json["changes"], ran.json["declined"]) == ([], 1)


def test_the_rocmlir_preset_watches_the_back_end_and_both_dialects(world):
    world.json("init", "--force", "--preset", "rocmlir", "--url", world.upstream.path)
    for number, path in enumerate(
        [
            "llvm/lib/Target/AMDGPU/SIFoldOperands.cpp",
            "mlir/lib/Dialect/AMDGPU/IR/AMDGPUDialect.cpp",
            "mlir/include/mlir/Dialect/LLVMIR/ROCDLOps.td",
            "llvm/lib/Target/X86/X86.td",
            "mlir/lib/Dialect/NVGPU/IR/NVGPUDialect.cpp",
        ],
        start=1,
    ):
        world.land(number, {path: "new\n"})

    assert list(scan(world, "--offline")) == [1, 2, 3]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("", "no watch rule"),
        ('[[watch]]\nname = "x"\n', "a rule needs"),
        ('[[watch]]\nsubjects = ["["]\n', "regular expression"),
    ],
)
def test_a_bad_rule(world, config, cause):
    world.configure(config)

    assert cause in world.json("scan", status=2).message


def test_a_cached_verdict_does_not_outlive_an_attribute(world):
    world.configure('[[watch]]\npaths = ["llvm"]\n')
    world.patch("Ours", {A: numbered("a", l5="ours")})
    world.land(1, {A: numbered("a", l5="one")})
    assert [scan(world)[1]["applies"] for _ in range(2)] == [False, False]

    world.patch("Attributes", {".gitattributes": "a.cpp merge=union\n"})

    assert scan(world)[1]["applies"]


def land_days_ago(world, number, files, days, subject="Change"):
    when = {"GIT_COMMITTER_DATE": f"{int(time.time()) - days * 86400} +0000"}
    return world.upstream.commit(f"{subject} (#{number})", files, env=when)


def test_since_and_path_narrow_the_rules(world):
    world.configure('[[watch]]\nsubjects = ["^Change"]\n')
    first = land_days_ago(world, 1, {A: "one\n"}, 5)
    land_days_ago(world, 2, {B: "two\n"}, 1)
    tip = land_days_ago(world, 3, {C: "three\n"}, 1, "Not watched")

    recent = world.json("scan", "--since", "2d").json

    assert ([c["pr"] for c in recent["changes"]], recent["older"], recent["tip"]) == ([2], 1, tip)
    assert list(scan(world, "--since", first[:12])) == [2]
    assert list(scan(world, "--path", A, "--path", C)) == [1]


@pytest.mark.exhaustive
def test_a_revert_or_the_end_of_a_wait_makes_an_old_change_new(world):
    world.configure('[[watch]]\nsubjects = ["^Change"]\nwait_days = 3\n')
    before = world.upstream.git("show", f"HEAD:{A}") + "\n"
    land_days_ago(world, 1, {A: "one\n"}, 9)
    land_days_ago(world, 2, {B: "two\n"}, 8)
    land_days_ago(world, 3, {C: "three\n"}, 4)
    land_days_ago(world, 4, {A: before}, 1, 'Revert "Change"')
    date = time.strftime("%Y-%m-%d %H:%M", time.localtime(time.time() - 2 * 86400))

    found = scan(world, "--since", date)

    assert {pr: change["upstream"] for pr, change in found.items()} == {1: "reverted", 3: "landed"}


@pytest.mark.exhaustive
def test_path_needs_no_rule(world):
    world.land(1, {A: "one\n"})
    world.land(2, {B: "two\n"})

    assert list(scan(world, "--path", B)) == [2]


@pytest.mark.exhaustive
@pytest.mark.parametrize("text", ["", "yesterdya", "2025-13-01", "0001-01-01x", "abcdef123", "-1d"])
def test_a_since_that_names_nothing_is_refused(world, text):
    ran = world.json("scan", "--path", A, f"--since={text}", "--offline", status=2)

    assert "--since takes an age such as 3d" in ran.message


@pytest.mark.exhaustive
def test_a_since_on_another_branch_is_refused(world):
    world.upstream.git("checkout", "-b", "side")
    world.upstream.commit("Elsewhere", {A: "side\n"})
    world.upstream.git("checkout", "main")

    ran = world.json("scan", "--path", A, "--since", "side", status=2)

    assert "is not on upstream's main" in ran.message


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize("rule", ["", "[[watch]]\nfixes = true\n"])
def test_fixes_are_those_of_code_that_the_fork_has(bare_world, rule):
    world = bare_world
    world.land(1, {A: numbered("a", l5="old bug")}, "Old")
    old = world.land(2, {B: numbered("b", l5="to go")}, "Older")
    world.vendor(config=rule)
    world.land(3, {C: numbered("c", l5="picked bug")}, "Picked")
    world.pick(3)
    world.merge_picks()
    world.land(4, {"llvm/lib/new.cpp": numbered("n")}, "A feature")
    world.land(5, {"llvm/lib/new.cpp": numbered("n", l5="mended")}, "Fix the feature")
    world.land(6, {"mlir/x": numbered("x", l5="mended")}, "Fix the build after #4")
    world.land(7, {A: numbered("a", l5="mended")}, "Avoid a crash")
    world.land(8, {"flang/lib/f.cpp": numbered("f", l5="more")}, "More", "Follow-up to #3.")
    world.upstream.git("revert", "--no-edit", old)
    world.land(9, {A: numbered("a", l5="mended", l20="tidy")}, "Tidy")

    found = scan(world, *([] if rule else ["--fixes"]))

    assert list(found) == [7, 8, 2]
    assert "follows up" in found[8]["repairs"]
    said = world.syncer("plan", 5, status=3).out
    assert said.index("the fork does not have this bug") < said.index("--with-deps takes")
    assert world.plan(4, 5).json["absent_bugs"] == []
    world.configure()
    assert list(scan(world, "--path", ".")) == [7, 8, 2, 4, 5, 6, 9]
