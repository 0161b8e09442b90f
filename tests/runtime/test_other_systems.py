"""What differs on other people's machines, simulated here: encodings, limits, and JAX's settings."""

import collections
import contextlib
import io
import json
import os
import subprocess
import sys
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from probes import LINE, TWO, UNIT, job_for

import matinee as mt
from matinee.cli import streams
from matinee.cli.main import COMMANDS, main
from matinee.config.catalog import ALGORITHMS
from matinee.runtime import devices

TINY = mt.A2C(hidden=(2,), num_envs=2, rollout_steps=2, steps=4)

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def test_every_command_prints_through_a_cp1252_pipe():
    mt.sweep(TINY, "CartPole-v1", steps=200, grid={"lam": [0, 1]}, seeds=3, out="s")
    helps = [[name, "--help"] for name in COMMANDS] + [["train", name, "--help"] for name in ALGORITHMS]
    pipe = io.TextIOWrapper(io.BytesIO(), encoding="cp1252")
    with contextlib.redirect_stdout(pipe):
        for words in [*helps, ["reproduce", "lambda", "--help"]]:
            with contextlib.suppress(SystemExit):
                main(words)
        assert main(["report", "s"]) == 0
    printed = pipe.buffer.getvalue().decode("cp1252")
    assert "lambda of GAE" in printed
    assert "The page is" in printed


def test_a_hint_is_quoted_for_the_systems_shell(monkeypatch):
    assert streams.command_line(["matinee", "resume", "my runs"]) == "matinee resume 'my runs'"
    monkeypatch.setattr(streams, "sys", types.SimpleNamespace(platform="win32"))
    assert streams.command_line(["matinee", "resume", "my runs"]) == 'matinee resume "my runs"'


def run_script(prelude, script, **variables):
    tiny = "tiny = mt.A2C(hidden=(2,), num_envs=2, rollout_steps=2, steps=4)"
    code = "\n".join([prelude, "import matinee as mt", tiny, script])
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | variables)


@pytest.mark.slow
def test_nothing_needs_the_calls_that_windows_or_macos_lack():
    prelude = (
        "import os, signal, sys, jax, loky, psutil\nsys.modules['resource'] = None\n"
        "del signal.SIGHUP, os.sched_yield, os.sched_setscheduler, os.SCHED_BATCH, os.fork"
    )
    script = (
        "from matinee.cli.main import main\n"
        "assert not main('train ddpg Pendulum-v1 --hidden 2 --steps 1100 --workers 1 --out a'.split())\n"
        "assert not main('resume a --steps 1200'.split())\n"
        "mt.sweep(tiny, 'CartPole-v1', seeds=2, executor='vmap', out='s')"
    )
    run_script(prelude, script)


@pytest.mark.learning
@pytest.mark.skipif(os.name != "posix", reason="needs POSIX limits")
def test_a_stacked_sweep_keeps_within_256_open_files():
    pytest.importorskip("tensorboardX")
    prelude = "import resource\nresource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))"
    script = "options = dict(seeds=260, executor='vmap', out='s', tensorboard=True)\n"
    script += "assert not mt.sweep(tiny, 'CartPole-v1', **options).failures"
    run_script(prelude, script)


class Queue(mt.CompiledEnv):
    observation_space, action_space, max_episode_steps = LINE, TWO, 2

    def reset(self, key):
        return jnp.float32(jax.random.poisson(key, 3, (1,)))

    def observe(self, state):
        return state

    def step(self, state, action, key):
        return self.reset(key), jnp.float32(1), False


@pytest.mark.parametrize(
    "setting",
    [
        pytest.param(jax.disable_jit, marks=pytest.mark.slow),
        lambda: jax.numpy_rank_promotion("raise"),
        lambda: jax.default_prng_impl("rbg"),
    ],
    ids=["disable_jit", "rank_promotion", "rbg"],
)
def test_a_users_jax_settings_do_not_matter(setting):
    pytest.importorskip("onnx")
    with setting():
        run = mt.train(TINY.replace(normalize_rewards=False, normalize_observations=False), Queue)
        assert run.recent_return == mt.evaluate(run.policy, Queue, 2).mean == 2
        mt.export(run.policy, "a.onnx")


@pytest.mark.parametrize("config", [mt.PPO(hidden=(32,), network="gru"), mt.SAC(hidden=(32,))])
def test_forward_and_reverse_derivatives_of_the_networks_agree(config):
    networks, _ = job_for(config, LINE, UNIT).untrained()

    def value(features):
        return networks(features)[1].sum()

    features = jnp.linspace(-1, 1, 5)[:, None]
    tangent = jax.jit(lambda x: jax.jvp(value, (x,), (jnp.ones_like(x),))[1])(features)
    assert_allclose(tangent, jax.jit(jax.grad(value))(features).sum(), rtol=1e-4)


def test_no_cpu_backend_or_memory_statistics_are_needed(monkeypatch):
    monkeypatch.setattr(jax, "devices", lambda backend=None: pytest.fail("JAX_PLATFORMS may leave it out"))
    assert devices.threads_of(devices.cpu()) == 1
    gpu = types.SimpleNamespace(platform="gpu", memory_stats=lambda: None)
    assert devices.memory(gpu) == devices.memory(devices.cpu())


@pytest.mark.parametrize(
    ("membership", "limit"),
    [
        ("0::/slurm/job/step", "slurm/job/memory.max"),
        ("4:cpu:/\n9:memory:/job", "memory/job/memory.limit_in_bytes"),
    ],
)
def test_a_containers_memory_limit_is_found_at_any_depth(membership, limit, tmp_path, monkeypatch):
    (tmp_path / limit).parent.mkdir(parents=True)
    (tmp_path / limit).write_text("123456\n")
    (tmp_path / "own").write_text(membership)
    monkeypatch.setattr(devices, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(devices, "CGROUPS", tmp_path)
    assert devices.memory(devices.cpu()) == 123456


@pytest.mark.slow
def test_ray_is_asked_for_what_one_node_has():
    ray_runner = pytest.importorskip("matinee.runtime.ray.runner")

    def needs(nodes, can_grow=True, **options):
        return ray_runner.needs(
            job_for(mt.PPO(), LINE, TWO, **options), [collections.Counter(node) for node in nodes], can_grow
        )

    large, head = {"CPU": 64, "memory": 1e6}, {"memory": 1e12}
    asked = needs([large, {"CPU": 8, "GPU": 1, "memory": 1e11}], workers=32, device="gpu")
    assert (asked["num_cpus"], asked["num_gpus"]) == (8, 1)
    assert needs([large, head])["memory"] < large["memory"]
    assert needs([large], device="gpu")["num_gpus"] == 1
    assert needs([large], can_grow=False, device="gpu")["num_gpus"] == 0
    assert ray_runner._remote._default_options["max_retries"] == 0, "or Ray retries for ever what it killed"


def test_onnx_has_strict_json_and_orders_flags():
    onnxruntime = pytest.importorskip("onnxruntime")

    def torso(inputs, key):
        return lambda x: x + jnp.maximum(x > 0, x > 1) + ((x > 0) < (x < 1)) + (x > 2).max()

    policy = mt.train(TINY.replace(network=torso), "CartPole-v1").policy
    session = onnxruntime.InferenceSession(mt.export(policy, "a.onnx"))
    obs = np.random.default_rng(0).normal(0, 0.1, (50, 4)).astype(np.float32)
    assert session.run(None, {"obs": obs})[0].tolist() == policy(obs).tolist()
    described = json.loads(session.get_modelmeta().custom_metadata_map["spaces"], parse_constant=pytest.fail)
    assert described["observation"]["low"][1] is None
