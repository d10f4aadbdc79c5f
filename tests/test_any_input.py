"""Any input gives each of our parsers a result, or one clear message."""

import functools
import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from syncer.amdgpu.assembly import read_assembly
from syncer.amdgpu.checks.run import check
from syncer.amdgpu.errors import FaultError, UnsupportedError
from syncer.config.file import parse_config
from syncer.conv.cases.files import parse_cases
from syncer.conv.cases.line import parse_name
from syncer.errors import UsageError
from syncer.fork import trailers
from syncer.git.objects import Commit, Summary
from syncer.github.commits import CommitStatus
from syncer.regenerate.merge import NotRegeneratedError, merge_test, sides_of
from syncer.review.marker import Marker, marker_in, refreshed
from syncer.sequencer.message import pick_message
from syncer.sequencer.steps import Pick
from syncer.setup.init import presets
from syncer.upstream import messages, wording
from syncer.upstream.history import claimed_number
from syncer.upstream.refs import PullRef, parse_refs
from syncer.validate.store import statuses
from syncer.validate.validators.lit.test_file import possible_targets, tools_under_test
from syncer.validate.validators.rocmlir.sweep_log import SweepLog
from tests.support.garbled import examples, garbled
from tests.support.kernels import assembly_of, fault_in, fault_of, function_of, kernel_of, replacing

REPO = "llvm/llvm-project"
SHA, OTHER_SHA = "79889734b940356ab3381423c93ae06f22e772c9", "a2afcd57" * 5
LONG = "9" * 5000
MINIMAL = f'[upstream]\nrepo = "{REPO}"\n[fork]\nbranch = "develop"\nlayout = "plain"\n'
EVERY_TABLE = f"""{MINIMAL}
[base]
commit = "{SHA}"
[[track]]
ref = "#71785"
group = "gfx950"
[[watch]]
subjects = ["^.AMDGPU. a{{2}}"]
paths = ["llvm/lib/*"]
wait_days = 2
[validate]
jobs = 4
gpus = ["gfx950"]
[build]
commands = [["ninja", "{{build}}"]]
[launcher]
gfx950 = ["ssh", "box"]
[validator.own]
kind = "command"
run = ["run", "{{arch}}"]
pattern = "ok{{1}}"
[validator.ci]
kind = "jenkins"
url = "http://127.0.0.1:8080"
job = "MLIR/mlir"
multibranch = "pr"
evidence = "on (gfx.{{3}})"
[[known_failure]]
case = "conv*"
reason = "known"
"""
CASES = (
    "convfp16 -F 1 -f NHWC -I NHWC -O NHWC -n 1 -c 64 -H 14 -W 14 -k 32 -y 3 -x 3 -p 1 -q 1 -g 2",
    "MIOpenDriver conv -m trans -n 2 -c 4 -H 5 -W 5 -k 4 -y 3 -x 3 -u 2 -v 2 -Y 1 \\\n -z same",
    "--operation conv_bwd_data -t f16 --arch gfx950 --fil_layout kcyx --in_layout nchw --batchsize "
    "64 --in_channels 64 --in_h 4 --in_w 4 --out_channels 64 --fil_h 2 --fil_w 2 --padding_h_l=1 "
    "--perf_config v3:64,64,8,32,32,4,1,1,2,1,1 # failed",
    "ConvConfiguration(dtype='f16', direction='fwd', layout='NHWC', n=1, c=8, hi=8, wi=8, k=8,\n"
    "y=1, x=1, conv_stride_h=1, padding_hl=0, group=1)",
)


def result_or_message(parse, *args):
    """What a parser returns. None if it refuses, which it must do briefly."""
    try:
        return parse(*args)
    except UsageError as refusal:
        assert len(str(refusal)) < 1000
        assert "set_int_max_str_digits" not in str(refusal)
        return None


def test_the_samples_are_right_before_they_are_garbled():
    assert parse_config(EVERY_TABLE, Path("syncer.toml")).default_validators == ("own", "ci")
    assert all(parse_cases(text, "cases.txt") for text in CASES)


@examples(60)
@given(
    garbled(
        "161996, #164911 llvm/llvm-project#162493",
        f"https://github.com/{REPO}/pull/71785/files#issuecomment-1",
        f"github.com/{REPO}/pull/5/commits/{SHA}",
        f"{SHA}~2..main {REPO}@{SHA[:8]}",
    )
)
@example(f"llvm/llvm-{LONG}#1")
def test_refs(text):
    refs = result_or_message(parse_refs, [text], REPO)

    assert refs != []
    assert all(ref.number > 0 for ref in refs or () if isinstance(ref, PullRef))


@examples(60)
@given(garbled(*[EVERY_TABLE] * 4, *presets().values()))
@example(f"{MINIMAL}[validate]\njobs = {LONG}")
@example(f'{MINIMAL}[[watch]]\nsubjects = ["a{{99999999999999999999}}"]')
@example(f"{LONG} = 1\n{MINIMAL}")
@example(f"[{LONG}]\n[{LONG}]")
def test_the_config(text):
    config = result_or_message(parse_config, text, Path("syncer.toml"))

    assert not config or set(config.default_validators) <= set(config.all_validators)


@examples(60)
@given(
    garbled(
        f'Revert "[AMDGPU] Fix it (#71785)" (#72000)\n\nThis reverts commit {SHA}.\n'
        f"Reverts {REPO}#5",
        f"[AMDGPU] Reland #71785\n\nPreviously reverted in {SHA[:8]}. Fixes #12, `#13`",
        f"Merge pull request #7 from a/b\n\nThis reverts commits {SHA} and\n{OTHER_SHA}",
        f"[EXTERNAL] Fix ({REPO}#9)\n\n(cherry picked from commit {SHA})\n"
        f"Upstream-PR: {REPO}#9\nUpstream-Head: {SHA}\nUpstream-Differs: resolved a",
        f"Sync\n\ngit-subtree-dir: ext/llvm\ngit-subtree-split: {SHA}\nUpstream-Base: {SHA}",
    )
)
@example(f"Fix\n\nUpstream-PR: {REPO}#{'9' * 5000}")
def test_commit_messages(message):
    subject = message.partition("\n")[0]
    config = parse_config(MINIMAL, Path("syncer.toml"))

    json.dumps(messages.read(message, REPO))
    names = wording.names_in(Commit(SHA, SHA, (), None, 0, subject, message))
    numbers = [int(name[1:]) for name in names if name.startswith("#")]
    number = claimed_number(Summary(SHA, [], 0, "", subject))
    picked = pick_message(message, Pick(OTHER_SHA, 42), config, ["resolved b"])

    assert all(0 <= found < 10**9 for found in (*numbers, number or 0))
    assert all(split in message for split in trailers.subtree_splits(message).values())
    assert trailers.picked_from(picked)[-1] == OTHER_SHA
    assert 42 in trailers.pulls(picked, REPO)
    assert trailers.declared(picked, "resolved")[-1] == "b"


@examples(80)
@given(garbled(*CASES))
def test_case_lines(text):
    for case in result_or_message(parse_cases, text, "cases.txt") or ():
        assert parse_name(str(case)) == case


@examples(30)
@given(
    garbled(
        f"*** Summary of failures ***\n{CASES[2]}\nPassed: 10, Invalid: 2, Failed: 1\n",
        f"rocmlir-gen failed\nCommand line = {CASES[2]}\nReturn code = -6\nErrors = oops\n",
    )
)
def test_sweep_logs(text):
    log = SweepLog()

    log.feed(text.encode(errors="surrogateescape"))

    assert all(parse_name(str(case)) == case for case in log.failures)


FORMS = {"matrix": "matrix", "tiled": "tiled --tiles 1x1", "spill": "spill --tiles 2x2 --vgprs 32"}


@functools.cache
def real_kernel(gpu, form):
    case = f"convfp16 -F 1 -n 1 -c 4 -H 3 -W 3 -k 4 -y 1 -x 2 --form {FORMS[form]}"
    kernel = kernel_of(case, gpu)
    return kernel, assembly_of(kernel).partition(".section\t.AMDGPU")[0].split("\n")


@functools.cache
def garbled_line(line):
    return garbled(line)


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("gpu", ["gfx950", "gfx1100", "gfx1201"])
@examples(20)
@given(st.randoms(use_true_random=True), st.data())
def test_assembly(gpu, form, chance, data):
    kernel, lines = real_kernel(gpu, form)
    # Each kind of line is as likely as any other, however often a kernel repeats it.
    kinds = [line.split()[0] if line.strip() else ";" for line in lines]
    kind = chance.choice(sorted({kind for kind in kinds if kind[0] != ";"}))
    at = chance.choice([at for at, other in enumerate(kinds) if other == kind])
    assembly = "\n".join([*lines[:at], data.draw(garbled_line(lines[at])), *lines[at + 1 :]])

    for function in read_assembly(assembly).values():
        function.kernel = function_of(kernel).kernel
        assert all(map(str, check(function, gpu).findings))
        with suppress(FaultError, UnsupportedError):
            fault_of(kernel, function)


@pytest.mark.parametrize(
    ("pattern", "new"),
    [
        (r"(\tds_\w+ [^\n;]*?)( offset:\d+)?\n", r"\1 offset:-1\n"),
        (r"(\tbuffer_load_\w+ [^\n;]* offen)[^\n]*", r"\1 offset:0xffffffffffffffffff"),
    ],
)
def test_a_number_that_does_not_fit_its_field_is_not_emulated(pattern, new):
    kernel, _ = real_kernel("gfx950", "tiled")

    with pytest.raises(UnsupportedError, match=new.split()[-1].removesuffix(r"\n")):
        fault_in(kernel, replacing(pattern, new))


@examples(60)
@given(
    garbled(
        "Passed [v2 1a2b3c4d pe F9/9 lit=2/3 c3 i1 u2 U1f N2 x1]",
        "Passed at level gpu [v2 1a2b3c4d 1 9f8e7d passed-g7f]",
        "Passed: fwd 9/9, 3 at compiled [1a2b3c4d.passed.compiled]",
        "Passed at level gpu on gfx942 [1a2b3c4d.1.9f8e7d]",
    )
)
def test_statuses(text):
    description = text[:140]  # GitHub's limit
    status = CommitStatus("syncer/ci", "success", description, None, 0)

    gpu, run = statuses.read_gpu(description), statuses.read_run(status, "1a2b3c4d", ["gfx942"])

    assert not gpu or gpu.settings in description
    assert not run or "1a2b3c4d" in description
    assert not (statuses.is_claim(status) and run and run.phase == "passed" and "v2" in text)
    assert statuses.read_run(status, "0000ffff", ["gfx942"]) is None


BODY = "## Test Plan\n\n- [ ] a box\n\n| a | b |\n| 1 | 2 |"


@examples(40)
@given(garbled(refreshed("", BODY, Marker(("79889734",), "state", "title"))))
def test_a_prs_marker(body):
    marker_in(body)

    again = refreshed(f"A person's note.\n\n{body}", BODY, Marker(("a2afcd57",)))

    assert marker_in(again).picks == ("a2afcd57",)
    assert "A person's note." in again


GENERATED = """\
; NOTE: Assertions have been autogenerated by utils/update_llc_test_checks.py UTC_ARGS: --version 5
; RUN: not llc -mcpu=gfx950 < %s | FileCheck --check-prefixes=GCN,GFX9 %s
define void @f() {
; GCN-LABEL: f:
<<<<<<< fork
; GFX9-NEXT: s_nop 0
=======
; GFX9-NOT: s_nop 1
>>>>>>> upstream
  ret void
}
"""


@examples(40)
@given(garbled(GENERATED))
def test_conflict_markers_and_run_lines(text):
    fork, upstream = sides_of(text)

    assert all(name in text for name in tools_under_test(text) | possible_targets(text))
    with suppress(NotRegeneratedError):
        merged = merge_test("", fork, upstream, lambda *_: None)
        assert merged.script in text
