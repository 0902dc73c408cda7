"""Progress through several paths at once, and the point at which a thread learns of Ctrl-C."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError

# Is told what share of one path is done. Long work calls it often.
Tick = Callable[[float], None]


class Watch:
    """Advances a bar of 100 steps. `ended` is for `ordered_map` to set, which stops the paths still running."""

    def __init__(self, parts: int, advance: Callable[[int], object]) -> None:
        self.ended, self._lock = threading.Event(), threading.Lock()
        self._advance, self._shares, self._done = advance, [0.0] * parts, 0.0

    def tick(self, part: int, share: float) -> None:
        if self.ended.is_set():
            raise CancelledError
        with self._lock:
            before, gain = self._done, max(share - self._shares[part], 0)
            self._shares[part] += gain
            self._done += 100 * gain / len(self._shares)
            self._advance(int(self._done) - int(before))
