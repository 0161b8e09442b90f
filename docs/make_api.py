"""Fill in the marked parts of docs/api.md from the signatures, docstrings, settings and parsers.

A part runs from a line such as `<!-- names train resume -->` to the next `<!-- end -->`.
"""

import ast
import inspect
import math
import re
import sys
from annotationlib import Format
from pathlib import Path

import matinee as mt
from matinee.cli.flags import Parser
from matinee.cli.main import MATINEE, Group
from matinee.config.catalog import ALGORITHMS
from matinee.config.options import Options
from matinee.config.settings import settings_of

PAGE = Path(__file__).with_name("api.md")
PART = re.compile(r"^(<!-- (?!end)(\w+)([\w ]*) -->\n).*?(<!-- end -->)$", re.S | re.M)

# Members that only Matinee's own modules use.
INTERNAL = {
    "Config": "NETWORKS USUAL_ENVS USUAL_ROLLOUT rollout_size update_size recurrent_size resolve with_budget",
    "Episodes": "of columns success_rate",
    "Evaluation": "of_returns",
    "Learner": "REGISTRY",
    "Policy": "weights unstacked stored acting_spaces draw_noise packed compile act",
    "Report": "sections",
    "Run": "log record",
    "Study": "logs",
}


def table(header, rows):
    def line(cells):
        return "| " + " | ".join(" ".join(str(cell).split()).replace("|", "\\|") for cell in cells) + " |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])


def find(name):
    """A public name, or a class that only results lead to, such as `Episodes`."""
    public = {each: getattr(mt, each) for each in mt.__all__}  # which imports their modules
    if name in public:
        return public[name]
    classes = [vars(module).get(name) for path, module in sys.modules.items() if path.startswith("matinee.")]
    (found,) = set(filter(inspect.isclass, classes))
    return found


def arguments(function):
    """The signature without `self` and the annotations, whose aliases would say little here."""
    given = inspect.signature(function, annotation_format=Format.STRING).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    return str(inspect.Signature(bare))


def describe_function(name, function):
    result = ast.unparse(ast.parse(inspect.getsource(function)).body[0].returns)
    return f"`{name}{arguments(function)} -> {result}`\n\n{inspect.getdoc(function)}"


def members(kind):
    """A field's meaning is the comment at the end of its line."""
    source = inspect.getsource(kind)
    for node in ast.parse(source).body[0].body:
        if isinstance(node, ast.AnnAssign):
            comment = source.splitlines()[node.end_lineno - 1].partition("  # ")[2]
            sentence = comment and f"{comment[0].upper()}{comment[1:]}."
            yield node.target.id, f"{node.target.id}: {ast.unparse(node.annotation)}", sentence
        elif isinstance(node, ast.FunctionDef):
            member, result = getattr(kind, node.name), ast.unparse(node.returns)
            call = f"{arguments(member)} -> {result}" if callable(member) else f": {result}"
            required = "**Required.** " * (node.name in getattr(kind, "__abstractmethods__", ()))
            yield node.name, node.name + call, required + (ast.get_docstring(node) or "")


def describe_class(name, kind):
    hidden = INTERNAL.get(name, "").split() + (list(settings_of(kind)) if issubclass(kind, mt.Config) else [])
    lines = [
        f"- `{spelled}`{meaning and ' – '}{' '.join(meaning.split())}"
        for member, spelled, meaning in members(kind)
        if member not in hidden and (member == "__call__" or not member.startswith("_"))
    ]
    about = ast.get_docstring(ast.parse(inspect.getsource(kind)).body[0])
    return "\n\n".join(filter(None, [about, "\n".join(lines)]))


def names(*listed):
    for name in listed:
        describe = describe_class if inspect.isclass(thing := find(name)) else describe_function
        yield f"### `{'mt.' * (name in mt.__all__)}{name}`\n\n{describe(name, thing)}"


def errors():
    kinds = [each for each in map(find, mt.__all__) if inspect.isclass(each) and issubclass(each, Exception)]
    rows = [
        (f"`mt.{kind.__name__}`", ", ".join(f"`{base.__name__}`" for base in kind.__bases__), kind.__doc__)
        for kind in sorted(kinds, key=lambda kind: len(kind.__mro__))
    ]
    yield table(["Error", "Is a", "Meaning"], rows)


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
            "[setting](#settings)": parser.epilog or generated - settings_of(Options).keys(),
            "[option](#options)": generated & settings_of(Options).keys(),
        }
        also = " and ".join(f"every {link}" for link, taken in shared.items() if taken)
        rows = [(f"`{spell(each)}`", each.help) for each in positional + flags]
        yield f"### `{' '.join([parser.prog, *map(spell, positional)])}`"
        yield parser.description + (also and f" It also takes {also}.")
        yield table(["Argument", "Meaning"], rows)


WRITERS = {writer.__name__: writer for writer in (names, errors, algorithms, settings, options, commands)}


def filled(page):
    def part(match):
        opening, writer, words, closing = match.groups()
        return "\n".join([opening, *(f"{text}\n" for text in WRITERS[writer](*words.split())), closing])

    return PART.sub(part, page)


if __name__ == "__main__":
    PAGE.write_text(filled(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
