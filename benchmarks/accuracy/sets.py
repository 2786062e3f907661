"""The score sets, and the calls to the service that the benchmarks share."""

import itertools

import polars as pl

REFERENCE_SETS = ("voxceleb", "keystroke-scaled", "keystroke-plain", "xm2vts-sys2", "atnt")
BSSR1_SETS = ("bssr1-face-c", "bssr1-face-g", "bssr1-finger-left", "bssr1-finger-right")
XM2VTS_SETS = ("xm2vts-sys1", "xm2vts-sys2")
ALL_SETS = (*REFERENCE_SETS, XM2VTS_SETS[0], *BSSR1_SETS)
DISTANCE_SETS = ("keystroke-scaled", "keystroke-plain", "atnt")
IS_GENUINE = pl.col("label") == "genuine"
EER_TARGET = {"kind": "eer"}


def make_fmr_target(fmr):
    """Return a calibration target of `fmr` at the default confidence."""
    return {"kind": "fmr", "fmr": fmr}


def encode_csv(frame):
    """Return `frame` as the bytes of a CSV file."""
    return frame.write_csv().encode()


class ScoreSets:
    """Reads score sets from `directory`, and registers, calibrates and evaluates them through `client`."""

    def __init__(self, directory, client):
        self.directory = directory
        self.client = client
        self._matcher_numbers = itertools.count()
        self._shared_matchers = {}

    def read_scores(self, set_name, half):
        """Return the "dev" or "eval" `half` of a set. All columns but `score` are strings."""
        path = self.directory / f"{set_name}.{half}.csv.gz"
        return pl.read_csv(path, infer_schema=False).with_columns(pl.col("score").cast(pl.Float64))

    def create_matcher(self, set_name, frame, **settings):
        """Create a matcher with the set's direction, register `frame`, and return the matcher's name."""
        matcher = f"{set_name}-{next(self._matcher_numbers)}"
        self.client.put_matcher(matcher, "lower" if set_name in DISTANCE_SETS else "higher", **settings)
        self.client.register(matcher, encode_csv(frame))
        return matcher

    def get_shared_matcher(self, set_name):
        """Return the name of a matcher that has the set's whole dev half. Do not change its scores."""
        if set_name not in self._shared_matchers:
            self._shared_matchers[set_name] = self.create_matcher(set_name, self.read_scores(set_name, "dev"))
        return self._shared_matchers[set_name]

    def calibrate_matcher(self, matcher, target, **options):
        """Calibrate for `target`, activate the calibration whatever its error rates, and return it."""
        # The keystroke sets can't keep both error rates within the default limits.
        return self.client.calibrate(matcher, target, activate=True, max_fmr=1, max_fnmr=1, **options)

    def evaluate_trials(self, matcher, frame):
        """Return the evaluation of the active calibration on `frame`."""
        return self.client.evaluate(matcher, encode_csv(frame))

    def verify_trials(self, matcher, frame):
        """Send each trial as an attempt, and return `frame` with `accepted`, `normalized` and `reason`.

        `normalized` is minus infinity if a decision has no normalized score.
        """
        decisions = []
        for batch in frame.select("user_id", "score").iter_slices(10_000):
            decisions += self.client.verify_batch(matcher, batch.to_dicts())
        normalized = pl.Series([decision["normalized_score"] for decision in decisions], dtype=pl.Float64)
        return frame.with_columns(
            accepted=pl.Series([decision["decision"] == "accept" for decision in decisions]),
            normalized=normalized.fill_null(float("-inf")),
            reason=pl.Series([decision["reason"] for decision in decisions], dtype=pl.String),
        )
