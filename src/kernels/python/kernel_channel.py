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

try:
    import ctypes

    # What extensions print waits in its buffers.
    LIBC = ctypes.CDLL(None)
except (ImportError, OSError):
    LIBC = None

KERNEL_FD = 3
RESUME = {"type": "resume"}


class Channel:
    def __init__(self) -> None:
        # The copy is closed on exec.
        self.fd: int | None = os.dup(KERNEL_FD)
        os.close(KERNEL_FD)
        os.register_at_fork(before=flush_output, after_in_child=self._leave)
        self._sending = threading.Lock()
        self._pending = bytearray()
        self._requests: list[dict[str, Any]] = []
        self._in_cell = False

    def _leave(self) -> None:
        if self.fd is not None:
            os.close(self.fd)
        self.fd = None

    def requests(self, idle: Callable[[int], None] = lambda fd: None) -> Iterator[dict[str, Any]]:
        """Ends when the agent hangs up. `idle` may work until the descriptor is readable."""
        while self.fd is not None:
            if self._requests:
                yield self._requests.pop(0)
                continue
            idle(self.fd)
            if not self._receive(self.fd):
                return

    def _receive(self, fd: int) -> bool:
        chunk = os.read(fd, 1 << 16)
        self._pending += chunk
        if b"\n" in chunk:
            *lines, self._pending = self._pending.split(b"\n")
            self._requests += map(json.loads, lines)
        return bool(chunk)

    def await_agent(self) -> None:
        """Until it has passed on what was sent. Between cells and in other threads, `requests` may be reading."""
        if self.fd is None or not self._in_cell or threading.current_thread() is not threading.main_thread():
            return
        with interrupts_deferred():
            self.send("waiting")
            while RESUME not in self._requests:
                if not self._receive(self.fd):
                    return
            self._requests.remove(RESUME)

    def send(self, kind: str, **fields: Any) -> None:
        if self.fd is None:
            return
        if kind in ("started", "done"):
            self._in_cell = kind == "started"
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
    if LIBC:
        LIBC.fflush(None)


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
