"""Whether a wait covers each memory operation before anything depends on it.

From each operation, every path is followed until a wait covers it. The rules are those of
`generateWaitcntInstBefore` in LLVM's SIInsertWaitcnts.cpp, and of the pull requests named below.
Section 4.4 of AMD's CDNA 4 ISA guide describes the counters.
"""

from collections.abc import Iterator

from syncer.amdgpu.checks.flow import Finding, Flow
from syncer.amdgpu.checks.instruction import Instruction, RegisterSet, Unit, first_name, whole
from syncer.amdgpu.counters import Counter
from syncer.amdgpu.targets import Target

DEALLOC = "s_sendmsg sendmsg(MSG_DEALLOC_VGPRS)"
_RETURN = "s_setpc_b64 s[30:31]"

_PROBLEMS = {
    "wait-before-read": "reads {register}, which {first} may still be loading",
    "wait-before-write": "writes {register}, which {first} may still be loading",
    "wait-before-return": "returns while {first} may still be loading {register}",
    # llvm/llvm-project#157795 for gfx11, and #165587 for gfx12.
    "wait-for-d16": "uses {register} while {first} may still write the whole register",
    # llvm/llvm-project#178461. The message also frees the wave's scratch memory.
    "wait-before-dealloc": "frees the VGPRs while {first} may still be storing {register}",
}


def missing_waits(flow: Flow) -> Iterator[Finding]:
    """The uses that come before their wait: at most one for each memory operation."""
    frees_vgprs = any(line.text == DEALLOC for line in flow.lines)
    for start, operation in flow.instructions.items():
        is_spill = frees_vgprs and operation.mnemonic.startswith("scratch_store")
        if operation.raises and (operation.writes or is_spill):
            findings = (f for c in operation.raises for f in _before_its_wait(flow, start, c))
            if finding := next(findings, None):
                yield finding


def _before_its_wait(flow: Flow, start: int, counter: Counter) -> Iterator[Finding]:
    operation, target = flow.instructions[start], flow.target
    is_in_order = _is_in_order(operation, target)
    # An operation waits to be issued while its counter is full, so the oldest has then finished.
    # Newer LLVMs rely on that, and ROCm/rocm-systems#10926 gives the capacities.
    capacity = 15 if counter is Counter.LDS and target.generation == 9 else 63

    def advance(instruction: Instruction, younger: int) -> int | None:
        if instruction.waits and instruction.waits.get(counter, younger + 1) <= younger:
            return None
        follows = counter in instruction.raises and _is_in_order(instruction, target)
        younger += is_in_order and follows
        return younger if younger < capacity else None

    at_stake = whole(operation.writes)
    for index, later, _ in flow.walk(start, advance):
        matters = (later.reads | later.writes) & at_stake or later.text in (DEALLOC, _RETURN)
        if matters and (broken := _rule_broken(operation, later, counter, target)):
            rule, registers = broken
            problem = f"{_PROBLEMS[rule]}: no wait for {counter.name_on(target)} covers it"
            first, second = flow.lines[start], flow.lines[index]
            yield Finding(rule, first, second, first_name(registers), problem)


def _rule_broken(
    operation: Instruction, later: Instruction, counter: Counter, target: Target
) -> tuple[str, RegisterSet] | None:
    if later.text == DEALLOC:
        return None if operation.writes else ("wait-before-dealloc", operation.operands[1])
    if later.text == _RETURN:
        return ("wait-before-return", operation.writes) if operation.writes else None
    if read := later.reads & operation.writes:
        return "wait-before-read", read
    written = later.writes & operation.writes
    if written and not _writes_after(later, operation, counter, target):
        return "wait-before-write", written
    if later.unit is Unit.VALU and target.generation >= 11:
        return "wait-for-d16", (later.reads | later.writes) & whole(operation.writes)
    return None


def _is_in_order(operation: Instruction, target: Target) -> bool:
    is_flat = len(operation.raises) > 1
    return operation.unit is not Unit.SMEM and not (is_flat and target.generation == 9)


def _writes_after(later: Instruction, load: Instruction, counter: Counter, target: Target) -> bool:
    """Whether a later load's result is sure to land last. On gfx12, only LDS keeps that order."""
    if later.raises != (counter,) or load.unit is Unit.SMEM:
        return False
    return counter is Counter.LDS or target.generation < 12
