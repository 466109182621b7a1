"""Teach Numba the vectors of `simd`. LLVM fits them to the processor."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import (
    lower_builtin,
    models,
    register_jitable,
    register_model,
    type_callable,
)

from skufldl._core.kernels import simd
from skufldl._core.kernels.simd import SINGLES, VECTOR_BYTES

_FAST = ("fast",)


class _Vector(types.Type):
    def __init__(self, dtype: Any, count: int = 0) -> None:
        self.dtype, self.count = dtype, count or 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(f"Vector({dtype}, {self.count})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        lane = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(lane, kind.count))


def _broadcast(context: Any, builder: Any, value: Any, kind: Any, to: _Vector) -> Any:
    if kind == to:
        return value
    vector = context.get_value_type(to)(None)
    value = context.cast(builder, value, kind, to.dtype)
    vector = builder.insert_element(vector, value, cgutils.int32_t(0))
    return builder.shuffle_vector(
        vector, vector, ir.VectorType(cgutils.int32_t, to.count)(None)
    )


def _intrinsic(builder: Any, name: str, result: Any, *values: Any) -> Any:
    count = values[-1].type.count
    signature = ir.FunctionType(result, [value.type for value in values])
    name = f"llvm.{name}.v{count}f{8 * VECTOR_BYTES // count}"
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, values, fastmath=_FAST)


def _declare(function: Any, result_type: Callable[..., Any]) -> None:
    """Say what a function returns for given types; None refuses them."""
    type_callable(function)(lambda context: result_type)


def _unary(
    function: Any, build: Callable[..., Any], result: Callable[..., Any]
) -> None:
    """Define a function of a vector. `result` maps its type to the result's."""
    _declare(function, lambda kind: result(kind) if isinstance(kind, _Vector) else None)
    lower_builtin(function, _Vector)(
        lambda context, builder, signature, values: build(builder, *values)
    )


def _binary(function: Any, build: Callable[..., Any], compares: bool = False) -> None:
    """Define a function of two vectors, or of one and a number."""

    def shared_type(left: Any, right: Any) -> Any:
        vectors = {kind for kind in (left, right) if isinstance(kind, _Vector)}
        return vectors.pop() if len(vectors) == 1 else None

    def result_type(left: Any, right: Any) -> Any:
        kind = shared_type(left, right)
        return (
            _Vector(types.boolean, kind.count)
            if kind is not None and compares
            else kind
        )

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        to = shared_type(*signature.args)
        pairs = zip(values, signature.args, strict=True)
        vectors = (_broadcast(context, builder, *pair, to) for pair in pairs)
        return build(builder, *vectors)

    _declare(function, result_type)
    for kinds in (_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector):
        lower_builtin(function, *kinds)(lower)


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=_FAST)


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(sign, a, b, flags=_FAST)


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(_comparison(">")(builder, left, right), left, right)


def _absolute(builder: Any, vector: Any) -> Any:
    return _intrinsic(builder, "fabs", vector.type, vector)


def _total(builder: Any, vector: Any) -> Any:
    lane = vector.type.element
    return _intrinsic(builder, "vector.reduce.fadd", lane, lane(0), vector)


def _peak(builder: Any, vector: Any) -> Any:
    return _intrinsic(builder, "vector.reduce.fmax", vector.type.element, vector)


def _four_peaks(builder: Any, vector: Any) -> Any:
    while (half := vector.type.count // 2) >= 4:
        places = ir.VectorType(cgutils.int32_t, half)
        low, high = (
            builder.shuffle_vector(vector, vector, places(list(range(at, at + half))))
            for at in (0, half)
        )
        vector = _larger(builder, low, high)
    peaks = [builder.extract_element(vector, cgutils.int32_t(i)) for i in range(4)]
    return cgutils.pack_array(builder, peaks)


def _holds_anywhere(builder: Any, mask: Any) -> Any:
    return cgutils.is_true(builder, builder.bitcast(mask, ir.IntType(mask.type.count)))


def _loaded(array: Any, index: Any) -> Any:
    return _Vector(array.dtype) if array.layout == "C" else None


def _stored(array: Any, index: Any, vector: Any) -> Any:
    return types.none if vector == _loaded(array, index) else None


for _name in ("add", "sub", "mul"):
    _binary(getattr(operator, _name), _arithmetic(f"f{_name}"))
    _binary(getattr(operator, f"i{_name}"), _arithmetic(f"f{_name}"))
_binary(operator.truediv, _arithmetic("fdiv"))
_binary(operator.gt, _comparison(">"), compares=True)
_binary(simd.larger, _larger)
_unary(abs, _absolute, lambda kind: kind)
_unary(simd.total, _total, lambda kind: kind.dtype)
_unary(simd.peak, _peak, lambda kind: kind.dtype)
_unary(simd.four_peaks, _four_peaks, lambda kind: types.UniTuple(kind.dtype, 4))
_unary(simd.holds_anywhere, _holds_anywhere, lambda kind: types.boolean)
_declare(simd.filled, lambda number: _Vector(number))
_declare(simd.numbered, lambda vector, first, low_bits: _Vector(types.float32))
_declare(simd.lanes_in, lambda array: types.intp)
_declare(simd.load, _loaded)
_declare(simd.store, _stored)
register_jitable(simd.aligned_zeros)


@lower_builtin(simd.lanes_in, types.Array)
def _lanes_in(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return cgutils.intp_t(_Vector(signature.args[0].dtype).count)


@lower_builtin(simd.filled, types.Float)
def _filled(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    (value,), (kind,) = values, signature.args
    return _broadcast(context, builder, value, kind, signature.return_type)


@lower_builtin(simd.numbered, _Vector(types.float32), types.Integer, types.Integer)
def _numbered(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    first, low_bits = (
        _broadcast(context, builder, value, kind, _Vector(types.int32))
        for value, kind in zip(values[1:], signature.args[1:], strict=True)
    )
    kept = builder.and_(builder.bitcast(values[0], first.type), builder.not_(low_bits))
    places = builder.add(first, first.type(list(range(SINGLES))))
    return builder.bitcast(builder.or_(kept, places), values[0].type)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    (kind, index_kind), (array, index) = signature.args[:2], values[:2]
    places = [(index, index_kind)]
    if not isinstance(index_kind, types.Integer):
        parts = cgutils.unpack_tuple(builder, index)
        places = list(zip(parts, index_kind, strict=True))
    indices = [context.cast(builder, *place, types.intp) for place in places]
    array = context.make_array(kind)(context, builder, array)
    vector = context.get_value_type(_Vector(kind.dtype))
    if context.enable_boundscheck:
        end = builder.add(indices[-1], cgutils.intp_t(vector.count - 1))
        last = [*indices[:-1], end]
        cgutils.get_item_pointer(context, builder, kind, array, last, boundscheck=True)
    pointer = cgutils.get_item_pointer(context, builder, kind, array, indices)
    return builder.bitcast(pointer, vector.as_pointer())


@lower_builtin(simd.load, types.Array, types.Any)
def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(_address(context, builder, signature, values), align=1)


@lower_builtin(simd.store, types.Array, types.Any, _Vector)
def _store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    builder.store(values[2], _address(context, builder, signature, values), align=1)
    return context.get_dummy_value()
