"""Jupyter's bundles of media types, as results in E2B's formats."""

from __future__ import annotations

import base64
import json
import re
import sys
from contextlib import suppress
from typing import Any

from kernel_channel import Channel
from kernel_values import TooLarge, columns_of, is_a, to_json

Bundle = dict[str, Any]

DATA = "application/vnd.stockade.data+json"
CHART = "application/vnd.stockade.chart+json"
TEXT_FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/javascript": "javascript",
}
MAX_RESULT_BYTES = 15 << 20
MAX_ERROR_CHARACTERS = 200_000


def say_left_out(name: str, reason: object) -> None:
    print(f"stockade: the result's {name} is left out: {reason}. Write it to a file instead.", file=sys.stderr)


def more_forms(value: object) -> Bundle:
    """What E2B's clients get beyond what Jupyter would show."""
    try:
        if isinstance(value, (list, dict)):
            with suppress(TypeError):
                return {"application/json": to_json(value)}
        elif is_a(value, "pandas", "DataFrame"):
            return {DATA: columns_of(value)}
        elif is_a(value, "matplotlib.figure", "Figure"):
            from kernel_figures import forms_of

            return forms_of(value)
    except TooLarge as reason:
        say_left_out("json" if isinstance(value, (list, dict)) else "data", reason)
    return {}


def formats_of(bundle: Bundle) -> dict[str, Any]:
    formats: dict[str, Any] = {}
    for media_type, value in bundle.items():
        if isinstance(value, bytes):
            value = base64.b64encode(value).decode()
        if media_type in TEXT_FORMATS:
            formats[TEXT_FORMATS[media_type]] = "".join(value) if isinstance(value, list) else str(value)
        elif media_type in (DATA, CHART):
            formats["data" if media_type == DATA else "chart"] = value
        else:
            try:
                value = to_json(value, others_as_text=True)
            except TooLarge as reason:
                say_left_out(media_type, reason)
                continue
            if media_type == "application/json":
                formats["json"] = value
            else:
                formats.setdefault("extra", {})[media_type] = value
    text = formats.get("text", "")
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        formats["text"] = text[1:-1]
    return formats


def send_result(channel: Channel, bundle: Bundle, *, main: bool) -> None:
    """One form that is too large does not cost the others."""
    formats = formats_of(bundle)
    sizes = {name: len(json.dumps(value)) for name, value in formats.items()}
    while sum(sizes.values()) > MAX_RESULT_BYTES:
        largest = max(sizes, key=sizes.__getitem__)
        del sizes[largest], formats[largest]
        say_left_out(largest, f"a result may have {MAX_RESULT_BYTES >> 20}MiB")
    if formats:
        channel.send("result", main=main, formats=formats)
        if not main:
            channel.await_agent()


def send_error(channel: Channel, name: str, value: str, traceback: list[str]) -> None:
    def plain(text: str) -> str:
        half = MAX_ERROR_CHARACTERS // 2
        if len(text) > MAX_ERROR_CHARACTERS:
            text = f"{text[:half]} […] {text[-half:]}"
        return re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", text)

    channel.send("error", name=name, value=plain(value), traceback=plain("\n".join(traceback)))
