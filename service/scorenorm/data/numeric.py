"""Operations on both floats and arrays, so that single and batch decisions share their formulas.

A NumPy call on one float costs about a microsecond, which is too slow for a single decision. The operations
must be exactly rounded, because both forms have to give identical results.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, overload

import numpy as np
from numpy import ndarray
from numpy.typing import NDArray
lazy from scipy import optimize

type FloatArray = NDArray[np.floating[Any]]
type IndexArray = NDArray[np.integer[Any]]
type BoolArray = NDArray[np.bool_]
type RowSelector = IndexArray | BoolArray | slice

# A float for one attempt, or an array for many. mypy checks a generic function with both types.
FloatOrArray = TypeVar("FloatOrArray", float, FloatArray, default=FloatArray)
type BoolOrArray = bool | BoolArray
type IntOrArray = int | IndexArray
# A subset of a system's members: see scoring/member_masks.py.
type MemberMask = IntOrArray

ALL_ROWS = slice(None)
# Rows per block of a vectorized computation, so that its temporary arrays fit in the CPU cache.
BLOCK_SIZE = 32_768
# Replaces infinity where a number has to be stored as JSON.
LARGE_FLOAT = 1e300


@overload
def where(condition: BoolOrArray, then: IntOrArray, otherwise: IntOrArray) -> IntOrArray: ...
@overload
def where(condition: bool, then: float, otherwise: float) -> float: ...
@overload
def where(condition: BoolArray, then: FloatArray | float, otherwise: FloatArray | float) -> FloatArray: ...  # type: ignore[overload-overlap]
@overload
def where(condition: BoolOrArray, then: FloatOrArray | float, otherwise: FloatOrArray) -> FloatOrArray: ...
def where(condition: Any, then: Any, otherwise: Any) -> Any:
    """Return `then` where `condition` is true and `otherwise` elsewhere, like `np.where`."""
    if type(condition) is ndarray:
        return np.where(condition, then, otherwise)
    return then if condition else otherwise


@overload
def maximum(first: IntOrArray, second: IntOrArray) -> IntOrArray: ...
@overload
def maximum(first: FloatOrArray, second: FloatOrArray | float) -> FloatOrArray: ...
def maximum(first: Any, second: Any) -> Any:
    """Return the element-wise maximum, like `np.maximum`."""
    if type(first) is ndarray or type(second) is ndarray:
        return np.maximum(first, second)
    return first if first > second or first != first else second  # NaN propagates, as in NumPy.


def minimum(first: FloatOrArray, second: FloatOrArray | float) -> FloatOrArray:
    """Return the element-wise minimum, like `np.minimum`."""
    if isinstance(first, float):
        return first if first < second or first != first else second
    return np.minimum(first, second)


def sqrt(value: FloatOrArray) -> FloatOrArray:
    """Return the element-wise square root."""
    return math.sqrt(value) if isinstance(value, float) else np.sqrt(value)


def look_up(table: Sequence[float], index: IntOrArray) -> Any:
    """Return `table[index]`, as an array if `index` is one."""
    return np.array(table)[index] if isinstance(index, ndarray) else table[index]


def fill_like(value: float, like: FloatOrArray) -> FloatOrArray:
    """Return `value` in the shape of `like`, which must be finite."""
    return like * 0.0 + value


def find_root(function: Callable[[float], float], low: float, high: float) -> float:
    """Return the root of an increasing `function` from `low` to `high`, or the nearer end if it has none."""
    if function(low) >= 0:
        return low
    if function(high) <= 0:
        return high
    return float(optimize.brentq(function, low, high, xtol=1e-15))


def to_finite_or_none(value: float) -> float | None:
    """Return `value` as a Python float, or None if it is infinite or NaN."""
    return float(value) if math.isfinite(value) else None


def create_seeded_rng() -> np.random.Generator:
    """Return a generator with a fixed seed, so that calibrations are reproducible."""
    return np.random.default_rng(0)
