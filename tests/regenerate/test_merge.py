"""Merging generated tests, with LLVM's own scripts to say which lines are generated."""

import subprocess

import pytest

from syncer.regenerate.merge import NotRegeneratedError, merge_test
from tests.support.llvm import MORE_WAITS, RUN, VECTOR_LOADS, generated, kernel

ERROR = "; RUN: not llc -bad < %s 2>&1 | FileCheck -check-prefix=ERR %s\n"
F, G, H = kernel("f"), kernel("g", "sub"), kernel("h", "xor")


@pytest.fixture
def regenerate(tmp_path):
    def merge_text(*texts):
        for name, text in zip(("base", "ours", "theirs"), texts, strict=True):
            (tmp_path / name).write_text(text)
        argv = ["git", "merge-file", "-p", "ours", "base", "theirs"]
        merged = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
        return None if merged.returncode else merged.stdout

    def run(base, fork, upstream, line_end="\n", **script):
        sides = (
            generated(base, **script),
            generated(fork, VECTOR_LOADS, **script).replace("\n", line_end),
            generated(upstream, MORE_WAITS, **script),
        )
        merged = merge_test(*sides, merge_text)
        return merged.accept(generated(merged.text, VECTOR_LOADS, MORE_WAITS, **script))

    return run


def both(text, **script):
    return generated(text, VECTOR_LOADS, MORE_WAITS, **script)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_each_sides_functions_survive(regenerate, line_end):
    assert regenerate(RUN + F, RUN + G + F, RUN + F + H, line_end) == both(RUN + G + F + H)


def test_a_function_that_upstream_deletes_goes_with_the_forks_checks(regenerate):
    assert regenerate(RUN + F + G + H, RUN + F + G + H, RUN + F + H) == both(RUN + F + H)


def test_a_new_run_line_and_an_unused_prefix_lose_no_function(regenerate):
    second = RUN.replace("FileCheck", "FileCheck -check-prefixes=CHECK,SAME")

    assert regenerate(RUN + F, RUN + second + F, RUN + F + H) == both(RUN + second + F + H)


def test_mir(regenerate):
    run = RUN.replace("<", "-stop-after=si-insert-waitcnts <")

    merged = regenerate(run + F, run + G + F, run + F + H, script="mir")

    assert merged == both(run + G + F + H, script="mir")


def test_a_check_that_a_person_wrote_beside_generated_ones_is_merged(regenerate):
    def with_error(text):
        return RUN + ERROR + F.replace("{\n", f"{{\n; ERR: {text}\n")

    assert "; ERR: ours\n" in regenerate(with_error("old"), with_error("ours"), with_error("old"))
    with pytest.raises(NotRegeneratedError, match="does not generate"):
        regenerate(with_error("old"), with_error("ours"), with_error("theirs"))


def test_a_check_of_the_same_prefix_outside_any_function_is_not_taken_for_generated(regenerate):
    base, ours, theirs = (f"{RUN}{F}\n; CHECK: ; {word}\n" for word in ("Kernel", "Num", "Code"))

    assert regenerate(base, ours, base).endswith("; CHECK: ; Num\n")
    with pytest.raises(NotRegeneratedError, match="does not generate"):
        regenerate(base, ours, theirs)


def test_written_parts_that_conflict(regenerate):
    with pytest.raises(NotRegeneratedError, match="people wrote"):
        regenerate(RUN + F, RUN + kernel("f", "or"), RUN + kernel("f", "and"))


def test_a_function_is_not_left_without_checks(regenerate):
    other_gpu = RUN.replace("gfx900", "gfx1100")

    with pytest.raises(NotRegeneratedError, match="leaves g without checks"):
        regenerate(RUN + F, RUN + G + F, RUN + other_gpu + F)


def test_a_check_that_the_fork_added_by_hand_is_not_dropped_in_silence():
    base, upstream = generated(RUN + F), generated(RUN + F, MORE_WAITS)
    fork = base.replace("LABEL: f:\n", "LABEL: f:\n; CHECK-NOT: scratch\n")
    merged = merge_test(base, fork, upstream, None)

    with pytest.raises(NotRegeneratedError, match="own `; CHECK-NOT: scratch`"):
        merged.accept(generated(merged.text, MORE_WAITS))


def test_sides_that_change_the_checks_of_different_prefixes_leave_no_stray_line():
    runs = "".join(RUN.replace("FileCheck", f"FileCheck -check-prefix={p}") for p in "AB")
    base = generated(runs + F)
    fork, upstream = (base.replace(f"; {p}-NEXT:    s_endpgm", f"; {p}-NEXT: x") for p in "AB")

    merged = merge_test(base, fork, upstream, None)

    assert merged.accept(generated(merged.text)) == base
