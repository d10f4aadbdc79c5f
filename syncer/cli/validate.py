"""`validate`."""

from typing import Annotated, Literal

import typer

from syncer.cli.common import Common
from syncer.report.page import Page


def validate(
    common: Common,
    revision: Annotated[str, typer.Argument(metavar="[REV]", help="The fork's commit.")] = "HEAD",
    toolchain: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="A folder of LLVM's tools, or a build root to search."),
    ] = None,
    arch: Annotated[
        list[str] | None, typer.Option(metavar="GPU", help="Only this GPU. Repeatable.")
    ] = None,
    require: Annotated[
        Literal["compiled", "emulated", "gpu"],
        typer.Option(case_sensitive=False, help="The level that every GPU must reach."),
    ] = "compiled",
) -> Page:
    """Compile a convolution for each supported GPU."""
    from syncer.report.validation import validation_page
    from syncer.validate import run
    from syncer.validate.results import Level

    fork = common.fork()
    named = None if toolchain is None else run.typed_toolchain(fork, toolchain, common.cwd)
    return validation_page(run.validate(fork, revision, named, arch or (), Level(require)))
