"""Fits the space in which the tracker compares voices, and how far one person's speech varies in it."""

import numpy as np
from scipy.optimize import minimize

from training.lessons import true_speakers

SHRINKAGE = 0.5
FALSE_SPLITS = 0.01


def fit_basis(recordings):
    """The basis that evens out how one voice varies, and the two probes in it."""
    embeddings = np.concatenate([each.tape.embeddings for each in recordings], dtype=np.float32)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    clips = np.concatenate([each.tape.clips for each in recordings])
    voices = np.concatenate([np.array(["", *each.voices()])[true_speakers(each)] for each in recordings])
    lines = np.concatenate([np.full(len(each.tape.clips), each.telephone, float) for each in recordings])
    clear = (voices != "") & (clips["overlap"] == 0) & (clips["frames"] >= 27)

    _, owners, counts = np.unique(voices[clear], return_inverse=True, return_counts=True)
    means = np.zeros((len(counts), embeddings.shape[1]))
    np.add.at(means, owners, embeddings[clear] / counts[owners, None])
    varying = embeddings[clear] - means[owners] + embeddings[clear].mean(axis=0)  # what all voices share goes too
    spreads, directions = np.linalg.eigh(varying.T @ varying)
    basis = (directions / np.sqrt(spreads / spreads.mean() + SHRINKAGE)).astype(np.float32)

    vectors = embeddings @ basis
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    known = clear & ~np.isnan(lines)
    return basis, np.stack([_probe(vectors[known], lines[known] > 0), _probe(vectors, voices == "")])


def _probe(vectors, wanted):
    """The unit direction in which the `wanted` vectors lie furthest from the others, for their spread."""
    scatter = np.cov(vectors.T)
    scatter += 0.1 * np.trace(scatter) / len(scatter) * np.eye(len(scatter))
    direction = np.linalg.solve(scatter, vectors[wanted].mean(axis=0) - vectors[~wanted].mean(axis=0))
    return (direction / np.linalg.norm(direction)).astype(np.float32)


def fit_least_kinship(cuts):
    """The curve that all but `FALSE_SPLITS` of the cuts of single people stay above: a quantile regression."""

    def loss(curve):
        above = cuts.kinship - curve[0] + curve[1] / np.sqrt(cuts.frames)
        return np.maximum(FALSE_SPLITS * above, (FALSE_SPLITS - 1) * above).mean()

    return minimize(loss, [0.8, 3.0], method="Nelder-Mead").x.astype(np.float32)
