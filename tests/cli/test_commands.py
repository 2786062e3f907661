"""The CLI's commands, run against a local server."""

import gzip
import json
import math
import re

import numpy as np
import pytest
from typer.testing import CliRunner

from scorenorm.cli import app
from scorenorm.client import Client, Unavailable
from scorenorm.data.synthetic import add_synthetic_measures
from scorenorm.server.demo import format_synthetic_csv
from scorenorm.testing import running_server
from tests.support.postgres import find_free_port
from tests.support.processes import run_cli
from tests.support.scores import make_score_rows, make_synthetic_trials


@pytest.fixture(scope="module")
def local_server():
    with running_server() as server:
        yield server


@pytest.fixture
def run_command(local_server):
    """A function that runs a command, checks its exit status, and returns its text or parsed JSON output."""

    def run_and_check(*arguments, status=0):
        result = run_cli(*arguments, cwd=local_server.directory, SCORENORM_KEY=local_server.key)
        assert result.returncode == status, result.stderr
        if "--json" in arguments and status < 2:
            return json.loads(result.stdout)
        return result.stdout + result.stderr

    return run_and_check


@pytest.fixture
def dev_file(tmp_path):
    path = tmp_path / "dev.csv.gz"
    path.write_bytes(
        gzip.compress(format_synthetic_csv(make_synthetic_trials(users=30)[1], include_trial_ids=True))
    )
    return path


def test_import_calibrate_verify_and_erase_workflow(run_command, name, dev_file):
    assert "--direction" in run_command("import", name, dev_file, status=2)
    assert "1,800 scores" in run_command("import", name, dev_file, "--direction", "higher")
    assert "not active" in run_command("calibrate", name, "--fmr", "0.01")
    assert "fractions" in run_command("calibrate", name, "--fmr", "5", status=2)
    run_command("activate", name, run_command("history", name, "--json")[0]["id"])
    assert run_command("verify", name, "user-0", "0.9", "--json")["decision"] == "accept"
    assert "reject" in run_command("verify", name, "user-0", "-0.2", status=1)
    weakest_user_id = run_command("weakest", name, "--json")["users"][0]["user_id"]
    assert run_command("user", name, weakest_user_id, "--json")["rank"] == 1
    assert "what would help" in run_command("weakest", name, "--criterion", "risk")
    assert name in run_command("erase", weakest_user_id, "--yes")
    assert len(run_command("export", name).splitlines()) == 1 + 29 * 60


def test_repeated_import_stores_scores_once_until_they_are_removed(run_command, local_server, name, dev_file):
    first_import = run_command(
        "import", name, dev_file, "--direction", "higher", "--part-bytes", 20_000, "--json"
    )
    assert len(first_import["batch_ids"]) > 5
    local_server.client.remove_batch(name, first_import["batch_ids"][-1])
    assert "another number of parts" in run_command("import", name, dev_file, status=2)
    resumed_import = run_command("import", name, dev_file, "--part-bytes", 20_000, "--json")
    assert 0 < resumed_import["accepted"] == 1800 - resumed_import["already_stored"]
    assert "1,800 had been imported before" in run_command("import", name, dev_file)
    assert local_server.client.matcher(name)["genuine_scores"] == 300
    run_command("remove", name, first_import["upload"])
    assert local_server.client.matcher(name)["users"] == 0
    assert [run_command("import", name, dev_file, "--json")["accepted"] for _ in range(2)] == [1800, 0]
    run_command("import", name, dev_file, "--replace", "--part-bytes", 20_000)
    assert run_command("import", name, dev_file, "--part-bytes", 30_000, "--json")["accepted"] == 0
    assert local_server.client.register(name, dev_file.read_bytes())["duplicate"]
    assert local_server.client.matcher(name)["genuine_scores"] == 300


def test_import_reports_an_out_of_range_line_before_sending_any_part(
    run_command, local_server, name, dev_file
):
    local_server.client.put_matcher(name, "higher", score_range=[-1, 2])
    dev_file.write_bytes(gzip.decompress(dev_file.read_bytes()) + b"late,genuine,99\n")
    assert "Line 1802" in run_command("import", name, dev_file, "--part-bytes", 20_000, status=2)
    assert local_server.client.matcher(name)["users"] == 0


def test_import_reports_a_partially_stored_file(run_command, local_server, name, dev_file):
    first_import = run_command(
        "import", name, dev_file, "--direction", "higher", "--part-bytes", 20_000, "--json"
    )
    run_command("remove", name, first_import["upload"])
    local_server.client.register(
        name,
        make_score_rows("other", [1]),
        upload=first_import["upload"],
        part=3,
        parts=len(first_import["batch_ids"]),
    )
    output = run_command("import", name, dev_file, "--part-bytes", 20_000, status=2)
    assert all(fragment in output for fragment in ("Only 2 of", "scorenorm remove"))


def test_interrupted_replacement_changes_nothing_and_can_be_retried(
    run_command, local_server, name, dev_file, monkeypatch
):
    run_command("import", name, dev_file, "--direction", "higher")
    local_server.client.register(name, make_score_rows("user-0", [0.75]))
    original_export = local_server.client.export(name)
    original_register = Client.register

    def register_two_parts(client, *args, **query):
        if query["part"] > 2:
            raise Unavailable("no-answer", "No answer.")
        return client.send(original_register(client, *args, **query))

    arguments = ["import", name, str(dev_file), "--replace", "--part-bytes", "20000"]
    with monkeypatch.context() as patch:
        patch.setattr(Client, "register", register_two_parts)
        result = CliRunner().invoke(
            app, arguments, env={"SCORENORM_URL": local_server.url, "SCORENORM_KEY": local_server.key}
        )
    assert ("Run the same command again" in result.stderr, "remove" in result.stderr) == (True, False)
    assert local_server.client.export(name) == original_export
    assert len(run_command(*arguments, "--json")["batch_ids"]) > 5
    assert local_server.client.matcher(name)["genuine_scores"] == 300


def test_importing_an_export_in_parts_adds_no_scores(run_command, local_server, name, dev_file, tmp_path):
    run_command("import", name, dev_file, "--direction", "higher")
    local_server.client.register(name, make_score_rows("user-0", [0.75]))
    run_command("export", name, "--output", tmp_path / "export.csv")
    assert (
        run_command("import", name, tmp_path / "export.csv", "--part-bytes", 19_400, "--json")["accepted"]
        == 0
    )


def test_calibrate_prints_a_raw_threshold_in_the_matchers_units(run_command, local_server, name):
    local_server.client.put_matcher(name, "lower", transform="log")
    local_server.client.register(name, make_score_rows("alice", [0.2, 0.3], [0.5, 0.6]))
    assert f"threshold {math.sqrt(0.3 * 0.5):.6g}" in run_command(
        "calibrate", name, "--eer", "--method", "raw"
    )


def test_error_messages_use_cli_option_names(run_command, name, tmp_path):
    (tmp_path / "unnamed").write_text("who,label,score\na,1,2\n")
    (tmp_path / "commas").write_text('user_id,label,score\na,1,"1,234"\n')
    assert "--column user=NAME" in run_command(
        "import", name, tmp_path / "unnamed", "--direction", "higher", status=2
    )
    assert "--decimal comma or --decimal point" in run_command(
        "import", name, tmp_path / "commas", "--direction", "higher", status=2
    )
    assert name not in run_command("matchers")


def test_kaldi_files_import_and_markup_in_ids_is_printed_literally(run_command, name, tmp_path):
    (tmp_path / "scores").write_text("[red]a x 1\n[red]a y -1\n[red]a z -2")
    (tmp_path / "trials").write_text("[red]a y nontarget\n[red]a x target\n[red]a z nontarget\n")
    run_command("import", name, tmp_path / "scores", "--trials", tmp_path / "trials", "--direction", "higher")
    assert "[red]a" in run_command("weakest", name)


def test_fusion_can_be_created_calibrated_and_verified(run_command, local_server, name, dev_file):
    for member in ("a", "b"):
        local_server.client.put_matcher(name + member, "higher")
        local_server.client.register(name + member, dev_file.read_bytes())
    run_command("fuse", name, f"{name}a", f"{name}b")
    assert "1,800 trials aligned" in run_command("calibrate", name, "--fusion", "--fmr", "0.01", "--activate")
    assert (
        run_command("verify", name, "user-0", f"{name}a=0.9", f"{name}b=0.9", "--fusion", "--json")[
            "decision"
        ]
        == "accept"
    )


def test_forbidden_key_exits_with_3_and_unreachable_server_with_4(run_command, local_server):
    key = run_command("keys", "create", "verify", "--json")
    assert run_cli("matchers", cwd=local_server.directory, SCORENORM_KEY=key["key"]).returncode == 3
    run_command("keys", "revoke", key["id"])
    assert run_command("keys", "list", "--json")[-1]["revoked_at"]
    run_command("matchers", "--url", f"http://127.0.0.1:{find_free_port()}", status=4)


def test_evaluate_runs_without_a_server_and_infers_the_direction(tmp_path):
    for file, trials in zip(("dev", "eval"), make_synthetic_trials(heterogeneity=1.5)[1:], strict=True):
        (tmp_path / file).write_bytes(format_synthetic_csv(trials.with_scores(2 - trials.score)))
    summary = json.loads(run_cli("evaluate", "dev", "eval", "--json", cwd=tmp_path).stdout)
    assert summary["direction"] == "lower"
    assert summary["methods"]["auto"]["evaluation"]["eer"] < summary["methods"]["raw"]["evaluation"]["eer"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["dev", "eval"]


def test_outliers_are_reported_by_line_and_can_be_removed(
    run_command, local_server, name, dev_file, tmp_path
):
    outlier_file = tmp_path / "spoilt.csv"
    outlier_file.write_bytes(gzip.decompress(dev_file.read_bytes()) + b"user-3,genuine,255\n")
    assert "Line 1802: 255, of user-3" in run_command("evaluate", outlier_file, dev_file)
    run_command("import", name, outlier_file, "--direction", "higher")
    assert re.search(r"user-3 +genuine +255", run_command("wild", name))
    assert run_command("wild", name, "--remove", "--json") == {"removed": 1, "kept": 0}
    assert local_server.client.matcher(name)["genuine_scores"] == 300


def test_fixed_threshold_in_raw_units_suggests_the_raw_method(run_command, name, tmp_path):
    trials = make_synthetic_trials(users=30)[1]
    (tmp_path / "points.csv").write_bytes(format_synthetic_csv(trials.with_scores(100 * trials.score)))
    run_command("import", name, tmp_path / "points.csv", "--direction", "higher")
    assert "--method raw" in run_command("calibrate", name, "--threshold", 50, "--activate", status=2)
    assert "can't be activated" in run_command("calibrate", name, "--threshold", 50)
    assert "(active)" in run_command("calibrate", name, "--threshold", 50, "--activate", "--max-fnmr", 1)


def test_policy_control_decision_log_and_lock_commands_workflow(run_command, name, dev_file, tmp_path):
    run_command("import", name, dev_file, "--direction", "higher")
    assert "nothing can be decided" in run_command("status", name, status=1)
    run_command("calibrate", name, "--threshold", 0.4, "--activate")
    assert "--policy transfer" in run_command(
        "calibrate", name, "--threshold", 0.9, "--max-fnmr", 1, "--policy", "transfer"
    )
    strict_calibration_id = run_command("history", name, "--json")[0]["id"]
    assert "(active as transfer)" in run_command(
        "activate", name, strict_calibration_id, "--policy", "transfer"
    )
    assert f"{name}: ok" in run_command("status", name)
    run_command("controls", name, "--keep-decisions-days", 30)
    assert run_command("controls", name, "--max-failures", 2, "--json")["keep_decisions_days"] == 30
    assert "number, or off" in run_command("controls", name, "--max-failures", "never", status=2)
    decision_id = run_command("verify", name, "user-1", 0.6, "--json")["decision_id"]
    assert "step_up" in run_command(
        "verify", name, "user-1", 0.6, "--policy", "transfer", "--step-up", "default", status=1
    )
    run_command("label", name, decision_id, "genuine")
    assert re.search(r"label +genuine", run_command("decisions", name, decision_id))
    assert len(run_command("decisions", name, "--since", "2020-01-01", "--csv").splitlines()) == 3
    assert re.search(r"labelled genuine +1 +1 +0 +0 +1", run_command("replay", name, strict_calibration_id))
    assert "Check its spelling" in run_command("lock", name, "User-1")
    assert "locked_by_admin" in run_command("locks", name)
    assert "Unlocked" in run_command("unlock", name, "User-1")
    assert "transfer" not in run_command("policies", name, "--delete", "transfer")


def test_measures_can_be_imported_calibrated_verified_and_evaluated(run_command, name, tmp_path):
    dev_file = tmp_path / "dev.csv"
    eval_file = tmp_path / "eval.csv"
    for path, trials in zip((dev_file, eval_file), make_synthetic_trials(users=40)[1:], strict=True):
        path.write_bytes(
            format_synthetic_csv(add_synthetic_measures(trials, np.random.default_rng(len(trials)), ["snr"]))
        )
    assert "no column named sharpness" in run_command(
        "import", name, dev_file, "--direction", "higher", "--measure", "sharpness", status=2
    )
    run_command("import", name, dev_file, "--direction", "higher")
    assert "--replace" in run_command("import", name, dev_file, "--measure", "snr")
    assert "too few scores have it" in run_command("calibrate", name, "--eer")
    run_command("import", name, dev_file, "--replace")
    assert "The measures snr take" in run_command("calibrate", name, "--eer", "--activate")
    assert run_command("verify", name, "user-1", 0.8, "--measure", "snr=-0.5", "--json")["measures_used"]
    assert "NAME=NUMBER" in run_command("verify", name, "user-1", 0.8, "--measure", "snr", status=2)
    methods = run_command("evaluate", dev_file, eval_file, "--measure", "snr", "--prior", 0.5, "--json")[
        "methods"
    ]
    assert methods["raw"]["evaluation"]["measures_used"] == 0
    assert methods["llr"]["evaluation"]["min_dcf"] < 0.5 * methods["raw"]["evaluation"]["min_dcf"]
