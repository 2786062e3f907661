"""The client's methods for decisions, matchers, fusions, scores, users, calibrations and keys.

Keyword options have the names of the API's fields.
"""

import uuid
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Unpack

from scorenorm import options
from scorenorm.client.endpoints import ApiCall, JsonObject, build_system_path, build_user_path, endpoint
from scorenorm.client.queries import (
    AttemptOptions,
    EvaluationQueryOptions,
    PageOptions,
    RegistrationQueryOptions,
)
from scorenorm.errors import make_field_error
from scorenorm.ids import validate_id, validate_name
from scorenorm.schemas.audit import Audit
from scorenorm.schemas.calibrations import Calibration, Calibrations
from scorenorm.schemas.decisions import Decision, FusedDecision
from scorenorm.schemas.evaluations import Evaluation, FrrDistribution
from scorenorm.schemas.health import Status
from scorenorm.schemas.keys import Key, NewKey, Role
from scorenorm.schemas.scores import Batches, Registration, Removal, WildScores
from scorenorm.schemas.systems import Fusion, Kind, Matcher
from scorenorm.schemas.users import Erasure, Menagerie, Overview, Ranking, User


def _build_scores_payload(
    scores: Iterable[JsonObject] | bytes, trials: bytes | None, query: JsonObject
) -> tuple[Any, JsonObject]:
    """Return the request body and the query parameters for `scores` and an optional `trials` file."""
    if not isinstance(scores, bytes):
        if trials is not None:
            raise make_field_error(
                "trials", "requires scores to be a score file's content as bytes, got rows"
            )
        return {"scores": list(scores)}, query
    if trials is None:
        return scores, query
    return scores + trials, {**query, "trials_bytes": len(trials)}


def _build_verify_call(name: str, kind: Kind, attempt: JsonObject) -> ApiCall[Any]:
    """Return the call for one attempt. It is not idempotent: a repeated request is a second attempt."""
    user_ids = [validate_id(attempt["user_id"])]
    path = build_system_path(name, "/verify", kind)
    return ApiCall(
        "POST", path, attempt, is_idempotent=False, is_latency_sensitive=True, expected_user_ids=user_ids
    )


def _build_verify_batch_call(name: str, kind: Kind, attempts: Iterable[JsonObject]) -> ApiCall[Any]:
    attempts = list(attempts)
    return ApiCall(
        "POST",
        build_system_path(name, "/verify-batch", kind),
        {"attempts": attempts},
        is_idempotent=False,
        is_latency_sensitive=True,
        result_field="decisions",
        expected_user_ids=[attempt.get("user_id", "") for attempt in attempts],
    )


class CoreCalls:
    """The methods for decisions, matchers, fusions, scores, users, calibrations and keys."""

    @endpoint
    def ready(self) -> ApiCall[Status]:
        """Return `{"status": "ready"}` if the service can make decisions, or raise `Unavailable`."""
        return ApiCall("GET", "/readyz", is_latency_sensitive=True)

    @endpoint
    def verify(
        self, /, matcher: str, user_id: str, score: float, **attempt_options: Unpack[AttemptOptions]
    ) -> ApiCall[Decision]:
        """Decide whether the raw `score` verifies `user_id`.

        Grant access only if the result's `decision` is "accept", and treat any exception as no decision. An
        unknown user or an invalid score gives a decision such as "not_enrolled" or "out_of_range". Raises
        `Conflict` if `matcher` has no active calibration.

        `policy` selects the active calibration, and defaults to "default". `step_up` names a more lenient
        policy: the decision is "step_up" if only that one accepts. `measures` maps the names of the matcher's
        measures to their values for this attempt.

        The request is retried only after a 429 response or a failure to connect, because a repeated request
        would count as a second attempt.
        """
        return _build_verify_call(matcher, "matcher", {"user_id": user_id, "score": score, **attempt_options})

    @endpoint
    def verify_batch(self, matcher: str, attempts: Iterable[JsonObject]) -> ApiCall[list[Decision]]:
        """Decide up to 10,000 `attempts`, and return their decisions in the same order.

        An attempt is a mapping with `user_id`, `score` and any of the keyword options of `verify`.
        """
        return _build_verify_batch_call(matcher, "matcher", attempts)

    @endpoint
    def verify_fused(
        self,
        /,
        fusion: str,
        user_id: str,
        scores: Mapping[str, float | None],
        **attempt_options: Unpack[AttemptOptions],
    ) -> ApiCall[FusedDecision]:
        """Decide whether the raw `scores`, keyed by the names of the fusion's matchers, verify `user_id`.

        A missing score is None or omitted. `measures` is keyed by matcher name and then by measure name. The
        other options, the result and the retries are as for `verify`.
        """
        return _build_verify_call(
            fusion, "fusion", {"user_id": user_id, "scores": dict(scores), **attempt_options}
        )

    @endpoint
    def verify_fused_batch(self, fusion: str, attempts: Iterable[JsonObject]) -> ApiCall[list[FusedDecision]]:
        """Decide up to 10,000 `attempts` with `fusion`, and return their decisions in the same order.

        An attempt is a mapping with `user_id`, `scores` and any of the keyword options of `verify_fused`.
        """
        return _build_verify_batch_call(fusion, "fusion", attempts)

    @endpoint
    def capture(self, fusion: str, user_id: str) -> ApiCall[list[str]]:
        """Return the names of the fusion's matchers to capture a sample for, best first for `user_id`."""
        path = build_system_path(fusion, build_user_path(user_id), "fusion")
        return ApiCall(
            "GET", path, is_latency_sensitive=True, result_field="matchers", expected_user_ids=[user_id]
        )

    @endpoint
    def put_matcher(
        self, /, matcher: str, direction: options.Direction, **settings: Unpack[options.MatcherOptions]
    ) -> ApiCall[Matcher]:
        """Create `matcher` or replace its settings, and return it. An omitted setting takes its default.

        `direction` says whether genuine scores are "higher" or "lower" than impostor scores. `transform` is
        "none", "atanh", "logit" or "log". Changing either raises `Conflict` if the matcher has scores or
        logged decisions, or is in a fusion.

        `score_range` is the lowest and the highest valid score. `unknown_users="population"` decides users
        who have no scores by the population's statistics. A user with fewer than `min_genuine` or
        `min_impostor` scores is "not_enrolled". `measures` names up to 8 numbers that describe each attempt,
        such as its duration.
        """
        return ApiCall("PUT", build_system_path(matcher), {"direction": direction, **settings})

    @endpoint
    def matcher(self, matcher: str) -> ApiCall[Matcher]:
        """Return the matcher's settings and its numbers of users and scores, or raise `NotFound`."""
        return ApiCall("GET", build_system_path(matcher))

    @endpoint
    def matchers(self) -> ApiCall[list[Matcher]]:
        """Return the matchers that the API key can access, in name order."""
        return ApiCall("GET", "/v1/matchers", result_field="matchers")

    @endpoint
    def delete_matcher(self, matcher: str, *, confirm: str | None = None) -> ApiCall[None]:
        """Delete `matcher` with its scores, calibrations, locks and logged decisions.

        Raises `Conflict` if it is in a fusion, or if it has scores or logged decisions and `confirm` is not
        its name.
        """
        return ApiCall("DELETE", build_system_path(matcher), query={"confirm": confirm}, is_idempotent=False)

    @endpoint
    def put_fusion(
        self, /, fusion: str, matchers: Iterable[str], **settings: Unpack[options.FusionOptions]
    ) -> ApiCall[Fusion]:
        """Create or replace a fusion of 2 to 5 existing `matchers`, and return it.

        `rule` is "trained" (the default), for a weighted sum of the normalized scores, or "sum". `use_best=k`
        uses only each user's k best matchers. Both take effect with the next calibration. Changing `matchers`
        raises `Conflict` if the fusion has a calibration.
        """
        return ApiCall(
            "PUT", build_system_path(fusion, kind="fusion"), {"matchers": list(matchers), **settings}
        )

    @endpoint
    def fusion(self, fusion: str) -> ApiCall[Fusion]:
        """Return the fusion's matchers and settings, or raise `NotFound`."""
        return ApiCall("GET", build_system_path(fusion, kind="fusion"))

    @endpoint
    def fusions(self) -> ApiCall[list[Fusion]]:
        """Return the fusions that the API key can access, in name order."""
        return ApiCall("GET", "/v1/fusions", result_field="fusions")

    @endpoint
    def delete_fusion(self, fusion: str, *, confirm: str | None = None) -> ApiCall[None]:
        """Delete `fusion` with its calibrations, locks and logged decisions. Its matchers remain.

        Raises `Conflict` if it has logged decisions and `confirm` is not its name.
        """
        return ApiCall(
            "DELETE",
            build_system_path(fusion, kind="fusion"),
            query={"confirm": confirm},
            is_idempotent=False,
        )

    @endpoint
    def register(
        self,
        /,
        matcher: str,
        scores: Iterable[JsonObject] | bytes,
        *,
        trials: bytes | None = None,
        idempotency_key: str | None = None,
        **query: Unpack[RegistrationQueryOptions],
    ) -> ApiCall[Registration]:
        """Store labelled `scores` as one atomic batch, and update their users' profiles.

        `scores` is either rows or the content of a score file. A row is a mapping with `user_id`, `label`
        ("genuine" or "impostor"), `score`, and optionally `probe_id`, `session`, `trial_id` and `measures`.
        For a file, `trials` is the content of a trials file that has the labels, and options such as `format`
        and `user_column` say how to parse it.

        `replace=True` re-enrols: it deletes the previous scores of the users in `scores`. `upload` names a
        file, and `part` and `parts` number its parts if it is sent in several requests.

        Automatic retries store the scores only once. To repeat the call safely yourself, pass the same
        `idempotency_key`.
        """
        body, full_query = _build_scores_payload(scores, trials, query)
        path = build_system_path(matcher, "/scores")
        return ApiCall("POST", path, body, full_query, idempotency_key or str(uuid.uuid4()))

    @endpoint
    def export(self, matcher: str, user_id: str | None = None) -> ApiCall[bytes]:
        """Return the scores of `user_id`, or else of all users, as CSV that `register` accepts."""
        return ApiCall("GET", build_system_path(matcher, "/scores"), query={"user_id": user_id})

    @endpoint
    def batches(
        self, /, matcher: str, *, upload: str | None = None, **page: Unpack[PageOptions]
    ) -> ApiCall[Batches]:
        """Return a page of the matcher's batches, newest first, optionally only those of `upload`.

        `limit` (default 100) and `offset` select the page.
        """
        return ApiCall("GET", build_system_path(matcher, "/batches"), query={"upload": upload, **page})

    @endpoint
    def remove_batch(self, matcher: str, batch_id: int) -> ApiCall[None]:
        """Delete a batch's scores, and recompute the profiles. Scores that it replaced are not restored."""
        return ApiCall("DELETE", build_system_path(matcher, f"/batches/{batch_id:d}"), is_idempotent=False)

    @endpoint
    def remove_upload(self, matcher: str, upload: str) -> ApiCall[None]:
        """Delete all batches and staged parts of `upload`, and recompute the profiles."""
        return ApiCall(
            "DELETE", build_system_path(matcher, f"/uploads/{validate_name(upload)}"), is_idempotent=False
        )

    @endpoint
    def wild_scores(
        self,
        /,
        matcher: str,
        *,
        user_id: str | None = None,
        batch_id: int | None = None,
        **page: Unpack[PageOptions],
    ) -> ApiCall[WildScores]:
        """Return a page of outliers: stored scores far outside the population's, such as error codes.

        `user_id` and `batch_id` filter them. `limit` (default 100) and `offset` select the page.
        """
        query = {"user_id": user_id, "batch_id": batch_id, **page}
        return ApiCall("GET", build_system_path(matcher, "/wild-scores"), query=query)

    @endpoint
    def remove_wild_scores(
        self, matcher: str, *, user_id: str | None = None, batch_id: int | None = None
    ) -> ApiCall[Removal]:
        """Delete the outliers that `wild_scores` lists, and return how many were `removed` and `kept`.

        `user_id` and `batch_id` filter them. Outliers that keep a broken profile from accepting attempts
        remain until its user enrols again.
        """
        query = {"user_id": user_id, "batch_id": batch_id}
        return ApiCall("DELETE", build_system_path(matcher, "/wild-scores"), query=query, is_idempotent=False)

    @endpoint
    def user(
        self,
        matcher: str,
        user_id: str,
        *,
        gamma: float | None = None,
        criterion: options.Criterion | None = None,
    ) -> ApiCall[User]:
        """Return a user's score statistics, rank, threshold and risk, or raise `NotFound`.

        `criterion` and `gamma` are as for `ranking`.
        """
        query = {"gamma": gamma, "criterion": criterion}
        return ApiCall(
            "GET",
            build_system_path(matcher, build_user_path(user_id)),
            query=query,
            expected_user_ids=[user_id],
        )

    @endpoint
    def erase(self, matcher: str, user_id: str) -> ApiCall[None]:
        """Erase a user's scores, profile, locks and logged decisions from `matcher`.

        Their impostor scores against other users remain, anonymized. Raises `NotFound` if the matcher has no
        data about `user_id`. Repeat the call if it raises `Unavailable`.
        """
        return ApiCall("DELETE", build_system_path(matcher, build_user_path(user_id)), is_idempotent=False)

    @endpoint
    def erase_everywhere(self, user_id: str) -> ApiCall[Erasure]:
        """Erase a user from every matcher, as `erase` does, and return the matchers that had their data.

        An unknown `user_id` is not an error.
        """
        return ApiCall("DELETE", "/v1" + build_user_path(user_id))

    @endpoint
    def ranking(self, /, matcher: str, **query: Unpack[options.RankingOptions]) -> ApiCall[Ranking]:
        """Return a page of the matcher's users, weakest first.

        `criterion` defaults to "constrained-f-norm-ratio". "risk" ranks by predicted error rates, and adds
        advice. `gamma` is F-norm's weight on the user's own genuine mean, and defaults to the active
        calibration's, or else 0.5.

        `search` filters by a case-insensitive substring of the user id. `unranked=True` lists the users who
        can't be ranked, with the reasons. `limit` (default 100) and `offset` select the page.
        """
        return ApiCall("GET", build_system_path(matcher, "/ranking"), query=query)

    @endpoint
    def overview(self, matcher: str) -> ApiCall[Overview]:
        """Return the numbers of users who lack scores, or are flagged, guarded or locked out."""
        return ApiCall("GET", build_system_path(matcher, "/overview"))

    @endpoint
    def menagerie(self, matcher: str, *, limit: int | None = None) -> ApiCall[Menagerie]:
        """Classify the matcher's users as sheep, goats, lambs, wolves and the menagerie's other animals.

        `limit` (default 100) is the maximum number of ids listed for each animal.
        """
        return ApiCall("GET", build_system_path(matcher, "/menagerie"), query={"limit": limit})

    @endpoint
    def frr_distribution(
        self, matcher: str, *, calibration_id: int | None = None, threshold: float | None = None
    ) -> ApiCall[FrrDistribution]:
        """Return the observed and modelled distributions of the users' held-out false reject rates.

        `calibration_id` defaults to the active calibration. `threshold` is a normalized score, and defaults
        to the calibration's threshold.
        """
        query = {"calibration_id": calibration_id, "threshold": threshold}
        return ApiCall("GET", build_system_path(matcher, "/frr-distribution"), query=query)

    @endpoint
    def calibrate(
        self,
        /,
        name: str,
        target: JsonObject,
        *,
        kind: Kind = "matcher",
        idempotency_key: str | None = None,
        **settings: Unpack[options.CalibrationOptions],
    ) -> ApiCall[Calibration]:
        """Find a threshold for `target` from the stored scores, and return the new calibration.

        `name` is a matcher or, with `kind="fusion"`, a fusion. `target` is a mapping such as `{"kind": "fmr",
        "fmr": 0.001}`. The other kinds are "fnmr" (with `fnmr`), "client-centered" (`max_frr`, `share`),
        "weighted" (`alpha`), "fixed" (`threshold`) and "eer". Rates are fractions. Raises `Invalid` if there
        are too few scores for the target.

        `method` is the normalization method, and "auto" selects one. It defaults to "f-norm", or "llr" for a
        trained fusion. `gamma` is F-norm's weight on the user's own genuine mean. `measures=False` ignores
        the matcher's measures. `account_fmr_factor` limits each account's FMR to that multiple of the
        system's, and None disables this guard.

        Decisions change only with `activate=True`, which activates the calibration under `policy`. Activation
        raises `Conflict` if the estimates exceed `max_fmr` or `max_fnmr`.

        Automatic retries create only one calibration. To repeat the call safely yourself, pass the same
        `idempotency_key`.
        """
        body = {"target": dict(target), **settings}
        path = build_system_path(name, "/calibrations", kind)
        return ApiCall("POST", path, body, idempotency_key=idempotency_key or str(uuid.uuid4()))

    @endpoint
    def calibration(self, name: str, calibration_id: int, *, kind: Kind = "matcher") -> ApiCall[Calibration]:
        """Return one calibration of the matcher or fusion `name`, or raise `NotFound`."""
        return ApiCall("GET", build_system_path(name, f"/calibrations/{calibration_id:d}", kind))

    @endpoint
    def calibrations(
        self, /, name: str, *, kind: Kind = "matcher", **query: Unpack[PageOptions]
    ) -> ApiCall[Calibrations]:
        """Return a page of the calibrations of the matcher or fusion `name`, newest first.

        `limit` (default 100) and `offset` select the page.
        """
        return ApiCall("GET", build_system_path(name, "/calibrations", kind), query=query)

    @endpoint
    def activate(
        self, name: str, calibration_id: int, *, kind: Kind = "matcher", policy: str | None = None
    ) -> ApiCall[Calibration]:
        """Activate a calibration under `policy` (default "default"), and return the calibration.

        To roll back, activate an earlier one. Raises `Conflict` if its estimates exceed its `max_fmr` or
        `max_fnmr`.
        """
        return ApiCall(
            "POST",
            build_system_path(name, f"/calibrations/{calibration_id:d}/activate", kind),
            query={"policy": policy},
        )

    @endpoint
    def evaluate(
        self,
        /,
        name: str,
        scores: Iterable[JsonObject] | bytes,
        *,
        kind: Kind = "matcher",
        trials: bytes | None = None,
        **query: Unpack[EvaluationQueryOptions],
    ) -> ApiCall[Evaluation]:
        """Measure a calibration's error rates on labelled `scores`, without storing them.

        `scores`, `trials` and the parsing options are as for `register`. For a fusion, a row has `scores`
        keyed by matcher name in place of `score`, and a file has a score column for each matcher.

        `calibration_id` defaults to the active calibration. `exclude_weakest` is the number of weakest users
        to exclude. `by` names a column to group the rates by, and the first group of the regular expression
        `by_pattern` selects a part of its values. `prior`, `miss_cost` and `false_match_cost` are the
        parameters of the DCF.
        """
        path = build_system_path(name, "/evaluations", kind)
        body, full_query = _build_scores_payload(scores, trials, query)
        return ApiCall("POST", path, body, full_query)

    @endpoint
    def create_key(
        self,
        role: Role,
        *,
        name: str = "",
        matchers: list[str] | None = None,
        expires_at: datetime | str | None = None,
    ) -> ApiCall[NewKey]:
        """Create an API key, and return it with its secret, `key`, which can't be retrieved again.

        `role` is "verify", "enroll", "metrics" or "admin". `name` describes the key's purpose. `matchers`
        limits the key to those matchers. `expires_at` needs a time zone.
        """
        body = {
            "role": role,
            "name": name,
            "matchers": matchers,
            "expires_at": str(expires_at) if expires_at else expires_at,
        }
        return ApiCall("POST", "/v1/keys", body, is_idempotent=False)

    @endpoint
    def keys(self) -> ApiCall[list[Key]]:
        """Return all API keys, including revoked and expired ones, without their secrets."""
        return ApiCall("GET", "/v1/keys", result_field="keys")

    @endpoint
    def revoke_key(self, key_id: int) -> ApiCall[None]:
        """Revoke an API key. It stops working on every replica within a second.

        Raises `Conflict` for the last admin key that has neither a matcher limit nor an expiry.
        """
        return ApiCall("DELETE", f"/v1/keys/{key_id:d}")

    @endpoint
    def audit(self, /, **query: Unpack[PageOptions]) -> ApiCall[Audit]:
        """Return a page of administrative changes, newest first.

        `limit` (default 100) and `offset` select the page.
        """
        return ApiCall("GET", "/v1/audit", query=query)
