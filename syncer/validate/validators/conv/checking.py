"""The one path from a compiler's code object to a verdict on each of its kernels.

The object is decoded, its waits and hazards are checked, it is emulated against NumPy, and it is
run on the GPU if there is one. None of that depends on which compiler wrote it.

The checks and the emulation depend on nothing but the bytes, so a pass is kept in the cache, and
the kernels that a branch leaves alone cost only their compile. A GPU is asked every time.
"""

import hashlib
import json
import re
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import astuple, replace
from functools import cache
from pathlib import Path

import numpy as np

import syncer
from syncer.amdgpu.code_object import BadObjectError, CodeObject, ObjectKernel
from syncer.cache import Cache
from syncer.conv.launch import Launch, Plan, Scalar, too_large_to_check
from syncer.conv.reference import UNWRITTEN, Sample
from syncer.files import digest
from syncer.fork.session import cache_directory
from syncer.process import Exit
from syncer.validate.executor import BrokenError, Call, check_machine
from syncer.validate.results import NO_DECODER, Level, Resources
from syncer.validate.validator import JobContext
from syncer.validate.validators.conv import hip_launch
from syncer.validate.validators.conv.decoding import OBJDUMP, Decoder, Disassembly, find_decoder
from syncer.validate.validators.conv.inspection import NUMPY, Inspection, Task, run_inspection
from syncer.validate.validators.conv.outcome import WRONG_OUTPUT, KernelError, Outcome, TooSlowError

_LDS_NOT_CHECKED = "only the emulator can tell whether its waits and barriers order LDS"
# Around each buffer. A stray write shows in it, and a stray read gets a number that spoils a sum.
_MARGIN = bytes([UNWRITTEN]) * 4096
_MOST_CHATTER = 1 << 20


class _NoRuntimeError(Exception):
    """This machine has the GPU, but nothing to run a kernel with."""


def check_kernels(
    code: bytes | Sequence[bytes],
    plans: Sequence[Plan],
    gpu: str,
    context: JobContext,
    limit: float,
    assembly: str | None = None,
) -> list[Outcome]:
    """Check and run the plans of one code object, and return an outcome for each.

    A plan's kernels may also be spread over several objects, and are then only emulated.
    The compiler's `assembly` is read only if no disassembler knows the GPU. Raises KernelError if
    the object as a whole is unusable, and BrokenError if the machine is at fault.
    """
    decoder = find_decoder(context.toolchain, gpu)
    objects = [code] if isinstance(code, bytes) else code
    try:
        found = [CodeObject(data) for data in objects]
        for each in found:
            each.require_gpu(gpu)
        homes = {name: each for each in found for name in each.kernel_names}
        kernels = [[homes.get(n, found[0]).kernel(n) for n in plan.symbols] for plan in plans]
        described = [_described(own, decoder) for own in kernels]
    except BadObjectError as error:
        raise KernelError(f"the compiler exited with status 0, but {error}") from None

    def inspect(new: Sequence[Plan]) -> list[Inspection]:
        listings = {
            each.data: _decode(each, decoder, context, limit) if decoder else str(assembly)
            for each in found
        }
        return run_inspection(Task(gpu, listings, new, limit), context.executor)

    if decoder or assembly:
        questions = [_question(*pair, found[0], gpu) for pair in zip(plans, described, strict=True)]
        inspections = _unless_passed_before(questions, plans, inspect, context.fresh)
    else:
        inspections = [_undecoded(gpu)] * len(plans)
    outcomes = []
    for plan, inspection, outcome in zip(plans, inspections, described, strict=True):
        try:
            outcome = _after_emulation(outcome, inspection)
            if context.executor.has(gpu) and len(objects) == 1:
                outcome = _on_the_gpu(outcome, objects[0], plan, gpu, context, limit)
        except (KernelError, BrokenError) as error:
            outcome = replace(outcome, error=error)
        outcomes.append(outcome)
    return outcomes


def check_functions(
    code: bytes, gpu: str, context: JobContext, limit: float, assembly: str | None = None
) -> Outcome | None:
    """Check every function of an object that has no plan, and so cannot be run.

    With `assembly`, which alone shows what is inline, that is checked and not the disassembly.
    Returns None if the object has no function.
    """
    decoder = find_decoder(context.toolchain, gpu)
    try:
        found = CodeObject(code)
        outcome = _described([found.kernel(name) for name in found.kernel_names], decoder)
    except BadObjectError as error:
        raise KernelError(f"the compiler exited with status 0, but {error}") from None
    if not (names := list(found.functions)):
        return None
    outcome = replace(
        outcome, code=digest([outcome.code, [f.data.hex() for f in found.functions.values()]])
    )
    if listing := assembly or (decoder and _decode(found, decoder, context, limit)):
        inspections = run_inspection(Task(gpu, {code: listing}, names, limit), context.executor)
    else:
        inspections = [_undecoded(gpu)] * len(names)
    if assembly:
        outcome = replace(outcome, decoder=NO_DECODER)
    for name, inspection in zip(names, inspections, strict=True):
        if first := inspection.failure:
            counts = sum((each.counts for each in inspections), Counter[str]())
            failure = KernelError(f"in {name[:80]}, {first}", first.log, counts=counts)
            return replace(outcome, error=failure)
    return replace(
        outcome,
        level=Level.COMPILED,
        unchecked=next(filter(None, (each.unchecked for each in inspections)), None),
        held_back=_LDS_NOT_CHECKED if any(each.shares_lds for each in inspections) else None,
    )


def _undecoded(gpu: str) -> Inspection:
    """The inspection of code that has neither a disassembly nor the compiler's assembly."""
    reason = f"no {OBJDUMP} here knows {gpu}, so its code cannot be read"
    return Inspection(obstacle=reason, unknown=["undecoded code"])


def _unless_passed_before(
    questions: Sequence[str],
    plans: Sequence[Plan],
    inspect: Callable[[Sequence[Plan]], list[Inspection]],
    fresh: bool,
) -> list[Inspection]:
    """Each plan's inspection: a pass from the cache, or a new one, which is kept if it passes."""
    directory, inspections = cache_directory() / "kernels", {}
    with suppress(OSError):  # without it, nothing is kept
        directory.mkdir(parents=True, exist_ok=True)
    with closing(Cache(directory)) as passes:
        passes.load(asked := () if fresh else questions)
        for question in asked:
            if answer := passes.get(question):
                inspections[question] = Inspection(**json.loads(answer))
        new = {q: plan for q, plan in zip(questions, plans, strict=True) if q not in inspections}
        for question, found in zip(new, inspect(list(new.values())) if new else (), strict=True):
            inspections[question] = found
            if not (found.failure or found.is_overdue):
                facts = {"unknown": found.unknown, "obstacle": found.obstacle}
                passes.put(question, json.dumps(facts).encode())
    return [inspections[question] for question in questions]


def _question(plan: Plan, described: Outcome, code: CodeObject, gpu: str) -> str:
    """All that decides a plan's inspection. A kernel's name does not, and differs by its module."""
    launches = tuple(
        replace(launch, symbol=str(plan.symbols.index(launch.symbol))) for launch in plan.launches
    )
    facts = gpu, code.may_replay, described.code, described.decoder, _checks_digest()
    return f"kernel {digest([facts, repr(replace(plan, launches=launches))])}"


@cache
def _checks_digest() -> str:
    """A digest of the code that checks a kernel, with the version of NumPy."""
    root = Path(syncer.__file__).parent
    folders = root / "amdgpu", root / "conv", Path(__file__).parent
    files = sorted(file for folder in folders for file in folder.rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest() + np.__version__


def _decode(code: CodeObject, decoder: Decoder, context: JobContext, limit: float) -> Disassembly:
    waves = (code.kernel(name).descriptor.wave for name in code.kernel_names)
    return decoder.decode(code.data, max(waves, default=None), context.executor, limit)


def _described(kernels: Sequence[ObjectKernel], decoder: Decoder | None) -> Outcome:
    """The facts about some kernels that hold whether they pass or fail."""
    each = [astuple(_resources(kernel)) for kernel in kernels]
    return Outcome(
        resources=Resources(*map(max, zip(*each, strict=True))) if each else None,
        code=digest([kernel.digest for kernel in kernels]),
        decoder=str(decoder or NO_DECODER),
    )


def _resources(kernel: ObjectKernel) -> Resources:
    metadata = kernel.metadata
    try:
        return Resources(
            vgprs=int(metadata[".vgpr_count"]),
            agprs=int(metadata.get(".agpr_count", 0)),
            sgprs=int(metadata[".sgpr_count"]),
            vgpr_spills=int(metadata[".vgpr_spill_count"]),
            sgpr_spills=int(metadata[".sgpr_spill_count"]),
            scratch_bytes=kernel.descriptor.scratch_bytes,
            code_bytes=len(kernel.code),
        )
    except (KeyError, TypeError, ValueError):
        raise BadObjectError("its object's metadata does not describe the kernel") from None


def _after_emulation(outcome: Outcome, inspection: Inspection) -> Outcome:
    if failure := inspection.failure:
        raise failure
    # An endless loop is told by counting, so this is only a slow machine.
    if inspection.is_overdue:
        raise BrokenError("the emulator ran past the time limit. Raise validate.timeout")
    obstacle = inspection.obstacle or inspection.unchecked
    level = Level.COMPILED if obstacle else Level.EMULATED
    return replace(outcome, level=level, held_back=obstacle, unchecked=inspection.unchecked)


def _on_the_gpu(
    outcome: Outcome, code: bytes, plan: Plan, gpu: str, context: JobContext, limit: float
) -> Outcome:
    # gfx11's float WMMA is inexact for negative terms: ROCm/rocm-systems#12056.
    is_float = not plan.inputs[0].element.is_integer
    needs_positive_inputs = gpu.startswith("gfx11") and is_float and not plan.is_ieee
    if not (obstacle := too_large_to_check(plan, needs_positive_inputs)):
        with NUMPY:  # large references would also fill the memory
            context.executor.processes.sleep(0)
            sample = Sample(plan, is_signed=not needs_positive_inputs)
        try:
            _launch_on_gpu(code, plan, sample, gpu, context, limit)
            return replace(outcome, level=Level.GPU, held_back=None)
        except _NoRuntimeError as missing:
            obstacle = f"{missing}, and then pass --fresh"
    return replace(outcome, held_back="; ".join(filter(None, (outcome.held_back, obstacle))))


def _launch_on_gpu(
    code: bytes, plan: Plan, sample: Sample, gpu: str, context: JobContext, limit: float
) -> None:
    """Run a plan through HIP, in a child process. Raises KernelError if its result is wrong."""
    executor, printed = context.executor, bytearray()
    contents = {**sample.inputs, **sample.blank_buffers()}
    buffers = [_MARGIN + data.tobytes() + _MARGIN for data in contents.values()]
    job = {
        "tools": str(context.toolchain.path.parent) if context.toolchain else "",
        "launches": [_for_hip(launch, list(contents)) for launch in plan.launches],
        "sizes": [len(data) for data in (code, *buffers)],
    }
    size, is_here = len(buffers[-1]), executor.place(gpu) == "here"

    def take(chunk: bytes) -> None:
        printed.extend(chunk[: size + _MOST_CHATTER - len(printed)])

    script = Path(hip_launch.__file__).read_text("utf-8")
    argv = [sys.executable if is_here else "python3", "-I", "-S", "-c", script]
    stdin = b"".join([json.dumps(job).encode(), b"\n", code, *buffers])
    ended = executor.run(Call(argv, Path("/"), limit, gpu, stdin, take))
    if ended.status == hip_launch.NO_RUNTIME and is_here:
        raise _NoRuntimeError(_reason(ended))
    if hip_launch.LAUNCHING not in printed or ended.status == hip_launch.BROKEN:
        advice = ". Fix that, or set HIP_VISIBLE_DEVICES=-1 to do without the GPU"
        problem = f"the kernel could not be launched: {_reason(ended)}"
        raise BrokenError(problem + advice if is_here else problem, ended.log)
    if ended.status != 0:
        check_machine(ended.log)
        error = TooSlowError if ended.status is None else KernelError
        raise error(_reason(ended), ended.log, Level.GPU)
    output = bytes(printed.partition(hip_launch.OUTPUT)[2][:size])
    if len(output) < size:
        raise BrokenError("the kernel's output did not come back whole", ended.log)
    if not output.startswith(_MARGIN) or not output.endswith(_MARGIN):
        raise KernelError(f"it writes outside the {plan.result.name}", level=Level.GPU)
    if wrong := sample.mismatch(np.frombuffer(output[len(_MARGIN) : -len(_MARGIN)], np.uint8)):
        raise KernelError(wrong.description, level=Level.GPU, counts={WRONG_OUTPUT: wrong.wrong})


def _for_hip(launch: Launch, buffers: list[str]) -> dict[str, object]:
    """A launch as `hip_launch` reads it."""
    arguments = [
        bytes(given).hex()
        if isinstance(given, Scalar)
        else [buffers.index(given.buffer), len(_MARGIN) + given.offset]
        for given in launch.arguments
    ]
    shape = [*launch.grid, *launch.workgroup, launch.dynamic_lds]
    return {"symbol": launch.symbol, "shape": shape, "arguments": arguments}


def _reason(ended: Exit) -> str:
    said = re.search(r"^syncer: (.*)", ended.log, re.MULTILINE)
    return said[1] if said else f"the run {ended}"
