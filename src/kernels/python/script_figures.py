"""The matplotlib backend of `stockade run script.py`. What is shown is stored for the CLI to fetch."""

from __future__ import annotations

import itertools
import os

from matplotlib._pylab_helpers import Gcf
from matplotlib.backend_bases import FigureManagerBase
from matplotlib.backends.backend_agg import FigureCanvasAgg

DIRECTORY = "/tmp/.stockade-figures"


class FigureManager(FigureManagerBase):
    def show(self) -> None:
        os.makedirs(DIRECTORY, exist_ok=True)
        draft = f"{DIRECTORY}/{os.getpid()}.draft"
        self.canvas.figure.savefig(draft, format="png", bbox_inches="tight")
        for number in itertools.count(1):
            try:
                os.link(draft, f"{DIRECTORY}/{number}.png")
                break
            except FileExistsError:
                continue
        os.unlink(draft)
        Gcf.destroy(self)

    @classmethod
    def pyplot_show(cls, *, block: bool | None = None) -> None:
        for manager in sorted(Gcf.get_all_fig_managers(), key=lambda manager: manager.num):
            manager.show()


class FigureCanvas(FigureCanvasAgg):
    manager_class = FigureManager
