"""What all symmetric matrices offer, however they are stored."""

from abc import ABC, abstractmethod

import numpy as np

from gamlite.arrays import Array
from gamlite.state import Saved


class Symmetric(Saved, ABC):
    """Each kind holds its leading block densely, as `head`. Only this package may rely on that."""

    head: Array

    @abstractmethod
    def __matmul__(self, vectors: Array) -> Array: ...

    @abstractmethod
    def diagonal(self) -> Array: ...

    @property
    def sizes(self) -> tuple[int, int]:
        """The number of rows, and how many of them belong to eliminated terms."""
        return len(self.diagonal()), len(self.diagonal()) - len(self.head)

    def columns(self, places: Array | slice) -> Array:
        size = self.sizes[0]
        if size == len(self.head):
            return self.head[:, places]
        return self @ (np.arange(size)[:, None] == np.arange(size)[places]).astype(float)

    def block(self, places: Array | slice) -> Array:
        """The dense square of these rows and columns."""
        if isinstance(places, slice):
            if places.stop <= len(self.head):
                return self.head[places, places]
        elif places.max(initial=-1) < len(self.head):
            return self.head.take(places, 0).take(places, 1)
        return self.columns(places)[places]
