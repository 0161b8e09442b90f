"""Whatever goes wrong, the newest policy that could be written is kept. Resuming does what was asked."""

import dataclasses
import errno
import os
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import equinox as eqx
import numpy as np
import pytest
import safetensors.numpy
from probes import Counter, same_weights
from simulators import Gauge

import matinee as mt
from matinee.algorithms.a2c import A2CLearner
from matinee.cli.main import main
from matinee.networks.actor_critic import ActorCritic
from matinee.storage.checkpoint import Checkpoint

A2C = mt.A2C(hidden=(4,), num_envs=4, rollout_steps=8, steps=160)
MATINEE = [sys.executable, "-m", "matinee"]
TRAIN = "train a2c CartPole-v1 --hidden 4 --num-envs 4 --rollout-steps 8".split()
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr("matinee.storage.files.PAUSES", ())


class Fragile(Counter):
    steps = 0

    def step(self, action):
        self.steps += 1
        return super().step(action) if self.steps < 30 else 1 / 0


def press_ctrl_c(run):
    signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize(
    ("env", "callback", "kind"),
    [
        ("CartPole-v1", press_ctrl_c, KeyboardInterrupt),
        ("CartPole-v1", lambda run: run.stepz, AttributeError),
        ("CartPole-v1", lambda run: sys.exit(), SystemExit),
        (Fragile, None, mt.EnvError),
    ],
)
def test_whatever_ends_a_run_carries_it_and_says_so(env, callback, kind):
    with pytest.raises(kind) as caught:
        mt.train(A2C, env, callback=callback)
    run = caught.value.run
    assert f"step {run.steps} is this error's .run" in caught.value.__notes__[-1]
    assert same_weights(mt.load(run.save("a")), run.policy)
    assert Checkpoint.steps_in(Path("a/checkpoint.safetensors")) == run.steps > 0


def test_any_run_can_be_saved_and_goes_on_as_if_it_had_never_stopped():
    whole, saved = mt.train(A2C.replace(steps=320), "CartPole-v1"), []

    def save_once(run):
        if not saved:
            saved.append(run.save("early"))

    run = mt.train(A2C, "CartPole-v1", callback=save_once)
    for folder in (run.save("a"), mt.train(A2C, "CartPole-v1", out="b").save("c"), *saved):
        assert same_weights(mt.resume(folder, steps=320).policy, whole.policy)
    assert same_weights(mt.load(run.policy.save("deep/p.safetensors")), run.policy)
    with pytest.raises(mt.UsageError, match="already holds a run"):
        run.save("a")
    with pytest.raises(mt.UsageError, match=r"must end in \.safetensors"):
        run.policy.save("a/config.toml")
    (swept,) = mt.sweep(A2C, "CartPole-v1", seeds=1).runs
    assert mt.report(swept.save("d")).runs[0]["final_return"] == mt.report(run).runs[0]["final_return"]


class FailingDisk:
    """Counts every write in the current folder, and fails those that `fails(number, name)` picks."""

    def __init__(self, monkeypatch, fails):
        self.writes, self.policies, self.fails = [], [], fails
        real_open, real_save = Path.open, safetensors.numpy.save_file

        def open_file(path, mode="r", *arguments, **keywords):
            if mode[0] in "wa" and path.absolute().is_relative_to(Path.cwd()):
                self.write(path)
            return real_open(path, mode, *arguments, **keywords)

        def save_file(tensors, path, header):
            self.write(path)
            real_save(tensors, path, header)
            if path.name == "policy.safetensors":
                self.policies.append(tensors["networks.actor.head.bias"].copy())

        def plot(run, path):
            self.write(path)

        monkeypatch.setattr(Path, "open", open_file)
        monkeypatch.setattr(safetensors.numpy, "save_file", save_file)
        monkeypatch.setattr("matinee.training.run.plot", plot)
        monkeypatch.setattr("matinee.training.session.plot", plot)

    def write(self, path):
        self.writes.append(path.name)
        if self.fails(len(self.writes), path.name):
            raise OSError(errno.ENOSPC, "No space left on device")


def test_each_write_of_a_run_fails_in_turn(monkeypatch):
    pytest.importorskip("tensorboardX")
    options = {"checkpoint_every": 0, "eval_every": 32, "eval_episodes": 1, "tensorboard": True, "steps": 96}
    disk = FailingDisk(monkeypatch, lambda number, name: False)
    whole = mt.train(A2C, "CartPole-v1", out="whole", **options)
    names = disk.writes
    assert {"policy.safetensors", "best.safetensors", "checkpoint.safetensors", "curve.png"} < {*names}
    assert (
        names.index("policy.safetensors")
        < names.index("best.safetensors")
        < names.index("checkpoint.safetensors")
    )
    for failing, name in enumerate(names, 1):
        disk.writes, disk.policies, disk.fails = [], [], lambda number, _, failing=failing: number == failing
        folder, error = Path(str(failing)), None
        with warnings.catch_warnings(action="ignore"):
            try:
                run = mt.train(A2C, "CartPole-v1", out=folder, **options)
            except mt.MatineeError as raised:
                run, error = raised.run, raised
        if name == "config.toml":
            assert "Cannot write in" in str(error)
            continue
        assert same_weights(run.policy, whole.policy), name
        assert np.array_equal(mt.load(folder).weights[0].actor.head.bias, disk.policies[-1]), name
        is_last_of_its_name = name not in names[failing:]
        assert bool(error) == (name.endswith(".safetensors") and is_last_of_its_name), name
        assert not error or (name in str(error) and not hasattr(error, "__notes__"))


@pytest.mark.parametrize("name", ["episodes.csv", "events.out", "curve.png", "outcome.json"])
def test_an_optional_file_that_can_never_be_written_costs_only_a_warning(name, monkeypatch):
    pytest.importorskip("tensorboardX")
    FailingDisk(monkeypatch, lambda _, written: written.startswith(name))
    with pytest.warns(UserWarning, match="The run is not harmed") as said:
        run = mt.train(A2C, "CartPole-v1", out="a", tensorboard=True, checkpoint_every=0)
    assert (run.status, len(said)) == ("finished", 1)
    assert same_weights(mt.load("a"), run.policy)
    assert mt.report("a").runs[0]["episodes"] >= len(run.episodes) or name == "outcome.json"


def test_a_log_that_cannot_be_replaced_as_on_windows_stops_no_resume(monkeypatch):
    mt.train(A2C, "CartPole-v1", out="a")
    replace = Path.replace

    def locked(file, target):
        if target.name == "episodes.csv":
            raise PermissionError(errno.EACCES, "The file is open in another program")
        return replace(file, target)

    monkeypatch.setattr(Path, "replace", locked)
    with pytest.warns(UserWarning, match="episodes.csv"):
        run = mt.resume("a", steps=640)
    assert run.status == "finished"
    assert mt.report("a").runs[0]["final_return"] == mt.report(run).runs[0]["final_return"]


def test_a_policy_without_a_checkpoint_survives_a_resume(monkeypatch):
    disk = FailingDisk(monkeypatch, lambda _, name: name.startswith("checkpoint"))
    with pytest.raises(mt.RunError, match=r"policy\.safetensors is saved") as caught:
        mt.train(A2C, "CartPole-v1", out="a")
    disk.fails = lambda *_: False
    assert Checkpoint.steps_in(caught.value.run.save("elsewhere") / "checkpoint.safetensors") == 160
    with pytest.warns(UserWarning, match="policy-before-resuming-at-0"):
        mt.resume("a", callback=lambda run: True)
    assert same_weights(mt.load("a/policy-before-resuming-at-0.safetensors"), caught.value.run.policy)


def test_only_true_stops_a_run_and_the_summary_says_so():
    assert mt.train(A2C, "CartPole-v1", callback=lambda run: 17).status == "finished"
    for answer in (True, np.True_):
        run = mt.train(A2C, "CartPole-v1", callback=lambda run, answer=answer: answer)
        assert str(run).endswith("stopped early by the callback")


def test_an_extension_stretches_its_schedule_and_goes_on_learning():
    first = mt.train(A2C.replace(lr_decay=1), "CartPole-v1", out="a")
    with warnings.catch_warnings(action="error"):
        run = mt.resume("a", steps=320)
    assert run.config.schedule_steps == 320
    assert mt.resume("a", steps=480, algorithm=first.config).config.schedule_steps == 480
    Path("a/config.toml").write_text(
        Path("a/config.toml").read_text().replace("\nsteps = 480", "\nsteps = 640")
    )
    assert mt.resume("a").config.schedule_steps == 640
    assert not np.array_equal(*(each.policy.weights[0].actor.head.weight for each in (first, run)))


def test_floats_and_the_schedule_can_change_and_nothing_else(capsys):
    first = mt.train(A2C, "CartPole-v1", out="a")
    with pytest.warns(UserWarning, match="lr was 0.001 until step 160, and is 0.0 from"):
        frozen = mt.resume("a", steps=224, lr=0)
    assert np.array_equal(*(each.policy.weights[0].actor.head.weight for each in (first, frozen)))
    with pytest.warns(UserWarning, match="lr was"):
        assert mt.resume("a", steps=256, algorithm=A2C.replace(lr=0.5)).config.lr == 0.5
    assert main("resume a --steps 320 --lr 1e-4 --lr-decay 0.5 --schedule-steps 1k".split()) == 0
    config = mt.resume("a").config
    assert (config.lr, config.lr_decay, config.schedule_steps) == (1e-4, 0.5, 1000)
    for changes in ({"hidden": (8,)}, {"algorithm": config.replace(num_envs=2)}):
        with pytest.raises(mt.UsageError, match="Only floats and schedule_steps"):
            mt.resume("a", steps=640, **changes)
    with pytest.raises(mt.UsageError, match="Give each change as a keyword"):
        mt.resume("a", steps=640, algorithm=mt.A2C(lr=1e-3))
    with pytest.raises(mt.UsageError, match="need more steps too"):
        mt.resume("a", lr=1)


@pytest.mark.slow
def test_the_best_is_judged_on_one_environment():
    first = mt.train(A2C, Counter, env_kwargs={"length": 9}, eval_every=80, eval_episodes=1, out="a")
    with pytest.warns(UserWarning, match="The environment was|start afresh|best-before"):
        run = mt.resume("a", env=Counter, env_kwargs={"length": 2}, steps=320)
    assert run.evaluations["mean"].tolist() == [9, 9, 2, 2]
    assert same_weights(mt.load("a", best=True), run.policy)
    assert same_weights(mt.load("a/best-before-resuming-at-160.safetensors"), first.best_policy)


@pytest.mark.slow
def test_a_wider_torso_is_refused():
    def torso(width):
        return lambda inputs, key: eqx.nn.Linear(inputs, width, key=key)

    mt.train(A2C.replace(network=torso(2)), "CartPole-v1", out="a")
    with pytest.raises(mt.UsageError, match="does not fit"):
        mt.resume("a", network=torso(8), steps=320)


class Contrary(ActorCritic):
    def __call__(self, features, memory=None):
        return super().__call__(-features, memory)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Odd(mt.A2C):
    kind: str = "actor_critic"


class OddLearner(A2CLearner, config=Odd):
    def make_networks(self, rng):
        usual = super().make_networks(None).architecture
        return Contrary(rng, self.spaces, dataclasses.replace(usual, kind=self.config.kind))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["actor_critic", "mine"])
def test_networks_of_your_own_class_load_only_when_it_is_named(kind):
    run = mt.train(Odd(**vars(A2C), kind=kind), "CartPole-v1", out="a")
    with pytest.raises(mt.UsageError, match="Contrary"):
        mt.load("a")
    with pytest.raises(mt.UsageError, match="your own class Contrary"):
        mt.load("a", network=ActorCritic)
    assert mt.load("a", network=Contrary).value([1, 1, 1, 1]) == run.policy.value([1, 1, 1, 1])
    assert same_weights(mt.resume("a", algorithm=Odd).policy, run.policy)


@pytest.mark.slow
def test_progress_moves_within_a_slow_rollout(monkeypatch, capsys):
    monkeypatch.setattr("matinee.training.collector.TELL_EVERY_SECONDS", -1)
    monkeypatch.setattr("matinee.training.progress.LINE_EVERY_SECONDS", 0)
    mt.train(A2C.replace(steps=32), Gauge, verbose=True)
    assert "\n12/32 steps" in capsys.readouterr().err


def test_an_interrupt_before_the_first_rollout_leaves_no_folder(capsys):
    Path("slow.py").write_text(
        "import signal, probes\nclass Slow(probes.Counter):\n"
        "  def step(self, action): signal.raise_signal(signal.SIGTERM); return super().step(action)"
    )
    assert main("train a2c slow.py:Slow --hidden 4 --num-envs 1 --out a".split()) == 130
    assert "nothing to keep" in capsys.readouterr().err
    assert not Path("a").exists()


@pytest.mark.slow
@posix_only
def test_a_run_outlives_its_pipe_and_is_saved_on_a_hang_up():
    command = [*MATINEE, *TRAIN, "--steps", "1e12", "--out", "a"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        try:
            process.stdout.readline()
            process.stdout.close()
            timing = Path("a/timing.csv")
            while process.poll() is None and not (timing.exists() and timing.read_text().count("\n") > 30):
                os.sched_yield()
            process.send_signal(signal.SIGHUP)
            assert process.wait(60) == 130
        finally:
            process.kill()
    assert Checkpoint.steps_in(Path("a/checkpoint.safetensors")) == int(
        timing.read_text().split()[-1].split(",")[0]
    )


@pytest.mark.slow
@posix_only
def test_a_limit_on_the_size_of_files_costs_only_the_checkpoint():
    words = "train sac Pendulum-v1 --hidden 4 --steps 12k --replay-ratio 0.01 --out a"
    command = ["bash", "-c", f'ulimit -f 200; exec "$@" {words}', "-", *MATINEE]
    no_cache = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false", "PYTHONDONTWRITEBYTECODE": "1"}
    ended = subprocess.run(command, capture_output=True, text=True, env=no_cache)
    assert ended.returncode == 1
    assert "Could not save checkpoint.safetensors" in ended.stderr
    assert np.isfinite(mt.load("a").value([1, 0, 0]))
