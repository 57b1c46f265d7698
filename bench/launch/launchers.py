"""How each launcher is told to run the probe."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

FIRST, SECOND = "10.77.0.1", "10.77.0.2"


@dataclass
class Launcher:
    """Each field is a command up to the program. `{n}` is the number of processes."""

    name: str
    program: str
    logged: str  # A log for each process.
    tagged: str = ""  # Every line on the console, after its process's name.
    two_hosts: tuple[str, ...] = ()  # A process on each; one command, or one for each host.
    with_servers: str = ""  # Where the launcher knows of servers: two of them and four trainers.

    def command(self, flags: str, words: list[str], n: int = 0) -> list[str]:
        return [self.program, *flags.format(n=n).split(), *words]


def launchers(psrun: str, probe: str, torchrun: Path) -> list[Launcher]:
    trainers = "--server_num 0 --worker_num {n}"
    hydra = "-launcher fork -iface lo -hosts 127.0.0.1 -n {n}"
    open_mpi = "--allow-run-as-root --oversubscribe --bind-to none"
    torch = "--no-python --master-addr 127.0.0.1 --nproc-per-node {n} --log-dir logs"
    hosts = f"{FIRST},{SECOND}"
    return [
        Launcher("floor", probe, "floor {n}"),
        Launcher(
            "psrun",
            psrun,
            trainers,
            trainers,
            (f"--server_num 0 --worker_num 2 --cluster_node_ips {hosts}",) * 2,
            "--server_num 2 --worker_num 4",
        ),
        Launcher(
            "Hydra",
            "mpiexec.hydra",
            hydra + " -outfile-pattern out.%r -errfile-pattern err.%r",
            hydra + " -prepend-rank",
            (f"-launcher rsh -launcher-exec ./remote -iface eth0 -hosts {hosts} -n 2",),
        ),
        Launcher(
            "Open MPI",
            "mpirun.openmpi",
            open_mpi + " -n {n} --output-filename logs:nocopy",
            open_mpi + " -n {n} --tag-output",
            (f"{open_mpi} --mca plm_rsh_agent ./remote --host {hosts} -n 2",),
        ),
        Launcher(
            "torchrun",
            str(torchrun),
            torch + " --redirects 3",
            torch + " --tee 3",
            tuple(f"--no-python --master-addr {FIRST} --nnodes 2 --node-rank {r}" for r in (0, 1)),
        ),
    ]
