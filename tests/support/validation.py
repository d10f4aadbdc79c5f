"""A stand-in build of rocMLIR, made GPUs, and ways to read a report."""

import json
import subprocess
from pathlib import Path

from syncer.validate import executor
from tests.support.world import require

DATA = Path(__file__).parents[1] / "data"
INSTALL = DATA / "rocmlir/install"
CRASH = DATA / "conv-scavenge-crash.ll"
SHAPE = "-f NCHW -I NCHW -O NCHW -n 1 -c 8 -H 6 -W 6 -k 8 -y 3 -x 3"
CASE = f"convfp16 -F 1 {SHAPE} -p 0 -q 0 -u 1 -v 1 -l 1 -j 1 -g 1"
TINY = DATA / "one-kernel.txt"
ONE_KERNEL = f"[validator.conv]\ncases = [{json.dumps(str(TINY))}]\n"
"""For a config, where the built-in suite's whole list is not the point."""


def tools(version):
    return require(f"llc-{version}").resolve().parent


def toml(value):
    return json.dumps(value, default=str)


def fault(stage, action, when="*"):
    """A line for the stand-ins' `faults` file."""
    return f'case "$stage $case" in {stage}\\ {when}) {action};; esac\n'


def plug_in(*versions):
    """Make the kernel's account of a CPU and these GPUs."""
    for node, version in enumerate((0, *versions)):
        file = executor.TOPOLOGY / str(node) / "properties"
        file.parent.mkdir(parents=True)
        file.write_text(f"simd_count 4\ngfx_target_version {version}\nvendor_id 4098\n")


def outcomes(ran):
    return [(result["status"], result["level"]) for result in ran.json["results"]]


def by_gpu(ran):
    return {result["arch"]: (result["status"], result["level"]) for result in ran.json["results"]}


def only(ran, status=None):
    [result] = [r for r in ran.json["results"] if status in (None, r["status"])]
    return result


class Rocmlir:
    def __init__(self, world, name="rocmlir build"):
        self.world, self.path = world, world.root / name
        subprocess.run([INSTALL, self.path], check=True, cwd=world.root)

    def break_with(self, *faults):
        (self.path / "faults").write_text("".join(faults))

    def calls(self, kind):
        rows = (self.path / "calls").read_text().splitlines()
        return [row for row in rows if row.startswith(kind)]

    def validate(self, *args, case=CASE, arch="gfx950", status=0):
        options = ("--toolchain", self.path, "--validator", "rocmlir")
        options += ("--case", case) if case else ()
        options += ("--arch", arch) if arch else ()
        return self.world.json("validate", *options, *args, status=status)
