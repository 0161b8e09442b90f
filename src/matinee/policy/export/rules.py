"""The ONNX operators for each of JAX's primitives.

JAX traced one observation, and the graph takes a batch, so JAX's axis i is axis i + 1 here. A rule gets
the graph, the equation (one step of a jaxpr) and the operands, of which one at least is a `Tensor`.
"""

import math
import string
from collections.abc import Callable, Iterable
from typing import cast

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn as Equation
from jax.extend.core import Literal, Var

from matinee.policy.export.graph import Graph, Shape, Tensor, Value, integers, working_type

Rule = Callable[..., Value | list[Value]]
RULES: dict[str, Rule] = {}

ELEMENTWISE = {
    "abs": "Abs", "add": "Add", "add_any": "Add", "atan": "Atan", "ceil": "Ceil", "cos": "Cos", "div": "Div",
    "eq": "Equal", "erf": "Erf", "exp": "Exp", "floor": "Floor", "ge": "GreaterOrEqual", "gt": "Greater",
    "le": "LessOrEqual", "log": "Log", "logistic": "Sigmoid", "lt": "Less", "max": "Max", "min": "Min",
    "mul": "Mul", "neg": "Neg", "pow": "Pow", "sign": "Sign", "sin": "Sin", "sqrt": "Sqrt", "sub": "Sub",
    "tanh": "Tanh",
}  # fmt: skip
LOGICAL = {"and": "And", "not": "Not", "or": "Or", "xor": "Xor"}

ONE = np.ones((), np.float32)
# What ONNX has no operator for, in terms of those that it has.
FORMULAS: dict[str, Rule] = {
    "clamp": lambda op, low, x, high: op("Min", op("Max", x, low), high),
    "copy": lambda op, x: x,
    "erfc": lambda op, x: op("Sub", ONE, op("Erf", x)),
    "expm1": lambda op, x: op("Sub", op("Exp", x), ONE),
    "log1p": lambda op, x: op("Log", op("Add", x, ONE)),
    "ne": lambda op, x, y: op("Not", op("Equal", x, y, dtype=bool)),
    "rsqrt": lambda op, x: op("Reciprocal", op("Sqrt", x)),
    "square": lambda op, x: op("Mul", x, x),
    "stop_gradient": lambda op, x: x,
}


class Unsupported(Exception):
    """There is no rule for a primitive, or for this use of it."""


def rule(*primitives: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(primitives, function))
        return function

    return register


def _require(condition: object, equation: Equation, otherwise: str) -> None:
    if not condition:
        raise Unsupported(f"{equation.primitive.name} {otherwise}")


def array_type(variable: Var | Literal) -> ShapedArray:
    """The shape and dtype of a jaxpr's variable."""
    return cast(ShapedArray, variable.aval)


def _result(equation: Equation) -> tuple[Shape, np.dtype[np.generic]]:
    result = array_type(equation.outvars[0])
    return result.shape, working_type(result.dtype)


def _shifted(axes: Iterable[int]) -> list[int]:
    return [int(axis) + 1 for axis in axes]


@rule(*ELEMENTWISE)
def _elementwise(graph: Graph, equation: Equation, *operands: Value) -> Value:
    operator, dtype = ELEMENTWISE[equation.primitive.name], _result(equation)[1]
    if operands[0].dtype != bool or operator == "Equal":
        return graph.elementwise(operator, *operands, dtype=dtype)
    numbers = [graph.cast(operand, np.float32) for operand in operands]  # ONNX cannot order flags
    result = graph.elementwise(operator, *numbers, dtype=None if operator in ("Max", "Min") else bool)
    return graph.cast(result, dtype)


@rule(*LOGICAL)
def _logical(graph: Graph, equation: Equation, *operands: Value) -> Value:
    _require(operands[0].dtype == bool, equation, "on integers")
    return graph.elementwise(LOGICAL[equation.primitive.name], *operands)


@rule(*FORMULAS)
def _formula(graph: Graph, equation: Equation, *operands: Value) -> Value | list[Value]:
    return FORMULAS[equation.primitive.name](graph.elementwise, *operands)


@rule("integer_pow")
def _integer_power(graph: Graph, equation: Equation, x: Tensor) -> Value:
    return graph.elementwise("Pow", x, np.array(equation.params["y"], x.dtype))


@rule("round")
def _round(graph: Graph, equation: Equation, x: Tensor) -> Value:
    to_even = equation.params["rounding_method"] == jax.lax.RoundingMethod.TO_NEAREST_EVEN
    _require(to_even, equation, "away from zero")
    return graph.elementwise("Round", x)


@rule("select_n")
def _select(graph: Graph, equation: Equation, which: Value, *cases: Value) -> Value:
    _require(which.dtype == bool and cases[0].dtype != bool, equation, "by an index, or between flags")
    return graph.elementwise("Where", which, cases[1], cases[0])


@rule("convert_element_type")
def _convert(graph: Graph, equation: Equation, x: Tensor) -> Value:
    dtype = np.dtype(equation.params["new_dtype"])
    _require(dtype == working_type(dtype), equation, f"to {dtype}")
    return graph.cast(x, dtype)


@rule("reduce_max", "reduce_min", "reduce_prod", "reduce_sum")
def _reduce(graph: Graph, equation: Equation, x: Tensor) -> Value:
    operator, axes = equation.primitive.name.title().replace("_", ""), _shifted(equation.params["axes"])
    if not axes:  # which to ONNX would mean all of them
        return x
    if x.dtype == bool:
        numbers, shape = graph.cast(x, np.float32), _result(equation)[0]
        reduced = graph.node(operator, [numbers], shape, np.float32, axes=axes, keepdims=0)
        return graph.cast(reduced, bool)
    if operator == "ReduceSum":
        return graph.node(operator, [x, integers(axes)], *_result(equation), keepdims=0)
    return graph.node(operator, [x], *_result(equation), axes=axes, keepdims=0)


@rule("argmax")
def _argmax(graph: Graph, equation: Equation, x: Tensor) -> Value:
    (shape, dtype), [axis] = _result(equation), _shifted(equation.params["axes"])
    return graph.cast(graph.node("ArgMax", [x], shape, np.int64, axis=axis, keepdims=0), dtype)


@rule("dot_general")
def _dot(graph: Graph, equation: Equation, left: Value, right: Value) -> Value:
    summed, shared = (list(zip(*axes, strict=True)) for axes in equation.params["dimension_numbers"])
    ranks, result = (len(left.shape), len(right.shape)), _result(equation)
    left, right = graph.cast(left, result[1]), graph.cast(right, result[1])
    # A dense layer gets the operator that every runtime has, whichever side its weights are on.
    if isinstance(right, np.ndarray) and ranks[1] == 2 and summed == [(ranks[0] - 1, 0)] and not shared:
        return graph.node("MatMul", [left, right], *result)
    if isinstance(left, np.ndarray) and ranks == (2, 1) and summed == [(1, 0)]:
        return graph.node("MatMul", [right, left.T], *result)
    letters = iter(string.ascii_lowercase)
    batch = next(letters)
    first, second = ([next(letters) for _ in range(rank)] for rank in ranks)
    for left_axis, right_axis in summed + shared:
        second[right_axis] = first[left_axis]
    kept = [first[axis] for axis, _ in shared] + [x for x in first + second if (x in first) != (x in second)]
    left_term = "".join([batch, *first] if isinstance(left, Tensor) else first)
    right_term = "".join([batch, *second] if isinstance(right, Tensor) else second)
    formula = f"{left_term},{right_term}->{batch}{''.join(kept)}"
    return graph.node("Einsum", [left, right], *result, equation=formula)


@rule("conv_general_dilated")
def _convolve(graph: Graph, equation: Equation, x: Tensor, kernel: Value) -> Value:
    params, (shape, dtype) = equation.params, _result(equation)
    channels_first = all(tuple(axes) == tuple(range(len(shape))) for axes in params["dimension_numbers"])
    plain = set(params["lhs_dilation"]) == {1} and params["batch_group_count"] == 1
    is_supported = channels_first and plain and isinstance(kernel, np.ndarray)
    _require(is_supported, equation, "other than Equinox's Conv")
    convolved = graph.node(
        "Conv",
        [graph.reshape(x, x.shape[1:]), kernel],  # the convolution's own batch axis joins the graph's
        shape[1:],
        dtype,
        strides=params["window_strides"],
        pads=np.transpose(params["padding"]).ravel().tolist(),
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
    )
    return graph.reshape(convolved, shape)


@rule("reshape", "squeeze")
def _reshape(graph: Graph, equation: Equation, x: Tensor) -> Value | list[Value]:
    if equation.primitive.name == "reshape" and equation.params["dimensions"] is not None:
        return _rearrange(graph, equation, x)
    return graph.reshape(x, _result(equation)[0])


@rule("broadcast_in_dim")
def _broadcast(graph: Graph, equation: Equation, x: Tensor) -> Value:
    shape, dtype = _result(equation)
    sizes = dict(zip(equation.params["broadcast_dimensions"], x.shape, strict=True))
    lifted = graph.reshape(x, [sizes.get(axis, 1) for axis in range(len(shape))])
    if lifted.shape == shape:
        return lifted
    return graph.node("Expand", [lifted, integers([1, *shape])], shape, dtype)


@rule("transpose")
def _transpose(graph: Graph, equation: Equation, x: Tensor) -> Value:
    order = [0, *_shifted(equation.params["permutation"])]
    return graph.node("Transpose", [x], *_result(equation), perm=order)


@rule("concatenate")
def _concatenate(graph: Graph, equation: Equation, *pieces: Value) -> Value:
    filled = [graph.batched(piece) for piece in pieces if math.prod(piece.shape)]
    if len(filled) == 1:
        return filled[0]
    return graph.node("Concat", filled, *_result(equation), axis=equation.params["dimension"] + 1)


@rule("stack")
def _stack(graph: Graph, equation: Equation, *pieces: Value) -> Value:
    (shape, dtype), axis = _result(equation), equation.params["axis"]
    slabs = [graph.batched(graph.reshape(piece, (*shape[:axis], 1, *shape[axis + 1 :]))) for piece in pieces]
    return graph.node("Concat", slabs, shape, dtype, axis=axis + 1)


@rule("slice")
def _slice(graph: Graph, equation: Equation, x: Tensor) -> Value:
    params, axes = equation.params, _shifted(range(len(x.shape)))
    if _result(equation)[0] == x.shape:
        return x
    bounds = params["start_indices"], params["limit_indices"], axes, params["strides"] or [1] * len(axes)
    return graph.node("Slice", [x, *map(integers, bounds)], *_result(equation))


@rule("split", "unstack")
def _split(graph: Graph, equation: Equation, x: Tensor) -> list[Value]:
    axis, start, pieces = equation.params["axis"], 0, []
    sizes = equation.params.get("sizes", [1] * len(equation.outvars))
    for size, result in zip(sizes, equation.outvars, strict=True):
        bounds = [start], [start + size], [axis + 1]
        start += size
        shape = (*x.shape[:axis], size, *x.shape[axis + 1 :])
        piece = graph.node("Slice", [x, *map(integers, bounds)], shape, x.dtype)
        pieces.append(graph.reshape(piece, array_type(result).shape))
    return pieces


@rule("pad")
def _pad(graph: Graph, equation: Equation, x: Value, filling: Value) -> Value:
    before, after, between = zip((0, 0, 0), *equation.params["padding_config"], strict=True)
    _require(isinstance(filling, np.ndarray) and not any(between), equation, "other than a constant border")
    if not any(before + after):
        return x
    return graph.node("Pad", [x, integers(before + after), filling], *_result(equation))


@rule("dynamic_slice", "gather", "rev", "tile")
def _rearrange(graph: Graph, equation: Equation, x: Value, *indices: Value) -> Value:
    """These only move entries about, so running one on the entries' positions shows where each goes."""
    _require(all(isinstance(index, np.ndarray) for index in indices), equation, "at computed indices")
    size, params = math.prod(x.shape), dict(equation.params)
    if "fill_value" in params:
        params["fill_value"] = -1
    positions = np.arange(size, dtype=np.int32).reshape(x.shape)
    sources = np.asarray(equation.primitive.bind(positions, *indices, **params), np.int64)
    _require((sources >= 0).all(), equation, "outside the array")
    return graph.node("Gather", [graph.reshape(x, [size]), sources], *_result(equation), axis=1)
