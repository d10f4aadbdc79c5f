"""The seeded sweep, and kernels that fail on the base already."""

import shlex
from itertools import cycle, islice

import pytest

from syncer.conv.cases.line import parse_line
from syncer.conv.random_cases import random_cases
from tests.support.kernels import editing_llc, shorten_builtin
from tests.support.validation import only, toml, tools

SWEEP = "[validator.sweep]\nseconds = 0.01\njobs = 1\n"


def first_cases(seed, gpu, number=200):
    return list(islice(random_cases(seed, gpu), number))


def test_a_seed_gives_the_same_cases_and_each_reads_back_from_its_line():
    cases = first_cases(1, "gfx950")

    assert cases == first_cases(1, "gfx950") != first_cases(2, "gfx950")
    assert [parse_line(str(case)) for case in cases] == [[case] for case in cases]
    assert len({(case.options.tiles, case.options.vgprs) for case in cases}) > 50


def test_a_sweep_reports_its_count_and_a_line_for_each_failure(world, monkeypatch):
    monkeypatch.setattr("syncer.validate.validators.conv.sweep._BATCH", 2)
    world.configure(SWEEP)
    kind = first_cases(30, "gfx1030", 2)
    assert [str(case.forms[0]) for case in kind] == ["direct", "tiled"]
    toolchain = editing_llc(world, "/s_barrier/d")
    (world.fork.path / toolchain / "opt").symlink_to(tools(22) / "opt")

    ran = world.json(
        "validate", "--toolchain", toolchain, "--arch", "gfx1030", "--seed", "30", status=1
    )

    assert only(ran, "passed")["case"] == "random kernels for 0.01 s, seed 30"
    assert only(ran, "passed")["detail"].startswith("2 kernels: 1 ")
    failed = only(ran, "failed")
    assert (failed["case"], failed["rules"]) == (str(kind[1]), ["lds-race"])
    again = world.json(*shlex.split(failed["reproduce"])[1:], status=1)
    assert only(again)["detail"] == failed["detail"]


def test_a_seed_needs_a_sweep(world):
    assert "--validator sweep" in world.json("validate", "--seed", "3", status=2).message


@pytest.mark.exhaustive
def test_a_finding_is_inherited_by_its_rule(world, monkeypatch):
    shorten_builtin(
        monkeypatch,
        "conv -F 1 --layout NCHW -n 1 -c 5 -H 3 -W 3 -k 4 -y 1 -x 1 --form direct,matrix",
    )
    build = toml([["cp", "tool/llc", "{build}/llc"]])
    world.configure(f'[validate]\ngpus = ["gfx942"]\n[build]\ncommands = {build}\n')

    def commit(edit):
        editing_llc(world, f"/v_mfma/,$ {{ {edit} }}", "tool")
        world.fork.commit(edit)

    commit("s/s_nop [0-9]+/s_nop 0/;")
    world.fork.git("checkout", "-qb", "fix")
    commit("s/s_nop [0-9]+/s_nop 1\\n/;")
    moved = only(world.json("validate"), "failed")
    commit("s/s_nop [0-9]+/s_nop 1/; /global_store/d;")
    worse = only(world.json("validate", status=1), "failed")

    assert (moved["rules"], moved["inherited"]) == (["mfma-to-read"], True)
    assert (worse["rules"], worse["inherited"]) == (["mfma-to-read", "wrong-output"], False)


def test_a_failure_that_the_other_side_did_not_get_to_is_tried_there(world, monkeypatch):
    sides = iter((1, 2))
    small = "conv -F 1 --layout NCHW -n {} -c 5 -H 3 -W 3 -k 4 -y 1 -x 1 --form direct"
    monkeypatch.setattr(
        "syncer.validate.validators.conv.sweep.random_cases",
        lambda *_: cycle(parse_line(small.format(next(sides)))),
    )
    monkeypatch.setattr("syncer.validate.validators.conv.sweep._BATCH", 1)
    world.configure(SWEEP)
    old, new = (editing_llc(world, "/global_store/d", f"build/{name}") for name in "ab")

    ran = world.json("validate", "--toolchain", new, "--against", old, "--arch", "gfx942", status=1)

    changes = [c["change"] for c in ran.json["against"]["changes"] if "--form" in c["case"]]
    assert changes == ["unchanged", "unchanged"]


@pytest.mark.exhaustive
def test_a_bug_of_the_base_does_not_spoil_a_bisection(world, monkeypatch):
    line = "conv -F 1 --layout NCHW -n 1 -c 5 -H 3 -W 3 -k 4 -y 1 -x 1 --form direct,matrix"
    shorten_builtin(monkeypatch, line)
    build = toml([["cp", "tool/llc", "{build}/llc"]])
    world.configure(f'[validate]\ngpus = ["gfx942"]\n[build]\ncommands = {build}\n')
    editing_llc(world, "/v_mfma/d", "tool")
    world.fork.commit("An old bug")
    world.fork.git("checkout", "-qb", "fix")
    editing_llc(world, "/v_mfma/d; s/v_fmac_f32/v_mul_f32/", "tool")
    culprit = world.fork.commit("A new bug")

    findings = world.json("bisect").json["findings"]

    assert [finding["culprit"] for finding in findings] == [None, culprit]
