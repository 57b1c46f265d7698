"""Each rank integrates a share of 4 / (1 + x^2), and rank 0 adds the shares up."""

from mpi4py import MPI

STEPS = 100_000

world = MPI.COMM_WORLD
points = ((step + 0.5) / STEPS for step in range(world.rank, STEPS, world.size))
pi = world.reduce(sum(4 / (1 + x * x) for x in points) / STEPS)
hosts = world.reduce(int(world.Split_type(MPI.COMM_TYPE_SHARED).rank == 0))
if world.rank == 0:
    print(f"pi is {pi:.6f}; ranks: {world.size}, hosts: {hosts}")
