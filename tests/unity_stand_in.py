#!/usr/bin/env python3
"""A stand-in for a Unity build: it takes Unity's command line and plays Unity's side of the protocol.

By default it holds Udacity's 20 arms, on Matinee's simulator. Its own options make other scenes, and faults.
"""

import argparse
import json
import os
import signal
import sys
import time
from pathlib import Path

import grpc
import numpy as np

from matinee.envs.unity import messages
from matinee.envs.unity.messages import CONTINUOUS, EXTERNAL, Message

STEP_SECONDS = 0.08  # in real time


class Arms:
    """The Reacher."""

    name = "Reacher"
    parameters = (("goal_size", 5.0), ("goal_speed", 1.0))
    sizes = (33, 4)

    def __init__(self, count, seed):
        self.count, self.seeds = count, np.random.default_rng(seed)

    def reset(self, parameters):
        from matinee.tasks.reacher.gym_envs import ReacherVectorEnv  # only this scene needs JAX

        self.arms = ReacherVectorEnv(self.count, **parameters)
        return self.arms.reset(seed=int(self.seeds.integers(2**31)))[0]

    def step(self, actions):
        obs, rewards, fallen, out_of_time, _ = self.arms.step(actions)
        if out_of_time.any():
            obs = self.arms.reset()[0]  # as in Unity, the last observation is lost
        return obs, rewards, fallen, out_of_time


class Clocks:
    """Each agent sees its number, its episode's step, its last action and the seed.

    A step pays 1, and the last of an episode `bonus` more. A first action of -1 ends an episode early.
    """

    name = "Clock"
    parameters = (("length", 3.0), ("bonus", 0.0))
    sizes = (4, 2)

    def __init__(self, count, seed):
        self.count, self.seed = count, seed

    def reset(self, parameters):
        self.length, self.bonus = parameters["length"], parameters["bonus"]
        self.steps = np.zeros(self.count)
        return self.observe(np.zeros(self.count))

    def observe(self, actions):
        return np.column_stack([range(self.count), self.steps, actions, [self.seed % 1000] * self.count])

    def step(self, actions):
        self.steps += 1
        out_of_time = self.steps >= self.length
        fallen = (actions[:, 0] == -1) & ~out_of_time
        self.steps[fallen | out_of_time] = 0
        return self.observe(actions[:, 0]), 1 + self.bonus * out_of_time, fallen, out_of_time


SCENES = {"arms": Arms, "clocks": Clocks}
FAULTS = ["exit", "segfault", "hang", "quit", "garble", "lose-agent", "end-scene", "chatter"]


class Unity:
    def __init__(self, options):
        self.options = options
        channel = grpc.insecure_channel(f"localhost:{options.port}")
        self.call = channel.unary_unary(f"/{options.service}/{messages.METHOD}")

    def exchange(self, output=None, status=messages.OK):
        # The old client launches a build before it listens, and counts on Unity being slow to start.
        sent = Message(header={"status": status}, output=output).SerializeToString()
        reply = Message.FromString(self.call(sent, wait_for_ready=True))
        if reply.header.status != messages.OK:
            self.note(event="closed")
            os._exit(0)
        return reply.input

    def note(self, **facts):
        if self.options.journal:
            with self.options.journal.open("a") as file:
                print(json.dumps(facts), file=file)

    def fail(self, fault):
        """The faults that a build does not come back from."""
        if fault in ("exit", "segfault", "hang"):
            print("The stand-in is failing.", flush=True)
            Path("unity-environment.log").write_text("NullReferenceException\n")
        if fault == "exit":
            os._exit(3)
        if fault == "segfault":
            os.kill(os.getpid(), signal.SIGSEGV)
        if fault == "hang":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            self.note(event="hung")
            time.sleep(600)
        if fault == "quit":
            self.exchange(status=messages.CLOSE)
        if fault == "garble":
            self.call(b"\xff\xff\xff")

    def introduce(self, scene):
        """Describe the scene, and return the first brain's name and the seed."""
        brain = {
            "name": f"{scene.name}Brain",
            "type": EXTERNAL,
            "observation_size": scene.sizes[0],
            "stacked_observations": 1,
            "observation_type": CONTINUOUS,
            "action_size": scene.sizes[1],
            "action_type": CONTINUOUS,
        }
        academy = {
            "name": f"{scene.name}Academy",
            "version": self.options.version,
            "brains": [brain | changes for changes in self.options.brains],
            "parameters": {"values": dict(scene.parameters)},
        }
        return brain["name"], self.exchange({"academy": academy}).start.seed

    def play(self):
        options, count = self.options, self.options.agents
        self.note(event="launched", pid=os.getpid(), group=os.getpgrp(), arguments=sys.argv[1:])
        self.fail(options.fault if options.at == 0 else None)
        brain, seed = self.introduce(SCENES[options.scene])
        scene, parameters = SCENES[options.scene](count, seed), dict(SCENES[options.scene].parameters)
        order = self.exchange().order
        order.ClearField("parameters")  # as Unity ignores those of the first reset
        listed, steps = np.arange(count), 0
        while True:
            fault = None
            if order.command == messages.RESET:
                parameters |= order.parameters.values
                training = order.training
                self.note(event="reset", training=training, parameters=parameters)
                obs, (rewards, fallen, out_of_time) = scene.reset(parameters), np.zeros((3, count), bool)
            else:
                steps += 1
                fault = options.fault if steps == options.at else None
                self.fail(fault)
                actions = np.array([action.values[:] for action in order.brains[brain].actions])
                obs, rewards, fallen, out_of_time = scene.step(actions[np.argsort(listed)])
                if not training:
                    time.sleep(STEP_SECONDS)
                if options.shuffle:
                    listed = np.roll(listed, 1)
            if fault == "chatter":  # a step at which only another brain has news
                self.exchange({"report": {"brains": {brain: {}, "Player": {"agents": [{"id": 1}]}}}})
            columns = (
                obs,
                rewards.astype(float),
                fallen | out_of_time,
                out_of_time,
                -2 * np.arange(count) - 2,
            )
            names = ("observation", "reward", "done", "out_of_time", "id")
            rows = zip(*(column[listed].tolist() for column in columns), strict=True)
            agents = [dict(zip(names, row, strict=True)) for row in rows]
            if fault == "lose-agent":
                agents.pop()
            report = {"all_done": fault == "end-scene", "brains": {brain: {"agents": agents}}}
            order = self.exchange({"report": report}).order


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("-nographics", action="store_true")
    parser.add_argument("-batchmode", action="store_true")
    own = parser.add_argument_group("options that Unity does not have")
    own.add_argument("--scene", choices=SCENES, default="arms")
    own.add_argument("--agents", type=int, default=20)
    own.add_argument("--brains", type=json.loads, default=[{}], help="For each brain, the fields to change.")
    own.add_argument("--version", default="API-4")
    own.add_argument("--service", default=messages.SERVICE)
    own.add_argument("--shuffle", action="store_true", help="List the agents in another order at each step.")
    own.add_argument("--fault", choices=FAULTS)
    own.add_argument("--at", type=int, default=0, help="The step of the fault. 0 is before connecting.")
    own.add_argument("--journal", type=Path, help="A file that gets a line of JSON for each event.")
    Unity(parser.parse_args()).play()


if __name__ == "__main__":
    main()
