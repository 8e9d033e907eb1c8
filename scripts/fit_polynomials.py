"""Fits the approximations behind the kernels' elementary functions.

Run from the repository's root, with mpmath installed:

    python scripts/fit_polynomials.py | clang-format-19 > src/kernel/math_constants.hpp
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from mpmath import mp

Real = Any  # mpmath has no annotations.
Function = Callable[[Real], Real]

mp.prec = 200
GRID_POINTS = 1500
TWO_OVER_PI_WORDS = 20


@dataclass(frozen=True)
class Problem:
    """Minimise the largest weight * |P / Q - target| on [low, high], where Q(0) = 1."""

    target: Function
    weight: Function
    low: Real
    high: Real


def evaluate(coefficients: Sequence[Real], x: Real) -> Real:
    return mp.polyval(coefficients[::-1], x)


def alternating_peaks(errors: Sequence[Real], count: int) -> list[int]:
    """The positions of `count` peaks of alternating sign, the largest of all among them."""
    runs = groupby(range(len(errors)), key=lambda i: errors[i] > 0)
    peaks = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
    if len(peaks) < count:
        raise ArithmeticError(f"the error alternates {len(peaks)} times, expected {count}")
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def remez(problem: Problem, terms: int, divisor_terms: int = 1) -> tuple[list[Real], list[Real]]:
    """The coefficients of the best P and Q, lowest first, by the Remez exchange on a grid."""
    middle, radius = (problem.high + problem.low) / 2, (problem.high - problem.low) / 2
    grid = [middle - radius * mp.cospi((i + 0.5) / mp.mpf(GRID_POINTS)) for i in range(GRID_POINTS)]
    targets = [problem.target(x) for x in grid]
    weights = [problem.weight(x) for x in grid]
    count = terms + divisor_terms
    peaks = [(2 * i + 1) * GRID_POINTS // (2 * count) for i in range(count)]
    q = [mp.one]
    for _ in range(50):
        # P - target Q = ±level Q / weight is linear once the Q on the right is the previous one.
        rows = [
            [grid[i] ** k for k in range(terms)]
            + [-targets[i] * grid[i] ** k for k in range(1, divisor_terms)]
            + [(-1) ** n * evaluate(q, grid[i]) / weights[i]]
            for n, i in enumerate(peaks)
        ]
        *solution, level = mp.lu_solve(rows, [targets[i] for i in peaks])
        p, q = solution[:terms], [mp.one, *solution[terms:]]
        errors = [
            weight * (evaluate(p, x) / evaluate(q, x) - target)
            for x, target, weight in zip(grid, targets, weights, strict=True)
        ]
        if max(map(abs, errors)) < 1.001 * abs(level):
            return p, q
        peaks = alternating_peaks(errors, count)
    raise ArithmeticError("the Remez exchange did not converge")


def in_square(function: Function) -> Function:
    """`function` of x, as a function of z = x²."""
    return lambda z: function(mp.sqrt(z))


# Each weight turns an error of the polynomial into a relative error of the whole function.
# The ranges are a little wider than in exact arithmetic, as reduction rounds.
HALF_LN2 = mp.ln2 / 2 * 1.001
QUARTER_PI = mp.pi / 4 * 1.01
LOG_RATIO = (mp.sqrt(2) - 1) / (mp.sqrt(2) + 1) * 1.001
ERF_LIMIT_F32 = mp.mpf(3.8)

EXP = Problem(lambda r: mp.expm1(r) / r, lambda r: abs(r) / mp.exp(r), -HALF_LN2, HALF_LN2)
EXP2 = Problem(lambda r: mp.expm1(r * mp.ln2) / r, lambda r: abs(r) / 2**r, -mp.one / 2, mp.one / 2)
EXPM1 = Problem(
    lambda r: (mp.expm1(r) - r) / r**2, lambda r: abs(r**2 / mp.expm1(r)), -HALF_LN2, HALF_LN2
)
LOG = Problem(in_square(lambda s: 2 * (mp.atanh(s) - s) / s**3), lambda z: z / 2, 0, LOG_RATIO**2)
LONG_LOG = Problem(
    in_square(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5),
    lambda z: z**2 / 2,
    0,
    LOG_RATIO**2,
)
SIN = Problem(
    in_square(lambda r: (mp.sin(r) - r) / r**3),
    in_square(lambda r: r**3 / mp.sin(r)),
    0,
    QUARTER_PI**2,
)
COS = Problem(
    in_square(lambda r: (mp.cos(r) - 1) / r**2),
    in_square(lambda r: r**2 / mp.cos(r)),
    0,
    QUARTER_PI**2,
)
ERF_WHOLE = Problem(
    in_square(lambda x: mp.erf(x) / x), in_square(lambda x: x / mp.erf(x)), 0, ERF_LIMIT_F32**2
)
ERF_NEAR = Problem(
    in_square(lambda x: mp.erf(x) / x - 1), in_square(lambda x: x / mp.erf(x)), 0, mp.one
)
ERF_FAR = Problem(
    lambda t: mp.log(mp.erfc(t + 1)), lambda t: max(mp.erfc(t + 1), 1e-14), 0, mp.mpf(5)
)


def rounded(x: Real, bits: int) -> Real:
    with mp.workprec(bits):
        return +x


def split(x: Real, bits: int, parts: int) -> list[Real]:
    """`x` as a sum of floats, the largest first."""
    result: list[Real] = []
    for _ in range(parts):
        result.append(rounded(x - sum(result), bits))
    return result


def braced(values: Sequence[Real], bits: int) -> str:
    digits = 9 if bits == 24 else 17
    return "{" + ", ".join(f"{float(rounded(x, bits)):.{digits}g}" for x in values) + "}"


def print_tables(name: str, comment: str, f32: Sequence[Real], f64: Sequence[Real]) -> None:
    print(f"\n/// {comment}")
    print(f"inline constexpr Tables<{len(f32)}, {len(f64)}> {name} = {{")
    print(f"{braced(f32, 24)}, {braced(f64, 53)}}};")


def print_array(name: str, comment: str, values: Sequence[Real], bits: int) -> None:
    print(f"\n/// {comment}")
    print(f"inline constexpr std::array<double, {len(values)}> {name} = {braced(values, bits)};")


PREAMBLE = """\
// Generated by scripts/fit_polynomials.py. Coefficients are listed lowest first.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "adjoin/dtype.hpp"

namespace adjoin::kernel {

template <std::size_t Singles, std::size_t Doubles>
struct Tables {
  std::array<double, Singles> f32;
  std::array<double, Doubles> f64;

  std::span<const double> operator[](DType dtype) const {
    return dtype == DType::F32 ? std::span<const double>(f32) : f64;
  }
};"""


def main() -> None:
    print(PREAMBLE)
    for name, comment, value, parts in [
        ("kLn2", "ln 2", mp.ln2, 2),
        ("kTwoThirds", "2 / 3", mp.mpf(2) / 3, 2),
        ("kHalfPi", "π / 2", mp.pi / 2, 3),
    ]:
        print_tables(name, f"{comment}, as a sum.", *(split(value, b, parts) for b in (24, 53)))

    for name, comment, problem, terms in [
        ("kExp", "exp r = 1 + r P(r), for |r| ≤ ln 2 / 2.", EXP, (5, 11)),
        ("kExp2", "2^r = 1 + r P(r), for |r| ≤ 1 / 2.", EXP2, (5, 11)),
        ("kExpm1", "exp r - 1 = r + r² P(r), for |r| ≤ ln 2 / 2.", EXPM1, (5, 10)),
        ("kLog", "2 atanh s = 2s + s³ P(s²), for |s| ≤ 3 - 2√2.", LOG, (3, 7)),
        ("kLongLog", "2 atanh s = 2s + 2s³/3 + s⁵ P(s²), with ten more bits.", LONG_LOG, (3, 8)),
        ("kSin", "sin r = r + r³ P(r²), for |r| ≤ π / 4.", SIN, (3, 6)),
        ("kCos", "cos r = 1 + r² P(r²), for |r| ≤ π / 4.", COS, (4, 7)),
    ]:
        print_tables(name, comment, *(remez(problem, count)[0] for count in terms))

    dividend, divisor = remez(ERF_WHOLE, 6, 6)
    print_array("kErfDividend", "f32: erf x = x P(x²) / Q(x²), for |x| ≤ 3.8.", dividend, 24)
    print_array("kErfDivisor", "Q of the same.", divisor, 24)
    print_array("kErfNear", "f64: erf x = x + x P(x²), for |x| ≤ 1.", remez(ERF_NEAR, 12)[0], 53)
    print_array("kErfFar", "f64: erfc x = exp P(x - 1), for 1 ≤ x ≤ 6.", remez(ERF_FAR, 18)[0], 53)

    with mp.workprec(64 * (TWO_OVER_PI_WORDS + 1)):
        words = [int(mp.ldexp(2 / mp.pi, 64 * i)) % 2**64 for i in range(TWO_OVER_PI_WORDS)]
    print("\n/// The digits of 2 / π in base 2⁶⁴, starting with its integer part.")
    print(f"inline constexpr std::array<std::uint64_t, {len(words)}> kTwoOverPi = {{")
    print(", ".join(f"{word:#018x}" for word in words) + "};")
    print("\n}  // namespace adjoin::kernel")


if __name__ == "__main__":
    main()
