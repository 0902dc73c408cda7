"""Tables and lines as plain text, and as HTML in which the user's text stays text."""

import html
import textwrap
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

WIDTH = 100
_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
STAR_LEGEND = "Signif. codes: 0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"


class Section(NamedTuple):
    """A heading over lines, a table, or both. `headers` replace the table's column names, and `missing` its NaNs."""

    heading: str = ""
    lines: Sequence[str] = ()
    table: pd.DataFrame | None = None
    headers: Sequence[str] | None = None
    missing: str = "NA"


def notes_sections(notes: Sequence[str]) -> list[Section]:
    """One section, or none if there are no notes."""
    return [Section("Notes:", [f"- {note}" for note in notes])] if notes else []


def number(value: float, digits: int = 4) -> str:
    """To this many significant digits, but never fewer than the whole part has."""
    if not np.isfinite(value):
        return "NA" if np.isnan(value) else f"{value:g}"
    return f"{value:.0f}" if 10**digits <= abs(value) + 0.5 < 1e12 else f"{value:.{digits}g}"


def pvalue(value: float) -> str:
    if np.isnan(value):
        return "NA"
    if value < 2e-16:
        return "< 2e-16"
    if value < 1e-4:
        return f"{value:.2e}"
    return f"{value:.5f}" if value < 1e-3 else f"{value:.4f}"


def _column(name: str, values: Sequence[float]) -> list[str]:
    if name.startswith("pvalue"):
        return [f"{pvalue(p)} {next((stars for limit, stars in _STARS if p < limit), ''):3}" for p in values]
    sizes = [abs(value) for value in values if np.isfinite(value) and value]
    if name in ("statistic", "edf", "ref_df") and max(sizes, default=0) < 1e9:
        style = ".3f"
    elif not sizes or all(float(size).is_integer() and size < 1e12 for size in sizes):
        style = ".0f"
    elif min(sizes) >= 1e-5 and max(sizes) < min(1e9, 1e7 * min(sizes)):
        style = f".{int(np.clip(3 - np.floor(np.log10(min(sizes))), 0, 7))}f"
    else:
        # No one number of decimals suits them all.
        return [number(value) for value in values]
    return [format(value, style) if np.isfinite(value) else number(value) for value in values]


def as_label(label: object) -> str:
    if isinstance(label, tuple):
        return ", ".join(map(as_label, label))
    if isinstance(label, float):
        # The whole part is never cut short, as it may be an id.
        return number(label, 6)
    return " ".join(str(label).splitlines())


def _cells(section: Section) -> list[list[str]]:
    """The table by column, each with its header first."""
    assert section.table is not None
    names = list(map(str, section.table.columns))
    columns = [["", *map(as_label, section.table.index)]]
    for name, header, (_, values) in zip(names, section.headers or names, section.table.items(), strict=True):
        if pd.api.types.is_string_dtype(values):
            cells = values.tolist()
        else:
            cells = [cell.replace("NA", section.missing) for cell in _column(name, values.astype(float).tolist())]
        # The header of a p-value stands over its number, and not over its stars.
        columns.append([f"{header}    " if name.startswith("pvalue") else header, *cells])
    return columns


def _padded(cells: list[str], justify: Callable[[str, int], str]) -> list[str]:
    width = max(map(len, cells))
    return [justify(cell, width) for cell in cells]


def as_text(sections: Sequence[Section]) -> str:
    blocks = []
    for section in sections:
        lines = [section.heading] if section.heading else []
        if section.table is not None:
            labels, *columns = _cells(section)
            padded = [_padded(labels, str.ljust), *(_padded(cells, str.rjust) for cells in columns)]
            lines += ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]
        lines += [textwrap.fill(line, WIDTH, subsequent_indent="  ", break_on_hyphens=False) for line in section.lines]
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def _escaped(text: str) -> str:
    # Notebooks typeset what lies between two dollars, unless an element splits them.
    return html.escape(text).replace("$", "<span>$</span>")


def as_html(sections: Sequence[Section]) -> str:
    parts = []
    for section in sections:
        if section.heading:
            title, *rest = map(_escaped, section.heading.split("\n"))
            parts.append(f"<p>{'<br>'.join([f'<strong>{title}</strong>', *rest])}</p>")
        if section.table is not None:
            header, *rows = ([_escaped(cell.strip()) for cell in row] for row in zip(*_cells(section), strict=True))
            body = "".join(
                f'<tr><th style="text-align:left">{label}</th>{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>'
                for label, *cells in rows
            )
            head = "".join(f"<th>{cell}</th>" for cell in header)
            parts.append(f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>")
        if section.lines:
            parts.append(f"<p>{'<br>'.join(map(_escaped, section.lines))}</p>")
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


class Report:
    """Prints as text, and renders in notebooks."""

    def __init__(self, sections: Sequence[Section]) -> None:
        self._sections = tuple(sections)

    def __repr__(self) -> str:
        return as_text(self._sections)

    def _repr_html_(self) -> str:
        return as_html(self._sections)


class PrintedFrame(pd.DataFrame):
    """A DataFrame that prints as R's tables do. Whatever is derived from it is a plain DataFrame."""

    _metadata = ["_caption", "_captioned"]  # noqa: RUF012
    _caption = Section()
    _captioned: Sequence[str] = ()
    # A longer table shows the rows of a few values of its first variable, evenly spaced.
    _most_rows: float = np.inf

    def captioned(self, heading: str, headers: Sequence[str], lines: Sequence[str], missing: str = "") -> Self:
        self._caption, self._captioned = Section(heading, lines, None, headers, missing), tuple(self.columns)
        return self

    def _sections(self) -> list[Section]:
        caption, shown = self._caption, self
        if len(self) > self._most_rows:
            codes, values = pd.factorize(self.index.get_level_values(0))
            count = max(12 * len(values) // len(self), 3)
            shown = self[np.isin(codes, np.linspace(0, len(values) - 1, count).round())].head(int(self._most_rows))
            caption = caption._replace(lines=[f"{len(shown)} of {len(self):,} rows are shown.", *caption.lines])
        return [Section(caption.heading), caption._replace(heading="", table=shown)]

    def _is_intact(self) -> bool:
        return tuple(self.columns) == self._captioned and all(dtype.kind == "f" for dtype in self.dtypes)

    def __repr__(self) -> str:
        return as_text(self._sections()) if self._is_intact() else super().__repr__()

    def _repr_html_(self) -> str | None:
        return as_html(self._sections()) if self._is_intact() else super()._repr_html_()
