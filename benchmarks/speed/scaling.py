"""Times each API call and command at a typical size and at ten times that, and very large calibrations."""

import asyncio
import functools
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import psutil

import scorenorm
from benchmarks.speed.harness import FMR_TARGET, draw_trials, start_default_server, time_call
from benchmarks.tables import print_table
from scorenorm.server.demo import format_synthetic_csv
from scorenorm.testing import running_server
from tests.support.http import HttpSession
from tests.support.processes import run_cli_process
from tests.support.scores import make_score_rows

# The number of users, and each user's numbers of genuine and impostor scores.
SIZES = {
    "100 users, 100k scores": (100, 200, 800),
    "100 users, 1M": (100, 2_000, 8_000),
    "10k users, 100k": (10_000, 3, 7),
    "100k users, 1M": (100_000, 3, 7),
}
BATCH_COUNT = 50_000
MANY_BATCHES_TITLE = f"{BATCH_COUNT // 1000}k one-score batches"
CSV_COLUMNS = ("user_id", "label", "score", "probe_id", "session", "trial_id")
CLIENT_CENTERED_TARGET = {"kind": "client-centered", "max_frr": 0.05, "share": 0.9}


def iter_operations(server, session, matcher, content):
    """Yield the title and function of each operation on `matcher`, whose scores are the CSV `content`.

    Call each function before taking the next, as they depend on each other. The last deletes `matcher`.
    """
    client = server.client
    csv_path = server.directory / "scores.csv"
    csv_path.write_bytes(content)
    second_matcher = f"{matcher}-twin"
    single_score = make_score_rows("user-1", [0.7])
    client.put_matcher(second_matcher, "higher")

    def run_command(*arguments):
        environment = {"SCORENORM_KEY": server.key, "SCORENORM_DATABASE_URL": server.database_url}
        result = run_cli_process(*arguments, cwd=server.directory, **environment)
        assert result.returncode == 0, result.stderr

    def preview_file():
        session.post(f"/v1/matchers/{second_matcher}/scores/preview", content=content).raise_for_status()

    def calibrate_fusion():
        client.put_fusion(matcher, [matcher, second_matcher])
        client.calibrate(matcher, FMR_TARGET, kind="fusion", activate=True)

    def fit_model():
        models.append(scorenorm.fit(csv_path, direction="higher", target=FMR_TARGET))

    def make_get_request(path):
        return lambda: session.get(f"/v1/matchers/{matcher}/{path}").raise_for_status()

    models = []
    table = pl.read_csv(csv_path)
    listings = (client.batches, client.calibrations, client.policies, client.locks, client.decisions)
    yield "preview a file", preview_file
    yield "register a file", lambda: client.register(second_matcher, content)
    yield "calibrate: FMR", lambda: client.calibrate(matcher, FMR_TARGET, activate=True)
    yield "calibrate: auto", lambda: client.calibrate(matcher, FMR_TARGET, method="auto")
    yield "calibrate: client-centered", lambda: client.calibrate(matcher, CLIENT_CENTERED_TARGET)
    yield "calibrate: a fusion of two", calibrate_fusion
    yield "register one score", lambda: client.register(matcher, single_score)
    yield "evaluate by session", lambda: client.evaluate(matcher, content, by="session", exclude_weakest=10)
    yield "ranking", lambda: client.ranking(matcher)
    yield "ranking.csv by risk", make_get_request("ranking.csv?criterion=risk")
    yield "one user", lambda: client.user(matcher, "user-1")
    yield "histogram", make_get_request("histogram?user_id=user-1")
    yield "health and overview", lambda: (client.health(matcher), client.overview(matcher))
    yield "menagerie", lambda: client.menagerie(matcher)
    yield "frr-distribution", lambda: client.frr_distribution(matcher)
    yield "export", lambda: client.export(matcher)
    yield "five listings", lambda: [listing(matcher) for listing in listings]
    yield "erase an impostor", lambda: client.erase(matcher, "visitor-1")
    yield "erase a user", lambda: client.erase(matcher, "user-2")
    yield (
        "remove a file",
        lambda: client.remove_batch(second_matcher, client.batches(second_matcher)["batches"][0]["id"]),
    )
    yield "`scorenorm import`", lambda: run_command("import", second_matcher, csv_path)
    yield "`scorenorm verify`", lambda: run_command("verify", matcher, "user-1", "1")
    yield "`scorenorm check`", lambda: run_command("check")
    yield "`scorenorm evaluate`, one file", lambda: run_command("evaluate", csv_path)
    yield "`scorenorm.fit`", fit_model
    yield "`model.decide`, every score", lambda: models[0].decide(table["user_id"], table["score"])
    client.delete_fusion(matcher)
    client.delete_matcher(second_matcher, confirm=second_matcher)
    yield "delete the matcher", lambda: client.delete_matcher(matcher, confirm=matcher)


async def register_scores_individually(server, matcher, content):
    """Register each row of the CSV `content` in a separate request, over 200 connections.

    It uses raw streams, because a client library would be the bottleneck.
    """
    lines = iter(content.decode().splitlines()[1:])
    host, port = server.url.removeprefix("http://").split(":")
    request_head = (
        f"POST /v1/matchers/{matcher}/scores HTTP/1.1\r\nHost: x\r\nAuthorization: "
        f"Bearer {server.key}\r\nContent-Type: application/json"
    )

    async def send_rows():
        reader, writer = await asyncio.open_connection(host, port)
        for line in lines:
            row = {name: cell for name, cell in zip(CSV_COLUMNS, line.split(","), strict=True) if cell}
            body = json.dumps({"scores": [row | {"score": float(row["score"])}]})
            writer.write(f"{request_head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
            response_head = await reader.readuntil(b"\r\n\r\n")
            assert response_head.startswith(b"HTTP/1.1 201")
            await reader.readexactly(int(re.search(rb"content-length: (\d+)", response_head)[1]))
        writer.close()

    await asyncio.gather(*(send_rows() for _ in range(200)))


def time_operations(server):
    """Return each operation's formatted milliseconds, for a warm-up, each of `SIZES`, and many batches."""
    timings = {}
    cases = {"warm-up": (100, 10, 40), **SIZES, MANY_BATCHES_TITLE: (BATCH_COUNT // 100, 20, 80)}
    with HttpSession(server.url, server.key) as session:
        for index, (case_title, size) in enumerate(cases.items()):
            matcher = f"case-{index}"
            content = format_synthetic_csv(draw_trials(*size), include_trial_ids=True)
            server.client.put_matcher(matcher, "higher")
            if case_title == MANY_BATCHES_TITLE:
                asyncio.run(register_scores_individually(server, matcher, content))
            else:
                server.client.register(matcher, content)
            for title, operation in iter_operations(server, session, matcher, content):
                timings.setdefault(title, []).append(f"{1000 * time_call(operation):,.0f}")
    return timings


def print_scaling_report(databases):
    """Print the milliseconds that each operation takes at each size, on each of `databases`."""
    database_timings = []
    for database in databases:
        with start_default_server(database) as server:
            database_timings.append(time_operations(server))
    rows = []
    for title in database_timings[0]:
        timings_without_warm_up = [timings[title][1:] for timings in database_timings]
        rows.append([title, *map(" / ".join, zip(*timings_without_warm_up, strict=True))])
    print_table(f"Milliseconds on {' / '.join(databases)}", ["call", *SIZES, MANY_BATCHES_TITLE], rows)


def measure_peak_megabytes(server, function):
    """Call `function`, and return the highest resident memory of any of the server's job processes."""
    peak_bytes = 0
    process = psutil.Process(server.process.pid)
    with ThreadPoolExecutor() as pool:
        future = pool.submit(function)
        while not future.done():
            peak_bytes = max([peak_bytes, *(child.memory_info().rss for child in process.children())])
            time.sleep(0.01)
    future.result()
    return peak_bytes / 1e6


def measure_large_calibrations(server):
    """Register 200,000 users, and return rows with the time and memory of calibrations on a new server."""
    server.client.put_matcher("bank", "higher")
    for part in range(12):
        content = format_synthetic_csv(draw_trials(200_000 // 12 + 1, 5, 300, seed=part))
        server.client.register("bank", content.replace(b"user-", b"u%d-" % part))
    rows = []
    with running_server({"SCORENORM_DATABASE_URL": server.database_url}) as new_server:
        for method, fmr in (("f-norm", 1e-3), ("auto", 1e-5)):
            target = FMR_TARGET | {"fmr": fmr}
            calibrate = functools.partial(new_server.client.calibrate, "bank", target, method=method)
            start_time = time.perf_counter()
            megabytes = measure_peak_megabytes(new_server, calibrate)
            seconds = time.perf_counter() - start_time
            rows.append(
                [f"{method}, FMR {fmr:g}", f"{seconds:.1f}", f"{megabytes:,.0f}", f"{megabytes / 2000:.2f}"]
            )
    return rows


def print_large_calibration_report(database):
    """Print the time and peak memory of calibrating 200,000 users on `database`."""
    with start_default_server(database) as server:
        header = ["calibration", "seconds", "peak MB", "of 2 GB"]
        print_table("200,000 users with 300 impostor scores each", header, measure_large_calibrations(server))
