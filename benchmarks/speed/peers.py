"""python benchmarks/speed/peers.py PEER FILE [EVAL]

Alternatives to `scorenorm evaluate`. Each imports only the libraries that it needs.
"""

import sys

import pandas as pd

FMRS = (0.01, 0.001, 0.0001)


def read_scores_by_label(path):
    """Return the genuine scores and the impostor scores of a CSV file."""
    scores = pd.read_csv(path, usecols=["label", "score"], dtype={"label": "category"})
    return [scores["score"][scores["label"] == label].to_numpy() for label in ("genuine", "impostor")]


def compute_pyeer_eer(path):
    """Compute all of pyeer's statistics, and return the EER."""
    from pyeer.eer_info import get_eer_stats

    return get_eer_stats(*read_scores_by_label(path)).eer


def compute_bob_eer(path):
    """Compute the error rates at `FMRS` with bob.measure, and return the EER.

    bob.measure has no minDCF, and its AUC and Cllr are omitted, which only makes it faster.
    """
    from bob import measure

    genuine, impostor = read_scores_by_label(path)
    for fmr in FMRS:
        measure.farfrr(impostor, genuine, measure.far_threshold(impostor, genuine, fmr))
    return measure.eer(impostor, genuine)


def compute_f_norm_eer(dev_path, eval_path):
    """Fit F-norm on `dev_path` with pandas, and return its EER on `eval_path`."""
    from sklearn.metrics import det_curve

    means = pd.read_csv(dev_path).groupby(["user_id", "label"])["score"].mean().unstack()
    scales = (means["genuine"] + means["genuine"].mean()) / 2 - means["impostor"]
    scores = pd.read_csv(eval_path)
    user_ids = scores["user_id"]
    normalized = (scores["score"] - user_ids.map(means["impostor"])) / user_ids.map(scales)
    fmr, fnmr, _ = det_curve(scores["label"] == "genuine", normalized)
    return fmr[abs(fmr - fnmr).argmin()]


PEERS = {"pyeer": compute_pyeer_eer, "bob": compute_bob_eer, "f-norm": compute_f_norm_eer}

if __name__ == "__main__":
    peer, *paths = sys.argv[1:]
    print(PEERS[peer](*paths))
