"""Plots in the reports' style, drawn without pyplot's global state."""

import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from artauth.reports.html import encode_data_uri

TEXT_COLOR = "#2b2622"
ACCENT_COLOR = "#9c4221"
MUTED_COLOR = "#7d746b"


def render_plot_uri(
    draw: Callable[[Axes], object],
    *,
    x_label: str,
    y_label: str,
    size_inches: tuple[float, float] = (5.4, 3.0),
) -> str:
    """Call `draw` on axes with the labels `x` and `y`, and return the plot as an SVG data URI."""
    figure = Figure(figsize=size_inches, layout="constrained")
    axes = figure.subplots()
    draw(axes)
    axes.set_xlabel(x_label, color=TEXT_COLOR, parse_math=False)
    axes.set_ylabel(y_label, color=TEXT_COLOR, parse_math=False)
    axes.tick_params(colors=MUTED_COLOR)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["bottom", "left"]].set_color(MUTED_COLOR)
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", transparent=True, metadata={"Date": None, "Creator": None})
    return encode_data_uri(svg.getvalue(), "image/svg+xml")


def render_curves_uri(history: Sequence[Mapping[str, Any]], metric: str) -> str:
    """Plot the training and validation values of `metric` by step, and return a data URI."""

    def draw_curves(axes: Axes) -> None:
        steps = [record["step"] for record in history]
        for label, prefix, color in (
            ("Training", "", MUTED_COLOR),
            ("Validation", "validation_", ACCENT_COLOR),
        ):
            values = [record[prefix + metric] for record in history]
            axes.plot(steps, values, ".-", color=color, label=label)
        axes.legend(frameon=False)

    return render_plot_uri(draw_curves, x_label="Step", y_label=metric.capitalize())
