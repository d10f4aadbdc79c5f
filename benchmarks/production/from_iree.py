"""Convolutions written as linalg operations, and compiled by IREE with its own choice of tiles."""

import re
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.production.kernel import WAVE_SIZES, Convolution, ProductionKernel, unwritten

CONVOLUTIONS = [
    Convolution("f16", "NHWC", 1, 32, 17, 17, filters=64, window=3, stride=2, padding=1),
    Convolution("f32", "NCHW", 1, 16, 6, 7, filters=24, window=3, padding=1),
    Convolution("bf16", "NHWC", 2, 64, 8, 16, filters=128, window=3, padding=1),
    Convolution("i8", "NHWC", 1, 64, 10, 13, filters=48, window=3, padding=2, dilation=2),
]
_OPERATIONS = {"NHWC": "linalg.conv_2d_nhwc_fhwc", "NCHW": "linalg.conv_2d_nchw_fchw"}


def version() -> str:
    """IREE's version, and its LLVM's."""
    iree, llvm = re.findall(r"version (\S+)", _iree_compile("--version"))
    return f"IREE {iree} (LLVM {llvm})"


def kernels() -> Iterator[ProductionKernel]:
    """Each convolution, compiled for each GPU."""
    for gpu in WAVE_SIZES:
        for conv in CONVOLUTIONS:
            yield _compile(conv, gpu)


def _compile(conv: Convolution, gpu: str) -> ProductionKernel:
    image, weights, expected = conv.tensors()
    with tempfile.TemporaryDirectory() as directory:
        host = _iree_compile(
            "-",
            "--iree-hal-target-device=hip",
            f"--iree-rocm-target={gpu}",
            # Without this, padding is a dispatch of its own that copies the image.
            "--iree-dispatch-creation-enable-fuse-padding-into-linalg-consumer-ops",
            f"--iree-hal-dump-executable-intermediates-to={directory}",
            "--compile-to=hal",
            source=_mlir(conv, image.shape, weights.shape, expected.shape),
        )
        (listing,) = Path(directory).glob("*.rocmasm")
        assembly = listing.read_text()

    # The host's code holds the launch. A binding is (buffer)[offset, length], and the buffers are
    # numbered as the function's arguments, then its result.
    (dispatch,) = re.findall(r"hal\.command_buffer\.dispatch<.*?flags", host, re.DOTALL)
    (grid,) = re.findall(r"workgroups\(\[%c(\d+), %c(\d+), %c(\d+)\]\) bindings", dispatch)
    bindings = re.findall(r"\(%c(\d+) : index\)\[%c(\d+), %c(\d+)\]", dispatch)
    arguments = (image, weights, unwritten(expected))
    if bindings != [(str(i), "0", str(array.nbytes)) for i, array in enumerate(arguments)]:
        raise ValueError(f"{conv} on {gpu} does not bind three whole buffers in order: {dispatch}")
    (workgroup,) = re.findall(r"\.reqd_workgroup_size:\s+- (\d+)\s+- (\d+)\s+- (\d+)", assembly)
    (symbol,) = re.findall(r"\.amdhsa_kernel (\S+)", assembly)
    return ProductionKernel(
        name=f"IREE {conv}",
        gpu=gpu,
        assembly=assembly,
        symbol=symbol,
        grid=_xyz(grid),
        workgroup=_xyz(workgroup),
        dynamic_lds=0,
        arguments=arguments,
        output=2,
        expected=expected,
    )


def _mlir(
    conv: Convolution,
    image_shape: Sequence[int],
    filter_shape: Sequence[int],
    result_shape: Sequence[int],
) -> str:
    """A function that pads, convolves and rounds, as a framework's importer would write it."""
    edges = [conv.padding if axis in "HW" else 0 for axis in conv.layout]
    padded_shape = [size + 2 * edge for size, edge in zip(image_shape, edges, strict=True)]
    image = _tensor(image_shape, conv.type)
    padded = _tensor(padded_shape, conv.type)
    weights = _tensor(filter_shape, conv.type)
    sums = _tensor(result_shape, conv.sum_type)
    result = _tensor(result_shape, conv.result_type)
    zero = "0" if conv.type == "i8" else "0.0"
    ending = f"return %sums : {sums}"
    if result != sums:
        ending = f"%result = arith.truncf %sums : {sums} to {result}\nreturn %result : {result}"
    return f"""
        func.func @conv(%image: {image}, %weights: {weights}) -> {result} {{
          %edge = arith.constant {zero} : {conv.type}
          %padded = tensor.pad %image low{edges} high{edges} {{
          ^bb0(%i: index, %j: index, %k: index, %l: index):
            tensor.yield %edge : {conv.type}
          }} : {image} to {padded}
          %zero = arith.constant {zero} : {conv.sum_type}
          %empty = tensor.empty() : {sums}
          %zeros = linalg.fill ins(%zero : {conv.sum_type}) outs(%empty : {sums}) -> {sums}
          %sums = {_OPERATIONS[conv.layout]} {{
            strides = dense<{conv.stride}> : tensor<2xi64>,
            dilations = dense<{conv.dilation}> : tensor<2xi64>
          }} ins(%padded, %weights : {padded}, {weights}) outs(%zeros : {sums}) -> {sums}
          {ending}
        }}
    """


def _tensor(shape: Sequence[int], element: str) -> str:
    return f"tensor<{'x'.join(map(str, shape))}x{element}>"


def _xyz(numbers: Sequence[str]) -> tuple[int, int, int]:
    x, y, z = map(int, numbers)
    return x, y, z


def _iree_compile(*arguments: str, source: str = "") -> str:
    from iree.compiler.tools.binaries import find_tool

    command = [find_tool("iree-compile"), *arguments]
    done = subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True, check=True)
    return done.stdout
