"""Run the vignettes, and write each as a page in docs/vignettes/, with its output and figures.

Usage: python docs/tools/render_vignettes.py [name ...]
"""

import os
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import jupytext
import matplotlib.pyplot as plt
from render_pages import ROOT, printed_by, shrink

SOURCES, PAGES = ROOT / "vignettes", ROOT / "docs" / "vignettes"


def run_cell(code: str, source: Path, namespace: dict) -> list[str]:
    """The cell, what it prints and the figures that it saves, as blocks of Markdown."""
    blocks = [f"```python\n{code}\n```"]
    if printed := printed_by(code, source, namespace):
        blocks.append(f"```text\n{printed}\n```")
    for figure in sorted(Path("figures").glob("*.png"), key=os.path.getmtime):
        shrink(figure, PAGES / figure.name)
        blocks.append(f"![{figure.stem.replace('-', ' ')}]({figure.name})")
        figure.unlink()
    return blocks


def render(name: str) -> Path:
    plt.switch_backend("Agg")
    source = SOURCES / f"{name}.py"
    for old in PAGES.glob(f"{name}-*.png"):
        old.unlink()
    blocks = [f"<!-- Written by docs/tools/render_vignettes.py. Edit vignettes/{name}.py instead. -->"]
    namespace = {"__name__": "__main__"}
    with TemporaryDirectory() as folder, chdir(folder):
        for cell in jupytext.read(source).cells:
            blocks += run_cell(cell.source, source, namespace) if cell.cell_type == "code" else [cell.source]
    blocks.append(f"To run all this: `python vignettes/{name}.py`.\n")
    page = PAGES / f"{name}.md"
    page.write_text("\n\n".join(blocks), encoding="utf-8")
    return page


if __name__ == "__main__":
    PAGES.mkdir(exist_ok=True)
    names = sys.argv[1:] or sorted(source.stem for source in SOURCES.glob("*.py"))
    # A process for each, so that no vignette's settings reach the next.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for written in pool.map(render, names):
            print(written.relative_to(ROOT))
