"""User ids round-trip through an export."""

import pytest

from tests.support.files import read_user_ids
from tests.support.scores import make_score_rows


@pytest.mark.parametrize("user_id", ["#N/A", "1e+17", "'#N/A"])
def test_export_escapes_ids_that_resemble_spreadsheet_corruption(client, matcher, user_id):
    client.register(matcher, make_score_rows(user_id, [1]))
    export = client.export(matcher)
    assert export.splitlines()[1].startswith(f"'{user_id},".encode())
    assert read_user_ids(export) == [user_id]
