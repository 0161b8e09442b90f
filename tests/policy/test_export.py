import json
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from probes import job_for

import matinee as mt
from matinee.cli.main import main
from matinee.networks.normalizers import Normalizers
from matinee.spaces import Spaces
from matinee.spaces.description import rebuild

pytestmark = pytest.mark.optimized

SLOW = pytest.mark.slow
# Pascals, metres of a deflection, a number near the end of float32, and a sensor that never changes.
READINGS = Box(np.array([9e6, -2e-9, -1e30, 5]), np.array([11e6, 3e-9, 1e30, 5]), dtype=np.float64)
VALVES = Box(np.float32([0, -5e5, 1e-6]), np.float32([1, 2e6, 3e-6]))
NESTED = Dict(
    {
        "arm": Tuple([READINGS, Discrete(3, start=-1)]),
        "dials": MultiDiscrete([[2, 3], [4, 2]], np.int8),
        "lamps": MultiBinary(3),
        "counts": Box(0, 4_000_000_000, (2,), np.uint32),
        "level": Box(0, 1, (), np.float16),
    }
)
MIXED = Dict(
    {
        "gear": Discrete(4, start=1),
        "routes": MultiDiscrete([2, 5], np.int32),
        "switches": MultiBinary(2),
        "dose": Box(0.1, 0.3, (2, 2), np.float64),  # in float32, 0.3 is more than that
        "order": Tuple([Box(0, 7, (2,), np.uint8), Box(-2, 2, ())]),
    }
)


def observations(space, count):
    """The parts of so many observations."""
    space.seed(count)
    layout = Spaces(space, VALVES).observations
    columns = zip(*(layout.split(space.sample()) for _ in range(count)), strict=True)
    return tuple(
        np.array(column, part.space.dtype) for column, part in zip(columns, layout.parts, strict=True)
    )


def untrained(config, observation_space, action_space, masked=False):
    """A policy with a real normaliser, and weights large enough for its actions to vary."""
    job = job_for(config.replace(hidden=(16, 16)), observation_space, action_space)
    spaces, rng = job.program.spaces, np.random.default_rng(0)

    def perturbed(weight):
        inputs = weight.shape[0] if weight.ndim == 2 else 25
        return np.float32(weight + rng.normal(size=weight.shape) / np.sqrt(inputs))

    @jax.jit
    def fitted(parts):
        empty = Normalizers.empty(spaces, config.normalize_observations, True)
        return empty.with_observations(parts, jnp.ones(50, bool))

    parts, _ = spaces.observations.read(spaces.observations.nest(observations(observation_space, 50)))
    return mt.Policy(jax.tree.map(perturbed, job.untrained()[0]), fitted(parts), masked)


def opened(policy, folder):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(mt.export(policy, folder / "policy.onnx"), options)


def assert_matches(policy, folder, steps=1):
    """Each row, in a batch and alone, gets the policy's action to 1e-5 of the range, and inside the space."""
    session, actions, rng = opened(policy, folder), policy.spaces.actions, np.random.default_rng(0)
    names = [each.name for each in session.get_inputs()]
    memory = ours = np.zeros((40, policy.memory_size), np.float32) if policy.memory_size else None
    for _ in range(steps):
        order = rng.permutation(40)
        parts = tuple(part[order] for part in observations(policy.observation_space, 40))
        mask = None
        if policy.masked:
            mask = np.hstack(
                [rng.permuted(np.tile(np.arange(n) < 2, (40, 1)), axis=1) for n in actions.counts]
            )
        expected, memory = policy.step(policy.spaces.observations.nest(parts), memory, mask=mask)
        feed = dict(zip(names, [x for x in (*parts, mask, ours) if x is not None], strict=True))
        batch = session.run(None, feed)
        rows = [session.run(None, {name: x[[row]] for name, x in feed.items()}) for row in range(40)]
        for results in (batch, [np.concatenate(column) for column in zip(*rows, strict=True)]):
            for found, wanted, part in zip(results, actions.split(expected), actions.parts, strict=False):
                assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
                assert all(part.space.contains(found[row, ...]) for row in range(40))
                width = 0 if part.categories else np.nan_to_num(part.space.high - part.space.low, posinf=2)
                assert (np.abs(found.astype(float) - wanted) <= 1e-5 * width).all()
        assert any(len(np.unique(part, axis=0)) > 1 for part in actions.split(expected))
        if policy.memory_size:
            np.testing.assert_allclose(ours := batch[-1], memory, atol=1e-5)
    return session


@pytest.fixture(scope="module")
def policy():
    return untrained(mt.PPO(), READINGS, VALVES)


@pytest.mark.parametrize("algorithm", [mt.A2C, mt.PPO, mt.TRPO, mt.TNPG, mt.DDPG, mt.D4PG, mt.TD3, mt.SAC])
def test_each_algorithm_matches_in_huge_and_tiny_units(algorithm, tmp_path):
    session = assert_matches(untrained(algorithm(), READINGS, VALVES), tmp_path)
    declared = [(x.name, x.type, x.shape) for x in (*session.get_inputs(), *session.get_outputs())]
    assert declared == [("obs", "tensor(double)", ["batch", 4]), ("action", "tensor(float)", ["batch", 3])]


def test_nested_observations_mixed_actions_masks_and_memory(tmp_path):
    policy = untrained(mt.PPO(network="gru"), NESTED, MIXED, masked=True)
    session = assert_matches(policy, tmp_path, steps=5)
    inputs = ["obs.arm.0", "obs.arm.1", "obs.dials", "obs.lamps", "obs.counts", "obs.level", "mask", "memory"]
    outputs = [f"action.{name}" for name in ("gear", "routes", "switches", "dose", "order.0", "order.1")]
    assert {each.name for each in session.get_inputs()} == {*inputs}
    assert {each.name for each in session.get_outputs()} == {*outputs, "next_memory"}
    assert rebuild(json.loads(session.get_modelmeta().custom_metadata_map["spaces"])["action"]) == MIXED


CAMERA = Box(0, 255, (3, 50, 53), np.uint8)
UNIT = Box(-1, 1, (4,))
CASES = {
    "image": (mt.PPO(), CAMERA, Discrete(5)),
    "only-categories": (mt.A2C(activation="elu"), Discrete(9), Discrete(4, start=2), True),
    "stacked-images": (mt.SAC(), Dict(eyes=Box(0, 1, (2, 84, 84, 1)), joints=READINGS), VALVES),
    "raw-image": (mt.PPO(normalize_observations=False), CAMERA, MultiDiscrete([3, 3])),
    "board": (mt.PPO(network="cnn", shared=True), MultiBinary((5, 5)), Discrete(25), True),
    "recurrent-image": (mt.PPO(network="gru", activation="silu"), CAMERA, VALVES),
    "unbounded": (mt.PPO(normalize_observations=False), UNIT, Box(-np.inf, np.inf, (2,))),
    "clashing-names": (mt.TD3(), Dict({"a.b": UNIT, "a": Dict(b=UNIT)}), Tuple([VALVES, UNIT])),
}


@pytest.mark.parametrize(
    "case", [case if number < 2 else pytest.param(case, marks=SLOW) for number, case in enumerate(CASES)]
)
def test_other_networks_and_spaces_match(case, tmp_path):
    assert_matches(untrained(*CASES[case]), tmp_path, steps=2)


class Busy(eqx.Module):
    """A torso with something of everything that docs/deploy.md promises."""

    layers: list

    def __init__(self, inputs, key):
        keys = jax.random.split(key, 3)
        self.layers = [
            eqx.nn.MLP(inputs, 24, 8, 1, jax.nn.gelu, jax.nn.softplus, key=keys[0]),
            eqx.nn.LayerNorm(24),
            eqx.nn.Conv2d(2, 2, (2, 3), stride=(1, 2), padding=((1, 0), (2, 1)), key=keys[1]),
            eqx.nn.MultiheadAttention(2, 6, key=keys[2]),
        ]

    def __call__(self, features):
        mlp, norm, convolution, attention = self.layers
        x = convolution(norm(mlp(features)).reshape(2, 3, 4)).reshape(3, 6)
        first, second, third = jnp.tanh(attention(x, x, x))
        pieces = [
            jax.nn.gelu(first[::-1], approximate=False) * second[0],
            jax.nn.leaky_relu(second[np.array([4, 1])]),
            jnp.where((third > 0) & ~(first > 0.5), jnp.sin(third), jnp.cos(third) ** 3)[::2],
            jnp.stack([first.max(), second.min(), third.prod(), 1.0]),
            jnp.tile(jnp.pad(first[:1], (1, 2), constant_values=0.5), 2),
            jnp.broadcast_to(jnp.linalg.norm(third), (2,)),
        ]
        return jnp.concatenate(pieces) / 4


@SLOW
def test_a_torso_of_ones_own_matches(tmp_path):
    assert_matches(untrained(mt.PPO(network=Busy), READINGS, VALVES), tmp_path)


def test_what_cannot_be_exported_is_named_and_the_old_file_stays(tmp_path):
    (file := tmp_path / "policy.onnx").write_text("the last export")
    sorter = untrained(mt.PPO(network=lambda inputs, key: eqx.nn.Lambda(jnp.sort)), READINGS, VALVES)
    with pytest.raises(mt.UsageError, match="uses JAX's sort"):
        mt.export(sorter, file)
    assert [*tmp_path.iterdir()] == [file]
    assert file.read_text() == "the last export"


def test_only_an_onnx_file_is_replaced(policy, tmp_path):
    saved = policy.save(tmp_path / "policy.safetensors")
    (tmp_path / "folder.onnx").mkdir()
    before = saved.read_bytes()
    with pytest.raises(mt.UsageError, match=r"must end in \.onnx"):
        mt.export(saved, saved)
    with pytest.raises(mt.UsageError, match="is not a file"):
        mt.export(saved, tmp_path / "folder.onnx")
    with pytest.raises(mt.UsageError, match="needs a policy"):
        mt.export(len, tmp_path / "function.onnx")
    assert saved.read_bytes() == before


def test_a_missing_extra_is_named(policy, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(mt.UsageError, match="onnx extra"):
        mt.export(policy, tmp_path / "policy.onnx")


def test_the_command_exports_a_run_folder(policy, tmp_path, capsys):
    policy.save(tmp_path / "policy.safetensors")
    assert main(["export", str(tmp_path), str(file := tmp_path / "new" / "saved.onnx")]) == 0
    assert "in  obs: float64 [batch, 4]\n  out action: float32 [batch, 3]" in capsys.readouterr().out
    assert file.read_bytes() == mt.export(policy, tmp_path / "direct.onnx").read_bytes()
