"""Error rates of a calibration on evaluation scores: overall, by group and pooled over systems."""
