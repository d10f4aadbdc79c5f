"""The source of one kernel."""

from syncer.conv.ir import Dialect
from syncer.conv.kernel import Kernel
from syncer.report.page import Page, line


def kernel_page(kernel: Kernel, dialect: Dialect) -> Page:
    source = kernel.source(dialect)
    data: dict[str, object] = {
        "arch": kernel.gpu,
        "case": str(kernel.case),
        "workgroups": kernel.workgroups,
        "workgroup_size": kernel.workgroup_size,
        "ir": source,
    }
    return Page(data, [line(row) for row in source.splitlines()])


def source_page(gpu: str, case: str, source: str) -> Page:
    """The MLIR that the validator `mlir` or `iree` compiles."""
    data: dict[str, object] = {"arch": gpu, "case": case, "ir": source}
    return Page(data, [line(row) for row in source.splitlines()])
