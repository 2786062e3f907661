"""Prints results as Markdown tables."""

import itertools


def format_percent(rate, digits=2):
    """Return `rate` as a percentage with `digits` decimals and no percent sign."""
    return f"{100 * rate:.{digits}f}"


def print_table(title, header, rows):
    """Print a table under a heading. Each row is flushed, as `rows` may be a slow generator."""
    print(f"\n### {title}\n")
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
