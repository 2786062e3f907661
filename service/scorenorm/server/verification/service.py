"""Decides attempts from one read of the current profiles. It writes only if controls are switched on."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from scorenorm.errors import Invalid
from scorenorm.options import DEFAULT_POLICY
from scorenorm.schemas.decisions import Capture
from scorenorm.schemas.systems import Kind
from scorenorm.server.calibrations import repository as calibration_repository
from scorenorm.server.db.reader import AsyncReader, ProfileLookup
from scorenorm.server.decision_log import repository as decision_log_repository
from scorenorm.server.health.traffic_counter import TrafficCounter
from scorenorm.server.runtime.batcher import RequestBatcher
from scorenorm.server.runtime.executors import OperationRunner
from scorenorm.server.systems import repository as system_repository
from scorenorm.server.users.repository import make_user_not_found_error
from scorenorm.server.verification import persistence
from scorenorm.server.verification.attempts import AttemptFields, validate_names
from scorenorm.server.verification.batch_scorer import BatchScorer, ScoredBatch
from scorenorm.server.verification.decision import DecisionResult

type SystemKey = tuple[Kind, str]


class PolicyGroup(NamedTuple):
    """The attempts that name one policy, by their `indices` in the request, and their results."""

    policy: str
    indices: Sequence[int]
    batch: ScoredBatch


class VerificationService:
    """Serves `verify`, `verify-batch`, `what-if` and capture lists. `decide_one` batches concurrent calls."""

    def __init__(
        self, reader: AsyncReader, run_write: OperationRunner, traffic_counter: TrafficCounter
    ) -> None:
        self._reader = reader
        self._run_write = run_write
        self._traffic_counter = traffic_counter
        self._id_generator = decision_log_repository.DecisionIdGenerator()
        self._has_controls: dict[SystemKey, bool] = {}
        self.batch_scorer = BatchScorer(reader)
        self.decide_one = RequestBatcher(
            self.decide, needs_commit=lambda system: self._has_controls.get(system, False)
        )

    async def decide(self, system: SystemKey, attempts: Sequence[AttemptFields]) -> list[DecisionResult]:
        """Decide `attempts` in order, and count and store them as the system's controls require.

        Each attempt also has its caller's `key_id`. All validation happens before any write.
        """
        lookup = await self._fetch_profiles(system, [attempt["user_id"] for attempt in attempts])
        decisions, groups, step_up_results = await self._compute_decisions(system, lookup, attempts)
        self._has_controls[system] = lookup.system.has_controls
        if lookup.system.has_controls:
            pending = persistence.PendingWrites(
                attempts,
                decisions,
                step_up_results,
                {group.policy: group.batch.encoded_profiles for group in groups},
                self._id_generator.generate_ids(len(attempts)),
            )
            persisted = await self._run_write(persistence.persist_decisions, lookup, pending)
            if persisted is None:
                raise system_repository.make_not_found_error(*system)
            decisions = persisted
        for policy, indices, batch in groups:
            outcomes = [decisions[index].decision for index in indices]
            self._traffic_counter.count_batch(lookup.system.system_id, policy, batch, outcomes)
        return decisions

    async def simulate_decision(self, system: SystemKey, attempt: AttemptFields) -> DecisionResult:
        """Return the decision on `attempt` without storing or counting it, so it cannot lock the account."""
        lookup = await self._fetch_profiles(system, [attempt["user_id"]])
        decisions, _, _ = await self._compute_decisions(system, lookup, [attempt])
        return decisions[0]

    async def get_matchers_to_capture(self, name: str, user_id: str) -> Capture:
        """Return the matchers of the fusion `name` to capture for `user_id`, best first."""
        system: SystemKey = "fusion", name
        lookup = await self._fetch_profiles(system, [user_id])
        # The ranking of a user's matchers is almost independent of the policy.
        policies = lookup.system.active_calibration_ids
        policy = DEFAULT_POLICY if DEFAULT_POLICY in policies else next(iter(policies), DEFAULT_POLICY)
        calibration_id = _get_calibration_id(system, lookup, policy, "policy")
        if matchers := await self.batch_scorer.select_matchers_to_capture(lookup, calibration_id, user_id):
            return {"user_id": user_id, "matchers": matchers}
        raise make_user_not_found_error()

    async def _fetch_profiles(self, system: SystemKey, user_ids: Sequence[str]) -> ProfileLookup:
        if lookup := await self._reader.fetch_profiles(*system, user_ids):
            return lookup
        raise system_repository.make_not_found_error(*system)

    async def _compute_decisions(
        self, system: SystemKey, lookup: ProfileLookup, attempts: Sequence[AttemptFields]
    ) -> tuple[list[DecisionResult], list[PolicyGroup], dict[int, DecisionResult]]:
        """Return the decisions, their groups by policy, and the `step_up` policies' results by index."""
        validate_names(lookup.system, attempts)
        policies = [attempt.get("policy") or DEFAULT_POLICY for attempt in attempts]
        groups = await self._score_by_policy(system, lookup, attempts, policies, "policy")
        decisions = _merge_in_request_order(groups, len(attempts))
        step_up_policies = [attempt.get("step_up") for attempt in attempts]
        step_up_results = {}
        if any(step_up_policies):
            step_up_groups = await self._score_by_policy(
                system, lookup, attempts, step_up_policies, "step_up"
            )
            step_up_results = _apply_step_up(decisions, step_up_groups)
        if lookup.lock_reasons:
            decisions = _apply_account_locks(decisions, lookup)
        return decisions, groups, step_up_results

    async def _score_by_policy(
        self,
        system: SystemKey,
        lookup: ProfileLookup,
        attempts: Sequence[AttemptFields],
        policies: Sequence[str | None],
        field: str,
    ) -> list[PolicyGroup]:
        """Score each attempt under its item of `policies`, if any. Errors name the request's `field`."""
        groups = []
        distinct_policies = set(policies)
        for policy in filter(None, distinct_policies):
            indices: Sequence[int] = range(len(attempts))
            policy_attempts = attempts
            if len(distinct_policies) > 1:
                indices = [index for index in indices if policies[index] == policy]
                policy_attempts = [attempts[index] for index in indices]
            calibration_id = _get_calibration_id(system, lookup, policy, field)
            batch = await self.batch_scorer.score_attempts(lookup, calibration_id, policy_attempts)
            groups.append(PolicyGroup(policy, indices, batch))
        return groups


def _apply_account_locks(decisions: Sequence[DecisionResult], lookup: ProfileLookup) -> list[DecisionResult]:
    """Check each account's lock, and return the decisions with `locked` for those that have one."""
    return [
        decision.deny("locked", reason) if (reason := lookup.lock_reasons.get(decision.user_id)) else decision
        for decision in decisions
    ]


def _apply_step_up(
    decisions: list[DecisionResult], step_up_groups: Sequence[PolicyGroup]
) -> dict[int, DecisionResult]:
    """Replace each rejection in `decisions` with `step_up` if its `step_up` policy accepts.

    Return the `step_up` policies' results for all rejections, by index.
    """
    results = {}
    for _, indices, batch in step_up_groups:
        for index, result in zip(indices, batch.decisions, strict=True):
            if decisions[index].decision == "reject":
                results[index] = result
                if result.decision == "accept":
                    decisions[index] = replace(
                        decisions[index], decision="step_up", reason="between_thresholds"
                    )
    return results


def _get_calibration_id(system: SystemKey, lookup: ProfileLookup, policy: str, field: str) -> int:
    calibration_ids = lookup.system.active_calibration_ids
    if policy in calibration_ids:
        return calibration_ids[policy]
    if policy == DEFAULT_POLICY:
        raise calibration_repository.make_no_active_calibration_error(*system)
    hint = (
        f"It has {', '.join(calibration_ids)}."
        if calibration_ids
        else "Activate a calibration under that name."
    )
    raise Invalid(
        "unknown-policy", f"{field}: the {system[0]} has no policy '{policy}'. {hint}", {"field": field}
    )


def _merge_in_request_order(groups: Sequence[PolicyGroup], attempt_count: int) -> list[DecisionResult]:
    if len(groups) == 1:
        return groups[0].batch.decisions
    decisions_by_index = {
        index: decision
        for _, indices, batch in groups
        for index, decision in zip(indices, batch.decisions, strict=True)
    }
    return [decisions_by_index[index] for index in range(attempt_count)]
