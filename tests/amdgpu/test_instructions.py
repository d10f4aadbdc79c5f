"""Single instructions at their edges, with answers worked out from AMD's ISA documents."""

import re
import subprocess

import numpy as np
import pytest

from syncer.amdgpu.assembly import SCC, Register, parse_register
from syncer.amdgpu.code_object import FloatMode
from syncer.amdgpu.emulator.instructions.table import decode, without_index_mode
from syncer.amdgpu.emulator.memory import Memory
from syncer.amdgpu.emulator.waves import Allotment, Waves
from syncer.amdgpu.targets import target_of
from tests.support.world import require

# An instruction | registers before | registers after. Values are in hex, and the same in all lanes.
ROWS = {
    "gfx950": """
s_add_u32 s0, s1, s2 | s1=ffffffff s2=2 | s0=1 scc=1
s_addc_u32 s0, s1, s2 | s1=1 s2=2 scc=1 | s0=4 scc=0
s_subb_u32 s0, s1, s2 | s1=2 s2=2 scc=1 | s0=ffffffff scc=1
s_add_i32 s0, s1, 1 | s1=7fffffff | s0=80000000 scc=1
s_sub_i32 s0, s1, 1 | s1=0 | s0=ffffffff scc=0
s_addk_i32 s0, 0xfffe | s0=5 | s0=3 scc=0
s_mulk_i32 s0, 0xffff | s0=5 scc=1 | s0=fffffffb scc=1
s_cmpk_lt_u32 s0, 0xffff | s0=10000 | scc=0
s_cmpk_lt_i32 s0, 0xffff | s0=0 | scc=0
s_cmp_lg_u64 s[0:1], 0 | s0=0 s1=1 | scc=1
s_lshl_b32 s0, s1, 33 | s1=80000000 | s0=0 scc=0
s_lshl_b64 s[0:1], s[2:3], 33 | s2=3 s3=1 | s0=0 s1=6 scc=1
s_ashr_i32 s0, s1, 4 | s1=80000000 | s0=f8000000
s_lshl2_add_u32 s0, s1, 1 | s1=40000001 | s0=5 scc=1
s_bfe_u32 s0, s1, 0x80004 | s1=12345f78 | s0=f7
s_bfe_i32 s0, s1, 0x80004 | s1=12345f78 | s0=fffffff7
s_bfe_u32 s0, s1, 4 | s1=ffffffff | s0=0 scc=0
s_bitcmp0_b32 s0, 1 | s0=5 | scc=1
s_mov_b64 s[0:1], -2 | | s0=fffffffe s1=ffffffff
s_mov_b32 s0, 2.0 | | s0=40000000
s_andn2_saveexec_b64 s[0:1], s[0:1] | s0=ff s1=0 exec_lo=f exec_hi=0 | s0=f exec_lo=f0 scc=1
v_cmp_lt_i32_e32 vcc, -1, v0 | v0=0 exec_lo=5 exec_hi=8 | vcc_lo=5 vcc_hi=8
v_cmp_lt_u32_e32 vcc, -1, v0 | v0=0 | vcc_lo=0 vcc_hi=0
v_cmpx_eq_u32_e32 vcc, 1, v0 | v0=0 | vcc_lo=0 exec_lo=0 exec_hi=0
v_cmp_o_f32_e32 vcc, v0, v1 | v0=7fc00000 v1=0 | vcc_lo=0
v_sub_co_u32_e32 v0, vcc, 1, v1 | v1=2 | v0=ffffffff vcc_hi=ffffffff
v_subb_co_u32_e32 v0, vcc, 2, v1, vcc | v1=1 vcc_lo=ffffffff vcc_hi=ffffffff | v0=0 vcc_lo=0
v_mul_u32_u24_e32 v0, v1, v2 | v1=1800000 v2=2 | v0=1000000
v_mul_i32_i24_e32 v0, v1, v2 | v1=1800000 v2=2 | v0=ff000000
v_mad_u64_u32 v[0:1], vcc, v2, 2, -1 | v2=80000000 | v0=ffffffff v1=0 vcc_lo=ffffffff
v_mul_hi_u32_u24_e32 v0, v1, v2 | v1=1800000 v2=800000 | v0=4000
v_sub_u32_e64 v0, v1, v2 clamp | v1=1 v2=2 | v0=0
v_subbrev_co_u32_e32 v0, vcc, 1, v1, vcc | v1=1 vcc_lo=ffffffff vcc_hi=ffffffff | v0=ffffffff
v_mad_u16 v0, v1, v1, 1 op_sel:[1,0,0,1] | v0=1111 v1=20003 | v0=71111
v_mad_legacy_u16 v0, v1, v1, 1 | v0=ffffffff v1=100 | v0=1
v_dot4_i32_i8 v0, v1, v2, 1 | v1=ff020304 v2=01ff0101 | v0=5
v_cvt_u32_f32_e32 v0, v1 | v1=bf800000 | v0=0
v_cvt_u32_f32_e32 v0, v1 | v1=7f800000 | v0=ffffffff
v_cvt_pk_f16_f32 v0, v1, v2 | v1=3f800000 v2=c0000000 | v0=c0003c00
v_pk_mul_lo_u16 v0, v1, 3 op_sel_hi:[1,0] | v1=80000002 | v0=80000006
v_pk_add_f32 v[0:1], v[2:3], v[2:3] op_sel:[0,1] | v2=3f800000 v3=40000000 | v0=40400000
s_max_i32 s0, s1, 1 | s1=ffffffff | s0=1 scc=0
s_nor_b64 s[0:1], s[2:3], 1 | s2=2 s3=ffffffff | s0=fffffffc s1=0 scc=1
v_bfrev_b32_e32 v0, 6 | | v0=60000000
s_bitset0_b32 s0, 33 | s0=7 | s0=5
s_bitset1_b32 s0, 31 | s0=7 | s0=80000007
s_sext_i32_i8 s0, s1 | s1=180 | s0=ffffff80
s_pack_ll_b32_b16 s0, s1, s2 | s1=11112222 s2=33334444 | s0=44442222
v_max_u32_e32 v0, -1, v1 | v1=1 | v0=ffffffff
v_max_i32_e32 v0, -1, v1 | v1=1 | v0=1
s_min_u32 s0, s1, -1 | s1=1 | s0=1 scc=1
v_bfi_b32 v0, v1, v2, v3 | v1=ff00 v2=12345678 v3=abcdef01 | v0=abcd5601
v_bfe_i32 v0, v1, 8, 8 | v1=8000 | v0=ffffff80
v_alignbit_b32 v0, v1, v2, 40 | v1=11223344 v2=55667788 | v0=44556677
v_perm_b32 v0, v1, v2, v3 | v1=11223344 v2=55668877 v3=0d0c0805 | v0=ff00ff33
v_bitop3_b32 v0, v1, v2, v3 bitop3:0x1b | v1=f0f0f0f0 v2=cccccccc v3=aaaaaaaa | v0=1b1b1b1b
v_pk_mov_b32 v[0:1], v[0:1], v[2:3] op_sel:[1,0] | v0=1 v1=2 v2=3 v3=4 | v0=2 v1=3
v_add_u16_e32 v0, v1, v1 | v0=11111111 v1=18001 | v0=2
v_mad_u16 v0, v1, v1, 1 | v0=11111111 v1=3 | v0=1111000a
v_or_b32_sdwa v0, sext(v1), v2 dst_sel:WORD_1 dst_unused:UNUSED_PRESERVE src0_sel:BYTE_1 \
src1_sel:WORD_1 | v0=12345678 v1=8000 v2=10000 | v0=ff815678
v_cvt_f16_f32_e32 v0, v1 | v0=11111111 v1=45001000 | v0=6800
v_cvt_f32_f16_e32 v0, v1 | v1=1111c000 | v0=c0000000
v_cvt_pk_bf16_f32 v0, v1, v2 | v1=3f808000 v2=3f818000 | v0=3f823f80
v_fma_f32 v0, v1, 2.0, v2 | v1=40400000 v2=3f800000 | v0=40e00000
v_fma_mixlo_f16 v0, v1, v1, 1.0 op_sel:[1,0,0] op_sel_hi:[1,1,0] | v0=11111111 v1=40004200 \
| v0=11114700
v_readfirstlane_b32 s0, v0 | v0=7 | s0=7
v_mov_b32_e32 v0, 1 | v0=7 exec_lo=0 exec_hi=0 | v0=7
v_med3_i32 v0, v1, v2, 5 | v1=ffffff00 v2=ffffff80 | v0=ffffff80
v_med3_f32 v0, v1, 1.0, 4.0 | v1=41000000 | v0=40800000
v_add_f32_e64 v0, -|v1|, 4.0 | v1=bf800000 | v0=40400000
v_add_f32_e64 v0, v1, v1 clamp | v1=3f800000 | v0=3f800000
v_mul_f32_e64 v0, v1, v1 div:2 | v1=40000000 | v0=40000000
v_cndmask_b32_e64 v0, -v1, v1, vcc | v1=1 vcc_lo=0 vcc_hi=0 | v0=80000001
v_cmp_nlt_f32_e32 vcc, v0, v1 | v0=7fc00000 v1=0 | vcc_lo=ffffffff
v_rndne_f32_e32 v0, v1 | v1=40200000 | v0=40000000
v_cvt_i32_f32_e32 v0, v1 | v1=cf800000 | v0=80000000
v_cvt_f32_ubyte2_e32 v0, v1 | v1=ff03ffff | v0=40400000
v_cvt_pkrtz_f16_f32 v0, v1, v2 | v1=3f803fff v2=c7c00000 | v0=fbff3c01
v_mul_f16_e32 v0, 0.5, v1 | v0=11111111 v1=3 | v0=2
v_pk_mul_f16 v0, v1, 0.5 op_sel_hi:[1,0] neg_hi:[1,0] | v1=40003c00 | v0=bc003800
v_pk_max_i16 v0, v1, 0 | v1=80000005 | v0=5
v_fma_mixhi_f16 v0, -v1, 2.0, 0 op_sel_hi:[1,1,0] | v0=11111111 v1=3c00 | v0=c0001111
v_pack_b32_f16 v0, v1, v1 op_sel:[1,0,0] | v1=3c004000 | v0=40003c00
v_dot2c_f32_f16_e32 v0, v1, v1 | v0=3f800000 v1=40003c00 | v0=40c00000
v_add_i32 v0, v1, 1 clamp | v1=7fffffff | v0=7fffffff
v_ashr_pk_i8_i32 v0, v1, v2, 1 | v0=11111111 v1=1000 v2=fffffffc | v0=1111fe7f
v_mad_i64_i32 v[0:1], vcc, v2, 2, 0 | v2=80000000 | v0=0 v1=ffffffff
v_mbcnt_hi_u32_b32 v0, 0, 3 | | v0=3
v_swap_b32 v0, v1 | v0=1 v1=2 | v0=2 v1=1
s_pack_hh_b32_b16 s0, s1, s2 | s1=11112222 s2=33334444 | s0=33331111
s_bfe_i64 s[0:1], s[2:3], 0x100000 | s2=8000 s3=0 | s0=ffff8000 s1=ffffffff
""",
    "gfx1201": """
v_cvt_f16_f32_e32 v0, v1 | v0=11111111 v1=3f800000 | v0=11113c00
v_ashrrev_i16 v0, 17, v1 | v0=11111111 v1=8000 | v0=1111c000
v_cmpx_eq_u32_e32 1, v0 | v0=0 vcc_lo=5 | vcc_lo=5 exec_lo=0
v_dual_mov_b32 v0, v1 :: v_dual_mov_b32 v1, v0 | v0=1 v1=2 | v0=2 v1=1
v_dual_cndmask_b32 v0, v2, v3 :: v_dual_mul_f32 v1, 2.0, v0 | v0=3f800000 v2=1 vcc_lo=0 \
| v0=1 v1=40000000
s_add_nc_u64 s[0:1], s[2:3], 1 | s2=ffffffff s3=0 scc=0 | s0=0 s1=1 scc=0
s_fmac_f32 s0, s1, 2.0 | s0=3f800000 s1=40400000 | s0=40e00000
s_cvt_f16_f32 s0, s1 | s0=11111111 s1=3f800000 | s0=3c00
v_dot4_i32_iu8 v0, v1, v1, 0 neg_lo:[1,0,0] | v1=ff | v0=ffffff01
v_maxmin_num_f32 v0, v1, 1.0, 4.0 | v1=41000000 | v0=40800000
s_mul_u64 s[0:1], s[2:3], 4 | s2=80000001 s3=0 | s0=4 s1=2
s_or_not1_b32 s0, s1, s2 | s1=1 s2=ff | s0=ffffff01 scc=1
""",
}
CASES = [
    (gpu, *re.split(r"(?<= )\|(?= )", row))
    for gpu, rows in ROWS.items()
    for row in rows.strip().split("\n")
]


def registers(waves, settings):
    for name, value in (setting.split("=") for setting in settings.split()):
        register = parse_register(name) or Register("s", SCC)
        yield waves.files[register.file][register.first], int(value, 16)


def waves_with(gpu, settings):
    waves = Waves(2, Allotment(target_of(gpu).wave, vgprs=6, agprs=0), Memory(), seed=0)
    for register, value in registers(waves, f"exec_lo=ffffffff exec_hi=ffffffff {settings}"):
        register[...] = value
    return waves


@pytest.mark.parametrize(
    ("mode", "source", "result"),
    [
        (FloatMode(), 0x00000003, 0x00000002),
        (FloatMode(rounding=1), 0x80000003, 0x80000001),
        (FloatMode(rounding=2), 0x00000003, 0x00000001),
        (FloatMode(rounding=2), 0x80000001, 0x80000001),
        (FloatMode(rounding=3), 0x80000003, 0x80000001),
        (FloatMode(denormals=1), 0x80800000, 0x80000000),
        (FloatMode(denormals=2), 0x00800000, 0x00400000),
        (FloatMode(denormals=2), 0x00400000, 0x00000000),
    ],
)
def test_half_of_a_float_follows_the_mode(mode, source, result):
    waves = waves_with("gfx942", f"v1={source:x}")
    waves.float_modes[4] = mode

    decode("v_mul_f32_e32 v0, 0.5, v1", target_of("gfx942"))[0](waves)

    assert (waves.files["v"][0] == result).all()


@pytest.mark.parametrize(
    ("text", "lanes"),
    [
        ("v_mov_b32_dpp v0, v1 quad_perm:[1,0,3,3] row_mask:0xf bank_mask:0xf", [1, 0, 3, 3, 5]),
        ("v_mov_b32_dpp v0, v1 row_shr:2 row_mask:0xf bank_mask:0x1", [99, 99, 0, 1, 99]),
        (
            "v_mov_b32_dpp v0, v1 row_shl:13 row_mask:0xf bank_mask:0xf bound_ctrl:1",
            [13, 14, 15, 0, 0],
        ),
        ("v_permlanex16_b32 v0, v1, 0x76543201, 0", [17, 16, 18, 19, 20]),
        ("ds_swizzle_b32 v0, v1 offset:swizzle(SWAP,4)", [4, 5, 6, 7, 0]),
        ('ds_swizzle_b32 v0, v1 offset:swizzle(BITMASK_PERM,"10p0i")', [17, 16, 17, 16, 21]),
        ("v_mbcnt_lo_u32_b32 v0, 5, 0", [0, 1, 1, 2, 2]),
    ],
)
def test_a_move_between_lanes(text, lanes):
    waves = waves_with("gfx1100", "v0=63")
    waves.files["v"][1] = np.arange(32)

    decode(text, target_of("gfx1100"))[0](waves)

    assert waves.files["v"][0, 1, :5].tolist() == lanes


@pytest.mark.parametrize(("gpu", "text", "before", "after"), CASES, ids=[c[1] for c in CASES])
def test_an_instruction(gpu, text, before, after):
    waves = waves_with(gpu, before)

    with np.errstate(over="ignore"):
        decode(text.strip(), target_of(gpu))[0](waves)

    found = [(np.unique(register).tolist(), [value]) for register, value in registers(waves, after)]
    assert [got for got, _ in found] == [wanted for _, wanted in found]


def test_an_unaligned_word_of_scratch_memory_and_an_indexed_move():
    waves = Waves(1, Allotment(64, vgprs=6, agprs=0, scratch_bytes=12), Memory(), seed=0)
    for register, value in registers(waves, "exec_lo=1 exec_hi=0 v0=44332211 v1=88776655 s0=2"):
        register[...] = value
    code = [
        "scratch_store_dwordx2 off, v[0:1], off",
        "scratch_store_short off, v0, off offset:3",
        "scratch_load_dword v3, off, off offset:2",
        *("s_set_gpr_idx_on s0, gpr_idx(SRC0)", "v_mov_b32_e32 v4, v1", "s_set_gpr_idx_off"),
        "v_mov_b32_e32 v5, v1",
    ]

    for text in without_index_mode(code):
        decode(text, target_of("gfx942"))[0](waves)

    assert waves.files["v"][3:, 0, 0].tolist() == [0x66221133, 0x66221133, 0x88776655]


@pytest.mark.parametrize("gpu", ROWS)
def test_those_are_real_instructions(gpu):
    source = "\n".join(text for own, text, *_ in CASES if own == gpu)
    argv = [require("llvm-mc-22"), "-triple=amdgcn", f"-mcpu={gpu}", "-mattr=-real-true16"]

    assert subprocess.run(argv, input=source, text=True, capture_output=True).stderr == ""
