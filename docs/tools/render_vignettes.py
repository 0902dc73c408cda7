"""Run the vignettes, and write each as a page in docs/vignettes/, with its output and figures.

Usage: python docs/tools/render_vignettes.py [name ...]
"""

import io
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import jupytext
from PIL import Image

ROOT = Path(__file__).resolve().parents[2]
SOURCES, PAGES = ROOT / "vignettes", ROOT / "docs" / "vignettes"
MOST_PIXELS_WIDE, MOST_BYTES = 1200, 60_000


def shrink(figure: Path, target: Path) -> None:
    """Save the figure with the largest palette that keeps the file small."""
    image = Image.open(figure).convert("RGB")
    image.thumbnail((MOST_PIXELS_WIDE, image.height))
    for colours in (256, 128, 64, 32):
        image.quantize(colours, Image.Quantize.MAXCOVERAGE).save(target, optimize=True)
        if target.stat().st_size <= MOST_BYTES:
            return
    raise ValueError(f"{figure.name} takes over {MOST_BYTES:,} bytes. Draw it smaller.")


def run_cell(code: str, namespace: dict) -> list[str]:
    """The cell, what it prints and the figures that it saves, as blocks of Markdown."""
    with redirect_stdout(io.StringIO()) as stream:
        exec(code, namespace)
    blocks = [f"```python\n{code}\n```"]
    if printed := "\n".join(line.rstrip() for line in stream.getvalue().splitlines()).strip("\n"):
        blocks.append(f"```text\n{printed}\n```")
    for figure in sorted(Path("figures").glob("*.png"), key=os.path.getmtime):
        shrink(figure, PAGES / figure.name)
        blocks.append(f"![{figure.stem.replace('-', ' ')}]({figure.name})")
        figure.unlink()
    return blocks


def render(name: str) -> Path:
    cells = jupytext.read(SOURCES / f"{name}.py").cells
    for old in PAGES.glob(f"{name}-*.png"):
        old.unlink()
    blocks = [f"<!-- Written by docs/tools/render_vignettes.py. Edit vignettes/{name}.py instead. -->"]
    namespace = {"__name__": "__main__"}
    with TemporaryDirectory() as folder, chdir(folder):
        for cell in cells:
            blocks += run_cell(cell.source, namespace) if cell.cell_type == "code" else [cell.source]
    blocks.append(f"To run all this: `python vignettes/{name}.py`.\n")
    page = PAGES / f"{name}.md"
    page.write_text("\n\n".join(blocks), encoding="utf-8")
    return page


if __name__ == "__main__":
    # pandas fits its tables to the terminal's width.
    os.environ.update(MPLBACKEND="Agg", COLUMNS="120")
    PAGES.mkdir(exist_ok=True)
    names = sys.argv[1:] or sorted(source.stem for source in SOURCES.glob("*.py"))
    # A process for each, so that no vignette's settings reach the next.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for written in pool.map(render, names):
            print(written.relative_to(ROOT))
