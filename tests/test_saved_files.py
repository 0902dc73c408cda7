"""Files that are damaged, foreign or newer, and saves that fail."""

import io
import json
import os
import runpy
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_array_equal

import gamlite as gl
from gamlite.saving.archive import Packer, read_pools, unpack, write_archive
from gamlite.saving.files import VERSION

KEPT = Path(__file__).parent / "saved" / f"v{VERSION}"
ENV = runpy.run_path(str(KEPT.parent / "make.py"))["ENV"]
NEW = pd.read_json(KEPT / "new.json", orient="table")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "odd.gamlite"


def opened(name):
    archive = zipfile.ZipFile(KEPT / f"{name}.gamlite")
    return json.loads(archive.read("fit.json")), read_pools(archive)


def fields_of(document, kind):
    return next(fields for own, fields in document["records"] if own == kind)


def assert_refused(path, match="damaged"):
    with pytest.raises(ValueError, match=f"odd.gamlite.*{match}"):
        gl.load(path, env=ENV)


@given(arrays.arrays(arrays.floating_dtypes() | arrays.integer_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)))
def test_arrays_come_back(array):
    forms = [array, array.T, *([np.maximum.outer(array, array)] if array.ndim == 1 else [])]
    packer = Packer()
    places = [packer.add(form) for form in forms]
    for form, place in zip(forms, places, strict=True):
        assert_array_equal(unpack(packer.pools(), *place), form.astype(form.dtype.name), strict=True)


def test_one_fit_gives_the_same_bytes(path):
    fit = gl.load(KEPT / "gam.gamlite")
    fit.save(path)
    first = path.read_bytes()
    fit.save(path)
    assert path.read_bytes() == first


def test_cut_files(path):
    whole = (KEPT / "gam.gamlite").read_bytes()
    for length in range(0, len(whole), 331):
        path.write_bytes(whole[:length])
        assert_refused(path)


def test_a_changed_byte_is_found_or_harmless(path):
    whole, expected = (KEPT / "poisson.gamlite").read_bytes(), gl.load(KEPT / "poisson.gamlite").predict_interval(NEW)
    for place in range(0, len(whole), 3):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x11]) + whole[place + 1 :])
        try:
            fit = gl.load(path)
        except ValueError as error:
            assert "odd.gamlite" in str(error)
        else:
            assert fit.predict_interval(NEW).equals(expected)


def test_foreign_files(path):
    NEW.to_pickle(path)
    assert_refused(path)
    with path.open("wb") as file:
        np.savez(file, x=np.ones(3))
    assert_refused(path)
    for document in ([], {"format": "other", "version": 1}, {"format": "gamlite fit", "version": "1"}):
        write_archive(path, document, {})
        assert_refused(path)
    with pytest.raises(FileNotFoundError, match="absent"):
        gl.load(path.with_name("absent"))


def test_a_newer_file(path):
    write_archive(path, {"format": "gamlite fit", "version": VERSION + 1, "written_by": "9.1"}, {})
    assert_refused(path, r"newer gamlite \(9.1\).*Upgrade")


def test_arrays_of_objects_are_not_unpickled(path):
    write_archive(path, *opened("poisson"))
    np.save(buffer := io.BytesIO(), np.array([{}], object))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("object.npy", buffer.getvalue())
    assert_refused(path, "allow_pickle")


@pytest.mark.parametrize(
    ("name", "kind", "field", "value"),
    [
        ("gam", "fit.additive", "predictor", {"record": 0}),
        ("gam", "fit.additive", "predictor", {"record": 10**6}),
        ("gam", "fit.additive", "other", 1),
        ("gam", "call", "is_own", True),
        ("gam", "basis.spline", "degree", 7),
        ("gam", "basis.spline", "degree", -1),
        ("gam", "basis.spline", "degree", "3"),
        ("gam", "basis.factor", "levels", ["north", "east", "süd", "west"]),
        ("gam", "spec", "intercept", False),
        ("gam", "solution", "coefficients", None),
        ("gam", "family.gaussian", "link", "other"),
        ("gam_random", "spec", "eliminated", []),
        ("lm_bases", "basis.fourier", "harmonics", 9),
        ("lm_bases", "basis.fourier", "period", 1.01),
        ("lm", "basis.numeric", "width", 2),
        ("loess_with_rows", "local.window", "degree", 5),
        ("loess", "local.window", "span", {"float": "nan"}),
        ("lm_with_rows", "data.rows", "n", 500),
        ("lm_with_rows", "column.categorical", "levels", ["north"]),
    ],
)
def test_impossible_fields(name, kind, field, value, path):
    document, pools = opened(name)
    fields_of(document, kind)[field] = value
    write_archive(path, document, pools)
    assert_refused(path)


def test_only_a_fitting_function_can_be_named(path):
    document, pools = opened("gam")
    fields_of(document, "fit.additive")["call"]["fields"]["method"] = "print"
    write_archive(path, document, pools)
    assert_refused(path)


def test_unknown_records(path):
    document, pools = opened("gam")
    document["records"][0][0] = "pathlib.Path"
    write_archive(path, document, pools)
    assert_refused(path, "newer gamlite.*pathlib.Path.*Upgrade")


def shapes_in(value):
    if isinstance(value, dict) and "array" in value:
        yield value["array"][2]
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from shapes_in(item)


@pytest.mark.parametrize(
    "name",
    [
        "lm_bases",
        "lm_with_rows",
        "robust",
        "gam_tensor",
        "gam_random",
        "gam_lo_with_rows",
        "loess",
        "loess_with_rows",
        "lasso",
        "fit_peaks",
    ],
)
def test_no_array_can_be_shorter(name, path):
    """But for those whose size nothing else depends on."""
    document, pools = opened(name)
    accepted = set()
    for kind, fields in document["records"]:
        for field, value in fields.items():
            for shape in shapes_in(value):
                for axis in np.flatnonzero(shape):
                    shape[axis] -= 1
                    write_archive(path, document, pools)
                    shape[axis] += 1
                    with suppress(ValueError):
                        gl.load(path, env=ENV)
                        accepted.add(f"{kind} {field}")
    free = {"constant value", "term dimension", "fit.regression call", "fit.shrunken call", "data.outline means"}
    assert accepted <= free | {"basis.spline transform", "predictor.peaks root"}


def test_a_failed_save_leaves_the_earlier_file(path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    path.write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*odd.gamlite"):
        gl.load(KEPT / "gam.gamlite").save(path)
    assert path.read_bytes() == b"earlier" and list(path.parent.iterdir()) == [path]


def test_a_missing_folder_is_named(path):
    with pytest.raises(FileNotFoundError, match=r"odd\.gamlite"):
        gl.load(KEPT / "gam.gamlite").save(path / "fit")


@pytest.mark.skipif(os.name == "nt", reason="needs links and POSIX modes")
def test_links_and_permissions_survive(path):
    path.touch(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    gl.load(KEPT / "gam.gamlite").save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600 and gl.load(path).nobs == 120


@pytest.mark.skipif(os.name == "nt", reason="needs named pipes")
def test_only_a_file_is_replaced(path):
    os.mkfifo(path)
    for target in (path, path.parent):
        with pytest.raises(FileExistsError, match="name of a file"):
            gl.load(KEPT / "gam.gamlite").save(target)
    assert path.is_fifo()
