"""Taking the code objects and their launches from the text of rocMLIR's modules.

The facts are those of rocMLIR's and rocmlirTriton's source, and neither has been run:

- `ConvGenerator::genConvModule` makes each kernel a function of the filter, the input and the
  output, and of an f32 workspace in some backward-weight cases. In rocmlirTriton the function
  returns its result, and the tensor that it writes comes last.
- `rocmlir-gen` puts the group into a layout that lacks it, at a place that has changed over time.
  So the layouts are read from the attributes of its operation.
- The backend passes each tensor as a bare pointer, and `gpu.binary`'s kernel table has each
  kernel's `block_size` and `grid_size`.
- The caller must first fill an argument that has the attribute `prefill` with zeros.

Whatever does not fit these facts is not run, so that a wrong guess is never blamed on the compiler.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from syncer.conv.cases.case import ConvCase
from syncer.conv.frontends.mlir_text import TYPES
from syncer.conv.launch import Launch, Plan, Pointer
from syncer.conv.tensors import DIMENSIONS, ELEMENTS, F32, Tensor, tensors

_OBJECT = re.compile(rb'"(\\7FELF(?:[^"\\]++|\\.)*+)"')
_ESCAPE = re.compile(rb"\\(\\|[0-9A-F]{2})")
_FUNCTION = re.compile(r"func\.func @(\w+)\((.*?)\)( -> )?.*\bkernel\b")
_ARGUMENT = re.compile(r"%\w+: (?:memref|tensor)<((?:\d+x)+)(\w+)>")
_ORDER = ("filter", "input", "output")
# A filter's k is its N, and an output's k is its C. Newer trees number the height and the width.
_LETTERS = {
    "filter": str.maketrans("kgcyx01", "NGCHWHW"),
    "input": str.maketrans("ngchw01", "NGCHWHW"),
    "output": str.maketrans("ngkhw01", "NGCHWHW"),
}


class NoLaunchError(Exception):
    """The modules do not tell how their kernels are launched. The message says what is missing."""


def code_objects(compiled: bytes) -> list[bytes]:
    """The ELF files in a module, which MLIR prints as strings with two-digit escapes."""

    def unescaped(found: re.Match[bytes]) -> bytes:
        return found[1] if found[1] == b"\\" else bytes.fromhex(found[1].decode())

    return [_ESCAPE.sub(unescaped, text) for text in _OBJECT.findall(compiled)]


def read_plan(case: ConvCase, generated: bytes, compiled: bytes) -> Plan:
    """The launches of a case, from the modules of rocmlir-gen and of rocmlir-driver.

    Raises NoLaunchError.
    """
    if case.type not in ELEMENTS:
        raise NoLaunchError(f"the reference has no {case.type}")
    source, table = generated.decode(errors="replace"), _OBJECT.sub(b"", compiled).decode("latin-1")
    filters, inputs, outputs = (_layout(source, tensor) for tensor in _ORDER)
    case = replace(case, layouts=(filters, inputs, outputs))
    launches: list[Launch] = []
    workspaces: dict[str, int] = {}
    for name, signature, returns in _FUNCTION.findall(source):
        arguments = _arguments(case, signature, is_result_last=bool(returns))
        workspaces |= {t.name: t.size for t in arguments if t.name not in _ORDER}
        grid, block = (_size(table, name, kind) for kind in ("grid", "block"))
        pointers = tuple(Pointer(tensor.name) for tensor in arguments)
        launches.append(Launch(name, (grid, 1, 1), (block, 1, 1), pointers))
    if not launches:
        raise NoLaunchError("syncer finds no kernel in rocmlir-gen's module")
    # rocMLIR may round f16 towards zero, and may add partial sums in the result's own type.
    is_prefilled = "prefill" in source or "prefill" in table
    return Plan(case, tuple(launches), workspaces, is_prefilled, needs_small_sums=True)


def _layout(source: str, tensor: str) -> str:
    """A tensor's layout, from an attribute such as `input_layout = ["ni", "gi", "0i", ...]`."""
    found = re.search(rf"\b{tensor}_layout = \[(.*?)\]", source)
    letters = "".join(re.findall(r'"(\w)\w?"', found[1] if found else ""))
    layout = letters.translate(_LETTERS[tensor])
    if sorted(layout) != sorted(DIMENSIONS):
        raise NoLaunchError(f"syncer finds no {tensor}_layout in rocmlir-gen's module")
    return layout


def _arguments(case: ConvCase, signature: str, is_result_last: bool) -> Sequence[Tensor]:
    """The tensors that a kernel takes, in order, once their sizes and types are seen to agree."""
    result = tensors(case)[2]
    expected = sorted(
        tensors(case), key=lambda t: (is_result_last and t == result, _ORDER.index(t.name))
    )
    declared = [
        (math.prod(map(int, sizes.split("x")[:-1])), element)
        for sizes, element in _ARGUMENT.findall(signature)
    ]
    if len(declared) > len(expected):
        expected.append(replace(result, name="workspace", element=F32))
    if declared != [(tensor.count, TYPES[tensor.element]) for tensor in expected]:
        raise NoLaunchError("its kernel takes other arguments than syncer expects")
    return expected


def _size(table: str, kernel: str, kind: str) -> int:
    """A kernel's `grid_size` or `block_size`, from its entry in `gpu.binary`'s kernel table."""
    entries = table.split("#gpu.kernel_metadata<")[1:]
    entry = next((entry for entry in entries if entry.startswith(f'"{kernel}"')), "")
    if not (found := re.search(rf"[ {{.]{kind}_size = ([1-9]\d*) :", entry)):
        raise NoLaunchError(f"its gpu.binary does not give the {kind}_size of {kernel}")
    return int(found[1])
