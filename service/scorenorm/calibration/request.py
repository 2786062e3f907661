"""The parameters of a calibration."""

from typing import Annotated

from pydantic import Field, StrictBool

from scorenorm import options
from scorenorm.data.validation import Fraction, Name, RequestModel
from scorenorm.thresholds.targets import AnyTarget

# A million scores take about a second, and five million stay within 2 GB.
DEFAULT_SAMPLE_SIZE = 1_000_000
MAX_SAMPLE_SIZE = 5_000_000
# This many errors give the target's rate a relative standard error of 6%.
SAMPLE_ERROR_COUNT = 300
# This many genuine scores give any FNMR a standard error of at most half a percentage point.
SAMPLE_GENUINE_COUNT = 10_000


class CalibrationRequest(RequestModel):
    """A calibration's target and method, and whether and within which limits to activate it."""

    target: AnyTarget
    method: options.Method | None = Field(
        default=None, description="Null is f-norm, or llr for a trained fusion."
    )
    gamma: Fraction = Field(
        default=options.DEFAULT_GAMMA, description="F-norm's weight on the user's own genuine mean."
    )
    measures: StrictBool = Field(
        default=True, description="False excludes the matchers' measures, even if they reduce errors."
    )
    activate: StrictBool = False
    policy: Name = Field(default=options.DEFAULT_POLICY, description="The policy that `activate` sets.")
    max_fmr: Fraction = Field(
        default=options.MAX_FMR, description="Activation is refused if the estimated FMR is above this."
    )
    max_fnmr: Fraction = Field(
        default=options.MAX_FNMR,
        description="Activation is refused if the estimated FNMR, or the share of users whom no valid score "
        "can pass, is above this.",
    )
    account_fmr_factor: Annotated[float, Field(strict=True, ge=1, le=1e6)] | None = Field(
        default=options.DEFAULT_ACCOUNT_FMR_FACTOR,
        description="No account's FMR may exceed this many times the system's. Null disables the guard.",
    )

    def choose_sample_size(self, genuine_count: float, impostor_count: float) -> int:
        """Return how many scores to calibrate on, given the registered counts. Strict targets need more."""
        fmr = getattr(self.target, "fmr", None)
        fnmr = getattr(self.target, "fnmr", None)
        required_genuine_count = SAMPLE_ERROR_COUNT / fnmr if fnmr else SAMPLE_GENUINE_COUNT
        required_impostor_count = SAMPLE_ERROR_COUNT / fmr if fmr else 0
        sampling_fraction = max(
            required_genuine_count / max(genuine_count, 1), required_impostor_count / max(impostor_count, 1)
        )
        required_size = sampling_fraction * (genuine_count + impostor_count)
        return int(min(max(required_size, DEFAULT_SAMPLE_SIZE), MAX_SAMPLE_SIZE))
