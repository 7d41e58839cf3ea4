"""The GroundAttack paper's three ways to choose m wrong options. Each returns indices into the item's `Texts`."""

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from mogr.easy_options.heuristics import Texts


def at_random(texts: Texts, m: int, random: np.random.Generator) -> np.ndarray:
    return 1 + random.choice(len(texts.likeness) - 1, m, replace=False)


def most_image_like(texts: Texts, m: int, random: np.random.Generator) -> np.ndarray:
    return 1 + np.argsort(-texts.likeness[1:], kind="stable")[:m]


def best_of_each_cluster(texts: Texts, m: int, random: np.random.Generator) -> np.ndarray:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        labels = KMeans(m, n_init=1, random_state=random.integers(2**32)).fit_predict(texts.vectors[1:])
    order = most_image_like(texts, len(labels), random)
    leads = np.isin(np.arange(len(order)), np.unique(labels[order - 1], return_index=True)[1])
    # Equal vectors can leave a cluster empty: the next best fill in.
    return order[np.argsort(~leads, kind="stable")[:m]]


PAPER_SELECTORS = {"random": at_random, "clip": most_image_like, "cluster": best_of_each_cluster}
