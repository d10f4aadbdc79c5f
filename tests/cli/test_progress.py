import contextlib
import os
import pty
import re
import subprocess

import pytest

from syncer import progress
from syncer.cli.progress import Bars, Lines
from tests.support.review import checking, configure
from tests.support.world import SYNCER, A


@pytest.fixture
def clock(monkeypatch):
    now = [0]
    monkeypatch.setattr(progress, "monotonic", lambda: now[0])
    return now


@pytest.fixture
def seen():
    """Each stage that begins, by its label."""
    stages = {}
    with progress.watching(lambda going: stages.update({s.label: s for s in going})):
        yield stages


def test_a_log_gets_a_line_a_minute_with_the_steps_and_the_time_left(clock, capsys):
    lines = Lines()
    with progress.stage("Validating") as outer, progress.stage("Building") as building:
        for clock[0] in range(130):
            # The last step is a long link.
            building.update(min(clock[0], 100) // 2, 1689)
            lines.draw([outer, building])

    assert capsys.readouterr().err.splitlines() == [
        "- Building: 1/1689, 3 s so far, about 1 h 24 min left",
        "- Building: 31/1689, 63 s so far, about 56 min left",
        "- Building: 50/1689, 2 min so far, about 1 h 7 min left",
    ]


def test_work_that_reports_no_stage_still_gets_its_line(clock, capsys):
    lines = Lines()
    for clock[0] in range(100):
        lines.draw([])

    assert capsys.readouterr().err == "- Still working: 60 s so far\n"


def test_the_time_left_forgets_a_quick_start_from_the_cache(clock):
    with progress.stage("Building") as building:
        building.update(0, 3000)
        for clock[0] in range(1, 1001):
            building.update(1000 + clock[0], 3000)

    assert building.seconds_left == 1000


def test_a_bar_fits_shows_text_as_text_and_leaves_a_prompt_alone(clock, capsys, monkeypatch):
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": "60"}.items():
        monkeypatch.setenv(name, value)
    bars = Bars()
    with progress.stage("[/x] \x07" + "long " * 20, may_prompt=True) as fetching:
        clock[0] = 5
        bars.draw([fetching])
        assert capsys.readouterr().err == ""

        fetching.update(3, 9, "receiving objects")
        bars.draw([fetching])
        bars.clear()

    drawn = capsys.readouterr().err
    row = re.sub(r"\x1b\[[\d;?]*\w", "", drawn).splitlines()[0]
    assert row.startswith(r"[/x] \x07") and "3/9, receiving objects, 5 s so far" in row
    assert len(row) <= 60
    assert "\x1b[?25h" in drawn, "the cursor is shown again"


@pytest.mark.parametrize(
    ("output", "steps"), [("[12/1689] CXX", (12, 1689)), ("[ 45%]", (45, 100))]
)
def test_a_build_reports_its_steps(world, seen, output, steps):
    build = f'[build]\ncommands = [["printf", "%s\\\\n", "[1/1689] a", "{output}", "x [7/8]"]]\n'
    configure(world, gpus=["gfx950"], validating=build + checking("echo fine"))

    world.json("validate")

    building, running = seen["Building with printf"], seen["Running check"]
    assert (building.done, building.total) == steps
    assert (running.done, running.total, running.note) == (1, 1, "0 failed")


def test_a_cold_start_names_its_stages(world, seen):
    world.land(1, {A: "new\n"})

    world.plan(1)

    assert {"Finding the fork's base", "Reading upstream's history"} <= set(seen)
    assert seen["Fetching"].total and not seen["Fetching"].may_prompt


@pytest.mark.exhaustive
def test_a_real_terminal_shows_a_silent_build_going_on(world):
    go = world.root / "go"
    script = f"echo '[5/40]'; until test -e {go}; do sleep 0.1; done"
    build = f'[build]\ntimeout = 120\ncommands = [["sh", "-c", "{script}"]]\n'
    configure(world, gpus=["gfx950"], validating=build + checking("echo fine"))
    ours, theirs = pty.openpty()
    argv, env = [*SYNCER, "validate", "-C", world.fork.path], {**os.environ, "TERM": "xterm"}
    process, shown = subprocess.Popen(argv, stdout=theirs, stderr=theirs, env=env), b""
    os.close(theirs)

    with os.fdopen(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
        while chunk := terminal.read(4096):
            shown += chunk
            if b"5/40, " in shown:
                go.touch()

    assert process.wait() == 0
    assert shown.index(b"5/40, ") < shown.rindex(b"\x1b[?25h") < shown.index(b"Passed on 1 GPU")
