"""Telling whether this is a notebook, and showing things there. IPython is never imported from elsewhere."""

import base64
import sys
from typing import Any


def is_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


def image_tag(data: bytes, kind: str = "png") -> str:
    return f'<img src="data:image/{kind};base64,{base64.b64encode(data).decode()}" style="max-width: 100%">'


class Output:
    """A place below the running cell, which each `show` fills anew."""

    def __init__(self) -> None:
        self._handle: Any = None

    def show(self, html: str) -> None:
        if self._handle is None:
            display = sys.modules["IPython.display"].display
            self._handle = display({"text/html": html}, raw=True, display_id=True)
        else:
            self._handle.update({"text/html": html}, raw=True)
