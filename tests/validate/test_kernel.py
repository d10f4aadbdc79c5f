"""The kernel really is a convolution: its IR runs on this CPU and is compared with the sum."""

import ctypes
import re
from itertools import product

import pytest
from llvmlite import binding as llvm

from syncer.validate.cases.line import parse_name
from syncer.validate.conv.kernel import WORKGROUP_SIZE, forward_kernel
from syncer.validate.conv.validator import CASE

LOPSIDED = parse_name("conv -n 2 -c 3 -H 7 -W 9 -k 4 -y 2 -x 3 -p 2 -q 1 -u 1 -v 2 -l 2 -j 1")


def on_the_cpu(case):
    source = re.sub(r"target triple.*| addrspace\(1\)|amdgpu_kernel", "", forward_kernel(case))
    source = source.replace("%output) #0", "%output, i32 %group, i32 %item)")
    source = re.sub(r".*llvm\.amdgcn.*", "", source)
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(source), machine)
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int, ctypes.c_int)
    return engine, signature(engine.get_function_address("conv_forward"))


@pytest.mark.parametrize("case", [CASE, LOPSIDED])
def test_it_computes_a_convolution(case):
    down, across = case.height, case.width
    images = product(range(case.n), range(case.c), range(down.size), range(across.size))
    taps = list(product(range(case.c), range(down.taps), range(across.taps)))
    image = {at: index * 7 % 11 - 5 for index, at in enumerate(images)}
    weight = {at: index * 3 % 7 - 3 for index, at in enumerate(product(range(case.k), taps))}

    def source(axis, output, tap):
        return output * axis.stride - axis.before + tap * axis.dilation

    expected = [
        sum(
            image.get((n, c, source(down, h, y), source(across, w, x)), 0) * weight[k, (c, y, x)]
            for c, y, x in taps
        )
        for n, k, h, w in product(*map(range, (case.n, case.k, down.output, across.output)))
    ]
    untouched = [999] * WORKGROUP_SIZE
    values = (image.values(), weight.values(), [999] * len(expected) + untouched)
    buffers = [(ctypes.c_float * len(numbers))(*numbers) for numbers in values]
    _engine, kernel = on_the_cpu(case)

    for index in range(len(buffers[2])):
        kernel(*buffers, *divmod(index, WORKGROUP_SIZE))

    assert list(buffers[2]) == expected + untouched
