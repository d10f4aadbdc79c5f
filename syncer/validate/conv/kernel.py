"""A convolution as LLVM IR."""

from syncer.validate.cases.case import ConvCase
from syncer.validate.toolchain import TRIPLE

KERNEL = "conv_forward"
WORKGROUP_SIZE = 64


def forward_kernel(case: ConvCase) -> str:
    """A direct, forward f32 convolution in NCHW, with a work-item for each output."""
    height, width = case.height, case.width
    outputs = case.n * case.k * height.output * width.output
    taps = case.c * height.taps * width.taps
    return f"""\
; {case}
target triple = "{TRIPLE}"

declare i32 @llvm.amdgcn.workgroup.id.x()
declare i32 @llvm.amdgcn.workitem.id.x()
declare float @llvm.fma.f32(float, float, float)

define amdgpu_kernel void @{KERNEL}(ptr addrspace(1) noalias %input,
    ptr addrspace(1) noalias %filter, ptr addrspace(1) noalias %output) #0 {{
entry:
  %group = call i32 @llvm.amdgcn.workgroup.id.x()
  %item = call i32 @llvm.amdgcn.workitem.id.x()
  %first = mul i32 %group, {WORKGROUP_SIZE}
  %index = add i32 %first, %item
  %has.work = icmp ult i32 %index, {outputs}
  br i1 %has.work, label %locate, label %exit

locate:  ; index = ((n * K + k) * out_h + oh) * out_w + ow
  %ow = urem i32 %index, {width.output}
  %nkh = udiv i32 %index, {width.output}
  %oh = urem i32 %nkh, {height.output}
  %nk = udiv i32 %nkh, {height.output}
  %k = urem i32 %nk, {case.k}
  %n = udiv i32 %nk, {case.k}
  %top.padded = mul i32 %oh, {height.stride}
  %top = sub i32 %top.padded, {height.before}
  %left.padded = mul i32 %ow, {width.stride}
  %left = sub i32 %left.padded, {width.before}
  %image = mul i32 %n, {case.c}
  %weights = mul i32 %k, {taps}
  br label %loop

loop:  ; tap = (c * Y + y) * X + x
  %tap = phi i32 [ 0, %locate ], [ %tap.next, %next ]
  %sum = phi float [ 0.0, %locate ], [ %sum.next, %next ]
  %x = urem i32 %tap, {width.taps}
  %cy = udiv i32 %tap, {width.taps}
  %y = urem i32 %cy, {height.taps}
  %c = udiv i32 %cy, {height.taps}
  %down = mul i32 %y, {height.dilation}
  %across = mul i32 %x, {width.dilation}
  %h = add i32 %top, %down
  %w = add i32 %left, %across
  ; A negative coordinate is a large unsigned one, so one comparison covers both edges.
  %h.inside = icmp ult i32 %h, {height.size}
  %w.inside = icmp ult i32 %w, {width.size}
  %inside = and i1 %h.inside, %w.inside
  br i1 %inside, label %accumulate, label %next

accumulate:
  %plane = add i32 %image, %c
  %plane.rows = mul i32 %plane, {height.size}
  %row = add i32 %plane.rows, %h
  %row.start = mul i32 %row, {width.size}
  %input.index = add i32 %row.start, %w
  %input.at = getelementptr inbounds float, ptr addrspace(1) %input, i32 %input.index
  %value = load float, ptr addrspace(1) %input.at
  %filter.index = add i32 %weights, %tap
  %filter.at = getelementptr inbounds float, ptr addrspace(1) %filter, i32 %filter.index
  %weight = load float, ptr addrspace(1) %filter.at
  %added = call float @llvm.fma.f32(float %value, float %weight, float %sum)
  br label %next

next:
  %sum.next = phi float [ %sum, %loop ], [ %added, %accumulate ]
  %tap.next = add i32 %tap, 1
  %more = icmp ult i32 %tap.next, {taps}
  br i1 %more, label %loop, label %store

store:
  %output.at = getelementptr inbounds float, ptr addrspace(1) %output, i32 %index
  store float %sum.next, ptr addrspace(1) %output.at
  br label %exit

exit:
  ret void
}}

attributes #0 = {{ "amdgpu-flat-work-group-size"="{WORKGROUP_SIZE},{WORKGROUP_SIZE}" }}
"""
