"""rocMLIR's parameter sweeps: what they print, and the parameters of their Jenkins job."""

SWITCHES = "908 90a 942 950 Gfx103x Gfx110x Gfx120x"
DECLARED = {"weekly": False, "weeklyTasks": "default"} | {
    f"disable{name}": name == "Gfx103x" for name in SWITCHES.split()
}
SWEEP_LINE = (
    "--operation conv_bwd_data -t f16 --arch gfx950:sramecc+:xnack- --fil_layout kcyx "
    "--in_layout nchw --out_layout nkhw --batchsize 64 --in_channels 64 --in_h 4 --in_w 4 "
    "--out_channels 64 --fil_h 2 --fil_w 2 --dilation_h 1 --dilation_w 2 --conv_stride_h 2 "
    "--conv_stride_w 1 --padding_h_l 0 --padding_h_r 3 --padding_w_l 1 --padding_w_r 2"
)
SWEEP_RECORD = """ConvConfiguration(dtype='f16', direction='bwd', layout='NCHW', n=64,
\tc=64, hi=4, wi=4, k=64,
\ty=2, x=2, convStrideH=2, convStrideW=1,
\tpaddingHL=0, paddingHR=3, paddingWL=1, paddingWR=2,
\tdilationH=1, dilationW=2, group=1, arch='gfx950:sramecc+:xnack-',
\tperfConfig='v4:16,16,1')"""


def sweep_log(*gpus):
    records = (f"PASS: {SWEEP_RECORD.replace('gfx950', gpu)}" for gpu in gpus)
    rejected = f"INVALID: {SWEEP_RECORD.replace('gfx950', 'gfx908')}"
    rows = "\n".join([rejected, *records, "noise\n" * 30_000]).splitlines()
    return "".join(f"[2025-11-05T10:00:00.000Z] {row}\r\n" for row in rows)
