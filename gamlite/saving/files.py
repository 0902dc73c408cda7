"""`Fit.save` and `load`."""

import os
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import gamlite
from gamlite.arrays import Array
from gamlite.data.outline import refuse_without_rows
from gamlite.data.source import Snapshot, Source
from gamlite.errors import DataError, check_choice
from gamlite.fit import Fit
from gamlite.formula.scope import Scope, caller_scope
from gamlite.results.rowless import without_rows
from gamlite.runtime import computation, muted
from gamlite.saving.archive import read_document, read_pools, write_archive
from gamlite.saving.codec import Decoder, Encoder
from gamlite.saving.functions import Probe, check_probes, find_functions, probes_of

FORMAT = "gamlite fit"


def _from_version_1(document: dict[str, Any]) -> dict[str, Any]:
    added: dict[str, Any] = {
        "data.type": {"is_ordered": False},
        "data.outline": {"means": {"dict": [[], []]}},
        "solution": {"divergence": None},
    }
    return document | {"records": [[kind, fields | added.get(kind, {})] for kind, fields in document["records"]]}


# When a saved record changes, add a function here that turns a document of the last version into one of the next.
MIGRATIONS: tuple[Callable[[dict[str, Any]], dict[str, Any]], ...] = (_from_version_1,)
VERSION = 1 + len(MIGRATIONS)


def save(fit: Fit, path: str | os.PathLike[str], rows: bool) -> None:
    check_choice("rows", rows, (False, True))
    target, model = Path(path).expanduser(), fit._model
    if rows:
        _check_rows_at_hand(model.source)
    encoder = Encoder(rows)
    # Any warning here is one that the fit gave already.
    with muted():
        root = encoder.encode(fit if rows else replace(fit, _model=without_rows(model)))
        probes = tuple(probe for call in encoder.calls for probe in probes_of(model, call))
    functions = {call.name: call.function for call in encoder.calls}
    document = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": gamlite.__version__,
        "functions": list(functions),
        "fit": root,
        "probes": encoder.encode(probes),
        "records": encoder.records,
    }
    pools = encoder.packer.pools()
    # A file that load would refuse is found out now, while the fit is still at hand.
    _built(document, pools, functions)
    write_archive(target, document, pools)


def _check_rows_at_hand(source: Source) -> None:
    if not source.has_rows:
        refuse_without_rows("rows=True")
    if not isinstance(source, Snapshot):
        raise DataError("A fit to Parquet or Dask holds no rows to save. Leave out rows=True, and keep the data.")


def load(path: str | os.PathLike[str], *, env: Scope | None = None) -> Fit:
    """Read a fit that `Fit.save` wrote. No code comes from the file.

    Args:
        path: The file.
        env: Your own functions that the formula calls, by name. By default they are looked for among
            those that the calling module defines.

    Raises:
        ValueError: If the file is damaged, is no saved fit, or comes from a newer gamlite.
        FormulaError: If one of your functions is missing, or gives other values than it did.
    """
    scope, name = caller_scope(env), repr(os.fspath(path))
    with computation():
        with Path(path).expanduser().open("rb") as file:
            with _blaming(name):
                document = read_document(archive := zipfile.ZipFile(file))
                version = _version_of(document)
            if version > VERSION:
                raise ValueError(
                    f"{name} was saved by a newer gamlite ({document.get('written_by')!s:.20}), in version {version} "
                    f"of the format, and this one reads up to version {VERSION}. Upgrade gamlite."
                )
            with _blaming(name):
                for migrate in MIGRATIONS[version - 1 :]:
                    document = migrate(document)
                pools, wanted = read_pools(archive), list(map(str, document["functions"]))
        functions = find_functions(wanted, scope, env is not None, name)
        with _blaming(name):
            fit, probes = _built(document, pools, functions)
        check_probes(probes, name)
    return fit


def _version_of(document: Any) -> int:
    if isinstance(document, dict) and document.get("format") == FORMAT:
        version = document.get("version")
        if type(version) is int and version >= 1:
            return version
    raise ValueError("it does not state its format and version")


def _built(
    document: dict[str, Any], pools: Mapping[str, Array], functions: Mapping[str, Any]
) -> tuple[Fit, tuple[Probe, ...]]:
    decoder = Decoder(document["records"], pools, functions)
    fit, probes = decoder.decode(document["fit"]), decoder.decode(document["probes"])
    if not (isinstance(fit, Fit) and all(isinstance(probe, Probe) for probe in probes)):
        raise ValueError("it holds no fit")
    return fit, probes


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    """Bad bytes make zipfile, zlib, json, NumPy and pandas raise errors of nearly every class."""
    try:
        yield
    except MemoryError as error:
        raise ValueError(f"{name} is too large for memory, or is damaged.") from error
    except Exception as error:
        raise ValueError(f"{name} is damaged, or is not a fit saved by gamlite: {error}.") from error
