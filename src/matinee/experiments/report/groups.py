"""Sorting runs into settings, each labelled by only what sets it apart."""

import dataclasses
import json
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

from matinee.aliases import Json
from matinee.storage.logs import RunLog

PREFERRED = ("finished", "stopped", "failed", "unfinished")  # among copies of one run


@dataclasses.dataclass(frozen=True, eq=False)
class Group:
    """The runs of one setting in one environment."""

    env: str  # with the arguments that set it apart from its namesakes
    label: str  # unique within the environment
    logs: list[RunLog]  # one for each seed, in order
    repeats: list[RunLog]  # further runs with one of those seeds, which are no new evidence

    @property
    def scored(self) -> list[RunLog]:
        """The runs that have a final return."""
        return [log for log in self.logs if log.status in ("finished", "stopped") and len(log.episodes)]

    def with_status(self, status: str) -> list[RunLog]:
        return [log for log in self.logs if log.status == status]


def group_logs(logs: Iterable[RunLog]) -> list[Group]:
    """The settings of each environment, in the order that they first appear."""
    groups = []
    for namesakes in split(_environments(list(logs)), lambda runs: runs[0].env):
        suffixes = _differences([runs[0].env_kwargs for runs in namesakes])
        for runs, suffix in zip(namesakes, suffixes, strict=True):
            mark = f"#{(runs[0].env_content or 'unknown')[:7]}" if suffixes.count(suffix) > 1 else ""
            env = printable(" ".join(filter(None, [runs[0].env, suffix, mark])))
            groups += [_group(env, label, setting) for label, setting in _labelled(runs)]
    return groups


def _environments(logs: Sequence[RunLog]) -> list[list[RunLog]]:
    """The runs by their environment's content.

    A run of format 1 has only a name and arguments, and joins the one content that goes by those.
    """

    def name(log: RunLog) -> tuple[str, str]:
        return log.env, _key(log.env_kwargs)

    contents = {name(runs[0]): {log.env_content for log in runs} - {None} for runs in split(logs, name)}

    def identity(log: RunLog) -> Hashable:
        known = contents[name(log)]
        return log.env_content or (next(iter(known)) if len(known) == 1 else name(log))

    return split(logs, identity)


def split[T](items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """The items that share each key."""
    parts: dict[Hashable, list[T]] = {}
    for item in items:
        parts.setdefault(key(item), []).append(item)
    return list(parts.values())


def spell(value: object, digits: int | None = None) -> str:
    """A value as it would be typed on the command line."""
    if isinstance(value, float):
        return str(float(f"{value:.{digits}g}") if digits else value).removesuffix(".0")
    if isinstance(value, list | tuple) and value and all(type(item) is int for item in value):
        return "x".join(map(str, value))
    return str(getattr(value, "__name__", value))


def printable(text: str) -> str:
    """Text on one line, with nothing that a terminal would take as a command."""
    return "".join(character if character.isprintable() else " " for character in text)


def _labelled(logs: Sequence[RunLog]) -> list[tuple[str, list[RunLog]]]:
    # Settings are told apart within each algorithm: between algorithms, the name says enough.
    algorithms = split(logs, lambda log: log.algorithm)
    labelled = []
    for runs in algorithms:
        settings = split(runs, lambda log: _key(_chosen(log)))
        differences = _differences(_without_derived_sizes([_chosen(setting[0]) for setting in settings]))
        name = runs[0].algorithm.upper() if len(algorithms) > 1 or len(settings) == 1 else ""
        labels = [printable(f"{name} {text}".strip()) for text in differences]
        labelled += list(zip(labels, settings, strict=True))
    return labelled


def _group(env: str, label: str, logs: Sequence[RunLog]) -> Group:
    ordered = sorted(logs, key=lambda log: (log.seed, PREFERRED.index(log.status)))
    seeds = split(ordered, lambda log: log.seed)
    return Group(env, label, [copies[0] for copies in seeds], [log for copies in seeds for log in copies[1:]])


def _chosen(log: RunLog) -> Json:
    """The settings, less those that only say "as usual"."""
    settings = {name: value for name, value in log.settings.items() if value is not None}
    if settings.get("schedule_steps") == settings["steps"]:
        del settings["schedule_steps"]
    return settings


def _without_derived_sizes(settings: list[Json]) -> list[Json]:
    """Leave out the sizes that differ only because others do."""
    rollouts = [each.get("num_envs", 1) * each.get("rollout_steps", 1) for each in settings]
    derived = set()
    if len(set(rollouts)) == 1:
        derived.add("rollout_steps")
    if [each.get("batch_size") for each in settings] == rollouts:
        derived.add("batch_size")
    return [{name: value for name, value in each.items() if name not in derived} for each in settings]


def _differences(rows: Sequence[Mapping[str, object]]) -> list[str]:
    """For each row, `name=value` of every field on which the rows disagree."""
    columns = []
    for name in dict.fromkeys(name for row in rows for name in row):
        values = [row.get(name) for row in rows]
        distinct = len(set(map(_key, values)))
        if distinct > 1:
            # The shortest spelling that keeps different values different.
            spellings = [[spell(value, digits) for value in values] for digits in (4, None)]
            texts = next((each for each in spellings if len(set(each)) == distinct), map(repr, values))
            columns.append([f"{name}={text}" for text in texts])
    return [" ".join(column[index] for column in columns) for index in range(len(rows))]


def _key(value: object) -> str:
    """Equal for values that differ only as a run's do from its folder's: in order, or tuples for lists."""
    return json.dumps(value, sort_keys=True, default=repr, skipkeys=True)
