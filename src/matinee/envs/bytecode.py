"""What a function does, read from its compiled code, which a notebook's functions have too."""

import dis
import inspect
import types
from collections.abc import Iterator
from typing import Literal, NamedTuple

CHANGING_METHODS = {
    "add", "append", "appendleft", "clear", "discard", "extend", "fill", "insert", "pop", "popleft", "put",
    "remove", "sort", "update", "write",
}  # fmt: skip

# Integers from 0 to 255 have an instruction of their own, and so from Python 3.15 do True, -1 and the like.
CONSTANT_LOADS = {*dis.hasconst, dis.opmap["LOAD_SMALL_INT"], dis.opmap["LOAD_COMMON_CONSTANT"]}

Position = tuple[int | None, int | None] | None  # a line and a column


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    for each in _nested(code):
        yield from dis.get_instructions(each)


def steps_in(code: types.CodeType) -> list[tuple[str, str | None]]:
    """Its instructions and their names, without its constants and its place in a file."""
    steps = (step for step in _instructions(code) if step.opname != "NOP")
    return [(step.opname, None if step.opcode in dis.hasconst else step.argrepr) for step in steps]


def constants_in(code: types.CodeType) -> list[object]:
    """The constants that it uses, which leaves out its docstring."""
    used = (step.argval for step in _instructions(code) if step.opcode in CONSTANT_LOADS)
    return [constant for constant in used if not isinstance(constant, types.CodeType)]


def names_in(code: types.CodeType) -> set[str]:
    """The globals and attributes that it mentions."""
    return {name for each in _nested(code) for name in each.co_names}


def imports_in(code: types.CodeType) -> list[str]:
    return [step.argval for step in _instructions(code) if step.opname == "IMPORT_NAME" and step.argval]


class Change(NamedTuple):
    """One place where code writes: `a.b.c = ...`, `a.b["key"] = ...`, `a.b.append(...)` or `global a`."""

    scope: str  # of the first name: "global", "closure" or "local"
    names: tuple[str, ...]
    kind: Literal["assigns", "changes in place"]
    key: object = None  # of the item, if the code names it


def changes_in(code: types.CodeType) -> list[Change]:
    changes = []
    for each in _nested(code):
        chains: dict[Position, Change] = {}  # each `a.b.c` so far, by where it begins in the source
        last: Position = None  # where the chain that the previous instruction added to begins
        for step in dis.get_instructions(each):
            place = (step.positions.lineno, step.positions.col_offset) if step.positions else None
            name, chain = step.argval, chains.get(place) or chains.get(None)
            before, last = last, None
            scope = "closure" if name in code.co_freevars else "local"
            if "GLOBAL" in step.opname:
                scope = "global"
            if step.opname in ("STORE_GLOBAL", "STORE_DEREF"):
                changes.append(Change(scope, (name,), "assigns"))
            elif step.opname.startswith(("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST")):
                if isinstance(name, tuple):  # two loads in one, of which the next instruction uses the second
                    name, place = name[-1], None
                chains[place], last = Change(scope, (name,), "changes in place"), place
            elif step.opcode in CONSTANT_LOADS and before in chains:
                chains[before] = chains[before]._replace(key=name)
            elif step.opname == "STORE_ATTR":
                owner = chain or Change("local", ("",), "assigns")
                # In `a.b += 1`, the chain has already reached b.
                names = owner.names[:-1] if owner.names[1:] and owner.names[-1] == name else owner.names
                changes.append(Change(owner.scope, (*names, name), "assigns"))
            elif chain:
                if step.opname in ("STORE_SUBSCR", "STORE_SLICE"):
                    changes.append(chain)
                elif step.opname == "LOAD_ATTR" and name in CHANGING_METHODS:
                    changes.append(chain._replace(key=None))
                elif step.opname == "LOAD_ATTR":
                    chains[place], last = chain._replace(names=(*chain.names, name), key=None), place
    return changes


def reachable(kind: type, names: set[str]) -> list[types.CodeType]:
    """The code of the methods with these names, and of all those that they mention in turn."""
    found: list[types.CodeType] = []
    waiting = sorted(names)
    for name in waiting:
        for member in (vars(base).get(name) for base in kind.__mro__):
            if inspect.isfunction(function := getattr(member, "fget", member)):
                found.append(function.__code__)
                waiting += sorted(names_in(function.__code__) - {*waiting, "__init__"})
    return found
