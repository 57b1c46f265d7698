"""Each rank has half of the rows, and only together can they find both weights."""

import chainer
import chainermn
import numpy as np

world = chainermn.create_communicator("naive")
line = chainer.links.Linear(2, 1, nobias=True, initialW=0)
optimizer = chainermn.create_multi_node_optimizer(chainer.optimizers.SGD(0.5), world)
optimizer.setup(line)
row = np.eye(2, dtype=np.float32)[[world.rank % 2]]
wanted = row @ np.float32([[2], [3]])
for _ in range(50):
    optimizer.update(lambda: chainer.functions.mean_squared_error(line(row), wanted))
print(f"hosts={world.inter_size} weights={line.W.array.round(2).tolist()}")
