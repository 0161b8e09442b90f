import concurrent.futures
import itertools
import json
import socket
import types
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from unity_builds import CLOCKS, STILL, checked_builds, started

import matinee as mt
from matinee.cli.main import main
from matinee.envs.unity import brain, messages
from matinee.envs.unity.vector_env import UnityVectorEnv

builds = pytest.fixture(checked_builds, name="builds")

TINY_PPO = mt.PPO(hidden=(8,), rollout_steps=8, batch_size=24, epochs=1)


def academy(*brains):
    usual = {"name": "B", "type": 2, "observation_size": 8, "stacked_observations": 3, "action_size": 4}
    brains = [usual | changes for changes in brains]
    return messages.Message(output={"academy": {"brains": brains}}).output.academy


# The protocol


def test_the_messages_are_those_of_the_old_client():
    """The bytes come from the classes of `unityagents` 0.4.0. Each field that Matinee knows is set."""
    from_unity = messages.Message.FromString(
        bytes.fromhex(
            "0a0308c801126a0a310801122d0a014212280a220a080000803f000000402204000040403d0000003f400150f9ffff"
            "ffffffffffff010a02480112350a014112054150492d341a01782a160808100318042204085410542a016430014201"
            "4248022a023801320a0a080a0170150000a040"
        )
    )
    from_unity.DiscardUnknownFields()
    sizes = {"observation_size": 8, "stacked_observations": 3, "action_size": 4}
    brains = [{"name": "B", "type": 2, "cameras": [{}], "action_type": 1, **sizes}, {"observation_type": 1}]
    agents = [{"observation": [1, 2], "reward": 0.5, "done": True, "id": -7}, {"out_of_time": True}]
    output = {
        "academy": {"name": "A", "version": "API-4", "brains": brains, "parameters": {"values": {"p": 5}}},
        "report": {"all_done": True, "brains": {"B": {"agents": agents}}},
    }
    assert from_unity == messages.Message(header={"status": 200}, output=output)

    order = {"command": messages.RESET, "training": True, "parameters": {"values": {"p": 2}}}
    order["brains"] = {"B": {"actions": [{"values": [0.5, -1]}]}}
    to_unity = messages.Message(header={"status": 400}, input={"start": {"seed": 7}, "order": order})
    assert to_unity.SerializeToString().hex() == (
        "0a030890031a290a230a110a0142120c0a0a0a080000003f000080bf120a0a080a017015000000401801200112020807"
    )


def test_a_brain_gives_the_spaces():
    continuous, discrete = academy({"observation_type": 1, "action_type": 1}, {}).brains
    assert brain.observation_space(continuous) == gym.spaces.Box(-np.inf, np.inf, (24,))
    assert brain.action_space(continuous) == gym.spaces.Box(-1, 1, (4,))
    assert brain.observation_space(discrete) == gym.spaces.MultiDiscrete([8, 8, 8])
    assert brain.action_space(discrete) == gym.spaces.Discrete(4)


@pytest.mark.parametrize(
    ("brains", "message"),
    [
        (
            [{"name": "Goalie"}, {"name": "Striker"}],
            "one external brain, but this one has 'Goalie', 'Striker'",
        ),
        ([{"type": 0}], "one external brain, but this one has none"),
        ([{"observation_size": 0, "cameras": [{}]}], "'B' has no vector observations"),
    ],
)
def test_brains_that_cannot_be_driven_are_refused(brains, message):
    with pytest.raises(mt.UsageError, match=message):
        brain.external_brain(academy(*brains))


def test_cameras_beside_vectors_are_ignored_with_a_warning():
    with pytest.warns(UserWarning, match="not its cameras"):
        brain.external_brain(academy({"cameras": [{}]}))


# Playing


def test_agents_keep_their_slots_and_their_two_kinds_of_ending(builds):
    env = started(builds(f"{CLOCKS} --shuffle"), bonus=10)
    assert env.metadata["autoreset_mode"] is gym.vector.AutoresetMode.SAME_STEP
    obs, rewards, terminated, truncated, info = env.step([[0.25, 0], [0.5, 0], [0.75, 0]])
    assert obs in env.observation_space
    assert_array_equal(obs[:, :3], [[0, 1, 0.25], [1, 1, 0.5], [2, 1, 0.75]])
    assert (rewards.tolist(), terminated.any(), truncated.any(), info) == ([1, 1, 1], False, False, {})

    obs, _, terminated, truncated, _ = env.step([[0.5, 0], [-1, 0], [0, 0]])
    assert_array_equal(obs[:, :3], [[0, 2, 0.5], [1, 0, -1], [2, 2, 0]])
    assert (terminated.tolist(), truncated.any()) == ([False, True, False], False)

    obs, rewards, terminated, truncated, info = env.step(STILL)
    assert (obs[:, 1].tolist(), rewards.tolist()) == ([0, 1, 0], [11, 1, 11])
    assert (terminated.any(), truncated.tolist()) == (False, [True, False, True])
    assert (info["final_obs"].tolist(), info["_final_obs"].any()) == ([None] * 3, False)

    for actions, message in [(STILL[:2], r"shape \(3, 2\)"), (STILL * np.nan, "do not fit")]:
        with pytest.raises(mt.UsageError, match=message):
            env.step(actions)
    env.reset(options={"length": 1})
    assert env.step(STILL)[3].all()
    assert builds.events("reset")[-1] == {"event": "reset", "training": True, "parameters": env.parameters}
    assert env.parameters == {"bonus": 10, "length": 1}

    env.close()
    assert builds.events("closed")
    with pytest.raises(gym.error.ClosedEnvironmentError):
        env.reset()


def test_the_seed_the_window_and_real_time_reach_the_build(builds, monkeypatch):
    env = UnityVectorEnv(builds(), graphics=True, realtime=True, length=1)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(STILL)
    assert env.reset(seed=2**31 + 123)[0][0, 3] == 123
    first, second = (launch["arguments"] for launch in builds.events("launched"))
    assert first[-4:-1] == ["-nographics", "-batchmode", "--port"]
    assert not {"-nographics", "-batchmode"} & {*second}
    assert not builds.events("reset")[-1]["training"]

    # Python is suspended for an hour while it waits, and does not blame the build.
    clock = itertools.chain([0], itertools.repeat(3600))
    monkeypatch.setattr("matinee.envs.unity.build.time", types.SimpleNamespace(monotonic=clock.__next__))
    assert env.step(STILL)[3].all()
    env.close()


def test_discrete_spaces_and_a_brain_that_unity_drives_itself(builds):
    brains = [{"action_type": 0, "action_size": 5, "observation_type": 0, "observation_size": 1000}]
    brains[0]["stacked_observations"] = 4
    brains.append({"name": "Player", "type": 0})
    env = started(builds(f"{CLOCKS} --brains '{json.dumps(brains)}' --fault chatter --at 1"))
    obs = env.step([4, 0, 2])[0]
    assert obs in env.observation_space
    assert obs[:, 1:3].tolist() == [[1, 4], [1, 0], [1, 2]]
    with pytest.raises(mt.UsageError, match=r"do not fit the space Discrete\(5\)"):
        env.step([5, 0, 0])
    env.close()


def test_the_end_of_the_scene_truncates_and_restarts_every_agent(builds):
    env = started(builds(f"{CLOCKS} --fault end-scene --at 1"))
    obs, rewards, terminated, truncated, _ = env.step(STILL)
    assert (obs[:, 1].any(), rewards.all(), terminated.any(), truncated.all()) == (False, True, False, True)
    env.close()


def test_builds_run_side_by_side_on_loopback_only_and_past_a_proxy(builds, monkeypatch):
    with socket.socket() as proxy, concurrent.futures.ThreadPoolExecutor() as threads:
        proxy.bind(("127.0.0.1", 0))  # and refuses every connection
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.delenv("no_proxy", raising=False)
        path = builds()
        envs = list(threads.map(lambda length: started(path, length=length), [1, 2]))
    assert [env.step(STILL)[3].all() for env in envs] == [True, False]

    ports = {f"{int(launch['arguments'][-1]):04X}" for launch in builds.events("launched")}
    rows = [row.split() for table in Path("/proc/net").glob("tcp*") for row in table.read_text().splitlines()]
    listening = [row[1].split(":") for row in rows if row[3] == "0A"]
    addresses = [address for address, port in listening if port in ports]
    assert len(ports) == len(addresses) == 2
    assert all(address.endswith("0100007F") for address in addresses)  # 127.0.0.1, also as IPv6
    del envs  # which closes them too


# Training


@pytest.mark.slow
@pytest.mark.parametrize(
    "config", [TINY_PPO, mt.DDPG(hidden=(8,), warmup_steps=24, batch_size=8, n_step=3)], ids=["ppo", "ddpg"]
)
def test_the_last_step_counts_in_the_score_but_teaches_nothing(builds, config):
    plain, paid = (
        mt.train(config, f"unity:{builds()}", steps=200, env_kwargs={"length": 2, "bonus": bonus})
        for bonus in (0, 100)
    )
    whole = paid.episodes.length == 2  # an exploring action can end an episode early
    assert whole.sum() > 50
    assert {*plain.episodes.returns[whole]} == {2}
    assert {*paid.episodes.returns[whole]} == {102}
    obs = np.float32([[0, 0, 0, 0], [1, 1, 0.5, 0]])
    assert_allclose(paid.policy.value(obs), plain.policy.value(obs), rtol=1e-4)


@pytest.mark.slow
def test_a_crash_keeps_the_checkpoint_and_the_run_resumes(builds, tmp_path):
    name, out = f"unity:{builds(f'{CLOCKS} --fault exit --at 100')}", tmp_path / "run"
    with pytest.raises(mt.EnvError, match=r"step 100\. .*crashed \(exit status 3\)"):
        mt.train(TINY_PPO, name, steps=600, out=out)
    builds.wait_until_gone()
    assert (out / "checkpoint.safetensors").is_file()
    builds()
    with pytest.warns(UserWarning, match="episodes start afresh"):
        run = mt.resume(out, env=name)
    assert run.steps >= 600
    assert run.episodes.step[0] < 24


@pytest.mark.learning
def test_a_policy_from_the_simulator_keeps_its_score(builds, ddpg_reacher, capsys):
    at_home = mt.evaluate(ddpg_reacher.policy, "matinee/Reacher-v0", episodes=40, backend="compiled")
    name = f"unity:{builds('', 'Reacher.x86_64')}"
    assert main(["eval", str(ddpg_reacher.out), "--env", name, "--episodes", "40", "--json"]) == 0
    assert 30 < json.loads(capsys.readouterr().out)["mean"] == pytest.approx(at_home.mean, abs=1)
    assert mt.preset("ddpg", name) == mt.preset("ddpg", "matinee/Reacher-v0")
