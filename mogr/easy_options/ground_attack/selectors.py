"""The GroundAttack paper's three selectors.

Each takes the features of one item's answer and candidates, the number m of wrong options to choose, and a random
generator. It returns m indices into those features, where index 0 is the answer.
"""

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from mogr.easy_options.heuristics import OptionFeatures


def at_random(features: OptionFeatures, m: int, random: np.random.Generator) -> np.ndarray:
    """Choose any m candidates. This is the `random` selector.

    Args:
        features: The features of the answer and its candidates.
        m: How many candidates to choose.
        random: The generator that draws them.
    """
    return 1 + random.choice(len(features.image_similarity) - 1, m, replace=False)


def most_image_like(features: OptionFeatures, m: int, random: np.random.Generator) -> np.ndarray:
    """Choose the m candidates that are most similar to the image. This is the `clip` selector.

    Args:
        features: The features of the answer and its candidates.
        m: How many candidates to choose.
        random: Not used, since the choice is fixed.
    """
    return 1 + np.argsort(-features.image_similarity[1:], kind="stable")[:m]


def best_of_each_cluster(features: OptionFeatures, m: int, random: np.random.Generator) -> np.ndarray:
    """Group the candidates by k-means, and choose the most image-like of each group. This is the `cluster` selector.

    Args:
        features: The features of the answer and its candidates.
        m: How many groups to make.
        random: The generator that seeds k-means.
    """
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        labels = KMeans(m, n_init=1, random_state=random.integers(2**32)).fit_predict(features.vectors[1:])
    order = most_image_like(features, len(labels), random)
    best_in_cluster = np.isin(np.arange(len(order)), np.unique(labels[order - 1], return_index=True)[1])
    # Equal vectors can leave a cluster empty, and then the next best candidates fill in.
    return order[np.argsort(~best_in_cluster, kind="stable")[:m]]


PAPER_SELECTORS = {"random": at_random, "clip": most_image_like, "cluster": best_of_each_cluster}
