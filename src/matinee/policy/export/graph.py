"""An ONNX graph under construction, in which whatever depends on the inputs has a leading batch axis."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

Shape = Sequence[int]


@dataclasses.dataclass(frozen=True)
class Tensor:
    """A value that depends on the inputs. Its `shape` leaves out the batch axis."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]


# A NumPy array is a constant, and has no batch axis.
Value = Tensor | np.ndarray


def working_type(dtype: DTypeLike) -> np.dtype[np.generic]:
    """The type to compute in. Runtimes lack most operators for 8 and 16 bits and for unsigned integers."""
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        return np.dtype(np.int32 if np.can_cast(dtype, np.int32) else np.int64)
    return dtype if dtype.kind == "b" else np.dtype(np.float32)


def integers(values: Sequence[int]) -> np.ndarray:
    return np.array(values, np.int64)


class Graph:
    def __init__(self) -> None:
        self.proto = onnx.GraphProto(name="policy")

    def input(self, name: str, shape: Shape, dtype: DTypeLike) -> Tensor:
        tensor = Tensor(name, tuple(shape), np.dtype(dtype))
        self.proto.input.append(_declaration(name, tensor))
        return tensor

    def output(self, name: str, value: Value) -> None:
        tensor = self.batched(value)
        self.proto.node.append(helper.make_node("Identity", [tensor.name], [name]))
        self.proto.output.append(_declaration(name, tensor))

    def node(
        self, operator: str, inputs: Sequence[Value], shape: Shape, dtype: DTypeLike, **fields: Any
    ) -> Tensor:
        """Apply an operator, whose result has this shape and type."""
        names = [value.name if isinstance(value, Tensor) else self._constant(value) for value in inputs]
        name = f"{operator}_{len(self.proto.node)}"
        self.proto.node.append(helper.make_node(operator, names, [name], name, **fields))
        return Tensor(name, tuple(shape), np.dtype(dtype))

    def elementwise(self, operator: str, *operands: Value, dtype: DTypeLike | None = None) -> Tensor:
        """Apply an operator with NumPy's broadcasting. The result has the type of the last operand."""
        shape = np.broadcast_shapes(*(operand.shape for operand in operands))
        # Broadcasting aligns the last axes, so a tensor of lower rank would misplace its batch axis.
        aligned = [
            self.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape) if isinstance(x, Tensor) else x
            for x in operands
        ]
        return self.node(operator, aligned, shape, dtype or operands[-1].dtype)

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        if not isinstance(x, Tensor):
            return x.astype(dtype)
        to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return x if x.dtype == dtype else self.node("Cast", [x], x.shape, dtype, to=to)

    def reshape(self, x: Value, shape: Shape) -> Value:
        if not isinstance(x, Tensor):
            return x.reshape(shape)
        if x.shape == tuple(shape):
            return x
        return self.node("Reshape", [x, integers([-1, *shape])], shape, x.dtype)

    def batched(self, x: Value) -> Tensor:
        """A constant repeated for each row of the batch, for the operators that do not broadcast."""
        if isinstance(x, Tensor):
            return x
        first_input = Tensor(self.proto.input[0].name, (), x.dtype)
        sizes = self.node("Shape", [first_input], (), np.int64)
        rows = self.node("Gather", [sizes, integers([0])], (), np.int64)
        target = self.node("Concat", [rows, integers([1] * x.ndim)], (), np.int64, axis=0) if x.ndim else rows
        return self.node("Expand", [x[None], target], x.shape, x.dtype)

    def _constant(self, array: np.ndarray) -> str:
        name = f"constant_{len(self.proto.initializer)}"
        self.proto.initializer.append(numpy_helper.from_array(array, name))
        return name


def _declaration(name: str, tensor: Tensor) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(tensor.dtype)
    return helper.make_tensor_value_info(name, kind, ["batch", *map(int, tensor.shape)])
