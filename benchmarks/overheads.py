"""What Matinee adds to a simulator's step, and to a script's imports. It uses only the public API."""

import statistics
import sys
import tempfile

import gymnasium as gym
import numpy as np
from clock import least_seconds, seconds
from peers import output
from tables import spread, table

import matinee as mt

ENV = "Pendulum-v1"
IMPORTS = "import jax, gymnasium"
CALL = 'mt.train("ppo", "CartPole-v1")'
TURNS = 3


def simulator_seconds():
    """For one step in Python."""
    env, action = gym.make(ENV, disable_env_checker=True), np.zeros(1, np.float32)
    env.reset(seed=0)
    return least_seconds(lambda: env.step(action), 2000)


def training_seconds(config, backend):
    """For one step of training, from the end of the first chunk on, when all is compiled. Also the run."""
    endless = config.replace(steps=10**9)
    run = mt.train(endless, ENV, backend=backend, callback=lambda run: np.ptp(run.timing["seconds"]) > 0.6)
    return np.ptp(run.timing["seconds"]) / np.ptp(run.timing["step"]), run


def step_turn():
    training, _ = training_seconds(mt.A2C(num_envs=1), "gymnasium")
    return {"simulator": simulator_seconds(), "training": training}


def script_turn():
    with tempfile.TemporaryDirectory() as cache:

        def timed(script):
            return seconds(output, [sys.executable, "-c", script], cache)

        script = f"import matinee as mt; {CALL}"
        before, cold, between, warm, after = map(timed, [IMPORTS, script, IMPORTS, script, IMPORTS])
    return {"imports": statistics.median([before, between, after]), "cold": cold, "warm": warm}


def measure():
    output([sys.executable, "-c", f"import matinee as mt; {CALL}"])  # so that Python's bytecode is cached
    return {"steps": [step_turn() for _ in range(TURNS)], "scripts": [script_turn() for _ in range(TURNS)]}


def step_row(turns):
    extra = [1e6 * (turn["training"] - turn["simulator"]) for turn in turns]
    own = statistics.median(1e6 * turn["simulator"] for turn in turns)
    title = f"A step of A2C on one Python Pendulum, beyond the simulator's {own:.0f} µs"
    return ["J", title, spread(extra, ".0f", " µs")]


def script_row(name, title, turns, key):
    multiples = [turn[key] / turn["imports"] for turn in turns]
    whole = statistics.median(turn[key] for turn in turns)
    measured = f"{whole:.1f} s, or {spread(multiples, '.1f', '×')}"
    return [name, title, measured]


def describe(data):
    scripts = data["scripts"]
    imports = statistics.median(turn["imports"] for turn in scripts)
    title = f"A script's whole `{CALL}`, the second time, against {imports:.2f} s for `{IMPORTS}`"
    rows = [
        step_row(data["steps"]),
        script_row("K", title, scripts, "warm"),
        script_row("L", "The same, the first time", scripts, "cold"),
    ]
    return table(["", "What", "Measured"], rows)
