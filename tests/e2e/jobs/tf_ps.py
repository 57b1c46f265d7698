"""Ordinary TF2 ParameterServerStrategy job, configured only by TF_CONFIG (chief + ps + worker)."""

import os
import sys

os.environ.setdefault("NO_GCE_CHECK", "true")
import tensorflow as tf

resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
if resolver.task_type in ("ps", "worker"):
    server = tf.distribute.Server(
        resolver.cluster_spec(),
        job_name=resolver.task_type,
        task_index=resolver.task_id,
        protocol="grpc",
        start=True,
    )
    print("serving", resolver.task_type, resolver.task_id, flush=True)
    server.join()  # never returns

epochs = int(sys.argv[1]) if len(sys.argv) > 1 else 5
strategy = tf.distribute.ParameterServerStrategy(resolver)
coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
DIM = 20
with strategy.scope():
    w = tf.Variable(tf.zeros([DIM, 1]))
    b = tf.Variable(0.0)
    last_loss = tf.Variable(0.0)
print("placed", w.device, b.device, flush=True)


# A step returns nothing: TensorFlow 2.19 can crash when it copies two workers' results at once.
@tf.function
def step():
    def replica():
        x = tf.random.normal([256, DIM])
        y = tf.cast(x @ tf.linspace(-1.0, 1.0, DIM)[:, None] + 0.3 > 0, tf.float32)
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(y, x @ w + b))
        gw, gb = tape.gradient(loss, [w, b])
        w.assign_sub(0.5 * gw)
        b.assign_sub(0.5 * gb)
        last_loss.assign(loss)

    strategy.run(replica)


def loss_after(steps):
    for _ in range(steps):
        coordinator.schedule(step)
    coordinator.join()
    return float(last_loss)


first = loss_after(1)
for epoch in range(epochs):
    last = loss_after(40)
    print(f"epoch {epoch} loss {last:.4f}", flush=True)
assert last < 0.5 * first, (first, last)
print(f"OK loss {first:.4f} -> {last:.4f}", flush=True)
