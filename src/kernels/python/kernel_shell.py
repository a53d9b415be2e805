"""Runs cells in plain Python. It is all that an image without IPython gets."""

from __future__ import annotations

import ast
import linecache
import sys
import traceback
import types
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from kernel_channel import Channel
from kernel_results import more_forms, send_result

CO_COROUTINE = 0x80


class Shell:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.failure: tuple[BaseException, list[str]] | None = None
        self.last_value: object = None
        self._loop: Any = None
        # pickle, and so multiprocessing, looks for a cell's functions there.
        self.module = sys.modules["__main__"] = types.ModuleType("__main__")
        self.module.display = self.display

    def run(self, code: str, count: int) -> None:
        name = f"<cell {count}>"
        linecache.cache[name] = (len(code), None, code.splitlines(keepends=True), name)
        try:
            flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            tree = compile(code, name, "exec", flags | ast.PyCF_ONLY_AST, dont_inherit=True)
            parts = [(tree, "exec")]
            if tree.body and isinstance(tree.body[-1], ast.Expr):
                parts.append((ast.Expression(tree.body.pop().value), "eval"))
            for part in [compile(node, name, mode, flags, dont_inherit=True) for node, mode in parts]:
                value = eval(part, vars(self.module))
                self.last_value = self.wait_for(value) if part.co_flags & CO_COROUTINE else value
            if self.last_value is not None:
                self.display(self.last_value, main=True)
        except BaseException as error:
            frames = error.__traceback__
            while frames and frames.tb_frame.f_code.co_filename != name:
                frames = frames.tb_next
            self.failure = error, ["".join(traceback.format_exception(type(error), error, frames))]

    def warm(self) -> None:
        pass

    def display(self, value: object, *, main: bool = False) -> None:
        bundle = {"text/plain": repr(value), **more_forms(value)}
        if hasattr(type(value), "_repr_png_") and (png := value._repr_png_()):
            bundle["image/png"] = png
        send_result(self.channel, bundle, main=main)

    def wait_for(self, cell: Coroutine[Any, Any, Any]) -> Any:
        """The loop runs only for cells that await, so the others may call `asyncio.run`."""
        import asyncio

        if self._loop is None or self._loop.is_closed():
            self._loop = asyncio.new_event_loop()
        task = self._loop.create_task(cell)
        try:
            return self._loop.run_until_complete(task)
        except KeyboardInterrupt:
            # It would otherwise go on when the loop next runs.
            if task.cancel():
                with suppress(asyncio.CancelledError):
                    self._loop.run_until_complete(task)
            raise

    def idle(self, fd: int) -> None:
        """Tasks that cells have left go on until the next request."""
        loop = self._loop
        if loop is None or loop.is_closed():
            return
        loop.add_reader(fd, loop.stop)
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
        loop.remove_reader(fd)
