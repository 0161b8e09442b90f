"""The checkpoint file: all of a run at one moment, its logs included."""

import dataclasses
import json
import warnings
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors

from matinee.config.env_record import last_name
from matinee.config.settings import settings_of
from matinee.errors import UsageError
from matinee.runs import migrations
from matinee.runs.description import Description
from matinee.runs.files import load_tensors, reading, save_tensors
from matinee.runs.policy_file import CUSTOM
from matinee.runs.run import Job
from matinee.spaces import Spaces
from matinee.training.trees import Arrays, trimmed
from matinee.version import refuse_newer

GROUPS = ("state", "running", "best")


@dataclasses.dataclass(frozen=True, eq=False)
class Checkpoint:
    description: Description
    spaces: Any  # as JSON data
    steps: int
    seconds: float
    reached: float | None  # the `stop_at` that ended the run
    logs: dict[str, dict[str, np.ndarray]]
    state: Arrays  # the collector's
    running: Arrays  # the returns and lengths of the episodes under way
    best: Arrays  # the best policy's weights, if there is one

    def save(self, path: Path) -> None:
        tensors = {f"state.{name}": trimmed(array) for name, array in self.state.items()}
        groups = {"running": self.running, "best": self.best} | {
            f"logs.{t}": log for t, log in self.logs.items()
        }
        tensors |= {
            f"{group}.{name}": array for group, arrays in groups.items() for name, array in arrays.items()
        }
        description = {name: getattr(self, name) for name in ("spaces", "steps", "seconds", "reached")}
        description |= {
            "run": self.description.data(),
            "logs": {name: [*log] for name, log in self.logs.items()},
        }
        save_tensors(path, "checkpoint", description, tensors)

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
            numbers = int(data["steps"]), float(data["seconds"]), data["reached"]
            description = Description.from_data(data["run"])
            if version == 1:
                groups["state"].update(
                    migrations.watch_after_1(groups["state"], description.settings, numbers[0])
                )
            return cls(description, data["spaces"], *numbers, logs, *groups.values())

    @staticmethod
    def steps_in(path: Path) -> int:
        """Without reading more than the header. No checkpoint means no steps."""
        if not path.exists():
            return 0
        with reading(path, "checkpoint"), safetensors.safe_open(path, "numpy") as file:
            return int(json.loads(file.metadata()["description"])["steps"])

    @staticmethod
    def spaces_in(path: Path) -> Spaces | None:
        """The same for its spaces."""
        if not path.exists():
            return None
        with reading(path, "checkpoint"), safetensors.safe_open(path, "numpy") as file:
            header = file.metadata()
            refuse_newer(path, header["format_version"])
            data = json.loads(header["description"])["spaces"]
            return Spaces.from_data(
                migrations.spaces_from_1(data) if header["format_version"] == "1" else data
            )

    def check_fit(self, job: Job, now: Description, spaces: Any) -> None:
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
        changed: dict[str, tuple[Any, Any]] = {}
        for name, setting in settings_of(type(job.config)).items():
            pair = then.settings.get(name), now.settings.get(name)
            if pair[0] != pair[1] and name != "steps" and not all(str(x).startswith(CUSTOM) for x in pair):
                (changed if setting.kind is float or name == "schedule_steps" else fixed)[name] = pair
        envs = [f"{last_name(side.env.name)} {dict(side.env.kwargs) or ''}".strip() for side in (then, now)]
        if (last_name(then.env.name), then.env.kwargs) != (last_name(now.env.name), now.env.kwargs):
            changed["The environment"] = envs[0], envs[1]
        for name, (old, new) in fixed.items():
            if old != new:
                raise UsageError(
                    f"The run in {job.out} cannot go on: {name} was {old!r:.300}, and is now {new!r:.300}."
                )
        if job.config.steps < min(self.steps, then.settings["steps"]):
            raise UsageError(f"steps is the total, and the run in {job.out} has made {self.steps:,} already.")
        for name, (old, new) in changed.items():
            warnings.warn(
                f"{name} was {old} until step {self.steps:,}, and is {new} from there on.", stacklevel=1
            )
