"""The normalization methods, one per module.

Each module's `compute_offset_and_scale` returns a user's terms in (y - offset) / scale. The scale is
positive, so normalization preserves the order of a user's scores. `scorenorm.scoring.normalization` defines
the notation and lists the formulas.
"""

from typing import Protocol

from scorenorm.data import registry
from scorenorm.data.numeric import FloatOrArray
from scorenorm.data.profiles import Profile
from scorenorm.options import MethodName
from scorenorm.scoring.population import Population


class NormalizationMethod(Protocol):
    """The signature of `compute_offset_and_scale`. Only F-norm uses `gamma`."""

    def __call__(
        self, profile: Profile[FloatOrArray], population: Population, gamma: float
    ) -> tuple[FloatOrArray, FloatOrArray]:
        """Return the offset and scale of the user who has `profile`."""


METHODS: dict[MethodName, NormalizationMethod] = {
    name: module.compute_offset_and_scale
    for name, module in registry.import_named_modules(__name__, MethodName).items()
}
