"""The tie methods."""

from jax import Array

from hazax.checks import check_choice
from hazax.cox.likelihood import PartialLikelihood
from hazax.risk.index import RiskSets

METHODS = ("breslow", "efron")


def check_ties(ties: str) -> None:
    check_choice("ties", ties, METHODS)


def likelihood(risk: RiskSets, weights: Array, ties: str) -> PartialLikelihood:
    return PartialLikelihood(risk, weights, efron=ties == "efron")
