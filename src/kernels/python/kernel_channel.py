"""A kernel's end of the messages in ../protocol.ts."""

from __future__ import annotations

import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

KERNEL_FD = 3


class Channel:
    def __init__(self) -> None:
        # The copy is closed on exec.
        self.fd: int | None = os.dup(KERNEL_FD)
        os.close(KERNEL_FD)
        os.register_at_fork(before=flush_output, after_in_child=self._leave)
        self._sending = threading.Lock()

    def _leave(self) -> None:
        if self.fd is not None:
            os.close(self.fd)
        self.fd = None

    def requests(self, idle: Callable[[int], None] = lambda fd: None) -> Iterator[dict[str, Any]]:
        """Ends when the agent hangs up. `idle` may work until the descriptor is readable."""
        pending = bytearray()
        while self.fd is not None:
            idle(self.fd)
            chunk = os.read(self.fd, 1 << 16)
            if not chunk:
                return
            pending += chunk
            if b"\n" in chunk:
                *lines, pending = pending.split(b"\n")
                yield from map(json.loads, lines)

    def send(self, kind: str, **fields: Any) -> None:
        if self.fd is None:
            return
        line = memoryview(f"{json.dumps({'type': kind, **fields}, allow_nan=False)}\n".encode())
        flush_output()
        with interrupts_deferred(), self._sending:
            while line:
                line = line[os.write(self.fd, line) :]


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        # A cell may have closed or replaced them.
        with suppress(Exception):
            stream.flush()


def ignore_interrupts() -> None:
    # Children would inherit SIG_IGN.
    signal.signal(signal.SIGINT, lambda *_: None)


@contextmanager
def interrupts_deferred() -> Iterator[None]:
    """Half a line would spoil the next one too."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    caught = []
    handler = signal.signal(signal.SIGINT, lambda *_: caught.append(True))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler or signal.SIG_DFL)
    if caught:
        signal.raise_signal(signal.SIGINT)


def set_variables(env: Mapping[str, str | None]) -> dict[str, str | None]:
    """Gives what would undo it."""
    before = {name: os.environ.get(name) for name in env}
    for name, value in env.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    return before
