from hypothesis import given
from hypothesis import strategies as st

from syncer.review.marker import Marker, marker_in, refreshed
from tests.support.validation import DATA

OLD = "## Motivation\n\nWhy.\n\n## Result\n\n| a |\n| 1 |\n| 2 |\n\n## List\n\n- [ ] Read it."
NEW = OLD.replace("| 1 |", "| 7 |").replace("Why.", "Because.")
MARKER = Marker(("0123456789",), "abc", "Zm9v")


def test_a_persons_text_stays_in_its_place():
    body = refreshed("", OLD, MARKER)
    body = body.replace("Why.", "Why.\nSee the log:\n\n```\nit failed\n```").replace("[ ]", "[x]")
    body = f"At the top.\n\n{body.replace('| 1 |', '| 1 |' + chr(10) + 'Slow!')}\n\nAt the end."

    result = refreshed(body.replace("\n", "\r\n"), NEW, MARKER)

    assert result.rpartition("\n\n")[0] == (
        "At the top.\n\n## Motivation\n\nSee the log:\n\n```\nit failed\n```\n\nBecause.\n\n"
        "## Result\n\n| a |\n| 7 |\n| 2 |\n\nSlow!\n\n## List\n\n- [x] Read it.\n\nAt the end."
    )


def test_a_body_that_a_person_wrote_comes_first():
    assert refreshed("Mine.\n\n## Result", OLD, MARKER).startswith(f"Mine.\n\n## Result\n\n{OLD}")


@given(st.lists(st.tuples(st.integers(0, 15), st.sampled_from(["", "note", "## List", "| 2 |"]))))
def test_nothing_is_lost_and_a_second_refresh_changes_nothing(insertions):
    lines = refreshed("", OLD, MARKER).split("\n")
    for place, line in insertions:
        lines.insert(place, line)

    once = refreshed("\n".join(lines), NEW, MARKER)

    assert once.count("note") == lines.count("note")
    assert set(NEW.split("\n")) <= set(once.split("\n"))
    if {line for _, line in insertions} <= {"", "note"}:
        assert refreshed(once, NEW, MARKER) == once


def test_a_marker_of_format_1_opens():
    body = (DATA / "pull-request-1.md").read_text()

    assert marker_in(body).picks == MARKER.picks
    assert refreshed(body, NEW, MARKER) == refreshed(refreshed("Mine.", OLD, MARKER), NEW, MARKER)
