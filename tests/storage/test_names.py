"""Stored names, and the order of the weights in Adam's flat moments, are part of the format."""

import jax
from probes import LINE, UNIT, job_for

import matinee as mt
from matinee.storage.names import named
from matinee.training.program import initial_state


def names(config):
    job = job_for(config.replace(hidden=(2,)), LINE, UNIT)
    hyperparameters = job.program.hyperparameters(job.config)
    return [*named(jax.eval_shape(lambda: initial_state(job.program, hyperparameters, *job.untrained())))]


def under(prefix, names):
    return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]


LAYERS = ["torso.layers.0.weight", "torso.layers.0.bias", "head.weight", "head.bias"]


def test_on_policy_weights_keep_their_names_and_order():
    found = names(mt.PPO())
    actor, critic = ([f"{side}.{name}" for name in LAYERS] for side in ("actor", "critic"))
    assert under("algorithm.networks.", found) == [*actor, "actor.log_std", *critic]
    assert {name.partition(".")[0] for name in found} == {
        "algorithm",
        "normalizers",
        "watch",
        "discounted",
        "key",
        "horizon",
    }


def test_off_policy_weights_keep_their_names_and_order():
    found = names(mt.D4PG())
    actor, critic = ([f"{side}.{name}" for name in LAYERS] for side in ("actor", "critics.0"))
    assert under("algorithm.learning.networks.", found) == [*actor, *critic, "noise_scale", "value_range"]
    assert {"algorithm.warmup_left", "algorithm.credit", "algorithm.extra.low"} <= {*found}
