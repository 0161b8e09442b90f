"""Sweeps: in threads, in processes and as one vmap, and finished later."""

import functools
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from probes import Counter, same_weights

import matinee as mt
from matinee.storage.logs import read_logs

A2C = mt.A2C(hidden=(4,), num_envs=4, rollout_steps=8)

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


@pytest.mark.parametrize("backend", ["compiled", "gymnasium"])
@pytest.mark.slow
@pytest.mark.optimized
def test_each_run_of_a_sweep_is_the_single_run(backend):
    config = mt.A2C(hidden=(48, 48), num_envs=32, rollout_steps=32)  # sums long enough for XLA to split
    options = {"steps": 5000, "backend": backend}
    study = mt.sweep(
        config, "CartPole-v1", grid={"lam": [0, 1], "lr": [0.01]}, seeds=[4, 2], out="s", **options
    )
    assert [(run.config.lam, run.seed) for run in study.runs] == [(0, 4), (0, 2), (1, 4), (1, 2)]
    for run in study.runs:
        single = mt.train(run.config, "CartPole-v1", seed=run.seed, **options)
        assert same_weights(single.policy, mt.load(run.out))
        assert_array_equal(single.episodes.returns, run.episodes.returns)
    assert not same_weights(study.runs[0].policy, study.runs[1].policy)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"grid": {"gae_lambda": [1]}}, "calls it 'lam'"),
        ({"grid": {"lam": [0.5, 2]}}, "lam must be"),
        ({"grid": {"lam": 0.5}}, "list of values"),
        ({"grid": {"lam": []}}, "from 1 to"),
        ({"grid": {"steps": range(1, 10**12)}}, "from 1 to"),
        ({"grid": {"steps": range(1, 5000)}}, "24,995 runs"),
        ({"seeds": [1, 1]}, "listed twice"),
        ({"seeds": 0}, "seeds must be"),
    ],
)
def test_a_bad_sweep_is_refused_before_training(options, cause, tmp_path):
    with pytest.raises(mt.UsageError, match=cause):
        mt.sweep("a2c", "CartPole-v1", out="s", **options)
    assert not list(tmp_path.iterdir())


SWEEP = """
import jax, matinee as mt
events = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
config = mt.A2C(hidden=(), steps=50_000)
study = mt.sweep(config, "CartPole-v1", grid={"lam": [0, 0.5, 1]}, seeds=2, parallel=2)
print(sum(event.endswith("backend_compile_duration") for event in events))
print([run.episodes.returns.mean() for run in study.runs])
"""


@pytest.mark.learning
def test_a_sweep_compiles_once_and_gives_the_same_from_a_cache_on_disk(tmp_path):
    without, cold, warm = (
        subprocess.check_output(
            [sys.executable, "-c", SWEEP], env=os.environ | {"MATINEE_CACHE": cache}, text=True
        ).splitlines()
        for cache in ("off", str(tmp_path), str(tmp_path))
    )
    # Starting, and the chunk. The threads share them through the cache.
    assert [without[0], cold[0], warm[0]] == ["4", "2", "0"]
    assert without[1] == cold[1] == warm[1]


def written():
    return {file: file.stat().st_mtime_ns for file in Path("s").glob("*/*/*")}


def test_a_second_call_runs_only_what_is_new():
    first = mt.sweep(A2C, "CartPole-v1", seeds=2, steps=500, out="s")
    before = written()
    second = mt.sweep(A2C, "CartPole-v1", grid={"lam": [0.5, A2C.lam]}, seeds=3, steps=500, out="s")
    assert written().items() > before.items()
    assert len(read_logs(["s"])) == len(second.runs) == 6
    for old, again in zip(first.runs, second.runs[3:], strict=False):
        assert same_weights(old.policy, again.policy)
        np.testing.assert_equal(*((vars(run.episodes), run.metrics, run.out) for run in (old, again)))


@pytest.mark.learning
def test_algorithms_and_environments_multiply_and_a_field_applies_where_it_exists():
    configs = [A2C, mt.DDPG(hidden=(4,), batch_size=8, warmup_steps=32)]
    with pytest.raises(mt.UsageError, match="DDPG needs Box actions"):
        mt.sweep(configs, ["Pendulum-v1", "CartPole-v1"], out="s")
    assert not Path("s").exists()
    study = mt.sweep(configs, ["Pendulum-v1"], grid={"lam": [0, 1]}, seeds=1, steps=64)
    assert [(run.config.name, getattr(run.config, "lam", None)) for run in study.runs] == [
        ("a2c", 0),
        ("a2c", 1),
        ("ddpg", None),
    ]
    study = mt.sweep(A2C, ["Pendulum-v1", "CartPole-v1"], seeds=1, steps=64)
    assert [run.env.name for run in study.runs] == ["Pendulum-v1", "CartPole-v1"]


@pytest.mark.parametrize("executor", ["auto", "vmap"])
def test_a_failed_run_is_reported_and_stops_no_other(executor):
    with pytest.warns(UserWarning, match=r"lr=1000.0, seed \d failed. Training diverged"):
        study = mt.sweep(
            A2C, "Pendulum-v1", grid={"lr": [1000, 0.001]}, seeds=2, steps=3000, out="s", executor=executor
        )
    assert [(run.config.lr, run.steps) for run in study.runs] == [(0.001, 3008)] * 2
    assert [(failure.config.lr, failure.seed) for failure in study.failures] == [(1000, 0), (1000, 1)]
    assert sorted(log.status for log in read_logs(["s"])) == sorted(log.status for log in study.logs)


@pytest.mark.slow
def test_a_run_that_kills_its_process_fails_alone():
    class Crashing(Counter):
        def step(self, action):
            if Path("crash").exists() and self.np_random_seed in doomed:
                os.kill(os.getpid(), signal.SIGKILL)
            return super().step(action)

    # The first environment of the run with seed 1, and the one that the sweep looks at beforehand.
    seeds = np.random.SeedSequence(1, spawn_key=(2,)), np.random.SeedSequence(0)
    doomed = [seed.generate_state(1)[0] >> 1 for seed in seeds]
    Path("crash").touch()
    with pytest.warns(UserWarning, match=r"seed 1 failed. Its process died \(Killed\)"):
        study = mt.sweep(A2C, Crashing, seeds=4, steps=100, out="s", parallel=2)
    assert [run.seed for run in study.runs] == [0, 2, 3]
    Path("crash").unlink()
    assert len(mt.sweep(A2C, Crashing, seeds=4, steps=100, out="s", parallel=1).runs) == 4


class Sloppy(Counter):
    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, self.length * np.random.random(), *rest  # noqa: NPY002


@pytest.mark.parametrize(
    "given", [lambda length: lambda: Counter(length), Counter, lambda length: lambda: Sloppy(length)]
)
def test_runs_of_a_changed_environment_are_not_passed_off_as_its_own(given):
    config, options = A2C.replace(num_envs=1), {"steps": 1, "out": "s", "parallel": 1}
    mt.sweep(config, given(30), seeds=1, **options)
    assert len(mt.sweep(config, given(30), seeds=2, **options).runs) == 2
    mt.sweep(config, given(40), seeds=1, **options)
    assert len(list(Path("s").glob("*/seed-0"))) == 2


@pytest.mark.slow
def test_namesakes_are_told_apart_or_refused():
    for folder, length in (("v1", 2), ("v2", 4)):
        Path(folder).mkdir()
        Path(folder, "their_physics.py").write_text(f"LENGTH = {length}")
        code = "import probes, their_physics\ndef make(): return probes.Counter(their_physics.LENGTH)"
        for name in ("plant", folder):
            Path(folder, f"{name}.py").write_text(code)
    options = {"seeds": 1, "steps": 1, "parallel": 1}
    study = mt.sweep(A2C, ["v1/v1.py:make", "v2/v2.py:make"], **options)
    assert [run.recent_return for run in study.runs] == [2, 4]
    study = mt.sweep(A2C, ["v1/plant.py:make", "v2/plant.py:make"], **options)
    assert [run.recent_return for run in study.runs] == [2, 4]
    with pytest.raises(mt.UsageError, match="listed twice"):
        mt.sweep(A2C, ["v1/plant.py:make", "v1/v1.py:make"], **options)
    for length in (2, 4):
        (run,) = mt.sweep(A2C, functools.partial(Counter, length=length), out="s", **options).runs
        assert run.recent_return == length


def test_editing_a_file_changes_no_run_of_a_sweep_under_way():
    Path("plant.py").write_text(
        "import pathlib, probes\nclass Mine(probes.Counter):\n"
        "  def close(self): pathlib.Path(__file__).write_text('1 / 0')"
    )
    assert len(mt.sweep(A2C, "plant.py:Mine", seeds=2, steps=1, parallel=1).runs) == 2
