"""The targets that a calibration can have. Each kind has a module with one subclass of `Target`."""

import functools
import operator
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from scorenorm.data import registry
from scorenorm.options import TargetKind
from scorenorm.thresholds.targets.base import Target

registry.import_named_modules(__name__, TargetKind)

# At run time, the union of all targets, which Pydantic tells apart by `kind`.
if TYPE_CHECKING:
    AnyTarget = Target
else:
    AnyTarget = Annotated[
        functools.reduce(operator.or_, Target.__subclasses__()), Field(discriminator="kind")
    ]
