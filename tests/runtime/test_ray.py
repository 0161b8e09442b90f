"""Sweeps and actors on a real Ray. The tests marked `ray` run only under tests/offline.sh."""

import contextlib
import importlib
import ipaddress
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import gymnasium as gym
import jax
import numpy as np
import psutil
import pytest
from probes import same_weights
from unity_builds import wait_until

import matinee as mt
from matinee.cli.main import main
from matinee.errors import EnvError, RunError, UsageError
from matinee.replay.buffer import Replay, Transitions
from matinee.runtime.ray import cluster
from matinee.runtime.ray.user_code import UserCode
from matinee.storage.checkpoint import Checkpoint
from matinee.storage.files import CHECKPOINT
from matinee.storage.logs import Outcome
from matinee.training.progress import Progress

A2C = mt.A2C(hidden=(8,), num_envs=2, rollout_steps=16, steps=640)
D4PG = mt.D4PG(hidden=(8,), num_envs=2, rollout_steps=4, batch_size=8, warmup_steps=96, replay_ratio=0.25)

PROJECT = {
    "plant.py": """
        import os, pathlib, time
        import gymnasium as gym
        import numpy as np
        from parts import gain

        class Plant(gym.Env):
            observation_space = gym.spaces.Box(-9, 9, (1,))
            action_space = gym.spaces.Discrete(2)

            def __init__(self, gate=None, crashes=False, needs=None):
                self.gate, self.crashes, self.steps = gate and pathlib.Path(gate), crashes, 0
                if needs:
                    pathlib.Path(needs).read_text()

            def reset(self, seed=None, options=None):
                super().reset(seed=seed)
                self.x, self.t = self.np_random.normal(size=1).astype("f"), 0
                return self.x, {}

            def step(self, action):
                from late import LENGTH

                self.steps, self.t = self.steps + 1, self.t + 1
                if self.crashes and self.steps > 20:
                    os._exit(3)
                at_home = pathlib.Path(HOME).exists()
                if self.gate and not at_home and self.steps > 100 and (self.gate / "shut").exists():
                    (self.gate / f"pid-{os.getpid()}").touch()
                    time.sleep(0.2)
                self.x = gain.GAIN * self.x + np.float32(action - 0.5)
                info = {"at_home": at_home, "pid": os.getpid()}
                return self.x, -abs(float(self.x[0])), False, self.t == LENGTH, info
        """,
    "parts/__init__.py": "",
    "parts/gain.py": "from .base import HALF as GAIN",
    "parts/base.py": "HALF = 0.5",
    "parts/unused.py": "",
    "late.py": "LENGTH = 10",
    "config.py": "PASSWORD = 'swordfish'",
    "runs/old/policy.py": "",
    "data.csv": "1,2,3",
}
NEEDED = {"plant.py", "parts/__init__.py", "parts/gain.py", "parts/base.py", "late.py"}

NODE = """
import sys
from ray._private.node import Node
from ray._private.parameter import RayParams
from matinee.runtime.ray import cluster

with cluster.confined():
    head = sys.argv[1] or None
    node = Node(RayParams(gcs_address=head, num_cpus=1, object_store_memory=10**8), head=not head)
print(node.gcs_address, flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def project_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for name, text in PROJECT.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text).replace("HOME", repr(str(folder / "data.csv"))))
    return folder


@pytest.fixture
def project(project_files, monkeypatch):
    """A user's folder, as the current one."""
    monkeypatch.chdir(project_files)
    monkeypatch.syspath_prepend(project_files)
    yield project_files
    for name in ("plant", "parts", "parts.gain", "parts.base", "late", "config"):
        sys.modules.pop(name, None)
    gym.registry.pop("Plant-v0", None)


@pytest.fixture(scope="module")
def offline():
    if {name for name, stats in psutil.net_if_stats().items() if stats.isup} != {"lo", "decoy", "decoy-end"}:
        pytest.skip("Ray's tests need a network namespace with no way out. Run `make test-ray`.")
    # Not in tmp_path, as the paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_TMPDIR", folder)
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        patch.delenv("RAY_ADDRESS", raising=False)
        yield Path(folder)
        cluster.disconnect()


def await_nodes(address, count):
    """Ray lists a killed node as alive for a while, and an actor meant for it goes to any other."""
    cluster.connect(address)
    wait_until(lambda: len(cluster.nodes()) == count)


@contextlib.contextmanager
def node(hidden, head=""):
    """A node with one core, to which the folder `hidden` looks empty. Gives its process and the address."""
    hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', hidden]
    quick = {"RAY_health_check_period_ms": "500", "RAY_health_check_initial_delay_ms": "0"}
    with subprocess.Popen(
        [*hide, sys.executable, "-c", NODE, head],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        cwd="/",
        env=os.environ | quick,
    ) as process:
        try:
            yield psutil.Process(process.pid), process.stdout.readline().strip()
        finally:
            if process.poll() is None:
                kill(psutil.Process(process.pid))


@pytest.fixture(scope="class")
def address(offline, project_files):
    with node(project_files) as (_, address):
        yield address
        cluster.disconnect()


@pytest.fixture
def gate(tmp_path):
    """While its file `shut` exists, plants on nodes crawl from step 100 on, and leave their process ids."""
    return tmp_path


def kill(process):
    for each in [process, *process.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            each.kill()


def offspring(title=""):
    found = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [process] * (title in " ".join(process.cmdline()))
    return found


def on_ticks(monkeypatch, react):
    """Call `react(job, tick)` whenever news of a run reaches the display."""
    tick = Progress.tick
    monkeypatch.setattr(Progress, "tick", lambda self, *news: (tick(self, *news), react(*news)))


def assert_same(runs, others):
    assert len(runs) == len(others) > 0
    for run, other in zip(runs, others, strict=True):
        assert (run.seed, run.steps, run.env.name) == (other.seed, other.steps, other.env.name)
        assert same_weights(run.policy, other.policy)
        np.testing.assert_array_equal(run.episodes.returns, other.episodes.returns)


def counter_env():
    """Made here, so that it is pickled whole, as a class of the main script is."""

    class Counter(gym.Env):
        """Shows which episode it is in, and how far, and pays 1 for each of its 90 steps."""

        observation_space = gym.spaces.Box(0, 2**24, (2,))
        action_space = gym.spaces.Box(-1, 1, (1,))

        def __init__(self, surprise=lambda steps: None):
            self.surprise, self.steps = surprise, 0

        def reset(self, seed=None, options=None):
            super().reset(seed=seed)
            self.episode, self.t = self.np_random.integers(2**24), 0
            return np.array([self.episode, 0], "f"), {}

        def step(self, action):
            self.steps, self.t = self.steps + 1, self.t + 1
            self.surprise(self.steps)
            return np.array([self.episode, self.t], "f"), 1.0, self.t == 90, False, {"t": self.t}

    return Counter


@pytest.mark.parametrize(
    ("config", "env", "options", "message"),
    [
        (A2C, "CartPole-v1", {"actors": 2}, "A2C cannot learn from"),
        (D4PG.replace(num_envs=1), gym.make("Pendulum-v1"), {"actors": 2}, "not an object"),
        (D4PG, "Pendulum-v1", {"actors": 2, "backend": "compiled"}, "this one is compiled"),
        (D4PG, "Pendulum-v1", {"address": "auto"}, "Give actors too"),
    ],
)
def test_what_actors_cannot_do_is_refused(config, env, options, message):
    with pytest.raises(UsageError, match=message):
        mt.train(config, env, **options)


def test_a_file_cannot_choose_a_cluster(tmp_path, capsys):
    (tmp_path / "config.toml").write_text('address = "auto"')
    assert main(["sweep", "a2c", "CartPole-v1", "--config", str(tmp_path)]) == 2
    assert "no file may choose a cluster" in capsys.readouterr().err


def test_only_the_code_that_an_environment_imports_is_sent(project):
    plant = importlib.import_module("plant")
    importlib.import_module("config")
    gym.register("Plant-v0", "plant:Plant")

    def imports_late():
        from plant import Plant

        return Plant()

    for env in ("plant.py:Plant", plant.Plant, "Plant", lambda: gym.make("Plant-v0"), imports_late):
        code = UserCode({"config": A2C, "env": env, "log_info": ["config:sum"]})
        assert {path.relative_to(project).as_posix() for path in code.files} == NEEDED
    assert not UserCode("CartPole-v1").files


@pytest.mark.ray
@pytest.mark.usefixtures("offline")
class TestOnThisMachine:
    def test_d4pg_learns_pendulum_with_four_actors_though_one_is_killed(self):
        killed_at = []

        def kill_one(run):
            """An actor may be slow to start, so the run goes on until a while after the kill."""
            if not killed_at and len(set(run.episodes.env_index // 4)) == 4:
                offspring("ray::Actor")[0].kill()
                killed_at.append(run.steps)
            return bool(killed_at) and run.steps >= max(24_000, killed_at[0] + 4_000)

        config = mt.preset("d4pg", "Pendulum-v1", steps=120_000, schedule_steps=24_000)
        run = mt.train(config, "Pendulum-v1", actors=4, callback=kill_one)
        assert (run.status, run.env.backend) == ("stopped", "gymnasium")
        assert set(run.episodes.length) == {200}
        assert mt.evaluate(run.policy, "Pendulum-v1", episodes=32).mean > -250

    def test_streams_stay_apart_through_a_lost_actor_a_stuck_one_and_a_resume(self, tmp_path, capfd):
        def surprise(steps):
            """In its fourth episode, past the first look, one actor hangs a while and the other dies."""
            for fate in ("hung", "dead") if steps == 310 else ():
                with contextlib.suppress(FileExistsError):
                    (tmp_path / fate).touch(exist_ok=False)
                    if fate == "dead":
                        os._exit(1)
                    while not (tmp_path / "released").exists():
                        time.sleep(0.05)
                    break

        def watch(run):
            counts = np.bincount(run.episodes.env_index, minlength=4)
            if counts.max() >= 5:  # which only the replacement can reach
                (tmp_path / "released").touch()
            return counts.min() >= 6

        env, out = counter_env(), tmp_path / "run"
        named = {"env_kwargs": {"surprise": surprise}, "callback": watch}
        with pytest.warns(UserWarning, match="was lost. Its replacement"):
            first = mt.train(
                D4PG.replace(gamma=0.99), env, actors=2, steps=100_000, log_info=["t:sum"], out=out, **named
            )
        assert first.status == "stopped"
        assert capfd.readouterr() == ("", "")
        with pytest.warns(UserWarning, match="episodes start afresh"):
            run = mt.resume(out, env=env, steps=first.steps + 800, env_kwargs=named["env_kwargs"])

        episodes = run.episodes
        assert run.steps == first.steps + 800
        assert set(episodes.env_index) == {0, 1, 2, 3}
        assert set(episodes.length) == set(episodes.returns) == {90}
        assert set(episodes.info["t:sum"]) == {90 * 91 / 2}
        assert (np.diff(episodes.step) >= 0).all()
        np.testing.assert_array_equal(run.metrics["updates"], (run.metrics["step"] - 96) / 4)

        state = Checkpoint.load(out / CHECKPOINT).state
        # A whole episode's return was seen, though no segment is that long, and never more than one's.
        assert state["training.algorithm.extra.high"] == pytest.approx((1 - 0.99**90) / 0.01, rel=1e-4)
        obs, action, reward, flags, next_obs = (
            state[f"training.algorithm.replay.data.{name}"][: run.steps]
            for name in ("obs.0", "action", "reward", "flags", "next_obs.0")
        )
        data = jax.device_put(Transitions((obs,), action, reward, flags, (next_obs,)))
        windows = Replay(data, 0, run.steps).windows(np.arange(run.steps), 2, 5, 1.0, True)
        episode, steps = np.asarray(windows.next_obs[0] - windows.obs[0]).T
        assert not episode.any()
        np.testing.assert_array_equal(steps, windows.reward)
        assert (steps == 5).mean() > 0.8
        assert len(np.unique(action[:96])) == 96  # the warm-up's are pure noise, and none is used twice

    def test_an_environment_s_error_names_its_actor(self):
        def surprise(steps):
            if steps == 50:
                raise ValueError("The valve is stuck.")

        message = r"In actor 0: Environment 0 failed at its step 50\. ValueError: The valve is stuck"
        with pytest.raises(EnvError, match=message) as caught:
            mt.train(D4PG, counter_env(), env_kwargs={"surprise": surprise}, actors=1)
        assert "in surprise" in caught.value.__notes__[0]

    def test_a_sweep_reuses_its_ray_and_its_workers_and_reads_files_in_place(self, project):
        asked = {"seeds": 2, "executor": "ray", "parallel": 1, "log_info": ["at_home", "pid"]}
        runs = [run for _ in range(2) for run in mt.sweep(A2C, "plant.py:Plant", **asked).runs]
        assert_same(runs[:2], runs[2:])
        assert all(run.episodes.info["at_home"].all() for run in runs)
        (worker,) = {pid for run in runs for pid in run.episodes.info["pid"]}
        assert worker != os.getpid()

    def test_a_run_that_cannot_be_saved_whole_changes_nothing(self, project):
        asked = {"seeds": 1, "executor": "ray", "out": "blocked"}
        (run,) = mt.sweep(A2C, "plant.py:Plant", **asked).runs
        Outcome("unfinished").write(run.out)
        (run.out / ".config.toml.unfinished").touch()  # in the way of the last file to be written
        before = {file: (file.stat().st_ino, file.read_bytes()) for file in run.out.glob("[a-z]*")}
        with pytest.raises(RunError, match=r"Could not save the run in .*blocked"):
            mt.sweep(A2C, "plant.py:Plant", **asked)
        assert {file: (file.stat().st_ino, file.read_bytes()) for file in run.out.glob("[a-z]*")} == before

    def test_its_ray_is_private_and_leaves_nothing_behind(self, offline):
        cluster.disconnect()
        handler = signal.getsignal(signal.SIGTERM)
        ray = cluster.connect(None)
        statistics = ray.remote(lambda: os.environ["RAY_USAGE_STATS_ENABLED"])
        assert ray.get(statistics.remote()) == "0"
        hosts = {each.laddr.ip.removeprefix("::ffff:") for each in psutil.net_connections()}
        assert hosts
        assert all(ipaddress.ip_address(host).is_loopback for host in hosts)
        assert not offspring("dashboard.py")
        assert signal.getsignal(signal.SIGTERM) is handler
        servers = [*offspring("gcs_server"), *offspring("raylet/raylet")]
        cluster.disconnect()
        assert servers
        assert not any(process.is_running() for process in servers)
        assert not [*(offline / "ray").iterdir()]

    @pytest.mark.parametrize(
        ("given", "message"),
        [("127.0.0.1:1", "No Ray cluster answers"), ("head", "HOST:PORT"), ("ray://head:10001", "HOST:PORT")],
    )
    def test_a_wrong_address_is_one_message(self, given, message, tmp_path, capsys):
        for command in (["train", "d4pg", "Pendulum-v1", "--actors", "1"], ["sweep", "a2c", "CartPole-v1"]):
            assert main([*command, "--address", given, "--out", str(tmp_path / command[0])]) == 2
            assert message in capsys.readouterr().err


@pytest.mark.ray
class TestOnACluster:
    """Its nodes cannot see the user's folder, which holds the environment and the results."""

    def test_a_sweep_gives_the_local_runs_though_a_node_is_killed(self, address, project, gate, monkeypatch):
        asked = {"seeds": 5, "env_kwargs": {"gate": str(gate)}, "log_info": ["at_home"]}
        local = mt.sweep(A2C, "plant.py:Plant", parallel=1, out="local", **asked)
        (gate / "shut").touch()
        with node(project, address) as (second, _):

            def kill_when_both_work(job, tick):
                if (gate / "shut").exists() and len(working := [*gate.glob("pid-*")]) == 2:
                    theirs = {f"pid-{process.pid}" for process in second.children(recursive=True)}
                    assert len(theirs & {file.name for file in working}) == 1
                    kill(second)
                    (gate / "shut").unlink()

            on_ticks(monkeypatch, kill_when_both_work)
            study = mt.sweep(A2C, "plant.py:Plant", address=address, out="far", **asked)
        assert not (gate / "shut").exists()
        assert_same(study.runs, local.runs)
        for run, other in zip(study.runs, local.runs, strict=True):
            assert other.episodes.info["at_home"].all()
            assert not run.episodes.info["at_home"].any()
            assert run.out == project / "far" / other.out.relative_to(project / "local")
            assert {file.name for file in run.out.iterdir()} == {file.name for file in other.out.iterdir()}
            assert (run.out / "config.toml").read_text() == (other.out / "config.toml").read_text()
            assert same_weights(mt.load(run.out), other.policy)

    def test_actors_are_spread_over_the_nodes_and_outlive_one(self, address, project, recwarn):
        def watch(run):
            if not theirs and len(set(run.episodes.env_index)) == 4:
                theirs.extend(each for each in second.children(recursive=True) if "Actor" in each.name())
                kill(second)
            return any("was lost" in str(each.message) for each in recwarn)

        theirs, slow = [], {"surprise": lambda steps: time.sleep(0.002)}
        await_nodes(address, 1)
        with node(project, address) as (second, _):
            await_nodes(address, 2)
            run = mt.train(
                D4PG,
                counter_env(),
                env_kwargs=slow,
                steps=100_000,
                actors=2,
                address=address,
                callback=watch,
                out="spread",
            )
        assert len(theirs) == 1
        assert run.status == "stopped"
        assert set(run.episodes.length) == {90}
        assert address not in (run.out / "config.toml").read_text()

    def test_ctrl_c_keeps_runs_and_their_checkpoints_go_back(self, address, project, gate, monkeypatch):
        asked = {"env_kwargs": {"gate": str(gate)}, "address": address, "out": "stopped"}
        (done,) = mt.sweep(A2C, "plant.py:Plant", seeds=1, **asked).runs
        (gate / "shut").touch()

        def interrupt(job, tick):
            if not pressed and any(gate.glob("pid-*")):
                pressed.append(signal.raise_signal(signal.SIGINT))

        pressed = []
        on_ticks(monkeypatch, interrupt)
        with pytest.raises(KeyboardInterrupt):
            mt.sweep(A2C, "plant.py:Plant", seeds=4, **asked)
        outcomes = [Outcome.read(done.out.with_name(f"seed-{seed}")) for seed in range(4)]
        (cut,) = [outcome.steps for outcome in outcomes if 0 < outcome.steps < A2C.steps]
        assert sum(outcome.steps for outcome in outcomes) == A2C.steps + cut
        (gate / "shut").unlink()
        with pytest.warns(UserWarning, match=f"afresh at step {cut}"):
            runs = mt.sweep(A2C, "plant.py:Plant", seeds=4, **asked).runs
        assert [Checkpoint.steps_in(run.out / CHECKPOINT) for run in runs] == [A2C.steps] * 4
        assert runs[0].seconds == done.seconds

    def test_every_way_of_naming_an_environment_arrives(self, address, project):
        plant = importlib.import_module("plant")
        gym.register("Plant-v0", "plant:Plant")

        class Scripted(plant.Plant):
            pass

        by_name = [f"{project}/plant.py:Plant", "Plant-v0"]
        by_value = [plant.Plant, Scripted, lambda: gym.make("Plant-v0")]
        for envs in (by_name, by_value):  # a sweep refuses one environment under two names
            runs = mt.sweep(A2C, envs, seeds=1, address=address).runs
            assert_same(runs, mt.sweep(A2C, envs, seeds=1, parallel=1).runs)

    def test_tuning_gives_the_local_trials(self, address, project):
        asked = {"trials": 4, "round_size": 2, "seeds": 2, "only": ["lr"]}
        far = mt.tune(A2C, "plant.py:Plant", address=address, **asked)
        near = mt.tune(A2C, "plant.py:Plant", parallel=1, **asked)
        assert len(far.trials) == 4
        assert far.trials == near.trials

    def test_a_run_that_crashes_its_process_fails_alone(self, address, project):
        plant = importlib.import_module("plant")
        envs = [lambda: plant.Plant(crashes=True), plant.Plant]
        with pytest.warns(UserWarning, match="Its process died"):
            study = mt.sweep(A2C, envs, seeds=1, address=address, out="crashed")
        assert [run.env.name for run in study.runs] == ["Plant"]
        assert [Outcome.read(log.path).status for log in study.logs] == ["failed", "finished"]

    def test_a_ray_of_the_user_s_is_used_as_it_is(self, address, project):
        import ray

        cluster.disconnect()
        with cluster.confined():
            ray.init(address, runtime_env={"working_dir": str(project), "excludes": ["seed-*"]})
        try:
            study = mt.sweep(A2C, "plant.py:Plant", seeds=1, env_kwargs={"needs": "data.csv"}, executor="ray")
            assert study.runs[0].status == "finished"
            with pytest.raises(UsageError, match="has initialised Ray itself"):
                mt.sweep(A2C, "plant.py:Plant", address="127.0.0.1:1")
            cluster.disconnect()
            assert ray.get_runtime_context().gcs_address == address
        finally:
            ray.shutdown()
