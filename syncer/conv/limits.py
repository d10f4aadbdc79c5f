"""How large a kernel may be, to be executed. A larger one is still compiled."""

from syncer.conv.kernel import Kernel


def too_large_to_emulate(kernel: Kernel) -> str | None:
    """The emulator's limit that a kernel passes, if any."""
    items = kernel.workgroups * kernel.workgroup_size
    return _first_passed(
        "the emulator's",
        ("loads in all", items * kernel.loads, 1 << 26),
        ("loads by one work-item", kernel.loads, 1 << 14),
        ("work-items", items, 1 << 17),
        ("elements in a tensor", _largest_tensor(kernel), 1 << 22),
    )


def too_large_to_check(kernel: Kernel) -> str | None:
    """The limit that a kernel passes on a GPU, if any: NumPy is slow, and long sums are inexact."""
    gemm, case = kernel.gemm, kernel.case
    return _first_passed(
        "the reference's",
        ("elements in a tensor", _largest_tensor(kernel), 1 << 25),
        ("products in all", gemm.result.count * gemm.steps, 1 << 35),
        ("products in a sum", gemm.steps, 1 << 13 if kernel.needs_positive_inputs else 1 << 22),
        ("taps in a filter", case.height.taps * case.width.taps, 1 << 16),
    )


def _largest_tensor(kernel: Kernel) -> int:
    return max(tensor.count for tensor in (kernel.gemm.left, kernel.gemm.right, kernel.gemm.result))


def _first_passed(whose: str, *limits: tuple[str, int, int]) -> str | None:
    passed = (
        f"past {whose} limit of {most:,} {what}" for what, size, most in limits if size > most
    )
    return next(passed, None)
