"""The cases: each runtime's faults in each of its culprits, with victims and hosts taking turns.

Faults:
  exit          prints an error and exits 1 at once, so the kernel closes its sockets
  error         an exception, which closes its sockets as it unwinds
  eof, refused  the same, from a cut-off file or an absent service, while its peers are well
  early         closes its sockets and exits 0 in the middle of training
  ...-slow      cleans up for 0.1 to 1.5 s between closing its sockets and exiting
  segv, abort   crashes; with MPI, abort is MPI_Abort
  kill          SIGKILL, as from the kernel when memory runs out
  absent        never comes to the next collective, so its peers time out
  ...-short     comes in the fourth step, within milliseconds of connecting

Victims are `loud` with their runtime's own error, `silent` with only status 1, or `slow`: loud, and
cleaning up as a slow culprit does. Failures come in chains: a server that loses a trainer fails,
and then so do the other trainers.
"""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

JOBS = Path(__file__).resolve().parent / "jobs"
PYTHON = "/usr/bin/python3"
FRAMEWORKS = os.environ["PSRUN_FRAMEWORKS"] + "/bin/python3"
HOROVOD = str(Path(FRAMEWORKS).parents[2] / "horovod/bin/python3")


@dataclass
class Runtime:
    name: str
    tool: str  # Runs the program, or compiles it.
    program: str
    faults: str = (
        "exit error-slow eof eof-slow refused-slow segv kill early early-slow "
        "exit-short error-slow-short"
    )
    culprits: str = "pserver.1 trainer.1"
    victims: tuple[str, ...] = ("loud", "silent", "slow")
    framework: str = "paddle"
    servers: int = 2
    trainers: int = 3
    hosts: tuple[int, ...] = (1, 2)


RUNTIMES = [
    Runtime("sockets", PYTHON, "blocking.py"),
    Runtime("asyncio", PYTHON, "streams.py"),
    Runtime("multiprocessing", PYTHON, "connections.py"),
    Runtime("node", "node", "net.js"),
    Runtime("http", PYTHON, "stateless.py", "error-slow eof-slow kill early", "pserver.1"),
    Runtime(
        "mpich",
        "mpicc.mpich",
        "reduce.c",
        faults="exit refused abort segv kill early",
        culprits="pserver.0 trainer.1",
        victims=("loud",),  # Its default error handler aborts, if it notices the loss at all.
        framework="mpi",
        servers=1,
        trainers=2,
    ),
    Runtime(
        "openmpi",
        "mpicc.openmpi",
        "reduce.c",
        faults="exit refused abort segv kill early exit-short",
        culprits="trainer.0 trainer.2",
        victims=("loud",),
        framework="mpi",
        servers=0,
    ),
    Runtime(
        "horovod",
        HOROVOD,
        "ring.py",
        faults="error error-slow eof kill error-short error-slow-short",
        culprits="trainer.0 trainer.2",  # The first also coordinates.
        victims=("loud", "slow"),
        framework="mpi",
        servers=0,
    ),
    Runtime(
        "jax",
        FRAMEWORKS,
        "sharded.py",
        faults="error error-slow kill error-slow-short",
        culprits="trainer.0 trainer.2",  # The first also has the coordination service.
        victims=("loud",),
        servers=0,
    ),
    Runtime(
        "gloo",
        FRAMEWORKS,
        "ddp.py",
        faults="error-slow eof abort early error-slow-short eof-slow-short absent",
        culprits="trainer.0 trainer.2",  # The first also has the store.
        framework="torch",
        servers=0,
    ),
    Runtime(
        "rpc",
        FRAMEWORKS,
        "remote_calls.py",
        faults="error-slow segv early",
        culprits="pserver.0 trainer.1",
        framework="torch",
        servers=1,
        trainers=2,
    ),
    Runtime(
        "tensorflow",
        FRAMEWORKS,
        "strategy.py",
        faults="refused kill early",  # Its server has no way to close before the process ends.
        culprits="pserver.0 chief.0",
        framework="tensorflow",
        servers=1,
        trainers=1,
    ),
]

# Written after the rules were fixed, to show how they do on jobs that they have not met.
SECOND_SET = [
    Runtime("ring", PYTHON, "neighbours.py", culprits="trainer.0 trainer.2", servers=0, trainers=4),
    Runtime("xmlrpc", PYTHON, "procedures.py", "error error-slow eof segv exit", "pserver.0"),
    Runtime("unix", PYTHON, "local.py", culprits="pserver.0 trainer.1", servers=1, hosts=(1,)),
    Runtime(
        "zeromq",
        PYTHON,
        "requests_and_replies.py",
        faults="exit error error-slow eof-slow abort kill",
        culprits="pserver.0 trainer.1",
        servers=1,
    ),
    Runtime("perl", "perl", "star.pl", "error error-slow error-slow-short segv kill"),
    Runtime(
        "pipeline",
        FRAMEWORKS,
        "pipeline.py",
        faults="error error-slow eof-slow kill error-slow-short",
        culprits="trainer.0 trainer.1",
        framework="torch",
        servers=0,
    ),
    Runtime(
        "xgboost",
        FRAMEWORKS,
        "trees.py",
        faults="exit error error-slow segv",
        culprits="trainer.0 trainer.2",
        victims=("loud", "slow"),
        servers=1,
    ),
]


@dataclass
class Case:
    runtime: Runtime
    fault: str
    culprit: str
    victims: str
    hosts: int

    def __str__(self) -> str:
        return f"{self.runtime.name}_{self.fault}_{self.culprit}_{self.victims}_{self.hosts}host"


def cases_of(runtimes: list[Runtime]) -> list[Case]:
    """The whole product is six times as long. Each runtime starts the turns at another place."""
    return [
        Case(
            run,
            fault,
            culprit,
            run.victims[(r + f + 2 * c) % len(run.victims)],
            run.hosts[(r + f + c) % len(run.hosts)],
        )
        for r, run in enumerate(runtimes)
        for f, fault in enumerate(run.faults.split())
        for c, culprit in enumerate(run.culprits.split())
        if (fault, culprit) != ("early", "chief.0")  # That is how such a job succeeds.
    ]
