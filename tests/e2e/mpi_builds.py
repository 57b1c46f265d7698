"""Builds the C programs of jobs/ with each MPI."""

import re
import subprocess

from frameworks import JOBS, PREFIX, conda_environment, require


class Debian:
    def __init__(self, flavour, python):
        self.compiler, self.python, self.options = f"/usr/bin/mpicc.{flavour}", python, []

    def build(self, lab, name):
        command = [require(self.compiler), JOBS / f"{name}.c", "-o", lab.dir / name, *self.options]
        subprocess.run(command, check=True)
        return lab.dir / name


class Conda(Debian):
    def __init__(self, package):
        prefix = conda_environment(package.replace("=", ""), package, "mpi4py")
        self.compiler, self.python = "/usr/bin/gcc", prefix / "bin/python3"
        self.options = [
            f"-I{prefix}/include",
            f"-L{prefix}/lib",
            f"-Wl,-rpath,{prefix}/lib",
            "-lmpi",
        ]


MPICH = Debian("mpich", PREFIX / "bin/python3")
OPEN_MPI = Debian("openmpi", "/usr/bin/python3")


def sums(runs):
    return sorted(line for run in runs for line in re.findall(r"OK (rank .*)", run.out))
