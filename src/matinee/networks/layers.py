"""Layers and torsos. Each takes a batch: any leading axes, then features.

Weights start as NumPy arrays, which takes milliseconds where compiling JAX's initialisers takes a second.
"""

import dataclasses
import itertools
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from matinee.config.off_policy import D4PG
from matinee.config.on_policy import PPO
from matinee.config.settings import Setting, settings_of_all
from matinee.errors import UsageError
from matinee.runtime.digest import traced_digest

# None asks for weights of the right shapes only, to be filled from a file.
Rng = np.random.Generator | None
Weights = Array | np.ndarray

MOST_CRITICS = 256
NARROW = 16  # outputs, as in a head
SMALL = 256 * 64  # entries, as in a minibatch of the usual networks
FEW_ROWS, FEW_MULTIPLICATIONS = 8, 8 * 64 * 64  # as when the usual networks act


@jax.custom_jvp
def relu(x: Array) -> Array:
    """`jax.nn.relu` in a form that XLA makes quicker code for. Small SAC runs gain 4%."""
    return jnp.where(x < 0, 0, x)


relu.defjvps(lambda tangent, y, _: tangent * jnp.where(y > 0, jnp.ones_like(y), 0))

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": jnp.tanh,
    "relu": relu,
    "elu": jax.nn.elu,
    "silu": jax.nn.silu,
}


@dataclasses.dataclass(frozen=True)
class Architecture:
    """All that decides the shapes of an agent's networks, besides the spaces. A policy file stores it."""

    kind: str
    hidden: tuple[int, ...]
    activation: str
    network: str | Callable[..., object] = "mlp"
    shared: bool = False
    memory_size: int = 0
    critic_hidden: tuple[int, ...] | None = None
    critic_only: tuple[str, ...] | None = None
    # Only for critics of actions:
    critics: int = 1
    atoms: int = 1
    layer_norm: bool = False
    actor_layer_norm: bool = False
    amplify_actions: bool = False
    action_layer: int = 0

    @property
    def of_critic(self) -> Architecture:
        if self.critic_hidden is None:
            return self
        return dataclasses.replace(self, hidden=self.critic_hidden, network="mlp")

    def check(self) -> None:
        """Refuse what no config could have asked for, before a file's word allocates anything."""
        known = settings_of_all(PPO, D4PG)
        for name in (
            "hidden",
            "critic_hidden",
            "critic_only",
            "activation",
            "shared",
            "layer_norm",
            "actor_layer_norm",
            "amplify_actions",
            "action_layer",
        ):
            known[name].check(name, getattr(self, name))
        for name, usual in (("memory_size", 0), ("atoms", 1)):
            if getattr(self, name) != usual:
                known[name].check(name, getattr(self, name))
        Setting(low=1, high=MOST_CRITICS, type=int).check("critics", self.critics)
        if not callable(self.network) and self.network not in PPO.NETWORKS:
            raise UsageError(f"There is no network {self.network!r}.")


Initializer = Callable[[np.random.Generator, int, int], np.ndarray]


def orthogonal(gain: float) -> Initializer:
    """Random orthonormal rows or columns, times `gain` (Saxe et al. 2014)."""

    def draw(rng: np.random.Generator, inputs: int, outputs: int) -> np.ndarray:
        q, r = np.linalg.qr(rng.standard_normal((max(inputs, outputs), min(inputs, outputs))))
        q *= gain * np.sign(np.diag(r))
        return q if inputs >= outputs else q.T

    return draw


def uniform(limit: float | None = None) -> Initializer:
    """Uniform within ±`limit`, or else ±1/√inputs (Lillicrap et al. 2016)."""
    return lambda rng, inputs, outputs: rng.uniform(-1, 1, (inputs, outputs)) * (limit or inputs**-0.5)


@jax.custom_jvp
def _matmul(x: Array, weight: Array) -> Array:
    """x @ weight, with its gradients in an order that suits XLA. Small networks gain 5-13%."""
    if x.ndim == 2 and 1 < len(x) <= FEW_ROWS and 0 < len(x) * weight.size <= FEW_MULTIPLICATIONS:
        product: Array = jax.lax.platform_dependent(x, weight, cpu=_row_by_row, default=jnp.dot)
        return product
    return jnp.dot(x, weight)


def _row_by_row(x: Array, weight: Array) -> Array:
    """XLA writes this product itself, so a whole rollout can become one kernel. That gains 4-20%."""
    product: Array = jax.lax.map(lambda row: row @ weight, x)
    return product


@_matmul.defjvp
def _matmul_tangent(inputs: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """dx @ weight + x @ dweight, written so that the gradient, which is its transpose, runs fast."""
    (x, weight), (dx, dweight) = inputs, tangents
    rows, product = x.reshape(-1, x.shape[-1]), jnp.dot(x, weight)
    # XLA's own kernel for xᵀ @ grad is up to 8 times slower with few columns, and twice with a small x.
    # So we transpose by hand, and the barriers keep it from folding that back in.
    barrier: Callable[[Array], Array] = jax.lax.optimization_barrier
    if weight.shape[1] <= NARROW:
        by_weight = barrier(jnp.tensordot(barrier(dweight.T), rows, (1, 1))).T
    elif rows.size <= SMALL:
        by_weight = jnp.tensordot(barrier(rows.T), dweight, (0, 0))
    else:  # with no xᵀ of its own, which the natural gradient's loop would keep and then multiply slowly
        by_weight = rows @ dweight
    return product, jnp.dot(dx, weight) + by_weight.reshape(product.shape)


class Linear(eqx.Module):
    weight: Weights
    bias: Weights

    def __init__(
        self, rng: Rng, inputs: int, outputs: int, initializer: Initializer, random_bias: bool = False
    ) -> None:
        self.bias = np.zeros(outputs, np.float32)
        if rng is None:
            self.weight = np.broadcast_to(np.float32(0), (inputs, outputs))
        else:
            self.weight = np.ascontiguousarray(initializer(rng, inputs, outputs), np.float32)
            if random_bias:
                self.bias = np.float32(initializer(rng, inputs, outputs)[0])

    def __call__(self, x: Array) -> Array:
        return _matmul(x, jnp.asarray(self.weight)) + jnp.asarray(self.bias)


class MLP(eqx.Module):
    layers: tuple[Linear, ...]
    activation: str = eqx.field(static=True)
    layer_norm: bool = eqx.field(static=True)

    def __call__(self, x: Array) -> Array:
        for layer in self.layers:
            x = layer(x)
            if self.layer_norm:
                x = jax.nn.standardize(x, epsilon=1e-5)
            x = ACTIVATIONS[self.activation](x)
        return x


def with_unit_weights[Tree](tree: Tree) -> Tree:
    """In each normalised layer, scale every unit's weights and bias to a length of 1 (Lyle et al. 2024).

    The size of such weights changes no output. But they grow with training, which shrinks each step's effect.
    """

    def scaled(layer: Linear) -> Linear:
        factor = jax.lax.rsqrt(jnp.square(layer.weight).sum(axis=0) + jnp.square(layer.bias) + 1e-12)
        rescaled: Linear = jax.tree.map(lambda array: array * factor, layer)
        return rescaled

    def of_part(part: PyTree) -> PyTree:
        if isinstance(part, MLP) and part.layer_norm:
            return dataclasses.replace(part, layers=tuple(map(scaled, part.layers)))
        return part

    changed: Tree = jax.tree.map(of_part, tree, is_leaf=lambda part: isinstance(part, MLP))
    return changed


class CustomTorso(eqx.Module):
    """A user's Equinox module, written for one observation, with its non-arrays set aside."""

    weights: PyTree
    structure: PyTree = eqx.field(static=True)
    layer_norm: bool = eqx.field(static=True)
    code: str = eqx.field(static=True, default="")  # what it traces to, so that a change compiles anew

    def __call__(self, x: Array) -> Array:
        torso = eqx.combine(self.weights, self.structure)
        x = jnp.asarray(jnp.vectorize(torso, signature="(i)->(o)")(x))
        return jax.nn.standardize(x, epsilon=1e-5) if self.layer_norm else x


Torso = MLP | CustomTorso


def make_torso(
    rng: Rng, inputs: int, architecture: Architecture, initializer: Initializer
) -> tuple[Torso, int]:
    """The layers below a head, and the width of their output."""
    if isinstance(architecture.network, str):
        widths = (inputs, *architecture.hidden)
        # With biases of 0, a normalised layer could not tell an input from its double, and under ReLU no
        # gradient would pass for features of 0, which is what a constant observation becomes.
        random_bias = architecture.layer_norm or architecture.activation == "relu"
        layers = tuple(
            Linear(rng, inputs, outputs, initializer, random_bias)
            for inputs, outputs in itertools.pairwise(widths)
        )
        return MLP(layers, architecture.activation, architecture.layer_norm), widths[-1]
    key = jax.random.key(0 if rng is None else rng.integers(2**31))
    try:
        weights, structure = eqx.partition(architecture.network(inputs, key), eqx.is_inexact_array)
        torso, features = (
            CustomTorso(weights, structure, architecture.layer_norm),
            np.zeros(inputs, np.float32),
        )
        torso = dataclasses.replace(torso, code=traced_digest(CustomTorso.__call__, torso, features))
        return torso, eqx.filter_eval_shape(torso, features).shape[-1]
    except Exception as error:
        raise UsageError(
            f"network({inputs}, key) must make a module that maps {inputs} features to a vector. "
            f"{type(error).__name__}: {error}"
        ) from error
