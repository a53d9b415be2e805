"""Runs cells in IPython."""

from __future__ import annotations

import asyncio
import importlib
import shutil
import subprocess
import sys
import traceback
import warnings
from typing import Any

from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.error import UsageError
from IPython.core.formatters import DisplayFormatter
from IPython.core.interactiveshell import InteractiveShell
from IPython.display import display
from traitlets.config import Config

from kernel_channel import Channel, flush_output
from kernel_pictures import BACKEND
from kernel_results import Bundle, more_forms, send_result
from kernel_shell import Shell


class Formatter(DisplayFormatter):
    def format(self, obj: object, include: Any = None, exclude: Any = None) -> tuple[Bundle, Bundle]:
        bundle, metadata = super().format(obj, include, exclude)
        # An empty one means that the object has displayed itself.
        return bundle and {**more_forms(obj), **bundle}, metadata


class MainResults(DisplayHook):
    def write_output_prompt(self) -> None:
        pass

    def write_format_data(self, format_dict: Bundle, md_dict: object = None) -> None:
        send_result(self.shell.owner.channel, format_dict, main=True)

    def finish_displayhook(self) -> None:
        self._is_active = False

    def cull_cache(self) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            super().cull_cache()


class Displays(DisplayPublisher):
    def publish(self, data: Bundle, *_: object, **__: object) -> None:
        send_result(self.shell.owner.channel, data, main=False)

    def clear_output(self, wait: bool = False) -> None:
        pass


class Interactive(InteractiveShell):
    owner: Shell

    def init_display_formatter(self) -> None:
        self.display_formatter = Formatter(parent=self)
        self.configurables.append(self.display_formatter)

    def init_virtualenv(self) -> None:
        pass

    def showtraceback(self, *args: Any, **kwargs: Any) -> None:
        error = sys.exc_info()[1]
        # Nobody waits for an interrupted cell's answer, and the next cell waits for its end.
        if isinstance(error, (KeyboardInterrupt, asyncio.CancelledError)):
            self.owner.failure = error, [traceback.format_exc()]
        else:
            super().showtraceback(*args, **kwargs)

    def _showtraceback(self, etype: type, evalue: BaseException, stb: list[str]) -> None:
        self.owner.failure = evalue, stb

    def show_usage_error(self, exc: UsageError) -> None:
        self.owner.failure = exc, [f"UsageError: {exc}"]

    def system(self, cmd: str) -> None:
        """IPython's own goes through a terminal, which is slow, joins the two streams and ends lines with CRLF."""
        flush_output()
        command = self.var_expand(cmd, depth=1)
        self.user_ns["_exit_code"] = subprocess.call(command, shell=True, executable=shutil.which("bash"))
        importlib.invalidate_caches()

    def ask_exit(self) -> None:
        raise SystemExit

    def enable_matplotlib(self, gui: str | None = None) -> tuple[str | None, str]:
        import matplotlib

        matplotlib.use("agg" if gui == "agg" else BACKEND)
        return gui, "inline"


class IPythonShell(Shell):
    def __init__(self, channel: Channel) -> None:
        super().__init__(channel)
        config = Config({"HistoryManager": {"enabled": False}, "InteractiveShell": {"colors": "nocolor"}})
        self._ipython = Interactive.instance(config=config, displayhook_class=MainResults, display_pub_class=Displays)
        self._ipython.owner = self
        self._ipython.loop_runner = self.wait_for
        self._ipython.user_ns.update(exit=sys.exit, quit=sys.exit)
        self._ipython.set_hook("show_in_pager", lambda _, data, **__: print(page_text(data)))
        warnings.filterwarnings("ignore", "To exit: use")

    def run(self, code: str, count: int) -> None:
        self._ipython.execution_count = count
        self.last_value = self._ipython.run_cell(code, store_history=True).result

    def warm(self) -> None:
        """The first traceback imports much."""
        try:
            raise RuntimeError
        except RuntimeError:
            self._ipython.InteractiveTB.structured_traceback(*sys.exc_info(), tb_offset=0)

    def display(self, value: object, *, main: bool = False) -> None:
        display(value)


def page_text(page: Bundle | str) -> str:
    return page["text/plain"] if isinstance(page, dict) else page
