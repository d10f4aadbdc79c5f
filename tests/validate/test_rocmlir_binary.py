"""rocMLIR without a GPU. Its modules are written as its source prints them, around real objects."""

import re
import subprocess

import pytest

from syncer.conv.ir import Dialect
from syncer.validate.validators.rocmlir.binary import code_objects
from tests.support.kernels import kernel_of, replacing, without_disassemblers
from tests.support.validation import fault, only, outcomes, tools
from tests.support.world import require

GPU = "gfx942"
SIZES = "-n 2 -c 4 -H 5 -W 4 -k 6 -y 2 -x 2 -p 1 -g 2"
# rocmlir-gen puts the group after the batch, where syncer's own kernels have it before the channel.
ASKED, GIVEN = "-f NHWC -I NHWC -O NHWC", "-f GNHWC -I NGHWC -O NGHWC"
LAYOUTS = (
    'filter_layout = ["g", "k", "0", "1", "c"], input_layout = ["ni", "gi", "0i", "1i", "ci"], '
    'output_layout = ["no", "go", "0o", "1o", "ko"]'
)
COUNTS = {"filter": 48, "input": 160, "output": 216, "workspace": 48}
ROCMLIR_ORDER = ("filter", "input", "output")
COPY = """
define amdgpu_kernel void @NAME(ptr addrspace(1) %filter, ptr addrspace(1) %input,
                                ptr addrspace(1) %output, ptr addrspace(1) %workspace) {
  %item = call i32 @llvm.amdgcn.workitem.id.x()
  %inside = icmp ult i32 %item, 48
  br i1 %inside, label %add, label %done
add:
  %from = getelementptr float, ptr addrspace(1) %workspace, i32 %item
  %to = getelementptr float, ptr addrspace(1) %filter, i32 %item
  %part = load float, ptr addrspace(1) %from
  %old = load float, ptr addrspace(1) %to
  %sum = fadd float %old, %part
  store float %sum, ptr addrspace(1) %to
  br label %done
done:
  ret void
}
"""


def binary(name, source, grid, block):
    """A `gpu.binary` whose object LLVM has compiled and linked."""
    compiled = [tools(22) / "llc", "-mtriple=amdgcn-amd-amdhsa", f"-mcpu={GPU}", "-filetype=obj"]
    code = subprocess.check_output(compiled, input=source.replace("NAME", name).encode())
    link = [require("ld.lld-22"), "-shared", "/dev/stdin", "-o", "-"]
    linked = subprocess.check_output(link, input=code)
    text = "".join(
        "\\\\" if byte == 92 else chr(byte) if 32 <= byte < 127 and byte != 34 else f"\\{byte:02X}"
        for byte in linked
    )
    sizes = f"block_size = {block} : i32, grid_size = {grid} : i32"
    return (
        f'gpu.binary @{name}_module [#gpu.object<#rocdl.target<chip = "{GPU}">, kernels = '
        f'<[#gpu.kernel_metadata<"{name}", !llvm.func<void (ptr, ptr, ptr)>, metadata = '
        f'{{agpr_count = 0 : i64, {sizes}}}>]>, bin = "{text}">]\n'
    )


def convolution(name, word, direction, order, edit=str):
    """The `gpu.binary` of a built-in kernel that takes its tensors in this order."""
    kernel = kernel_of(f"{word} -F {direction} {GIVEN} {SIZES} --form direct", GPU)
    [launch] = kernel.plan().launches
    arguments = ", ".join(f"ptr addrspace(1) %{tensor}" for tensor in order)
    source = re.sub(r"@conv\(.*%\w+\)", f"@NAME({arguments})", kernel.source(Dialect()), count=1)
    return binary(name, edit(source), launch.grid[0], launch.workgroup[0])


def function(name, element, order, container="memref", after="", first=""):
    types = (f"{container}<{COUNTS[tensor]}x{element}>" for tensor in order)
    arguments = ", ".join(f"%arg{i}: {kind}{'' if i else first}" for i, kind in enumerate(types))
    return (
        f"  func.func @{name}({arguments}){after} attributes {{kernel = 0 : i32}} {{\n"
        f"    rock.conv(%0, %1, %2) {{{LAYOUTS}}}\n  }}\n"
    )


@pytest.fixture
def validate(rocmlir):
    def run(case, functions, binaries, status=0):
        modules = {"gen": functions, "driver": binaries}
        for stage, body in modules.items():
            (rocmlir.path / f"{stage}.mlir").write_text(f"module {{\n{body}}}\n")
        printing = (fault(stage, f'cat "$build/{stage}.mlir"; exit') for stage in modules)
        rocmlir.break_with(fault("gen", "exit", "--help"), *printing)
        return rocmlir.validate("--fresh", case=f"{case} {ASKED} {SIZES}", arch=GPU, status=status)

    return run


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize("direction", [2, 1, 4])
def test_a_kernel_is_emulated_in_the_layouts_of_its_module(validate, direction):
    functions = function("rock_conv_0", "f16", ROCMLIR_ORDER)
    binaries = convolution("rock_conv_0", "convfp16", direction, ROCMLIR_ORDER)

    ran = validate(f"convfp16 -F {direction}", functions, binaries)

    assert outcomes(ran) == [("passed", "emulated")]


def test_rocmlir_triton_passes_the_result_last(validate):
    order = ("input", "output", "filter")
    functions = function("rock_conv", "f32", order, "tensor", " -> tensor<48xf32>")

    ran = validate("conv -F 4", functions, convolution("rock_conv", "conv", 4, order))

    assert outcomes(ran) == [("passed", "emulated")]


def test_kernels_in_several_objects_share_a_workspace_and_a_prefilled_result(validate):
    order = (*ROCMLIR_ORDER, "workspace")
    binaries = binary("rock_1", COPY, 1, 64)
    binaries += convolution("rock_0", "conv", 4, ("unused", "input", "output", "filter"))

    def run(first, status):
        functions = (function(name, "f32", order, first=first) for name in ("rock_0", "rock_1"))
        return outcomes(validate("conv -F 4", "".join(functions), binaries, status))

    assert run(" {rock.prefill = 0.000000e+00 : f32}", 0) == [("passed", "emulated")]
    assert run("", 1) == [("failed", None)]


def test_a_wrong_answer_fails(validate):
    wrong = convolution(
        "rock", "conv", 1, ROCMLIR_ORDER, replacing(r"store float %\S+,", "store float 1.0,")
    )

    failure = only(validate("conv -F 1", function("rock", "f32", ROCMLIR_ORDER), wrong, status=1))

    assert (failure["failed_at"], failure["rules"]) == ("emulated", ["wrong-output"])
    assert failure["command"].endswith("--kernel-pipeline=full")


def test_a_module_that_syncer_cannot_follow_is_only_checked(validate):
    functions = function("rock", "f32", ROCMLIR_ORDER)
    binaries = convolution("rock", "conv", 1, ROCMLIR_ORDER)
    unexpected = {
        "does not give the grid_size": (functions, binaries.replace("grid_size", "blocks")),
        "other arguments": (functions.replace("216x", "108x"), binaries),
        "no input_layout": (functions.replace('"ci"', '"2i"'), binaries),
    }

    for words, modules in unexpected.items():
        result = only(validate("conv -F 1", *modules))

        assert (result["level"], words in result["held_back"]) == ("compiled", True)
        assert result["resources"]["vgprs"] > 0


def test_code_that_nothing_here_can_read_is_unchecked_and_has_not_failed(validate, monkeypatch):
    without_disassemblers(monkeypatch)
    binaries = convolution("rock", "conv", 1, ROCMLIR_ORDER).replace("grid_size", "blocks")

    result = only(validate("conv -F 1", function("rock", "f32", ROCMLIR_ORDER), binaries))

    assert (result["status"], result["level"]) == ("passed", "compiled")
    assert "undecoded code" in result["unchecked"]


def test_a_fused_case_is_not_applicable(rocmlir):
    ran = rocmlir.validate(case=f"conv {ASKED} {SIZES} --epilogue relu", status=1)

    assert outcomes(ran) == [("not-applicable", None)]


def test_an_object_is_read_as_real_mlir_prints_it():
    data = b"\x7fELF" + bytes(range(256)) + b'\\7F"\\'
    escaped = "".join(f"\\{byte:02X}" for byte in data)
    module = f'gpu.binary @a [#gpu.object<#rocdl.target, bin = "{escaped}">]'

    printed = subprocess.check_output([require("mlir-opt-22")], input=module.encode())

    assert code_objects(printed) == [data]
