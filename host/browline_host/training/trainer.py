"""The torch training loop, with checkpoints, mixed precision and data-parallel training.

Random numbers depend only on the seed, stage, epoch and batch. A resumed run therefore takes the same steps as an
uninterrupted one, and several processes see the same examples as a single process.
"""

import logging
import os
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, distributed, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim import Optimizer
from torch.utils import data

from browline.errors import CheckFailedError
from browline_host.training import checkpoints, processes
from browline_host.training.checkpoints import Checkpoint, load_checkpoint

log = logging.getLogger(__name__)

CHECKPOINT_INTERVAL_S = 60.0
MAX_WORKERS = 8

Item = TypeVar("Item")
Batch: TypeAlias = dict[str, Tensor]
Loss: TypeAlias = Callable[[Any, Batch], Tensor]
"""Maps the network and a batch to the mean loss of the batch."""


@dataclass(frozen=True)
class ExampleSet(Generic[Item]):
    items: Sequence[Item]
    load: Callable[[Item, Generator | None], Mapping[str, Any]]
    """Loads one example's arrays and scalars, augmented if a generator is passed."""
    weights: Sequence[float] | None = None
    """If set, each epoch samples the items with replacement, in proportion to these weights."""
    decodes_images: bool = False
    """Whether `load` decodes images, the only case that is slow enough to justify worker processes."""


def cross_entropy(network: nn.Module, batch: Batch) -> Tensor:
    return functional.cross_entropy(network(batch), batch["label"])


def make_step_schedule(*epochs: int) -> Callable[[int], float]:
    """Return a schedule that divides the learning rate by 10 at each of `epochs`."""
    return lambda epoch: 0.1 ** sum(epoch >= start for start in epochs)


def make_cosine_schedule(epochs: int) -> Callable[[int], float]:
    return lambda epoch: float(1 + np.cos(np.pi * epoch / epochs)) / 2


@dataclass(frozen=True, kw_only=True)
class Stage:
    name: str
    """Names the checkpoint file, so it must be unique within the run."""
    epochs: int
    batch_size: int
    """The batch size per process."""
    create_optimisers: Callable[[], Sequence[Optimizer]]
    """Parameters that belong to no optimiser are frozen, and their modules run in evaluation mode."""
    rate_schedule: Callable[[int], float] = lambda _epoch: 1.0
    """Maps the epoch to a factor on every learning rate."""
    loss: Loss = cross_entropy
    max_gradient_norm: float | None = None
    frozen_batch_norm: bool = False
    compute_score: Callable[[], float] | None = None
    """Called after each epoch. If set, the stage ends with the weights of the highest score."""
    scores_initial_weights: bool = False
    """Whether `compute_score` is also called before the first step, so that the stage cannot lower the score."""


class Trainer:
    def __init__(self, directory: Path, seed: int, mixed_precision: bool | None = None) -> None:
        """`directory` must be locked with `lock_run_directory`. `mixed_precision` defaults to true on a GPU only."""
        processes.join_process_group()
        self.device = processes.select_device()
        self.resumed_cpu_s = 0.0
        """The CPU time that earlier processes spent on the loaded checkpoints."""
        self._directory, self._seed = directory / checkpoints.DIRECTORY_NAME, seed
        is_gpu = self.device.type == "cuda"
        self._is_mixed = is_gpu if mixed_precision is None else mixed_precision
        needs_float16 = is_gpu and not torch.cuda.is_bf16_supported(including_emulation=False)
        self._half_dtype = torch.float16 if needs_float16 else torch.bfloat16
        # Training on a CPU already uses every core, but a GPU would idle without decoding workers.
        self._worker_count = (
            min((os.cpu_count() or 1) // max(torch.cuda.device_count(), 1), MAX_WORKERS) if is_gpu else 0
        )
        torch.empty(0, device=self.device)  # a GPU has no generator until it is first used
        self._generator = torch.cuda.default_generators[self.device.index] if is_gpu else torch.default_generator
        torch.backends.cudnn.deterministic = True

    @property
    def precision(self) -> torch.dtype:
        return self._half_dtype if self._is_mixed else torch.float32

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, self._half_dtype, enabled=self._is_mixed)

    def fit(self, network: nn.Module, examples: ExampleSet[Any], stage: Stage) -> list[float]:
        """Train from the stage's checkpoint and return every result of `stage.compute_score`.

        A finished stage only loads its weights. `network` is left on the device in evaluation mode.
        """
        path = self._directory / f"{stage.name}.pt"
        checkpoint = processes.run_on_leader(lambda: load_checkpoint(path))
        self.resumed_cpu_s += checkpoint.cpu_s
        network.to(self.device)
        if checkpoint.weights:
            network.load_state_dict(checkpoint.weights)
            log.info("%s: resuming after epoch %d of %d", stage.name, checkpoint.epoch, stage.epochs)
        if checkpoint.epoch < stage.epochs:
            if stage.scores_initial_weights and not checkpoint.weights:
                _record_score(network, stage, checkpoint)
            optimisers = stage.create_optimisers()
            with _freeze_other_parameters(network, optimisers):
                self._run_epochs(network, examples, stage, optimisers, checkpoint, path)
        network.eval()
        return checkpoint.scores

    def iter_batches(self, examples: ExampleSet[Any], batch_size: int) -> Iterator[Batch]:
        """Yield the unaugmented examples in order, on the device."""
        keys = [(index, None) for index in range(len(examples.items))]
        return self._load_batches(
            examples, [keys[start : start + batch_size] for start in range(0, len(keys), batch_size)]
        )

    def infer(self, function: Callable[[Batch], Tensor], examples: ExampleSet[Any], batch_size: int) -> Tensor:
        """Return one row of `function` per unaugmented example.

        The network that it calls must be in evaluation mode.
        """
        rows = []
        for batch in self.iter_batches(examples, batch_size):
            with torch.no_grad(), self.autocast():
                rows.append(function(batch).float().cpu())
        return torch.cat(rows)

    def _run_epochs(
        self,
        network: nn.Module,
        examples: ExampleSet[Any],
        stage: Stage,
        optimisers: Sequence[Optimizer],
        checkpoint: Checkpoint,
        path: Path,
    ) -> None:
        scaler = torch.amp.GradScaler(self.device.type, enabled=self.precision == torch.float16)
        stateful: list[Any] = [*optimisers, scaler]
        base_rates = [group["lr"] for optimiser in optimisers for group in optimiser.param_groups]
        for component, state in zip(stateful, checkpoint.optimiser_states, strict=False):
            component.load_state_dict(state)
        groups = [group for optimiser in optimisers for group in optimiser.param_groups]
        trainable = [parameter for group in groups for parameter in group["params"]]
        objective: nn.Module = _Objective(network, stage.loss)
        if processes.get_process_count() > 1:
            objective = nn.parallel.DistributedDataParallel(objective, find_unused_parameters=True)
        cpu_origin_s, saved_s = time.process_time() - checkpoint.cpu_s, time.monotonic()

        def save_checkpoint(components: Sequence[Any]) -> None:
            checkpoint.weights, checkpoint.optimiser_states = (
                network.state_dict(),
                [component.state_dict() for component in components],
            )
            checkpoint.cpu_s = time.process_time() - cpu_origin_s
            if processes.is_leader():
                checkpoint.save(path)

        # One loader serves all epochs, so its workers start once and prefetch across epoch boundaries.
        remaining_steps = chain.from_iterable(
            self._plan_epoch(examples, stage, epoch) for epoch in range(checkpoint.epoch, stage.epochs)
        )
        batches = self._load_batches(
            examples, (step.keys for step in islice(remaining_steps, checkpoint.next_batch, None))
        )
        while checkpoint.epoch < stage.epochs:
            for group, base_rate in zip(groups, base_rates, strict=True):
                group["lr"] = base_rate * stage.rate_schedule(checkpoint.epoch)
            _set_training_mode(network, stage.frozen_batch_norm)
            plan = self._plan_epoch(examples, stage, checkpoint.epoch)[checkpoint.next_batch :]
            total_loss = torch.zeros((), device=self.device)
            for step, batch in zip(plan, batches, strict=False):
                self._generator.manual_seed(step.seed)
                with self.autocast():
                    loss = objective(batch)
                scaler.scale(loss * step.weight).backward()
                if stage.max_gradient_norm is not None:
                    for optimiser in optimisers:
                        scaler.unscale_(optimiser)
                    nn.utils.clip_grad_norm_(trainable, stage.max_gradient_norm)
                for optimiser in optimisers:
                    scaler.step(optimiser)
                    optimiser.zero_grad()
                scaler.update()
                total_loss += loss.detach()
                checkpoint.next_batch += 1
                if time.monotonic() - saved_s >= CHECKPOINT_INTERVAL_S:
                    _require_finite(total_loss, stage)
                    save_checkpoint(stateful)
                    saved_s = time.monotonic()
            _require_finite(total_loss, stage)
            checkpoint.epoch, checkpoint.next_batch = checkpoint.epoch + 1, 0
            self._end_epoch(network, stage, checkpoint, float(total_loss) / max(len(plan), 1))
        if checkpoint.best_weights is not None:
            network.load_state_dict(checkpoint.best_weights)
        checkpoint.best_weights = None
        save_checkpoint([])

    def _end_epoch(self, network: nn.Module, stage: Stage, checkpoint: Checkpoint, loss: float) -> None:
        if processes.get_process_count() > 1:  # each process has its own batch-norm statistics of the last batch
            for buffer in network.buffers():
                distributed.broadcast(buffer, 0)
        _record_score(network, stage, checkpoint)
        if processes.is_leader():
            score_text = f", score {checkpoint.scores[-1]:.3f}" if checkpoint.scores else ""
            log.info("%s: epoch %d of %d, loss %.3f%s", stage.name, checkpoint.epoch, stage.epochs, loss, score_text)

    def _plan_epoch(self, examples: ExampleSet[Any], stage: Stage, epoch: int) -> list["_Step"]:
        """Return this process's shard of each batch of `epoch`."""
        rng = np.random.default_rng([self._seed, zlib.crc32(stage.name.encode()), epoch])
        example_count, process_count, rank = len(examples.items), processes.get_process_count(), processes.get_rank()
        if examples.weights is None:
            order = rng.permutation(example_count)
        else:
            order = rng.choice(example_count, example_count, p=np.divide(examples.weights, sum(examples.weights)))
        keys = list(zip(order.tolist(), rng.integers(2**62, size=example_count).tolist(), strict=True))
        global_batch_size = stage.batch_size * process_count
        batches = [keys[start : start + global_batch_size] for start in range(0, example_count, global_batch_size)]
        if len(batches) > 1 and len(batches[-1]) < min(
            2 * process_count, global_batch_size
        ):  # batch norm needs two examples per process
            batches[-2:] = [list(chain(*batches[-2:]))]
        return [
            # Gradients are averaged over processes, so each shard is weighted by its size. A process with an empty
            # shard runs the batch with weight 0 to stay synchronised.
            _Step(shard or batch, len(shard) * process_count / len(batch), batch[0][1] + rank)
            for batch in batches
            for shard in [batch[rank::process_count]]
        ]

    def _load_batches(
        self, examples: ExampleSet[Any], keys: Iterable[Sequence[tuple[int, int | None]]]
    ) -> Iterator[Batch]:
        worker_count = self._worker_count if examples.decodes_images else 0
        loader = data.DataLoader(
            _SeededDataset(examples),
            batch_sampler=keys,  # type: ignore[arg-type]
            num_workers=worker_count,
            # Fork, because `load` may be a closure over open files, which cannot be pickled.
            multiprocessing_context="fork" if worker_count else None,
            pin_memory=self.device.type == "cuda",
            generator=torch.Generator(),
        )
        for batch in loader:
            yield {name: values.to(self.device, non_blocking=True) for name, values in batch.items()}


@dataclass(frozen=True)
class _Step:
    keys: Sequence[tuple[int, int]]
    """Each example's index and augmentation seed."""
    weight: float
    seed: int


class _SeededDataset(data.Dataset[Mapping[str, Any]]):
    def __init__(self, examples: ExampleSet[Any]) -> None:
        self._examples = examples

    def __getitem__(self, key: tuple[int, int | None]) -> Mapping[str, Any]:
        index, seed = key
        return self._examples.load(self._examples.items[index], None if seed is None else np.random.default_rng(seed))


class _Objective(nn.Module):
    """Computes the loss inside `forward`, the only method that DistributedDataParallel synchronises."""

    def __init__(self, network: nn.Module, loss: Loss) -> None:
        super().__init__()
        self.network, self._loss = network, loss

    def forward(self, batch: Batch) -> Tensor:
        return self._loss(self.network, batch)


@contextmanager
def _freeze_other_parameters(network: nn.Module, optimisers: Sequence[Optimizer]) -> Iterator[None]:
    trainable = {
        parameter for optimiser in optimisers for group in optimiser.param_groups for parameter in group["params"]
    }
    original_flags = {parameter: parameter.requires_grad for parameter in network.parameters()}
    for parameter in original_flags:
        parameter.requires_grad_(parameter in trainable)
    network.zero_grad()
    try:
        yield
    finally:
        for parameter, required_grad in original_flags.items():
            parameter.requires_grad_(required_grad)


def _record_score(network: nn.Module, stage: Stage, checkpoint: Checkpoint) -> None:
    if stage.compute_score is None:
        return
    network.eval()
    score = stage.compute_score()
    checkpoint.scores.append(processes.run_on_leader(lambda: score))
    if checkpoint.scores[-1] >= max(checkpoint.scores):
        checkpoint.best_weights = {name: value.to("cpu", copy=True) for name, value in network.state_dict().items()}


def _set_training_mode(network: nn.Module, frozen_batch_norm: bool) -> None:
    network.train()
    for module in network.modules():
        is_trainable = [parameter.requires_grad for parameter in module.parameters()]
        if (is_trainable and not any(is_trainable)) or (frozen_batch_norm and isinstance(module, _BatchNorm)):
            module.eval()


def _require_finite(loss: Tensor, stage: Stage) -> None:
    if not loss.isfinite():
        raise CheckFailedError(f"training diverged in {stage.name}. Restart with a lower --learning-rate.")
