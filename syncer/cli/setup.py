"""`init`, `doctor`, `demo` and `schema`."""

from pathlib import Path
from typing import Annotated

import typer

from syncer.cli.common import Common, Targeted
from syncer.cli.terminal import relay, write
from syncer.report.page import Page, line


def init(
    common: Common,
    preset: Annotated[
        str, typer.Option(metavar="NAME", help="llvm, rocmlir, triton or iree.")
    ] = "llvm",
    upstream: Annotated[
        str | None, typer.Option(metavar="OWNER/NAME", help="Upstream, if it is not LLVM.")
    ] = None,
    url: Annotated[
        str | None, typer.Option(metavar="PLACE", help="A git URL or path to fetch upstream from.")
    ] = None,
    base_url: Annotated[
        str | None, typer.Option(metavar="PLACE", help="The same, for the base's repository.")
    ] = None,
    layout: Annotated[
        str | None, typer.Option(metavar="NAME", help="subtree, plain or pin. Default: a guess.")
    ] = None,
    prefix: Annotated[
        str | None, typer.Option(metavar="DIR", help="The directory that holds the subtree.")
    ] = None,
    pin_file: Annotated[
        str | None, typer.Option(metavar="PATH", help="The file or submodule that holds the pin.")
    ] = None,
    patches: Annotated[
        str | None, typer.Option(metavar="DIR", help="The patch files that go on top of the pin.")
    ] = None,
    workflow: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Write a GitHub workflow: schedule or validate."),
    ] = None,
    action: Annotated[
        str | None,
        typer.Option(metavar="OWNER/NAME@REF", help="Where the schedule's workflow finds syncer."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file.")] = False,
) -> Page:
    """Look at the fork, and write its syncer.toml."""
    from syncer.config.file import FILE_NAME
    from syncer.report.setup import init_page
    from syncer.setup.init import Hints, initialise
    from syncer.setup.workflows import check_request, write_workflows

    repo = common.repository()
    hints = Hints(common.cwd, upstream, url, base_url, layout, prefix, pin_file, patches)
    check_request(workflow or (), action)
    # Adding a workflow later leaves the config alone.
    keeps_config = workflow and (common.config_path or repo.root / FILE_NAME).exists()
    made = None if keeps_config else initialise(repo, common.config_path, preset, hints, force)
    fork = made.fork if made else common.fork()
    return init_page(made, write_workflows(fork, workflow or (), action, force))


def doctor(common: Targeted) -> Page:
    """Check the set-up, and say how to fix what is missing."""
    from syncer.report.setup import doctor_page
    from syncer.setup.doctor import run_checks

    return doctor_page(run_checks(common.repository(), common.fork))


def schema(common: Common) -> Page:
    """Print the JSON Schema of syncer.toml, for an editor."""
    import json

    from syncer.config.file import config_schema

    described = config_schema()
    rows = json.dumps(described, indent=2).splitlines()
    return Page({"json_schema": described}, list(map(line, rows)))


def demo(
    common: Common,
    destination: Annotated[
        Path | None,
        typer.Argument(metavar="[DIR]", help="A new directory. Default: a temporary one."),
    ] = None,
    setup_only: Annotated[
        bool, typer.Option("--setup-only", help="Make the repositories, for the tutorial.")
    ] = False,
) -> Page:
    """Show the main job on a small made-up upstream and fork."""
    from syncer.report.setup import demo_opening, demo_page, scene_lines
    from syncer.setup.demo.repositories import prepare_demo
    from syncer.setup.demo.story import SCENES, SETUP, play

    made = prepare_demo(destination and common.cwd / destination)
    if not setup_only:
        play(made, SETUP)
        write(demo_opening(made), common.as_json)
        for scene in SCENES:
            write(scene_lines(scene), common.as_json)
            relay(play(made, scene), common.as_json)
    return demo_page(made, setup_only)
