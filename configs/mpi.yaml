# Four MPI ranks, in place of `mpiexec -n 4`. Needs an mpi4py that was built on MPICH.
format: 1
framework: mpi
worker_num: 4
command: examples/mpi_pi.py
