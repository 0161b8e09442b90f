"""Convolutional layers, which turn the pixels among the features into short codes."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from matinee.networks.inputs import Features, named
from matinee.networks.layers import Linear, Rng, orthogonal, relu
from matinee.spaces import Spaces
from matinee.spaces.observations import View

PATCH_CHANNELS, CHANNELS = 16, 32
LARGEST_MAP = 144  # positions; layers halve each side until there are no more than this
CODE_SIZE = 128
RELU = orthogonal(2**0.5)


def in_blocks(x: Array, side: int) -> Array:
    """From (..., height, width, channels) to a grid of blocks `side` pixels wide, with their values last.

    Zeros fill the last blocks, so that no pixel goes unseen.
    """
    *lead, height, width, channels = x.shape
    x = jnp.pad(x, [*[(0, 0)] * len(lead), (0, -height % side), (0, -width % side), (0, 0)])
    rows, columns = math.ceil(height / side), math.ceil(width / side)
    blocks = x.reshape(*lead, rows, side, columns, side * channels).swapaxes(-3, -2)
    return blocks.reshape(*lead, rows, columns, side * side * channels)


class Convolution(eqx.Module):
    """A window of 2×2 blocks, each `stride` pixels wide, that moves by one block.

    One matrix product gives what each block adds to each of the four windows that cover it. Inside a loop,
    the gradient of XLA's own convolution is 10 to 20 times slower on a CPU.
    """

    linear: Linear
    stride: int = eqx.field(static=True)

    def __call__(self, x: Array) -> Array:
        blocks = in_blocks(x, self.stride)
        shares = self.linear(blocks.reshape(-1, blocks.shape[-1])).reshape(*blocks.shape[:-1], 4 * CHANNELS)
        a, b, c, d = jnp.split(shares, 4, axis=-1)
        return relu(a[:, :-1, :-1] + b[:, :-1, 1:] + c[:, 1:, :-1] + d[:, 1:, 1:])


def _is_large(height: int, width: int) -> bool:
    return height * width > LARGEST_MAP and min(height, width) > 3


class ConvNet(eqx.Module):
    """On 84×84 pixels: 16 filters of 4×4 by 4, and 32 of 4×4 by 2.

    The first layer's windows do not overlap (Liu et al. 2022), which spares copying each pixel four times.
    """

    first: Linear
    layers: tuple[Convolution, ...]
    code: Linear
    patches: tuple[int, int, int] = eqx.field(static=True)

    def __init__(self, rng: Rng, patches: tuple[int, int, int]) -> None:
        self.patches = height, width, values = patches
        self.first, channels = Linear(rng, values, PATCH_CHANNELS, RELU), PATCH_CHANNELS
        layers: list[Convolution] = []
        while _is_large(height, width) or not layers:
            stride = 2 if _is_large(height, width) else 1
            layers.append(
                Convolution(Linear(rng, stride**2 * channels, 4 * CHANNELS, orthogonal(1.0)), stride)
            )
            height, width, channels = math.ceil(height / stride) - 1, math.ceil(width / stride) - 1, CHANNELS
        self.layers = tuple(layers)
        self.code = Linear(rng, height * width * channels, CODE_SIZE, RELU)

    def __call__(self, pixels: Array) -> Array:
        rows, columns, values = self.patches
        x = relu(self.first(pixels.reshape(-1, values))).reshape(-1, rows, columns, PATCH_CHANNELS)
        for layer in self.layers:
            x = layer(x)
        code = self.code(x.reshape(*pixels.shape[:-1], self.code.weight.shape[0]))
        return jax.nn.standardize(code, epsilon=1e-5)  # so that it counts like any other feature


class Encoder(eqx.Module):
    """Replaces each image's pixels by a code. Without images it changes nothing."""

    nets: tuple[ConvNet, ...]
    passed: int = eqx.field(static=True)  # the features before the pixels

    def __init__(self, rng: Rng, view: View) -> None:
        self.nets = tuple(ConvNet(rng, image.patches) for image in view.images)
        self.passed = view.size - view.num_pixels

    @property
    def size(self) -> int:
        return self.passed + CODE_SIZE * len(self.nets)

    def __call__(self, features: Array) -> Array:
        outputs, start = [features[..., : self.passed]], self.passed
        for net in self.nets:
            end = start + math.prod(net.patches)
            outputs.append(net(features[..., start:end]))
            start = end
        return jnp.concatenate(outputs, axis=-1)


def private_encoder(rng: Rng, spaces: Spaces) -> Encoder | None:
    """A critic's own, for what only it reads."""
    return Encoder(rng, spaces.observations.private_view) if spaces.observations.private else None


def for_critic(shared: Array, encoder: Encoder | None, features: Features) -> Array:
    """What a critic has from the actor's side, and then what only it reads."""
    private = named(features).critic_only
    return (
        shared if encoder is None or private is None else jnp.concatenate([shared, encoder(private)], axis=-1)
    )
