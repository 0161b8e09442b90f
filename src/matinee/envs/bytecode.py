"""What a function does, read from its compiled code, which a notebook's functions have too."""

import dis
import inspect
import types
from collections.abc import Iterator
from typing import Any

CHANGING_METHODS = {
    "add", "append", "appendleft", "clear", "discard", "extend", "fill", "insert", "pop", "popleft", "put",
    "remove", "setdefault", "sort", "update", "write",
}  # fmt: skip
LOADS = {"LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR", "LOAD_METHOD"}


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def steps_in(code: types.CodeType) -> list[Any]:
    """Its instructions and their names, without its constants and its place in a file."""
    return [
        (step.opname, None if step.opcode in dis.hasconst else step.argrepr)
        for each in _nested(code)
        for step in dis.get_instructions(each)
        if step.opname != "NOP"
    ]


def constants_in(code: types.CodeType) -> list[Any]:
    """Those that it uses, which its docstring is not."""
    used = (
        each.co_consts[step.arg]
        for each in _nested(code)
        for step in dis.get_instructions(each)
        if step.opcode in dis.hasconst and step.arg is not None
    )
    return [constant for constant in used if not isinstance(constant, types.CodeType)]


def names_in(code: types.CodeType) -> set[str]:
    """The globals and attributes that it mentions."""
    return {name for each in _nested(code) for name in each.co_names}


def imports_in(code: types.CodeType) -> list[str]:
    steps = (step for each in _nested(code) for step in dis.get_instructions(each))
    return [step.argval for step in steps if step.opname == "IMPORT_NAME" and step.argval]


def names_changed(kind: type) -> set[str]:
    """The same as `names_changed_by`, for all the methods of a class."""
    methods = [
        member for base in kind.__mro__ for member in vars(base).values() if inspect.isfunction(member)
    ]
    return {name for method in methods for name in names_changed_by(method.__code__)}


def names_changed_by(code: types.CodeType) -> set[str]:
    """The globals and attributes that it assigns to, writes into or appends to.

    What a constructor gives its own object does not count.
    """
    changed = set()
    for each in _nested(code):
        loaded: dict[Any, str] = {}  # the last name in each chain such as `a.b.c`, by where that chain begins
        own: set[Any] = set()  # where chains begin with a local name
        for step in dis.get_instructions(each):
            place = step.positions and (step.positions.lineno, step.positions.col_offset)
            if step.opname.startswith("LOAD_FAST") and code.co_name in ("__init__", "__post_init__"):
                own.add(place)
            if place in own:
                continue
            if step.opname in ("STORE_GLOBAL", "STORE_ATTR") or (
                step.opname == "STORE_DEREF" and step.argval in code.co_freevars
            ):
                changed.add(step.argval)
            is_changing_call = step.opname in LOADS and step.argval in CHANGING_METHODS
            if (step.opname in ("STORE_SUBSCR", "STORE_SLICE") or is_changing_call) and place in loaded:
                changed.add(loaded[place])
            if step.opname in LOADS:
                loaded[place] = step.argval
    return changed
