"""The bundled data sets. `NOTICE`, beside this file, has their sources and licence."""

from importlib.resources import files

import pandas as pd

from gamlite.errors import DataError

_NAMES = {name.lower(): name for name in ("Bikeshare", "Hitters", "Wage")}


def load_dataset(name: str) -> pd.DataFrame:
    """A data set of *An Introduction to Statistical Learning*, from its authors' ISLP package.

    Parameters
    ----------
    name : str
        "Wage" (3,000 men of the mid-Atlantic US), "Hitters" (322 baseball players) or "Bikeshare" (8,645 hours of
        bicycle rentals in Washington, DC).

    Returns
    -------
    DataFrame
        A fresh copy.

    Examples
    --------
    >>> gl.load_dataset("Wage").shape
    (3000, 11)
    """
    if str(name).lower() not in _NAMES:
        raise DataError(f"There is no data set {name!r}. Choose from {', '.join(_NAMES.values())}.")
    with (files(__name__) / f"{_NAMES[name.lower()]}.csv.gz").open("rb") as file:
        return pd.read_csv(file, compression="gzip")
