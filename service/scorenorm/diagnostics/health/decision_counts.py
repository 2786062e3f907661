"""Aggregate counts of decisions. They contain no ids."""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import msgspec

from scorenorm.schemas.decisions import Outcome

# Pruning keeps this many of a member's most frequent scores, so one that over 1% of attempts have survives.
TRACKED_SCORE_COUNT = 100
MAX_DISTINCT_SCORES = 20 * TRACKED_SCORE_COUNT
# The number of a member's most frequent scores that are serialized.
STORED_SCORE_COUNT = 16
# A worker's latest attempts are counted separately too, to show a change that a busy hour would hide.
LATEST_ATTEMPT_COUNT = 2_000
# Attempts are buffered up to this number before they are counted.
MAX_BUFFERED_ATTEMPTS = 2_000

# An attempt's outcome, the mask of members whose threshold applied, and whether it had a top score.
AttemptCategory = tuple[Outcome, int, bool]
_CategoryCounts = list[tuple[AttemptCategory, int]]
_StoredCounts = tuple[_CategoryCounts, list[list[tuple[float, int]]], _CategoryCounts]


@dataclass(slots=True)
class DecisionCounts:
    """Counts of attempts by category and by raw score.

    `scores` has lower bounds on the counts of each member's most frequent scores. `latest` counts the
    categories of each worker's last `LATEST_ATTEMPT_COUNT` attempts.
    """

    categories: Counter[AttemptCategory] = field(default_factory=Counter)
    scores: list[Counter[float]] = field(default_factory=list)
    latest: Counter[AttemptCategory] = field(default_factory=Counter)

    @classmethod
    def from_json(cls, text: str) -> DecisionCounts:
        """Decode the output of `to_json`."""
        categories, scores, latest = msgspec.json.decode(text, type=_StoredCounts)
        score_counts = [Counter(dict(pairs)) for pairs in scores]
        return cls(Counter(dict(categories)), score_counts, Counter(dict(latest)))

    def to_json(self) -> str:
        """Encode the counts, with only the `STORED_SCORE_COUNT` most frequent scores of each member."""
        scores = [score_counts.most_common(STORED_SCORE_COUNT) for score_counts in self.scores]
        return msgspec.json.encode(
            [self.categories.most_common(), scores, self.latest.most_common()]
        ).decode()

    def add(self, other: DecisionCounts) -> None:
        """Add the counts of `other` in place."""
        self.categories.update(other.categories)
        self.latest.update(other.latest)
        if not self.scores:
            self.scores = [Counter() for _ in other.scores]
        for score_counts, other_score_counts in zip(self.scores, other.scores, strict=True):
            score_counts.update(other_score_counts)

    @property
    def attempts(self) -> int:
        """The number of attempts, without those on locked accounts, which say nothing about the scores."""
        return self.categories.total() - self.count_outcomes("locked")

    def count_outcomes(self, *outcomes: str) -> int:
        """Return the number of attempts that had any of `outcomes`."""
        return sum(count for (outcome, _, _), count in self.categories.items() if outcome in outcomes)


class DecisionCounter:
    """Accumulates `DecisionCounts`. It buffers attempts and counts them in bulk, to keep decisions fast."""

    def __init__(self, member_count: int) -> None:
        self._counts = DecisionCounts(scores=[Counter() for _ in range(member_count)])
        self._latest_categories: deque[AttemptCategory] = deque(maxlen=LATEST_ATTEMPT_COUNT)
        self._category_buffer: list[AttemptCategory] = []
        self._score_buffers: list[list[float | None]] = [[] for _ in range(member_count)]

    def record_attempts(
        self, categories: Iterable[AttemptCategory], scores: Sequence[Sequence[float | None]]
    ) -> None:
        """Record attempts. `scores` has each member's raw scores, with None for a missing one."""
        self._category_buffer += categories
        for index, member_scores in enumerate(scores):
            self._score_buffers[index] += member_scores
        if len(self._category_buffer) > MAX_BUFFERED_ATTEMPTS:
            self._flush_buffers()

    def get_counts(self) -> DecisionCounts:
        """Return the counts of all recorded attempts. The result is not a copy."""
        self._flush_buffers()
        self._counts.latest = Counter(self._latest_categories)
        return self._counts

    def _flush_buffers(self) -> None:
        self._counts.categories.update(self._category_buffer)
        self._latest_categories += self._category_buffer
        self._category_buffer.clear()
        for index, (counts, buffer) in enumerate(zip(self._counts.scores, self._score_buffers, strict=True)):
            counts.update([score for score in buffer if score is not None])
            buffer.clear()
            if len(counts) > MAX_DISTINCT_SCORES:
                # Misra-Gries: subtract the highest dropped count from all, so that a new score can catch up.
                decrement = sorted(counts.values())[-TRACKED_SCORE_COUNT - 1]
                self._counts.scores[index] = Counter(
                    {score: count - decrement for score, count in counts.items() if count > decrement}
                )
