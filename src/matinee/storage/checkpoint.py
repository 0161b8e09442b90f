"""The checkpoint file: all of a run at one moment, its logs included."""

import contextlib
import dataclasses
import warnings
from pathlib import Path
from typing import Self

import numpy as np

from matinee.aliases import Json
from matinee.config.base import Config
from matinee.config.env_record import last_name
from matinee.config.settings import may_change, settings_of
from matinee.errors import UsageError
from matinee.spaces import Spaces
from matinee.storage import migrations
from matinee.storage.arrays import Arrays, trimmed
from matinee.storage.description import Description
from matinee.storage.files import load_tensors, read_header, reading, save_tensors
from matinee.storage.policy_file import CUSTOM

GROUPS = ("state", "running", "best")


@dataclasses.dataclass(frozen=True, eq=False)
class Checkpoint:
    description: Description
    spaces: Json
    steps: int
    seconds: float
    reached: float | None  # the `stop_at` that ended the run
    logs: dict[str, dict[str, np.ndarray]]
    state: Arrays  # the trainer's
    running: Arrays  # the returns and lengths of the episodes under way
    best: Arrays  # the best policy's weights, if there is one
    best_since: int  # the step after which evaluations were made on the present environment

    def save(self, path: Path) -> None:
        tensors = {f"state.{name}": trimmed(array) for name, array in self.state.items()}
        logs = {f"logs.{table}": log for table, log in self.logs.items()}
        for group, arrays in {"running": self.running, "best": self.best, **logs}.items():
            tensors |= {f"{group}.{name}": array for name, array in arrays.items()}
        data = {name: getattr(self, name) for name in ("spaces", "steps", "seconds", "reached", "best_since")}
        data |= {"run": self.description.data(), "logs": {table: [*log] for table, log in self.logs.items()}}
        save_tensors(path, "checkpoint", data, tensors)

    @classmethod
    def load(cls, path: Path) -> Self:
        version, data, tensors = load_tensors(path, "checkpoint")
        with reading(path, "checkpoint"):
            if version == 1:
                data["spaces"] = migrations.spaces_from_1(data["spaces"])
                for prefix in ("state.training.normalizers.", "best.normalizers."):
                    tensors = migrations.normalizers_from_1(tensors, prefix)
            logs = {
                table: {name: tensors.pop(f"logs.{table}.{name}") for name in names}
                for table, names in data["logs"].items()
            }
            groups: dict[str, Arrays] = {group: {} for group in GROUPS}
            for name, tensor in tensors.items():
                group, _, rest = name.partition(".")
                groups[group][rest] = tensor
            description, steps = Description.from_data(data["run"]), int(data["steps"])
            if version == 1:
                groups["state"] = migrations.state_from_1(groups["state"], description.settings, steps)
            seconds, since = float(data["seconds"]), int(data.get("best_since", 0))
            return cls(
                description, data["spaces"], steps, seconds, data["reached"], logs, **groups, best_since=since
            )

    @staticmethod
    def steps_in(path: Path) -> int:
        """Without reading more than the header. No checkpoint means no steps."""
        if not path.exists():
            return 0
        with reading(path, "checkpoint"):
            return int(read_header(path, "checkpoint")[1]["steps"])

    @staticmethod
    def budget_in(path: Path) -> int | None:
        """The same for its run's budget, if it can be read."""
        with contextlib.suppress(UsageError), reading(path, "checkpoint"):
            return int(read_header(path, "checkpoint")[1]["run"]["settings"]["steps"])
        return None

    @staticmethod
    def spaces_in(path: Path) -> Spaces | None:
        """The same for its spaces."""
        if not path.exists():
            return None
        with reading(path, "checkpoint"):
            version, data = read_header(path, "checkpoint")
            spaces = migrations.spaces_from_1(data["spaces"]) if version == 1 else data["spaces"]
            return Spaces.from_data(spaces)

    def judged_alike(self, now: Description) -> bool:
        """Whether evaluations from here on can be compared with those so far."""
        then = self.description
        if then.options.get("eval_episodes") != now.options["eval_episodes"]:
            return False
        if then.env.eval_name or now.env.eval_name:
            was, known = then.env, then.env.eval_content
            return known == now.env.eval_content if known else was.eval_name == now.env.eval_name
        return then.env.is_the_same(now.env)

    def check_fit(self, folder: Path, config: Config, now: Description, spaces: Json) -> None:
        """Refuse to go on as another run. The budget may grow, and floats may change with a warning."""
        then = self.description
        fixed = {
            "algorithm": (then.algorithm, now.algorithm),
            "seed": (then.seed, now.seed),
            "backend": (then.env.backend, now.env.backend),
            "log_info": (then.options.get("log_info"), now.options["log_info"]),
            "the action space": (self.spaces["action"], spaces["action"]),
            "the observation space": (self.spaces["observation"], spaces["observation"]),
        }
        changed: dict[str, tuple[object, object]] = {}
        for name in settings_of(type(config)):
            pair = then.settings.get(name), now.settings.get(name)
            if pair[0] != pair[1] and name != "steps" and not all(str(x).startswith(CUSTOM) for x in pair):
                (changed if may_change(type(config), name) else fixed)[name] = pair
        if now.settings.get("schedule_steps") == now.settings["steps"] > then.settings["steps"]:
            changed.pop("schedule_steps", None)  # it only follows the budget
        if not then.env.is_the_same(now.env):
            envs = then.env, now.env
            old_env, new_env = (f"{last_name(env.name)} {dict(env.kwargs) or ''}".strip() for env in envs)
            if new_env == old_env:
                new_env = "one of other code or data"
            changed["The environment"] = old_env, new_env
        for name, (old, new) in fixed.items():
            if old != new:
                raise UsageError(
                    f"The run in {folder} cannot go on: {name} was {old!r:.300}, and is now {new!r:.300}."
                )
        if config.steps < min(self.steps, then.settings["steps"]):
            raise UsageError(f"steps is the total, and the run in {folder} has made {self.steps:,} already.")
        for name, (old, new) in changed.items():
            message = f"{name} was {old} until step {self.steps:,}, and is {new} from there on."
            warnings.warn(message, stacklevel=1)
