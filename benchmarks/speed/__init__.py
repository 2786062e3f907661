"""Speed against conventional baselines, as ratios within one run, on synthetic scores."""
