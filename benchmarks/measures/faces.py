"""Error rates on LFW embeddings over HTTP. A user enrols with three images, and the rest are attempts."""

import numpy as np

from benchmarks.measures.protocol import MAX_COHORT_SIZE, load_lfw_embeddings
from benchmarks.tables import format_percent, print_table
from scorenorm.embeddings import Cohort
from scorenorm.testing import running_server

ENROLMENT_IMAGE_COUNT = 3
IMPOSTOR_ATTEMPTS_PER_IMAGE = 30
BATCH_SIZE = 10_000
CALIBRATION_OPTIONS = {
    "raw": {"method": "raw", "measures": False},
    "auto": {"method": "auto", "measures": False},
    "measures": {"method": "auto"},
}


def measure_error_rates(client, matcher, scores_directory, seed):
    """Create `matcher` with a random cohort, and return the FMR and FNMR for each of `CALIBRATION_OPTIONS`.

    Each image that is not enrolled is tried on its subject's account, and then on other users' accounts.
    """
    embeddings, subjects, image_numbers = load_lfw_embeddings(scores_directory)
    rng = np.random.default_rng(seed)
    cohort_subjects, users = np.split(rng.permutation(subjects.max() + 1), [MAX_COHORT_SIZE])
    users = users[np.bincount(subjects)[users] > ENROLMENT_IMAGE_COUNT]
    is_cohort_image = np.isin(subjects, cohort_subjects)
    is_enrolment_image = image_numbers < ENROLMENT_IMAGE_COUNT
    cohort = Cohort(embeddings[is_cohort_image], subjects[is_cohort_image])
    enrolments = {
        user: cohort.enrol(str(user), embeddings[(subjects == user) & is_enrolment_image]) for user in users
    }
    client.put_matcher(matcher, **cohort.settings)
    client.register(matcher, [row for enrolment in enrolments.values() for row in enrolment.rows])

    attempts = []
    for index in np.flatnonzero(np.isin(subjects, users) & ~is_enrolment_image):
        subject = subjects[index]
        other_users = rng.choice(users[users != subject], IMPOSTOR_ATTEMPTS_PER_IMAGE, replace=False)
        for user in (subject, *other_users):
            attempts.append(cohort.attempt(str(user), enrolments[user].template, embeddings[index]))

    rates = []
    for options in CALIBRATION_OPTIONS.values():
        client.calibrate(matcher, {"kind": "fmr", "fmr": 0.001}, activate=True, **options)
        decisions = []
        for start in range(0, len(attempts), BATCH_SIZE):
            decisions += client.verify_batch(matcher, attempts[start : start + BATCH_SIZE])
        is_accepted = np.array([decision["decision"] == "accept" for decision in decisions])
        is_accepted = is_accepted.reshape(-1, 1 + IMPOSTOR_ATTEMPTS_PER_IMAGE)  # Column 0 is genuine.
        rates.append([is_accepted[:, 1:].mean(), 1 - is_accepted[:, 0].mean()])
    return rates


def print_report(scores_directory, seeds):
    """Print the mean and highest FMR and the mean FNMR over `seeds`."""
    with running_server() as server:
        rates = np.array(
            [measure_error_rates(server.client, f"face-{seed}", scores_directory, seed) for seed in seeds]
        )
    rows = []
    for index, title in enumerate(CALIBRATION_OPTIONS):
        fmrs, fnmrs = rates[:, index].T
        rows.append(
            [
                title,
                format_percent(fmrs.mean(), 3),
                format_percent(fmrs.max(), 3),
                format_percent(fnmrs.mean()),
            ]
        )
    print_table(
        "LFW end to end, at a target FMR of 0.1%", ["scores", "FMR", "in the worst draw", "FNMR"], rows
    )
