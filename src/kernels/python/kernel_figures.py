"""The matplotlib backend whose window is the cell's results."""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable

import matplotlib
from matplotlib._pylab_helpers import Gcf
from matplotlib.backend_bases import FigureManagerBase
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from kernel_charts import chart_of, unknown_chart
from kernel_results import CHART, Bundle, say_left_out
from kernel_values import TooLarge, to_json


class FigureManager(FigureManagerBase):
    display: Callable[[Figure], None]

    def show(self) -> None:
        Gcf.destroy(self)
        self.display(self.canvas.figure)

    @classmethod
    def pyplot_show(cls, *, block: bool | None = None) -> None:
        for figure in take_open_figures():
            cls.display(figure)


class FigureCanvas(FigureCanvasAgg):
    manager_class = FigureManager


def take_open_figures() -> list[Figure]:
    managers = [manager for manager in Gcf.get_all_fig_managers() if isinstance(manager, FigureManager)]
    for manager in managers:
        Gcf.destroy(manager)
    return [manager.canvas.figure for manager in sorted(managers, key=lambda manager: manager.num)]


def forms_of(figure: Figure) -> Bundle:
    png = io.BytesIO()
    with matplotlib.rc_context({"savefig.dpi": "figure"}):
        figure.savefig(png, format="png", bbox_inches="tight")
    chart = unknown_chart(None)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            chart = to_json(chart_of(figure))
    except TooLarge as reason:
        say_left_out("chart data", reason)
    except Exception:
        # Any artist can be subclassed, and the picture is worth having without its numbers.
        pass
    return {"image/png": png.getvalue(), CHART: chart}
