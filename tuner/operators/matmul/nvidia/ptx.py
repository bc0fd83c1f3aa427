"""The pieces of PTX that OpenCL C's preprocessor and NVIDIA's OpenCL compiler cannot make."""

from functools import cache

from tuner.operators import dtypes

_TYPES = {"f32": "tf32", "f16": "f16", "bf16": "bf16", "qasymm8": "u8", "qasymm8_signed": "s8"}

# Uncovers the lines that kernels/nvidia/hopper.h hid. This is no documented interface, so a driver may
# refuse the result; that build then fails, and the next configuration serves.
HOPPER_EDITS = ((r"//sm_90a ", ""), (r"\.target sm_90\b", ".target sm_90a"))


def residency_edit(groups: int) -> tuple[str, str]:
    """Has the assembler leave registers for so many work-groups on a compute unit."""
    return r"\.reqntid .*", rf"\g<0>\n.minnctapersm {groups}"


def mma_instruction(a: str, b: str) -> str:
    """For operands of these dtypes."""
    sums, depth = _sums_and_depth(a)
    return f"m16n8k{depth}.row.col.{sums}.{_TYPES[a]}.{_TYPES[b]}.{sums}"


def _sums_and_depth(dtype: str) -> tuple[str, int]:
    return "f32" if dtype in dtypes.FLOATS else "s32", 32 // dtypes.to_numpy(dtype).itemsize


@cache
def with_wgmma_macros(
    source: str, a: str, b: str, columns: int, across_k: tuple[bool, bool], a_in_registers: bool
) -> str:
    """`source` behind MAIN and PAIRED, the instructions for 64 rows of dtype `a` by `columns` of `b`."""
    count, (sum_type, depth) = columns // 2, _sums_and_depth(a)
    tail = ", 1, 1" if sum_type == "f32" else ""  # neither operand is negated
    sums = [f"SUM_REGISTER(sums[{i}])" for i in range(count)]
    if depth == 16:  # only 16-bit operands may lie either way
        tail += ", {:d}, {:d}".format(*across_k)
    a_operands = [f'"r"(a[{i}])' for i in range(4)] if a_in_registers else ['"l"(a)']
    a_name = _register_list(count, 4) if a_in_registers else f"%{count}"

    def macro(name: str, kind: str, tail: str) -> str:
        return (
            f'#define {name}(sums, a, b, keep) asm volatile(HOPPER "wgmma.mma_async.sync.aligned.'
            f'm64n{columns}{kind} {_register_list(0, count)}, {a_name}, %{count + len(a_operands)}, "'
            f' keep "{tail};" : {", ".join(sums)} : {", ".join(a_operands)}, "l"(b))\n'
        )

    paired = macro("PAIRED", "k16.f32.bf16.bf16", ", 1, 1, 0") if a == "f32" else "#define PAIRED MAIN\n"
    return macro("MAIN", f"k{depth}.{sum_type}.{_TYPES[a]}.{_TYPES[b]}", tail) + paired + source


def _register_list(first: int, count: int) -> str:
    return "{" + ", ".join(f"%{first + i}" for i in range(count)) + "}"
