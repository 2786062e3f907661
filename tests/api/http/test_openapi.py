"""The OpenAPI document matches the server and works with client generators."""

import json
import re
import subprocess
import sys

import pytest

from scorenorm.testing import running_server
from tests.support.processes import PROJECT_ROOT
from tests.support.scores import FIXED_TARGET, ONE_PERCENT_TARGET, register_synthetic_scores

OPENAPI_PATH = PROJECT_ROOT / "openapi/openapi.json"
SCHEMATHESIS_CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
)
# Sends most generated requests to an existing matcher and fusion, so that they don't just return 404.
SCHEMATHESIS_CONFIG = """
[[operations]]
exclude-name = ["DELETE /v1/matchers/{matcher}", "DELETE /v1/fusions/{fusion}", "PUT /v1/matchers/{matcher}"]
parameters = { "path.matcher" = "face", "path.fusion" = "both" }
"""


def test_committed_openapi_document_matches_the_server(api):
    assert api.get("/openapi.json").json() == json.loads(OPENAPI_PATH.read_text()), "run `make openapi`"


@pytest.mark.stress
def test_generated_requests_return_no_500_and_conform_to_the_schema(database_url, tmp_path, is_long_run):
    with running_server({"SCORENORM_DATABASE_URL": database_url}) as server:
        for seed, matcher in enumerate(("face", "voice")):
            server.client.put_matcher(matcher, "higher", unknown_users="population")
            register_synthetic_scores(server.client, matcher, users=12, seed=seed)
            server.client.calibrate(matcher, FIXED_TARGET, activate=True)
        server.client.put_fusion("both", ["face", "voice"])
        server.client.calibrate("both", ONE_PERCENT_TARGET, kind="fusion", activate=True)
        (tmp_path / "schemathesis.toml").write_text(SCHEMATHESIS_CONFIG)
        options = {
            "--url": server.url,
            "--header": f"Authorization: Bearer {server.key}",
            "--checks": SCHEMATHESIS_CHECKS,
            "--phases": "examples,coverage,fuzzing" if is_long_run else "examples,fuzzing",
            "--max-examples": 300 if is_long_run else 6,
            "--seed": 1,
            "--exclude-name": "DELETE /v1/keys/{key_id}",  # It would revoke the key in use.
            "--suppress-health-check": "all",
        }
        command = [
            sys.executable,
            "-m",
            "schemathesis.cli",
            "run",
            OPENAPI_PATH,
            *(f"{name}={value}" for name, value in options.items()),
        ]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        log = (server.directory / "server.log").read_text()
    assert result.returncode == 0, result.stdout[-6000:]
    assert log.count('"status":20') > 100


def test_operation_ids_are_unique_and_schemas_have_no_defaults():
    """Client generators treat a field that has a default as required."""
    document = json.loads(OPENAPI_PATH.read_text())
    operation_ids = [
        operation["operationId"] for path in document["paths"].values() for operation in path.values()
    ]
    assert {"register", "verify", "verifyBatch", "calibrateForFusion"} < set(operation_ids)
    assert len(set(operation_ids)) == len(operation_ids)
    assert '"default":' not in json.dumps(document["components"])


@pytest.mark.slow
def test_readme_request_bodies_type_check_with_openapi_typescript(tmp_path):
    bodies = re.findall(r"^api .*'(\{.*)'$", (PROJECT_ROOT / "README.md").read_text(), re.MULTILINE)
    lines = ['import type { operations } from "./api";']
    for name, body in zip(("putMatcher", "calibrateForMatcher", "verify"), bodies, strict=True):
        lines.append(
            f'const {name}: operations["{name}"]["requestBody"]["content"]["application/json"] = {body};'
        )
    (tmp_path / "use.ts").write_text("\n".join(lines))
    npx_command = ["npx", "--yes", "--package=openapi-typescript@7.13.0", "--package=typescript@5.9.3"]
    for command in (
        ["openapi-typescript", OPENAPI_PATH, "-o", "api.ts"],
        ["tsc", "--strict", "--noEmit", "use.ts"],
    ):
        result = subprocess.run([*npx_command, *command], cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
