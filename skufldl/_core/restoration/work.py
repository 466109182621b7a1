"""Share a long job among threads, and say how much of it is done."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from skufldl._core.data.threads import Workers


class Work(NamedTuple):
    """A `share` of a job. `advance` is told of each further share that is done."""

    workers: Workers
    advance: Callable[[float], object] = lambda share: None
    share: float = 1.0

    def part(self, share: float) -> "Work":
        """Return a share of this share."""
        return self._replace(share=self.share * share)

    def map[Task, Result](
        self, function: Callable[[Task], Result], tasks: Sequence[Task]
    ) -> Iterator[Result]:
        """Yield the results of the tasks that make up this share."""
        for result in self.workers.map(function, tasks):
            self.advance(self.share / len(tasks))
            yield result
