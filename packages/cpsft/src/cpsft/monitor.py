"""Figures for the terminal and TensorBoard, from the first rank."""

import time
from pathlib import Path
from types import TracebackType
from typing import Self

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from runkit import note, progress


class Monitor:
    def __init__(self, folder: Path, title: str, done: int, steps: int) -> None:
        self._events = EventFileWriter(str(folder), flush_secs=10)
        # Tells TensorBoard to forget the steps that a killed run logged after its last checkpoint.
        self._events.add_event(Event(step=done + 1, session_log=SessionLog(status=SessionLog.START)))
        self._bar = progress(title, steps, "step")
        self._bar.n = self._bar.last_print_n = self._bar.initial = done

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self._bar.close()
        self._events.close()

    def step(self, number: int, figures: dict[str, float]) -> None:
        self._write(number, figures)
        shown = f"loss {figures['loss']:.4f}, {figures['tokens_per_second']:,.0f} tokens/s"
        self._bar.set_postfix_str(shown + (f", MFU {figures['mfu']:.1%}" if "mfu" in figures else ""), False)
        self._bar.update()

    def held_out(self, number: int, loss: float) -> None:
        self._write(number, {"held_out_loss": loss})
        note(f"Held-out loss after {number} steps: {loss:.4f}")

    def _write(self, number: int, figures: dict[str, float]) -> None:
        values = [Summary.Value(tag=name, simple_value=value) for name, value in figures.items()]
        self._events.add_event(Event(wall_time=time.time(), step=number, summary=Summary(value=values)))
