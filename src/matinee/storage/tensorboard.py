"""A run's logs as TensorBoard events."""

import struct
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from matinee.errors import import_extra
from matinee.storage.tables import Columns

if TYPE_CHECKING:
    from google.protobuf.message import Message

POINTS = 500  # for each curve. Writing every row would take longer than training.


class TensorBoard:
    """Opens its file for each write. tensorboardX's own writer hangs once its thread meets a full disk."""

    def __init__(self, folder: Path, steps: int) -> None:
        self._messages = import_extra("tensorboardX.proto.event_pb2", "tensorboard")
        self._checksum = import_extra("tensorboardX.record_writer", "tensorboard").masked_crc32c
        folder.mkdir(exist_ok=True)
        for events in folder.glob("events.out.tfevents.*"):  # they may run past the checkpoint
            events.unlink()
        self._file = folder / f"events.out.tfevents.{int(time.time())}.matinee"
        self._stretch = max(steps // POINTS, 1)
        self._write([self._messages.Event(wall_time=time.time(), file_version="brain.Event:2")])

    def _write(self, events: Sequence[Message]) -> None:
        """As TensorFlow's records: a length and then the data, each followed by its checksum."""
        with self._file.open("ab") as file:
            for event in events:
                data = event.SerializeToString()
                for piece in (struct.pack("<Q", len(data)), data):
                    file.write(piece + struct.pack("<I", self._checksum(piece)))

    def add(self, logs: Mapping[str, Columns]) -> None:
        """Write the mean of each column over each stretch of steps."""
        events = []
        for table, columns in logs.items():
            steps = np.asarray(columns.get("step", ()))
            if table == "timing" or not len(steps):
                continue
            _, starts, counts = np.unique(steps // self._stretch, return_index=True, return_counts=True)
            last_steps = steps[starts + counts - 1].tolist()
            for name in columns.keys() - {"step", "env_index"}:
                means = np.add.reduceat(columns[name], starts) / counts
                for step, mean in zip(last_steps, means.tolist(), strict=True):
                    if np.isfinite(mean):
                        event = self._messages.Event(wall_time=time.time(), step=step)
                        event.summary.value.add(tag=f"{table}/{name}", simple_value=mean)
                        events.append(event)
        self._write(events)
