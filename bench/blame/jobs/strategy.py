"""TensorFlow's ParameterServerStrategy."""

import tensorflow as tf
from plant import job, steps


def descend() -> None:
    x = tf.random.normal([64])
    slope.assign_sub(0.2 * tf.reduce_mean((slope * x - 3 * x) * x))


with job():
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    if resolver.task_type != "chief":
        server = tf.distribute.Server(
            resolver.cluster_spec(), job_name=resolver.task_type, task_index=resolver.task_id
        )
        for _ in steps():
            pass  # The server's own threads do the work.
    strategy = tf.distribute.ParameterServerStrategy(resolver)
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    with strategy.scope():
        slope = tf.Variable(0.0)
    step = tf.function(lambda: strategy.run(descend))
    for _ in steps():
        coordinator.schedule(step)
        coordinator.join()
