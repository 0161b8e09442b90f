"""The parser that every command uses, with flags generated from the fields of a config."""

import argparse
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from matinee.config.other_names import field_hint
from matinee.config.settings import COUNT, SEED, Setting, Settings, setting_named, settings_of
from matinee.errors import UsageError

WIDTHS = "WxW"  # the metavar of a flag that takes layer widths
NEGATIVE_NUMBER = re.compile(r"-[\d.]")
ANOTHER_WIDTH = re.compile(r"\d[\dxk,)\]]*")  # the last word of `64 64` or of `[64, 64]`


class Parser(argparse.ArgumentParser):
    """Reads the words of one command. Every mistake in them is a `UsageError` of one line."""

    def __init__(self, prog: str, description: str | None, words: Sequence[str] = ()) -> None:
        super().__init__(prog, description=description, allow_abbrev=False)
        self.words = words
        self.own: list[argparse.Action] = []  # the command's own arguments
        self.generated: dict[str, argparse.Action] = {}  # the flags of config fields, by field
        self.ranges: dict[str, Setting] = {}  # what each of the command's own numbers may be

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def read(self) -> argparse.Namespace:
        """The arguments. Their `settings` holds the config fields that were given as flags."""
        arguments = self.parse_intermixed_args(self._standard_words())
        given = vars(arguments)
        for name, allowed in self.ranges.items():
            if given[name] is not None:
                given[name] = allowed.check(name, given[name])
        arguments.settings = {name: given[name] for name in self.generated if name in given}
        return arguments

    def _standard_words(self) -> list[str]:
        """The words as argparse needs them: `--rollout-steps`, `--stop-at=-2e3` and `--hidden 64x64`."""
        actions = [*self.own, *self.generated.values()]
        flags = ["--help", *(flag for action in actions for flag in action.option_strings)]
        width_flags = [_flag(action.dest) for action in actions if action.metavar == WIDTHS]
        words: list[str] = []
        for word in self.words:
            if word.startswith("--") and word != "--":
                flag, equals, value = word.partition("=")
                if _flag(_name(flag)) not in flags:
                    hint = field_hint(_name(flag), map(_name, flags), _flag)
                    raise UsageError(f"{self.prog} has no option {flag}.{hint}")
                words.append(_flag(_name(flag)) + equals + value)
            elif words and words[-1] in flags and NEGATIVE_NUMBER.match(word):
                words[-1] += f"={word}"  # argparse would take -2e3 for a flag
            elif len(words) > 1 and words[-2] in width_flags and ANOTHER_WIDTH.fullmatch(word):
                words[-1] += f"x{word}"  # with nargs="+", argparse would take ENV for a width
            else:
                words.append(word)
        return words

    def add(self, name: str, help: str, metavar: str | None = None, **options: Any) -> None:
        """Declare an argument. The options are those of `add_argument`."""
        if metavar is not None:
            options["metavar"] = metavar
        self.own.append(self.add_argument(name, help=help, **options))

    def add_number(self, flag: str, help: str, allowed: Setting = COUNT, **options: Any) -> None:
        self.add(flag, help, type=allowed.parse, **options)
        self.ranges[_name(flag)] = allowed

    def add_seed(self, default: int | None = None) -> None:
        """Without a default, a config file's seed can take its place."""
        self.add_number("--seed", f"{SEED.help} Default: 0.", SEED, default=default)

    def add_json(self) -> None:
        self.add("--json", "Print the result as one JSON object.", action="store_true")

    def add_env(self) -> None:
        self.add("--env", "The environment. Default: the run's, if that is a registered id.")

    def add_network(self) -> None:
        self.add("--network", "The run's torso, if it was your own.", "FILE.py:NAME")

    def add_env_kwargs(self) -> None:
        """With the wrappers, which go wherever the arguments do."""
        about = """The environment's arguments, as in '{"g": 9.81}'."""
        self.add("--env-kwargs", about, "JSON", type=_json_object)
        about = (
            "A wrapper for each copy of the environment, as module:Name or file.py:Name. It may be repeated."
        )
        self.add("--wrapper", about, "NAME", action="append")

    def add_backend(self, default: str | None) -> None:
        about = "compiled, gymnasium, envpool, atari, or auto for the compiled twin if there is one."
        self.add("--backend", f"{about} Default: {default or 'auto'}.", default=default)

    def add_config(self, title: str, defaults: Settings) -> None:
        """A flag for each field of a config, with its default in the help."""
        self.add_settings(title, settings_of(type(defaults)), defaults)

    def add_settings(
        self, title: str, settings: Mapping[str, Setting], defaults: Settings | None = None
    ) -> None:
        """A flag for each of these settings that has none yet."""
        group = self.add_argument_group(title)
        for name, setting in settings.items():
            if name in self.generated:
                continue
            about = setting.help
            if defaults is not None:
                about += f" [{_as_typed(setting, getattr(defaults, name))}]"
            self.generated[name] = group.add_argument(
                _flag(name), default=argparse.SUPPRESS, help=about.replace("%", "%%"), **_options(setting)
            )


class _AddNames(argparse.Action):
    """Makes `--flag A,B --flag C` one tuple. The value `none` drops the names before it."""

    def __call__(
        self, parser: object, namespace: argparse.Namespace, names: object, flag: str | None = None
    ) -> None:
        earlier = getattr(namespace, self.dest, None) or ()
        setattr(namespace, self.dest, earlier + names if isinstance(names, tuple) else None)


def _options(setting: Setting) -> dict[str, Any]:
    """How `add_argument` declares a setting of this kind."""
    if setting.kind is bool:
        return {"action": argparse.BooleanOptionalAction}
    if setting.kind == tuple[str, ...]:
        return {"type": setting.parse, "metavar": "A,B", "action": _AddNames}
    metavars: dict[object, str] = {int: "N", float: "N", tuple[int, ...]: WIDTHS}
    return {"type": setting.parse, "metavar": "|".join(setting.choices) or metavars.get(setting.kind, "NAME")}


def _as_typed(setting: Setting, value: object) -> str:
    if not isinstance(value, tuple):
        return str(value)
    separator = "x" if setting.kind == tuple[int, ...] else ","
    return separator.join(map(str, value)) or "None"


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _name(flag: str) -> str:
    return flag.removeprefix("--").replace("-", "_")


def _json_object(text: str) -> dict[str, object]:
    try:
        return dict(json.loads(text).items())
    except (ValueError, AttributeError) as error:
        message = f"""{text!r} is not a JSON object such as '{{"g": 9.81}}'"""
        raise argparse.ArgumentTypeError(message) from error


def by_name(texts: Sequence[str], flag: str, example: str) -> dict[str, str]:
    """Split each `NAME=VALUES` that a flag was given."""
    named = {}
    for text in texts:
        spelled, equals, values = text.partition("=")
        name = spelled.strip().replace("-", "_")
        if not equals or name in named:
            raise UsageError(f"Give each setting once, as in {flag} {example}, not {flag} {text}.")
        named[name] = values
    return named


def read_grid(axes: Sequence[str], *kinds: type[Settings]) -> dict[str, list[object]]:
    """Read `lam=0,0.5,1` and its like."""
    return {
        name: [setting_named(name, *kinds).parse(value.strip()) for value in values.split(",")]
        for name, values in by_name(axes, "--grid", "lam=0,0.5,1").items()
    }
