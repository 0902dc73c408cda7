"""Four float64 values as one machine vector, for use inside kernels.

A cubic spline has four non-zero values in each row. numba does not merge four scalar updates into one
vector instruction, so these few intrinsics ask LLVM for it. Arrays are C-contiguous and indexed flat.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

_VECTOR, _SQUARE = ir.VectorType(ir.DoubleType(), 4), ir.VectorType(ir.DoubleType(), 16)


class _QuadType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="gamlite.quad")


@register_model(_QuadType)
class _QuadModel(models.PrimitiveModel):
    def __init__(self, manager: Any, type_: Any) -> None:
        super().__init__(manager, type_, _VECTOR)


_QUAD = _QuadType()


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    if signature.args[0].layout != "C":
        raise TypeError("Quads are read from C-contiguous arrays only.")
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), _VECTOR.as_pointer())


def _lane(index: int) -> Any:
    return ir.Constant(ir.IntType(32), index)


def _spread(builder: Any, value: Any) -> Any:
    quad = cgutils.get_null_value(_VECTOR)
    for index in range(4):
        quad = builder.insert_element(quad, value, _lane(index))
    return quad


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=8)

    return _QUAD(array, types.intp), generate


@intrinsic
def store(typing: Any, array: Any, index: Any, quad: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, signature, args), align=8)
        return context.get_dummy_value()

    return types.void(array, types.intp, _QUAD), generate


@intrinsic
def spread(typing: Any, value: Any) -> Any:
    """One value in all four lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _spread(builder, args[0])

    return _QUAD(types.float64), generate


@intrinsic
def scaled(typing: Any, value: Any, quad: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fmul(_spread(builder, args[0]), args[1])

    return _QUAD(types.float64, _QUAD), generate


@intrinsic
def lane(typing: Any, quad: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(args[0], args[1])

    return types.float64(_QUAD, types.intp), generate


@intrinsic
def multiply_add(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        product = builder.fmul(args[0], args[1], flags=["contract"])
        return builder.fadd(product, args[2], flags=["contract"])

    return _QUAD(_QUAD, _QUAD, _QUAD), generate


@intrinsic
def lane_sum(typing: Any, quad: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, c, d = (builder.extract_element(args[0], _lane(index)) for index in range(4))
        return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))

    return types.float64(_QUAD), generate


@intrinsic
def add_outer(typing: Any, array: Any, index: Any, left: Any, right: Any) -> Any:
    """Add the outer product to the 16 values from there, in vectors as wide as the machine has."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, args), _SQUARE.as_pointer())
        down, across = (
            builder.shuffle_vector(quad, quad, ir.Constant(ir.VectorType(ir.IntType(32), 16), lanes))
            for quad, lanes in ((args[2], [i // 4 for i in range(16)]), (args[3], [i % 4 for i in range(16)]))
        )
        product = builder.fmul(down, across, flags=["contract"])
        builder.store(builder.fadd(product, builder.load(address, align=8), flags=["contract"]), address, align=8)
        return context.get_dummy_value()

    return types.void(array, types.intp, _QUAD, _QUAD), generate
