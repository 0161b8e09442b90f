"""From raw observations to a network's features, by running statistics that bring any units near to 1."""

import dataclasses
import math
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matinee.networks.encoder import in_blocks
from matinee.networks.inputs import Features, Inputs
from matinee.ops.extreme_rewards import Tempering
from matinee.ops.frames import as_changes
from matinee.ops.reward_offset import RewardOffset
from matinee.ops.standardizer import LIMIT, Standardizer, standard_score
from matinee.ops.statistics import RunningMoments
from matinee.spaces import Parts, Spaces
from matinee.spaces.observations import Image, View

LEAST_SCALE = 1e-4  # of the offset, below which differences between rewards are mostly rounding
PIXEL_STRIDE = 3  # every third row and column of an image is plenty for its statistics


class Normalizers(eqx.Module):
    """Part of the policy. Statistics that are switched off are None."""

    observations: Standardizer | None
    returns: RunningMoments | None
    reward_offset: RewardOffset | None
    pixels: tuple[RunningMoments, ...]  # of each channel of each image
    tempering: Tempering | None
    spaces: Spaces = eqx.field(static=True)

    @classmethod
    def empty(cls, spaces: Spaces, observations: bool, rewards: bool, centered: bool = False) -> Self:
        return cls(
            Standardizer.empty(spaces.observations.num_quantities) if observations else None,
            RunningMoments.empty(()) if rewards else None,
            RewardOffset.empty() if rewards and centered else None,
            tuple(
                RunningMoments.empty(image.shape[2:]) for image in spaces.observations.images if observations
            ),
            Tempering.none() if rewards else None,
            spaces,
        )

    def features(self, obs: Parts) -> Features:
        """What the networks read of raw observations, or stacks of them. A mask may follow their parts."""
        layout, quantities = self.spaces.observations, self.quantities(obs)
        if self.observations is not None:
            quantities = self.observations(quantities)
        shared = self._view(layout.shared_view, obs, quantities)
        critic_only = self._view(layout.private_view, obs, quantities) if layout.private else None
        mask = self.spaces.allowed(obs, obs[-1] if len(obs) > len(layout.parts) else None)
        return shared if critic_only is None and mask is None else Inputs(shared, critic_only, mask)

    def _view(self, view: View, obs: Parts, quantities: Array) -> Array:
        layout = self.spaces.observations
        columns = [quantities[..., span] for span in view.columns] if layout.private else [quantities]
        one_hots = [_one_hots(self._flat(obs, at), layout.inputs[at].categories) for at in view.categories]
        images = [self._image_features(obs, layout.images.index(image)) for image in view.images]
        return jnp.concatenate([*columns, *one_hots, *images], axis=-1)

    @property
    def value_offset(self) -> Array | float:
        """Critics learn how far a value lies from this."""
        return 0.0 if self.reward_offset is None else self.reward_offset.value

    @property
    def reward_scale(self) -> Array:
        """Critics learn values in units of this: the root mean square of discounted, centred returns."""
        if self.returns is None:
            return jnp.ones((), jnp.float32)
        scale = jnp.maximum(self.returns.root_mean_square, LEAST_SCALE * jnp.abs(self.value_offset))
        return jnp.where(scale > 0, scale, 1)

    def tempered(self, reward: Array, terminated: Array, gamma: Array | float) -> Array:
        """Rewards with any extremes brought within reach of the others."""
        return reward if self.tempering is None else self.tempering(reward, terminated, gamma)

    def centered(self, reward: Array, discount: Array) -> Array:
        """The reward for which V − c = reward + discount · (V′ − c). No policy's rank changes."""
        return reward if self.reward_offset is None else reward - self.value_offset * (1 - discount)

    def for_critic(self, reward: Array, discount: Array) -> Array:
        return self.centered(reward, discount) / self.reward_scale

    def with_observations(self, obs: Parts, valid: Array) -> Normalizers:
        if self.observations is None:
            return self
        pixels = tuple(
            moments.update(
                self._pixels(obs, image)[..., ::PIXEL_STRIDE, ::PIXEL_STRIDE, :].astype(jnp.float32), valid
            )
            for moments, image in zip(self.pixels, self.spaces.observations.images, strict=True)
        )
        rows = self.quantities(obs).reshape(valid.size, self.spaces.observations.num_quantities)
        observations = self.observations.update(rows, valid.ravel())
        return dataclasses.replace(self, observations=observations, pixels=pixels)

    def with_reward_offset(self, reward: Array, discount: Array, valid: Array) -> Normalizers:
        if self.reward_offset is None:
            return self
        return dataclasses.replace(self, reward_offset=self.reward_offset.update(reward, discount, valid))

    def with_returns(self, returns: Array, valid: Array) -> Normalizers:
        if self.returns is None:
            return self
        return dataclasses.replace(self, returns=self.returns.update(returns, valid))

    def forgetting_rewards(self, condition: Array) -> Normalizers:
        """With the statistics of rewards back at their start, if the condition holds."""
        fresh = Normalizers.empty(
            self.spaces, False, self.returns is not None, self.reward_offset is not None
        )
        returns, reward_offset = jax.tree.map(
            lambda new, old: jnp.where(condition, new, old),
            (fresh.returns, fresh.reward_offset),
            (self.returns, self.reward_offset),
        )
        return dataclasses.replace(self, returns=returns, reward_offset=reward_offset)

    def _flat(self, obs: Parts, position: int) -> Array:
        array, part = obs[position], self.spaces.observations.inputs[position]
        return jnp.reshape(array, (*array.shape[: array.ndim - len(part.shape)], part.size))

    def quantities(self, obs: Parts) -> Array:
        layout, columns = self.spaces.observations, []
        for position in layout.quantities:
            column = self._flat(obs, position).astype(jnp.float32)
            columns.append(as_changes(column, layout.frames) if position in layout.stacked else column)
        return jnp.concatenate(columns or [self._flat(obs, 0)[..., :0].astype(jnp.float32)], axis=-1)

    def _pixels(self, obs: Parts, image: Image) -> Array:
        """An image in the shape (..., height, width, channels)."""
        array, rank = obs[image.position], len(self.spaces.observations.inputs[image.position].shape)
        lead = array.ndim - rank
        first = lead + image.height_axis
        return jnp.moveaxis(array, (first, first + 1), (lead, lead + 1)).reshape(
            array.shape[:lead] + image.shape
        )

    def _image_features(self, obs: Parts, number: int) -> Array:
        """Patch by patch, so that no later pass over a rollout has to rearrange them."""
        image = self.spaces.observations.images[number]
        raw = self._pixels(obs, image)
        pixels = in_blocks(raw, image.patch).astype(jnp.float32)
        if self.pixels:
            moments = self.pixels[number]
            per_unit = standard_score(jnp.float32(1), jnp.float32(0), moments.std)  # as dividing is slow
            mean, per_unit = (jnp.tile(x, image.patch**2) for x in (moments.mean, per_unit))
            pixels = jnp.clip((pixels - mean) * per_unit, -LIMIT, LIMIT)
        elif self.spaces.observations.parts[image.position].dtype == np.uint8:
            pixels /= 255
        return pixels.reshape(*raw.shape[:-3], math.prod(image.patches))


def _one_hots(entries: Array, categories: tuple[tuple[int, int], ...]) -> Array:
    """Each entry's one-hot vector, end to end. One comparison makes them all, however many they are."""
    owners = np.repeat(np.arange(len(categories)), [count for _, count in categories])
    options = np.concatenate([np.arange(start, start + count, dtype=np.int32) for start, count in categories])
    repeated = entries if len(categories) == 1 else entries[..., owners]
    return (repeated == options).astype(jnp.float32)
