"""Your own Gymnasium environment, in its own units.

matinee check examples/room.py:Room
matinee train auto examples/room.py:Room --steps 10k --log-info kwh:sum
python examples/room.py   # the same from Python, which also draws room.png
"""

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure


class Room(gym.Env):
    """Hold a room at 21 °C through a cold day, in steps of ten minutes."""

    observation_space = gym.spaces.Box(-50.0, 100.0, (2,), np.float64)  # inside and outside, °C
    action_space = gym.spaces.Box(0.0, 5000.0, (1,))  # the heater, W

    def __init__(self, leak=140.0):  # W/K. --env-kwargs '{"leak": 200}' sets it.
        self.leak = leak

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)  # seeds self.np_random
        self.inside, self.outside = self.np_random.uniform([15, -10], [25, 15])
        self.steps = 0
        return np.array([self.inside, self.outside]), {}

    def step(self, action):
        watts = float(action[0])
        self.inside += (watts - self.leak * (self.inside - self.outside)) * 600 / 1.2e6
        self.steps += 1
        reward = -abs(self.inside - 21)
        truncated = self.steps == 144  # the day ends, but the room does not: so it is not `terminated`
        return np.array([self.inside, self.outside]), reward, False, truncated, {"kwh": watts / 6000}


def draw_mornings(policy, path):
    """The temperature and the heater in the first six hours of a cold room, in three kinds of weather."""
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    warmth, heater = figure.subplots(1, 2)
    for outside in (-10, 0, 10):
        room, rows = Room(), []
        room.reset()
        room.inside, room.outside = 16.0, outside
        for step in range(37):
            action = policy([room.inside, room.outside])
            rows.append((step / 6, room.inside, action[0]))
            room.step(action)
        hours, inside, watts = np.transpose(rows)
        warmth.plot(hours, inside, label=f"{outside} °C outside")
        heater.plot(hours, watts)
    warmth.axhline(21, color="0.3", ls="--", lw=1)
    warmth.set(xlabel="hours", ylabel="room, °C")
    heater.set(xlabel="hours", ylabel="heater, W", ylim=(0, 5200))
    warmth.legend(frameon=False)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    import matinee as mt

    run = mt.train("auto", Room, steps=10_000, log_info=["kwh:sum"])
    print(run, f"\nThe last day took {run.episodes.info['kwh:sum'][-1]:.0f} kWh.")
    draw_mornings(run.policy, "room.png")
    assert mt.evaluate(run.policy, Room, episodes=10).mean > -100
