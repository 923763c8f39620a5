"""Which windows slide over which levels of which pyramid."""

import math
from dataclasses import dataclass, replace
from typing import Protocol, Self

from boxwood.features.channels import CHANNELS
from boxwood.features.pyramid import (
    STEPS_PER_OCTAVE,
    Pyramid,
    PyramidSpec,
    build_pyramid,
    nearest_octave,
)
from boxwood.io.images import Rgb
from boxwood.io.model_file import Arrays
from boxwood.methods.sliding.window import MOST_ENLARGED, Window
from boxwood.structures.tiling import ANY_SIZE, SizeRange

_SLACK = 0.5  # steps: a level serves the sizes that are nearer to it than to the next


class Transform(Protocol):
    """Turns a pyramid's ten channels into other planes."""

    @property
    def planes(self) -> int: ...

    @property
    def stride(self) -> int: ...

    def __call__(self, pyramid: Pyramid) -> Pyramid: ...

    def arrays(self) -> Arrays: ...


@dataclass(frozen=True, slots=True)
class Search:
    spec: PyramidSpec
    windows: tuple[Window, ...]
    transform: Transform | None = None

    @property
    def planes(self) -> int:
        return self.transform.planes if self.transform else CHANNELS

    @property
    def cell(self) -> int:
        """The side of the windows' cells, in pixels."""
        return self.spec.cell * (self.transform.stride if self.transform else 1)

    @property
    def first_step(self) -> int:
        return min(window.first_step for window in self.windows)

    def shifted(self, steps: int) -> Self:
        """The same search for images that are larger by this many pyramid steps."""
        windows = tuple(replace(w, first_step=w.first_step + steps) for w in self.windows)
        return replace(self, windows=windows)

    def widened(self) -> Self:
        """The same search, with the larger scales that its first octave gives at little cost."""
        least = max(nearest_octave(self.first_step) * STEPS_PER_OCTAVE - 3, MOST_ENLARGED)
        windows = (replace(w, first_step=max(w.first_step - 3, least)) for w in self.windows)
        return replace(self, windows=tuple(windows))

    def starting_at(self, size: float) -> Self:
        """The same search for objects whose longer side is this many pixels or more."""
        windows = (replace(w, first_step=self._step_from(w, size)) for w in self.windows)
        return replace(self, windows=tuple(windows))

    def steps(self, window: Window, rgb: Rgb, scope: SizeRange = ANY_SIZE) -> range:
        first = window.first_step - STEPS_PER_OCTAVE * scope.halvings
        last = window.last_step(rgb.shape[1], rgb.shape[0], self.cell)
        if scope.smallest:
            first = max(first, self._step_from(window, scope.smallest))
        if scope.largest < math.inf:
            last = min(last, math.floor(window.step_for(scope.largest, self.cell) + _SLACK))
        return range(first, last + 1)

    def pyramid(self, rgb: Rgb, scope: SizeRange = ANY_SIZE) -> Pyramid:
        """The levels that any of the windows needs."""
        needed = [steps for window in self.windows if (steps := self.steps(window, rgb, scope))]
        first = min((steps.start for steps in needed), default=0)
        stop = max((steps.stop for steps in needed), default=0)
        pyramid = build_pyramid(rgb, self.spec, range(first, stop))
        return self.transform(pyramid) if self.transform else pyramid

    def _step_from(self, window: Window, size: float) -> int:
        return max(math.ceil(window.step_for(size, self.cell) - _SLACK), MOST_ENLARGED)
