"""Per-user score normalization, decisions and thresholds for any biometric matcher."""

from scorenorm.errors import Conflict, Invalid, ScorenormError

# Lazy, so that importing the client does not load NumPy.
lazy from scorenorm.library.comparison import Comparison, evaluate, pool
lazy from scorenorm.library.model import Decisions, Model, fit

__all__ = [
    "Comparison",
    "Conflict",
    "Decisions",
    "Invalid",
    "Model",
    "ScorenormError",
    "evaluate",
    "fit",
    "pool",
]
__version__ = "0.2.0"
