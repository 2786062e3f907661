"""Error rates at every threshold. A score is accepted when it is strictly above the threshold."""

import bisect
import operator

import numpy as np
lazy from scipy import special

from scorenorm.data.numeric import BoolArray, FloatArray, FloatOrArray, IndexArray
from scorenorm.data.statistics import compute_placements
from scorenorm.errors import make_too_little_data_error
from scorenorm.schemas.evaluations import DetPoint

DET_POINTS_PER_AXIS = 100
# Rates such as 29/100 and 0.29 may differ in their last bit.
RATE_TOLERANCE = 1e-12


class ErrorCurve:
    """The `fmr` and `fnmr` at each of the ascending `thresholds`. `genuine` and `impostor` are sorted.

    Thresholds lie between distinct scores, so equal scores get the same decision. A score of -inf is always
    rejected.
    """

    def __init__(self, score: FloatArray, genuine: BoolArray) -> None:
        self.genuine = np.sort(np.compress(genuine, score))
        self.impostor = np.sort(np.compress(~genuine, score))
        if not len(self.genuine) or not len(self.impostor):
            missing_label = "impostor" if len(self.genuine) else "genuine"
            raise make_too_little_data_error(
                f"Error rates need both labels, and there is no usable {missing_label} score."
            )
        # A stable sort merges the two runs in one pass.
        sorted_scores = np.concatenate([self.genuine, self.impostor])
        sorted_scores.sort(kind="stable")
        self.thresholds, reject_counts = _compute_thresholds(sorted_scores)
        first_rejecting_indices = np.searchsorted(self.thresholds, self.genuine)
        false_reject_counts = np.bincount(first_rejecting_indices, minlength=len(reject_counts)).cumsum()
        self.fmr = (len(self.impostor) - (reject_counts - false_reject_counts)) / len(self.impostor)
        self.fnmr = false_reject_counts / len(self.genuine)
        # The index of the last threshold before each increase in the FNMR. Only these can minimize a cost.
        self.corners = np.append(
            first_rejecting_indices[first_rejecting_indices > 0] - 1, len(reject_counts) - 1
        )

    def compute_fmr(self, threshold: FloatOrArray) -> FloatOrArray:
        """Return the fraction of impostor scores above `threshold`."""
        return (len(self.impostor) - _count_rejects(self.impostor, threshold)) / len(self.impostor)

    def compute_fnmr(self, threshold: FloatOrArray) -> FloatOrArray:
        """Return the fraction of genuine scores at or below `threshold`."""
        return _count_rejects(self.genuine, threshold) / len(self.genuine)

    def find_eer_threshold(self) -> float:
        """Return the threshold where FMR and FNMR are closest. The higher wins a tie, as in bob.measure."""
        crossing_index = bisect.bisect_left(
            range(len(self.fmr)), 0, key=lambda index: self.fnmr[index] - self.fmr[index]
        )
        candidates = np.arange(max(crossing_index - 1, 0), min(crossing_index + 1, len(self.thresholds)))
        differences = np.abs(self.fmr[candidates] - self.fnmr[candidates])
        best_indices = candidates[differences <= differences.min() + RATE_TOLERANCE]
        return float(self.thresholds[best_indices[-1]])

    def eer(self) -> float:
        """Return the equal error rate: the mean of FMR and FNMR where they are closest."""
        threshold = self.find_eer_threshold()
        return (self.compute_fmr(threshold) + self.compute_fnmr(threshold)) / 2

    def auc(self) -> float:
        """Return the probability that a genuine score exceeds an impostor score, with ties counting half."""
        return float(compute_placements(self.genuine, self.impostor).mean())

    def find_fmr_threshold(self, fmr: float) -> float:
        """Return the lowest threshold whose FMR is at most `fmr`."""
        return float(self.thresholds[bisect.bisect_left(self.fmr, -fmr - RATE_TOLERANCE, key=operator.neg)])

    def find_fnmr_threshold(self, fnmr: float) -> float:
        """Return the highest threshold whose FNMR is at most `fnmr`, or else the lowest of all."""
        index = int(np.searchsorted(self.fnmr, fnmr + RATE_TOLERANCE, "right")) - 1
        return float(self.thresholds[max(index, 0)])

    def find_weighted_threshold(self, alpha: float) -> float:
        """Return the threshold that minimizes alpha × FMR + (1 - alpha) × FNMR."""
        if alpha == 1:
            return self.find_fmr_threshold(0.0)
        costs = alpha * self.fmr[self.corners] + (1 - alpha) * self.fnmr[self.corners]
        best_indices = self.corners[costs <= costs.min() + RATE_TOLERANCE]
        return float(self.thresholds[best_indices[-1]])

    def find_threshold_below(self, limit: float) -> float:
        """Return the highest threshold below `limit`, or else the lowest. -inf is returned unchanged."""
        if limit == -np.inf:
            return limit
        index = int(np.searchsorted(self.thresholds, limit)) - 1
        return float(self.thresholds[max(index, 0)])

    def get_det_point(self, threshold: float) -> DetPoint:
        """Return `threshold` with its FMR and FNMR."""
        return {
            "threshold": threshold,
            "fmr": self.compute_fmr(threshold),
            "fnmr": self.compute_fnmr(threshold),
        }

    def det(self) -> list[DetPoint]:
        """Return the DET curve for plotting, subsampled evenly along both probit axes."""
        rates = special.ndtr(np.linspace(-5, 5, DET_POINTS_PER_AXIS))
        last_index = len(self.thresholds) - 1
        indices = np.r_[0, last_index, np.searchsorted(self.fnmr, rates), np.searchsorted(-self.fmr, -rates)]
        indices = np.unique(np.minimum(indices, last_index))
        columns = [column[indices].tolist() for column in (self.thresholds, self.fmr, self.fnmr)]
        return [
            {"threshold": threshold, "fmr": fmr, "fnmr": fnmr}
            for threshold, fmr, fnmr in zip(*columns, strict=True)
        ]


def _count_rejects(sorted_scores: FloatArray, threshold: FloatOrArray) -> FloatOrArray:
    """Return the number of scores at or below `threshold`."""
    count = np.searchsorted(sorted_scores, threshold, "right")
    return np.asarray(count, float) if isinstance(threshold, np.ndarray) else float(count)


def _compute_thresholds(sorted_scores: FloatArray) -> tuple[FloatArray, IndexArray]:
    """Return the thresholds, and the number of scores that each rejects.

    There is one below all finite scores, one between each two adjacent distinct scores, and one above all.
    """
    infinite_count = int(np.searchsorted(sorted_scores, -np.inf, "right"))
    if infinite_count == len(sorted_scores):
        return np.zeros(1), np.array([infinite_count])
    finite_scores = sorted_scores[infinite_count:]
    reject_counts = np.flatnonzero(np.r_[True, finite_scores[1:] != finite_scores[:-1], True])
    distinct_scores = finite_scores[reject_counts[:-1]]
    lower_scores = distinct_scores[:-1]
    upper_scores = distinct_scores[1:]
    midpoints = (lower_scores + upper_scores) / 2
    # The midpoint of adjacent floats can round to the upper one, which it would then reject.
    np.copyto(midpoints, lower_scores, where=midpoints >= upper_scores)
    extremes = distinct_scores[[0, -1]]
    lowest, highest = extremes
    margin = max((highest - lowest) / len(distinct_scores), 1e-9 * float(np.abs(extremes).max())) or 1.0
    thresholds = np.concatenate([[lowest - margin], midpoints, [highest + margin]])
    return thresholds, infinite_count + reject_counts
