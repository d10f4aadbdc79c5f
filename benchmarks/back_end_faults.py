"""How many one-line faults in LLVM 19's AMDGPU back end the built-in convolutions stop.

    python -m benchmarks.back_end_faults SOURCE DIR

SOURCE is LLVM 19's tree. DIR keeps a relinked `llc` for each fault, and one without any. A fault is
stopped if a kernel fails, and would not be excused by how it fails without the fault.
"""

import argparse
import json
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from benchmarks.real_llvm import BACK_END, edited, prepared, row
from benchmarks.relinked_llc import ninja_file
from benchmarks.shell import git, syncer
from syncer.validate.inherited import held_against
from syncer.validate.record import from_json
from syncer.validate.results import Result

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

# These were chosen without sight of the kernels. Do not tune the kernels to them.
FAULTS = (
    Edit(
        "selection: a 25-bit factor goes to a 24-bit multiply",
        "AMDGPUCodeGenPrepare.cpp",
        r"(numBitsUnsigned\(LHS\)\) <=) 24",
        r"\1 25",
    ),
    Edit(
        "combines: a byte permute takes a 16-bit element's index as a byte index",
        "SIISelLowering.cpp",
        r"VecIdx \* 2 \+ Index",
        r"VecIdx + Index",
    ),
    Edit(
        "combines: a dot4 skips its byte permutes though its operands' byte orders differ",
        "SIISelLowering.cpp",
        r"== Src1s\.begin\(\)->PermMask",
        r"== Src0s.begin()->PermMask",
    ),
    Edit(
        "selection: a packed operand keeps the modifiers of a failed match",
        "AMDGPUISelDAGToDAG.cpp",
        r"\bMods = VecMods;",
        r"Mods |= VecMods;",
    ),
    Edit(
        "folding: a packed splat constant loses its high half",
        "SIFoldOperands.cpp",
        r"ModVal & ~\(SISrcMods::OP_SEL_0 \| SISrcMods::OP_SEL_1\)",
        r"ModVal & ~SISrcMods::OP_SEL_0",
    ),
    Edit(
        "folding: an FMA that takes a literal loses its negation or clamp",
        "SIInstrInfo.cpp",
        r"hasAnyModifiersSet\(UseMI\)",
        r"hasModifiersSet(UseMI, AMDGPU::OpName::omod)",
    ),
    Edit(
        "shrinking: an OR with one bit becomes an s_bitset1 counted from the wrong end",
        "SIShrinkInstructions.cpp",
        r"countr_zero\(Imm\)",
        r"countl_zero(Imm)",
    ),
    Edit(
        "SDWA: a signed bit-field extract is zero-extended",
        "SIPeepholeSDWA.cpp",
        r", Opcode != AMDGPU::V_BFE_U32_e64\)",
        r")",
    ),
    Edit(
        "addresses: a sign-extended index is used as a global access's unsigned offset",
        "AMDGPUISelDAGToDAG.cpp",
        r"if \(Op\.getOpcode\(\) != ISD::ZERO_EXTEND\)",
        r"if (!ISD::isExtOpcode(Op.getOpcode()))",
    ),
    Edit(
        "addresses: a split flat offset keeps one bit too many in its immediate",
        "SIInstrInfo.cpp",
        r"getNumFlatOffsetBits\(ST\) - 1",
        r"getNumFlatOffsetBits(ST)",
    ),
    Edit(
        "merging: a rebased pair of stride-64 LDS accesses loses its low offset bits",
        "SILoadStoreOptimizer.cpp",
        r"Min & maskTrailingOnes<uint32_t>\(6\)",
        r"Min & maskTrailingOnes<uint32_t>(5)",
    ),
    Edit(
        "waits: at a join, one path's pending loads are shifted by the other path's amount",
        "SIInsertWaitcnts.cpp",
        r"OtherScore \+ M\.OtherShift",
        r"OtherScore + M.MyShift",
    ),
    Edit(
        "hazards: a transcendental's result is read with no wait state",
        "GCNHazardRecognizer.cpp",
        r"(hasTransForwardingHazard\(\) && )!",
        r"\1",
    ),
    Edit(
        "hazards: an MFMA reads a VALU's result one wait state early",
        "GCNHazardRecognizer.cpp",
        r"LegacyVALUNotDotWritesVGPRWaitStates = 2",
        r"LegacyVALUNotDotWritesVGPRWaitStates = 1",
    ),
    Edit(
        "spills: a large spill offset is not scaled by the wave size",
        "SIRegisterInfo.cpp",
        r"if \(!IsFlat && !UseVGPROffset\)",
        r"if (!IsFlat && UseVGPROffset)",
    ),
    Edit(
        "control flow: a merged lane mask keeps the old bits of the wrong lanes",
        "SILowerI1Copies.cpp",
        r"get\(AndN2Op\), PrevMaskedReg",
        r"get(AndOp), PrevMaskedReg",
    ),
    Edit(
        "VOPD: an instruction is paired with the one whose result it reads",
        "GCNVOPDUtils.cpp",
        r"FirstMI\.modifiesRegister",
        r"SecondMI.modifiesRegister",
    ),
    Edit(
        "float modes: an f32 division switches the f16 and f64 denormal bits, not the f32 ones",
        "SIISelLowering.cpp",
        r"encode\(ID_MODE, 4, 2\)",
        r"encode(ID_MODE, 6, 2)",
    ),
    Edit(
        "descriptors: the AGPRs' offset is rounded down into the VGPRs",
        "AMDGPUAsmPrinter.cpp",
        r"alignTo\(std::max\(1, Info\.NumVGPR\), 4\)",
        r"std::max(4, Info.NumVGPR)",
    ),
    Edit(
        "encodings: the f16 inline constant -0.5 is encoded as 0.5",
        "MCTargetDesc/AMDGPUMCCodeEmitter.cpp",
        r"Val == 0x3800\)",
        r"(Val & 0x7FFF) == 0x3800)",
    ),
)


def toolchain(source: Path, directory: Path, name: str, edit: Edit | None) -> Path:
    """The directory of an `llc` with one edit, which is linked unless DIR has it."""
    tools, work = directory / name / "bin", directory / "work"
    if not (tools / "llc").exists():
        for part in (BACK_END, "llvm/tools/llc", "llvm/include"):
            shutil.copytree(source / part, work / part, dirs_exist_ok=True)
        if edit:
            [(path, text)] = edited(work, f"{BACK_END}/{edit.file}", edit.pattern, edit.new).items()
            (work / path).write_text(text)
        (work / "build.ninja").write_text(ninja_file([edit.file] if edit else []))
        subprocess.run(["ninja", "-C", work, "--quiet"], check=True)
        shutil.copytree(work / "build/bin", tools, symlinks=True)
    return tools


def results_of(fork: Path, tools: Path) -> tuple[Result, ...]:
    report = syncer(fork, "validate", "--validator", "conv", "--toolchain", str(tools), *GPUS)
    return from_json(json.dumps(report), str(tools)).results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", metavar="SOURCE", type=Path)
    parser.add_argument("directory", metavar="DIR", type=Path)
    args = parser.parse_args()
    directory = prepared(args.directory)
    git(directory, "init", "-q", "-b", "main", fork := directory / "fork")
    git(fork, "commit", "-q", "--allow-empty", "-m", "Start")
    (fork / "syncer.toml").write_text(
        '[upstream]\nrepo = "llvm/llvm-project"\n[fork]\nbranch = "main"\nlayout = "plain"\n'
    )
    clean = results_of(fork, toolchain(args.source, directory, "clean", None))
    code, stopped = {result.key: result.code for result in clean}, 0
    print("| fault | kernels changed | newly failing | checked less |\n" + "| --- " * 4 + "|")
    for number, edit in enumerate(FAULTS, 1):
        tools = toolchain(args.source, directory, f"{number:02}", edit)
        results = held_against(results_of(fork, tools), clean)
        changed = sum(result.code != code[result.key] for result in results)
        failing = sum(result.is_new_failure for result in results)
        fallen = sum(bool(result.fell_from) for result in results)
        stopped += bool(failing or fallen)
        row(edit.what, f"{changed} | {failing} | {fallen}")
    print(f"Stopped: {stopped} of {len(FAULTS)}")


if __name__ == "__main__":
    main()
