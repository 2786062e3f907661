"""The accuracy gained from measures, compared with the cohort normalizations of speaker and face toolkits."""
