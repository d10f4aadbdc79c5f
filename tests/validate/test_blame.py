"""What fails without a branch's commits too is not the branch's fault."""

import pytest

from tests.support.kernels import shorten_builtin
from tests.support.repos import Script
from tests.support.review import builds, checking, configure, edit, land_three, tracking
from tests.support.schedule import ONE, assert_writes_nothing, run
from tests.support.validation import INSTALL, TINY, only, toml, tools
from tests.support.world import A

FINE = checking("echo fine")


def building(script):
    return f"[build]\ncommands = {toml([['sh', '-c', script]])}\n"


def test_a_build_is_the_branchs_failure_only_while_the_target_builds(world, monkeypatch):
    world.land(1, edit(A, l5="BROKEN"))
    configure(world, validating=building('[ -z "$NO_ROCM" ] && ! grep -r BROKEN external') + FINE)
    world.pick(1)
    world.json("validate", "develop")
    assert only(world.json("validate", "fix", status=1), "failed")["validator"] == "build"

    monkeypatch.setenv("NO_ROCM", "1")
    ran = world.json("validate", "fix", status=1)

    assert ran.json["verdict"] == "incomplete"
    assert "develop does not build here either" in only(ran, "error")["detail"]
    assert world.json("validate", "develop", "--fresh", status=1).json["verdict"] == "failed"


@pytest.mark.exhaustive
def test_a_run_that_cannot_build_pushes_nothing_says_so_once_and_tries_again(
    world, hub, monkeypatch
):
    land_three(world)
    build = building('echo >> {fork}/../builds; [ -z "$NO_ROCM" ]')
    configure(world, "[schedule]\nmax_open = 2\n" + tracking(1, 2, 3), validating=build + FINE)
    monkeypatch.setenv("NO_ROCM", "1")

    ran = run(world, status=1)

    assert list(ran.states.values()) == ["error", "error", "queued"]
    assert (hub.repo.git("branch", "--list", "syncer/*"), hub.statuses) == ("", [])
    [issue] = hub.tracker.issues
    assert "does not build here either" in ran.json["target"]["detail"]
    hub.writes.clear()
    assert world.syncer("run", status=1).out.count("does not build here either") == 1
    assert hub.writes == []

    monkeypatch.delenv("NO_ROCM")
    assert list(run(world).states.values()) == ["open", "open", "queued"]
    assert issue.state == "closed"


@pytest.fixture
def crashing(world, monkeypatch):
    """A fork whose llc crashes, with the tree's `message`, on the built-in list's i8 kernels."""
    shape = "-F 1 --layout NHWC -n 1 -c 4 -H 3 -W 3 -k 4 -y 1 -x 1 --form direct"
    shorten_builtin(monkeypatch, f"conv {shape}", f"convint8 {shape}")
    llc = (
        '#!/bin/sh\nfor word; do case $word in *.ll) grep -qs "load i8" "$word" && '
        '{ echo "LLVM ERROR: $(cat "${0%/*}/../message")"; exit 1; };; esac; done\n'
        f'exec {tools(22)}/llc "$@"\n'
    )
    world.fork.commit("A compiler", {"llc": Script(llc), "message": "old"})
    world.land(1, edit(A, l5="theirs"))
    build = building("echo >> {fork}/../builds; cp llc build")
    configure(world, gpus=["gfx1030"], validating=build)
    world.pick(1)
    return world


def failures(ran):
    return [r["inherited"] for r in ran.json["results"] if r["status"] == "failed"]


def test_a_built_in_case_is_inherited_from_stored_results_and_is_no_pass(crashing, tmp_path):
    assert failures(crashing.json("validate", "develop", status=1)) == [False]

    ran = crashing.json("validate", "fix", "--junit", tmp_path / "junit.xml")

    assert (failures(ran), builds(crashing)) == ([True], 2)
    assert "1 inherited" in crashing.syncer("validate", "fix").out
    assert "inherited failure" in (tmp_path / "junit.xml").read_text()
    case = only(ran, "failed")["case"]
    assert failures(crashing.json("validate", "fix", "--case", case, status=1)) == [False]
    (tmp_path / "ours.txt").write_text(case)
    with (crashing.fork.path / "syncer.toml").open("a") as config:
        config.write(
            f"[validator.conv]\ncases = {toml(['builtin', TINY, tmp_path / 'ours.txt'])}\n"
        )
    assert failures(crashing.json("validate", "fix", status=1)) == [False]


def test_a_case_that_fails_in_another_way_is_the_branchs(crashing):
    crashing.fork.git("switch", "-q", "fix")
    crashing.fork.commit("Crash otherwise", {"message": "new"})

    assert failures(crashing.json("validate", "fix", status=1)) == [False]


def own_build(need):
    return (
        f"[validator.rocmlir]\ncases = {toml([TINY])}\n[validator.rocmlir.build]\n"
        f'needs = [["sh", "-c", "{need}"]]\ncommands = {toml([[INSTALL, "{build}"]])}\n'
    )


@pytest.mark.exhaustive
def test_rocmlirs_tools_are_built_only_where_they_can_be(world, hub, monkeypatch):
    land_three(world)
    validating = building("true") + FINE + own_build("test $ROCM")
    configure(world, tracking(1), validating=validating)

    [branch] = run(world).json["branches"]

    assert (branch["verdict"], "rocmlir is left for" in branch["detail"]) == ("pending", True)
    assert {status.state for status in hub.statuses} == {"pending"}
    assert "rocmlir is left for" in world.json("land", branch["pr"], status=1).message
    assert "could not be built there: `rocmlir`" in hub.tracker.pulls[0].body
    assert_writes_nothing(world, hub)
    assert world.json("validate", ONE, status=1).json["verdict"] == "pending"
    world.json("validate", ONE, "--validator", "check,rocmlir", status=1)
    assert "rocmlir cannot run here" in world.syncer("doctor").out

    monkeypatch.setenv("ROCM", "1")
    assert run(world).json["branches"][0]["verdict"] == "passed"
    results = world.json("validate", ONE).json["results"]
    assert [r["status"] for r in results if r["validator"] == "rocmlir"] == ["passed"] * 2
    assert "could not be built" not in world.json("propose", ONE).json["body"]


@pytest.fixture
def spoiling(world, monkeypatch):
    """A fork whose llc passes its input through the tree's sed script."""
    shorten_builtin(
        monkeypatch, "conv -F 1 --layout NCHW -n 2 -c 3 -H 4 -W 5 -k 6 -y 1 -x 1 --form direct"
    )
    llc = (
        "#!/bin/sh\nfor word; do case $word in *.ll)"
        ' sed -i -f "${0%/*}/../script" "$word";; esac; done\n'
        f'exec {tools(22)}/llc "$@"\n'
    )
    world.fork.commit("A compiler", {"llc": Script(llc), "script": ""})
    configure(world, gpus=["gfx942"], validating=building("cp llc build"))
    return world


def storing(world, branch, value):
    """A branch of `develop` whose kernels store another value than their sum."""
    world.fork.git(
        "switch", "-q", *([branch] if branch == "develop" else ["-c", branch, "develop"])
    )
    world.fork.commit(
        "Store otherwise", {"script": f"s/%value = bitcast float %sum to float/{value}/\n"}
    )
    return branch


ONE_WRONG = r"%first = icmp eq i32 %offset, 0\n %value = select i1 %first, float 777.0, float %sum"


def test_more_wrong_outputs_than_on_the_target_are_not_inherited(spoiling):
    storing(spoiling, "develop", ONE_WRONG)
    alike = storing(spoiling, "alike", ONE_WRONG.replace("777", "778"))
    worse = storing(spoiling, "worse", "%value = bitcast float 777.0 to float")

    assert failures(spoiling.json("validate", alike, status=None)) == [True]
    assert failures(spoiling.json("validate", worse, status=1)) == [False]


def test_a_kernel_that_is_checked_less_than_on_the_target_is_no_pass(spoiling, hub):
    branch = storing(spoiling, "fix", "%value = call float @llvm.amdgcn.cos.f32(float %sum)")

    ran = spoiling.json("validate", branch, status=1)

    assert (ran.json["verdict"], only(ran)["fell_from"]) == ("incomplete", "emulated")
    assert "checked less than on the target" in ran.message
    spoiling.json("validate", branch, "--require", "compiled")
    proposal = spoiling.json("propose", branch).json
    assert "1 of 1 kernel changed" in proposal["body"]
    spoiling.json("land", proposal["pr"], status=1)
    spoiling.json("land", proposal["pr"], "--require", "compiled")


def test_a_kernel_says_whether_its_code_is_the_targets(spoiling):
    spoiling.land(1, edit(A, l5="theirs"))
    spoiling.pick(1)
    assert only(spoiling.json("validate", "fix"))["changed"] is None

    spoiling.json("validate", "develop")

    assert only(spoiling.json("validate", "fix"))["changed"] is False
    assert "0 of 1 kernel changed" in spoiling.syncer("validate", "fix").out
