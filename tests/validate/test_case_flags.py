"""What each kind of flag does to a case line."""

from itertools import product

import numpy as np
import pytest

from syncer.conv.cases.case import Operation
from syncer.conv.cases.line import parse_line

DRIVER = "conv -F 1 -f NCHW -I NCHW -O NCHW -n 1 -c 4 -H 7 -W 8 -k 8 -y 3 -x 4"
GENERATOR = (
    "--operation conv -fil_layout=kcyx -in_layout=nchw -out_layout=nkhw -batchsize=1 "
    "-in_channels=4 -in_h=7 -in_w=8 -out_channels=8 -fil_h=3 -fil_w=4"
)


def only(line):
    [case] = parse_line(line)
    return case


@pytest.mark.parametrize(
    "line",
    [
        f"{DRIVER} --in_d 1 --fil_d 1 --pad_d 0 --conv_stride_d 0 --dilation_d 0 --mode conv",
        f"{DRIVER} --in_d 32 --fil_d 3 --pad_d 1 --spatial_dim 2",
        f"{DRIVER} --pad_mode default -Y 0 -X 0 --trans_output_pad_d 0",
        f"{DRIVER} -b 0 -r 0 -Z 0 -L 1 -U -1 -R -1 -T -1 -M -1",
        f"{DRIVER} -t 1 -i 5 -w 2 -V 0 -C /cache -s 1 -S -1 -P 0 -o 1 -G 1 -N 1 -J 1 -d in.bin",
        f"{GENERATOR} -p=false -m 64 -transA=false --kernel_id=-1 --store-method set",
        f"{GENERATOR} -t f32 -tf f32 --in_dtype f32 -to f32 --out_h 5 --out_w 5 --perf_config=",
        f"-pv -ph -pr -pv_with_gpu -pv-strict --apply-bufferization-pipeline {GENERATOR}",
        f"{GENERATOR} --verifier clone -print-verify-results=always --kernel-repeats 5 -o -",
    ],
)
def test_neutral_values_and_flags_of_no_bearing_change_nothing(line):
    assert only(line) == only(DRIVER)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{DRIVER} --spatial_dim 3", "--spatial_dim 3 is not 2-D"),
        (f"{DRIVER} --in_d 16", "--in_d 16 belongs to a 3-D"),
        (f"{GENERATOR} --padding_d_l 1", "--padding_d_l 1 belongs to a 3-D"),
        (f"{DRIVER} -b 1", "-b 1 adds a bias"),
        (f"{GENERATOR} --bias on", "--bias on adds a bias"),
        (f"{DRIVER} --relu 1", "--relu is not a flag"),
        (f"{DRIVER} --pad_val 1", "--pad_val 1"),
        (f"{DRIVER} -Z 1 -L 4", "-Z 1 asks for a vectorized"),
        (f"{DRIVER} --wei_cast_type fp8", "--wei_cast_type fp8 casts"),
        (f"{DRIVER} -G 4", "-G 4 .*letter case"),
        (f"{DRIVER} -m transposed", "-m must be conv or trans"),
        (f"{DRIVER} -m dw", "-m must be conv or trans"),
        (f"{DRIVER} -m conv -m trans", "mode is given twice"),
        (f"{DRIVER} -z full", "--pad_mode must be"),
        (f"{DRIVER} -Y 1", "--trans_output_pad_h .* only with -m trans"),
        (f"{DRIVER} -m trans -v 2 -X 2", "--trans_output_pad_w must be less than the stride"),
        (f"{DRIVER} -m trans -p 5", "-m trans.* size -1"),
        (f"{DRIVER} -S --pad_h=1", "-S has no value"),
        (f"{GENERATOR} -p", "-p true replaces the sizes"),
        (f"{GENERATOR} -p -pv", "-p true replaces the sizes"),
        (f"{GENERATOR} -p=1", "-p 1 replaces the sizes"),
        (f"{GENERATOR} -transA", "--transA true belongs to a GEMM"),
        (f"{GENERATOR} --kernel_id 0", "--kernel_id 0"),
        (f"{GENERATOR} --store-method atomic_add", "--store-method atomic_add"),
        (f"{GENERATOR} --conv-config '--x2 1'", "--conv-config"),
        (f"{GENERATOR} -t i8 --out_dtype i8", "i8, i8, i8 .*--out_dtype"),
        (f"{GENERATOR} -t f64", "'f64' is not one of the types"),
        (f"{GENERATOR} -t f16 --dtype f32", "type is given twice"),
        (f"{GENERATOR} --out_h 7", "--out_h is 7, but the other sizes give 5"),
        (f"{GENERATOR} --padding_h 1 --padding_h_l 2", "--padding_h disagrees"),
        (f"{GENERATOR} --fuse", "--fuse is not a flag"),
        (f"{DRIVER} --form wide", "not one of the forms"),
        (f"{DRIVER} --tiles 9x1", "--tiles must be"),
        (f"{DRIVER} --vgprs 257", "--vgprs must be"),
        (f"{DRIVER} --opt O4", "--opt must be"),
        (f"{DRIVER} --form tiled --waves 3x1", "--waves must be"),
        (f"{DRIVER} --form tiled --tile-size 8", "--tile-size must be"),
        (f"{DRIVER} --form tiled --stages 0", "--stages must be"),
        (f"{DRIVER} --form tiled --lds on", "--lds must be"),
        (f"{DRIVER} --form matrix --stages 2", "--stages goes only with --form tiled"),
    ],
)
def test_a_flag_that_cannot_be_honoured_is_refused_by_name(line, message):
    with pytest.raises(ValueError, match=message):
        parse_line(line)


@pytest.mark.parametrize(
    ("line", "same"),
    [
        (f"{DRIVER} -p 2 -q 2 -z valid", DRIVER),
        (f"{DRIVER} -z same", f"{DRIVER} -p 1 -q 1"),
        (f"{DRIVER} -z same -u 2 -v 4 -q 3", f"{DRIVER} -u 2 -v 4 -p 1 -q 0"),
        (f"{DRIVER} -z same -l 2 -q 3", f"{DRIVER} -l 2 -q 3"),
        (f"{DRIVER} -z valid -m trans -p 1", f"{DRIVER} -m trans -p 1"),
        (f"{DRIVER} -m group -g 2", f"{DRIVER} -g 2"),
        (f"{GENERATOR} --padding_h 1 --padding_h_l 0 --padding_h_r 0", f"{DRIVER} -p 1"),
        (f"{GENERATOR} -p 1", f"{DRIVER} -p 1"),
        (f"{GENERATOR} -p=1 -q=2", f"{DRIVER} -p 1 -q 2"),
        (f"{GENERATOR} -tf f16 -ti f16 -to f16", f"{GENERATOR} -t f16"),
        (f"{GENERATOR} -tf fp8 -ti bf8", f"{GENERATOR} -t fp8_bf8"),
        (DRIVER.replace("conv", "convbfp8"), f"{GENERATOR} -t bf8"),
        (GENERATOR.replace("--operation conv", "rocmlir-gen -t i8"), f"{GENERATOR} -t i8"),
    ],
)
def test_a_flag_that_changes_the_convolution_is_honoured(line, same):
    assert only(line) == only(same)


def test_rocmlir_gen_gets_the_flags_that_tune_its_kernel():
    case = only(f"{GENERATOR} -v4r1 0 -MFMA=infer -rand_min -1 -own_feature=on -p_verify=off")

    assert " ".join(case.tuning) == (
        "--mfma=infer --own_feature=on --p_verify=off --rand_min=-1 --v4r1=0"
    )
    assert only(str(case)) == case


@pytest.mark.parametrize("line", [DRIVER, f"{GENERATOR} --arch gfx950"])
def test_kernel_options_are_part_of_the_name(line):
    options = "--tiles 2x4 --vgprs 64 --waves 1x2 --tile-size 32 --stages 2 --lds direct --opt O3"
    case = only(f"{line} --form tiled {options}")

    assert str(case) == f"{only(line)} --form tiled {options}"
    assert only(str(case)) == case
    assert (
        only(f"{options.swapcase()} --FORM=Tiled {line.replace('conv -F', '-dtype f32 -F')}")
        == case
    )


def products(n, c, k, groups, pairs):
    """Each product of a convolution, as its places in the filter, the input and the output."""
    for image, into, out_of, (y, h, oh), (x, w, ow) in product(
        range(n), range(c), range(k), *pairs
    ):
        if into * groups // c == out_of * groups // k:
            yield (into, out_of, y, x), (image, into, h, w), (image, out_of, oh, ow)


def flat(place, shape, layout):
    order = ["NCHW".index(letter) for letter in layout]
    return int(np.ravel_multi_index([place[i] for i in order], [shape[i] for i in order]))


@pytest.mark.parametrize(
    ("direction", "operation"),
    [(1, Operation.BACKWARD_DATA), (2, Operation.FORWARD), (4, Operation.BACKWARD_WEIGHT)],
)
def test_a_transposed_convolution_multiplies_the_same_elements(direction, operation):
    """As places in memory, so that the layouts are checked too."""
    case = only(
        f"conv -m trans -F {direction} -f NHWC -I NCHW -O CHWN -n 2 -c 4 -H 3 -W 2 -k 6 -y 3 -x 2 "
        "-p 1 -q 0 -u 2 -v 3 -l 1 -j 2 -Y 1 -X 2 -g 2"
    )
    # By definition, each input is spread over the output, which is 6 by 8.
    down = [(y, h, h * 2 + y - 1) for y in range(3) for h in range(3) if 0 <= h * 2 + y - 1 < 6]
    across = [(x, w, w * 3 + x * 2) for x in range(2) for w in range(2)]
    wanted = {
        (
            flat((c, k % 3, y, x), (4, 3, 3, 2), "NHWC"),
            flat(small, (2, 4, 3, 2), "NCHW"),
            flat(large, (2, 6, 6, 8), "CHWN"),
        )
        for (c, k, y, x), small, large in products(2, 4, 6, 2, (down, across))
    }
    h, w = case.height, case.width
    pairs = [
        [
            (tap, at, out)
            for tap, out in product(range(axis.taps), range(axis.output))
            if 0 <= (at := out * axis.stride + tap * axis.dilation - axis.before) < axis.size
        ]
        for axis in (h, w)
    ]
    share = case.c // case.groups
    found = {
        (
            flat((k, c % share, y, x), (case.k, share, h.taps, w.taps), case.layouts[0]),
            flat(small, (case.n, case.k, h.output, w.output), case.layouts[2]),
            flat(large, (case.n, case.c, h.size, w.size), case.layouts[1]),
        )
        for (c, k, y, x), large, small in products(case.n, case.c, case.k, case.groups, pairs)
    }

    assert case.operation is operation
    assert found == wanted
