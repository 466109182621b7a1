"""Teach Numba the vectors of `lanes`. LLVM fits them to the processor."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from skufldl._core import lanes
from skufldl._core.lanes import LANES

_FAST = ("fast",)


class _Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        lane = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(lane, LANES))


def _broadcast(context: Any, builder: Any, value: Any, kind: Any, to: _Vector) -> Any:
    if kind == to:
        return value
    vector = context.get_value_type(to)(None)
    value = context.cast(builder, value, kind, to.dtype)
    vector = builder.insert_element(vector, value, cgutils.int32_t(0))
    return builder.shuffle_vector(
        vector, vector, ir.VectorType(cgutils.int32_t, LANES)(None)
    )


def _intrinsic(builder: Any, name: str, result: Any, *values: Any) -> Any:
    bits = 32 if isinstance(values[-1].type.element, ir.FloatType) else 64
    signature = ir.FunctionType(result, [value.type for value in values])
    name = f"llvm.{name}.v{LANES}f{bits}"
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, values, fastmath=_FAST)


def _unary(function: Any, build: Callable[..., Any], result: Any = None) -> None:
    """Define a function of a vector. `result` maps its type to the result's."""
    type_callable(function)(
        lambda _: (
            lambda kind: (
                (result(kind) if result else kind)
                if isinstance(kind, _Vector)
                else None
            )
        )
    )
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
        return _Vector(types.boolean) if kind is not None and compares else kind

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        to, pairs = (
            shared_type(*signature.args),
            zip(values, signature.args, strict=True),
        )
        return build(
            builder, *(_broadcast(context, builder, *pair, to) for pair in pairs)
        )

    type_callable(function)(lambda _: result_type)
    for kinds in (_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector):
        lower_builtin(function, *kinds)(lower)


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=_FAST)


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(sign, a, b, flags=_FAST)


for _name in ("add", "sub", "mul"):
    for _prefix in ("", "i"):
        _binary(getattr(operator, _prefix + _name), _arithmetic(f"f{_name}"))
_binary(operator.gt, _comparison(">"), compares=True)
_binary(operator.ge, _comparison(">="), compares=True)
_binary(lanes.larger, lambda b, u, v: b.select(_comparison(">")(b, u, v), u, v))
_unary(abs, lambda b, v: _intrinsic(b, "fabs", v.type, v))
_unary(
    lanes.total,
    lambda b, v: _intrinsic(
        b, "vector.reduce.fadd", v.type.element, v.type.element(0), v
    ),
    operator.attrgetter("dtype"),
)
_unary(
    lanes.peak,
    lambda b, v: _intrinsic(b, "vector.reduce.fmax", v.type.element, v),
    operator.attrgetter("dtype"),
)
_unary(
    lanes.holds_anywhere,
    lambda b, mask: cgutils.is_true(b, b.bitcast(mask, ir.IntType(LANES))),
    lambda _: types.boolean,
)

type_callable(lanes.filled)(lambda _: lambda number: _Vector(number))
type_callable(lanes.where)(lambda _: lambda mask, a, b: a if a == b else None)
type_callable(lanes.load)(
    lambda _: lambda array, index: _Vector(array.dtype) if array.layout == "C" else None
)
type_callable(lanes.store)(
    lambda _: (
        lambda array, index, vector: (
            types.none if array.layout == "C" and array.dtype == vector.dtype else None
        )
    )
)


@lower_builtin(lanes.filled, types.Float)
def _filled(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    (value,), (kind,) = values, signature.args
    return _broadcast(context, builder, value, kind, signature.return_type)


@lower_builtin(lanes.where, _Vector, _Vector, _Vector)
def _where(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.select(*values)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    (kind, index_kind), (array, index) = signature.args[:2], values[:2]
    places = [(index, index_kind)]
    if isinstance(index_kind, types.BaseTuple):
        parts = cgutils.unpack_tuple(builder, index)
        places = [(part, index_kind[i]) for i, part in enumerate(parts)]
    indices = [context.cast(builder, *place, types.intp) for place in places]
    array = context.make_array(kind)(context, builder, array)
    pointer = cgutils.get_item_pointer(context, builder, kind, array, indices)
    vector = context.get_value_type(_Vector(kind.dtype))
    return builder.bitcast(pointer, vector.as_pointer())


@lower_builtin(lanes.load, types.Array, types.Any)
def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(_address(context, builder, signature, values), align=1)


@lower_builtin(lanes.store, types.Array, types.Any, _Vector)
def _store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    builder.store(values[2], _address(context, builder, signature, values), align=1)
    return context.get_dummy_value()
