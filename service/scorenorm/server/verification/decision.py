"""The decision record, which the response, the decision log and the metrics are all made from.

Its fields are those of the response: see `Decision` and `FusedDecision` in schemas/decisions.py.
"""

from typing import Self

from msgspec import UNSET, Struct, UnsetType

from scorenorm.schemas.decisions import Basis, Outcome, Reason


class MemberResult(Struct, frozen=True, gc=False):
    """One matcher's contribution to a fused score."""

    used: bool = False
    normalized_score: float | None = None
    weight: float | None = None
    basis: Basis | None = None


UNUSED_MEMBER = MemberResult()


class DecisionResult(Struct, frozen=True, gc=False, kw_only=True):
    """The decision on one attempt. A field that is `UNSET` is left out of the response.

    A matcher's decision has `raw_threshold` and `basis`, and a fusion's has `matchers`.
    """

    user_id: str
    decision: Outcome
    reason: Reason | None
    normalized_score: float | None = None
    threshold: float | None = None
    guarded: bool = False
    calibration_id: int
    decision_id: str | None = None
    raw_threshold: float | UnsetType | None = None
    basis: Basis | UnsetType | None = None
    matchers: dict[str, MemberResult] | UnsetType = UNSET
    measures_used: bool | UnsetType = UNSET

    def deny(self, outcome: Outcome, reason: Reason) -> Self:
        """Return a decision with `outcome` and no numbers, which would tell an impostor how close it was.

        It is built from the identifying fields alone, so a field that is added later cannot leak.
        """
        is_fusion = self.matchers is not UNSET
        return type(self)(
            user_id=self.user_id,
            decision=outcome,
            reason=reason,
            calibration_id=self.calibration_id,
            raw_threshold=UNSET if is_fusion else None,
            basis=UNSET if is_fusion else None,
            matchers=UNSET if self.matchers is UNSET else dict.fromkeys(self.matchers, UNUSED_MEMBER),
        )
