"""The function that a policy runs, as an ONNX model with the names and types of its spaces."""

import functools
import json
from pathlib import Path

import jax
import numpy as np
import onnx
from numpy.typing import DTypeLike

from matinee.errors import UsageError
from matinee.policy.export.graph import Graph, Shape, Value, working_type
from matinee.policy.export.rules import Unsupported
from matinee.policy.export.translation import as_value, translate
from matinee.policy.policy import Policy, choose
from matinee.runtime.devices import usual_rules
from matinee.spaces.parts import Nest, Part
from matinee.version import __version__

OPSET, IR_VERSION = 13, 7  # those of ONNX 1.8, from 2020, so that old runtimes load the model too


def onnx_model(policy: Policy) -> onnx.ModelProto:
    graph, acting = Graph(), policy.acting_spaces
    observations, actions = acting.observations, acting.actions
    arguments: list[Value] = []

    def take(
        name: str, shape: Shape, given: DTypeLike, traced: DTypeLike, origin: np.ndarray | None = None
    ) -> jax.ShapeDtypeStruct:
        """Declare an input, which arrives in one type and reaches JAX in another."""
        value: Value = graph.input(name, shape, given)
        if origin is not None:
            value = graph.elementwise("Sub", graph.cast(value, np.float64), origin)
        arguments.append(graph.cast(value, working_type(traced)))
        return jax.ShapeDtypeStruct(shape, traced)

    named = zip(_names("obs", observations), observations.parts, strict=True)
    obs = [
        take(name, part.shape, acting.findings.dtypes.get(at, part.space.dtype), part.dtype, part.origin)
        for at, (name, part) in enumerate(named)
    ]
    if policy.masked:
        obs.append(take("mask", (actions.num_logits,), bool, bool))
    memory = take("memory", (policy.memory_size,), np.float32, np.float32) if policy.memory_size else None

    with jax.enable_x64(False):
        traced = jax.make_jaxpr(usual_rules(functools.partial(choose, policy.weights)))(tuple(obs), memory)
        try:
            results = [as_value(result) for result in translate(graph, traced, arguments)]
        except Unsupported as error:
            raise UsageError(
                f"The policy's network uses JAX's {error}, which Matinee cannot write as ONNX. "
                "docs/deploy.md lists what it can."
            ) from None

    for name, part, result in zip(_names("action", actions), actions.parts, results, strict=False):
        graph.output(name, _in_space(graph, result, part))
    if policy.memory_size:
        graph.output("next_memory", results[-1])
    model = onnx.helper.make_model(
        graph.proto,
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="matinee",
        producer_version=__version__,
        doc_string=repr(policy),
    )
    # JSON has no Infinity, so a bound that is none becomes null.
    spaces = {side: acting.data[side] for side in ("observation", "action")}
    spaces = json.loads(json.dumps(spaces), parse_constant=lambda _: None)
    onnx.helper.set_model_props(model, {"spaces": json.dumps(spaces)})
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise UsageError(f"The policy's network cannot be written as ONNX. {error}") from error
    return model


def _names(root: str, nest: Nest) -> list[str]:
    """Such as `obs.arm.0`, or `obs['arm'][0]` if dots would give two parts one name."""
    dotted = [".".join(map(str, (root, *part.path))) for part in nest.parts]
    return dotted if len(set(dotted)) == len(dotted) else [root + part.label for part in nest.parts]


def _in_space(graph: Graph, action: Value, part: Part) -> Value:
    """What `Actions.to_numpy` does after JAX has finished."""
    space, action = part.space, graph.batched(action)
    if not part.categories and space.dtype != np.float32:
        action = graph.elementwise("Max", graph.cast(action, np.float64), space.low.astype(np.float64))
        action = graph.elementwise("Min", action, space.high.astype(np.float64))
    return graph.cast(action, space.dtype)


def signature(file: Path) -> str:
    """A line for each input and output of a model."""
    graph, lines = onnx.load(file, "protobuf").graph, []
    for side, values in (("in ", graph.input), ("out", graph.output)):
        for value in values:
            tensor = value.type.tensor_type
            shape = ", ".join(size.dim_param or str(size.dim_value) for size in tensor.shape.dim)
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            lines.append(f"  {side} {value.name}: {dtype} [{shape}]")
    return "\n".join(lines)
