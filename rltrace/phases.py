"""The vocabulary: what a span can be called, and what a process can be."""

STARTUP = "startup"
ITERATION = "iteration"
SYNC = "sync"
REPLAY = "replay"
DATA = "data"
EVALUATE = "evaluate"
CHECKPOINT = "checkpoint"

SAMPLE = "sample"
ENV_STEP = "env.step"
ENV_RESET = "env.reset"
INFERENCE = "inference"
EPISODE = "episode"

LEARN = "learn"
LEARN_BATCH = "learn.batch"
LEARN_FORWARD = "learn.forward"
LEARN_LOSS = "learn.loss"
LEARN_BACKWARD = "learn.backward"
LEARN_OPTIMIZER = "learn.optimizer"

CONNECTOR = "connector"
CALLBACK = "callback"
METRICS = "metrics"
SERIALIZE = "serialize"
GC = "gc"
WAIT = "wait"
OTHER = "other"

BUILT_IN = frozenset({
    STARTUP, ITERATION, SYNC, REPLAY, DATA, EVALUATE, CHECKPOINT, SAMPLE, ENV_STEP, ENV_RESET,
    INFERENCE, EPISODE, LEARN, LEARN_BATCH, LEARN_FORWARD, LEARN_LOSS, LEARN_BACKWARD,
    LEARN_OPTIMIZER, CONNECTOR, CALLBACK, METRICS, SERIALIZE, GC, WAIT, OTHER,
})  # fmt: skip

ENV_PROCESSES = "env processes"  # the detail of a wait for a vector env's subprocesses

DRIVER = "driver"
ALGORITHM = "algorithm"
ENV_RUNNER = "env_runner"
EVAL_RUNNER = "eval_runner"
LEARNER = "learner"
AGGREGATOR = "aggregator"
ENV = "env"
WORKER = "worker"

ROLES = (DRIVER, ALGORITHM, LEARNER, AGGREGATOR, ENV_RUNNER, EVAL_RUNNER, ENV, WORKER)
