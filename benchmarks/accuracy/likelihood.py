"""Maximum likelihood for log-linear models, in which one of several options is the true one."""

import pprint
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tcjax.decoding.lattice import Terms
from tcjax.models.zero_shot import weights as shipped

_RIDGE = 1e-4


class Choice(NamedTuple):
    """The terms of each option, the part of its score that is not fitted, and the true one's index."""

    terms: Terms
    offsets: np.ndarray
    truth: int


def yes_or_no(terms: Terms, truth: bool) -> Choice:
    """Logistic regression: the terms of "no" are 0."""
    return Choice({name: np.array([0, term]) for name, term in terms.items()}, np.zeros(2), int(truth))


class Choices:
    """Many of them, end to end."""

    def __init__(self, choices: Iterable[Choice]) -> None:
        terms, offsets, truths = [], [], []
        for choice in choices:
            self.names = list(choice.terms)
            terms.append(np.array(list(choice.terms.values()), np.float32))
            offsets.append(choice.offsets.astype(np.float32))
            truths.append(choice.truth)
        self.sizes = np.array([len(own) for own in offsets])
        self.firsts = self.sizes.cumsum() - self.sizes
        self.terms, self.offsets, self.truths = np.hstack(terms), np.hstack(offsets), self.firsts + truths

    def log_probabilities(self, weights: Mapping[str, float]) -> np.ndarray:
        scores = np.array([weights[name] for name in self.names], np.float32) @ self.terms + self.offsets
        scores -= np.maximum.reduceat(scores, self.firsts).repeat(self.sizes)
        return scores - np.log(np.add.reduceat(np.exp(scores), self.firsts)).repeat(self.sizes)

    def loss(self, weights: Mapping[str, float], shares: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The negative log-likelihood, with each choice's share in it; its gradient, and its Hessian."""
        log_probabilities, shares = self.log_probabilities(weights), shares.astype(np.float32)
        weighted = self.terms * np.exp(log_probabilities.clip(-60))
        means = np.add.reduceat(weighted, self.firsts, axis=1)
        hessian = (weighted * shares.repeat(self.sizes)) @ self.terms.T - (means * shares) @ means.T
        return (
            -log_probabilities[self.truths] @ shares,
            (means - self.terms[:, self.truths]) @ shares,
            hessian,
        )


def fit(
    parts: Sequence[tuple[Choices, np.ndarray]], start: Mapping[str, float] | None = None
) -> dict[str, float]:
    """By Newton's method, with steps halved where they overshoot. A part is some choices and their shares."""
    names = parts[0][0].names

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        each = [own.loss(dict(zip(names, weights, strict=True)), shares) for own, shares in parts]
        value, gradient, hessian = (
            sum(values) / sum(s.sum() for _, s in parts) for values in zip(*each, strict=True)
        )
        return (
            value + _RIDGE * weights @ weights / 2,
            gradient + _RIDGE * weights,
            hessian + _RIDGE * np.eye(len(names)),
        )

    weights = np.array([(start or {}).get(name, 0.0) for name in names])
    value, gradient, hessian = loss(weights)
    while (step := np.linalg.solve(hessian, gradient)) @ gradient > 1e-4:
        while (tried := loss(weights - step))[0] > value + 1e-6:
            step /= 2
        weights, (value, gradient, hessian) = weights - step, tried
    return dict(zip(names, weights.tolist(), strict=True))


def print_weights(*names: str) -> None:
    """These tables, as `weights.py` has them."""
    for name in names:
        rounded = {term: round(weight, 2) for term, weight in getattr(shipped, name).items()}
        print(name, "=", pprint.pformat(rounded, sort_dicts=False))
