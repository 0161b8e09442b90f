"""Fill in the tables of settings.md and commands.md, from the settings' declarations and the parsers.

A part runs from a line such as `<!-- options -->` to the next `<!-- end -->`.
"""

import math
import re
from pathlib import Path

from matinee.cli.flags import Parser
from matinee.cli.main import MATINEE, Group
from matinee.config.catalog import ALGORITHMS
from matinee.config.options import Options
from matinee.config.settings import settings_of

PAGES = [Path(__file__).with_name(name) for name in ("settings.md", "commands.md")]
PART = re.compile(r"^(<!-- (?!end)(\w+)([\w ]*) -->\n).*?(<!-- end -->)$", re.S | re.M)


def table(header, rows):
    def line(cells):
        return "| " + " | ".join(" ".join(str(cell).split()).replace("|", "\\|") for cell in cells) + " |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])


def algorithms():
    rows = [
        (
            f"`mt.{kind.__name__}`",
            kind.__doc__,
            kind.USUAL_ENVS,
            f"{kind.USUAL_ROLLOUT:,}",
            getattr(kind, "USUAL_BATCH", ""),
        )
        for kind in ALGORITHMS.values()
    ]
    yield table(["Config", "Algorithm", "Usual `num_envs`", "Usual rollout", "Usual `batch_size`"], rows)


def allowed(setting):
    if setting.choices:
        return ", ".join(setting.choices)
    limits = [("above", 0) if setting.positive else ("from", setting.low), ("up to", setting.high)]
    spelled = (f"{word} {at:{',' if at < 1e12 else '.0e'}}" for word, at in limits if math.isfinite(at))
    return " ".join(spelled)


def defaults(name, kinds):
    """The commonest default, and then each other with the algorithms that have it."""
    users = {}
    for kind in kinds:
        users.setdefault(repr(getattr(kind, name)), []).append(kind.__name__)
    usual, *others = sorted(users, key=lambda value: -len(users[value]))
    return "; ".join([f"`{usual}`", *(f"{', '.join(users[value])}: `{value}`" for value in others)])


def settings(*chosen):
    """The settings that these algorithms have and the others lack, or else those that all have."""
    everyone = list(ALGORITHMS.values())
    kinds, owners = [ALGORITHMS[name] for name in chosen] or everyone, {}
    for kind in everyone:
        for name, setting in settings_of(kind).items():
            owners.setdefault((name, setting), []).append(kind)
    rows = []
    for (name, setting), having in sorted(owners.items(), key=lambda item: -len(item[1])):
        if having == kinds or (chosen and set(having) < set(kinds)):
            only = "" if having == kinds else f"**{', '.join(kind.__name__ for kind in having)}.** "
            rows.append((f"`{name}`", defaults(name, having), allowed(setting), only + setting.help))
    yield table(["Setting", "Default", "Allowed", "Meaning"], rows)


def options():
    rows = [
        (f"`{name}`", defaults(name, [Options]), allowed(setting), setting.help)
        for name, setting in settings_of(Options).items()
    ]
    yield table(["Option", "Default", "Allowed", "Meaning"], rows)


def parsers(prog, command):
    if isinstance(command, Group):
        for name, each in command.commands.items():
            yield from parsers(f"{prog} {name}", each)
    else:
        parser = Parser(prog, command.about)
        command.declare(parser)
        yield parser


def spell(action):
    value = "" if action.nargs == 0 else action.metavar or action.dest.upper()
    if action.choices:
        value = "{" + ",".join(map(str, action.choices)) + "}"
    return f"{', '.join(action.option_strings)} {value}{' ...' * (action.nargs in ('+', '*'))}".strip()


def commands():
    for parser in parsers("matinee", MATINEE):
        positional = [action for action in parser.own if not action.option_strings]
        flags = [action for action in parser.own if action.option_strings]
        generated = parser.generated.keys()
        shared = {
            # A command that takes an algorithm gets its settings once that is named, as its epilog says.
            "every [setting](settings.md)": parser.epilog,
            "the [settings](settings.md) that its `--help` lists": generated - settings_of(Options).keys(),
            "every [option](settings.md#options)": generated & settings_of(Options).keys(),
        }
        also = " and ".join(link for link, taken in shared.items() if taken)
        rows = [(f"`{spell(each)}`", each.help) for each in positional + flags]
        yield f"## `{' '.join([parser.prog, *map(spell, positional)])}`"
        yield parser.description + (also and f" It also takes {also}.")
        yield table(["Argument", "Meaning"], rows)


WRITERS = {writer.__name__: writer for writer in (algorithms, settings, options, commands)}


def filled(page):
    def part(match):
        opening, writer, words, closing = match.groups()
        return "\n".join([opening, *(f"{text}\n" for text in WRITERS[writer](*words.split())), closing])

    return PART.sub(part, page)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page.read_text(encoding="utf-8")), encoding="utf-8")
