"""Scalar operations written so that the loops around them vectorise."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numpy.polynomial import Chebyshev, Polynomial

from .jit import intrinsic

LN2 = math.log(2.0)
LOG2E = 1.0 / LN2

# By bytes per number, the power of two below which `exp2` gives 0. It lies far enough above the
# subnormal range, where processors are slow, to leave room for a product.
CUTOFF = {4: -100.0, 8: -900.0}


def _polynomial(degree: int) -> list[float]:
    """Coefficients of 2**r on [-1/2, 1/2], highest first: Taylor's series, economised."""
    taylor = Polynomial([LN2**k / math.factorial(k) for k in range(degree + 4)])
    short = taylor.convert(kind=Chebyshev, domain=[-0.5, 0.5]).truncate(degree + 1)
    return [*short.convert(kind=Polynomial).coef[:0:-1].tolist(), 1.0]


@intrinsic
def exp2(_: Any, z: Any) -> Any:
    """2**z to the last bit or two, for z that does not overflow. libm's does not vectorise."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        info = np.finfo(z.name)
        real, integer = args[0].type, ir.IntType(info.bits)
        # Adding this rounds to a whole number and leaves it, biased, in the low bits.
        magic = real(1.5 * 2.0**info.nmant + info.maxexp - 1)
        strict = ("contract",)  # numba lets the compiler reorder any instruction left unflagged
        rounded = builder.fadd(args[0], magic, flags=strict)
        rest = builder.fsub(args[0], builder.fsub(rounded, magic, flags=strict), flags=strict)
        multiply_add = _declare(builder, "fmuladd", real, 3)
        value, *others = map(real, _polynomial(6 if info.bits == 32 else 11))
        for coefficient in others:
            value = builder.call(multiply_add, [value, rest, coefficient])
        power = builder.shl(builder.bitcast(rounded, integer), integer(info.nmant))
        result = builder.fmul(value, builder.bitcast(power, real), flags=strict)
        small = builder.fcmp_ordered("<", args[0], real(CUTOFF[info.bits // 8]))
        return builder.select(small, real(0.0), result)

    return z(z), generate


@intrinsic
def larger(_: Any, x: Any, y: Any) -> Any:
    """The larger of two numbers, as a reduction that vectorises. NaN gives either one."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        maximum = _declare(builder, "maxnum", args[0].type, 2)
        return builder.call(maximum, args, fastmath=("nnan", "nsz"))

    return x(x, x), generate


@intrinsic
def fused(_: Any, x: Any, y: Any, z: Any) -> Any:
    """x * y + z with one rounding, which the compiler may not rearrange."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.call(_declare(builder, "fma", args[0].type, 3), args, fastmath=("contract",))

    return x(x, x, x), generate


@intrinsic
def like(_: Any, array: Any, x: Any) -> Any:
    """Convert `x` to the array's element type."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.cast(builder, args[1], x, array.dtype)

    return array.dtype(array, x), generate


@intrinsic
def draw(_: Any, row_hash: Any, col_hash: Any) -> Any:
    """A uniform number in [0, 2**31) from two 32-bit hashes, without widening them."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = ir.IntType(32)
        mixed = builder.mul(builder.xor(*args), word(0x2C1B3C6D))
        return builder.sitofp(builder.lshr(mixed, word(1)), ir.FloatType())

    return types.float32(types.uint32, types.uint32), generate


@intrinsic
def trailing_zeros(_: Any, bits: Any) -> Any:
    """The position of the lowest set bit."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return types.int64(types.uint64), generate


@intrinsic
def wide_vectors(_: Any) -> Any:
    """Let the caller's loops use AVX-512's full width, which LLVM halves on Intel by default."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # llvmlite's own `add` knows no attribute that takes a value.
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')
        return context.get_dummy_value()

    return types.none(), generate


def _declare(builder: Any, name: str, real: Any, arity: int) -> Any:
    signature = ir.FunctionType(real, [real] * arity)
    return builder.module.declare_intrinsic(f"llvm.{name}", [real], signature)
