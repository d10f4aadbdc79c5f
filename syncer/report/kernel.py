"""A built-in kernel's IR."""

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
