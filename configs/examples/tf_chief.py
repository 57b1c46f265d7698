"""Fits y = 3x with ParameterServerStrategy."""

import tensorflow as tf

resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
strategy = tf.distribute.ParameterServerStrategy(resolver)
coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
with strategy.scope():
    slope = tf.Variable(0.0)


def descend() -> None:
    x = tf.random.normal([64])
    slope.assign_sub(0.2 * tf.reduce_mean((slope * x - 3 * x) * x))


step = tf.function(lambda: strategy.run(descend))
for _ in range(100):
    coordinator.schedule(step)
coordinator.join()
print(f"slope {slope.numpy():.2f}")
