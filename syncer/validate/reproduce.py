"""The command that runs one failed case again."""

from dataclasses import replace

from syncer.config.validators import BUILD, CasesTable, ConvTable, RocmlirTable, SweepTable
from syncer.fork.advice import advised
from syncer.fork.fork import Fork
from syncer.git.objects import ObjectId, short
from syncer.validate.results import Result, Status
from syncer.validate.toolchain import IREE, LLVMLITE, TRITON, Toolchain

_WHEELS = {"iree": IREE, "triton": TRITON}


def with_reproducer(
    fork: Fork, result: Result, commit: ObjectId, toolchain: Toolchain | None = None
) -> Result:
    if result.status is not Status.FAILED:
        return result
    return replace(result, reproduce=reproducer(fork, result, commit, toolchain))


def reproducer(fork: Fork, result: Result, commit: ObjectId, toolchain: Toolchain | None) -> str:
    argv = [short(commit)]
    # A case that failed on a remote machine is reproduced here.
    name, tables = result.validator.rpartition("/")[2], fork.config.all_validators
    if name == BUILD or name not in tables:
        argv += ["--local"]
    elif result.operation and not result.part_of and isinstance(tables[name], CasesTable):
        argv += ["--validator", name, "--case", result.case]
    elif result.operation and isinstance(tables[name], SweepTable):
        takers = (n for n, table in tables.items() if isinstance(table, ConvTable))
        argv += ["--validator", next(takers, "conv"), "--case", result.case]
    elif result.operation and result.url and "/" not in result.validator:
        own = (n for n in fork.config.default_validators if isinstance(tables[n], RocmlirTable))
        argv += ["--validator", next(own, "rocmlir"), "--case", result.case]
    else:
        argv += ["--validator", name]
    argv += ["--arch", result.arch] if result.arch else []
    if toolchain and not result.url:
        place = toolchain.path if len(toolchain.tools) == 1 else toolchain.root
        # An installed wheel need not lie below the root of the toolchain that it joined.
        wheel = toolchain.tools.get(_WHEELS.get(tables[name].kind, "")) if name in tables else None
        argv += ["--toolchain", str(wheel or (LLVMLITE if toolchain.is_from_pip else place))]
    return advised(fork, "validate", *argv, "--fresh")
