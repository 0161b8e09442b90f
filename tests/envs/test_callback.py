"""A Python environment that is stepped from inside the compiled scan behaves as in a plain loop."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import jax
import numpy as np
import pytest
from probes import Counter

import matinee as mt
from matinee.envs import callback

SMALL = mt.A2C(hidden=(), num_envs=1, rollout_steps=8, steps=64)


def test_it_prints_in_order_on_the_thread_that_called_train_or_evaluate(capsys):
    threads = set()

    class Chatty(Counter):
        def step(self, action):
            threads.add(threading.current_thread())
            print(int(self.count[0]), end="")
            return super().step(action)

    policy = mt.train(SMALL, Chatty).policy
    capsys.readouterr()
    mt.evaluate(policy, Chatty, episodes=1)
    assert capsys.readouterr().out == "012"  # and no step more
    assert threads == {threading.current_thread()}


@pytest.mark.parametrize("raised", [KeyboardInterrupt, ZeroDivisionError])
def test_what_a_step_raises_ends_the_rollout_and_keeps_the_run(raised):
    class Faulty(Counter):
        def step(self, action):
            steps.append(action)
            if self.count[0] == 42:
                raise raised
            return super().step(action)

    steps, env = [], Faulty(length=1000)
    with pytest.raises((KeyboardInterrupt, mt.EnvError)) as caught:
        mt.train(SMALL, env)
    assert caught.value.run.steps == 40
    assert env.count[0] == 42
    assert raised is KeyboardInterrupt or "raise raised" in "".join(caught.value.__notes__)


@pytest.mark.slow
def test_breakpoint_stops_in_the_users_frame():
    code = """
import gymnasium as gym, matinee as mt
class Stopping(gym.Wrapper):
    count = 0
    def step(self, action):
        self.count += 1
        if self.count == 500:
            breakpoint()
        return self.env.step(action)
print(mt.train(mt.A2C(hidden=(), rollout_steps=8, steps=640), Stopping(gym.make("CartPole-v1"))).steps)
"""
    printed = subprocess.check_output([sys.executable, "-c", code], input="p self.count + 1\nc\n", text=True)
    assert "(Pdb) 501" in printed
    assert printed.endswith("640\n")


@pytest.mark.slow
@pytest.mark.parametrize("moves_at", [0, 3])
def test_a_scan_that_moves_to_another_thread_takes_each_step_once_on_the_callers(moves_at):
    taken = []

    def step(actions):
        taken.append((actions[0].item(), threading.current_thread()))
        return [actions[0] + 1]

    def scan(number):  # as XLA would run it
        caller, obs = callback._callers[int(number)], np.zeros(1)
        with ThreadPoolExecutor(1) as pool:
            for row in range(5):
                if row < moves_at:
                    caller.step_into([obs], [obs.copy()])
                elif error := pool.submit(caller.step_into, [obs], [obs.copy()]).exception():
                    raise jax.errors.JaxRuntimeError(str(error))
        return obs

    assert callback.calling(step, scan) == 5
    assert taken == [(row, threading.current_thread()) for row in range(5)]


@pytest.mark.slow
def test_many_parts_and_images_are_stepped_on_the_callers_thread_too():
    threads, parts = set(), {f"sensor {number}": gym.spaces.Box(-1, 1, (200,)) for number in range(12)}

    class Busy(gym.Env):
        observation_space = gym.spaces.Dict(parts | {"camera": gym.spaces.Box(0, 255, (40, 40, 3), np.uint8)})
        action_space = gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            self.obs = self.observation_space.sample()
            return self.obs, {}

        def step(self, action):
            threads.add(threading.current_thread())
            return self.obs, 1.0, False, False, {}

    assert mt.train(SMALL, Busy()).steps == 64
    assert threads == {threading.current_thread()}
