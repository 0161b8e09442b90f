"""One timing of RLtools' SAC, on Gymnasium's environment."""

import os
import tempfile

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # more threads slow its small products down
tempfile.tempdir = os.environ["JAX_COMPILATION_CACHE_DIR"] or None  # RLtools keeps its compiled C++ there

import gymnasium as gym  # noqa: E402
import numpy as np  # noqa: E402
import rltools  # noqa: E402
from side import JOB, time_race, time_rate  # noqa: E402


class UnitActions(gym.Wrapper):
    """RLtools acts from −1 to 1. This is quicker than Gymnasium's `RescaleAction`, and counts the steps."""

    steps = 0

    def __init__(self):
        super().__init__(gym.make(JOB["env"], disable_env_checker=True))
        self.reach = self.env.action_space.high
        assert (self.env.action_space.low == -self.reach).all()
        self.action_space = gym.spaces.Box(-1, 1, self.reach.shape)
        self.reset(seed=JOB["seed"])

    def step(self, action):
        UnitActions.steps += 1
        return self.env.step(self.reach * action)


def translated(settings):
    """Its defaults for the rest are one environment, and one update of each network at every step."""
    assert settings["num_envs"] == settings["rollout_steps"] == settings["replay_ratio"] == 1
    (width,) = set(settings["hidden"])
    options = {"GAMMA": settings["gamma"], "OPTIMIZER_ALPHA": settings["actor_lr"]}
    options["REPLAY_BUFFER_CAP"] = settings["replay_size"]
    for part in ("ACTOR", "CRITIC"):
        options[f"{part}_BATCH_SIZE"] = settings["batch_size"]
        options[f"{part}_HIDDEN_DIM"] = width
        options[f"{part}_NUM_LAYERS"] = len(settings["hidden"]) + 1  # the output layer counts
        options[f"{part}_ACTIVATION_FUNCTION"] = settings["activation"].upper()
        options[f"{part}_POLYAK"] = 1 - settings["tau"]
    return options


def start(**options):
    """The state of a new run, and how its policy acts. RLtools offers only the policy without noise."""
    state = rltools.SAC(UnitActions, enable_evaluation=False, force_blas=True, **options).State(JOB["seed"])
    reach = UnitActions().reach
    return state, lambda obs: reach * np.array([state.action(row) for row in obs])


def rate():
    warmup = JOB["settings"]["batch_size"]  # the least that it allows. These steps are not timed.
    state, act = start(**translated(JOB["settings"]), N_WARMUP_STEPS=warmup, STEP_LIMIT=10**9)
    env = UnitActions()
    obs = [env.reset()[0] for _ in range(20)]  # many, as a saturated action would hide a change

    def train(steps=JOB["steps"]):
        before = UnitActions.steps
        for _ in range(steps):
            state.step()
        return UnitActions.steps - before

    def updates():
        """RLtools hides its optimisers, so watch how many of a few more steps change the actor.

        Its loop trains both critics on the same condition, with the same interval and warm-up.
        """
        actions = [act(obs)]
        for _ in range(20):
            state.step()
            actions.append(act(obs))
        return round(JOB["steps"] * np.diff(actions, axis=0).any(axis=(1, 2)).mean())

    time_rate(lambda: train(warmup + JOB["first_steps"]), train, updates, act, least_seconds=0)


def race(judge):
    state, act = start()  # its defaults are its makers' settings for Pendulum
    while not (JOB.get("first_updates") or state.step() or judge(act, UnitActions.steps)):
        pass


if "score" in JOB:
    time_race(race)
else:
    rate()
