"""The built-in suite from the command line: its levels, its cases and its reports."""

import os
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from syncer.config.values import SUPPORTED_GPUS
from syncer.conv import forms
from syncer.conv.cases.files import read_cases
from syncer.conv.ir import Dialect
from syncer.files import digest
from syncer.validate.validators.conv import base
from tests.support.kernels import assembly_of, editing_llc, kernel_of, without_disassemblers
from tests.support.repos import Script
from tests.support.review import checking
from tests.support.validation import ONE_KERNEL, TINY, only, outcomes, toml, tools
from tests.support.world import SYNCER, syncer

SMALL = "--layout NCHW -n 1 -c 5 -H 3 -W 3 -k 4 -y 1 -x 1"
SPILL = "conv -F 1 --layout NCHW -n 2 -c 6 -H 5 -W 5 -k 50 -y 1 -x 1 --form spill"
WRONG = "s/v_fmac_f32/v_mul_f32/"
UNKNOWN = "s/v_fmac_f32_e32(.*)/v_cubeid_f32\\1, 0/"


@pytest.fixture
def validate(world):
    world.configure(ONE_KERNEL)

    def run(*options, toolchain=None, arch="gfx942", status=0):
        chosen = ("--toolchain", toolchain or tools(22), "--arch", arch)
        return world.json("validate", *chosen, *options, status=status)

    return run


@pytest.mark.exhaustive
@pytest.mark.parametrize("version", [22, "llvmlite"])
def test_the_whole_default_list(world, version):
    toolchain = version if version == "llvmlite" else tools(version)

    results = world.json("validate", "--toolchain", toolchain).json["results"]

    assert len(results) >= 200
    assert {(r["status"], r["level"]) for r in results} == {("passed", "emulated")}
    spilling = [result for result in results if result["case"].endswith("spill")]
    assert set(Counter(result["arch"] for result in spilling).values()) == {3}
    for result in spilling:
        assert result["resources"]["vgpr_spills"] > 0 < result["resources"]["scratch_bytes"]
        assert (result["resources"]["agprs"] > 0) == result["arch"].startswith("gfx9")


@pytest.mark.exhaustive
def test_the_default_list_finds_only_the_partial_spill_in_llvm_19(world):
    results = world.json("validate", "--toolchain", tools(19), status=1).json["results"]

    [failed] = [result for result in results if result["status"] == "failed"]
    assert (failed["arch"], failed["rules"]) == ("gfx942", ["wrong-output"])
    assert failed["case"].endswith("--form spill --tiles 3x4 --vgprs 40")
    assert {(r["level"], r["detail"], r["arch"] == "gfx950") for r in results if r != failed} == {
        ("emulated", "", False),
        (None, "this LLVM does not know gfx950", True),
    }


def test_a_wrong_answer_fails_and_can_be_reproduced(validate, world):
    result = only(validate(toolchain=editing_llc(world, WRONG), status=1))
    again = world.json(*shlex.split(result["reproduce"])[1:], status=1)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    assembly = subprocess.check_output(result["command"], shell=True, env={"PATH": path}, text=True)

    assert result["detail"].startswith(
        "in the emulator, 240 of the output's 240 elements are wrong"
    )
    assert (result["level"], result["failed_at"]) == (None, "emulated")
    assert "--case" in result["reproduce"]
    assert only(again)["detail"] == result["detail"]
    assert "v_fmac_f32" in assembly


def test_a_matrix_kernel_must_hold_its_instruction(validate, world):
    toolchain = editing_llc(world, "/v_mfma/d")

    ran = validate("--case", f"conv -F 1 {SMALL} --form matrix", toolchain=toolchain, status=1)

    assert only(ran)["detail"].startswith("the code has no instruction v_mfma_f32_16x16x4,")


def test_every_report_keeps_the_levels_apart(validate, world, tmp_path):
    files = {option: tmp_path / option for option in ("markdown", "junit", "report")}
    options = [f"--{option}={file}" for option, file in files.items()]
    options += ["--cases", TINY, "--case", f"convint8 {SMALL} --form direct"]
    toolchain = editing_llc(world, UNKNOWN)

    ran = validate(*options, toolchain=toolchain)
    shown = syncer("report", files["report"], "--arch", "gfx942").out

    assert outcomes(ran) == [("passed", "compiled"), ("passed", "emulated")]
    for text in (shown, files["markdown"].read_text().replace("\\", "")):
        assert "1 emulated, 1 only compiled" in text
        assert "1 case of conv stayed at level compiled on gfx942" in text
        assert "the emulator does not know the instruction v_cubeid_f32" in text
    assert "nothing was executed" not in shown
    assert 'name="held_back" value="the emulator does not' in files["junit"].read_text()
    floor = validate("--require", "emulated", toolchain=toolchain, status=1)
    assert floor.json["verdict"] == "incomplete"


def test_a_pass_that_was_not_executed_is_no_fix(validate, world):
    broken = editing_llc(world, WRONG, "build/a")

    def change(toolchain):
        ran = validate("--against", broken, toolchain=toolchain)
        return ran.json["against"]["changes"][0]["change"]

    assert change(tools(22)) == "fixed"
    assert change(editing_llc(world, UNKNOWN, "build/b")) == "unknown"


def test_a_case_that_is_no_longer_executed_is_not_called_unchanged(validate, world):
    ran = validate("--against", tools(22), toolchain=editing_llc(world, UNKNOWN))

    assert ran.json["against"]["changes"][0]["change"] == "unknown"


@pytest.mark.parametrize(
    ("gpu", "edit", "rule", "words"),
    [
        ("gfx942", "s/s_endpgm/.long 0xffffffff\\n s_endpgm/", "unreadable-encoding", "LLVM 22"),
        # v_dual_mov_b32 v0, v0 :: v_dual_mov_b32 v1, v4, whose sources are both in bank 0.
        (
            "gfx1100",
            "s/s_endpgm/.long 0xca100100, 0x00000104\\n s_endpgm/",
            "refused-instruction",
            "different VGPR banks",
        ),
        ("gfx942", "s/(next_free_sgpr) .*/\\1 2/", "descriptor", "does not allot"),
        ("gfx942", "s/(.offset: +)8$/\\132/", "descriptor", "too little room"),
        ("gfx942", "s/(.group_segment_fixed_size:) 0/\\1 8/", "descriptor", "metadata has"),
    ],
)
def test_the_objects_own_bytes_are_checked(validate, world, gpu, edit, rule, words):
    result = only(validate(toolchain=editing_llc(world, edit), arch=gpu, status=1), "failed")

    assert (result["rules"], result["counts"]) == ([rule], {rule: 1})
    assert words in result["detail"]


def test_the_toolchains_own_disassembler_is_the_last_resort(validate, world, monkeypatch):
    own = world.fork.path / editing_llc(world, "s/^$//")
    for name in ("llvm-objdump", "llvm-mc"):
        world.fork.write({f"build/{name}": Script(f'#!/bin/sh\nexec {tools(22)}/{name} "$@"\n')})
    monkeypatch.setenv("PATH", f"{own}:{os.environ['PATH']}")

    independent = only(validate(toolchain="build"))["decoder"]
    without_disassemblers(monkeypatch)
    last_resort = only(validate("--fresh", toolchain="build"))["decoder"]

    assert str(own) not in independent
    assert last_resort.startswith(str(own))
    assert last_resort.endswith("the toolchain's own)")


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize("toolchain", [22, "llvmlite"])
def test_without_a_disassembler_the_report_says_so(world, monkeypatch, toolchain):
    world.configure(ONE_KERNEL)
    without_disassemblers(monkeypatch)
    toolchain = toolchain if toolchain == "llvmlite" else editing_llc(world, "s/^$//")

    shown = world.syncer("validate", "--toolchain", toolchain, "--arch", "gfx942").out

    assert "Passed on 1 GPU at level emulated" in shown
    assert "Encodings were not checked on gfx942" in shown


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ("s/s_endpgm/s_nop 0\\n s_endpgm/", "object does not hold the code"),
        ("s/(.offset: +)8$/\\132/", "object does not hold the code"),
        ("s/gfx942/gfx950/", "does not assemble"),
    ],
)
def test_assembly_that_stands_in_must_be_the_objects(validate, world, monkeypatch, edit, words):
    without_disassemblers(monkeypatch)
    toolchain = editing_llc(world, edit, spares_the_object=True)

    assert words in only(validate(toolchain=toolchain, status=1), "failed")["detail"]


def test_a_known_failure_on_the_gpu_says_nothing_of_lower_levels(validate, world):
    world.configure(
        f'{ONE_KERNEL}[[known_failure]]\ncase = "*"\nreason = "a hang"\nlevel = "gpu"\n'
    )

    assert only(validate())["known"] is None
    assert only(validate(toolchain=editing_llc(world, WRONG), status=1), "failed")["known"] is None


def test_a_kernel_asks_hip_for_nothing_but_its_buffers():
    assert "hidden_" not in assembly_of(kernel_of(f"conv -F 1 {SMALL} --form direct", "gfx942"))


def building(world, extra=""):
    """The fork's "build" copies the compiler that its tree holds."""
    build = toml([["cp", "tool/llc", "{build}/llc"]])
    world.configure(
        f'[validate]\ngpus = ["gfx942"]\n[build]\ncommands = {build}\n{ONE_KERNEL}{extra}'
    )

    def commit(edit):
        editing_llc(world, edit, "tool")
        return world.fork.commit(edit)

    return commit


@pytest.mark.exhaustive
def test_bisect_takes_no_commit_for_good_that_was_only_compiled(world):
    commit = building(world)
    good, unclear, bad = commit("s/^$//"), commit(UNKNOWN), commit(WRONG)

    [finding] = world.json("bisect", "--good", good, status=1).json["findings"]

    assert [suspect["commit"] for suspect in finding["suspects"]] == [unclear, bad]


@pytest.mark.exhaustive
def test_a_pull_request_keeps_the_levels_apart_also_on_another_machine(world, hub):
    commit = building(world, checking("echo fine"))
    world.fork.git("checkout", "-qb", "fix")
    commit("s/^$//")
    world.json("validate")
    world.json("propose")
    shutil.rmtree(world.fork.path / ".git/syncer/results")

    body = world.json("propose").json["body"]

    assert "| gfx942 | 1/1 | 1/1 | passed: 1 at emulated, 1 at compiled | emulated |" in body
    assert "1/1, 1 at emulated, 1 at compiled" in hub.latest("syncer/gfx942").description


def test_against_shows_how_registers_and_spills_changed(validate, world, tmp_path):
    options = ("--case", SPILL, "--arch", "gfx90a", "--markdown", tmp_path / "report.md")
    old, new = (
        only(validate(*options, toolchain=tools(version), arch="gfx90a"))["resources"]
        for version in (19, 22)
    )
    options += ("--toolchain", tools(22), "--against", tools(19))

    [change] = world.json("validate", *options).json["against"]["changes"]
    shown = world.syncer("validate", *options).out

    assert new["agprs"] > 0 < new["vgpr_spills"]
    assert new["scratch_bytes"] > 0
    assert change["resources"] == {
        name: {"before": old[name], "after": new[name]} for name in old if old[name] != new[name]
    }
    for text in (shown, (tmp_path / "report.md").read_text()):
        assert "changed in 1 of 1 kernel." in text
        assert f"code bytes {old['code_bytes']} to {new['code_bytes']}" in text


@pytest.mark.exhaustive
def test_a_line_stands_for_each_form_that_the_gpu_has(validate):
    results = validate("--case", f"conv -F 1 {SMALL}", arch="gfx908,gfx1100").json["results"]

    assert [(result["arch"], result["case"].split()[-1]) for result in results] == [
        *(("gfx908", form) for form in ("direct", "matrix", "spill", "tiled")),
        *(("gfx1100", form) for form in ("direct", "spill", "tiled")),
    ]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"convfp8 -F 1 {SMALL} --form direct", "not fp8"),
        (f"convint8 -F 2 {SMALL} --form direct", "forward only"),
        (f"conv -F 1 {SMALL} --form matrix", "gfx1030 has no matrix instruction"),
        (f"conv -F 1 {SMALL} --form direct --relu on", "do not know --relu=on"),
        (f"conv -F 1 {SMALL} --form tiled --tile-size 32", "no 32x32 matrix instruction"),
        (f"conv -F 1 {SMALL} --form tiled --tiles 8x8 --stages 8", "bytes of LDS"),
        (f"conv -F 1 {SMALL.replace('-n 1', '-n 99999999')} --form direct", "up to 1 GiB"),
    ],
)
def test_a_case_without_a_kernel_is_not_applicable(validate, line, words):
    result = only(validate("--case", line, arch="gfx1030", status=1), "not-applicable")

    assert words in result["detail"]


def test_a_large_case_is_compiled_and_the_limit_is_named(validate):
    line = "convfp16 -F 1 --layout NHWC -n 256 -c 256 -H 56 -W 56 -k 256 -y 3 -x 3 --form matrix"

    result = only(validate("--case", line))

    assert result["level"] == "compiled"
    reason, _, smaller = result["held_back"].partition(". A smaller case of the same kind is ")
    assert reason == "past the emulator's limit of 67,108,864 loads in all"
    assert only(validate(*shlex.split(smaller)))["level"] == "emulated"


def test_a_gpu_that_the_emulator_lacks_is_compiled(validate):
    result = only(validate(arch="gfx906"))

    assert (result["level"], result["held_back"]) == (
        "compiled",
        "the emulator does not know gfx906",
    )


def test_a_sweeps_line_runs_on_its_own_gpu(validate):
    line = (
        "--operation conv_bwd_data -t f16 --arch gfx950 --fil_layout kcyx --in_layout nchw "
        "--out_layout nkhw --batchsize 2 --in_channels 4 --in_h 4 --in_w 4 --out_channels 4 "
        "--fil_h 2 --fil_w 2 --padding_h_l 1 --perf_config v3:64,64 --form direct"
    )

    result = only(validate("--case", line, arch="gfx942,gfx950", status=1))

    assert (result["arch"], result["level"]) == ("gfx950", "emulated")


@pytest.mark.parametrize("form", ["", "--form direct,spill"])
def test_a_known_failure_covers_its_forms(validate, world, form):
    entry = f'[[known_failure]]\ncase = "conv -F 1 {SMALL} {form}"\nreason = "old"\n'
    world.configure(entry)
    case = ("--case", f"conv -F 1 {SMALL} --form direct")

    assert only(validate(*case, toolchain=editing_llc(world, WRONG), status=1))["known"] == "old"


def test_results_are_not_reused_once_the_suites_version_changes(validate, monkeypatch):
    reused = [only(validate())["reused"], only(validate())["reused"]]
    monkeypatch.setattr(base, "VERSION", base.VERSION + 1)

    assert [*reused, only(validate())["reused"]] == [False, True, False]


def test_the_suites_version_is_raised_when_its_kernels_change():
    kernels = (
        forms.kernel_of(variant, gpu)
        for case in read_cases(["builtin"], Path())
        for gpu in SUPPORTED_GPUS
        for variant in forms.variants(case, gpu)
        if not forms.objection(variant, gpu)
    )

    assert (base.VERSION, digest([kernel.source(Dialect()) for kernel in kernels])) == (
        4,
        "81abbaae64c86962e1ecb7cb80db6688",
    )


@pytest.mark.exhaustive
def test_numpy_is_loaded_only_to_execute(validate, world):
    validate()
    argv = [SYNCER[0], "-X", "importtime", *SYNCER[1:], "validate", "--toolchain", tools(22)]

    ran = subprocess.run([*argv, "--arch", "gfx942"], cwd=world.fork.path, capture_output=True)

    assert (ran.returncode, b"conv.validator" in ran.stderr) == (0, True)
    assert b"numpy" not in ran.stderr


def test_the_kernel_command_wants_one_kernel():
    def refusal(line):
        return syncer("kernel", "--arch", "gfx1030", "--case", line, "--json", status=2).message

    assert "stands for 9 kernels" in refusal(f"conv {SMALL}")
    assert "no matrix instruction" in refusal(f"conv -F 1 {SMALL} --form matrix")
    assert "not one of the forms direct, matrix, spill" in refusal(f"conv {SMALL} --form mfma")


def test_an_llvm_that_is_too_old_to_read_the_kernels_is_not_blamed(validate, world):
    script = (
        '#!/bin/sh\necho "LLVM version 14.0.6"; echo "conv.ll:7:33: error: expected type"; exit 1'
    )
    world.fork.write({"build/llc": Script(script)})

    assert "need LLVM 19" in only(validate(toolchain="build", status=1), "error")["detail"]


def test_the_configs_case_takers_all_get_the_cases(rocmlir, world):
    (rocmlir.path / "bin/llc").symlink_to(tools(22) / "llc")
    world.configure('[validate]\nvalidators = ["conv", "rocmlir"]\n')
    options = ("--toolchain", rocmlir.path, "--case", f"conv -F 1 {SMALL} --form direct")

    ran = world.json("validate", *options, "--arch", "gfx950")

    assert [(r["validator"], r["level"], "--form" in r["case"]) for r in ran.json["results"]] == [
        ("conv", "emulated", True),
        ("rocmlir", "compiled", False),
    ]
