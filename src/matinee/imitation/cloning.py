"""Behavioural cloning: fitting an actor to a teacher's actions, until a held-out loss stops falling."""

import math
import threading
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from matinee.algorithms import scaling
from matinee.algorithms.learner import Rollout
from matinee.algorithms.optimizer import Moments, adam_init, adam_step
from matinee.config.base import Config
from matinee.imitation.demonstrations import Demonstrations, stacks
from matinee.networks.agent import Networks
from matinee.networks.layers import with_unit_weights
from matinee.networks.memory import Past
from matinee.networks.mixed import MixedPolicy
from matinee.networks.normalizers import Normalizers
from matinee.ops.distributions import FORBIDDEN, Categorical, Product, SquashedGaussian
from matinee.policy.policy import Policy
from matinee.spaces import Parts, Spaces

BATCH_SIZE, ROUND_STEPS, ROUND_BYTES = 128, 200, 2**26
FIRST_RATE, RATE_FALLS, PATIENCE = 3e-3, 3, 3  # the rate falls threefold after so many rounds without gain
MOST_ROUNDS, MOST_EPOCHS = 60, 30  # it stops by whichever is more
HELD_OUT, LONGEST_BLOCK = 10, 50  # one block of steps in so many, as neighbouring steps are alike
HELD_OUT_BATCHES, STATISTICS_BATCHES = 16, 64
SEQUENCE_STEPS = 64  # for a GRU
# What is left to explore with afterwards:
SPREAD, SMOOTHING, TANH_REACH = 0.2, 0.03, 0.99


class Batch(NamedTuple):
    """Arrays start with the axes (steps, sequences), where there is one step unless the actor has a GRU."""

    obs: Parts
    label: np.ndarray
    begins: np.ndarray  # whether a GRU starts afresh


def cloning_loss(networks: Networks, normalizers: Normalizers, batch: Batch) -> Array:
    """The cross-entropy of choices, and the distance of amounts. A teacher's rare slips move that little."""
    actions, size = normalizers.spaces.actions, networks.architecture.memory_size
    past = (
        Past(jnp.zeros((*batch.begins.shape, size), jnp.float32), jnp.asarray(batch.begins)) if size else None
    )
    policy, _, _ = networks(normalizers.features(batch.obs), past)
    choices, amounts = (policy, None) if isinstance(policy, Categorical) else (None, policy)
    if isinstance(policy, Product | MixedPolicy):
        choices, amounts = policy
    indices, targets = jnp.split(batch.label, [len(actions.counts)], axis=-1)
    loss = jnp.float32(0)
    if choices is not None:
        choices = Categorical(choices.logits.reshape(*indices.shape, -1))
        log_prob = choices.log_prob(indices)
        log_prob = jnp.where(log_prob > FORBIDDEN / 2, log_prob, 0)  # a mask forbade the teacher's action
        loss -= ((1 - SMOOTHING) * log_prob + SMOOTHING * choices.log_barrier()).mean()
    if amounts is not None and actions.num_amounts:
        if networks.architecture.kind == "actor_critic":  # whose actions are clipped, so may pass a bound
            is_past = actions.bounded & (jnp.abs(targets) >= 1) & (amounts.mode() * targets > 1)
            errors = jnp.where(is_past, 0, amounts.mode() - targets)
        else:
            errors = amounts.mode() - jnp.clip(targets, -TANH_REACH, TANH_REACH)
        loss += jnp.sqrt(errors**2 + 1e-4).mean()
        if networks.architecture.kind != "deterministic":
            log_std = (amounts.inner if isinstance(amounts, SquashedGaussian) else amounts).log_std
            loss += 0.1 * jnp.square(log_std - math.log(SPREAD)).mean()
    return loss


def _round(
    unit_weights: bool,
    networks: Networks,
    normalizers: Normalizers,
    moments: Moments,
    batches: Batch,
    held_out: Batch,
    rate: Array,
) -> tuple[Networks, Moments, Array]:
    def step(carried: tuple[Networks, Moments], batch: Batch) -> tuple[tuple[Networks, Moments], None]:
        networks, moments = carried
        grads = jax.grad(cloning_loss)(networks, normalizers, batch)
        networks, moments, _ = adam_step(networks, moments, grads, rate, max_grad_norm=None)
        return (with_unit_weights(networks) if unit_weights else networks, moments), None

    (networks, moments), _ = jax.lax.scan(step, (networks, moments), batches)
    return (
        networks,
        moments,
        jax.lax.map(lambda batch: cloning_loss(networks, normalizers, batch), held_out).mean(),
    )


def _statistics(normalizers: Normalizers, batches: Parts) -> Normalizers:
    """Those that training would have after these observations, with its care for sentinels and glitches."""
    flags = jnp.ones((1, BATCH_SIZE), bool)

    def step(carried: PyTree, obs: Parts) -> tuple[PyTree, None]:
        rollout = Rollout(obs, flags, (), flags, ~flags, ~flags, obs, flags)
        normalizers, monitors = scaling.with_observations(carried[0], carried[1], rollout)
        return (normalizers, monitors.advanced(rollout)), None

    monitors = scaling.Monitors.empty(normalizers, Config(num_envs=BATCH_SIZE, rollout_steps=1))
    fitted: Normalizers = jax.lax.scan(step, (normalizers, monitors), batches)[0][0]
    return fitted


def empty_normalizers(config: Config, spaces: Spaces) -> Normalizers:
    return Normalizers.empty(
        spaces, config.normalize_observations, config.normalize_rewards, config.center_rewards
    )


def clone(
    networks: Networks,
    config: Config,
    spaces: Spaces,
    data: Demonstrations,
    rng: np.random.Generator,
    stopping: threading.Event,
) -> Policy:
    """Networks that go on from these, with normalisers that suit the data."""
    layout, starts = spaces.observations, data.starts
    policy = Policy(networks, empty_normalizers(config, spaces))
    normalizers = policy.weights[1]
    most_batches = max(ROUND_BYTES // (BATCH_SIZE * layout.frames * layout.nbytes), 1)
    if config.normalize_observations:
        rows = rng.integers(data.size, size=(min(STATISTICS_BATCHES, most_batches), 1, BATCH_SIZE))
        given = normalizers, stacks(layout, data.obs, starts, rows)
        normalizers = policy.compile(_statistics, (), given)(*given)

    length = SEQUENCE_STEPS if networks.architecture.memory_size else 1
    training, held_out = _split(starts, length, rng)

    def batches(firsts: np.ndarray, count: int) -> Batch:
        steps, sequences = np.arange(length)[:, None], BATCH_SIZE if length == 1 else 8
        rows = (
            rng.choice(firsts, (min(count, max(most_batches // min(length, 4), 1)), 1, sequences)) + steps
        ) % data.size
        return Batch(
            stacks(layout, data.obs, starts, rows), data.label[rows], (starts[rows] == rows) | (steps == 0)
        )

    tested, moments = batches(held_out, HELD_OUT_BATCHES), jax.tree.map(np.asarray, adam_init(networks))
    best, least_loss, rate, falls, waited = networks, math.inf, FIRST_RATE, 0, 0
    for _ in range(max(MOST_ROUNDS, MOST_EPOCHS * data.size // (BATCH_SIZE * ROUND_STEPS))):
        if stopping.is_set():
            raise KeyboardInterrupt
        arguments = networks, normalizers, moments, batches(training, ROUND_STEPS), tested, np.float32(rate)
        fit = policy.compile(_round, (getattr(config, "unit_weights", False),), arguments)
        networks, moments, loss_array = fit(*arguments)
        loss = float(loss_array)
        waited = 0 if loss < 0.99 * least_loss else waited + 1
        if loss < least_loss:
            best, least_loss = networks, loss
        if waited == PATIENCE:
            if falls == RATE_FALLS:
                break
            networks, rate, falls, waited = best, rate / 3, falls + 1, 0
    return Policy(best, normalizers)


def _split(starts: np.ndarray, length: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The rows at which a sequence may begin: those to learn from, and those held out."""
    rows = np.arange(len(starts))
    firsts = rows[(rows - starts) % length == 0]
    block = np.clip(len(firsts) // (5 * HELD_OUT), 1, max(LONGEST_BLOCK // length, 1))
    numbers = np.arange(len(firsts)) // block
    is_held = rng.permutation(numbers[-1] + 1)[numbers] % HELD_OUT == 0
    return firsts if is_held.all() else firsts[~is_held], firsts[is_held]
