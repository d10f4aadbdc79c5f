import pytest
from hypothesis import given
from hypothesis import strategies as st

from syncer.conv.cases import files
from syncer.conv.cases.case import Axis, ConvCase, Operation
from syncer.conv.cases.files import MAX_CASES, parse_cases, read_cases
from syncer.conv.cases.line import parse_line
from syncer.errors import UsageError
from tests.support.sweeps import SWEEP_LINE, SWEEP_RECORD

LINE = (
    "convfp16 -F 1 -f NHWC -I NHWC -O NHWC -n 1 -c 1024 -H 14 -W 13 -k 256 -y 3 -x 2 "
    "-p 1 -q 0 -u 2 -v 3 -l 4 -j 5 -g 2"
)
CASE = ConvCase(
    Operation.FORWARD,
    "f16",
    ("NHWC", "NHWC", "NHWC"),
    1,
    1024,
    256,
    Axis(14, 3, 1, 1, 2, 4),
    Axis(13, 2, 0, 0, 3, 5),
    2,
)
SIZES = "-n 1 -c 8 -H 6 -W 6 -k 8 -y 3 -x 3"


def parse(text):
    return parse_cases(text, "cases")


@pytest.mark.parametrize(
    "text",
    [
        LINE,
        f"{LINE} -m conv -t 1",
        f"\x1b[1;31m{LINE}\x1b[0m",
        f"\ufeff# a list\r\n\r\n \t{LINE}   # slow\r\n",
        LINE.replace("convfp16", "CONVFP16").replace("NHWC", "nhwc"),
        LINE.replace(" -n", " \\\n  -n").replace(" ", "\u00a0\t"),
        f"MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver {LINE} -V 0",
        LINE.replace("-f ", "--fil_layout ").replace("-g 2", "--group_count=2"),
        f"MIOpenDriver: {LINE}",
        f"MIOpen(HIP): Command [LogCmdFindConvolution] MIOpenDriver.exe {LINE} -t 1 -M 1 -S 0",
        f"(venv) root@3a0d34c2:/src/build# ./bin/MIOpenDriver {LINE} 2>&1 | tee log # again",
        f"$ MIOPEN_FIND_MODE=1 MIOpenDriver {LINE} > log",
        f'"./bin/MIOpenDriver {LINE}",',
        f"- `{LINE}`",
        f"MIOpenDriver {LINE} -w 1 .",
        f"$ iree-boo-driver --gpu-id 1 {LINE} --iter 100 --backend iree_boo --verbose",
        f">>> {LINE}",
        f"12:00:01 INFO running {LINE}",
        f"me@box:~/build$ python3 ./bin/tuningRunner.py --op conv --config='{LINE}' -o db.tsv",
        f"./bin/perfRunner.py --op conv -t db.tsv -- {LINE}",
        f"{LINE} -! 1 -@ 1 -# 1 -$ 0 -^ 1 -% 0 -_ 2 # short names",
    ],
)
def test_a_line_as_people_write_it(text):
    assert parse(text) == [CASE]


def test_the_generator_gets_every_value():
    assert " ".join(CASE.generator_arguments("gfx942")) == (
        "--operation conv -t f16 --arch gfx942 --fil_layout kyxc --in_layout nhwc "
        "--out_layout nhwk --batchsize 1 --in_channels 1024 --in_h 14 --in_w 13 "
        "--out_channels 256 --fil_h 3 --fil_w 2 --dilation_h 4 --dilation_w 5 --conv_stride_h 2 "
        "--conv_stride_w 3 --padding_h_l 1 --padding_h_r 1 --padding_w_l 0 --padding_w_r 0 "
        "--groupsize 2"
    )


def test_layouts_with_groups_and_digits():
    [case] = parse(f"conv -F 1 -f N01GC -I 01NGC -O NGC01 {SIZES}")

    assert case.generator_arguments(None)[5:10:2] == ["kyxgc", "hwngc", "ngkhw"]


def test_what_a_line_leaves_out_stands_for_all():
    cases = parse(SIZES)

    assert len(cases) == 2 * (3 * 3 + 2)
    assert {c.type for c in cases if c.operation is not Operation.FORWARD} == {"f32", "f16", "bf16"}
    assert {c.operation for c in parse(f"conv -F 5 {SIZES}")} == {"forward", "backward-weight"}


def test_a_sweeps_failures_in_every_form_that_it_prints():
    [case] = parse(f"{SWEEP_LINE} --perf_config v4:16,16,1")
    log = (
        f"PASS: {SWEEP_RECORD.replace('n=64', 'n=1')}\nFAIL: {SWEEP_RECORD}\n"
        f"*** Summary of failures ***\n{SWEEP_LINE} --perf_config=v4:16,16,1 -pv\n"
        "Passed: 1, Invalid: 0, Failed: 1"
    )
    stamped = "".join(f"[2025-11-05T10:00:00.000Z] {row}\n" for row in log.splitlines())

    assert (case.gpu, case.height, case.width) == (
        "gfx950",
        Axis(4, 2, 0, 3, 2, 1),
        Axis(4, 2, 1, 2, 1, 2),
    )
    assert parse(SWEEP_RECORD) == [case]
    assert parse(stamped) == [case, case]
    assert parse(f"bin/rocmlir-gen {case} -pv | bin/rocmlir-driver -c") == [case]


axes = st.builds(Axis, st.integers(20, 99), *(st.integers(low, 4) for low in (1, 0, 0, 1, 1)))


@given(
    st.builds(
        ConvCase,
        st.sampled_from(Operation),
        st.sampled_from(["f32", "bf16", "i8", "fp8_bf8"]),
        st.tuples(*[st.sampled_from(["NCHW", "NHWC", "HWNGC"])] * 3),
        *[st.sampled_from([2, 64])] * 3,
        axes,
        axes,
        st.sampled_from([1, 2]),
        st.sampled_from([None, "gfx90a", "gfx942:xnack-"]),
        st.sampled_from([(), ("--mfma=on", "--perf_config=v3:1,2")]),
    )
)
def test_a_name_reads_back_as_its_case(case):
    assert parse_line(str(case)) == [case]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"cnvfp16 {SIZES}", "'cnvfp16' is not one of conv"),
        ("convfp61 -n 1", "'convfp61' is not one of conv"),
        ("convfp16 n 1 c 8", "expected a flag"),
        ("-n 1 -c 8 -H 6", "-k is missing"),
        (f"{SIZES} -G 4", "letter case matters"),
        ("conv -n 1", "-c is missing"),
        (f"{SIZES} -g", "-g has no value"),
        (f"{SIZES} -g 3", "multiples of -g"),
        (f"{SIZES} -u 0", "-u must be a whole number from 1"),
        (f"{SIZES} -l 4", "larger than the padded input"),
        (f"{SIZES} -n 2", "n is given twice"),
        (f"{SIZES} -t f16", "-t is not the type"),
        (f"{SIZES} -F 9", "direction"),
        (f"{SIZES} -I NCDHW", "not a layout"),
        (SIZES.upper(), "letter case matters"),
        (f"{SIZES} -p $(reboot)", "whole number"),
        (f"{SWEEP_LINE} --perf_config `id`", "not a value of perf_config"),
        (f"{SWEEP_LINE} --load=plugin.so", "not a flag"),
        (f"{SWEEP_LINE} -E on", "not a flag"),
        (SWEEP_LINE.replace("gfx950", "gfx950;id"), "not a GPU name"),
        (SWEEP_RECORD[:-30], "cut short"),
        (LINE + " -V 0" * 1000, "longer than"),
    ],
)
def test_a_wrong_line_is_named(line, message):
    with pytest.raises(UsageError, match="cases, line 2: ") as raised:
        parse(f"{LINE}\n{line}")

    assert message in str(raised.value)


def test_a_perf_config_may_name_its_values():
    config = "gemm:" + ",".join(f"useKnobNumber{i}=-1" for i in range(19))

    [case] = parse(f"{SWEEP_LINE} --perf_config={config}")

    assert case.tuning == (f"--perf_config={config}",)
    assert parse_line(str(case)) == [case]


def test_lines_of_other_kinds_are_counted_and_named(caplog):
    logged = "MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver "
    lines = [
        logged + LINE,
        "MIOpen(HIP): Info [Handle] stream: 0",
        f"{logged}{LINE} --in_d 4 --fil_d 3 --spatial_dim 3",
        f"{logged}bnormfp16 -n 1 -c 4 -H 3 -W 3",
        "\tconvDesc = conv2d, miopenConvolution, {1, 1}",
        "rocmlir-gen --operation attention -t f16 -seq_len_q 8",
        "-t f32 -transA false -g 1 -m 1024 -k 769 -n 512",
        "x" * 5000,
        logged + LINE,
    ]

    assert parse("\n".join(lines)) == [CASE]
    assert caplog.messages == [
        "cases: left out 7 lines of other kinds (lines 2, 5, 7: it is not a convolution; "
        "line 3: --in_d 4 belongs to a 3-D convolution, and cases are 2-D; "
        "line 4: bnormfp16 is not a convolution; line 6: attention is not a convolution; "
        "line 8: it is longer than 4000 characters)."
    ]


def test_a_line_of_another_kind_is_refused_if_it_is_all_there_is():
    with pytest.raises(UsageError, match=r"no case .*line 1: --spatial_dim 3 is not 2-D"):
        parse(f"{LINE} --spatial_dim 3")


def test_all_malformed_lines_are_named_at_once():
    with pytest.raises(UsageError) as raised:
        parse(f"conv -n 1\n{LINE}\n{SIZES} -g 3\nconv -n 2")

    assert str(raised.value) == (
        "cases, lines 1, 4: -c is missing; line 3: -c and -k must be multiples of -g. "
        "Fix those 3 lines."
    )


def test_a_list_past_the_limit_is_refused_before_it_is_parsed(monkeypatch):
    parsed = []
    monkeypatch.setattr(files, "parse_line", lambda line: parsed.append(line) or parse_line(line))
    sizes = [SIZES.replace("-n 1", f"-n {n}") for n in range(1, 11)]
    text = "\n".join(f"conv -F {direction} {one}" for direction in (7, 1) for one in sizes)

    with pytest.raises(UsageError, match=f"limit of {MAX_CASES:,}"):
        parse_cases(text, "cases", room=79)

    assert len(parsed) == 2
    assert len(parse_cases(f"{text}\n{text}", "cases", room=80)) == 80


def test_files_that_cannot_be_used(tmp_path):
    (tmp_path / "empty").write_text("# nothing\n")
    (tmp_path / "wide").write_text(LINE, "utf-16")
    for name, message in {"empty": "no case", "wide": "not UTF-8", "gone": "quick, full"}.items():
        with pytest.raises(UsageError, match=message):
            read_cases([name], tmp_path)


def test_the_shipped_lists_cover_every_kind(tmp_path):
    quick, full = (read_cases([name], tmp_path) for name in ("quick", "FULL"))

    assert len({(c.operation, c.type, c.layouts) for c in quick}) == len(parse(SIZES))
    assert set(quick) < set(full)
