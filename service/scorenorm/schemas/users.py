"""Response types of user profiles, the ranking and the menagerie."""

from typing import Literal, NotRequired, TypedDict


class Risk(TypedDict):
    """A user's predicted error rates. `trouble` says which of them is high, and `advice` what would help."""

    fmr: float
    fnmr: float
    trouble: Literal["none", "false_matches", "false_rejects", "both"]
    advice: Literal["none", "enrol_again", "more_impostor_scores", "another_matcher"]


class RankedUser(TypedDict):
    """One user in a ranking. Rank 1 is the weakest, and `value` is the value of the criterion.

    An unranked user has a null `rank` and `value`, and a `reason`. `risk` is present for the criterion
    `risk`.
    """

    user_id: str
    rank: int | None
    value: float | None
    reason: NotRequired[str]
    risk: NotRequired[Risk]


class Ranking(TypedDict):
    """A page of users, weakest first.

    `total` counts the ranked users, `unranked` the others, and `matching` the users who match the filters.
    """

    criterion: str
    gamma: float
    total: int
    unranked: int
    matching: int
    users: list[RankedUser]


class Difference(TypedDict):
    """A Kruskal-Wallis test of whether users differ in the scores of one label.

    `between_user_share` is the fraction of the variance that is between users. All fields are null if there
    are too few scores.
    """

    differ: bool | None
    statistic: float | None
    p_value: float | None
    between_user_share: float | None


class Overview(TypedDict):
    """Counts of a matcher's users who lack scores or need attention.

    `users_short_of_genuine` have no genuine score, and `users_short_of_impostor` have fewer than 10 impostor
    scores. `flagged_users` have an outlier score or a constant-score template. `guarded_users`,
    `locked_out_users` and `scores_since_calibration` are null without an active calibration.
    """

    users: int
    users_short_of_genuine: int
    users_short_of_impostor: int
    flagged_users: int
    guarded_users: int | None
    locked_out_users: int | None
    scores_since_calibration: int | None


class Erasure(TypedDict):
    """The result of erasing a user. `matchers` lists the matchers that had data about them."""

    matchers: list[str]


class Statistics(TypedDict):
    """The statistics of a user's scores of one label, after the matcher's transform and in its direction."""

    count: int
    mean: float | None
    std: float | None


class User(TypedDict):
    """A user's score statistics, rank, threshold and risk in one matcher.

    `ratio` is the constrained F-norm ratio. `rank` is by the requested criterion, and 1 is the weakest.
    `flag` is set if the user has an outlier score or a constant-score template. `locked_out` is true if no
    valid score is accepted. `raw_threshold`, `guarded`, `locked_out` and `risk` are null without an active
    calibration.
    """

    user_id: str
    genuine: Statistics
    impostor: Statistics
    ratio: float | None
    gamma: float
    rank: int | None
    ranked_users: int
    unranked_reason: str | None
    flag: str | None
    eer: float | None
    raw_threshold: float | None
    guarded: bool | None
    locked_out: bool | None
    risk: Risk | None


class Histogram(TypedDict):
    """Histograms of a user's scores and the population's, as the fraction of scores in each bin.

    `edges` are in the matcher's own units. The first and last bins include the scores beyond them.
    """

    edges: list[float]
    genuine: list[float]
    impostor: list[float]
    population_genuine: list[float]
    population_impostor: list[float]


class Herd(TypedDict):
    """The users in one category of the menagerie. `users` has up to `limit` of their ids."""

    count: int
    users: list[str]


class ZooPoint(TypedDict):
    """One user in a zoo plot: their mean scores, and their categories in the menagerie."""

    user_id: str
    genuine_mean: float
    impostor_mean: float
    animals: list[str]


class Menagerie(TypedDict):
    """The classification of a matcher's users in the biometric menagerie, with tests of whether they differ.

    `wolves` is null if no `probe_id` is known. `points` has the `users_with_both_labels` or, if there are too
    many to plot, the weakest of them and a sample of the rest.
    """

    users: int
    users_with_both_labels: int
    users_differ: bool
    summary: str
    genuine: Difference
    impostor: Difference
    sheep: Herd
    goats: Herd
    lambs: Herd
    wolves: Herd | None
    doves: Herd
    chameleons: Herd
    phantoms: Herd
    worms: Herd
    points: list[ZooPoint]
