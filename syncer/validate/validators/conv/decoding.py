"""Turning a code object back into instructions, with an LLVM that the branch did not build.

A fault in an encoding is shared by the compiler and its own disassembler, which come from the same
tables, so only another LLVM's can show it. That LLVM's assembler then reads the disassembly,
because it alone knows which combinations of operands the hardware forbids.
"""

import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from syncer.amdgpu.assembly import disassembled_lines
from syncer.amdgpu.targets import triples_of
from syncer.files import stat_key
from syncer.process import Exit
from syncer.validate.executor import BrokenError, Call, Executor, check_machine, headline
from syncer.validate.toolchain import Toolchain, ask, installed_programs, is_system_wide
from syncer.validate.validators.conv.outcome import KernelError

OBJDUMP, ASSEMBLER = "llvm-objdump", "llvm-mc"
UNREADABLE, REFUSED = "unreadable-encoding", "refused-instruction"

# An older one spells instructions in ways that the emulator has not been tried on.
_OLDEST_LLVM = 19
# Newer compilers use the halves of a register, such as v4.h, which an older LLVM misreads.
_READS_HALVES = 22
_NOT_DECODED = re.compile(r"^\.|^v_illegal|/\*[Ii]nvalid| ; (Error|Warning)")
_REFUSAL = re.compile(rb"^.*instructions\.s:(\d+):\d+: error: (.*)", re.MULTILINE)


@dataclass(frozen=True)
class Disassembly:
    """What `llvm-objdump` printed, and what is wrong with any instruction in it."""

    text: str
    faults: Mapping[str, tuple[str, str]]
    """The rule that an instruction breaks and a phrase that says how, by its text."""


@dataclass(frozen=True)
class Decoder:
    """The disassembler and the assembler of one LLVM, which knows the GPU."""

    directory: Path
    version: str
    gpu: str
    triple: str
    is_under_test: bool

    def __str__(self) -> str:
        whose = ", which is the toolchain's own" if self.is_under_test else ""
        return f"{self.directory / OBJDUMP} (LLVM {self.version}{whose})"

    def command(self, wave: int | None = None) -> list[str]:
        """The disassembler's command line, without its input."""
        return [str(self.directory / OBJDUMP), "-d", "-z", *self._target(wave)]

    def decode(
        self, code: bytes, wave: int | None, executor: Executor, limit: float
    ) -> Disassembly:
        """Disassemble an object whose waves have that many lanes, and assemble it again."""
        with tempfile.TemporaryDirectory(prefix="syncer-") as scratch:
            printed, source = bytearray(), Path(scratch, "conv.o")
            source.write_bytes(code)
            argv = [*self.command(wave), source.name]
            ended = executor.run(Call(argv, source.parent, limit, stdout=printed.extend))
            if ended.status != 0:
                raise self._error(OBJDUMP, ended)
            text = printed.decode(errors="replace")
            distinct = dict.fromkeys(line.text for _, line in disassembled_lines(text))
            faults = dict.fromkeys(
                filter(_NOT_DECODED.search, distinct),
                (UNREADABLE, f"is no instruction of {self.gpu} to LLVM {self.version}"),
            )
            readable = [instruction for instruction in distinct if instruction not in faults]
            source = source.with_name("instructions.s")
            source.write_text("\n".join([*map(self._for_the_assembler, readable), ""]))
            options = [f"--triple={self.triple}", *self._target(wave), "--filetype=null"]
            argv, log = [str(self.directory / ASSEMBLER), *options, source.name], bytearray()
            ended = executor.run(Call(argv, source.parent, limit, watch=log.extend))
        refusals = _REFUSAL.findall(log)
        if ended.status != 0 and not refusals:
            raise self._error(ASSEMBLER, ended)
        for number, reason in refusals:
            why = f"is refused by the assembler: {reason.decode(errors='replace')}"
            faults[readable[int(number) - 1]] = REFUSED, why
        return Disassembly(text, faults)

    def _for_the_assembler(self, instruction: str) -> str:
        """The instruction, without what the hardware allows and an older assembler refuses.

        From gfx12 on, both halves of a VOPD pair may read one VGPR: llvm/llvm-project#196198. The
        second is then given its neighbour, so that the pair's other operands are still checked.
        """
        first, joint, second = instruction.partition(" :: ")
        if not (joint and self.gpu.startswith("gfx12")):
            return instruction
        destination, *sources = second.split(", ")
        for place, (theirs, own) in enumerate(zip(first.split(", ")[1:], sources, strict=False)):
            if own == theirs and re.fullmatch(r"v\d+", own):
                sources[place] = f"v{int(own[1:]) ^ 1}"
        return first + joint + ", ".join([destination, *sources])

    def _target(self, wave: int | None) -> list[str]:
        is_wide = wave == 64 and not self.gpu.startswith("gfx9")
        features = ["+wavefrontsize64"] if is_wide else []
        if _has_half_registers(self.gpu) and int(self.version.split(".")[0]) >= _READS_HALVES:
            features.append("+real-true16")
        return [f"--mcpu={self.gpu}", *(f"--mattr={feature}" for feature in features)]

    def _error(self, program: str, ended: Exit) -> Exception:
        """A program that worked when it was probed and fails now has met a malformed object."""
        check_machine(ended.log)
        kind = BrokenError if ended.status is None else KernelError
        return kind(f"on the compiler's object, {headline(program, ended)}", ended.log)


def find_decoder(toolchain: Toolchain | None, gpu: str) -> Decoder | None:
    """The newest installed LLVM that knows the GPU, or else the toolchain's own, or None."""
    directories = [program.parent for program in installed_programs(OBJDUMP)]
    own, oldest = [], _OLDEST_LLVM
    if _has_half_registers(gpu):
        major = re.match(r"\d+", (toolchain and toolchain.version) or "")
        oldest = max(oldest, min(int(major[0]), _READS_HALVES) if major else _READS_HALVES)
    if toolchain and not toolchain.is_from_pip:
        root = toolchain.root.resolve()
        directories = [d for d in directories if is_system_wide(d) or not d.is_relative_to(root)]
        if toolchain.has(OBJDUMP) and toolchain.has(ASSEMBLER):
            own = toolchain.directories
    for candidates, is_under_test in ((directories, False), (own, True)):
        versions = {d: _version(d, stat_key(d / ASSEMBLER)) for d in candidates}
        for directory in sorted(versions, key=versions.__getitem__, reverse=True):
            version = versions[directory]
            if version >= (oldest,) and (triple := _triple(directory, version, gpu)):
                return Decoder(directory, ".".join(map(str, version)), gpu, triple, is_under_test)
    return None


def installed_decoders() -> list[object]:
    """What changes when a disassembler is installed or replaced. This starts no program."""
    return [stat_key(program) for program in installed_programs(OBJDUMP)]


def _has_half_registers(gpu: str) -> bool:
    return not gpu.startswith(("gfx9", "gfx10"))


@cache
def _version(directory: Path, _stamp: object) -> tuple[int, ...]:
    said = ask((str(directory / ASSEMBLER),), "--version") if (directory / OBJDUMP).exists() else ""
    found = re.search(r"LLVM version ([\d.]*\d)", said)
    return tuple(map(int, found[1].split("."))) if found else ()


@cache
def _triple(directory: Path, _version: object, gpu: str) -> str | None:
    """The triple under which an assembler takes the GPU. It then says nothing to an empty input."""
    assembler = (str(directory / ASSEMBLER), f"--mcpu={gpu}", "--filetype=null")
    return next((t for t in triples_of(gpu) if not ask(assembler, f"--triple={t}")), None)
