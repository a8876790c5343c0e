"""The rules that keep the source easy to enter."""

import collections
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import hazax
from hazax import cox, discrete, metrics, models, nonparametric, plot
from hazax.saving.schema import ESTIMATORS

PUBLIC = {
    name: getattr(module, name) for module in (hazax, cox, metrics, nonparametric, plot) for name in module.__all__
}
PUBLIC |= {f"models.{name}": getattr(models, name) for name in models.__all__}
PUBLIC |= {f"discrete.{name}": getattr(discrete, name) for name in discrete.__all__}


def own_methods(kind):
    """A model's other methods are those that a subclass defines."""
    methods = inspect.getmembers(kind, inspect.isfunction)
    methods = {name: one for name, one in methods if name[0] != "_" and one.__module__.startswith("hazax")}
    if issubclass(kind, models.Model):
        return {name: one for name, one in methods.items() if hasattr(one, "__wrapped__") or name == "sample"}
    return methods if kind in (*ESTIMATORS.values(), hazax.Estimate) else {}


def test_every_public_name_documents_its_arguments_and_has_an_example():
    classes = {name: kind for name, kind in PUBLIC.items() if inspect.isclass(kind) and not issubclass(kind, Exception)}
    functions = {name: one for name, one in PUBLIC.items() if inspect.isfunction(one)}
    functions |= {f"{owner}.{name}": one for owner, kind in classes.items() for name, one in own_methods(kind).items()}
    assert len(functions) > 200
    for name, one in (classes | functions).items():
        assert "Example:" in one.__doc__, name
    for name, one in (functions | ESTIMATORS).items():
        described = {
            word
            for line in inspect.getdoc(one).split("Args:")[-1].splitlines()
            for word in line.replace(",", " ").split(":")[0].split()
        }
        assert set(inspect.signature(one).parameters) - {"self"} <= described, name


@pytest.mark.parametrize("kind", ESTIMATORS.values())
def test_an_estimator_is_shallow_and_keeps_its_bases_signatures(kind):
    bases = [base for base in kind.__mro__[1:] if base.__module__.startswith("hazax")]
    assert len(bases) <= 3
    for base in bases:
        for name, method in vars(base).items():
            if inspect.isfunction(method) and not name.startswith("__") and not name.startswith("set_"):
                own = inspect.signature(getattr(kind, name)).parameters
                assert list(own) == list(inspect.signature(method).parameters), name


def test_no_folder_is_crowded():
    files = (file for file in Path(hazax.__file__).parent.rglob("*.py") if file.name != "__init__.py")
    assert max(collections.Counter(file.parent for file in files).values()) <= 15


def test_the_pure_functions_load_no_frames_formulas_or_scikit_learn():
    program = (
        "import sys; from hazax.cox import *; from hazax.models import *; from hazax.nonparametric import *; "
        "from hazax.discrete import *; from hazax.metrics import brier_score, "
        "uno_concordance; print({'pandas', 'formulaic', 'sklearn', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "set()\n"
