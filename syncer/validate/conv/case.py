"""The description of one convolution."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ConvCase:
    """A forward f32 convolution in NCHW, with MIOpenDriver's letters for its sizes."""

    n: int
    c: int
    h: int
    w: int
    k: int
    y: int
    x: int
    padding: int
    stride: int
    dilation: int

    @property
    def out_h(self) -> int:
        return self._output_size(self.h, self.y)

    @property
    def out_w(self) -> int:
        return self._output_size(self.w, self.x)

    def __str__(self) -> str:
        p, u, d = self.padding, self.stride, self.dilation
        return (
            f"conv -F 1 -f NCHW -I NCHW -O NCHW -n {self.n} -c {self.c} -H {self.h} -W {self.w} "
            f"-k {self.k} -y {self.y} -x {self.x} -p {p} -q {p} -u {u} -v {u} -l {d} -j {d} -g 1"
        )

    def _output_size(self, size: int, taps: int) -> int:
        return (size + 2 * self.padding - self.dilation * (taps - 1) - 1) // self.stride + 1


DEFAULT_CASES = (ConvCase(n=2, c=16, h=14, w=14, k=32, y=3, x=3, padding=1, stride=2, dilation=1),)
