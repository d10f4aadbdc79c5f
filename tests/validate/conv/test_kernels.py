"""The kernels and their reference."""

import re
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from syncer.config.values import SUPPORTED_GPUS
from syncer.conv import forms
from syncer.conv.cases.case import Operation
from syncer.conv.cases.files import read_cases
from syncer.conv.cases.line import parse_line, parse_name
from syncer.conv.gemm import Gemm
from syncer.conv.launch import Plan, smaller_case, too_large_to_emulate
from syncer.conv.random_cases import random_cases
from syncer.conv.reference import Sample
from tests.support.kernels import assembly_of, fault_in, function_of, kernel_of, replacing

LOPSIDED = "-n 2 -c 6 -H 7 -W 9 -k 4 -y 2 -x 3 -p 2 -q 1 -u 3 -v 2 -l 2 -j 1 -g 2"


@pytest.mark.parametrize("case", parse_line(f"conv {LOPSIDED}"), ids=str)
def test_the_reference_is_the_textbook_sum(case):
    """On the bytes that a kernel gets, so that the layouts are checked too."""
    gemm, down, across = Gemm(case), case.height, case.width
    sample = Sample(Plan(case, ()))
    shapes = {"filter": (4, 3, 2, 3), "input": (2, 6, 7, 9), "output": (2, 4, 3, 5)}
    data = zip(
        (gemm.left, gemm.right, gemm.result),
        (*sample.inputs.values(), sample.expected),
        strict=True,
    )
    order = ["NCHW".index(letter) for letter in case.layouts[0]]
    arrays = {
        tensor.name: raw.view("<f4")
        .reshape([shapes[tensor.name][i] for i in order])
        .transpose(np.argsort(order))
        for tensor, raw in data
    }
    total = np.zeros(shapes[gemm.result.name])

    for n, k, oh, ow, c, y, x in product(*map(range, (*shapes["output"], 3, 2, 3))):
        h = oh * down.stride - down.before + y * down.dilation
        w = ow * across.stride - across.before + x * across.dilation
        at = {"filter": (k, c, y, x), "input": (n, k // 2 * 3 + c, h, w), "output": (n, k, oh, ow)}
        if 0 <= h < 7 and 0 <= w < 9:
            left, right = (float(arrays[t.name][at[t.name]]) for t in (gemm.left, gemm.right))
            total[at[gemm.result.name]] += left * right

    assert total.any()
    assert (arrays[gemm.result.name] == total).all()


@pytest.mark.parametrize("word", ["conv", "convfp16", "convbfp16", "convint8"])
def test_one_wrong_bit_or_unwritten_element_is_a_mismatch(word):
    sample = Sample(Plan(parse_name(f"{word} -F 1 --layout NCHW {LOPSIDED}"), ()))
    size = sample.expected.size // 120
    flipped, unwritten = sample.expected.copy(), sample.expected.copy()
    flipped[-size] ^= 1
    unwritten[size * 6 : size * 8] = sample.blank_buffers()["output"][0]

    assert sample.mismatch(sample.expected) is None
    assert "1 of the output's 120 elements are wrong" in sample.mismatch(flipped).description
    assert "NGCHW [1, 1, 1, 2, 4]" in sample.mismatch(flipped).description
    assert sample.mismatch(unwritten).description.endswith(
        "written. The first is at NGCHW [0, 0, 0, 1, 1]"
    )


def test_the_default_list_covers_what_it_claims(tmp_path):
    kernels = [
        (gpu, variant)
        for case in read_cases(["builtin"], tmp_path)
        for gpu in SUPPORTED_GPUS
        for variant in forms.variants(case, gpu)
    ]
    ways = {(gpu, case.operation, *case.forms) for gpu, case in kernels}
    every_way = set(product(SUPPORTED_GPUS, Operation, ("direct", "matrix", "spill", "tiled")))

    assert len(set(kernels)) >= 100
    assert every_way - ways == set(product(["gfx1030"], Operation, ["matrix"]))
    assert {(case.type, case.layouts[1]) for _, case in kernels} >= {
        *product(("f32", "f16", "bf16"), ("NCHW", "NHWC")),
        ("i8", "NHWC"),
    }


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize("gpu", SUPPORTED_GPUS)
def test_the_spill_form_spills_and_is_right(gpu):
    kernel = kernel_of("convfp16 -F 1 -n 2 -c 20 -H 5 -W 5 -k 50 -y 1 -x 2 --form spill", gpu)
    assembly = assembly_of(kernel)

    assert re.search(r"^\s+(buffer|scratch)_store.*Spill", assembly, re.MULTILINE)
    assert ("v_accvgpr_read" in assembly) == gpu.startswith("gfx9")
    assert fault_in(kernel) is None


@pytest.mark.parametrize("gpu", ["gfx908", "gfx950", "gfx1100", "gfx1201"])
@pytest.mark.parametrize("start", ["convbfp16 -F 2", "convint8 -F 1"])
def test_the_matrix_form_is_right(gpu, start):
    kernel = kernel_of(f"{start} -n 1 -c 18 -H 4 -W 5 -k 19 -y 2 -x 2 -p 1 --form matrix", gpu)

    assert any(line.text.startswith(kernel.core.mnemonic) for line in function_of(kernel).lines)
    assert fault_in(kernel) is None


@pytest.mark.parametrize("gpu", SUPPORTED_GPUS)
def test_a_random_shape(gpu):
    kernels = (forms.kernel_of(case, gpu) for case in random_cases(5, gpu))

    assert fault_in(next(kernel for kernel in kernels if kernel.loads < 100)) is None


def test_layouts_with_groups_anywhere():
    line = f"conv -F 2 -f N01GC -I 01NGC -O NGC01 {LOPSIDED} --form direct"

    assert fault_in(kernel_of(line, "gfx1030")) is None


FUSED = "-F 1 --layout NHWC -n 1 -c 8 -H 4 -W 3 -k 16 -y 2 -x 2 -p 1 -g 2"


@pytest.mark.parametrize(
    ("gpu", "line", "instructions"),
    [
        ("gfx1201", f"conv {FUSED} --form direct --shapes runtime", "v_rcp ttmp7 s_sext"),
        ("gfx908", f"convint8 {FUSED} --form direct --epilogue scale,requantize", "v_rndne v_med3"),
        ("gfx1200", f"convfp16 {FUSED} --form tiled --tiles 1x1 --epilogue bias,clamp", "v_pk_m"),
        ("gfx90a", f"conv {FUSED} --form direct --unroll 8 --offsets far", "offset:4092 offset:-"),
        ("gfx942", f"conv {FUSED} --form tiled --tiles 1x1 --lds transposed", "read2st64 write2"),
    ],
)
def test_a_kernel_like_productions(gpu, line, instructions):
    kernel = kernel_of(line, gpu)

    assert [word for word in instructions.split() if word not in assembly_of(kernel)] == []
    assert fault_in(kernel) is None


def test_the_reference_applies_each_step_of_an_epilogue():
    line = "convint8 -F 1 --layout NHWC -n 40 -c 9 -H 1 -W 1 -k 7 -y 1 -x 1"
    sample = Sample(Plan(parse_name(f"{line} --epilogue bias,scale,leaky,requantize"), ()))
    filters, inputs, bias, scale = sample.inputs.values()

    sums = inputs.view("i1").reshape(40, 9).astype(int) @ filters.view("i1").reshape(7, 9).T
    scaled = (sums + bias.view("<i4")) * scale.view("<f4")
    wanted = [max(-128, min(127, round(x if x > 0 else x / 4))) for x in scaled.flat]

    assert sample.expected.view("i1").tolist() == wanted
    assert 0 < wanted.count(127) < len(wanted) / 4


@pytest.mark.parametrize(
    ("word", "setting"), [("conv", "32"), ("convbfp16", "32"), ("convfp16", "16_64")]
)
def test_a_descriptor_that_flushes_denormals_gives_a_wrong_answer(word, setting):
    kernel = kernel_of(f"{word} {FUSED} --form direct", "gfx942")

    assert "wrong" in fault_in(kernel, replacing(f"(denorm_mode_{setting}) 3", r"\1 2"))


def test_a_descriptor_that_rounds_towards_zero_gives_a_wrong_answer():
    kernel = kernel_of(f"convfp16 {FUSED} --form matrix", "gfx942")

    assert "wrong" in fault_in(kernel, replacing("(round_mode_16_64) 0", r"\1 3"))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--epilogue relu,bias", "Write --epilogue bias,relu"),
        ("--epilogue gelu", "not one of the steps"),
        ("--epilogue bias -m trans", "only with a forward convolution"),
        ("--epilogue leaky", "needs scale"),
        ("--unroll 4", "only with --form direct"),
    ],
)
def test_a_wrong_option_says_what_to_write(flags, words):
    with pytest.raises(ValueError, match=words):
        parse_line(f"convint8 {FUSED} {flags}")


def test_the_smaller_case_that_is_offered_can_be_emulated(tmp_path):
    large = [
        replace(case, n=256) for case in read_cases(["full"], tmp_path)[::7] if case.type != "fp8"
    ]

    for case in map(smaller_case, large):
        kernels = (v for v in forms.variants(case, "gfx942") if not forms.objection(v, "gfx942"))
        for variant in kernels:
            assert too_large_to_emulate(forms.kernel_of(variant, "gfx942").plan()) is None, variant
