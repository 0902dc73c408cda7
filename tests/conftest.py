import json
from functools import cache
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

import gamlite as gl

REFERENCE = Path(__file__).parent / "reference"

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def r():
    """`r("topic")` has R's answers, as written by reference/topic.R."""
    return cache(lambda topic: json.loads((REFERENCE / f"{topic}.json").read_text()))


@pytest.fixture
def sim():
    """The rows that reference/simulated.R draws."""
    return pd.read_csv(REFERENCE / "simulated.csv")


@pytest.fixture
def wage():
    return gl.load_dataset("Wage")


@pytest.fixture
def hitters():
    return gl.load_dataset("Hitters").dropna()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")
