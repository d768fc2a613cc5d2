"""A SIMD type for numba kernels: 16 doubles, one per lane, for 16 vectors, beams or elements at once.

Lanes support +, −, × and ÷ with each other and with scalars. Accumulators then stay in vector registers,
which numba's loop vectoriser does not achieve for loops this short. LLVM lowers the type for any processor.
No lane's result depends on another lane.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.core.typeconv import Conversion
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model, type_callable
from numba.np.arrayobj import populate_array

from eigentwin.mechanics.arrays import Array
from eigentwin.mechanics.kernels import kernel

WIDTH = 16
PREFETCH_DISTANCE = 2048  # in doubles; hardware prefetching alone does not keep up with SIMD loops

_INT32 = ir.IntType(32)
_DOUBLE_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_INDEX_VECTOR = ir.VectorType(_INT32, WIDTH)
_FLAT_ARRAY = types.float64[::1]


class Lanes(types.Type):
    """The numba type. Any scalar converts to it by broadcasting."""

    def unify(self, context: Any, other: Any) -> Any:
        return self if isinstance(other, types.Number) else None

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Number) else None


_LANES = Lanes("Lanes")
register_model(Lanes)(lambda manager, lanes_type: models.PrimitiveModel(manager, lanes_type, _DOUBLE_VECTOR))


def _broadcast_scalar(builder: Any, scalar: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(scalar.type, WIDTH)(ir.Undefined), scalar, _INT32(0))
    return builder.shuffle_vector(vector, vector, _INDEX_VECTOR([0] * WIDTH))


@lower_cast(types.Number, Lanes)
def _cast_scalar(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    return _broadcast_scalar(builder, context.cast(builder, value, source, types.float64))


def _register_operator(operation: Any, instruction: str) -> None:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = (context.cast(builder, *pair, _LANES) for pair in zip(args, signature.args, strict=True))
        return getattr(builder, instruction)(*operands, flags=("contract", "arcp"))

    type_callable(operation)(lambda context: lambda left, right: _LANES if _LANES in (left, right) else None)
    for operand_types in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(operation, *operand_types)(generate_code)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _register_operator(getattr(operator, _name), _instruction)
    _register_operator(getattr(operator, f"i{_name}"), _instruction)
type_callable(operator.neg)(lambda context: lambda operand: operand if operand == _LANES else None)
lower_builtin(operator.neg, Lanes)(lambda context, builder, signature, args: builder.fneg(args[0]))


@intrinsic
def as_lanes(typing_context: Any, array: Any) -> Any:
    """View a C-contiguous array (..., 16) as an array (...) of lanes.

    A one-dimensional array is returned unchanged, so that one kernel serves both vectors and blocks.
    """
    if array != types.Array(types.float64, array.ndim, "C"):
        return None
    view_type = array if array.ndim == 1 else types.Array(_LANES, array.ndim - 1, "C", aligned=False)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source = context.make_array(array)(context, builder, args[0])
        view = context.make_array(view_type)(context, builder)
        shape = [builder.extract_value(source.shape, axis) for axis in range(view_type.ndim)]
        strides = [builder.extract_value(source.strides, axis) for axis in range(view_type.ndim)]
        data = builder.bitcast(source.data, view.data.type)
        populate_array(view, data, shape, strides, strides[-1], source.meminfo)
        return impl_ret_borrowed(context, builder, view_type, view._getvalue())

    return view_type(array), generate_code


def _get_pointer(context: Any, builder: Any, flat: Any, start: Any) -> Any:
    data = context.make_array(_FLAT_ARRAY)(context, builder, flat).data
    return builder.bitcast(builder.gep(data, [start]), _DOUBLE_VECTOR.as_pointer())


@intrinsic
def load(typing_context: Any, flat: Any, start: Any) -> Any:
    """Return flat[start : start + 16] as lanes. Bounds are not checked."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_get_pointer(context, builder, *args), align=8)

    return _LANES(_FLAT_ARRAY, types.intp), generate_code


@intrinsic
def store(typing_context: Any, flat: Any, start: Any, value: Any, count: Any) -> Any:
    """Write the first `count` lanes of `value`, at most 16, to flat[start:].

    All of flat[start : start + 16] is read and written back, so it must be in bounds.
    """

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _get_pointer(context, builder, *args[:2])
        mask = builder.icmp_signed(
            "<", _INDEX_VECTOR(list(range(WIDTH))), _broadcast_scalar(builder, args[3])
        )
        builder.store(builder.select(mask, args[2], builder.load(pointer, align=8)), pointer, align=8)
        return context.get_dummy_value()

    return types.none(_FLAT_ARRAY, types.intp, _LANES, types.int32), generate_code


@intrinsic
def prefetch(typing_context: Any, flat: Any, index: Any) -> Any:
    """Prefetch flat[index] into the cache. An index out of bounds is harmless."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(_get_pointer(context, builder, *args), cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], function_type)
        builder.call(function, [address, _INT32(0), _INT32(3), _INT32(1)])  # read, high locality, data cache
        return context.get_dummy_value()

    return types.none(_FLAT_ARRAY, types.intp), generate_code


@kernel()
def gather_rows(table: Array, start: int, block: Array) -> None:
    """Transpose 16 rows of `table`, from `start`, into `block` (columns, 16). The last row is the padding."""
    for lane in range(WIDTH):
        row = np.uintp(min(start + lane, len(table) - 1))
        for column in range(len(block)):
            block[column, lane] = table[row, column]
