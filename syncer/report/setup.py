"""What `init` and `doctor` found, and what `demo` says."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from syncer.errors import CheckError
from syncer.git.objects import short
from syncer.phrases import listing
from syncer.report.page import Line, Page, Span, Tone, WrappedLine, line, quoted_lines
from syncer.setup.demo.repositories import Demo
from syncer.setup.demo.story import Scene
from syncer.setup.doctor import Check, Health
from syncer.setup.init import Initialised

_TONES: dict[Health, Tone] = {"ok": "good", "warning": "warning", "problem": "bad"}


def init_page(result: Initialised | None, workflows: Sequence[Path]) -> Page:
    written = [line(f"Wrote {path}", "strong") for path in workflows]
    names: dict[str, object] = {"workflows": list(map(str, workflows))}
    if result is None:
        return Page(names, written)
    fork, config = result.fork, result.fork.config
    place = fork.prefix or config.fork.pin_file
    base = f"{short(result.base)}, {result.base_note}" if result.base else "not found"
    lines = [
        line(f"Wrote {fork.config_path}", "strong"),
        line(f"  upstream  {config.upstream.repo}, branch {config.upstream.branch}"),
        line(f"  layout    {config.fork.layout}" + (f" at {place}" if place else "")),
        *([line(f"  patches   {config.fork.patches}")] if config.fork.patches else []),
        line(f"  branch    {config.fork.branch}"),
        line(f"  base      {base}"),
    ]
    if not result.base:
        lines += [line(text, "warning") for text in quoted_lines(result.base_note)]
    lines += [line(text, "warning") for one in result.warnings for text in quoted_lines(one)]
    data: dict[str, object] = {
        "config": str(fork.config_path),
        "layout": config.fork.layout,
        "prefix": fork.prefix or None,
        "patches": config.fork.patches or None,
        "branch": config.fork.branch,
        "base": result.base,
        "warnings": list(result.warnings),
    }
    first = "status" if fork.layout.prefers_bumps else "plan"
    advice = line(f"Next: `syncer doctor`, then `syncer {first} PR...`")
    return Page(data | names, [*lines, *written, advice])


def doctor_page(checks: Sequence[Check]) -> Page:
    lines: list[Line] = []
    width = max(len(check.name) for check in checks) + 2
    for check in checks:
        first, *rest = quoted_lines(check.message)
        health = Span(f"{check.health:9}", _TONES[check.health])
        lines.append(WrappedLine([health, Span(check.name.ljust(width)), Span(first)]))
        lines += [line(f"{'':{width + 7}}{text}", "quiet") for text in rest]
    problems = [check.name for check in checks if check.health == "problem"]
    error = CheckError(f"Fix this before you pick: {listing(problems)}.") if problems else None
    return Page({"checks": [vars(check) for check in checks]}, lines, error)


def demo_opening(demo: Demo) -> list[Line]:
    return [
        line(
            "A made-up fork keeps LLVM in a subtree, as rocMLIR does. Its compiler is a few small"
        ),
        line(
            f"passes in front of a real LLVM {demo.toolchain.version}. No GPU or network is used."
        ),
    ]


def scene_lines(scene: Scene) -> list[Line]:
    story = [line(f"# {text}", "quiet") for text in scene.story.splitlines()]
    return [line(), *story, line(f"$ syncer {scene.command}", "strong")]


def demo_page(demo: Demo, setup_only: bool) -> Page:
    data: dict[str, object] = {
        "directory": str(demo.root),
        "fork": str(demo.fork),
        "toolchain": {"path": str(demo.toolchain.path), "version": demo.toolchain.version},
    }
    place = line(f"The fork is in {shlex.quote(str(demo.fork))}")
    ending = line("# The bad pick was stopped before it reached a GPU.", "good")
    return Page(data, [place] if setup_only else [line(), ending, place])
