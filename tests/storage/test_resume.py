"""Checkpoints, resuming, evaluating while training, and damaged or hostile folders."""

import contextlib
import errno
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from probes import UNIT, Counter, same_weights

import matinee as mt
from matinee.cli.main import main
from matinee.config.catalog import ALGORITHMS
from matinee.storage.checkpoint import Checkpoint
from matinee.storage.folder import locked

A2C = mt.A2C(hidden=(4,), num_envs=4, rollout_steps=8)
OFF_POLICY = {"hidden": (4,), "batch_size": 8, "warmup_steps": 32}
LOGS = ["episodes.csv", "metrics.csv", "evaluations.csv"]
PROBES = Path(__file__).parents[1] / "probes.py"

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def assert_same_run(first, second):
    """The whole state and the logs, bit for bit."""
    ours, theirs = (Checkpoint.load(Path(folder, "checkpoint.safetensors")) for folder in (first, second))
    np.testing.assert_equal(*((each.steps, each.state, each.running, each.best) for each in (ours, theirs)))
    assert same_weights(mt.load(first), mt.load(second))
    for name in LOGS:
        if Path(first, name).exists() or Path(second, name).exists():
            assert Path(first, name).read_bytes() == Path(second, name).read_bytes()


@pytest.mark.learning
def test_all_eight_resume_in_a_new_process_as_if_they_had_never_stopped():
    for name in ALGORITHMS:
        mt.train(name, "Pendulum-v1", steps=4200, out=f"{name}-whole")
        mt.train(name, "Pendulum-v1", steps=2100, out=name)
    code = "import sys, matinee as mt\nfor name in sys.argv[1:]: mt.resume(name, steps=4200)"
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", code, *ALGORITHMS], check=True)
    for name in ALGORITHMS:
        assert_same_run(name, f"{name}-whole")


def test_a_moved_folder_resumes_on_its_schedule_with_its_best_policy():
    config, options = A2C.replace(lr_decay=1, steps=4000), {"eval_every": 700, "eval_episodes": 2}
    whole = mt.train(config, "CartPole-v1", out="whole", **options)
    mt.train(config, "CartPole-v1", out="half", callback=lambda run: run.steps > 2000, **options)
    Path("half").rename("moved")
    resumed = mt.resume("moved")
    assert_same_run("moved", "whole")
    np.testing.assert_equal(*((vars(run.episodes), run.metrics, run.evaluations) for run in (whole, resumed)))
    assert resumed.seconds > resumed.timing["seconds"][0] > 0
    again = mt.resume("moved")
    np.testing.assert_equal(*((vars(run.episodes), run.metrics, run.steps) for run in (whole, again)))
    with pytest.warns(UserWarning, match="schedule ends at step 4,000, and it stays at 0%"):
        assert mt.resume("moved", steps=4100, schedule_steps=4000).steps == 4128
    with pytest.raises(mt.UsageError, match="has made 4,128 already"):
        mt.resume("moved", steps=100)


@pytest.mark.slow
def test_a_buffer_and_its_priorities_grow_with_the_budget(monkeypatch):
    monkeypatch.setattr("matinee.replay.buffer.FEW_ROWS", 1)
    config = mt.D4PG(**OFF_POLICY)
    mt.train(config, "Pendulum-v1", steps=1000, out="whole")
    mt.train(config, "Pendulum-v1", steps=200, out="short")
    mt.resume("short", steps=1000)
    assert_same_run("short", "whole")


@pytest.mark.slow
def test_a_python_environment_gets_all_back_but_its_episodes():
    def make():
        return Counter(length=10, action_space=UNIT)

    first = mt.train(mt.DDPG(**OFF_POLICY), make, steps=64, out="a")
    before = Checkpoint.load(Path("a/checkpoint.safetensors")).state
    with pytest.warns(UserWarning, match="episodes start afresh at step 64"):
        run = mt.resume("a", env=make, steps=160)
    assert run.episodes.step.tolist() == np.repeat([40, 104, 144], 4).tolist()
    assert set(run.episodes.returns) == {10}
    assert run.metrics["updates"].tolist() == [*first.metrics["updates"], 64], "no second warm-up"
    after = Checkpoint.load(Path("a/checkpoint.safetensors")).state
    obs, flags = (f"training.algorithm.replay.data.{name}" for name in ("obs.0", "flags"))
    assert_array_equal(after[obs][:64], before[obs][:64])
    assert np.flatnonzero(after[flags] & 8).tolist() == [60, 61, 62, 63], "no n-step return crosses the break"
    assert after["training.normalizers.observations.moments.size"] == 160


@contextlib.contextmanager
def start(*words):
    code = "import signal, matinee.cli.main as m\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
    command = [sys.executable, "-c", code + "exit(m.main())", *words]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(condition, process):
    while process.poll() is None and not condition():
        time.sleep(0.002)


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_a_run_that_is_killed_or_interrupted_again_and_again_ends_the_same():
    train = "train a2c CartPole-v1 --hidden 4 --lr-decay 0 --checkpoint-every 0".split()
    endless = [*train, "--steps", "1e12", "--out", "a"]  # so that it never finishes before a signal comes
    saving, rng = Path("a/.checkpoint.safetensors.unfinished"), np.random.default_rng(0)
    for turn, sent in enumerate(
        [signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGTERM, signal.SIGKILL]
    ):
        steps = Checkpoint.steps_in(Path("a/checkpoint.safetensors"))
        with start(*(["resume", "a"] if turn else endless)) as process:
            wait_for(lambda: Checkpoint.steps_in(Path("a/checkpoint.safetensors")) > steps, process)  # noqa: B023
            if turn == 2:
                wait_for(saving.exists, process)
            else:
                time.sleep(rng.uniform(0, 0.1))
            process.send_signal(sent)
            err = process.communicate(timeout=60)[1].decode()
        assert process.returncode == (-sent if sent == signal.SIGKILL else 130)
        assert sent == signal.SIGKILL or ("matinee resume a" in err and "Traceback" not in err)
    total = ["--steps", str(Checkpoint.steps_in(Path("a/checkpoint.safetensors")) + 10_000)]
    assert main(["resume", "a", *total]) == main([*train, *total, "--out", "whole"]) == 0
    assert_same_run("a", "whole")
    assert not saving.exists()


def test_ctrl_c_saves_the_last_whole_rollout_of_a_python_environment():
    pressed = []

    class Impatient(Counter):
        steps = 0

        def step(self, action):
            self.steps += 1
            if self.steps == 65 and not pressed:
                pressed.append(True)
                signal.raise_signal(signal.SIGINT)
            return super().step(action)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            mt.train(A2C, Impatient, out="a")
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous)
    assert Checkpoint.steps_in(Path("a/checkpoint.safetensors")) == 256


def test_a_full_disk_leaves_the_last_checkpoint_whole(monkeypatch):
    mt.train(A2C, "CartPole-v1", steps=2000, out="whole")
    mt.train(A2C, "CartPole-v1", steps=1000, out="a")

    def half(tensors, file, header):
        file.write_bytes(safetensors.numpy.save(tensors, header)[:500])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(safetensors.numpy, "save_file", half)
        with (
            pytest.warns(UserWarning, match="Training goes on"),
            pytest.raises(mt.RunError, match="No space") as caught,
        ):
            mt.resume("a", steps=2000, checkpoint_every=0)
    assert caught.value.run.steps == 2016
    assert Checkpoint.load(Path("a/checkpoint.safetensors")).steps == 1024
    mt.resume("a")
    assert_same_run("a", "whole")


def test_two_writers_never_share_a_folder(monkeypatch):
    monkeypatch.setattr("matinee.storage.folder.LOCK_SECONDS", 0)
    mt.train(A2C, "CartPole-v1", steps=100, out="a")
    with locked(Path("a")), pytest.raises(mt.UsageError, match="in use by another process"):
        mt.resume("a", steps=200)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["compiled", "gymnasium"])
def test_divergence_keeps_the_last_good_checkpoint(backend):
    with pytest.raises(mt.RunError, match=r"diverged: (\w+|an action) is (not finite at|NaN after) step \d+"):
        mt.train(mt.A2C(lr=1000), "Pendulum-v1", steps=5000, out="a", checkpoint_every=0, backend=backend)
    saved = Checkpoint.load(Path("a/checkpoint.safetensors"))
    assert all(np.isfinite(array).all() for array in saved.state.values())
    assert json.loads(Path("a/outcome.json").read_text())["status"] == "failed"


def test_a_float_edited_in_the_config_applies_from_there_on():
    first = mt.train(A2C, "CartPole-v1", steps=100, out="a")
    config = Path("a/config.toml")
    config.write_text(config.read_text().replace("lr = 0.001", "lr = 0"))
    with pytest.warns(UserWarning, match="lr was 0.001 until step 128, and is 0.0"):
        run = mt.resume("a", steps=200)
    assert_array_equal(*(each.policy.weights[0].actor.head.weight for each in (first, run)))


class Global(Counter):
    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, np.random.random() + action, *rest  # noqa: NPY002


@pytest.mark.parametrize("env", ["CartPole-v1", Global])
def test_evaluating_changes_nothing_and_keeps_the_best_with_its_own_normaliser(env):
    seen = {}
    np.random.seed(0)  # noqa: NPY002
    plain = mt.train(A2C, env, steps=2000)
    np.random.seed(0)  # noqa: NPY002
    run = mt.train(
        A2C,
        env,
        steps=2000,
        eval_every=300,
        eval_episodes=3,
        out="a",
        callback=lambda run: seen.update({run.steps: run.policy}),
    )
    assert same_weights(plain.policy, run.policy)
    np.testing.assert_equal(vars(plain.episodes), vars(run.episodes))
    assert run.evaluations["step"].tolist() == [320, 608, 928, 1216, 1504, 1824]
    _, step = max(zip(run.evaluations["mean"], run.evaluations["step"], strict=True))
    assert same_weights(mt.load("a", best=True), seen[step])
    assert run.best_policy.weights[1].observations.moments.size[0] == step


@pytest.mark.parametrize("options", [{}, {"eval_every": 1000, "eval_episodes": 2}])
def test_stop_at_ends_the_run_wherever_chunks_fall(options, monkeypatch):
    run = mt.train(A2C.replace(lr=0.01), "CartPole-v1", stop_at=60, out="a", **options)
    assert (run.status, mt.resume("a").steps) == ("stopped", run.steps)
    assert run.steps < 50_000
    assert (run.evaluations["mean"][-1] if options else run.recent_return) >= 60
    monkeypatch.setattr("matinee.training.pacing.CHUNK_SECONDS", 0)
    assert mt.train(run.config, "CartPole-v1", stop_at=60, **options).steps == run.steps
    assert mt.resume("a", steps=run.steps + 3200).steps == run.steps + 3200


def test_a_callback_that_raises_loses_nothing():
    with pytest.raises(ZeroDivisionError):
        mt.train(A2C, "CartPole-v1", steps=2000, out="a", callback=lambda run: 1 / 0)
    assert Checkpoint.steps_in(Path("a/checkpoint.safetensors")) == 32


def test_own_code_must_be_named_again_and_the_command_is_printed(capsys):
    Path("nets.py").write_text(
        "import equinox as eqx\ndef torso(inputs, key): return eqx.nn.Linear(inputs, 2, key=key)"
    )
    env = f"{PROBES}:Counter"
    assert main(["train", "a2c", env, "--network", "nets.py:torso", "--steps", "1", "--out", "my run"]) == 0
    words = ["resume", "my run", "--steps", "200"]
    for flags in (["--network", "nets.py:torso"], ["--env", env]):
        assert main(words) == 2
        words += flags
        assert capsys.readouterr().err.endswith(f"again: {shlex.join(['matinee', *words])}\n")
    assert main([*words, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["steps"] == 256


def test_a_run_does_not_go_on_as_another():
    mt.train(A2C, "CartPole-v1", steps=100, out="a")
    before = {file: file.read_bytes() for file in Path("a").iterdir()}
    with pytest.raises(mt.UsageError, match="the action space was"):
        mt.resume("a", env="Pendulum-v1", steps=200)
    with pytest.raises(mt.UsageError, match="env_kwargs must be a dictionary"):
        mt.resume("a", env_kwargs="g=1", steps=200)
    assert {file: file.read_bytes() for file in Path("a").iterdir()} == before
    Path("a/checkpoint.safetensors").unlink()
    with pytest.raises(mt.UsageError, match="no checkpoint"):
        mt.resume("a", steps=200)
    assert Path("a/policy.safetensors").read_bytes() == before[Path("a/policy.safetensors")]


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    mt.train(A2C, "CartPole-v1", steps=100, out=folder / "short")
    return folder / "short", mt.train(A2C, "CartPole-v1", steps=200).policy


@settings(max_examples=60)
@given(
    st.data(),
    st.sampled_from(["checkpoint.safetensors"] * 3 + ["config.toml", "episodes.csv", "outcome.json"]),
)
def test_a_damaged_folder_is_refused_in_one_message_or_resumes_the_same(
    reference, tmp_path_factory, data, name
):
    folder = shutil.copytree(reference[0], tmp_path_factory.mktemp("copy") / "run")
    original = (folder / name).read_bytes()
    at = data.draw(st.integers(0, len(original) - 1))
    flipped = bytes([original[at] ^ data.draw(st.sampled_from([1, 4, 128]))])
    (folder / name).write_bytes(
        original[:at] + data.draw(st.sampled_from([b"", flipped + original[at + 1 :]]))
    )
    with warnings.catch_warnings(record=True) as said, pytest.MonkeyPatch.context() as patch:
        warnings.simplefilter("always")
        patch.setattr("matinee.training.session.plot", lambda *_: None)
        try:
            run = mt.resume(folder, steps=200)
        except mt.UsageError:
            return
    assert same_weights(run.policy, reference[1]) or any(" was " in str(each.message) for each in said)


def test_tensorboard_gets_each_row_once():
    pytest.importorskip("tensorboardX")
    from tensorboardX.proto.event_pb2 import Event

    mt.train(A2C, "CartPole-v1", steps=200, out="a", tensorboard=True)
    run = mt.resume("a", steps=400)
    (data,), logged = [file.read_bytes() for file in Path("a/tensorboard").iterdir()], []
    while data:
        length = int.from_bytes(data[:8], "little")
        event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
        logged += [
            (event.step, value.simple_value)
            for value in event.summary.value
            if value.tag == "metrics/entropy"
        ]
    assert logged == list(zip(run.metrics["step"], run.metrics["entropy"], strict=True))


def test_a_finished_run_mends_its_files_and_takes_a_budget_from_its_config():
    mt.train(A2C, "CartPole-v1", steps=1000, out="whole")
    for name in ("episodes.csv", "metrics.csv", "policy.safetensors", "outcome.json"):
        folder = shutil.copytree("whole", name)
        Path(folder, name).write_bytes(Path(folder, name).read_bytes()[:60])
        mt.resume(folder)
        assert_same_run(folder, "whole")
    config = Path("whole/config.toml")
    config.write_text(config.read_text().replace("steps = 1000", "steps = 2000"))
    assert mt.resume("whole").steps == 2016


def test_a_run_that_a_callback_stopped_goes_on_towards_its_stop_at():
    mt.train(A2C, "CartPole-v1", steps=320, out="a", stop_at=500, callback=lambda run: True)
    assert mt.resume("a").steps == 320


@pytest.mark.filterwarnings("ignore:.*afresh")
def test_arguments_come_back_in_their_own_types_and_another_environment_is_announced():
    given = []

    def make(**kwargs):
        given.append(kwargs)
        return Counter()

    kwargs = {"size": (3, 4), "mode": None, "table": {1: 0.5}, "names": ["a"]}
    mt.train(A2C, make, env_kwargs=kwargs, steps=32, out="a", eval_every=32, eval_env=Counter)
    with pytest.raises(mt.UsageError, match="evaluated in Counter"):
        mt.resume("a", env=make, steps=64)
    mt.resume("a", env=make, steps=64, eval_env=Counter)
    assert given[-1] == kwargs
    with pytest.warns(UserWarning, match=r"The environment was make \{.*is Counter from"):
        mt.resume("a", env=Counter, steps=96, eval_every=None)


def test_a_simulator_that_changes_directory_loses_nothing(tmp_path):
    Path("elsewhere").mkdir()
    mt.train(A2C, lambda: os.chdir(tmp_path / "elsewhere") or Counter(), steps=32, out="a")
    assert Checkpoint.steps_in(tmp_path / "a/checkpoint.safetensors") == 32
