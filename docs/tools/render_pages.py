"""Run the examples of the manual's pages, and write their output and pictures into them.

Usage: python docs/tools/render_pages.py [page.md ...]

A `text` block straight after a `python` block holds what that prints, and its warnings. A picture in docs/pictures/
that comes next is the figure that it drew last. An example with neither is only run.
"""

import io
import re
import sys
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

import gamlite as gl

ROOT = Path(__file__).resolve().parents[2]
MOST_PIXELS_WIDE, MOST_BYTES = 1200, 60_000
LINES = r"(?:(?!```).*\n)*"
EXAMPLE = re.compile(
    rf"^```python\n(?P<code>{LINES})```\n"
    rf"(?:\n```text\n(?P<output>{LINES})```\n)?"
    r"(?:\n!\[[^\]]*\]\((?P<picture>(?:docs/)?pictures/[^)]+)\))?",
    re.MULTILINE,
)


class Result(NamedTuple):
    example: re.Match[str]
    printed: str
    figure: Figure | None


def shrink(figure: Path | io.BytesIO, target: Path) -> None:
    """Save the figure with the largest palette that keeps the file small."""
    image = Image.open(figure).convert("RGB")
    image.thumbnail((MOST_PIXELS_WIDE, image.height))
    for colours in (256, 128, 64, 32):
        image.quantize(colours, Image.Quantize.MAXCOVERAGE).save(target, optimize=True)
        if target.stat().st_size <= MOST_BYTES:
            return
    raise ValueError(f"{target.name} takes over {MOST_BYTES:,} bytes. Draw it smaller.")


def printed_by(code: str, source: Path, namespace: dict) -> str:
    # By default pandas fits its tables to the terminal's width.
    layout = pd.option_context("display.width", 120, "display.max_columns", 20)
    with redirect_stdout(io.StringIO()) as stream, layout, warnings.catch_warnings():
        warnings.simplefilter("always", gl.GamliteWarning)
        warnings.showwarning = lambda message, category, *_: print(f"{category.__name__}: {message}")
        exec(compile(code, source, "exec"), namespace)
    return "\n".join(line.rstrip() for line in stream.getvalue().splitlines()).strip("\n")


def run_examples(page: Path) -> Iterator[Result]:
    """Run the page from top to bottom, as one program."""
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for example in EXAMPLE.finditer(text):
        # Padded, so that a traceback gives the line of the page.
        printed = printed_by("\n" * text.count("\n", 0, example.start("code")) + example["code"], page, namespace)
        yield Result(example, printed, plt.gcf() if plt.get_fignums() else None)
        plt.close("all")


def render(page: Path) -> Path:
    plt.switch_backend("Agg")
    text, pieces, done = page.read_text(encoding="utf-8"), [], 0
    with TemporaryDirectory() as folder, chdir(folder):
        for example, printed, figure in run_examples(page):
            if example["output"] is not None:
                pieces += [text[done : example.start("output")], printed, "\n"]
                done = example.end("output")
            if example["picture"]:
                if figure is None:
                    raise ValueError(f"The example before {example['picture']} draws nothing.")
                figure.savefig(drawn := io.BytesIO(), format="png")
                shrink(drawn, page.parent / example["picture"])
    page.write_text("".join(pieces) + text[done:], encoding="utf-8")
    return page


if __name__ == "__main__":
    (ROOT / "docs" / "pictures").mkdir(exist_ok=True)
    pages = [Path(name).resolve() for name in sys.argv[1:]] or [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    # A process for each, so that no page's settings reach the next.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for written in pool.map(render, pages):
            print(written.relative_to(ROOT))
