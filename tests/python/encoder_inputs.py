"""Inputs for all-MiniLM-L6-v2, and the name of its output."""

import numpy as np

OUTPUT = "last_hidden_state"


def sentences(model, rng, batch, length):
    """Random tokens. Every row but the first is padded."""
    vocabulary = model.params["embeddings.word_embeddings.weight"].shape[0]
    lengths = np.array([length, *rng.integers(1, length + 1, batch - 1)])
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    return {
        "input_ids": rng.integers(1, vocabulary, (batch, length)) * mask,
        "attention_mask": mask,
        "token_type_ids": rng.integers(0, 2, (batch, length)) * mask,
    }
