"""Text that is not what it seems: numbers, dates, missing values and misspelt levels.

Nothing here repairs data. Each function names the column, the value and the remedy.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import filterfalse

import numpy as np

from gamlite.errors import DataError, listing
from gamlite.runtime import warn

_PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_DRESSED_NUMBER = re.compile(r"['(]?[-+−]?[$€£¥]?\s?[-−]?[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?[-%$€£¥]?\)?")
_MEASURE = re.compile(r"([<>≤≥~]=?|[A-Z]{3} )? ?[-+−]?\d[\d.,]*\s?(?P<unit>°?[^\W\d_]{1,7}(/\w{1,3})?[²³]?|°)?")
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d{2,4}|\d\d?\.\d\d?\.\d{4}"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ]\d{2,4}|[A-Za-z]{3,9} \d\d?, \d{4})([ T]\d\d?:\d\d.*)?"
)
_TIME = re.compile(r"(\d+ days? )?\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?")
_MISSING_MARKS = frozenset(
    ["", "-", "--", "–", "—", "?", ".", "n/a", "na", "nan", "nat", "null", "<na>", "n.a.", "\\n"]
) | {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
_TRUTH = {"false": False, "no": False, "f": False, "n": False, "true": True, "yes": True, "t": True, "y": True}
# A few doses, such as "10 mg", or times of day make a fine factor. More than this many are measurements.
_MOST_MEASURED_LEVELS = 24
# A column of more levels than this, such as ids, is judged by this many of its rows.
_MOST_EXAMINED = 50_000


def check_factor(label: str, counts: Mapping[Hashable, int]) -> None:
    """Refuse to take numbers or dates for a factor unasked. `counts` has the rows of each level."""
    rows = [(text, count) for level, count in _examined(counts).items() if not _is_missing(text := str(level).strip())]
    patterns = [_DRESSED_NUMBER, _DATE]
    if len(rows) > _MOST_MEASURED_LEVELS:
        patterns += [_TIME, _MEASURE] if _units(text for text, _ in rows) <= 2 else [_TIME]
    disguised = sum(count for text, count in rows if any(pattern.fullmatch(text) for pattern in patterns))
    if 2 * disguised > sum(count for _, count in rows):
        raise DataError(f"{why_not_numbers(label, list(counts))} For a factor, write factor({label}).")


def _examined(counts: Mapping[Hashable, int]) -> Mapping[Hashable, int]:
    if len(counts) <= _MOST_EXAMINED:
        return counts
    levels, ends = list(counts), np.cumsum(list(counts.values()))
    return Counter(levels[place] for place in ends.searchsorted(np.linspace(1, ends[-1], _MOST_EXAMINED)))


def _units(texts: Iterable[str]) -> int:
    """Codes such as "7a" and "7b" have many endings, where measurements have one or two."""
    return len({match["unit"] for text in texts if (match := _MEASURE.fullmatch(text))} - {None})


def check_outcomes(label: str, failure: Hashable, success: Hashable) -> None:
    """Sorting by code point puts 'Yes' before 'no', and one outcome's second spelling after its first."""
    if _folded(failure) == _folded(success) or (_TRUTH.get(_folded(failure)) and _folded(success) in _TRUTH):
        raise DataError(
            f"{label!r} has the outcomes {failure!r} and {success!r}, and its spelling would make {success!r} "
            "the success. Clean it with .str.strip().str.lower(), or name the success with I(... == 'level')."
        )


def why_not_numbers(label: str, levels: list[Hashable]) -> str:
    """What keeps these values from being numbers, and what to do about it."""
    texts = [str(level) for level in levels]
    if len(texts) > 1 and (header := next((text for text in texts if text.strip() == label), None)):
        return (
            f"{label!r} holds its own header, {header!r}, as a value, which made the column text. "
            "Leave repeated header rows out with skiprows= when you read the file."
        )
    # One pass sets the plain numbers aside, as there may be millions.
    others = list(filterfalse(_PLAIN_NUMBER.fullmatch, texts))
    if date := _first(_DATE, others):
        odd = next((text for text in texts if not _DATE.fullmatch(text.strip())), None)
        return f"{label!r} holds dates as text, such as {date!r}. Convert it with pd.to_datetime(..., format=)." + (
            "" if odd is None else f" If {odd!r} marks a missing value, add errors='coerce'."
        )
    if time := _first(_TIME, others):
        return f"{label!r} holds times as text, such as {time!r}. Convert it with pd.to_timedelta."
    words = [text for text in others if not _is_number(text.strip())]
    if len(words) == len(texts):
        is_truth = all(_folded(text) in _TRUTH or _is_missing(text.strip()) for text in texts)
        remedy = " Map it to True and False, or read the file with true_values= and false_values=." if is_truth else ""
        return f"{label!r} holds text, such as {listing(map(repr, texts[:3]))}, where numbers are needed.{remedy}"
    dressed = [text for text in others if _is_number(bare := text.strip()) and not _PLAIN_NUMBER.fullmatch(bare)]
    if not (words or dressed):
        return (
            f"{label!r} holds numbers as text or levels, such as {texts[0]!r}. Convert it with pd.to_numeric, "
            "after dropping any row of units or notes."
        )
    reasons = [_why_dressed(dressed)] if dressed else []
    if words:
        reasons.append(
            f"It has {listing(map(repr, words))} among the numbers. If that marks a missing value, "
            f"read the file with na_values={words[:6]}; otherwise correct or drop the row."
        )
    return f"{label!r} holds numbers as text. {' '.join(reasons)}"


def _why_dressed(texts: list[str]) -> str:
    if comma := next((text for text in texts if "," in text), None):
        return (
            f"It has a comma in {comma!r}. Read the file with decimal=',' for a decimal comma, "
            "or with thousands=',' for a thousands separator."
        )
    return f"It has a symbol, a unit or a thousands separator in {texts[0]!r}. Remove it, then use pd.to_numeric."


def warn_of_doubtful_levels(label: str, levels: tuple[Hashable, ...]) -> None:
    if str not in set(map(type, levels)):
        return
    keys = list(map(_folded, levels))
    if len(set(keys)) == len(keys) and _MISSING_MARKS.isdisjoint(keys):
        return
    spellings = defaultdict(list)
    for key, level in zip(keys, levels, strict=True):
        spellings[key].append(level)
    if twins := [" and ".join(map(repr, group)) for group in spellings.values() if len(group) > 1]:
        warn(
            f"Levels of {label!r} differ only by letter case, spaces or type, and were kept apart: "
            f"{listing(twins)}. To merge them, use .astype('string').str.strip().str.lower()."
        )
    if marks := [level for key, group in spellings.items() if key in _MISSING_MARKS for level in group]:
        warn(
            f"{label!r} has the level {listing(map(repr, marks))}. If that marks a missing value, "
            f"read the file with na_values={marks}."
        )


def warn_of_near_misses(wanted: Hashable, levels: Iterable[Hashable]) -> None:
    """A comparison with `wanted` passes over its other spellings."""
    key = _folded(wanted)
    if near := [level for level in levels if level != wanted and _folded(level) == key]:
        warn(
            f"The data has {listing(map(repr, near))}, which differs from {wanted!r} only by letter case or spaces, "
            "and counts as unequal to it. Spell the two alike."
        )


def respelling(unseen: Sequence[Hashable], levels: Iterable[Hashable]) -> str:
    """A sentence on an unseen level that is only a fitted one spelt another way, or a gap; or else nothing."""
    fitted = {_folded(level): level for level in levels}
    for level in unseen:
        if (key := _folded(level)) in fitted:
            return (
                f" {level!r} differs from {fitted[key]!r} only by letter case, spaces or type: "
                "prepare the new rows as the fitted ones were."
            )
        if key in _MISSING_MARKS:
            return f" If {level!r} marks a missing value, replace it with None, and the row will get NaN."
    return ""


def _folded(level: Hashable) -> str:
    if isinstance(level, str) and level.isascii() and level.isalnum():
        # As most ids are, of which there may be very many.
        return level.lower()
    text = " ".join(unicodedata.normalize("NFKC", str(level)).split()).casefold()
    return text if text.isprintable() else "".join(filter(str.isprintable, text))


def _first(pattern: re.Pattern[str], texts: list[str]) -> str | None:
    return next((text for text in texts if pattern.fullmatch(text.strip())), None)


def _is_number(text: str) -> bool:
    return bool(_DRESSED_NUMBER.fullmatch(text) or _MEASURE.fullmatch(text))


def _is_missing(text: str) -> bool:
    return text.casefold() in _MISSING_MARKS
