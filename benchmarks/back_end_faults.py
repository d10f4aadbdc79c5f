"""Story 1, and one-line faults in the AMDGPU back end, on a real build of LLVM 19.

    python -m benchmarks.back_end_faults DIR [--relink]

Each change lands as an upstream PR, is picked, and is validated by `conv` alone. DIR is that of
`benchmarks.real_llvm`.
"""

import argparse
import json
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from benchmarks.real_llvm import BACK_END, Forked, edited, prepared, row
from benchmarks.relinked_llc import ninja_file

# LLVM 19 does not know gfx950.
GPUS = ("--arch", "gfx908,gfx90a,gfx942,gfx1030,gfx1100,gfx1201")


class Edit(NamedTuple):
    what: str
    file: str
    pattern: str
    new: str


# What llvm/llvm-project#164911 describes: a partial reload also uses the whole tuple.
FIX = Edit(
    "the fix for 164911",
    "SIRegisterInfo.cpp",
    r"(\n  \}\n\n  if \(ScratchOffsetRegDelta != 0\))",
    r"\n    if (!IsStore && RemEltSize != EltSize)"
    r"\n      MIB.addReg(ValueReg, RegState::Implicit);\1",
)

# These were chosen before the checks and the tiled form were written. Do not tune them.
FAULTS = (
    Edit(
        "waits: a count is one too high",
        "SIInsertWaitcnts.cpp",
        r"std::min\(UB - ScoreToWait, ",
        "std::min(UB - ScoreToWait + 1, ",
    ),
    Edit(
        "waits: scalar loads are taken to return in order",
        "SIInsertWaitcnts.cpp",
        r"if \(T == SmemAccessCounter && hasPendingEvent\(SMEM_ACCESS\)\)",
        "if (false)",
    ),
    Edit(
        "waits: a register that is being loaded may be overwritten",
        "SIInsertWaitcnts.cpp",
        r"if \(Op\.isUse\(\) \|\| !updateVMCntOnly\(MI\) \|\|",
        "if (Op.isUse() ||",
    ),
    Edit(
        "waits: VGPRs are freed while a spill is outstanding",
        "SIInsertWaitcnts.cpp",
        r"!ScoreBrackets\.hasPendingEvent\(SCRATCH_WRITE_ACCESS\)",
        "true",
    ),
    Edit(
        "hazards: a 32x32 MFMA's result is read one wait state early",
        "GCNHazardRecognizer.cpp",
        r"SMFMA32x32WriteVgprVALUMemExpReadWaitStates = 19",
        "SMFMA32x32WriteVgprVALUMemExpReadWaitStates = 18",
    ),
    Edit(
        "hazards: a VALU's SGPR is read one wait state early",
        "GCNHazardRecognizer.cpp",
        r"VALUWriteSGPRVALUReadWaitstates = 2",
        "VALUWriteSGPRVALUReadWaitstates = 1",
    ),
    Edit(
        "hazards: a wide store's data is overwritten early",
        "GCNHazardRecognizer.cpp",
        r"VALUWaitStates = ST\.hasGFX940Insts\(\) \? 2 : 1",
        "VALUWaitStates = 0",
    ),
    Edit(
        "spills: each part of a tuple goes to the first part's place",
        "SIRegisterInfo.cpp",
        r"MIB\.addImm\(Offset \+ RegOffset\)",
        "MIB.addImm(Offset)",
    ),
    Edit(
        "spills: an SGPR is saved to the wrong lane",
        "SIRegisterInfo.cpp",
        r"\.addImm\(Spill\.Lane\)",
        ".addImm(Spill.Lane ^ 1)",
    ),
    Edit(
        "LDS: a fence does not wait for LDS, on gfx9",
        "SIMemoryLegalizer.cpp",
        r"LGKMCnt \|= IsCrossAddrSpaceOrdering;",
        "LGKMCnt |= false;",
    ),
    Edit(
        "LDS: two merged stores swap their offsets, but not their data",
        "SILoadStoreOptimizer.cpp",
        r"std::swap\(Data0, Data1\);",
        "",
    ),
    Edit(
        "LDS: two merged loads lose their stride of 64",
        "SILoadStoreOptimizer.cpp",
        r"CI\.UseST64 = true;",
        "CI.UseST64 = false;",
    ),
    Edit(
        "buffers: the base address loses its top byte",
        "SIISelLowering.cpp",
        r"SDValue Mask = DAG\.getConstant\(0x0000ffff, Loc",
        "SDValue Mask = DAG.getConstant(0x000000ff, Loc",
    ),
    Edit(
        "buffers: the size and the flags change places",
        "SIISelLowering.cpp",
        r"NewHighHalf, NumRecords, Flags\);",
        "NewHighHalf, Flags, NumRecords);",
    ),
)


def pick(world: Forked, edit: Edit) -> str:
    """Land the edit upstream, and return the branch that holds its pick and no other."""
    number = world.land(edited(world.upstream, f"{BACK_END}/{edit.file}", edit.pattern, edit.new))
    world.syncer("pick", number, "--branch", f"pr-{number}")
    return f"pr-{number}"


def story_one(world: Forked) -> None:
    options = ("--against", "main", "--validator", "conv", *GPUS)
    report = world.syncer("validate", pick(world, FIX), *options, status=None).json
    changes = report["against"]["changes"]
    moved = [f"{c['change']}: {c['arch']} `{c['case']}`" for c in changes if c["change"] == "fixed"]
    tally = Counter(change["change"] for change in changes)
    row(FIX.what, f"{report['verdict']}, {dict(tally)}; {'; '.join(moved)}")


def fault(world: Forked, edit: Edit) -> bool:
    branch = pick(world, edit)
    ran = world.syncer("validate", branch, "--validator", "conv", *GPUS, status=None)
    new = [r for r in ran.json["results"] if r["status"] == "failed" and not r["inherited"]]
    if any(result["validator"] != "conv" for result in new):
        raise RuntimeError(f"{edit.what}: {new[0]['detail']}")
    if ran.json["verdict"] == "incomplete":
        raise RuntimeError(f"{edit.what}: no verdict. Run `syncer validate` in {world.fork}")
    rules = sorted({rule for result in new for rule in result["rules"] or ["a crash"]})
    row(edit.what, f"{ran.json['verdict']} | {len(new)} | {', '.join(rules)}")
    return bool(new)


def measure(world: Forked) -> None:
    story_one(world)
    print("\n| fault | verdict | kernels that fail | rules |\n" + "| --- " * 4 + "|")
    print(f"Stopped: {sum(fault(world, edit) for edit in FAULTS)} of {len(FAULTS)}")


def relink(world: Forked) -> None:
    """Replace the fork's build with one that compiles only the files that the edits touch."""
    rules, config = world.fork.with_name("relink.ninja"), world.fork / "syncer.toml"
    rules.write_text(ninja_file({edit.file for edit in (FIX, *FAULTS)}))
    commands = f"commands = {json.dumps([['ninja', '-f', str(rules)]])}"
    config.write_text(re.sub(r"(?ms)^commands = .*?^\]", commands, config.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", metavar="DIR", type=Path)
    parser.add_argument(
        "--relink", action="store_true", help="take the unedited files from Debian's libraries"
    )
    args = parser.parse_args()
    world = Forked(prepared(args.directory))
    if args.relink:
        relink(world)
    measure(world)


if __name__ == "__main__":
    main()
