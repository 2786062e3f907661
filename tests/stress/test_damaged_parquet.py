"""A damaged Parquet file does not crash the server."""

import random

import pytest

from tests.support.files import corrupt_bytes, make_parquet
from tests.support.http import HttpSession
from tests.support.processes import PROJECT_ROOT


@pytest.mark.stress
def test_corrupted_parquet_crashes_at_most_a_job_process(scorenorm_server, is_long_run):
    """Polars aborts the process on some files, such as polars_abort.parquet, so a server parses them."""
    rng = random.Random(0)
    valid_file = make_parquet(user_id=["007", "Zoë"], label=[True, False], score=[1.5, -0.25])
    files = [
        (PROJECT_ROOT / "tests/fixtures/polars_abort.parquet").read_bytes(),
        *(corrupt_bytes(valid_file, rng) for _ in range(2_000 if is_long_run else 50)),
    ]
    scorenorm_server.client.put_matcher("face", "higher")
    with HttpSession(scorenorm_server.url, scorenorm_server.key) as api:
        statuses = [
            api.post("/v1/matchers/face/scores?format=parquet", content=content).status_code
            for content in [*files, valid_file]
        ]
    assert statuses[0] in (422, 503)
    assert set(statuses) <= {201, 413, 422, 503}
    assert statuses[-1] == 201
