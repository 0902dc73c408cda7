"""`help()` is complete, and its examples give what they show."""

import doctest
import inspect
import re

import pytest

import gamlite as gl
from gamlite import sklearn
from gamlite.families.base import Family


def public():
    """Each public function and class, and each method and property that gamlite defines for those classes."""
    found = {name: getattr(gl, name) for name in gl.__all__}
    found |= {name: getattr(sklearn, name) for name in ("GAMRegressor", "GAMClassifier")}
    for owner in [each for each in found.values() if inspect.isclass(each) and not issubclass(each, Family)]:
        for base in (base for base in owner.__mro__ if base.__module__.startswith("gamlite")):
            for name, member in vars(base).items():
                member = getattr(member, "fget", getattr(member, "func", member))
                if inspect.isfunction(member) and not name.startswith("_") and name not in ("state", "restore"):
                    found[f"{base.__name__}.{name}"] = member
    return found


PUBLIC = public()


@pytest.mark.parametrize("name", PUBLIC)
def test_each_name_has_an_example_and_explains_its_arguments(name):
    text = inspect.getdoc(PUBLIC[name]) or ""
    assert "Examples\n--------\n>>> " in text
    if inspect.isfunction(PUBLIC[name]):
        described = set(re.findall(r"\w+", " ".join(re.findall(r"^([*\w, ]+)(?: :.*)?\n    ", text, re.MULTILINE))))
        arguments = {each for each in inspect.signature(PUBLIC[name]).parameters if not each.startswith("_")}
        assert arguments - {"self", "cls"} <= described


@pytest.mark.parametrize("name", PUBLIC)
def test_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), {"gl": gl}, name, None, 0)
    assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE).run(example).failed
