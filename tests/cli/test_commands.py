"""The command line."""

import dataclasses
import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from probes import Counter, same_weights

import matinee as mt
from matinee.cli.flags import Parser
from matinee.cli.main import COMMANDS, main
from matinee.cli.request import Request
from matinee.config.settings import Settings, setting

PROBES = Path(__file__).parents[1] / "probes.py"

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def parsed(declare, text):
    parser = Parser("matinee", None, text.split())
    declare(parser)
    return parser.read()


def command(capsys, text):
    status = main(text.split())
    return status, *capsys.readouterr()


@pytest.mark.slow
def test_train_then_eval(capsys):
    flags = (
        '--steps 2k --lam 0.9 --hidden 8x4 --no-normalize-rewards --num_envs=4 --env-kwargs {"g":0} --json'
    )
    status, out, err = command(capsys, f"train a2c Pendulum-v1 {flags}")
    result = json.loads(out)
    assert (status, set(result), result["out"]) == (0, {"out", "steps", "seconds"}, "runs/a2c-Pendulum-v1-1")
    assert "steps" in err
    assert "entropy" in err
    assert "\x1b" not in err
    settings = tomllib.loads(Path(result["out"], "config.toml").read_text())["settings"]
    expected = {"steps": 2000, "lam": 0.9, "hidden": [8, 4], "normalize_rewards": False, "num_envs": 4}
    assert settings.items() >= expected.items()
    assert "Pendulum-v1-2" in command(capsys, f"train a2c Pendulum-v1 {flags.replace('8x4', '8 4')}")[1]

    evaluated = json.loads(command(capsys, f"eval {result['out']} --episodes 3 --json")[1])
    in_python = mt.evaluate(mt.load(result["out"]), "Pendulum-v1", 3, env_kwargs={"g": 0})
    assert (evaluated["mean"], evaluated["returns"]) == (in_python.mean, in_python.returns.tolist())


@pytest.mark.parametrize(
    "text",
    [
        "a2c --hidden 8 4 CartPole-v1",
        "--hidden 8x4 a2c CartPole-v1",
        "a2c --hidden [8, 4] CartPole-v1 --seed 3",
    ],
)
def test_widths_never_swallow_the_environment(text):
    request = Request.of(parsed(COMMANDS["train"].declare, text))
    assert (request.algorithms, request.env, request.settings) == (["a2c"], "CartPole-v1", {"hidden": (8, 4)})


def test_other_spellings_of_flags_and_values():
    text = "--stop-at -2e3 a2c --rollout_steps 16 CartPole-v1 --no_shared --log-info a,b --log_info=c"
    expected = {"stop_at": -2000, "rollout_steps": 16, "shared": False, "log_info": ("a", "b", "c")}
    assert parsed(COMMANDS["train"].declare, text).settings == expected


@dataclasses.dataclass(frozen=True, kw_only=True)
class OptionalTuples(Settings):
    widths: tuple[int, ...] | None = setting(None, "Widths.")
    names: tuple[str, ...] | None = setting(None, "Names.")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", {}),
        ("--widths 8 4 --names a,b --names c", {"widths": (8, 4), "names": ("a", "b", "c")}),
        ("--widths none --names a --names none", {"widths": None, "names": None}),
        ("--names none --names a", {"names": ("a",)}),
    ],
)
def test_a_flag_follows_its_settings_kind_and_not_its_default(text, expected):
    assert parsed(lambda parser: parser.add_config("settings", OptionalTuples()), text).settings == expected


@pytest.mark.slow
def test_eval_never_runs_code_that_a_folder_names(capsys):
    assert main(["train", "a2c", f"{PROBES}:Counter", "--steps", "1", "--out", "a"]) == 0
    config = Path("a/config.toml")
    config.write_text(config.read_text().replace("registered = false", "registered = true"))
    status, _, err = command(capsys, "eval a")
    assert status == 2
    assert "matinee eval a --env" in err
    assert main(["eval", "a", "--env", f"{PROBES}:Counter"]) == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "Choose one of"),
        ("trian", "Did you mean 'train'"),
        ("train", "required"),
        ("train pppo CartPole-v1", "Did you mean 'ppo'"),
        ("train ppo CartPol-v1", "Did you mean 'CartPole-v1'"),
        ("train ppo CartPole-v1 --gae-lambda 0.9", "calls it --lam"),
        ("train ppo CartPole-v1 --total_timesteps=5", "calls it --steps"),
        ("train ppo CartPole-v1 --gama 0.9", "Did you mean --gamma"),
        ("train ppo CartPole-v1 --gamma 99", "gamma must be"),
        ("train ppo CartPole-v1 --steps many", "steps must be"),
        ("train ppo CartPole-v1 --hidden 64,wide", "each width"),
        ("train ppo CartPole-v1 --batch-size 1M", "batch_size is"),
        ("train ppo CartPole-v1 --env-kwargs g=1", "JSON object"),
        ("train ppo CartPole-v1 --seed -1", "seed must be"),
        ("train --out ppo a2c CartPole-v1", "Put a2c first"),
        ("train ppo CartPole-v1 --config", "expected one argument"),
        ("sweep ppo CartPole-v1 --seeds 1,x", "each seed must be"),
        ("sweep ppo CartPole-v1 --lam 1 --grid lam=0,1", "both as a flag and in the grid"),
        ("reproduce reacher --attempts --algorithms", "nothing to run"),
        ("train ddpg CartPole-v1", "PPO, A2C, TRPO and TNPG"),
        ("eval nowhere", "no policy at"),
        ("reproduce lamda", "Did you mean 'lambda'"),
        ("reproduce lambda --grid ent_coef=0,1", "calls it 'entropy_coef'"),
        ("reproduce reacher --attempts 5", "invalid choice"),
    ],
)
def test_a_mistake_is_one_line_and_status_2_and_leaves_nothing(text, cause, capsys, tmp_path):
    status, out, err = command(capsys, text)
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert cause in err
    assert not list(tmp_path.iterdir())


def test_a_failed_run_is_status_1_and_points_at_the_line(capsys):
    Path("bad.py").write_text(
        "import probes\nclass Bad(probes.Counter):\n  def step(self, a):\n    print(1); 1 / 0"
    )
    status, out, err = command(capsys, "train a2c bad.py:Bad --json --out a")
    assert (status, out) == (1, "")
    assert "ZeroDivisionError" in err
    assert 'bad.py", line 4' in err
    assert not Path("a").exists(), "the name must be free for another try"


@pytest.mark.learning
@pytest.mark.parametrize("backend", ["compiled", "gymnasium"])
def test_one_seed_gives_one_run_in_any_process(backend):
    words = f"train a2c CartPole-v1 --steps 3000 --seed 5 --out a --backend {backend}".split()
    subprocess.run([sys.executable, "-m", "matinee", *words], check=True, capture_output=True)
    assert same_weights(
        mt.load("a"), mt.train("a2c", "CartPole-v1", steps=3000, seed=5, backend=backend).policy
    )


def test_reproduce_lambda_takes_variations(capsys):
    status, out, _ = command(
        capsys, "reproduce lambda --steps 5k --seeds 2 --grid entropy_coef=0,0.05 --out plots"
    )
    assert (status, len(out.splitlines())) == (0, 1)
    assert "entropy_coef=0.05" in out
    assert Path("plots/a2c_lambda.png").exists()
    assert len([*Path("plots/runs/reproduce-lambda").glob("*/seed-*/policy.safetensors")]) == 4


@pytest.mark.learning
def test_reproduce_reacher_says_what_was_not_solved(capsys):
    status, out, _ = command(
        capsys, "reproduce reacher --attempts 2 --algorithms a2c --episodes 2 --hidden 8x8"
    )
    assert status == 0
    assert [line.split(",")[0] for line in out.splitlines()[:4:2]] == ["attempt 2", "A2C preset"]
    assert out.count("not solved in 2 episodes") == 2
    assert Path("reacher.png").exists()
    for folder in out.splitlines()[1:4:2]:
        left = {file.name for file in Path(folder.strip()).iterdir()}
        assert {"policy.safetensors", "curve.png", "outcome.json"} <= left


def test_eval_uses_the_arguments_that_the_run_had(capsys):
    mt.train(mt.A2C(), Counter, env_kwargs={"length": 5, "truncates": object()}, steps=1, out="a")
    assert main(["eval", "a", "--env", f"{PROBES}:Counter"]) == 2
    assert "truncates" in capsys.readouterr().err
    assert (
        main(["eval", "a", "--env", f"{PROBES}:Counter", "--env-kwargs", '{"truncates": null}', "--json"])
        == 0
    )
    assert json.loads(capsys.readouterr().out)["mean"] == 5
    with pytest.raises(mt.UsageError, match="already holds a run"):
        mt.sweep(mt.A2C(), Counter, out="a")
