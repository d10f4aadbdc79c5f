"""`--against` and `bisect`, on a crash of the real LLVM 19 that LLVM 22 does not have."""

import shlex

import pytest

from tests.support.validation import (
    CASE,
    CRASH,
    INSTALL,
    ONE_KERNEL,
    fault,
    only,
    plug_in,
    toml,
    tools,
)

BUILD = 'echo >> {fork}/../builds; test ! -e typo && ln -sf "$(cat llvm/which)/llc" {build}/llc'
COMPILE = ["{tools}/llc", "-O0", "-mcpu={arch}", "crash.ll", "-o", "-"]


@pytest.fixture
def llvm(bare_world):
    """A fork whose "source" names the LLVM that its "build" links to."""

    def make(version):
        files = {"llvm/which": str(tools(version)), "crash.ll": CRASH.read_text()}
        bare_world.upstream.commit("Choose an LLVM", files)
        return bare_world.clone(
            f'[validate]\ngpus = ["gfx942"]\n[build]\ncommands = {toml([["sh", "-c", BUILD]])}\n'
            f'[validator.scavenge]\nkind = "command"\nrun = {toml(COMPILE)}\npattern = "s_endpgm"\n'
            f"{ONE_KERNEL}"
        )

    return make


def changes(ran):
    return [(change["validator"], change["change"]) for change in ran.json["against"]["changes"]]


def test_against_proves_that_a_pick_fixes_the_crash(llvm):
    world = llvm(19)
    world.land(166979, {"llvm/which": str(tools(22))})
    world.pick(166979)

    fixed = world.json("validate", "fix", "--against", "develop")
    back = world.syncer("validate", "develop", "--against", "fix", status=1)

    assert changes(fixed) == [("scavenge", "fixed"), ("conv", "unchanged")]
    assert fixed.json["against"]["toolchain"]["version"].startswith("19.")
    assert "0 fixed, 1 regressed, 1 unchanged" in back.out
    assert "LLVM ERROR: Cannot scavenge register" in back.out
    assert (world.root / "builds").read_text() == "\n\n"


def test_two_toolchains_can_be_compared_but_not_one_with_itself(world):
    world.configure(ONE_KERNEL)
    options = ("--toolchain", tools(22), "--arch", "gfx942,gfx950")

    ran = world.json("validate", *options, "--against", tools(19))

    assert changes(ran) == [("conv", "unchanged"), ("conv", "unknown")]
    assert (
        "same compiler" in world.json("validate", *options, "--against", "HEAD^", status=2).message
    )
    assert "not a branch" in world.json("validate", *options, "--against", "x", status=2).message


def pick_all(world, *edits):
    for number, files in enumerate(edits, 1):
        world.land(number, {f"llvm/{number}": "new\n", **files})
    world.pick(*range(1, len(edits) + 1))
    return world.picks()


def test_bisect_finds_the_pick_and_steps_over_what_does_not_build(llvm):
    world, crash = llvm(22), {"llvm/which": str(tools(19))}
    picks = pick_all(world, {}, {}, {"typo": "x"}, {"typo": None}, crash, {})

    ran = world.json("bisect", "fix")

    [finding] = ran.json["findings"]
    assert (finding["culprit"], finding["suspects"][0]["pr"]) == (picks[4], 5)
    assert [result["validator"] for result in finding["results"]] == ["scavenge"]
    assert ran.json["skipped"] == [picks[2]]
    assert ran.err.count("case of conv") == 1


@pytest.mark.exhaustive
def test_bisect_says_when_it_cannot_tell(llvm):
    world, crash = llvm(22), {"llvm/which": str(tools(19))}
    picks = pick_all(world, {}, {"typo": "x"}, {"typo": None, **crash})

    [finding] = world.json("bisect", "fix", status=1).json["findings"]
    [build] = world.json("bisect", picks[1]).json["findings"]

    assert finding["culprit"] is None
    assert [suspect["commit"] for suspect in finding["suspects"]] == picks[1:]
    assert build["culprit"] == picks[1]
    assert "nothing to bisect" in world.syncer("bisect", picks[0]).out
    assert "adds no commit" in world.json("bisect", "develop", status=2).message


@pytest.fixture
def rocmlir_fork(world):
    def make(settings, *faults):
        build = f"[build]\ncommands = {toml([[INSTALL, '{build}']])}\n"
        world.configure(f'[validate]\ngpus = ["gfx950"]\n{build}[validator.rocmlir]\n{settings}')
        return [world.fork.commit("Change", {"faults": text}) for text in faults]

    return make


@pytest.mark.exhaustive
def test_each_case_finds_its_own_commit(world, rocmlir_fork):
    old, one, two = (fault("driver", "exit 1", f"*batchsize\\ {n}*") for n in (1, 2, 3))
    commits = rocmlir_fork("", old, old, old + one, old + one, old + one + two, old + one + two)
    cases = "\n".join(CASE.replace("-n 1", f"-n {n}") for n in (1, 2, 3, 4))

    ran = world.json("bisect", "--good", commits[0], "--case", cases, status=1)

    found = [(f["culprit"], f["results"][0]["case"].split()[10]) for f in ran.json["findings"]]
    assert found == [(None, "1"), (commits[2], "2"), (commits[4], "3")]
    assert "older" in ran.message
    calls = (world.fork.path / ".git/syncer/build/source/build/calls").read_text()
    assert calls.count("--batchsize 4") == 1


def test_a_case_that_is_now_rejected_has_regressed(world, rocmlir_fork):
    rocmlir_fork("", "", fault("applicability", "echo no >&2; exit 1", "*bwd_data*"))
    case = CASE.replace("-F 1", "-F 3")

    report = world.root / "report.json"

    ran = world.json("validate", "--against", "HEAD^", "--case", case, "--report", report, status=1)

    assert changes(ran) == [("rocmlir", "unchanged"), ("rocmlir", "regressed")]
    lost = only(ran, "failed")
    again = world.json(*shlex.split(lost["reproduce"])[1:], status=1)
    assert (lost["log"], changes(again)) == ("no", [("rocmlir", "regressed")])
    assert ran.json["verdict"] == world.json("report", report, status=1).json["verdict"] == "failed"


@pytest.mark.exhaustive
def test_a_sweeps_failure_is_fixed_only_if_it_passes(world, rocmlir_fork):
    plug_in(90500)
    wrong = fault("runner", "echo '[0 0 0]'; exit", "*h_l\\ 3*")
    hidden = fault("applicability", "exit 1", "*bwd_data*h_l\\ 3*")
    rocmlir_fork('cases = []\nsweeps = ["conv_structure"]', wrong, hidden)

    ran = world.json("validate", "--against", "HEAD^")

    assert [change for _, change in changes(ran)] == ["unchanged", "fixed", "unknown"]


@pytest.mark.exhaustive
def test_a_case_that_fails_only_in_a_sweep_is_bisected_with_the_sweep(world, rocmlir_fork):
    plug_in(90500)
    in_sweep = fault("runner", "echo '[0 0 0]'; exit", "*bwd_data*h_l\\ 3*\\ -mfma*")
    commits = rocmlir_fork('cases = []\nsweeps = ["conv_structure"]', "", in_sweep, in_sweep + "#")

    [finding] = world.json("bisect", "--good", commits[0]).json["findings"]

    assert finding["culprit"] == commits[1]
    assert "--case" not in finding["results"][0]["reproduce"]


def test_a_build_is_not_fixed_by_building_nothing(world):
    world.configure(f'[build]\ncommands = [["false"]]\n{ONE_KERNEL}')

    ran = world.json("validate", "--against", "HEAD", "--toolchain", tools(22), "--arch", "gfx950")

    assert {change for _, change in changes(ran)} == {"unknown"}


def test_when_neither_side_builds_that_is_said_once(llvm):
    world = llvm(22)
    world.fork.commit("Break the build", {"typo": ""})

    ran = world.syncer("validate", "--against", "HEAD", "--validator", "conv", status=1)

    assert "it does not build" in ran.err
    assert "not-run" not in ran.out
