"""A loaded fit gives what the fit gave, in this release and in later ones."""

import datetime
import json
import pickle
import runpy
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_index_equal, assert_series_equal

import gamlite as gl
from gamlite.families.base import Family
from gamlite.linalg.blocks import Storage, indicator_block
from gamlite.results.predictor import Predictor
from gamlite.saving.archive import read_pools
from gamlite.saving.files import VERSION
from gamlite.state import KINDS
from gamlite.terms.base import Basis
from gamlite.terms.plain import Numeric

SAVED = Path(__file__).parent / "saved"
MAKE = runpy.run_path(str(SAVED / "make.py"))
FITS, ENV, rows, answers = (MAKE[name] for name in ("FITS", "ENV", "rows", "answers"))
NEW = MAKE["new_rows"]()


@cache
def fitted(name):
    return FITS[name](rows())


@pytest.fixture
def again(tmp_path):
    def saved_and_loaded(fit, rows=False):
        fit.save(tmp_path / "fit.gamlite", rows=rows)
        return gl.load(tmp_path / "fit.gamlite", env=ENV)

    return saved_and_loaded


def assert_same_answers(found, expected, tolerance):
    # Version 1's writer gave an empty table for what a fit lacks.
    expected = {name: values for name, values in expected.items() if values}
    assert found.keys() >= expected.keys() >= {"predict", "rsquared"}
    for name, values in expected.items():
        assert_allclose(found[name], values, rtol=tolerance, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("name", FITS)
def test_a_loaded_fit_gives_the_same(name, again):
    fit = fitted(name)
    for has_rows in (False,) if name == "parquet" else (False, True):
        loaded = again(again(fit, has_rows), has_rows)
        assert type(loaded) is type(fit) and repr(loaded) == repr(fit) and loaded.family == fit.family
        assert str(loaded.summary()) == str(fit.summary())
        assert_same_answers(answers(loaded, NEW, has_rows), answers(fit, NEW, has_rows), 1e-13)


@pytest.mark.parametrize("name", FITS)
def test_a_loaded_fit_updates_with_data(name, again):
    fit, other = fitted(name), rows(seed=1)
    if name == "classifier":
        other["y"] = other.win
    if name in ("lm_aliased", "separated"):
        with pytest.warns(gl.GamliteWarning, match="Aliased|Separation"):
            again(fit).update(". ~ .", other)
    else:
        # Several responses give a frame.
        assert_frame_equal(*(pd.DataFrame(each.update(". ~ .", other).predict(NEW)) for each in (again(fit), fit)))


@pytest.mark.parametrize("path", sorted(SAVED.glob("v*/*.gamlite")), ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_files_of_every_version_open(path):
    expected = json.loads((path.parent / "expected.json").read_text())[path.stem]
    new = pd.read_json(path.parent / "new.json", orient="table")
    if path.parent.name == "v1" and path.stem in ("lm", "lm_with_rows"):
        # Its writer showed an interaction without its margins. A new fit has the curve that this file must give.
        expected["partial"] = answers(fitted("lm"), new)["partial"]
    assert_same_answers(answers(gl.load(path, env=ENV), new, path.stem.endswith("_with_rows")), expected, 1e-7)


def test_new_files_have_every_key_that_kept_ones_have(tmp_path):
    for name in FITS:
        fitted(name).save(tmp_path / f"{name}.gamlite")
        if name in MAKE["WITH_ROWS"]:
            fitted(name).save(tmp_path / f"{name}_with_rows.gamlite", rows=True)
    then = json.loads((SAVED / f"v{VERSION}" / "fields.json").read_text())
    assert MAKE["record_keys"](tmp_path.iterdir()) == then, "See 'Changing it' in docs/saving.md."


def test_every_kind_of_record_is_in_a_kept_file():
    assert MAKE["record_keys"](SAVED.glob(f"v{VERSION}/*.gamlite")).keys() == KINDS.keys()


def test_every_fit_family_basis_and_predictor_can_be_saved():
    def kinds(base):
        return {kind for child in base.__subclasses__() for kind in (child, *kinds(child))}

    assert gl.load  # which imports every kind
    ours = {k for base in (gl.Fit, Family, Basis, Predictor) for k in kinds(base) if k.__module__.startswith("gamlite")}
    # These are made anew for each prediction.
    assert {kind.__name__ for kind in ours - set(KINDS.values()) if not kind.__subclasses__()} == {
        "Absent",
        "FittedCurve",
        "PartPredictor",
        "PartScale",
    }


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("least", [2, 1000])
def test_files_do_not_depend_on_the_tuning_of_the_layout(version, least, monkeypatch):
    monkeypatch.setattr("gamlite.terms.elimination._LEAST_ELIMINATED", least)
    test_files_of_every_version_open(SAVED / version / "gam_random.gamlite")


def test_files_do_not_depend_on_how_a_basis_is_stored(monkeypatch):
    """Compact terms come after dense ones in memory, so this puts the raw columns in another order."""

    def compact(self, table):
        return indicator_block(np.zeros(table.n), 1, dense(self, table).values[0])

    dense = Numeric.block
    monkeypatch.setattr(Numeric, "block", compact)
    monkeypatch.setattr(Numeric, "storage", Storage.SINGLES)
    test_files_of_every_version_open(SAVED / "v2" / "lm.gamlite")


@pytest.mark.parametrize(
    "name", ["lm", "gam", "gam_tensor", "gam_random", "loess", "lasso", "fit_peaks", "wavelet_smooth"]
)
def test_plots_without_rows(name, again):
    with_rows, without = fitted(name).plot().axes[0], again(fitted(name)).plot().axes[0]
    assert without.has_data() and without.get_ylabel() == with_rows.get_ylabel()


def test_a_nonlinear_curve_is_drawn_without_rows(again):
    fit = gl.nls("y ~ a * sin(b * x)", rows(), start={"a": 1, "b": 5})
    x, y = again(fit).plot().axes[0].lines[-1].get_data()
    assert_allclose(y, fit.predict({"x": x}))


def test_curves_without_rows(again):
    for name, term in [("lm", "day"), ("lm", "k"), ("lm", "flag"), ("gam_random", "id"), ("gam", "x")]:
        assert_frame_equal(again(fitted(name)).partial(term), fitted(name).partial(term))
    fit = fitted("gam")
    assert_frame_equal(again(fit).partial("z", derivative=1), fit.partial("z", derivative=1))
    assert_frame_equal(again(fit).difference("x", "east", "süd"), fit.difference("x", "east", "süd"))
    assert_frame_equal(again(fitted("fit_peaks")).peaks, fitted("fit_peaks").peaks)


def test_remarks_on_the_basis_are_kept_once(again):
    fit = gl.gam("I(sin(30 * x)) ~ s(x, k=6)", rows(400))
    assert "may limit the fit" in fit.summary().notes[-1]
    assert again(again(fit)).summary().notes == fit.summary().notes


@pytest.mark.parametrize(
    "ask",
    [
        *(lambda fit: fit.resid, lambda fit: fit.fittedvalues, lambda fit: fit.hatvalues, lambda fit: fit.check()),
        *(lambda fit: fit.anova(), lambda fit: fit.anova(kind="drop"), lambda fit: fit.concurvity()),
        *(lambda fit: fit.robust(), lambda fit: fit.update(". ~ g"), lambda fit: fit.plot(residuals=True)),
        *(lambda fit: fit.model_matrix(), lambda fit: fit.save("never written", rows=True)),
    ],
)
def test_what_needs_rows_says_so(ask, again):
    with pytest.raises(gl.DataError, match="rows=True"):
        ask(again(fitted("gam")))


def test_a_shrunken_fit_gives_its_own_reason(again):
    with pytest.raises(AttributeError, match="shrunken"):
        _ = again(fitted("lasso")).loocv


def test_nothing_by_row_is_written(tmp_path):
    sizes = []
    for n in (2_000, 20_000):
        d = rows(n)
        gl.gam("y ~ s(x, k=8) + lo(round(z, 1)) + g", d, weights="w").save(path := tmp_path / "fit.gamlite")
        archive = zipfile.ZipFile(path)
        assert b"row 1" not in archive.read("fit.json")
        assert not np.isin(d[["y", "w"]], read_pools(archive)["float64"]).any()
        sizes.append(path.stat().st_size)
    assert sizes[1] < 1.1 * sizes[0]


def test_with_rows_everything_works(again):
    fit = fitted("gam")
    loaded = again(fit, rows=True)
    assert_frame_equal(loaded.concurvity(), fit.concurvity())
    assert_frame_equal(loaded.anova(), fit.anova())
    assert_series_equal(loaded.update(". ~ g").resid, fit.update(". ~ g").resid)


@pytest.mark.parametrize(
    ("formula", "n", "arguments"),
    [
        ("y ~ x", 150, {}),
        ("y ~ x", 150, {"span": 0.1, "degree": 1, "robust": True}),
        ("y ~ pmax(x, 0.6)", 150, {"span": 0.3}),
        ("y ~ x", 8000, {}),
    ],
)
def test_a_loess_is_saved_as_its_curve_and_not_its_rows(formula, n, arguments, again):
    d = rows(n)
    fit, new = gl.loess(formula, d, **arguments), {"x": np.concatenate([d.x[:50], np.linspace(-0.5, 1.5, 501)])}
    loaded = again(fit)
    assert_allclose(loaded.predict_interval(new), fit.predict_interval(new), rtol=1e-9, atol=1e-11)
    assert not hasattr(loaded._model.predictor.surface, "sums")
    with pytest.raises(gl.DataError, match="rows=True"):
        loaded.predict({"x": [1e6]})


def test_a_loess_surface_is_saved_only_with_its_rows(tmp_path):
    fit, path = gl.loess("y ~ x + z", rows()), tmp_path / "surface.gamlite"
    with pytest.raises(gl.DataError, match="rows=True"):
        fit.save(path)
    assert not path.exists()
    fit.save(path, rows=True)
    assert_frame_equal(gl.load(path).predict_interval(rows()), fit.predict_interval(rows()))


def test_sparse_coordinates(again):
    d = rows(2000).assign(id=(np.arange(2000) % 350).astype(str))
    fit = gl.lm("y ~ x + factor(id)", d)
    assert not isinstance(fit._model.solution.coordinates.to_raw, np.ndarray)
    assert_frame_equal(again(fit).predict_interval(d[:5]), fit.predict_interval(d[:5]))


def test_a_fit_to_dask_needs_no_data_once_saved(again):
    import dask.dataframe as dd

    fit = gl.gam("y ~ s(x, k=5) + g", dd.from_pandas(rows().reset_index(drop=True), npartitions=3))
    assert_same_answers(answers(pickle.loads(pickle.dumps(again(fit))), NEW), answers(fit, NEW), 1e-12)
    with pytest.raises(gl.DataError, match="holds no rows"):
        again(fit, rows=True)


DATES = pd.DatetimeIndex(pd.date_range("2020-03-01", periods=30), freq=None)


@pytest.mark.parametrize(
    "index",
    [
        *(pd.RangeIndex(5, 65, 2, name=3), pd.Index(np.arange(30, dtype=np.uint8)), pd.Index(np.arange(30) / 3)),
        *(DATES, DATES.tz_localize("Europe/Paris"), DATES.to_period("D"), DATES - DATES[0], pd.Index(DATES.date)),
        *(pd.Index([None, *"a" * 29], dtype="string"), pd.Index([None, *range(29)], dtype="Int64")),
        *(pd.Index([1, "a", (2, "b")] * 10), pd.CategoricalIndex([*"cab"] * 10, [*"cba"], True)),
        *(pd.interval_range(0, 30), pd.MultiIndex.from_product([[*"abc"], DATES[:10]], names=["a", None])),
    ],
    ids=lambda index: str(index.dtype),
)
def test_labels_of_the_rows(index, again):
    assert_index_equal(again(gl.lm("y ~ x", rows(30).set_axis(index)), rows=True).resid.index, index, exact=True)


def test_labels_that_cannot_be_saved(again):
    fit = gl.lm("y ~ x", rows(30).set_axis([datetime.time(minute=i) for i in range(30)]))
    assert again(fit).aic == fit.aic
    with pytest.raises(ValueError, match="reset_index"):
        again(fit, rows=True)


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ("y ~ 1", "y ~ x + g"),
        ("y ~ x + g", "y ~ x * g"),
        ("y ~ x", "y ~ ns(x, df=3)"),
        ("y ~ poly(x, 2)", "y ~ poly(x, 3)"),
        ("y ~ poly(x, 3)", "y ~ bs(x, df=5)"),
        ("y ~ ns(x, df=3) + offset(z)", "y ~ ns(x, df=3) + g + offset(z)"),
        ("y ~ x + g", "y ~ s(x) + g"),
        ("y ~ s(x)", "y ~ s(x) + s(z)"),
    ],
)
def test_anova_between_loaded_fits(small, large, again):
    small, large = gl.gam(small, rows()), gl.gam(large, rows())
    assert_frame_equal(gl.anova(again(small), again(large)), gl.anova(small, large))
    assert_frame_equal(gl.anova(large, again(small)), gl.anova(large, small))


@pytest.mark.parametrize(
    ("small", "large", "change"),
    [
        ("y ~ x", "y ~ z + g", {}),
        ("y ~ poly(x, 2)", "y ~ ns(x, df=4)", {}),
        ("y ~ ns(x, df=3)", "y ~ ns(x, df=4)", {}),
        ("y ~ x", "y ~ 0 + x + z + w", {}),
        ("y ~ x + offset(z)", "y ~ x + g", {}),
        ("y ~ x", "y ~ x + g", {"x": lambda d: d.x.to_numpy()[::-1]}),
        ("y ~ g", "y ~ x + g", {"g": lambda d: np.roll(d.g, 1)}),
        ("y ~ x", "y ~ x + g", {"y": lambda d: np.roll(d.y, 1)}),
    ],
)
def test_anova_refuses_as_it_does_with_rows(small, large, change, again):
    fits = gl.lm(small, rows()), gl.lm(large, rows().assign(**change))
    for pair in (fits, map(again, fits)):
        with pytest.raises(gl.DataError, match=r"not nested|one response"):
            gl.anova(*pair)


def test_anova_of_parquet_beside_memory(again):
    small = gl.glm("count ~ x + g", rows(), family="poisson")
    assert_frame_equal(gl.anova(again(small), again(fitted("parquet"))), gl.anova(small, fitted("parquet")))


def test_a_linear_fit_has_its_own_anova(again):
    assert_frame_equal(again(fitted("lm")).anova(), fitted("lm").anova())


def test_functions_come_back_from_the_caller(tmp_path):
    def shifted(x, g):
        return x + (g == "east")

    fit, path = gl.lm("y ~ shifted(x, g)", rows()), tmp_path / "fit.gamlite"
    fit.save(path)
    assert_series_equal(gl.load(path).predict(NEW), fit.predict(NEW))
    with pytest.raises(gl.FormulaError, match=r"fit.gamlite.*shifted.*env="):
        gl.load(path, env={})
    for other in (lambda x, g: x + (g == "north"), lambda x, g: x**1.001 + (g == "east"), lambda x: x):
        with pytest.raises(gl.FormulaError, match="other values"):
            gl.load(path, env={"shifted": other})


def test_a_function_that_looks_codes_up_is_checked(tmp_path):
    def lookup(table):
        return {"price": lambda k: np.array([table[code] for code in k])}

    gl.lm("y ~ price(k)", rows(), env=lookup({1: 5, 2: 7, 3: 20})).save(path := tmp_path / "fit.gamlite")
    assert gl.load(path, env=lookup({1: 5, 2: 7, 3: 20})).nobs == 120
    with pytest.raises(gl.FormulaError, match="other values"):
        gl.load(path, env=lookup({1: 5, 2: 8, 3: 20}))


def test_an_imported_function_must_be_passed(tmp_path):
    from numpy import sinc

    gl.lm("y ~ sinc(x)", rows()).save(path := tmp_path / "fit.gamlite")
    with pytest.raises(gl.FormulaError, match="env="):
        gl.load(path)
    assert gl.load(path, env={"sinc": sinc}).nobs == 120


def test_gamlites_own_functions_need_no_env(tmp_path):
    gl.lm("y ~ ns(x, df=3) + log(z)", rows(), env={"ns": gl.ns, "log": np.log}).save(path := tmp_path / "fit.gamlite")
    assert gl.load(path, env={}).nobs == 120


def test_the_summary_names_the_units_of_a_date_response(again):
    assert "the mean of day, in days since 1970" in str(again(gl.lm("day ~ x", rows())).summary())
