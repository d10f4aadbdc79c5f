"""The object file that `llc` wrote: whether it holds a kernel, and what the kernel takes."""

import io
import re
from typing import Any

import msgpack
from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import NoteSection, SymbolTableSection

from syncer.validate.results import Resources

# These bits of COMPUTE_PGM_RSRC1 are unused from gfx10 on, and before LLVM 22 only one of the
# compiler and the assembler leaves them 0.
_SGPR_GRANULES = 0xF << 48 * 8 + 6


class BadObjectError(Exception):
    """The object file is not what a kernel's must be."""


class CodeObject:
    """An AMDGPU object file. Its methods raise BadObjectError."""

    def __init__(self, code: bytes) -> None:
        try:
            elf = ELFFile(io.BytesIO(code))
            self._metadata, self._symbols = _metadata(elf), _symbols(elf)
        except ELFError:
            raise BadObjectError("its output is not an object file") from None

    @property
    def kernels(self) -> dict[str, dict[str, Any]]:
        """Each kernel's metadata, by its name."""
        try:
            return {entry[".name"]: entry for entry in self._metadata.get("amdhsa.kernels", ())}
        except (KeyError, TypeError):
            raise BadObjectError("its object's metadata cannot be read") from None

    def require_gpu(self, gpu: str) -> None:
        target = str(self._metadata.get("amdhsa.target"))
        if not re.fullmatch(rf"amd(gcn|gpu[\w.]*)-amd-amdhsa-\w*-{gpu}(:.*)?", target):
            raise BadObjectError(f"its object is not for {gpu}")

    def resources(self, name: str) -> Resources:
        if not (code := self._symbols.get(name)):
            raise BadObjectError("its object does not hold the kernel")
        try:
            kernel = self.kernels[name]
            return Resources(
                vgprs=int(kernel[".vgpr_count"]),
                agprs=int(kernel.get(".agpr_count", 0)),
                sgprs=int(kernel[".sgpr_count"]),
                vgpr_spills=int(kernel[".vgpr_spill_count"]),
                sgpr_spills=int(kernel[".sgpr_spill_count"]),
                scratch_bytes=int(kernel[".private_segment_fixed_size"]),
                code_bytes=len(code),
            )
        except (KeyError, TypeError, ValueError):
            raise BadObjectError("its object's metadata does not describe the kernel") from None

    def has_same_kernel(self, other: "CodeObject", name: str) -> bool:
        """Whether both hold the same instructions, descriptor and metadata for it."""
        try:
            return self._essence(name) == other._essence(name)
        except (KeyError, BadObjectError):
            return False

    def _essence(self, name: str) -> tuple[object, ...]:
        descriptor = int.from_bytes(self._symbols[f"{name}.kd"], "little")
        return self._symbols[name], descriptor & ~_SGPR_GRANULES, self.kernels[name]


def _symbols(elf: ELFFile) -> dict[str, bytes]:
    """The bytes of each symbol that has some."""
    table, sections = elf.get_section_by_name(".symtab"), list(elf.iter_sections())
    symbols = table.iter_symbols() if isinstance(table, SymbolTableSection) else ()
    sized = [s for s in symbols if s["st_size"] and s["st_shndx"] in range(len(sections))]
    data = {number: sections[number].data() for number in {s["st_shndx"] for s in sized}}
    return {s.name: data[s["st_shndx"]][s["st_value"] :][: s["st_size"]] for s in sized}


def _metadata(elf: ELFFile) -> dict[str, Any]:
    section = elf.get_section_by_name(".note")
    notes = section.iter_notes() if isinstance(section, NoteSection) else ()
    for note in (note for note in notes if note["n_name"] == "AMDGPU"):
        try:
            return dict(msgpack.unpackb(note["n_descdata"]))
        except (TypeError, ValueError):
            raise BadObjectError("its object's metadata cannot be read") from None
    return {}
