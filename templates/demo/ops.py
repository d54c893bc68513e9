"""The code under watch."""

import numpy as np


def rms_norm(x, weight):
    squares = np.einsum("ij,ij->i", x, x)
    scale = 1 / np.sqrt(squares / x.shape[1] + 1e-6)
    return x * scale[:, None] * weight


def softmax(logits, temperature):
    top = logits.max(axis=1, keepdims=True)
    weights = np.exp(logits / temperature - top / temperature)
    return weights / weights.sum(axis=1, keepdims=True)
