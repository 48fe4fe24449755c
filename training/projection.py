"""Fits the projection in which embeddings are compared, and the three directions that the network may look along."""

import numpy as np

SHRINKAGE = 0.5
"""Full whitening would magnify the directions in which there is little but noise."""
LEAST_SPREAD = 0.2
"""No direction is dropped, because other people than ours may differ in it."""


def fit_projection(examples, *, rescale_only):
    """The tensors `projection` and `probes`.

    The projection evens out how one voice varies with words and channels. It then shrinks the directions in which the
    people of one conversation differ little, as linear discriminant analysis does. Use `rescale_only` for an embedder
    that was trained on these corpora and channels, because what is left of its errors there says nothing of others.
    """
    clips = np.concatenate([each.live.clips for each in examples])
    embeddings = np.concatenate([each.live.embeddings for each in examples], dtype=np.float32)
    voices, telephone, whispered = (
        np.concatenate([each.of_clips(each.live, field, default) for each in examples])
        for field, default in (("voice", ""), ("telephone", False), ("whispered", False))
    )
    conversations = np.repeat(np.arange(len(examples)), [len(each.live.clips) for each in examples])
    clear = (voices != "") & (clips["overlap"] == 0) & (clips["length"] > 0.35)
    voiced = clear & ~whispered
    if rescale_only:
        projection = np.eye(embeddings.shape[1], dtype=np.float32)
    else:
        projection = _discriminant(_unit(embeddings[voiced]), voices[voiced], conversations[voiced])
    projection /= np.median(np.linalg.norm(embeddings @ projection, axis=1))

    vectors = _unit(embeddings @ projection)
    probes = _probe(vectors[clear], telephone[clear]), _probe(vectors, voices == ""), _probe(vectors, whispered)
    return {"projection": projection, "probes": np.stack(probes)}


def _discriminant(voiced, voices, conversations):
    voices = np.unique(voices, return_inverse=True)[1]
    parts = voices * (conversations.max() + 1) + conversations
    within = voiced - _means(voiced, voices) + voiced.mean(axis=0)  # What all voices share is shrunk too.
    spreads, directions = np.linalg.eigh(within.T @ within)
    whitening = directions / np.sqrt(spreads / spreads.mean() + SHRINKAGE)
    between = (_means(voiced, parts) - _means(voiced, conversations)) @ whitening
    spreads, directions = np.linalg.eigh(between.T @ between)
    spreads = spreads / (spreads.mean() + 1e-9) + LEAST_SPREAD
    return (whitening @ directions * np.sqrt(spreads / (spreads + 1))).astype(np.float32)


def _means(vectors, groups):
    """For each vector, return the mean of its group."""
    _, owners, counts = np.unique(groups, return_inverse=True, return_counts=True)
    sums = np.add.reduceat(vectors[owners.argsort()], counts.cumsum() - counts)
    return (sums / counts[:, None]).astype(np.float32)[owners]


def _probe(vectors, wanted):
    """The unit direction in which the `wanted` vectors lie furthest from the others, for their spread."""
    if wanted.all() or not wanted.any():
        return np.zeros(vectors.shape[1], np.float32)
    scatter = np.cov(vectors.T)
    scatter += 0.1 * np.trace(scatter) / len(scatter) * np.eye(len(scatter))
    return _unit(np.linalg.solve(scatter, vectors[wanted].mean(axis=0) - vectors[~wanted].mean(axis=0))).astype(
        np.float32
    )


def _unit(vectors):
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)
