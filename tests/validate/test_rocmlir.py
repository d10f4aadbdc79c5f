import shlex
import subprocess

import pytest

from syncer.config.values import SUPPORTED_GPUS
from syncer.validate.executor import local_gpus
from tests.support.validation import (
    CASE,
    ONE_KERNEL,
    SHAPE,
    by_gpu,
    fault,
    only,
    outcomes,
    plug_in,
    tools,
)
from tests.support.world import syncer

GFX950, GFX90A = 90500, 90010


def test_it_runs_where_the_gpu_is_and_compiles_for_the_rest(rocmlir):
    plug_in(GFX950)

    ran = rocmlir.validate(arch=None)

    compiled = dict.fromkeys(SUPPORTED_GPUS, ("passed", "compiled"))
    assert by_gpu(ran) == {**compiled, "gfx950": ("passed", "gpu")}
    [run] = rocmlir.calls("run")
    assert "--arch gfx950" in run
    floor = rocmlir.validate("--require", "gpu", arch="gfx950,gfx942", status=1)
    assert floor.json["gaps"] == [
        "gfx942 did not reach level gpu, which takes that GPU here or a [launcher]"
    ]


def test_each_kind_of_gpu_is_selected_in_a_mixed_machine(rocmlir, monkeypatch):
    plug_in(GFX90A, GFX90A, GFX950)

    rocmlir.validate(arch="gfx90a,gfx950")

    assert {(row.split()[1], row.split()[10]) for row in rocmlir.calls("run")} == {
        ("0", "gfx90a"),
        ("2", "gfx950"),
    }
    for chosen, expected in {"2": ["gfx950"], "": [], "GPU-abc": []}.items():
        monkeypatch.setenv("HIP_VISIBLE_DEVICES", chosen)
        assert list(local_gpus()) == expected


HIP = "echo \"'hipMalloc' failed with '%s'\" >&2"
OUTCOMES = [
    ("gen", "kill -SEGV $$", "failed", "rocmlir-gen crashed"),
    ("gen", "echo 'Module population failed.' >&2; exit 1", "failed", "exited with status 1"),
    ("gen", "echo; exit", "failed", "rocmlir-gen wrote nothing"),
    ("gen", "echo garbage; exit", "failed", "rocmlir-driver exited with status 1"),
    ("gen", "echo 'It does not have valid dimension' >&2; exit 1", "not-applicable", "sizes"),
    ("gen", "kill -KILL $$", "error", "lack of memory"),
    ("applicability", "echo 'Lowering failed.' >&2; exit 1", "not-applicable", "rejects"),
    ("applicability", "kill -ABRT $$", "failed", "rocmlir-driver crashed"),
    ("driver", "exit 2", "not-applicable", "rejects"),
    ("driver", "echo 'LLVM ERROR: Cannot select' >&2; exit 1", "failed", "LLVM ERROR: Cannot"),
    ("driver", "exit", "failed", "rocmlir-driver wrote nothing"),
    ("runner", "exit", "failed", "printed nothing"),
    ("runner", "echo '[1 0 1]'; exit", "failed", "[1 0 1]"),
    ("runner", "echo '[0 1 1]'; yes | head -99999", "failed", "[0 1 1]"),
    ("runner", "echo '[1 1 1]'; kill -SEGV $$", "failed", "mlir-runner crashed"),
    ("runner", HIP % "hipErrorIllegalAddress", "failed", "hipErrorIllegalAddress"),
    ("runner", HIP % "hipErrorNoDevice" + "; echo '[0 0 0]'; exit", "error", "machine is broken"),
    ("runner", "echo 'error while loading shared libraries' >&2; exit 127", "error", "started"),
]


def test_only_a_checked_result_passes(rocmlir):
    plug_in(GFX950)
    numbered = list(enumerate(OUTCOMES, 1))
    rocmlir.break_with(*(fault(o[0], o[1], f"*batchsize\\ {n}\\ *") for n, o in numbered))
    lines = "\n".join(CASE.replace("-n 1", f"-n {n}") for n, _ in numbered)

    ran = rocmlir.validate(case=lines, status=1)

    for result, (_, action, status, detail) in zip(ran.json["results"], OUTCOMES, strict=True):
        assert (result["status"], result["level"]) == (status, None), action
        assert detail in result["detail"]
        assert len(result["log"]) < 9000


def test_a_compilation_must_hold_a_binary(rocmlir):
    rocmlir.break_with(fault("driver", "echo module; exit"))

    assert "no gpu.binary" in only(rocmlir.validate(status=1))["detail"]


def test_nothing_applicable_and_no_case_are_not_passes(rocmlir):
    rocmlir.break_with(fault("applicability", "exit 1", "*gfx942*"))
    rejected = rocmlir.validate(arch="gfx942,gfx950", status=1)
    elsewhere = rocmlir.validate(case=f"{CASE} --arch gfx90a", status=1)

    assert rejected.json["verdict"] == elsewhere.json["verdict"] == "incomplete"
    assert "No case of rocmlir passed on gfx942" in rejected.message
    assert "none of its cases is for these GPUs" in elsewhere.message


def test_older_and_newer_trees(rocmlir):
    no_check = fault("applicability", "echo 'Invalid pipeline: applicability' >&2; exit 1")
    rocmlir.break_with('operations="conv2d conv2d_bwd_data"\n', no_check)
    folder = rocmlir.path / "external/llvm-project/llvm/bin"
    (folder / "mlir-runner").rename(folder / "mlir-cpu-runner")
    plug_in(GFX950)

    ran = rocmlir.validate(case=f"conv {SHAPE}")

    assert outcomes(ran) == [("passed", "gpu"), ("passed", "gpu"), ("not-applicable", None)]


def test_a_missing_part_of_the_build_is_an_error(rocmlir):
    plug_in(GFX950)
    (rocmlir.path / "lib/libconv-validation-wrappers.so").unlink()

    assert (
        "no libconv-validation-wrappers.so" in only(rocmlir.validate(status=1), "error")["detail"]
    )


def test_a_failure_can_be_reproduced_both_ways(rocmlir):
    plug_in(GFX950)
    rocmlir.break_with(fault("runner", "echo '[1 1 0]'; exit", "*bwd_data*"))

    failure = only(rocmlir.validate(case=f"conv {SHAPE}", status=1), "failed")

    assert (failure["operation"], failure["log"]) == ("backward-data", "[1 1 0]")
    assert subprocess.getoutput(failure["command"]) == "[1 1 0]"
    again = shlex.split(failure["reproduce"])[1:]
    repeated = only(syncer(*again, "--json", "-C", rocmlir.world.fork.path, status=1))
    assert repeated == failure


def test_the_quick_list_is_the_default(rocmlir):
    ran = rocmlir.validate(case=None, arch="gfx908")

    assert {r["detail"] for r in ran.json["results"]} == {"", "gfx908 has no fp8"}
    assert len({r["operation"] for r in ran.json["results"]}) == 3


def test_a_stock_toolchain_leaves_out_what_it_cannot_serve(world):
    world.configure(f'[validate]\nvalidators = ["rocmlir"]\n{ONE_KERNEL}')

    ran = world.json("validate", "--toolchain", tools(22), "--arch", "gfx950")
    named = world.json("validate", "--toolchain", tools(22), "--validator", "rocmlir", status=1)

    assert (only(ran)["validator"], ran.json["left_out"]) == ("conv", ["rocmlir"])
    assert "there is no rocmlir-gen" in named.message


@pytest.fixture
def sweep(rocmlir):
    plug_in(GFX950)
    rocmlir.world.configure('[validator.rocmlir]\ncases = []\nsweeps = ["conv_structure"]\n')
    return lambda *args, **options: rocmlir.validate(*args, case=None, **options)


def test_a_sweep_runs_on_the_gpu_that_is_here(sweep, rocmlir):
    before = set(rocmlir.path.iterdir())

    result = only(sweep())

    assert (result["level"], result["detail"]) == ("gpu", "4 passed, 0 invalid, 0 failed")
    assert set(rocmlir.path.iterdir()) == before
    assert sweep(arch="gfx942", status=1).json["verdict"] == "incomplete"


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize(
    ("stage", "action", "detail"),
    [
        ("runner", "echo '[0 0 0]'; exit", "wrong result"),
        ("runner", "exit", "printed nothing"),
        ("gen", "kill -SEGV $$", "rocmlir-gen crashed"),
        ("applicability", "kill -ABRT $$", "rocmlir-driver crashed"),
    ],
)
def test_a_sweep_hides_no_failure(sweep, rocmlir, stage, action, detail):
    rocmlir.break_with(fault(stage, action, "*bwd_data*h_l\\ 3*"))

    failure = only(sweep(status=1), "failed")

    assert detail in failure["detail"]
    assert "--padding_h_l 3" in failure["case"]
    assert failure["case"].endswith("--mfma=on")


def test_a_sweep_that_checked_nothing_or_another_gpu(sweep, rocmlir, monkeypatch):
    rocmlir.break_with(fault("applicability", "exit 1"))
    assert "0 passed, 4 invalid" in sweep(status=1).message

    rocmlir.break_with(fault("runner", HIP % "hipErrorNoDevice"))
    assert "machine is broken" in only(sweep(status=1), "error")["detail"]

    rocmlir.break_with()
    monkeypatch.setenv("STAND_IN_GPU", "gfx942")
    assert "ran on gfx942" in only(sweep(status=1), "error")["detail"]

    (rocmlir.path / "bin/parameterSweeps.py").write_text("")
    assert "no totals" in only(sweep(status=1), "failed")["detail"]
