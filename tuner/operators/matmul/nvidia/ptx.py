"""The pieces of PTX that OpenCL C's preprocessor and NVIDIA's OpenCL compiler cannot make."""

from functools import cache

from tuner.operators.matmul.problem import MatMulProblem

_TYPES = {"f32": "tf32", "f16": "f16", "bf16": "bf16", "qasymm8": "u8", "qasymm8_signed": "s8"}

# Uncovers the lines that kernels/nvidia/hopper.h hid. This is no documented interface, so a driver may
# refuse the result; that build then fails, and the next configuration serves.
HOPPER_EDITS = ((r"//sm_90a ", ""), (r"\.target sm_90\b", ".target sm_90a"))


def residency_edit(groups: int) -> tuple[str, str]:
    """Has the assembler leave registers for so many work-groups on a compute unit."""
    return r"\.reqntid .*", rf"\g<0>\n.minnctapersm {groups}"


def _types(problem: MatMulProblem) -> tuple[str, str, str]:
    return "s32" if problem.is_quantized else "f32", _TYPES[problem.dtype], _TYPES[problem.rhs_dtype]


def mma_instruction(problem: MatMulProblem) -> str:
    sums, lhs, rhs = _types(problem)
    return f"m16n8k{32 // problem.element_bytes}.row.col.{sums}.{lhs}.{rhs}.{sums}"


def with_wgmma_macros(source: str, problem: MatMulProblem, columns: int, across_k: tuple[bool, bool]) -> str:
    """`source` behind MAIN and PAIRED, the instructions for 64 rows by `columns`."""
    tail = "" if problem.is_quantized else ", 1, 1"  # neither operand is negated
    if problem.element_bytes == 2:
        tail += ", {:d}, {:d}".format(*across_k)
    kind = f"k{32 // problem.element_bytes}.{'.'.join(_types(problem))}"
    return _with_macros(source, columns, kind, tail, problem.dtype == "f32")


@cache
def _with_macros(source: str, columns: int, kind: str, tail: str, lhs_in_registers: bool) -> str:
    count = columns // 2
    lhs = [f'"r"(a[{i}])' for i in range(4)] if lhs_in_registers else ['"l"(a)']
    sums = [f"SUM_REGISTER(sums[{i}])" for i in range(count)]
    *names, rhs_name = (f"%{i}" for i in range(count + len(lhs) + 1))
    lhs_name = f"{{{', '.join(names[count:])}}}" if lhs_in_registers else names[count]

    def macro(name: str, kind: str, tail: str) -> str:
        return (
            f'#define {name}(sums, a, b, keep) asm volatile(HOPPER "wgmma.mma_async.sync.aligned.'
            f'm64n{columns}{kind} {{{", ".join(names[:count])}}}, {lhs_name}, {rhs_name}, " keep "{tail};"'
            f' : {", ".join(sums)} : {", ".join(lhs)}, "l"(b))\n'
        )

    paired = (
        macro("PAIRED", "k16.f32.bf16.bf16", ", 1, 1, 0") if lhs_in_registers else "#define PAIRED MAIN\n"
    )
    return macro("MAIN", kind, tail) + paired + source
