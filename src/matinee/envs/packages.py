"""The well-known packages whose ids appear only once they are imported."""

import importlib
import importlib.util
import re
import warnings

from matinee.errors import UsageError

ATARI_IDS = r"ALE/|\w+(NoFrameskip|Deterministic)-v"
# The form of their ids, the module that registers them, and what to install.
PACKAGES = (
    (ATARI_IDS, "ale_py", "ale-py"),
    (r"Fetch|Hand(Reach|Manipulate)|AdroitHand", "gymnasium_robotics", "gymnasium-robotics"),
    (r"(Point|Ant)Maze|FrankaKitchen", "gymnasium_robotics", "gymnasium-robotics"),
    (r"(MiniGrid|BabyAI)-", "minigrid", "minigrid"),
    (r"MiniWorld-", "miniworld", "miniworld"),
    (r"(highway|merge|roundabout|parking|intersection|racetrack)\b", "highway_env", "highway-env"),
    (r"dm_control/", "shimmy", "shimmy[dm-control]"),
    (r"Panda[A-Z]", "panda_gym", "panda-gym"),
    (r"Meta-World/", "metaworld", "metaworld"),
    (r"FlappyBird", "flappy_bird_gymnasium", "flappy-bird-gymnasium"),
    (r"(stocks|forex)-v", "gym_anytrading", "gym-anytrading"),
    (r"Vizdoom", "vizdoom.gymnasium_wrapper", "vizdoom"),
)  # fmt: skip


def register_family(env_id: str) -> None:
    """Import the package that an unknown id belongs to, or say which to install."""
    for pattern, module, package in PACKAGES:
        if not re.match(pattern, env_id):
            continue
        if importlib.util.find_spec(module.partition(".")[0]) is None:
            install = f'pip install "{package}"'
            raise UsageError(f"{env_id} comes from a package that is not installed. Run: {install}")
        try:
            with warnings.catch_warnings(action="ignore"):
                importlib.import_module(module)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise UsageError(f"{env_id} needs {package}, which fails to load. {cause}") from error
