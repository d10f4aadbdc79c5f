"""The rules for conflicts, a hunk at a time."""

import pytest

from syncer.sequencer.rules import Sides, settle_file, split_lines


def settle(base, ours, theirs, path="a.cpp", around=("", "", ""), may_guess=True):
    hunk = Sides(*map(split_lines, (base, ours, theirs)))
    file = Sides(
        *(["top\n", *split_lines(more), *side] for more, side in zip(around, hunk, strict=True))
    )
    settled = settle_file(path, file, [hunk], may_guess)
    return settled and settled.text


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "result"),
    [
        ("f(a,b);\n", "  f(a, b);\n", "f(a,c);\n", "f(a,c);\n"),
        ("f(a, b);\n", "f(a,\n  b);\n", "f(a, c);\n", "f(a, c);\n"),
        ("f(a,b);\n", "f(x,b);\n", "f(a, b);\n", "f(x,b);\n"),
        ("f(a);\n", "f( b );\n", "f(b);\n", "f( b );\n"),
        ("f();\ng();\n", "  f();\n  g();\n", "f();\nh();\n", "  f();\nh();\n"),
        ("f();\ng();\n", "f();\r\ng();\r\n", "f();\nh();\n", "f();\r\nh();\r\n"),
    ],
)
def test_white_space_gives_way_to_a_real_edit(base, ours, theirs, result):
    assert settle(base, ours, theirs, may_guess=False) == result


@pytest.mark.parametrize(
    ("path", "base", "ours"),
    [
        ("a.py", "f()\n", "    f()\n"),
        ("a.yml", "a: 1\n", "  a: 1\n"),
        ("Makefile", "\tcc\n", "    cc\n"),
        ("a.cpp", 'f("a b");\n', 'f("a  b");\n'),
        ("a.cpp", "int a;\n", "inta;\n"),
        ("a.cpp", "a + +b;\n", "a ++b;\n"),
        ("a.cpp", "// no\nf();\n", "// no f();\n"),
        ("a.cpp", "#define F(x) 1\n", "#define F (x) 1\n"),
        ("a.sh", "rm a\nb\n", "rm a b\n"),
    ],
)
def test_white_space_that_has_a_meaning_is_a_conflict(path, base, ours):
    assert settle(base, ours, "new\n", path, may_guess=False) is None


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "result"),
    [
        ("a\nb\n", "A\nb\n", "a\nB\n", "A\nB\n"),
        ("a\nb\nc\n", "c\n", "a\n", ""),
        ("a\n", "", "a\nb\n", "b\n"),
        ("", "ours\n", "theirs\n", "ours\ntheirs\n"),
        ("f(1, x, 2);\n", "f(8, x, 2);\n", "f(1, x, 9);\n", "f(8, x, 9);\n"),
        ("a\n", "ours\n", "theirs\n", None),
        ("a\nb\n", "", "a\nx\nb\n", None),
        ("", "a_long_shared_line();\nx\n", "a_long_shared_line();\ny\n", None),
        ("a b\n", "x b\n", "a y\n", None),
        ("", "no end", "theirs\n", None),
    ],
)
def test_guesses(base, ours, theirs, result):
    assert settle(base, ours, theirs) == result
    assert settle(base, ours, theirs, may_guess=False) is None


@pytest.mark.parametrize(
    ("hunk", "around"),
    [
        (("", "x;\n", "helper();\n"), ("void helper();\n", "", "void helper();\n")),
        (("", "helper();\n", "x;\n"), ("void helper();\n", "void helper();\n", "")),
        (("", "x;\n", "a_long_new_line();\n"), ("", "a_long_new_line();\n", "")),
        (("old(1);\n", "fresh(1);\n", "old(1);\nold(2);\n"), ("int old;\n",) * 3),
    ],
    ids=["the fork lacks a name", "upstream removed one", "a repeat", "a replaced name"],
)
def test_guards(hunk, around):
    assert settle(*hunk, around=around) is None
