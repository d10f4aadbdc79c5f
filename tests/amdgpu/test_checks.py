"""The static checks, on the shortest code that breaks each rule and the least that mends it."""

import subprocess
from pathlib import Path

import pytest

from syncer.amdgpu.assembly import read_assembly
from syncer.amdgpu.checks.hazards import hazards_of
from syncer.amdgpu.checks.run import check
from syncer.amdgpu.code_object import CodeObject
from syncer.amdgpu.targets import target_of
from syncer.config.values import SUPPORTED_GPUS
from tests.support.world import require

LOAD, OTHER = "global_load_dword v0, v[8:9], off", "global_load_dword v1, v[8:9], off"
LOAD_B32 = "global_load_b32 v0, v[8:9], off"
USE = "v_mov_b32 v5, v0"
MFMA = "v_mfma_f32_32x32x8_f16 a[0:15], v[0:1], v[2:3], a[0:15]"
OLD_MFMA = MFMA.replace("_f16", "f16")
OVERLAPPING = "v_mfma_f32_16x16x16_f16 a[32:35], v[0:1], v[2:3], a[4:7]"
WMMA = "v_wmma_f32_16x16x16_f16 v[0:7], v[8:15], v[16:23], v[0:7]"
DEALLOC = "s_sendmsg sendmsg(MSG_DEALLOC_VGPRS)"

# The GPU, the rule, the code before the gap, what is too little in it, what is enough, the rest.
ROWS = [
    (
        "gfx1200",
        "cmpx-to-permlane",
        "v_cmpx_eq_u32 0, v9",
        "v_nop",
        USE,
        "v_permlane16_b32 v1, v2, 0, 0",
    ),
    ("gfx942", "wait-before-read", LOAD, "s_waitcnt lgkmcnt(0)", "s_waitcnt vmcnt(0)", USE),
    (
        "gfx942",
        "wait-before-read",
        f"{LOAD}/{OTHER}",
        "s_waitcnt vmcnt(2)",
        "s_waitcnt vmcnt(1)",
        USE,
    ),
    ("gfx942", "wait-before-write", LOAD, "", "s_waitcnt vmcnt(0)", "v_mov_b32 v0, 0"),
    ("gfx942", "wait-before-write", LOAD, "", "s_waitcnt vmcnt(0)", "ds_read_b32 v0, v7"),
    ("gfx1201", "wait-before-write", LOAD_B32, "", "s_wait_loadcnt 0x0", LOAD_B32),
    # Scalar loads return in any order, and do not count as younger than a load from LDS.
    (
        *(
            "gfx942",
            "wait-before-read",
            "s_load_dword s4, s[0:1], 0x0/s_load_dword s5, s[0:1], 0x4",
        ),
        *("s_waitcnt lgkmcnt(1)", "s_waitcnt lgkmcnt(0)", "s_mov_b32 s6, s4"),
    ),
    (
        *("gfx942", "wait-before-read", "ds_read_b32 v0, v7/s_load_dword s5, s[0:1], 0x4"),
        *("s_waitcnt lgkmcnt(1)", "s_waitcnt lgkmcnt(0)", USE),
    ),
    (
        *("gfx942", "wait-before-read", f"{LOAD}/flat_load_dword v1, v[8:9]"),
        *("s_waitcnt vmcnt(1)", "s_waitcnt vmcnt(0)", USE),
    ),
    ("gfx942", "wait-before-return", LOAD, "", "s_waitcnt vmcnt(0)", "s_setpc_b64 s[30:31]"),
    # From gfx10 on, stores have a counter of their own.
    (
        *("gfx1030", "wait-before-read", f"{LOAD}/global_store_dword v[8:9], v3, off"),
        *("s_waitcnt vmcnt(1)", "s_waitcnt vmcnt(0)", USE),
    ),
    (
        *("gfx1201", "wait-before-read", f"ds_load_b32 v0, v7/{LOAD_B32.replace('v0', 'v1')}"),
        *("s_wait_loadcnt_dscnt 0x1", "s_wait_loadcnt_dscnt 0x100", USE),
    ),
    (
        *("gfx1100", "wait-for-d16", "global_load_d16_hi_b16 v0, v[8:9], off"),
        *("", "s_waitcnt vmcnt(0)", "v_mov_b16 v1.l, v0.l"),
    ),
    (
        *("gfx1100", "wait-before-dealloc", "scratch_store_b32 off, v0, off"),
        *("s_waitcnt vmcnt(0)", "s_waitcnt_vscnt null, 0x0", f"s_nop 0/{DEALLOC}"),
    ),
    ("gfx1100", "nop-before-dealloc", "global_store_b32 v[8:9], v0, off", "", "s_nop 0", DEALLOC),
    ("gfx942", "mfma-to-read", MFMA, "s_nop 9", "s_nop 10", "v_accvgpr_read_b32 v9, a3"),
    ("gfx950", "mfma-to-read", MFMA, "s_nop 10", "s_nop 11", "v_accvgpr_read_b32 v9, a3"),
    ("gfx950", "mfma-to-write", MFMA, "s_nop 10", "s_nop 11", "v_accvgpr_write_b32 a3, 0"),
    (
        "gfx90a",
        "mfma-to-read",
        OLD_MFMA,
        "s_nop 9/s_nop 7",
        "s_nop 9/s_nop 8",
        "ds_write_b32 v9, a3",
    ),
    (
        *("gfx908", "mfma-to-read", OLD_MFMA),
        *("s_nop 9/s_nop 6", "s_nop 9/s_nop 7", "v_accvgpr_read_b32 v9, a3"),
    ),
    ("gfx942", "mfma-to-src-c", MFMA, "s_nop 7", "s_nop 8", OVERLAPPING),
    (
        *("gfx942", "mfma-to-src-ab", MFMA, "s_nop 9", "s_nop 10"),
        "v_mfma_f32_16x16x16_f16 a[32:35], a[0:1], v[2:3], 0",
    ),
    (
        *("gfx942", "src-c-to-write", "v_mfma_f32_16x16x16_f16 v[4:7], v[0:1], v[2:3], v[8:11]"),
        *("s_nop 1", "s_nop 2", "v_mov_b32 v8, 0"),
    ),
    ("gfx942", "valu-to-mfma", "v_mov_b32 v0, 0", "s_nop 0", "s_nop 1", MFMA),
    ("gfx942", "valu-exec-to-mfma", "v_cmpx_eq_u32 vcc, 0, v9", "s_nop 2", "s_nop 3", MFMA),
    ("gfx908", "agpr-write-to-src-c", "v_accvgpr_write_b32 a3, 0", "", "s_nop 0", OLD_MFMA),
    (
        *("gfx908", "agpr-read-to-memory", "v_accvgpr_read_b32 v0, a0"),
        *("s_nop 0", "s_nop 1", "ds_write_b32 v9, v0"),
    ),
    ("gfx942", "dot-to-use", "v_dot4_i32_i8 v0, v1, v2, v0", "s_nop 1", "s_nop 2", USE),
    (
        *("gfx90a", "valu-sgpr-to-vmem", "v_readfirstlane_b32 s4, v9"),
        *("s_nop 3", "s_nop 4", "buffer_load_dword v0, v1, s[0:3], s4 offen"),
    ),
    (
        *("gfx942", "valu-sgpr-to-valu", "v_cmp_eq_u32 vcc, 0, v9"),
        *("s_nop 0", "s_nop 1", "v_cndmask_b32 v0, 0, v1, vcc"),
    ),
    (
        *("gfx90a", "m0-to-direct-load", "s_mov_b32 m0, 0"),
        *("", "s_nop 0", "buffer_load_dword v1, s[0:3], 0 offen lds"),
    ),
    (
        *("gfx942", "wide-store-data", "global_store_dwordx4 v[8:9], v[0:3], off"),
        *("s_nop 0", "s_nop 1", "v_mov_b32 v2, 0"),
    ),
    ("gfx942", "xnack-clause", LOAD, "", "s_nop 0", "global_load_dword v8, v[10:11], off"),
    ("gfx942", "trans-to-valu", "v_rcp_f32 v0, v1", "", "s_nop 0", USE),
    (
        "gfx1100",
        "trans-to-valu",
        "v_rcp_f32 v0, v1",
        "s_waitcnt_depctr 0xfffe",
        "s_waitcnt_depctr 0xfff",
        USE,
    ),
    (
        *("gfx942", "part-of-vgpr-to-valu", "v_or_b32_sdwa v0, v1, v2 dst_sel:WORD_1"),
        *("", "s_nop 0", USE),
    ),
    (
        *("gfx950", "valu-to-permlane", "v_mov_b32 v0, 0"),
        *("s_nop 0", "s_nop 1", "v_permlane32_swap_b32 v0, v1"),
    ),
    ("gfx942", "valu-to-readlane", "v_mov_b32 v0, 0", "", "s_nop 0", "v_readfirstlane_b32 s0, v0"),
    (
        *("gfx90a", "valu-to-dpp", "v_mov_b32 v0, 0"),
        *("s_nop 0", "s_nop 1", "v_mov_b32_dpp v1, v0 row_shl:1"),
    ),
    (
        *("gfx1100", "wmma-to-wmma", WMMA, "s_nop 7", "v_nop"),
        "v_wmma_f32_16x16x16_f16 v[24:31], v[0:7], v[16:23], v[24:31]",
    ),
]


def checked(gpu, *code):
    text = "\n".join([".text", ".type f,@function", "f:", *code, "s_endpgm"]).replace("/", "\n")
    return check(read_assembly(text)["f"], gpu)


def rules(gpu, *code):
    found = checked(gpu, *code)
    assert not found.unknown
    return [finding.rule for finding in found.findings]


@pytest.mark.parametrize(("gpu", "rule", "before", "too_little", "enough", "after"), ROWS)
def test_a_rule(gpu, rule, before, too_little, enough, after):
    assert rules(gpu, before, too_little, after) == [rule]
    assert rules(gpu, before, enough, after) == []


@pytest.mark.parametrize("gpu", dict.fromkeys(row[0] for row in ROWS))
def test_those_are_real_instructions(gpu):
    source = "\n".join(text for own, _, *texts in ROWS if own == gpu for text in texts)
    argv = [require("llvm-mc-22"), "-triple=amdgcn", f"-mcpu={gpu}"]

    ran = subprocess.run(argv, input=source.replace("/", "\n"), capture_output=True, text=True)

    assert ran.stderr == ""


@pytest.mark.parametrize("gpu", ["gfx1100", "gfx1101", "gfx1103", "gfx1150", "gfx1151"])
def test_siblings_have_their_own_hazards(gpu):
    found = rules(gpu, "v_mad_u64_u32 v[2:3], null, v3, v4, 0", "v_rcp_f32 v0, v1", USE)

    assert found == (["result-overlaps-source", "trans-to-valu"] if "110" in gpu else [])


def test_an_mfma_takes_over_the_part_of_a_result_that_it_overwrites():
    mfma = "v_mfma_f32_16x16x16_f16 {}, v[8:9], v[8:9], {}".format
    first, last = mfma("v[2:5]", "v[2:5]"), mfma("v[0:3]", "v[0:3]")

    assert rules("gfx942", first, mfma("v[0:3]", "v[2:5]"), last) == []
    assert rules("gfx942", first, last) == ["mfma-to-src-c"]


def test_a_finding_names_both_instructions_the_register_and_the_rule():
    [wait] = checked("gfx1201", LOAD_B32, "v_add_f32 v1, -|v0|, v1").findings
    [hazard] = checked("gfx942", MFMA, "s_nop 3", "v_accvgpr_read_b32 v9, a3").findings

    assert str(wait) == (
        f"`v_add_f32 v1, -|v0|, v1` (line 5 of the assembly) reads v0, which `{LOAD_B32}` (line 4 "
        "of the assembly) may still be loading: no wait for loadcnt covers it [wait-before-read]"
    )
    assert str(hazard) == (
        f"`v_accvgpr_read_b32 v9, a3` (line 6 of the assembly) comes 4 wait states after `{MFMA}` "
        "(line 4 of the assembly), and a3 needs 11 [mfma-to-read]"
    )


@pytest.mark.parametrize(
    "code",
    [
        f"{LOAD}/s_cbranch_scc0 .L1/s_waitcnt vmcnt(0)/.L1:/{USE}",
        f".L1:/{USE}/{LOAD}/s_cbranch_scc0 .L1/s_waitcnt vmcnt(0)",
        f"{LOAD}/s_cbranch_execz .L1/{OTHER}/.L1:/s_waitcnt vmcnt(1)/{USE}",
        f"{LOAD}/s_getpc_b64 s[0:1]/.Lpost_getpc0:/s_add_u32 s0, s0, (.LBB0_1-.Lpost_getpc0)"
        f"&4294967295/s_setpc_b64 s[0:1]/s_waitcnt vmcnt(0)/.LBB0_1:/{USE}",
    ],
    ids=["past the wait", "round a loop", "past the younger load", "by a far branch"],
)
def test_every_path_is_followed(code):
    assert rules("gfx942", code) == ["wait-before-read"]


def test_a_hazard_takes_the_shortest_path():
    code = f"{MFMA}/s_cbranch_scc0 .L1/s_nop 15/.L1:/v_accvgpr_read_b32 v9, a3"

    assert rules("gfx942", code) == ["mfma-to-read"]


@pytest.mark.parametrize(
    ("gpu", "code"),
    [
        ("gfx942", f"{LOAD}/s_nop 0/{LOAD}"),
        ("gfx942", f"{LOAD}/global_store_dword v[8:9], v3, off/s_waitcnt vmcnt(1)/{USE}"),
        ("gfx942", f"{LOAD}/s_branch .L1/{USE}/.L1:"),
        ("gfx942", f"{MFMA}/{MFMA}"),
        ("gfx942", "buffer_load_dword v0, s[0:3], 0 offen lds/v_mov_b32 v0, 0"),
        ("gfx942", f"{LOAD}/;;#ASMSTART/s_waitcnt vmcnt(0)/s_barrier/;;#ASMEND/{USE}"),
        ("gfx1201", "global_load_d16_b16 v0, v[8:9], off/global_load_d16_hi_b16 v0, v[8:9], off"),
    ],
)
def test_what_needs_no_wait(gpu, code):
    assert rules(gpu, code) == []


@pytest.mark.parametrize(("xnack", "found"), [("-xnack", 0), ("+xnack", 1)])
def test_a_clause_may_overwrite_its_address_without_xnack(xnack, found):
    text = f".type f,@function\nf:\n{LOAD}\nglobal_load_dword v8, v[10:11], off\n"
    target = ["-triple=amdgcn-amd-amdhsa", "-mcpu=gfx942", f"-mattr={xnack}", "-filetype=obj"]
    code = subprocess.check_output([require("llvm-mc-22"), *target], input=text.encode())

    assert len(check(read_assembly(text, CodeObject(code))["f"], "gfx942").findings) == found


@pytest.mark.parametrize(
    ("gpu", "between", "words"),
    [
        ("gfx906", "", "gfx906"),
        ("gfx942", "s_swappc_b64 s[30:31], s[4:5]", "the instruction s_swappc_b64"),
        ("gfx942", "image_load v1, v2, s[0:7] dmask:0x1", "the instruction image_load"),
        (
            "gfx942",
            "v_mfma_f64_4x4x4_4b_f64 a[0:1], v[2:3], v[2:3], 0",
            "the instruction v_mfma_f64",
        ),
        ("gfx942", "s_wait_newcnt 0x0", "the wait s_wait_newcnt"),
        ("gfx942", ".long 0xbf8c0f70", "the instruction .long"),
        ("gfx942", "s_branch elsewhere", "a branch to elsewhere"),
        ("gfx942", f";;#ASMSTART/{USE}/;;#ASMEND", "inline assembly"),
    ],
)
def test_what_is_not_known_is_neither_a_finding_nor_clean(gpu, between, words):
    found = checked(gpu, LOAD, between, USE)

    assert found.findings == []
    assert [unknown[: len(words)] for unknown in found.unknown] == [words]


def test_the_manual_lists_every_hazard():
    manual = (Path(__file__).parents[2] / "docs/waits-and-hazards.md").read_text()
    targets = list(map(target_of, SUPPORTED_GPUS))
    hazards = [h for t in targets for h in hazards_of(t, may_replay=True)]

    assert [hazard.rule for hazard in hazards if f"`{hazard.rule}`" not in manual] == []


def test_a_quoted_name_may_hold_a_semicolon():
    functions = read_assembly('.type "a;b",@function ; it\n"a;b": ; @"a;b"\ns_endpgm\n')

    assert [line.text for line in functions['"a;b"'].lines] == ["s_endpgm"]
