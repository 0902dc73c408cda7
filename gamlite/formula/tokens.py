"""A formula's text as tokens, and errors that point into it."""

import re
from typing import NamedTuple

from gamlite.errors import FormulaError

MAX_NESTING = 50
_CLOSERS = {"(": ")", "[": "]"}
_TOKEN = re.compile(
    r"""\s*
    (?: (?:base|stats|splines|mgcv|gam|rms|survival) :: (?=\w) )?  # R's packages, whose functions are built in here
    (?:
      (?P<number> (?:\d+\.?\d*|\.\d+) (?:[eE][-+]?\d+)? L? (?![\w.]) )
    | (?P<name> (?:[^\W\d]|\.(?=[\w.])) [\w.]* )
    | (?P<quoted> `[^`]+` )
    | (?P<string> "(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\.)*' )
    | (?P<symbol> %in% | %/% | %% | \*\* | // | [<>=!]= | && | \|\| | [-+*/^:~,=<>!&|%()\[\].] )
    | (?P<stray> \S )
    )""",
    re.VERBOSE,
)


class Token(NamedTuple):
    kind: str
    text: str
    start: int


def tokenize(formula: str) -> list[Token]:
    """The tokens, with brackets known to pair up, and an "end" token last."""
    tokens: list[Token] = []
    opened: list[Token] = []
    for match in _TOKEN.finditer(formula.rstrip()):
        kind = str(match.lastgroup)
        token = Token(kind, match[kind], match.start(kind))
        if token.text == "$":
            raise error_at(
                formula, token, "For R's d$x, write x and pass d as the data. Put an odd name in `backticks`."
            )
        if kind == "stray":
            unclosed = token.text in "`'\""
            problem = "This quote is never closed" if unclosed else f"{token.text!r} has no meaning here"
            raise error_at(formula, token, f"{problem}. Put an unusual column name in `backticks`.")
        if token.text in _CLOSERS:
            opened.append(token)
            if len(opened) > MAX_NESTING:
                raise error_at(formula, token, f"Brackets are nested more than {MAX_NESTING} deep.")
        elif token.text in _CLOSERS.values() and (not opened or _CLOSERS[opened.pop().text] != token.text):
            raise error_at(formula, token, "This bracket closes nothing.")
        tokens.append(token)
    if opened:
        raise error_at(formula, opened[-1], "This bracket is never closed.")
    return [*tokens, Token("end", "", len(formula))]


def error_at(formula: str, token: Token, message: str) -> FormulaError:
    """An error that shows the formula, with a caret under the token."""
    first = max(token.start - 60, 0)
    shown = re.sub(r"\s", " ", formula[first : token.start + 60])
    return FormulaError(f"{message}\n    {shown}\n    {' ' * (token.start - first)}^")
