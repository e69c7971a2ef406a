"""The classes that several tables of hooks name."""

ALGORITHM = "ray.rllib.algorithms.algorithm:Algorithm"
CHECKPOINTABLE = "ray.rllib.utils.checkpoints:Checkpointable"
TRAINABLE = "ray.tune.trainable.trainable:Trainable"
