"""The initial weights of a new generator, with the defaults of the corresponding Keras layers."""

import numpy as np

from keras_topiccells.models.settings import EMBEDDINGS, Shapes

_READING_GATE_BIAS = 3.0  # the gate starts almost open, so slots last until they are realized


def initialize_weights(shapes: Shapes, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Draw a float32 array for each weight name."""

    def draw_weight(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name == EMBEDDINGS:
            return rng.normal(scale=shape[1] ** -0.5, size=shape)
        if name.endswith("recurrent_kernel"):  # orthogonal
            q, r = np.linalg.qr(rng.normal(size=shape[::-1]))
            return (q * np.sign(np.diag(r))).T
        if name.endswith("kernel"):  # Glorot uniform
            return rng.uniform(-1, 1, shape) * np.sqrt(6 / sum(shape))
        if name.removesuffix("bias") + "recurrent_kernel" in shapes:  # an LSTM's gates i, f, g, o
            return np.repeat([0, 1, 0, 0], shape[0] // 4)
        return np.full(shape, _READING_GATE_BIAS if name.endswith("w_wr/bias") else 0)

    return {
        name: draw_weight(name, shape).astype(np.float32, "C") for name, shape in shapes.items()
    }


def insert_word_vectors(embeddings: np.ndarray, vectors: dict[int, np.ndarray]) -> None:
    """Overwrite the rows of some ids. Wider vectors are reduced to their principal components."""
    matrix, width = np.stack(list(vectors.values())), embeddings.shape[1]
    if matrix.shape[1] > width:
        centered = matrix - matrix.mean(axis=0)
        matrix = centered @ np.linalg.svd(centered, full_matrices=False)[2][:width].T
    if matrix.any():
        scale = embeddings.std() / np.sqrt(np.mean(matrix**2))
        embeddings[list(vectors), : matrix.shape[1]] = scale * matrix
