import os
import signal
import subprocess
import sys

import gymnasium as gym
import pytest
from unity_builds import CLOCKS, STILL, checked_builds, started, wait_until

import matinee as mt
from matinee.cli.main import main
from matinee.envs.unity import messages
from matinee.envs.unity.process import find_program
from matinee.envs.unity.vector_env import UnityVectorEnv

builds = pytest.fixture(checked_builds, name="builds")


def test_a_path_that_is_no_program_is_explained(builds, capsys):
    path = builds(name="Reacher.x86_64")

    def complaint(path):
        assert main(["train", "ddpg", f"unity:{path}"]) == 2
        return capsys.readouterr().err

    assert "There is no Unity build" in complaint(path.parent / "nowhere" / "Reacher")
    assert "Did you mean 'Reacher.x86_64'?" in complaint(path.with_suffix(""))
    assert "is a folder" in complaint(path.parent)
    path.write_bytes(b"MZ, as a build for Windows begins")
    assert "a build for this system" in complaint(path)
    path.chmod(0o644)
    assert "is not executable" in complaint(path)


def test_a_macos_application_is_opened(builds):
    (builds.folder / "Reacher.app/Contents/MacOS").mkdir(parents=True)
    program = builds(name="Reacher.app/Contents/MacOS/Reacher")
    assert find_program(builds.folder / "Reacher.app") == program


def test_a_missing_extra_is_named(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("matinee.envs.unity")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "grpc", None)
    with pytest.raises(mt.UsageError, match="unity extra"):
        mt.train("ppo", "unity:Clocks.x86_64")


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ("--version API-5", {}, "speaks the protocol 'API-5'. Matinee needs .* API-4"),
        (f"--version API-11 --service {messages.SERVICE}Proto", {}, "speaks the protocol 'API-11'"),
        ("", {"lenght": 2}, "no reset parameter 'lenght'. It has bonus, length. Did you mean 'length'?"),
        ("", {"length": "long"}, "length must be a number"),
        ("", {"timeout": 0}, "timeout must be a number that is above 0"),
        ("", {"graphics": "no"}, "graphics must be True or False"),
    ],
)
def test_a_wrong_version_or_argument_is_refused(builds, options, arguments, message):
    with pytest.raises(mt.UsageError, match=message):
        UnityVectorEnv(builds(f"{CLOCKS} {options}"), **arguments)


def test_a_build_that_crashes_as_it_starts_is_quoted(builds):
    with pytest.raises(
        mt.EnvError, match=r"\(exit status 1\) as it started.\nIt last wrote:\n  No data folder$"
    ):
        UnityVectorEnv(builds.script("echo No data folder >&2; exit 1"))


def test_a_build_that_never_connects_is_killed(builds):
    path = builds(f"{CLOCKS} --fault hang")
    with pytest.raises(mt.EnvError, match=r"did not answer within 0.5 s as it started.*ML-Agents 0.4"):
        UnityVectorEnv(path, timeout=0.5)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("segfault", r"crashed \(Segmentation fault\).\nIt last wrote:\n.*is failing.\n  NullReference"),
        ("hang", "Clocks.x86_64 did not answer within 0.2 s"),
        ("quit", "Clocks.x86_64 quit"),
        ("garble", "a message that cannot be read"),
        ("lose-agent", "began with 3 agents, and now reports another set of 2"),
    ],
)
def test_a_build_that_fails_in_a_step_is_ended_at_once(builds, fault, message):
    # Without `exec`, the stand-in is the child of a launcher script.
    env = started(builds(f"{CLOCKS} --fault {fault} --at 2", launcher="" if fault == "hang" else "exec"))
    env.step(STILL)
    if fault == "hang":
        env._build._timeout = 0.2  # a busy machine may need longer to start it
    with pytest.raises(mt.EnvError, match=message):
        env.step(STILL)
    builds.wait_until_gone()
    with pytest.raises(gym.error.ResetNeeded):
        env.step(STILL)
    if fault == "quit":  # a reset launches it again
        env.reset()
        assert env.step(STILL)[1].all()
    env.close()


def python(builds, path, code):
    """Another Python, in a process group of its own as under a shell, with the build started as `env`."""
    start = "import os, signal, sys; from matinee.envs.unity.vector_env import UnityVectorEnv\n"
    start += "env = UnityVectorEnv(sys.argv[1]); env.reset(); actions = env.action_space.sample()\n"
    environment = os.environ | {"TMPDIR": str(builds.folder)}
    return subprocess.Popen([sys.executable, "-c", start + code, path], process_group=0, env=environment)


def test_ctrl_c_misses_the_build_and_python_exits_without_closing_it(builds):
    code = "signal.signal(signal.SIGINT, lambda *_: None); os.killpg(0, signal.SIGINT); env.step(actions)"
    assert python(builds, builds(), code).wait(60) == 0
    assert not list(builds.folder.glob("matinee-unity-*"))


def test_a_hung_build_does_not_outlive_a_killed_python(builds):
    with python(builds, builds(f"{CLOCKS} --fault hang --at 1"), "env.step(actions)") as process:
        try:
            wait_until(lambda: builds.events("hung"))
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL
    builds.wait_until_gone()
