"""Makes results of what matplotlib and Pillow draw, without importing either before a cell does."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

BACKEND = "module://kernel_figures"
# A loop that writes a thousand thumbnails is not asking to see them.
MAX_SAVED_PER_CELL = 20


class AfterImport:
    """A finder for `sys.meta_path` that calls a function with a module once it has loaded."""

    def __init__(self, hooks: dict[str, Callable[[ModuleType], None]]) -> None:
        self._hooks = hooks

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in self._hooks else None
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_hook(module: ModuleType) -> None:
                load(module)
                if module.__name__ == name:
                    self._hooks[name](module)

            spec.loader.exec_module = load_and_hook
        return spec


def after_calls(owner: type, method: str, then: Callable[..., None]) -> None:
    """`then` gets the call's result, and its arguments."""
    original = getattr(owner, method)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        then(result, *args, **kwargs)
        return result

    setattr(owner, method, wrapped)


class Pictures:
    def __init__(self, display: Callable[[object], None]) -> None:
        self._display = display
        self._room = MAX_SAVED_PER_CELL
        self._saved: list[Any] = []
        hooks = {
            "matplotlib": self._choose_backend,
            "matplotlib.axes": lambda module: after_calls(module.Axes, "bxp", note_boxes),
            "matplotlib.figure": lambda module: after_calls(module.Figure, "savefig", self._figure_saved),
            "kernel_figures": lambda module: setattr(module.FigureManager, "display", self._show_figure),
            "PIL.Image": self._watch_images,
        }
        sys.meta_path.insert(0, AfterImport(hooks))

    def finish_cell(self, *, interrupted: bool, last_value: object) -> None:
        """Shows the figures that the cell saved or left open, each once."""
        figures, self._saved, self._room = self._saved, [], MAX_SAVED_PER_CELL
        if backend := sys.modules.get("kernel_figures"):
            figures += backend.take_open_figures()
        for figure in dict.fromkeys([] if interrupted else figures):
            if figure is not last_value:
                self._show_figure(figure)

    def _choose_backend(self, matplotlib: Any) -> None:
        # In the variable it would reach child processes, which have no kernel to show figures in.
        if not os.environ.get("MPLBACKEND"):
            matplotlib.rcParams["backend"] = BACKEND

    def _show_figure(self, figure: Any) -> None:
        if figure in self._saved:
            self._saved.remove(figure)
        if figure.axes or figure.texts or figure.images or figure.artists:
            self._display(figure)

    def _may_show(self, target: object) -> bool:
        if not isinstance(target, (str, os.PathLike)):
            return False
        self._room -= 1
        return self._room >= 0

    def _figure_saved(self, _: None, figure: Any, fname: object = None, **__: object) -> None:
        if figure not in self._saved and self._may_show(fname):
            self._saved.append(figure)

    def _watch_images(self, module: Any) -> None:
        def saved(_: None, image: object, fp: object = None, *__: object, **___: object) -> None:
            caller = sys._getframe(2).f_globals.get("__name__", "")
            if not caller.startswith(("matplotlib.", "PIL.")) and self._may_show(fp):
                self._display(image)

        after_calls(module.Image, "save", saved)
        module.Image.show = lambda image, title=None: self._display(image)


def note_boxes(artists: dict[str, list[Any]], _axes: object, bxpstats: Any, *_: object, **__: object) -> None:
    """Once drawn, a box is only lines. Its median keeps the numbers for the chart."""
    for median, statistics in zip(artists["medians"], bxpstats):
        median.box_statistics = statistics
