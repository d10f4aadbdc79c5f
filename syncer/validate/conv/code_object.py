"""The object file that `llc` wrote: whether it holds the kernel, and what the kernel takes."""

import io
import re
from typing import Any

import msgpack
from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import NoteSection, SymbolTableSection

from syncer.validate.conv.kernel import KERNEL
from syncer.validate.results import Resources
from syncer.validate.toolchain import TRIPLE

# These bits of COMPUTE_PGM_RSRC1 are unused from gfx10 on, and before LLVM 22 only one of the
# compiler and the assembler leaves them 0.
_SGPR_GRANULES = 0xF << 48 * 8 + 6


class BadObjectError(Exception):
    pass


def read_resources(code: bytes, gpu: str) -> Resources:
    try:
        elf = ELFFile(io.BytesIO(code))
        metadata, symbols = _metadata(elf), elf.get_section_by_name(".symtab")
        found = isinstance(symbols, SymbolTableSection) and symbols.get_symbol_by_name(KERNEL)
    except ELFError:
        raise BadObjectError("its output is not an object file") from None
    if not re.fullmatch(rf"{TRIPLE}-\w*-{gpu}(:.*)?", str(metadata.get("amdhsa.target"))):
        raise BadObjectError(f"its object is not for {gpu}")
    if not found or not found[0]["st_size"]:
        raise BadObjectError("its object does not hold the kernel")
    try:
        [kernel] = (entry for entry in metadata["amdhsa.kernels"] if entry[".name"] == KERNEL)
        return Resources(
            vgprs=int(kernel[".vgpr_count"]),
            agprs=int(kernel.get(".agpr_count", 0)),
            sgprs=int(kernel[".sgpr_count"]),
            vgpr_spills=int(kernel[".vgpr_spill_count"]),
            sgpr_spills=int(kernel[".sgpr_spill_count"]),
            scratch_bytes=int(kernel[".private_segment_fixed_size"]),
            code_bytes=int(found[0]["st_size"]),
        )
    except (KeyError, TypeError, ValueError):
        raise BadObjectError("its object's metadata does not describe the kernel") from None


def is_same_kernel(code: bytes, other: bytes) -> bool:
    """Whether two objects hold the same instructions, descriptor and metadata."""
    try:
        return _essence(code) == _essence(other)
    except (ELFError, BadObjectError):
        return False


def _essence(code: bytes) -> tuple[object, ...]:
    elf = ELFFile(io.BytesIO(code))
    descriptor = int.from_bytes(_symbol(elf, f"{KERNEL}.kd"), "little")
    return _symbol(elf, KERNEL), descriptor & ~_SGPR_GRANULES, _metadata(elf).get("amdhsa.kernels")


def _symbol(elf: ELFFile, name: str) -> bytes:
    symbols = elf.get_section_by_name(".symtab")
    found = isinstance(symbols, SymbolTableSection) and symbols.get_symbol_by_name(name)
    if not found or not isinstance(found[0]["st_shndx"], int):
        raise BadObjectError(f"its object does not hold {name}")
    data: bytes = elf.get_section(found[0]["st_shndx"]).data()
    return data[found[0]["st_value"] :][: found[0]["st_size"]]


def _metadata(elf: ELFFile) -> dict[str, Any]:
    section = elf.get_section_by_name(".note")
    notes = section.iter_notes() if isinstance(section, NoteSection) else ()
    for note in (note for note in notes if note["n_name"] == "AMDGPU"):
        try:
            return dict(msgpack.unpackb(note["n_descdata"]))
        except (TypeError, ValueError):
            raise BadObjectError("its object's metadata cannot be read") from None
    return {}
