"""Constants taken out of the rows and columns of a cost, with no rounding at any magnitude.

A plan that must pay 1e18 for some pair has duals such as 1e18 + 0.3, which no float64 holds. The
large part of each dual is therefore kept here, as digits in base 2**40, and the simplex and the
pricing pass work on the shifted costs C_ij - u_i - v_j. Those have the same optimal plans, and
duals that are small.
"""

from typing import NamedTuple

import numpy as np

from ...arrays import Array

DIGIT_BITS = 40  # leaves 13 of a float64's, so that digits add exactly with no carrying


class Shifts(NamedTuple):
    """u and v are the sums along the last axis of `rows` and `cols`."""

    units: Array  # falling powers of 2; digit k of each point is a multiple of units[k]
    rows: Array
    cols: Array

    @classmethod
    def none(cls, n: int, m: int) -> "Shifts":
        return cls(np.zeros(0), np.zeros((n, 0)), np.zeros((m, 0)))

    def absorbing(self, alpha: Array, beta: Array, small: float) -> tuple["Shifts", Array, Array]:
        """The shifts with these duals added, and what is left of the duals: less than `small`."""
        duals = np.concatenate([alpha, beta])
        left = np.fmod(duals, np.ldexp(0.5, np.frexp(small)[1]))
        digits, large = dict(zip(self.units, np.vstack(self[1:]).T, strict=True)), duals - left
        while top := np.abs(large).max():
            unit = np.ldexp(1.0, (np.frexp(top)[1] - 1) // DIGIT_BITS * DIGIT_BITS)
            digit = np.trunc(large / unit) * unit
            digits[unit], large = digits.get(unit, 0) + digit, large - digit
        units, n = sorted(digits, reverse=True), len(alpha)
        table = np.column_stack([digits[unit] for unit in units])
        return Shifts(np.array(units), table[:n], table[n:]), left[:n], left[n:]

    def subtracted_from(self, costs: Array, rows: Array, cols: Array) -> Array:
        """C_ij - u_i - v_j, rounded as finely as the result allows. The arguments broadcast.

        The costs are split into digits too. Going from the highest down, a partial sum is exact
        unless it is too large for the lower digits to cancel.
        """
        if not len(self.units):
            return costs
        out, rest = np.zeros(costs.shape), costs.astype(np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            for k, unit in enumerate(self.units):
                digit = np.trunc(rest / unit) * unit
                rest -= digit
                out += digit
                out -= self.rows[rows, k] + self.cols[cols, k]
            out += rest
        return np.where(np.isfinite(out), out, costs)  # inf, or too large for a shift to matter

    def added_to(self, alpha: Array, beta: Array) -> tuple[Array, Array]:
        """Duals of the shifted costs as duals of the cost itself, rounded."""
        u, v = (
            sum(digits[: len(duals)].T, np.zeros(len(duals)))
            for digits, duals in ((self.rows, alpha), (self.cols, beta))
        )
        return u + alpha, v + beta
