"""The messages of ML-Agents' protocol API-4.

Their classes are built when this module loads, so that no generated code ties Matinee to one version of
protobuf. Only the numbers and types of fields reach the wire, and fields that are left out here are skipped.
"""

from collections.abc import Sequence
from typing import Any, Protocol

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

VERSION = "API-4"
SERVICE, METHOD = "communicator_objects.UnityToExternal", "Exchange"

OK, CLOSE = 200, 400  # Header.status
STEP, RESET = 0, 1  # Order.command
DISCRETE, CONTINUOUS = 0, 1  # Brain.action_type and Brain.observation_type
EXTERNAL = 2  # Brain.type, where Python chooses the actions

# Each field's number and type. A map's keys are strings, and an enum travels as an int32.
SCHEMA = {
    "Message": {"header": (1, "Header"), "output": (2, "Output"), "input": (3, "Input")},
    "Header": {"status": (1, "int32")},
    "Parameters": {"values": (1, "map float")},
    # From Unity
    "Output": {"report": (1, "Report"), "academy": (2, "Academy")},
    "Academy": {
        "name": (1, "string"),
        "version": (2, "string"),
        "brains": (5, "repeated Brain"),
        "parameters": (6, "Parameters"),
    },
    "Brain": {
        "observation_size": (1, "int32"),
        "stacked_observations": (2, "int32"),
        "action_size": (3, "int32"),
        "cameras": (4, "repeated Camera"),
        "action_type": (6, "int32"),
        "observation_type": (7, "int32"),
        "name": (8, "string"),
        "type": (9, "int32"),
    },
    "Camera": {},
    "Report": {"all_done": (1, "bool"), "brains": (2, "map Agents")},
    "Agents": {"agents": (1, "repeated Agent")},
    "Agent": {
        "observation": (1, "repeated float"),
        "reward": (7, "float"),
        "done": (8, "bool"),
        "out_of_time": (9, "bool"),
        "id": (10, "int32"),
    },
    # To Unity
    "Input": {"order": (1, "Order"), "start": (2, "Start")},
    "Start": {"seed": (1, "int32")},
    "Order": {
        "brains": (1, "map Actions"),
        "parameters": (2, "Parameters"),
        "training": (3, "bool"),
        "command": (4, "int32"),
    },
    "Actions": {"actions": (1, "repeated Action")},
    "Action": {"values": (1, "repeated float")},
}


# The classes that protobuf builds have no static types, so these declare the fields that are read most.
class Brain(Protocol):
    observation_size: int
    stacked_observations: int
    action_size: int
    cameras: Sequence[object]
    action_type: int
    observation_type: int
    name: str
    type: int


class Academy(Protocol):
    brains: Sequence[Brain]


class Agent(Protocol):
    observation: Sequence[float]
    reward: float
    done: bool
    out_of_time: bool
    id: int


_Field = descriptor_pb2.FieldDescriptorProto


def _add_field(message: descriptor_pb2.DescriptorProto, name: str, number: int, declared: str) -> None:
    container, _, kind = declared.rpartition(" ")
    label = _Field.LABEL_REPEATED if container else _Field.LABEL_OPTIONAL
    field = message.field.add(name=name, number=number, label=label)
    if container == "map":  # to protobuf, a list of entries
        entry = message.nested_type.add(name=f"{name.title()}Entry")
        entry.options.map_entry = True
        _add_field(entry, "key", 1, "string")
        _add_field(entry, "value", 2, kind)
        field.type, field.type_name = _Field.TYPE_MESSAGE, entry.name
    elif kind in SCHEMA:
        field.type, field.type_name = _Field.TYPE_MESSAGE, kind
    else:
        field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")


def _message_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="unity.proto", syntax="proto3")
    for name, fields in SCHEMA.items():
        message = file.message_type.add(name=name)
        for field, (number, declared) in fields.items():
            _add_field(message, field, number, declared)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Message"))


# What travels in both directions. Its parts can be given as dictionaries.
Message = _message_class()
