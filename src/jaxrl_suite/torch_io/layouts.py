"""Our layers' arrays in torch's layout, and back.

Torch keeps dense weights as [out, in] and kernels as [out, in, height, width], and it flattens an
image channel by channel. `channels` is that image's, for a dense layer that follows a flattening.
"""

import numpy as np
from jaxtyping import Float


def to_torch(array: Float[np.ndarray, "*inputs outputs"], channels: int = 1) -> np.ndarray:
    """Lay out a kernel or a bias as torch does."""
    if array.ndim == 2:
        return array.reshape(-1, channels, array.shape[1]).T.reshape(array.shape[::-1])
    return array.transpose(3, 2, 0, 1) if array.ndim == 4 else array


def from_torch(array: Float[np.ndarray, "outputs *inputs"], channels: int = 1) -> np.ndarray:
    """Lay out torch's weight or bias as our layers do."""
    if array.ndim == 2:
        return array.reshape(len(array), channels, -1).T.reshape(array.shape[::-1])
    return array.transpose(2, 3, 1, 0) if array.ndim == 4 else array
