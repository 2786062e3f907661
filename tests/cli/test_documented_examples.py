"""Runs the documentation's commands and examples as written, including against the installed wheel."""

import contextlib
import doctest
import json
import os
import re
import signal
import stat
import subprocess
import sys
import zipfile
from pathlib import Path

import httpx
import pytest

from scorenorm.server.demo import format_synthetic_csv
from scorenorm.testing import running_server
from tests.support.processes import PROJECT_ROOT, build_environment, run_cli
from tests.support.scores import make_synthetic_embeddings, make_synthetic_trials

BIN_DIRECTORY = Path(sys.executable).parent


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (PROJECT_ROOT / page).read_text(), re.DOTALL)


def run_shell(script, directory, **variables):
    environment = build_environment(PATH=f"{BIN_DIRECTORY}:{os.environ['PATH']}", **variables)
    result = subprocess.run(
        ["sh", "-ec", script], cwd=directory, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@contextlib.contextmanager
def start_server_process(command, directory, **variables):
    """Run the server `command` until the block ends, and yield the first two lines of its output."""
    environment = build_environment(**variables)
    with subprocess.Popen(
        command, cwd=directory, env=environment, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            yield server.stdout.readline() + server.stdout.readline()
        finally:
            server.send_signal(signal.SIGINT)


def test_readme_examples_run_from_startup_to_a_decision(tmp_path):
    make_commands, curl_script = read_code_blocks("README.md", "sh")
    run_command = make_commands.partition("#")[0]
    (tmp_path / ".venv").symlink_to(BIN_DIRECTORY.parent)
    # Take only the last command of a dry run: the package is already installed, and port 8000 may be in use.
    serve_command = (
        run_shell(f"{run_command} --dry-run --no-print-directory", PROJECT_ROOT).splitlines()[-1].split()
    )
    with start_server_process([*serve_command, "--port", "0"], tmp_path) as startup_output:
        assert str(tmp_path / "scorenorm.key") in startup_output
        assert stat.S_IMODE((tmp_path / "scorenorm.key").stat().st_mode) == 0o600
        responses = map(json.loads, run_shell(curl_script, tmp_path).splitlines()[-3:])
    calibration, ranking, decision = responses
    assert (calibration["target"]["kind"], calibration["active"]) == ("client-centered", True)
    assert [user["rank"] for user in ranking["users"]] == [1, 2, 3]
    assert decision["decision"] == "accept"


def test_tutorial_commands_print_the_documented_output(tmp_path):
    transcript = "".join(read_code_blocks("docs/tutorial.md", "console"))
    _, *commands_and_outputs = re.split(r"^\$ ((?:.*\\\n)*.*)\n", transcript, flags=re.MULTILINE)
    commands = commands_and_outputs[::2]
    expected_outputs = commands_and_outputs[1::2]
    assert len(commands) > 10
    (tmp_path / ".venv").symlink_to(BIN_DIRECTORY.parent)
    with start_server_process([BIN_DIRECTORY / "scorenorm", "serve", "--port", "0"], tmp_path):
        script = "exec 2>&1\n" + "\necho END-OF-OUTPUT\n".join(commands)
        outputs = run_shell(script, tmp_path, COLUMNS="100").split("END-OF-OUTPUT\n")
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    for command, expected, actual in zip(commands, expected_outputs, outputs, strict=True):
        assert doctest.OutputChecker().check_output(expected, actual, flags), f"{command}\n{actual}"


def test_demo_does_not_overwrite_an_existing_score_file(tmp_path):
    (tmp_path / "eval.csv").write_text("existing content")
    result = run_cli("demo", "--write-scores", tmp_path)
    assert (result.returncode, "eval.csv already exists" in result.stderr) == (2, True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["existing content"]
    (tmp_path / "eval.csv").unlink()
    assert run_cli("demo", "--write-scores", tmp_path).returncode == 0
    assert (tmp_path / "dev.csv").read_text() != (tmp_path / "eval.csv").read_text()


def test_library_examples_run_without_warnings(tmp_path):
    _, dev_trials, eval_trials = make_synthetic_trials(users=40)
    for name, trials in {
        "dev": dev_trials,
        "eval": eval_trials,
        "voice": make_synthetic_trials(users=40, seed=1)[1],
    }.items():
        (tmp_path / f"{name}.csv").write_bytes(format_synthetic_csv(trials, include_trial_ids=True))
    (tmp_path / "examples.py").write_text("".join(read_code_blocks("docs/library.md", "python")))
    assert "'advice'" in run_shell("python -W error examples.py", tmp_path)


def test_pytest_fixture_example_passes_and_ignores_the_database_url_variable(tmp_path):
    (tmp_path / "test_example.py").write_text(read_code_blocks("docs/testing.md", "python")[0])
    assert "1 passed" in run_shell("pytest", tmp_path, SCORENORM_DATABASE_URL="sqlite:///not-this.db")
    assert not (tmp_path / "not-this.db").exists()


def test_documented_examples_run_against_the_demo_server(capsys, tmp_path):
    with running_server(command=read_code_blocks("docs/testing.md", "sh")[0].split()[1:2]) as demo:
        table = re.findall(
            r"^\| `(\S+)` \| `(\S+)` \| `(\S+)` \| `(\S+)` \|$",
            (PROJECT_ROOT / "docs/testing.md").read_text(),
            re.MULTILINE,
        )
        assert len(table) == 4
        for matcher, user_id, score, decision in table:
            assert demo.client.verify(matcher, user_id, float(score))["decision"] == decision
        embedding_example, score_example = read_code_blocks("docs/front-end.md", "python")
        embeddings = make_synthetic_embeddings(140)
        for subject, decision in ((100, "accept"), (101, "reject")):
            namespace = {
                "url": demo.url,
                "key": demo.key,
                "templates": {},
                "login_sample": embeddings[subject, 5],
            }
            namespace |= {"cohort_embeddings": embeddings[:100, 0], "cohort_people": range(100)}
            namespace["enrolment_samples"] = dict(
                zip(["alice", *map(str, range(101, 140))], embeddings[100:, :3], strict=True)
            )
            exec(embedding_example, namespace)
            assert namespace["response"]["decision"] == decision
        exec(score_example, {"url": demo.url, "key": demo.key})
        assert capsys.readouterr().out == "welcome\n"
        (tmp_path / "trials.csv").write_text("ref_file,com_file,sc,lab\nid1/a/1.wav,id2/b/1.wav,0.3,0\n")
        run_shell(
            read_code_blocks("docs/fusion.md", "sh")[0] + read_code_blocks("docs/files.md", "sh")[0],
            tmp_path,
            SCORENORM_URL=demo.url,
            SCORENORM_KEY=demo.key,
        )
        run_shell(
            read_code_blocks("docs/day-to-day.md", "sh")[0],
            tmp_path,
            SCORENORM_URL=demo.url,
            SCORENORM_KEY=demo.key,
        )
        assert demo.client.verify("face", "user-1", 0.9)["decision"] == "locked"
        assert demo.client.export("voice", "id1").splitlines()[1] == b"id1,impostor,0.3,id2,b,"


def test_installed_wheel_serves_decisions_outside_the_checkout(tmp_path):
    run_shell(
        f"pip wheel --quiet --no-deps '{PROJECT_ROOT}' && pip install --quiet --no-deps --target site *.whl",
        tmp_path,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name.split("/")[0] for name in wheel.namelist() if ".dist-info" not in name} == {"scorenorm"}
    site_directory = str(tmp_path / "site")
    (tmp_path / ".venv").symlink_to(site_directory)
    assert run_shell(
        "python -c 'import scorenorm; print(scorenorm.__file__)'", tmp_path, PYTHONPATH=site_directory
    ).startswith(site_directory)
    with start_server_process(
        [tmp_path / "site/bin/scorenorm", "serve", "--port", "0"], tmp_path, PYTHONPATH=site_directory
    ) as startup_output:
        assert '"decision":"accept"' in run_shell(
            read_code_blocks("README.md", "sh")[1], tmp_path, PYTHONPATH=site_directory
        )
        assert (
            httpx.get(re.search(r"http://\S+", startup_output)[0] + "/console/charts.js").status_code == 200
        )


@pytest.mark.parametrize(
    "page", sorted([*PROJECT_ROOT.glob("*.md"), *PROJECT_ROOT.glob("docs/*.md")]), ids=lambda page: page.name
)
def test_documentation_links_resolve(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or re.search(
            rf"^#+ {anchor.replace('-', '.')}$", target.read_text(), re.MULTILINE | re.IGNORECASE
        )
