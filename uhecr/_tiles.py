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

COLUMNS, FEW_COLUMNS = 64, 8
"""The number of a product's columns must be a multiple of the second, and best of the first."""

# A tile of the result that fills half of the vector registers, as rows and columns.
_WIDE = 4, COLUMNS if binding.get_host_cpu_features().get("avx512f") else 16
_NARROW = 8, FEW_COLUMNS


def _tile(height: int, width: int) -> Any:
    """Return the function that computes a product's entries from a ``row`` and ``column`` on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), width)
        arrays = [
            context.make_array(t)(context, builder, a)
            for t, a in zip(signature.args[:3], args, strict=False)
        ]

        def entry(k: int, *index: Any) -> Any:
            return cgutils.get_item_pointer(context, builder, signature.args[k], arrays[k], index)

        def lanes(k: int, row: Any) -> Any:
            return builder.bitcast(entry(k, row, args[4]), vector.as_pointer())

        zero, size = ir.Constant(vector, None), builder.extract_value(arrays[0].shape, 0)
        rows = [builder.add(args[3], size.type(k)) for k in range(height)]
        # Beyond the end, the first row is computed again.
        rows = [builder.select(builder.icmp_signed("<", r, size), r, args[3]) for r in rows]
        before = [builder.select(args[5], builder.load(lanes(2, r), align=4), zero) for r in rows]
        sums = [cgutils.alloca_once_value(builder, value) for value in before]
        first = ir.Constant(ir.VectorType(ir.IntType(32), width), None)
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

    @intrinsic
    def tile(_: Any, left: Any, right: Any, result: Any, row: Any, column: Any, add: Any) -> Any:
        return types.none(left, right, result, types.intp, types.intp, types.boolean), emit

    return tile


_wide_tile, _narrow_tile = _tile(*_WIDE), _tile(*_NARROW)


@kernel()
def multiply(left: np.ndarray, right: np.ndarray, result: np.ndarray, add: bool) -> None:
    """Write or ``add`` ``left @ right`` to ``result``; the last two have contiguous rows."""
    wide = right.shape[1] // _WIDE[1] * _WIDE[1]
    for column in range(0, wide, _WIDE[1]):
        for row in range(0, len(left), _WIDE[0]):
            _wide_tile(left, right, result, row, column, add)
    for column in range(wide, right.shape[1], _NARROW[1]):
        for row in range(0, len(left), _NARROW[0]):
            _narrow_tile(left, right, result, row, column, add)


@kernel()
def aligned(rows: int, columns: int) -> np.ndarray:
    """Return an empty matrix that starts on a cache line, so that no vector straddles two."""
    memory = np.empty(rows * columns + 16, np.float32)
    start = -np.int64(memory.ctypes.data) % 64 // 4
    return memory[start : start + rows * columns].reshape(rows, columns)
