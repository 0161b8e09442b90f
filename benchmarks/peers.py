"""Installing the other libraries, apart from the project, and running one side in a process of its own."""

import contextlib
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
NAMES = {"matinee": "Matinee", "sb3": "SB3", "sbx": "SBX", "rejax": "Rejax", "rltools": "RLtools"}
# Each list is one call of pip. Of RL Zoo, only the files of settings are used.
INSTALLS = {
    "sb3": [
        ["torch==2.13.0", "sb3-contrib==2.9.*", "sbx-rl==0.28.*"],
        ["gymnasium[mujoco,box2d]", "pyyaml", "ale-py", "opencv-python-headless"],
        ["--no-deps", "rl_zoo3==2.9.*"],
    ],
    "rejax": [["rejax==0.1.3", "gymnax<1"]],
    "rltools": [["rltools==2.2.1", "gymnasium"]],  # it needs a C++ compiler, and Debian's libopenblas-dev
}
READ_ZOO = """
import importlib.metadata, json, sys, yaml
path = importlib.metadata.distribution("rl_zoo3").locate_file(f"rl_zoo3/hyperparams/{sys.argv[1]}.yml")
print(json.dumps(yaml.safe_load(path.read_text())))
"""


def variables(cache):
    """For a process that keeps compiled code in `cache`, if that names a folder, and bytecode as usual."""
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    for_jax = {"JAX_COMPILATION_CACHE_DIR": cache, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    return inherited | for_jax | {"MATINEE_CACHE": cache or "off"}


def output(command, cache=""):
    """What a command prints."""
    with tempfile.TemporaryDirectory() as folder:
        result = subprocess.run(command, capture_output=True, text=True, env=variables(cache), cwd=folder)
    if result.returncode:
        sys.exit(result.stderr)
    return result.stdout


@functools.cache
def python(name):
    folder = HERE / ".peers" / name
    program, stamp = folder / "bin" / "python", folder / "installed.txt"
    if not stamp.exists() or stamp.read_text() != str(INSTALLS[name]):
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        for packages in INSTALLS[name]:
            subprocess.run([program, "-m", "pip", "install", "--quiet", *packages], check=True)
        stamp.write_text(str(INSTALLS[name]))
    return program


@functools.cache
def zoo_settings(algorithm, env):
    """RL Zoo's entry for an environment of any version, or else its default one."""
    entries = json.loads(output([python("sb3"), "-c", READ_ZOO, algorithm]))
    by_name = {key.split("-")[0]: entry for key, entry in entries.items()}
    return by_name.get(env.split("-")[0], by_name["default"])


def side_command(library, job):
    side = "sb3" if library == "sbx" else library
    program = sys.executable if side == "matinee" else python(side)
    return [
        program,
        HERE / f"side_{side}.py",
        json.dumps(job | {"library": library, "launched": time.time()}),
    ]


def launch(library, cache, **job):
    """The result of a side that prints one and ends."""
    return json.loads(output(side_command(library, job), cache).splitlines()[-1])


@contextlib.contextmanager
def waiting_side(library, cache, **job):
    """Gives a side's first result, and a function that has it take a turn. Between turns it is idle."""
    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(
            side_command(library, job),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            env=variables(cache),
            cwd=folder,
        ) as process,
    ):

        def result():
            for line in process.stdout:
                if line.startswith("{"):  # libraries print things of their own
                    return json.loads(line)
            errors.seek(0)
            sys.exit(f"{NAMES[library]} ended early.\n{errors.read()}")

        def turn():
            print(file=process.stdin, flush=True)
            return result()

        yield result(), turn
