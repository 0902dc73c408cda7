"""Text that is not what it seems: numbers, dates, missing values and misspelt levels.

Nothing here repairs data. Each function names the column, the value and the remedy.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping

from gamlite.errors import DataError, listing
from gamlite.runtime import warn

_PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_DRESSED_NUMBER = re.compile(r"\(?[-+−]?[$€£¥]?\s?[-−]?[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?[%$€£¥]?\)?")
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d{2,4}|\d\d?\.\d\d?\.\d{4}"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ]\d{2,4}|[A-Za-z]{3,9} \d\d?, \d{4})([ T]\d\d?:\d\d.*)?"
)
_MISSING_MARKS = frozenset(["", "-", "--", "?", ".", "n/a", "na", "nan", "null", "#n/a", "<na>", "n.a."])


def check_factor(label: str, counts: Mapping[Hashable, int]) -> None:
    """Refuse to take numbers or dates for a factor unasked. `counts` has the rows of each level."""
    rows = {text: count for level, count in counts.items() if not _is_missing(text := str(level).strip())}
    disguised = sum(count for text, count in rows.items() if _is_number(text) or _DATE.fullmatch(text))
    if 2 * disguised > sum(rows.values()):
        raise DataError(f"{why_not_numbers(label, list(counts))} For a factor, write factor({label}).")


def why_not_numbers(label: str, levels: list[Hashable]) -> str:
    """What keeps these values from being numbers, and what to do about it."""
    texts = [str(level) for level in levels]
    if date := next((text for text in texts if _DATE.fullmatch(text.strip())), None):
        return f"{label!r} holds dates as text, such as {date!r}. Convert it with pd.to_datetime(..., format=)."
    if not any(_is_number(text.strip()) for text in texts):
        return f"{label!r} holds text, such as {listing(map(repr, texts[:3]))}, where numbers are needed."
    odd = [text for text in texts if not _PLAIN_NUMBER.fullmatch(text.strip())]
    if not odd:
        return f"{label!r} holds numbers as text or levels, such as {texts[0]!r}. Convert it with pd.to_numeric."
    words = [text for text in odd if not _is_number(text.strip())]
    dressed = [text for text in odd if _is_number(text.strip())]
    reasons = [_why_dressed(dressed)] if dressed else []
    if words:
        reasons.append(
            f"It has {listing(map(repr, words))} among the numbers. If that marks a missing value, "
            f"read the file with na_values={words[:6]}."
        )
    return f"{label!r} holds numbers as text. {' '.join(reasons)}"


def _why_dressed(texts: list[str]) -> str:
    if comma := next((text for text in texts if "," in text), None):
        return (
            f"It has a comma in {comma!r}. Read the file with decimal=',' for a decimal comma, "
            "or with thousands=',' for a thousands separator."
        )
    return f"It has a symbol or a thousands separator in {texts[0]!r}. Remove it, then use pd.to_numeric."


def warn_of_doubtful_levels(label: str, levels: tuple[Hashable, ...]) -> None:
    spellings = defaultdict(list)
    for level in levels:
        if isinstance(level, str):
            spellings[" ".join(level.split()).casefold()].append(level)
    if twins := [" and ".join(map(repr, group)) for group in spellings.values() if len(group) > 1]:
        warn(
            f"Levels of {label!r} differ only by letter case or spaces, and were kept apart: "
            f"{listing(twins)}. To merge them, use .str.strip().str.lower()."
        )
    if marks := [level for key, group in spellings.items() if key in _MISSING_MARKS for level in group]:
        warn(
            f"{label!r} has the level {listing(map(repr, marks))}. If that marks a missing value, "
            f"read the file with na_values={marks}."
        )


def _is_number(text: str) -> bool:
    return _DRESSED_NUMBER.fullmatch(text) is not None


def _is_missing(text: str) -> bool:
    return text.casefold() in _MISSING_MARKS
