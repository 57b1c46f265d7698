"""Runs the cases of corpus.py and judges psrun's verdicts. `bench/run blame` calls this."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import re
import secrets
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterator

from corpus import FRAMEWORKS, HOROVOD, JOBS, RUNTIMES, SECOND_SET, Case, cases_of
from network import Network, why_unavailable  # type: ignore[import]
from stage import Stage, fresh_stage, read  # type: ignore[import]
from table import figure, print_head, print_row  # type: ignore[import]

VERDICTS = RIGHT, HEDGED, UNSURE, WRONG = (
    "right",
    "right, but unsure",
    "unsure",
    "confidently wrong",
)
UNPRIVILEGED = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]


@dataclass
class Outcome:
    case: Case
    verdict: str
    milliseconds: float
    said: str


def judge(case: Case, cause: dict[str, Any]) -> str:
    leavers = cause.get("left_early") if case.fault.startswith("early") else None
    if case.culprit in [cause.get("process"), *(leavers or [])]:
        return HEDGED if cause.get("candidates") else RIGHT
    return UNSURE if case.culprit in (cause.get("candidates") or []) else WRONG


def start(stage: Stage, psrun: Path, case: Case, timeout: int) -> None:
    runtime = case.runtime
    program = [runtime.tool, JOBS / runtime.program]
    if runtime.program.endswith(".c"):
        subprocess.run([*map(str, program), "-o", stage.folder / "job"], check=True)
        program = ["./job"]
    # One host is a namespace too, because frameworks listen on every address they find.
    network = Network(stage.folder)
    hosts = [network.add(f"host{rank}") for rank in range(case.hosts)]
    network.publish_names()
    flags = [f"--framework={runtime.framework}", f"--timeout={timeout}", "--console=none"]
    flags += [f"--server_num={runtime.servers}", f"--worker_num={runtime.trainers}"]
    flags += ["--log_level=debug"]  # The logs of a miss then have the evidence.
    if case.hosts > 1:
        flags += ["--cluster_node_ips", ",".join(host.address for host in hosts)]
        # Namespaces could share memory, which hosts cannot, and MPICH would.
        flags += ["--env=UCX_TLS=tcp,self"]
        if runtime.trainers == 1:
            flags += ["--server_nodes=1"]  # Or the second host would have nothing to run.
    fault = case.fault if runtime.program.endswith(".py") else case.fault.removesuffix("-short")
    os.environ.update(FAULT=fault, CULPRIT=case.culprit, VICTIMS=case.victims)
    for host in hosts:
        host.run("hostname", host.name)
        stage.start([*host.via, *UNPRIVILEGED, psrun, *flags, "--log_dir", host.name, *program])


def play(stage: Stage, psrun: Path, case: Case) -> Outcome:
    def all_are_stepping() -> bool:
        runtime, logs = case.runtime, stage.folder.glob("host?/*log.*")
        processes = runtime.servers + runtime.trainers + (runtime.framework == "tensorflow")
        return sum("step 20\n" in read(log) for log in logs) == processes

    timeout = 100 if case.runtime.tool in (FRAMEWORKS, HOROVOD) else 30
    start(stage, psrun, case, timeout)
    if not case.fault.endswith("-short"):
        stage.wait_until(all_are_stepping)
    (stage.folder / "strike").touch()
    stage.until_ended([job.pid for job in stage.jobs], timeout + 30)
    ended = time.monotonic()
    if not (struck := read(stage.folder / "struck")):
        raise RuntimeError("the job ended before its fault")
    result = json.loads(read(stage.folder / "host0/result.json") or '{"status": "no result"}')
    cause = result.get("cause") or {}
    said = f"{result['status']}, named {cause.get('process')}"
    return Outcome(case, judge(case, cause), (ended - float(struck)) * 1000, said)


@contextlib.contextmanager
def busy(count: int) -> Iterator[None]:
    loops = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(count)]
    try:
        yield
    finally:
        for loop in loops:
            loop.kill()
            loop.wait()


def print_tally(title: str, outcomes: list[Outcome]) -> None:
    counts = [sum(each.verdict == verdict for each in outcomes) for verdict in VERDICTS]
    middle = statistics.median(each.milliseconds for each in outcomes)
    print_row(title, *map(str, [len(outcomes), *counts]), figure(middle))


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/run blame")
    parser.add_argument("--psrun", required=True, type=Path)
    parser.add_argument("--repeat", type=int, default=1, help="runs of each case")
    parser.add_argument("--load", type=int, default=0, help="busy processes beside the jobs")
    parser.add_argument("--second", action="store_true", help="the second set of jobs")
    parser.add_argument("--list", action="store_true", help="print the cases' names")
    parser.add_argument("filter", nargs="*", help="only cases whose name has one of these patterns")
    options = parser.parse_args()

    cases = cases_of(SECOND_SET if options.second else RUNTIMES)
    cases = [case for case in cases if re.search("|".join(options.filter), str(case))]
    if options.list:
        print(*cases, sep="\n")
        return 0
    if not cases:
        parser.error("no case has such a name; --list prints them")
    if not options.psrun.is_file():
        parser.error(f"{options.psrun} is not a file")
    if why_unavailable():
        parser.error(why_unavailable())
    os.environ.pop("PYTHONPATH")
    os.environ.update(PSRUN_SECRET=secrets.token_hex(32), PYTHONDONTWRITEBYTECODE="1")
    os.environ["NO_GCE_CHECK"] = "true"  # Or TensorFlow looks for Google Cloud's metadata server.

    missing = [case.runtime for case in cases if not shutil.which(case.runtime.tool)]
    notes = sorted({f"skipped {each.name}: {each.tool} is missing" for each in missing})
    kept = Path(tempfile.mkdtemp(prefix="psrun-blame-"))
    outcomes: list[Outcome] = []
    runs = [case for case in cases if case.runtime not in missing] * options.repeat
    for number, case in enumerate(runs, 1):
        with fresh_stage() as stage, busy(options.load):
            try:
                outcomes.append(outcome := play(stage, options.psrun.resolve(), case))
                verdict, detail = outcome.verdict, f"{outcome.said}, {outcome.milliseconds:.0f} ms"
            except RuntimeError:
                verdict, detail = "not counted", "it ended before its fault"
            print(f"[{number}/{len(runs)}] {case}: {verdict} ({detail})", file=sys.stderr)
            if verdict != RIGHT:
                logs = shutil.copytree(stage.folder, kept / f"{number}_{case}")
                notes.append(f"{verdict}: {case} ({detail}): {logs}")
    if not any(kept.iterdir()):
        kept.rmdir()

    right = sum(each.verdict in (RIGHT, HEDGED) for each in outcomes)
    if outcomes:
        print_head("Runtime", "Cases", *map(str.capitalize, VERDICTS), "Fault to exit, median ms")
        for name in dict.fromkeys(each.case.runtime.name for each in outcomes):
            print_tally(name, [each for each in outcomes if each.case.runtime.name == name])
        print_tally("Total", outcomes)
        print(f"\n{right} of {len(outcomes)} right ({right / len(outcomes):.1%})")
    print(*notes, sep="\n")
    return 0 if outcomes and len(outcomes) == len(runs) else 1


if __name__ == "__main__":
    sys.exit(main())
