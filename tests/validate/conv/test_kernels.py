"""The kernels and their reference."""

import re
from itertools import product

import numpy as np
import pytest

from syncer.config.values import SUPPORTED_GPUS
from syncer.conv import forms
from syncer.conv.cases.case import Operation
from syncer.conv.cases.files import read_cases
from syncer.conv.cases.line import parse_line, parse_name
from syncer.conv.gemm import Gemm
from syncer.conv.launch import Plan
from syncer.conv.random_cases import random_cases
from syncer.conv.reference import Sample
from tests.support.kernels import assembly_of, fault_in, function_of, kernel_of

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
