"""The manual is true: its examples and vignettes run, and what it points to exists."""

import os
import re
import runpy
import subprocess
import sys
from decimal import Decimal
from pathlib import Path
from unittest.mock import patch

import pytest

import gamlite as gl
from gamlite.families import FAMILIES
from gamlite.terms.learn import BASES
from gamlite.terms.smooth_bases import CURVES

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]
VIGNETTES = sorted((ROOT / "vignettes").glob("*.py"))
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")
TOOL = runpy.run_path(DOCS / "tools" / "render_pages.py")
EXAMPLE, run_examples = TOOL["EXAMPLE"], TOOL["run_examples"]


def read(path):
    return path.read_text(encoding="utf-8")


def prose(page):
    return FENCED.sub("", read(page))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    names = re.findall(r"^::: (\S+)", read(page), re.MULTILINE)
    return {*names, *(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)}


def each(name, paths):
    return pytest.mark.parametrize(name, paths, ids=lambda path: path.relative_to(ROOT).as_posix())


def assert_says_the_same(shown, printed, tool):
    """Libraries and machines differ in their last digits, and versions of pandas in their names for dtypes."""
    shown, printed = (re.sub(r"dtype: \w+", "", text) for text in (shown, printed))
    advice = f"Run docs/tools/{tool}.py: the page shows\n{shown}\nand the example prints\n{printed}"
    assert NUMBER.sub(" ", shown).split() == NUMBER.sub(" ", printed).split(), advice
    for old, new in zip(NUMBER.findall(shown), NUMBER.findall(printed), strict=True):
        exponent = Decimal(old).as_tuple().exponent
        last_digit = 10.0**exponent if "." in old else 0
        assert float(new) == pytest.approx(float(old), rel=1e-3, abs=1.5 * last_digit), advice


@each("page", [page for page in PAGES if "```python" in read(page)])
def test_examples_print_and_draw_what_their_page_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Leaving these undoes the options that a page sets, and the entries that the architecture's recipes add.
    with gl.options(), patch.dict(BASES), patch.dict(CURVES), patch.dict(FAMILIES):
        results = list(run_examples(page))
    assert len(results) == read(page).count("```python\n")
    for example, printed, figure in results:
        if example["output"] is None:
            assert "Warning: " not in printed
        else:
            assert_says_the_same(example["output"], printed, "render_pages")
        assert figure or not example["picture"]


def test_every_picture_is_drawn_by_an_example():
    drawn = {
        page.parent / found["picture"] for page in PAGES for found in EXAMPLE.finditer(read(page)) if found["picture"]
    }
    assert drawn == set(DOCS.glob("pictures/*"))


@each("script", VIGNETTES)
def test_vignette_prints_and_draws_what_its_page_shows(script, tmp_path):
    environment = os.environ | {"MPLBACKEND": "Agg", "PYTHONUTF8": "1", "COLUMNS": "120"}
    run = subprocess.run([sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, encoding="utf-8")
    assert run.returncode == 0, run.stderr
    assert "Warning" not in run.stderr
    blocks = FENCED.findall(read(DOCS / "vignettes" / f"{script.stem}.md"))
    assert_says_the_same("".join(text for kind, text in blocks if kind == "text"), run.stdout, "render_vignettes")
    shown = {figure.name for figure in (DOCS / "vignettes").glob(f"{script.stem}-*.png")}
    assert {figure.name for figure in (tmp_path / "figures").iterdir()} == shown


@each("script", VIGNETTES)
def test_vignette_page_is_current(script):
    page = iter(read(DOCS / "vignettes" / f"{script.stem}.md").splitlines())
    for line in read(script).splitlines():
        if line.strip("# ") and not line.startswith("# %%"):
            is_shown = any(shown in (line, line.removeprefix("# ")) for shown in page)
            assert is_shown, f"Run docs/tools/render_vignettes.py: the page lacks {line!r}"


@each("page", [*PAGES, *sorted(DOCS.glob("vignettes/*.md"))])
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_every_page_is_listed():
    for page in [*DOCS.glob("*.md"), *DOCS.glob("vignettes/*.md")]:
        path = page.relative_to(DOCS).as_posix()
        assert f" {path}\n" in read(DOCS / "tools" / "mkdocs.yml")
        assert path == "index.md" or f"(docs/{path})" in read(ROOT / "README.md")


def test_each_difference_from_r_names_a_test():
    differences = read(DOCS / "coming-from-r.md").partition("## Differences")[2].partition("\n## ")[0]
    rows = [row for row in differences.splitlines() if row.startswith("| ") and not row.startswith("| Case |")]
    assert rows
    for row in rows:
        tests = re.findall(r"(test_\w+\.py)::(test_\w+)", row)
        assert tests, row
        for file, name in tests:
            assert f"def {name}(" in read(ROOT / "tests" / file)


def test_the_reference_has_every_public_name():
    public = {name for name in dir(gl) if callable(getattr(gl, name))}
    assert public == set(re.findall(r"^::: gamlite\.(\w+)$", read(DOCS / "api.md"), re.MULTILINE))
