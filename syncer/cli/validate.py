"""`validate`, `report` and `kernel`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from syncer.cli.common import Common, Targeted
from syncer.report.page import Page

if TYPE_CHECKING:
    from syncer.report.files import ReportFiles
    from syncer.validate.run import Suite

Revision = Annotated[str, typer.Argument(metavar="[REV]", help="The fork's commit.")]
Arches = Annotated[
    list[str] | None, typer.Option("--arch", metavar="GPU", help="Only this GPU. Repeatable.")
]
Validators = Annotated[
    list[str] | None,
    typer.Option("--validator", metavar="NAME", help="Only this validator. Repeatable."),
]
CaseFiles = Annotated[
    list[str] | None,
    typer.Option("--cases", metavar="FILE", help="Only these cases: a file, or a shipped list."),
]
CaseLines = Annotated[
    list[str] | None, typer.Option("--case", metavar="LINE", help="Only this case. Repeatable.")
]
Toolchain = Annotated[
    str | None,
    typer.Option(metavar="DIR", help="Test these tools, or this build root, and build nothing."),
]
Require = Annotated[
    Literal["compiled", "emulated", "gpu"] | None,
    typer.Option(case_sensitive=False, help="The level that every GPU must reach."),
]
Jobs = Annotated[
    int | None, typer.Option("-j", "--jobs", min=1, max=1024, metavar="N", help="Cases at a time.")
]
Fresh = Annotated[bool, typer.Option("--fresh", help="Do not reuse earlier results.")]
JsonFile = Annotated[
    Path | None, typer.Option("--report", metavar="FILE", help="Write the JSON report here.")
]
MarkdownFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Write Markdown here.")]
JunitFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML here.")]


@dataclass(frozen=True)
class CaseChoice:
    """The options with which `validate` and the searches choose their cases."""

    arches: Arches = None
    validators: Validators = None
    case_files: CaseFiles = None
    case_lines: CaseLines = None
    fresh: Fresh = False
    jobs: Jobs = None

    @property
    def selection(self) -> list[str]:
        """The options that choose the cases, as they were typed."""
        return typed_flags(
            arch=self.arches, validator=self.validators, cases=self.case_files, case=self.case_lines
        )


def validate(
    common: Targeted,
    revision: Revision = "HEAD",
    arches: Arches = None,
    validators: Validators = None,
    case_files: CaseFiles = None,
    case_lines: CaseLines = None,
    toolchain: Toolchain = None,
    require: Require = None,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="REV", help="Compare with this commit, or with a toolchain's directory."
        ),
    ] = None,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Run one of N parts of the cases.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Give the sweep other random kernels.")
    ] = None,
    local: Annotated[bool, typer.Option("--local", help="Leave out remote validators.")] = False,
    quick: Annotated[
        bool, typer.Option("--quick", help="Leave out LLVM's directories of tests.")
    ] = False,
    no_wait: Annotated[
        bool, typer.Option("--no-wait", help="Return once remote runs have started.")
    ] = False,
    fresh: Fresh = False,
    jobs: Jobs = None,
    json_file: JsonFile = None,
    markdown: MarkdownFile = None,
    junit: JunitFile = None,
) -> Page:
    """Build a commit, and test convolutions for each supported GPU."""
    from syncer.report.validation import Invocation, comparison_page, validation_page
    from syncer.validate.compare import compare
    from syncer.validate.results import Level
    from syncer.validate.selection import parse_shard

    choice = CaseChoice(arches, validators, case_files, case_lines, fresh, jobs)
    suite = suite_for(
        common,
        choice,
        revision,
        toolchain,
        required=Level(require) if require else None,
        shard=None if shard is None else parse_shard(shard),
        local=local or against is not None,
        wait=not no_wait,
        seed=seed,
        quick=quick,
    )
    files = _files(common, json_file, markdown, junit)
    others = typed_flags(
        toolchain=toolchain, require=require, shard=shard, seed=seed, against=against
    )
    others += ["--local"] * local + ["--quick"] * quick
    call = Invocation(suite.fork, choice.selection, others)
    if against is None:
        validation = suite.validate()
        files.write(page := validation_page(validation, call, waited=not no_wait), validation)
    else:
        comparison = compare(suite, against, common.cwd)
        files.write(page := comparison_page(comparison, call), comparison.judged, comparison)
    return page


def report(
    common: Common,
    reports: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="JSON reports, or directories of them.")
    ],
    arches: Arches = None,
    require: Require = None,
    json_file: JsonFile = None,
    markdown: MarkdownFile = None,
    junit: JunitFile = None,
) -> Page:
    """Show stored validation reports, with their shards merged."""
    from syncer.report.validation import Invocation, validation_page
    from syncer.validate.record import merge, read_reports
    from syncer.validate.results import Level
    from syncer.validate.selection import gpu_names

    found = read_reports([common.cwd / path for path in reports])
    gpus = gpu_names(arches or ()) or tuple(dict.fromkeys(g for r in found for g in r.supported))
    highest = max((one.required for one in found), key=lambda level: level.rank)
    merged = merge(found, gpus, Level(require or highest), allows_less=require == "compiled")
    files = _files(common, json_file, markdown, junit)
    files.write(page := validation_page(merged, Invocation()), merged)
    return page


def kernel(
    common: Common,
    arch: Annotated[str, typer.Option(metavar="GPU", help="The GPU that it is for.")],
    case: Annotated[str, typer.Option(metavar="LINE", help="The case, as a report names it.")],
    toolchain: Annotated[
        str | None, typer.Option(metavar="DIR", help="Write it for this LLVM. Default: LLVM 22.")
    ] = None,
    validator: Annotated[
        Literal["conv", "mlir", "iree"],
        typer.Option(case_sensitive=False, help="The validator whose source to print."),
    ] = "conv",
) -> Page:
    """Print the source of one kernel: LLVM IR, or MLIR."""
    from syncer.conv.cases.files import parse_cases
    from syncer.conv.forms import only_kernel
    from syncer.conv.ir import Dialect
    from syncer.report.validation import kernel_page, source_page
    from syncer.validate.selection import gpu_names
    from syncer.validate.toolchain import named_toolchain
    from syncer.validate.validators.compilers import only_source
    from syncer.validate.validators.conv.compiler import dialect_of

    cases, gpus = parse_cases(case, "--case"), gpu_names([arch])
    if validator != "conv":
        return source_page(*only_source(validator, cases, gpus))
    found = only_kernel(cases, gpus)
    named = toolchain and named_toolchain(toolchain, common.cwd)
    return kernel_page(found, dialect_of(named, found.gpu) if named else Dialect())


def typed_flags(**options: list[str] | str | int | None) -> list[str]:
    """Options as they were typed."""
    words = []
    for name, given in options.items():
        for value in given if isinstance(given, list) else [given]:
            words += [] if value is None else [f"--{name}", str(value)]
    return words


def suite_for(
    common: Targeted, choice: CaseChoice, revision: str, toolchain: str | None, **options: Any
) -> "Suite":
    from syncer.conv.cases.files import parse_cases, read_cases
    from syncer.validate.run import Suite
    from syncer.validate.selection import ValidateRequest, typed_toolchain

    fork = common.fork(revision)
    cases = read_cases(choice.case_files or (), common.cwd)
    cases += (case for text in choice.case_lines or () for case in parse_cases(text, "--case"))
    named = None if toolchain is None else typed_toolchain(fork, toolchain, common.cwd)
    arches, validators = choice.arches or (), choice.validators or ()
    request = ValidateRequest(
        named, arches, validators, cases, at_once=choice.jobs, fresh=choice.fresh, **options
    )
    return Suite(fork, request, revision)


def _files(common: Common, *paths: Path | None) -> "ReportFiles":
    from syncer.files import check_writable
    from syncer.report.files import ReportFiles

    places = [path and common.cwd / path for path in paths]
    check_writable(places)
    return ReportFiles(*places)
