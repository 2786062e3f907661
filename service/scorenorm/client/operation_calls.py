"""The client's methods for health, policies, controls, locks and the decision log."""

from datetime import datetime
from typing import Unpack

from scorenorm import options
from scorenorm.client.endpoints import ApiCall, build_system_path, build_user_path, endpoint
from scorenorm.client.queries import DecisionFilterOptions, DecisionQueryOptions, PageOptions
from scorenorm.ids import validate_name
from scorenorm.schemas.calibrations import Policy
from scorenorm.schemas.controls import Controls
from scorenorm.schemas.decision_log import KeptDecision, KeptDecisions, Labelling, Replay
from scorenorm.schemas.health import Health
from scorenorm.schemas.locks import Locks, NewLock
from scorenorm.schemas.systems import Kind


class OperationCalls:
    """The methods for health, policies, controls, locks and the decision log.

    In each, `name` is a matcher or, with `kind="fusion"`, a fusion.
    """

    @endpoint
    def health(self, name: str, *, kind: Kind = "matcher") -> ApiCall[Health]:
        """Check whether the active calibrations' estimates still hold for the matcher or fusion `name`.

        The result has a `status` ("ok", "attention" or "failing"), `findings` with their remedies, and 30
        days of decision counts in `traffic`.
        """
        return ApiCall("GET", build_system_path(name, "/health", kind))

    @endpoint
    def policies(self, name: str, *, kind: Kind = "matcher") -> ApiCall[list[Policy]]:
        """Return the policies of the matcher or fusion `name`, each with its activation history."""
        return ApiCall("GET", build_system_path(name, "/policies", kind), result_field="policies")

    @endpoint
    def delete_policy(self, name: str, policy: str, *, kind: Kind = "matcher") -> ApiCall[None]:
        """Delete `policy`, so that attempts that name it fail. Its calibration remains."""
        return ApiCall(
            "DELETE", build_system_path(name, f"/policies/{validate_name(policy)}", kind), is_idempotent=False
        )

    @endpoint
    def controls(self, name: str, *, kind: Kind = "matcher") -> ApiCall[Controls]:
        """Return the decision log's retention and the attempt limit of the matcher or fusion `name`."""
        return ApiCall("GET", build_system_path(name, "/controls", kind))

    @endpoint
    def put_controls(
        self, /, name: str, *, kind: Kind = "matcher", **controls: Unpack[options.ControlOptions]
    ) -> ApiCall[Controls]:
        """Replace all controls, and return them. An omitted control is switched off.

        `patch_controls` describes the controls, and leaves omitted ones unchanged.
        """
        return ApiCall("PUT", build_system_path(name, "/controls", kind), controls)

    @endpoint
    def patch_controls(
        self, /, name: str, *, kind: Kind = "matcher", **controls: Unpack[options.ControlOptions]
    ) -> ApiCall[Controls]:
        """Change only the specified controls, and return all of them. None switches a control off.

        Decisions are logged for `keep_decisions_days`, and 0 also deletes the existing log. An account is
        locked after `max_failures` consecutive attempts that are not accepted. `failure_window_seconds` is
        how long a failure counts and such a lock lasts. Without it, the lock lasts until `unlock`.
        """
        return ApiCall("PATCH", build_system_path(name, "/controls", kind), controls)

    @endpoint
    def locks(
        self, /, name: str, *, kind: Kind = "matcher", user_id: str | None = None, **page: Unpack[PageOptions]
    ) -> ApiCall[Locks]:
        """Return a page of the active locks, newest first, optionally only those of `user_id`.

        A fusion's list includes its members' locks. `limit` (default 100) and `offset` select the page.
        """
        return ApiCall("GET", build_system_path(name, "/locks", kind), query={"user_id": user_id, **page})

    @endpoint
    def lock(
        self, name: str, user_id: str, note: str | None = None, *, kind: Kind = "matcher"
    ) -> ApiCall[NewLock]:
        """Lock the account of `user_id` until `unlock`, and return the lock. `note` records the reason.

        A matcher's lock also applies in its fusions. Any id can be locked, so check `enrolled` in the result
        to detect a misspelt one.
        """
        return ApiCall(
            "PUT", build_system_path(name, build_user_path(user_id, "locks"), kind), {"note": note}
        )

    @endpoint
    def unlock(self, name: str, user_id: str, *, kind: Kind = "matcher") -> ApiCall[None]:
        """Remove the lock of `user_id`, if there is one, and reset their failure count.

        Unlocking in a fusion does not remove its members' locks.
        """
        return ApiCall("DELETE", build_system_path(name, build_user_path(user_id, "locks"), kind))

    @endpoint
    def decision(self, name: str, decision_id: str, *, kind: Kind = "matcher") -> ApiCall[KeptDecision]:
        """Return a logged decision with its attempt and the user's profiles, or raise `NotFound`."""
        return ApiCall("GET", build_system_path(name, f"/decisions/{validate_name(decision_id)}", kind))

    @endpoint
    def decisions(
        self, /, name: str, *, kind: Kind = "matcher", **query: Unpack[DecisionQueryOptions]
    ) -> ApiCall[KeptDecisions]:
        """Return a page of logged decisions, newest first. The control `keep_decisions_days` enables the log.

        `user_id`, `decision`, `policy`, `since` (inclusive) and `until` (exclusive) filter them. Times need a
        time zone. `limit` defaults to 100. For the next page, pass the result's `next` as `before`.
        """
        return ApiCall("GET", build_system_path(name, "/decisions", kind), query=query)

    @endpoint
    def export_decisions(
        self, /, name: str, *, kind: Kind = "matcher", **query: Unpack[DecisionFilterOptions]
    ) -> ApiCall[bytes]:
        """Return all matching logged decisions as CSV. The filters are as for `decisions`."""
        return ApiCall("GET", build_system_path(name, "/decisions.csv", kind), query=query)

    @endpoint
    def label(
        self, name: str, decision_id: str, label: options.Label | None, *, kind: Kind = "matcher"
    ) -> ApiCall[Labelling]:
        """Record whether a logged attempt was "genuine" or "impostor". None removes its label.

        Health checks and replays use the labels. No profile changes.
        """
        return ApiCall(
            "PUT",
            build_system_path(name, f"/decisions/{validate_name(decision_id)}/label", kind),
            {"label": label},
        )

    @endpoint
    def replay(
        self,
        name: str,
        calibration_id: int,
        *,
        kind: Kind = "matcher",
        policy: str | None = None,
        since: datetime | str | None = None,
    ) -> ApiCall[Replay]:
        """Apply a calibration to the logged decisions of `policy`, and count the decisions that would change.

        The result also has the calibration's FMR and FNMR on the labelled decisions. `policy` defaults to
        "default". `since` excludes earlier decisions, and needs a time zone. Locked attempts are always
        excluded.
        """
        query = {"policy": policy, "since": since}
        return ApiCall(
            "GET", build_system_path(name, f"/calibrations/{calibration_id:d}/replay", kind), query=query
        )
