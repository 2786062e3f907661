"""Computes distributions of the stored scores: the menagerie, histograms and the FRR distribution."""

from dataclasses import replace

import numpy as np

from scorenorm.calibration.request import DEFAULT_SAMPLE_SIZE
from scorenorm.data.numeric import FloatArray, IndexArray, create_seeded_rng
from scorenorm.diagnostics import menagerie
from scorenorm.errors import make_too_little_data_error
from scorenorm.metrics import heldout
from scorenorm.metrics.differences import compare_users
from scorenorm.schemas.evaluations import FrrDistribution
from scorenorm.schemas.users import Herd, Histogram, Menagerie
from scorenorm.scoring.development_set import DevelopmentSet
from scorenorm.server.calibrations import repository as calibration_repository
from scorenorm.server.db.database import Database
from scorenorm.server.users import snapshot_cache
from scorenorm.server.users.repository import make_user_not_found_error
from scorenorm.thresholds import frr_models
from scorenorm.thresholds.decision_rule import OperatingPoint

# The numbers of scores to sample.
MENAGERIE_SAMPLE_SIZE = 300_000
HISTOGRAM_SAMPLE_SIZE = 50_000
MAX_PLOTTED_USERS = 3_000
HISTOGRAM_BIN_COUNT = 40


def get_menagerie(database: Database, name: str, limit: int) -> Menagerie:
    """Classify the users of the matcher `name` as the menagerie's animals, with up to `limit` ids for each.

    Users with a broken profile are excluded.
    """
    with database.read() as connection:
        snapshot, source = snapshot_cache.get_snapshot(connection, name)
        sample = DevelopmentSet.load_sample(source, MENAGERIE_SAMPLE_SIZE)
        wolves = menagerie.find_wolves(sample.trials)
        wolf_codes = [] if wolves is None else wolves.tolist()
        wolf_id_by_code = source.get_probe_ids(wolf_codes)
    usable_indices = np.flatnonzero(~sample.is_broken)
    profiles = sample.profiles.take(usable_indices)
    sign = snapshot.settings.sign
    genuine_test, impostor_test = compare_users(sample.trials)
    mask_by_animal = menagerie.classify_users(profiles, sample.population, genuine_test, impostor_test)
    # These index `profiles`, and `usable_indices` maps them to the snapshot's users.
    weakest_first = np.argsort(sample.population.compute_gap(profiles, 1.0), kind="stable")

    def list_members(animal: str) -> Herd:
        is_member = mask_by_animal[animal]
        member_indices = usable_indices[weakest_first[is_member[weakest_first]]]
        user_ids = [snapshot.user_ids[index] for index in member_indices[:limit]]
        return {"count": len(member_indices), "users": user_ids}

    has_both_labels = (profiles.genuine.n > 0) & (profiles.impostor.n > 0)
    plot_indices: IndexArray = weakest_first[has_both_labels[weakest_first]]
    both_labels_count = len(plot_indices)
    if both_labels_count > MAX_PLOTTED_USERS:
        # Plot all of the weakest users, who matter most, and a sample of the others for the overall shape.
        weakest_indices, other_indices = np.split(plot_indices, [MAX_PLOTTED_USERS // 10])
        sample_size = MAX_PLOTTED_USERS - len(weakest_indices)
        sampled_indices = create_seeded_rng().choice(other_indices, sample_size, replace=False)
        plot_indices = np.r_[weakest_indices, sampled_indices]
    wolf_ids = [wolf_id_by_code[code] for code in wolf_codes if code in wolf_id_by_code]
    return {
        "users": len(usable_indices),
        "users_with_both_labels": both_labels_count,
        "users_differ": bool(genuine_test["differ"] or impostor_test["differ"]),
        "summary": menagerie.summarize_differences(genuine_test, impostor_test),
        "genuine": genuine_test,
        "impostor": impostor_test,
        "sheep": list_members("sheep"),
        "goats": list_members("goats"),
        "lambs": list_members("lambs"),
        "wolves": None if wolves is None else {"count": len(wolf_codes), "users": wolf_ids[:limit]},
        "doves": list_members("doves"),
        "chameleons": list_members("chameleons"),
        "phantoms": list_members("phantoms"),
        "worms": list_members("worms"),
        "points": [
            {
                "user_id": snapshot.user_ids[usable_indices[index]],
                "genuine_mean": float(sign * profiles.genuine.mean[index]),
                "impostor_mean": float(sign * profiles.impostor.mean[index]),
                "animals": [animal for animal, is_member in mask_by_animal.items() if is_member[index]],
            }
            for index in plot_indices.tolist()
        ],
    }


def get_histogram(database: Database, name: str, user_id: str) -> Histogram:
    """Return histograms of the raw scores of `user_id` and of a population sample, on the same bins."""
    with database.read() as connection:
        snapshot, source = snapshot_cache.get_snapshot(connection, name)
        if (user_index := snapshot.find_user_index(user_id)) is None:
            raise make_user_not_found_error()
        population_trials = DevelopmentSet.load_sample(source, HISTOGRAM_SAMPLE_SIZE).trials
        user_rows = next(source.iter_rows(np.array([user_index])))
    population_scores = snapshot.settings.to_raw_score(population_trials.score)
    low, high = np.quantile(population_scores if len(population_scores) else user_rows.score, [0.002, 0.998])
    margin = (high - low) / HISTOGRAM_BIN_COUNT
    if margin == 0:
        margin = max(abs(low), 1.0) / 2
    edges = np.linspace(low - margin, high + margin, HISTOGRAM_BIN_COUNT + 1)

    def compute_bin_shares(scores: FloatArray) -> list[float]:
        """Return the fraction of `scores` in each bin. The outer bins include the scores beyond them."""
        counts, _ = np.histogram(np.clip(scores, edges[0], edges[-1]), edges)
        shares: FloatArray = counts / max(len(scores), 1)
        return [float(share) for share in shares]

    return {
        "edges": edges.tolist(),
        "genuine": compute_bin_shares(user_rows.score[user_rows.genuine]),
        "impostor": compute_bin_shares(user_rows.score[~user_rows.genuine]),
        "population_genuine": compute_bin_shares(population_scores[population_trials.genuine]),
        "population_impostor": compute_bin_shares(population_scores[~population_trials.genuine]),
    }


def get_frr_distribution(
    database: Database, name: str, calibration_id: int | None, threshold: float | None
) -> FrrDistribution:
    """Return the observed and modelled distributions of the users' FRRs.

    It uses the currently stored scores, held out as in a calibration. `calibration_id` defaults to the
    active calibration, and `threshold` to that calibration's.
    """
    with database.read() as connection:
        _, source = snapshot_cache.get_snapshot(connection, name)
        calibration_id, model = calibration_repository.get_model(connection, source.matcher, calibration_id)
        sample = DevelopmentSet.load_sample(source, DEFAULT_SAMPLE_SIZE)
    if not sample.trials.genuine.any():
        raise make_too_little_data_error("The matcher has no usable genuine score. Add genuine scores.")
    base_point = model.base_operating_point
    point = OperatingPoint(base_point.threshold if threshold is None else threshold, base_point.guard, ())
    held_out = heldout.normalize_leave_one_out(sample.trials, model.normalizer)
    held_out = replace(held_out, guard=point.guard, failed_users=sample.failures["user"].to_numpy())
    is_false_reject = held_out.select_genuine_attempts(point.find_errors(held_out), True)
    observed_shares = frr_models.compute_observed_shares(held_out.genuine_attempts.user, is_false_reject)
    modelled_shares = frr_models.compute_modelled_shares(held_out, point.threshold, observed_shares)
    return {
        **observed_shares,
        "calibration_id": calibration_id,
        "threshold": point.threshold,
        "models": modelled_shares,
    }
