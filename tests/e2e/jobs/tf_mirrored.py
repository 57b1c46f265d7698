"""Fits y = 3x with MultiWorkerMirroredStrategy."""

import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
with strategy.scope():
    slope = tf.Variable(0.0, aggregation=tf.VariableAggregation.MEAN)


def descend():
    x = tf.random.normal([64])
    slope.assign_sub(0.2 * tf.reduce_mean((slope * x - 3 * x) * x))


step = tf.function(lambda: strategy.run(descend))
for _ in range(100):
    step()
print(f"OK slope {slope.numpy():.2f} from {strategy.num_replicas_in_sync} replicas")
