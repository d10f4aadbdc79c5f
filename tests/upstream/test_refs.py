import pytest

from syncer.errors import UsageError
from syncer.upstream.refs import MAX_REFS, CommitRef, PullRef, RangeRef, parse_refs

SITE = "https://github.com/llvm/llvm-project"
SHA = "79889734" + "a" * 32


def parse(*words):
    return parse_refs(words, "llvm/llvm-project")


@pytest.mark.parametrize(
    "text",
    [
        "161996",
        "#161996",
        " 161996,\r\n",
        "LLVM/llvm-project#161996",
        "github.com/llvm/llvm-project/pull/161996",
        *(
            f"{SITE}/pull/161996{tail}"
            for tail in ("", "/", "/files", "/commits", "#issuecomment-1", "?w=1", ".diff")
        ),
    ],
)
def test_forms_of_a_pr(text):
    assert parse(text) == [PullRef(161996)]


@pytest.mark.parametrize(
    "text",
    [
        SHA,
        SHA.upper(),
        f"{SITE}/commit/{SHA}#diff-1",
        f"{SITE}/pull/1/commits/{SHA}",
        f"llvm/llvm-project@{SHA}",
    ],
)
def test_forms_of_a_commit(text):
    assert parse(text) == [CommitRef(SHA)]


def test_commas_ranges_and_repeats():
    assert parse("1,2,", "#1", "abcd^..main") == [PullRef(1), PullRef(2), RangeRef("abcd^", "main")]


@pytest.mark.parametrize(
    "text", ["https://github.com/ROCm/rocMLIR/pull/2082", "ROCm/rocMLIR#1", f"ROCm/rocMLIR@{SHA}"]
)
def test_another_repository_is_refused_by_name(text):
    with pytest.raises(UsageError, match="belongs to ROCm/rocMLIR"):
        parse(text)


@pytest.mark.parametrize(
    "text", ["", ",", "0", "#0", "--x", "a...b", "..b", "²", "9" * 5000, f"{SITE}/issues/5"]
)
def test_anything_else_is_refused(text):
    with pytest.raises(UsageError):
        parse(text)


def test_the_limit():
    assert len(parse(*map(str, range(1, MAX_REFS + 1)))) == MAX_REFS
    with pytest.raises(UsageError, match="limit"):
        parse(*map(str, range(1, MAX_REFS + 2)))
