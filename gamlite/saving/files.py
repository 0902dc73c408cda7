"""Writing a fit to a file, and reading what a file holds."""

import os
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from gamlite.arrays import Array
from gamlite.data.outline import refuse_without_rows
from gamlite.data.source import Snapshot, Source
from gamlite.errors import DataError
from gamlite.results.model import Model
from gamlite.saving.archive import read_document, read_pools, write_archive
from gamlite.saving.codec import Decoder, Encoder
from gamlite.saving.probes import Predictions, Probe, probes_of
from gamlite.saving.version1 import Version1Decoder
from gamlite.state import Functions, Saved, UnknownContentError, require
from gamlite.version import __version__

FORMAT = "gamlite fit"
# A new kind of record, or a new optional key, needs no new version: an earlier release refuses it by name.
VERSION = 2
_DECODERS = {1: Version1Decoder, VERSION: Decoder}


class Contents(NamedTuple):
    fit: Any
    probes: tuple[Probe, ...]
    predictions: Predictions | None


def write_fit(fit: Saved, model: Model, path: str | os.PathLike[str], rows: bool) -> None:
    if rows:
        _check_rows_at_hand(model.source)
    encoder = Encoder(rows)
    root = encoder.encode(fit)
    probes = tuple(probe for call in encoder.calls for probe in probes_of(model, call))
    own = {call.name: call.function for call in encoder.calls if call.function}
    document = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "functions": list(own),
        "fit": root,
        "probes": encoder.encode(probes),
        "predictions": encoder.encode(Predictions.of(model)),
        "records": encoder.records,
    }
    pools, method = encoder.packer.pools(), model.recipe.function
    # A file that load would refuse is found out now, while the fit is still at hand.
    _contents(document, pools, Functions(own, {method.__name__: method}))
    write_archive(Path(path).expanduser(), document, pools)


def _check_rows_at_hand(source: Source) -> None:
    if not source.has_rows:
        refuse_without_rows("rows=True")
    if not isinstance(source, Snapshot):
        raise DataError("A fit to Parquet or Dask holds no rows to save. Leave out rows=True, and keep the data.")


def read_fit(path: str | os.PathLike[str], functions_named: Callable[[list[str]], Functions]) -> Contents:
    name = repr(os.fspath(path))
    with Path(path).expanduser().open("rb") as file:
        with _blaming(name):
            archive = zipfile.ZipFile(file)
            document = read_document(archive)
            version = _version_of(document)
        writer = f"{name} was saved by a newer gamlite ({document.get('written_by')!s:.20})"
        if version > VERSION:
            raise ValueError(
                f"{writer}, in version {version} of the format, and this one reads up to version {VERSION}. "
                "Upgrade gamlite."
            )
        with _blaming(name):
            pools, wanted = read_pools(archive), list(map(str, document["functions"]))
    functions = functions_named(wanted)
    try:
        with _blaming(name):
            return _contents(document, pools, functions)
    except UnknownContentError as error:
        raise ValueError(f"{writer}, or is damaged: it has {error}, which this one lacks. Upgrade gamlite.") from None


def _version_of(document: Any) -> int:
    if isinstance(document, dict) and document.get("format") == FORMAT:
        version = document.get("version")
        if type(version) is int and version >= 1:
            return version
    raise ValueError("it does not state its format and version")


def _contents(document: dict[str, Any], pools: Mapping[str, Array], functions: Functions) -> Contents:
    decoder = _DECODERS[document["version"]](document["records"], pools, functions)
    found = Contents(*(decoder.decode(document.get(key)) for key in Contents._fields))
    require(isinstance(found.fit, Saved) and found.fit.kind.startswith("fit."), "it holds no fit")
    require(
        all(isinstance(probe, Probe) for probe in found.probes) and isinstance(found.predictions, Predictions | None)
    )
    return found


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    """Bad bytes make zipfile, zlib, json, NumPy and pandas raise errors of nearly every class."""
    try:
        yield
    except UnknownContentError:
        raise
    except MemoryError as error:
        raise ValueError(f"{name} is too large for memory, or is damaged.") from error
    except Exception as error:
        raise ValueError(f"{name} is damaged, or is not a fit saved by gamlite: {error}.") from error
