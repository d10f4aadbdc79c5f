import pytest

from syncer.cli.terminal import write
from syncer.report.page import Span, TextTable, WrappedLine, line
from tests.support.repos import numbered
from tests.support.world import A

ROWS = [
    ["GPU", "forward", "backward-data", "lit", "level"],
    ["gfx908", "9 emulated, 12 only compiled", "1 failed, 5 on the GPU", "[/x]\x07", "emulated"],
]
TABLE = TextTable([[Span(cell, "good") for cell in row] for row in ROWS])


@pytest.fixture
def shown(monkeypatch, capsys):
    def show(block, width=None):
        if width:
            monkeypatch.setenv("COLUMNS", str(width))
        write([block])
        return capsys.readouterr().out.splitlines()

    return show


def test_a_pipe_gets_whole_rows(shown):
    heading, row = shown(TABLE)

    assert heading.index("level") == row.rindex("emulated")


@pytest.mark.parametrize("width", [20, 40, 55, 60, 70, 79])
def test_a_table_fits_with_no_word_broken_or_lost(shown, width):
    rows = shown(TABLE, width)

    assert max(map(len, rows)) <= width
    words = {word.rstrip(":") for row in rows for word in row.split()}
    assert words >= {"gfx908", "backward-data", "emulated,", "compiled", r"[/x]\x07", "level"}


def test_an_entry_wraps_below_itself_and_stays_text(shown):
    entry = WrappedLine(
        [Span("picked   "), Span("[bold] 漢字漢字漢字漢字漢字 ::error::x and the rest")]
    )

    assert shown(entry, 37) == [
        "picked   [bold] 漢字漢字漢字漢字漢字",
        "|          ::error::x and the rest",
    ]


def test_a_command_is_never_wrapped(shown):
    command = "syncer validate fix --arch gfx950 --fresh"

    assert shown(line(command), 20) == [command]


@pytest.mark.parametrize(("options", "status"), [([], 3), (["--with-deps"], 0)])
def test_a_prerequisite_fits_as_a_pick_does(world, monkeypatch, options, status):
    world.upstream.commit("Edit a line " + "again " * 15 + "(#1)", {A: numbered("a", l5="one")})
    world.land(2, {A: numbered("a", l5="two")})
    monkeypatch.setenv("COLUMNS", "60")

    shown = world.syncer("plan", 2, *options, status=status).out

    # Without --with-deps, it is named as the conflict's cause too.
    assert shown.count("again") == 15 * (1 if options else 2)
    assert max(len(row) for row in shown.splitlines() if "again" in row) <= 60
