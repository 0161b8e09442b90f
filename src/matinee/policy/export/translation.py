"""From a jaxpr, which is JAX's record of the steps that a function took, to the nodes of a graph."""

from collections.abc import Sequence

import numpy as np
from jax import Array
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var

from matinee.policy.export.graph import Graph, Tensor, Value, working_type
from matinee.policy.export.rules import RULES, Unsupported, array_type

# These only wrap a function, to compile it or to give it gradients. The value is the parameter that holds it.
CALLS = dict.fromkeys(["custom_jvp_call", "custom_vjp_call", "eval_jaxpr"], "call_jaxpr")
CALLS |= dict.fromkeys(["jit", "remat2"], "jaxpr")
Operand = Value | Array  # a constant may still be JAX's array


def translate(graph: Graph, jaxpr: Jaxpr, arguments: Sequence[Operand]) -> list[Operand]:
    """Add a jaxpr's steps to the graph, and return its results. Each is a `Tensor` or a constant."""
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*jaxpr.consts, *arguments], strict=True))

    def read(atom: Var | Literal) -> Operand:
        return np.asarray(atom.val, array_type(atom).dtype) if isinstance(atom, Literal) else known[atom]

    for equation in _needed(jaxpr):
        results = _apply(graph, equation, [read(variable) for variable in equation.invars])
        for variable, result in zip(equation.outvars, results, strict=True):
            known[variable] = result if array_type(variable).size else _empty(variable)
    return [read(variable) for variable in jaxpr.outvars]


def _needed(jaxpr: Jaxpr) -> list[JaxprEqn]:
    """The steps that the results depend on. That leaves out the critic."""
    wanted, needed = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if any(id(variable) in wanted for variable in equation.outvars):
            needed.append(equation)
            wanted.update(id(variable) for variable in equation.invars)
    return needed[::-1]


def _apply(graph: Graph, equation: JaxprEqn, operands: list[Operand]) -> list[Operand]:
    primitive, name = equation.primitive, equation.primitive.name
    if not any(array_type(variable).size for variable in equation.outvars):
        return [_empty(variable) for variable in equation.outvars]
    if name in CALLS:
        return translate(graph, equation.params[CALLS[name]], operands)
    if not any(isinstance(operand, Tensor) for operand in operands):
        results = primitive.bind(*operands, **equation.params)  # it depends on the weights alone
    elif name in RULES:
        results = RULES[name](graph, equation, *map(as_value, operands))
    else:
        raise Unsupported(name)
    return list(results) if primitive.multiple_results else [results]


def as_value(x: Operand) -> Value:
    return x if isinstance(x, Tensor) else np.asarray(x, working_type(x.dtype))


def _empty(variable: Var) -> np.ndarray:
    """An array with no entries counts as a constant, since a runtime could not find its batch size."""
    return np.zeros(array_type(variable).shape, array_type(variable).dtype)
