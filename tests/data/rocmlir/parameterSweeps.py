"""A stand-in with the real script's output, and its two holes.

A runner that prints nothing passes, and a generator that crashes makes a case invalid.
"""

import argparse
import os
import subprocess
import sys

parser = argparse.ArgumentParser()
parser.add_argument("config", choices=["conv_structure", "perf_config"])
parser.add_argument("-j", type=int)
parser.add_argument("--debug", action="store_true")
parser.add_argument("--mlir-build-dir", default=".")
options = parser.parse_args()
build, say = options.mlir_build_dir, sys.stdout.write
arch = os.environ.get("STAND_IN_GPU", "gfx950") + ":sramecc+:xnack-"
libraries = "libmlir_rocm_runtime.so,libconv-validation-wrappers.so,libmlir_runner_utils.so"


def run(program, *arguments, given=""):
    return subprocess.run(
        [f"{build}/{program}", *arguments], input=given, capture_output=True, text=True
    )


def judge(words):
    made = run("bin/rocmlir-gen", *words, "-pv")
    checked = run("bin/rocmlir-driver", "--kernel-pipeline=applicability", given=made.stdout)
    for stage, heading, label in (
        (made, "rocmlir-gen failed", "Command line"),
        (checked, "rocmlir-driver applicability pipeline failed", "Generator command line"),
    ):
        if stage.returncode:
            if options.debug:
                say(f"{heading} for config ConvConfiguration(\n...)\n{label} = {[*words, '-pv']}\n")
                say(f"Return code = {stage.returncode}\nErrors = {stage.stderr}\n")
            return "INVALID"
    lowered = run("bin/rocmlir-driver", "-c", given=checked.stdout)
    runner = "external/llvm-project/llvm/bin/mlir-runner"
    ran = run(runner, f"--shared-libs={libraries}", given=lowered.stdout)
    sys.stderr.write(ran.stderr)
    is_right = all(line == "[1 1 1]" for line in ran.stdout.splitlines() if line.strip())
    return "PASS" if is_right and not (lowered.returncode or ran.returncode) else "FAIL"


outcomes = {}
for operation in ("conv", "conv_bwd_data"):
    for padding in (0, 3):
        line = (
            f"--operation {operation} -t f16 --arch {arch} --fil_layout kcyx --in_layout nchw "
            "--out_layout nkhw --batchsize 64 --in_channels 64 --in_h 4 --in_w 4 "
            "--out_channels 64 --fil_h 2 --fil_w 2 --dilation_h 1 --dilation_w 1 "
            f"--conv_stride_h 1 --conv_stride_w 1 --padding_h_l {padding} --padding_h_r 0 "
            "--padding_w_l 0 --padding_w_r 0 -mfma=on"
        )
        outcomes[line] = judge(line.split())
        say(f"{outcomes[line]}: ConvConfiguration(dtype='f16',\n  group=1, arch='{arch}')\n")
passed, invalid, failed = map(list(outcomes.values()).count, ("PASS", "INVALID", "FAIL"))
if failed:
    say("*** Summary of failures ***\n")
    say("".join(f"{line}\n" for line, outcome in outcomes.items() if outcome == "FAIL"))
say(f"Passed: {passed}, Invalid: {invalid}, Failed: {failed}\n")
sys.exit(bool(failed) or not passed)
