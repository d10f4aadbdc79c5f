"""Level `gpu`, on a made sysfs tree: the real HIP without a device, and a stand-in for the rest."""

import ctypes.util
import os
import subprocess
from pathlib import Path

import pytest

from syncer.validate.executor import Executor
from syncer.validate.validators.conv import hip_launch
from tests.support.kernels import editing_llc
from tests.support.validation import DATA, ONE_KERNEL, by_gpu, only, plug_in, toml, tools
from tests.support.world import require

GFX942 = 90402


def need(is_present, package):
    if not is_present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{package} is not installed")


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    need(Path("/usr/include/hip/hip_runtime_api.h").exists(), "libamdhip64-dev")
    need((tools(22) / "ld.lld").exists(), "lld-22")
    rocm = tmp_path_factory.mktemp("rocm")
    (rocm / "lib").mkdir()
    options = ["-shared", "-fPIC", "-D__HIP_PLATFORM_AMD__", "-o", rocm / "lib/libamdhip64.so"]
    subprocess.run([require("gcc"), *options, DATA / "hip.c"], check=True)
    return rocm


@pytest.fixture
def validate(world, stand_in, monkeypatch):
    plug_in(GFX942)
    world.configure(ONE_KERNEL)
    monkeypatch.setenv("ROCM_PATH", str(stand_in))

    def run(*options, arch="gfx942", toolchain=None, status=0):
        chosen = ("--toolchain", toolchain or tools(22), "--arch", arch)
        return world.json("validate", *chosen, *options, status=status)

    return run


def test_only_the_gpu_that_is_here_reaches_that_level(validate):
    ran = validate(arch="gfx942,gfx950")

    assert by_gpu(ran) == {"gfx942": ("passed", "gpu"), "gfx950": ("passed", "emulated")}


def test_a_launch_has_its_grid_and_its_scalar_arguments(validate):
    case = f"{(DATA / 'one-kernel.txt').read_text().strip()} --shapes runtime"

    assert only(validate("--case", case))["level"] == "gpu"


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("wrong", "failed", "on the GPU, 1 of the output's 240 elements are wrong"),
        ("idle", "failed", "240 of the output's 240 elements are never written"),
        ("stray", "failed", "writes outside the output"),
        ("address", "failed", "hipDeviceSynchronize gave hipErrorIllegalAddress"),
        ("abort", "failed", "on the GPU, the run crashed"),
        ("image", "error", "hipModuleLoadData gave hipErrorInvalidImage"),
        ("busy", "error", "hipModuleLaunchKernel gave hipErrorOutOfMemory"),
        ("memory", "error", "hipMalloc gave hipErrorOutOfMemory"),
    ],
)
def test_a_bad_run_never_passes(validate, monkeypatch, fault, status, words):
    monkeypatch.setenv("HIP_FAULT", fault)

    result = only(validate(status=1), status)

    assert words in result["detail"]
    assert result["failed_at"] == ("gpu" if status == "failed" else None)


@pytest.mark.exhaustive
def test_a_kernel_that_hangs_meets_the_time_limit(validate, world, monkeypatch):
    monkeypatch.setenv("HIP_FAULT", "hang")
    world.configure(f"{ONE_KERNEL}timeout = 15\n")

    assert only(validate(status=1))["detail"] == "on the GPU, the run ran past its time limit"


def test_the_real_hip_without_a_device_is_a_broken_machine(validate, monkeypatch):
    need(ctypes.util.find_library("amdhip64"), "libamdhip64-5")
    if Path("/dev/kfd").exists():
        pytest.skip("this machine has a device")
    monkeypatch.delenv("ROCM_PATH")

    result = only(validate(status=1), "error")

    assert "hipGetDeviceCount gave hipErrorNoDevice" in result["detail"]
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "-1")
    assert only(validate())["level"] == "emulated"


def test_a_gpu_without_hip_stays_emulated(validate, monkeypatch):
    """The child is given a loader that finds no library."""
    real = Executor.run
    without = "import ctypes\ndef fail(name): raise OSError\nctypes.CDLL = fail\n"

    def run(self, call):
        if call.gpu:
            call.argv[-1] = without + Path(hip_launch.__file__).read_text()
        return real(self, call)

    monkeypatch.setattr(Executor, "run", run)

    result = only(validate("--require", "gpu", status=1), "passed")

    assert result["level"] == "emulated"
    assert "Install ROCm" in result["held_back"]


def test_the_gpu_runs_what_the_emulator_does_not_know(validate, world):
    toolchain = editing_llc(world, "s/s_endpgm/v_cubeid_f32 v0, v0, v0, v0\\n s_endpgm/")
    (world.fork.path / toolchain / "ld.lld").symlink_to(tools(22) / "ld.lld")

    result = only(validate(toolchain=toolchain))

    assert (result["level"], result["held_back"]) == ("gpu", None)


def test_through_a_launcher(validate, world, stand_in, monkeypatch):
    monkeypatch.delenv("ROCM_PATH")
    launcher = ["sh", "-c", f'echo Welcome; ROCM_PATH={stand_in} exec "$@"', "launcher"]
    world.configure(f"{ONE_KERNEL}[launcher]\ngfx942 = {toml(launcher)}\n")

    assert only(validate("--require", "gpu"))["level"] == "gpu"
