"""Runs cells in the Jupyter kernel whose kernelspec is in the directory given."""

from __future__ import annotations

import json
import os
import queue
import signal
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from kernel_channel import Channel, ignore_interrupts, set_variables
from kernel_results import send_error, send_result

try:
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import KernelManager
except ImportError:
    sys.exit("A Jupyter kernel needs Python's jupyter_client. Install it, or start from code-interpreter-v1.")

START_TIMEOUT_S = 60
POLL_S = 0.1

# Jupyter has no message for variables, so it takes code. Each of these gets a string of JSON.
SETTERS = {
    "r": (
        "local({{ v <- jsonlite::fromJSON({0}); for (n in names(v))"
        " if (is.null(v[[n]])) Sys.unsetenv(n) else do.call(Sys.setenv, v[n]) }})"
    ),
    "python": (
        "[__import__('os').environ.pop(n, None) if v is None else __import__('os').environ.update({{n: v}})"
        " for n, v in __import__('json').loads({0}).items()]"
    ),
}


class Bridge:
    def __init__(self, channel: Channel, directory: str) -> None:
        self._channel = channel
        self._interrupted = False
        parent, name = os.path.split(os.path.normpath(directory))
        specs = KernelSpecManager(kernel_dirs=[parent])
        self._manager = KernelManager(kernel_name=name, kernel_spec_manager=specs)
        self._language = self._manager.kernel_spec.language.lower()
        self._manager.start_kernel()
        self._client = self._manager.client()
        self._client.start_channels(stdin=False, hb=False)
        self._client.wait_for_ready(START_TIMEOUT_S)
        # The messages are signed with a key in this file, and both sides have read it.
        self._manager.cleanup_connection_file()

    def _run(self, code: str, *, silent: bool) -> Iterator[tuple[str, dict[str, Any]]]:
        request = self._client.execute(code, silent=silent, allow_stdin=False, stop_on_error=False)
        busy = False
        while True:
            # Before it is busy, a kernel would ignore it.
            if self._interrupted and busy and not silent:
                self._interrupted = False
                self._manager.interrupt_kernel()
                yield "error", {"ename": "Interrupted", "evalue": "The cell was interrupted", "traceback": []}
            try:
                message = self._client.get_iopub_msg(timeout=POLL_S)
            except queue.Empty:
                if not self._manager.is_alive():
                    sys.exit(f"The {self._language} kernel has ended.")
                continue
            if message["parent_header"].get("msg_id") != request:
                continue
            busy = True
            if message["content"].get("execution_state") == "idle":
                break
            yield message["msg_type"], message["content"]
        # The replies add nothing, and would pile up.
        while self._client.shell_channel.msg_ready():
            self._client.get_shell_msg()

    def set_variables(self, env: Mapping[str, str | None]) -> None:
        if env and self._language in SETTERS:
            literal = json.dumps(json.dumps(env))
            list(self._run(SETTERS[self._language].format(literal), silent=True))

    def execute(self, code: str, env: dict[str, str]) -> None:
        self._interrupted = False
        signal.signal(signal.SIGINT, lambda *_: setattr(self, "_interrupted", True))
        self._channel.send("started")
        if env and self._language not in SETTERS:
            reason = f"A {self._language} cell cannot have variables of its own. Set them on the sandbox instead."
            send_error(self._channel, "UnsupportedError", reason, [reason])
            return
        self.set_variables(env)
        error = None
        for kind, content in self._run(code, silent=False):
            if kind == "stream":
                self._channel.send("stderr" if content["name"] == "stderr" else "stdout", text=content["text"])
            elif kind in ("execute_result", "display_data", "update_display_data"):
                send_result(self._channel, content["data"], main=kind == "execute_result")
            elif kind == "error":
                error = content
        if error:
            send_error(self._channel, error["ename"], error["evalue"], error["traceback"])
        self.set_variables({name: os.environ.get(name) for name in env})

    def stop(self) -> None:
        self._manager.shutdown_kernel(now=True)


def main() -> None:
    ignore_interrupts()
    channel = Channel()
    try:
        bridge = Bridge(channel, sys.argv[1])
    except Exception as error:
        sys.exit(f"The Jupyter kernel in {sys.argv[1]} did not start: {error}")
    channel.send("ready")
    for request in channel.requests():
        if request["type"] == "execute":
            bridge.execute(request["code"], request["env"])
            channel.send("done")
        elif request["type"] == "setup":
            set_variables(request["env"])
            bridge.set_variables(request["env"])
        elif request["type"] == "warm":
            channel.send("ready")
    bridge.stop()


if __name__ == "__main__":
    main()
