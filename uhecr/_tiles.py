"""Products of small float32 matrices inside numba kernels, at the full width of the registers.

BLAS takes three times as long for such sizes, and numba's loops cannot keep the sums in registers.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from uhecr._simd import kernel

COLUMNS = 64
"""The number of a product's columns must be a multiple of this."""

# A tile of the result that fills half of the vector registers.
_ROWS, _LANES = 4, COLUMNS if binding.get_host_cpu_features().get("avx512f") else 16


@intrinsic
def _tile(_: Any, left: Any, right: Any, result: Any, rows: Any, column: Any, add: Any) -> Any:
    """Compute ``_LANES`` entries from ``column`` on, in the named ``rows`` of the product."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), _LANES)
        arrays = [
            context.make_array(t)(context, builder, a)
            for t, a in zip(signature.args[:3], args, strict=False)
        ]

        def entry(k: int, *index: Any) -> Any:
            return cgutils.get_item_pointer(context, builder, signature.args[k], arrays[k], index)

        def lanes(k: int, row: Any) -> Any:
            return builder.bitcast(entry(k, row, args[4]), vector.as_pointer())

        rows, zero = cgutils.unpack_tuple(builder, args[3]), ir.Constant(vector, None)
        before = [builder.select(args[5], builder.load(lanes(2, r), align=4), zero) for r in rows]
        sums = [cgutils.alloca_once_value(builder, value) for value in before]
        first = ir.Constant(ir.VectorType(ir.IntType(32), _LANES), None)
        with cgutils.for_range(builder, builder.extract_value(arrays[0].shape, 1)) as loop:
            line = builder.load(lanes(1, loop.index), align=4)
            for row, total in zip(rows, sums, strict=True):
                factor = builder.load(entry(0, row, loop.index))
                factor = builder.insert_element(zero, factor, ir.IntType(32)(0))
                term = builder.fmul(
                    builder.shuffle_vector(factor, zero, first), line, flags=["fast"]
                )
                builder.store(builder.fadd(builder.load(total), term, flags=["fast"]), total)
        for row, total in zip(rows, sums, strict=True):
            builder.store(builder.load(total), lanes(2, row), align=4)

    return types.none(left, right, result, rows, types.intp, types.boolean), emit


@kernel()
def multiply(left: np.ndarray, right: np.ndarray, result: np.ndarray, add: bool) -> None:
    """Write or ``add`` ``left @ right`` to ``result``; the last two have contiguous rows."""
    last = len(left) - 1
    for column in range(0, right.shape[1], _LANES):
        for k in range(0, len(left), _ROWS):  # beyond the end, the last row is computed again
            rows = k, min(k + 1, last), min(k + 2, last), min(k + 3, last)
            _tile(left, right, result, rows, column, add)  # type: ignore[call-arg]


@kernel()
def aligned(rows: int, columns: int) -> np.ndarray:
    """Return an empty matrix that starts on a cache line, so that no vector straddles two."""
    memory = np.empty(rows * columns + 16, np.float32)
    start = -np.int64(memory.ctypes.data) % 64 // 4
    return memory[start : start + rows * columns].reshape(rows, columns)
