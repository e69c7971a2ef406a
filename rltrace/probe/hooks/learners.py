"""Learners on the new API stack, their queues, and torch's own steps."""

import functools
import sys
import threading
from typing import Any

from rltrace import phases, records
from rltrace.probe import device
from rltrace.probe.hooks import components
from rltrace.probe.hooks.components import in_users_module, now_and_then, per_policy
from rltrace.probe.lane import Untimed
from rltrace.probe.patching import adopt, adopt_overrides, install
from rltrace.probe.recorder import recorder
from rltrace.probe.sources import located, own_method
from rltrace.probe.timing import Call, Function, Hook, Timer, contain, hide_frame
from rltrace.records import Site

FORWARD = ("forward_train", "_forward_train", "_forward")
POLICY_HOOKS = {"forward_train": per_policy(phases.LEARN_FORWARD, *FORWARD)}


def _policy_name(call: Call) -> str:
    return str(call.argument(1, "module_id"))


def _describe_loss(site: Site, call: Call) -> Site:
    return located(site, own_method(call.owner, "compute_losses", "compute_loss_for_module"))


POLICY_LOSS = Hook(
    "the loss of each policy", phases.LEARN_LOSS, kind=records.PLAIN, nests=True, key=_policy_name,
    describe=lambda site, call: _describe_loss(site._replace(detail=_policy_name(call)), call),
)  # fmt: skip


def _prepare(learner: Any) -> None:
    components.adopt_pieces(learner._learner_connector)
    components.note_model(phases.LEARN, learner.module)
    modules = components.modules_in(learner.module)
    adopt_overrides(learner.module)
    components.adopt_policies(modules, POLICY_HOOKS)
    if len(modules) > 1:
        adopt(type(learner), "compute_loss_for_module", POLICY_LOSS)
    if learner.config.num_learners > 1:
        _time_gradient_exchange()


def _prepare_aggregator(aggregator: Any) -> None:
    components.adopt_pieces(aggregator._learner_connector)


def _count_trained(call: Call, _: Untimed, result: Any) -> None:
    batch = getattr(call.kwargs.get("training_data"), "batch", None)
    if hasattr(call.owner, "_learner_thread") and batch is not None:
        recorder().gauge(records.STEPS_TRAINED, batch.env_steps())


def _count_queued(call: Call, _: Untimed) -> None:
    queue = call.argument(0, "learner_queue")
    recorder().gauge(
        records.QUEUE_DEPTH, len(queue) if hasattr(queue, "__len__") else queue.qsize()
    )


def _count_dropped(call: Call, _: Untimed, steps: int) -> None:
    recorder().gauge(records.STEPS_DROPPED, int(steps))


@functools.cache
def _time_gradient_exchange() -> None:
    install([Hook("torch.autograd:backward", around=_marking_exchange)])


def _marking_exchange(backward: Function) -> Function:
    """DDP waits for the other learners in a callback at the end of the backward pass.

    Callbacks run in order, so one queued at the start of the pass marks where that wait begins.
    """
    timer = Timer(Hook("the gradient exchange", phases.WAIT, "other learners", records.PLAIN))
    engine = sys.modules["torch"].autograd.Variable._execution_engine

    def marked(*args: Any, **kwargs: Any) -> Any:
        thread, waits = threading.get_ident(), []

        def begin_wait() -> None:
            if threading.get_ident() == thread:  # On a GPU it is neither this thread nor a wait.
                node = timer.node(Call((), {}))
                waits.append((node, node.enter()))

        def watch(loss: Any) -> None:
            if getattr(loss, "grad_fn", None):
                loss.grad_fn.register_prehook(lambda _: engine.queue_callback(begin_wait))

        contain(timer.hook.target, watch, Call(args, kwargs).argument(0, "tensors"))
        try:
            return backward(*args, **kwargs)
        except BaseException as error:
            hide_frame(error)
            raise
        finally:
            for node, start in waits:
                node.exit(start)

    return marked


def _describe_optimizer(site: Site, call: Call) -> Site:
    """Without RLlib, an optimizer is the first sign of which device the model is on."""
    if "ray.rllib" not in sys.modules:
        recorder().note(
            model=phases.LEARN,
            **device.watch(phases.LEARN, call.owner.param_groups[0]["params"][0].device),
        )
    return site


OPTIMIZER_STEP = Hook(
    "optimizers", phases.LEARN_OPTIMIZER, kind=records.PLAIN, describe=_describe_optimizer
)

LEARNER = "ray.rllib.core.learner.learner:Learner"
TORCH_LEARNER = "ray.rllib.core.learner.torch.torch_learner:TorchLearner"
GROUP = "ray.rllib.core.learner.learner_group:LearnerGroup"
IMPALA = "ray.rllib.algorithms.impala.impala_learner"
BATCHES = "ray.rllib.utils.minibatch_utils"


def _step(target: str, phase: str, **options: Any) -> Hook:
    return Hook(target, phase, kind=records.PLAIN, **options)


HOOKS = (
    Hook(f"{LEARNER}.__init__", before=lambda call, _: adopt_overrides(call.owner)),
    Hook(f"{GROUP}.update", phases.LEARN),
    Hook(f"{LEARNER}.update", phases.LEARN, kind=records.STAGE, nests=True,
         before=now_and_then(_prepare), after=_count_trained),
    Hook(f"{LEARNER}._make_batch_if_necessary", phases.LEARN_BATCH),
    Hook("ray.rllib.core.learner.training_data:TrainingData.solve_refs", phases.LEARN_BATCH,
         rows=0),
    _step(f"{BATCHES}:MiniBatchCyclicIterator.__iter__", phases.LEARN_BATCH, detail="minibatch",
          iterates=True),
    _step(f"{BATCHES}:MiniBatchRayDataIterator.__iter__", phases.DATA, iterates=True),
    _step("ray.rllib.core.rl_module.rl_module:RLModule.forward_train", phases.LEARN_FORWARD,
          describe=in_users_module(*FORWARD)),
    _step(f"{LEARNER}.compute_losses", phases.LEARN_LOSS, describe=_describe_loss),
    _step(f"{TORCH_LEARNER}.compute_gradients", phases.LEARN_BACKWARD),
    _step(f"{LEARNER}.postprocess_gradients", phases.LEARN_OPTIMIZER, detail="clipping", rows=0),
    _step(f"{TORCH_LEARNER}.apply_gradients", phases.LEARN_OPTIMIZER),
    _step(f"{LEARNER}._log_steps_trained_metrics", phases.METRICS),
    _step(f"{TORCH_LEARNER}._sync_update_plan", phases.WAIT, detail="other learners",
          describe=lambda site, call: site if call.owner.config.num_learners > 1 else None),
    Hook(f"{LEARNER}.get_state", phases.SYNC),
    Hook(f"{LEARNER}.set_state", phases.SYNC),

    Hook("ray.rllib.algorithms.utils:AggregatorActor.get_batch", phases.LEARN_BATCH,
         kind=records.STAGE, before=now_and_then(_prepare_aggregator)),
    Hook(f"{IMPALA}:IMPALALearner.update", phases.WAIT, "learner thread", records.POLL),
    Hook(f"{IMPALA}:_LearnerThread.step", phases.WAIT, "batches", records.POLL),
    Hook(f"{IMPALA}:_LearnerThread.enqueue", before=_count_queued),
    Hook(f"{IMPALA}:_GPULoaderThread._step", phases.WAIT, "batches to load", records.POLL,
         before=now_and_then(lambda loader: device.watch(phases.LEARN, loader._device))),
    *(_step(target, phases.LEARN_BATCH, detail="to device", nests=True, rows=0) for target in (
        "ray.rllib.policy.sample_batch:MultiAgentBatch.to_device",
        f"{TORCH_LEARNER}._convert_batch_type",
    )),
    Hook("ray.rllib.algorithms.appo.utils:CircularBuffer.put|CircularBuffer.add",
         after=_count_dropped),

    _step("torch.autograd:backward", phases.LEARN_BACKWARD),
    Hook("torch.optim.optimizer:Optimizer.__init__",
         after=lambda call, *_: adopt(type(call.owner), "step", OPTIMIZER_STEP)),
    Hook("torch._dynamo.convert_frame:_compile", phases.STARTUP, "torch.compile"),
)  # fmt: skip
