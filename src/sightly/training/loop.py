"""Gradient descent on a head. Every step draws its chance from the seed and its own number, so a
run that is resumed, or spread over more processes, sees the same batches."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from sightly.errors import SightlyError
from sightly.network.head import Head
from sightly.network.loss import emd
from sightly.ordered import ordered_map
from sightly.training.examples import Examples, Rows, Shares
from sightly.training.processes import Processes
from sightly.training.recipe import Training
from sightly.training.state import State, load_state, save_state
from sightly.training.tokens import TokenCache, Watch, unwatched

PREDICTION_BATCH = 32


class Epoch(NamedTuple):
    number: int
    learning_rate: float
    loss: float
    predictions: list[Shares]  # for the validation pictures, by output


def learning_rate(settings: Training, step: int, steps_per_epoch: int) -> float:
    total = settings.epochs * steps_per_epoch
    warm = round(settings.warm_up * total)
    if step < warm:
        factor = (step + 1) / (warm + 1)
    elif settings.schedule == "cosine":
        factor = (1 + math.cos(math.pi * (step - warm) / (total - warm))) / 2
    elif settings.schedule == "steps":
        factor = settings.step_factor ** (step // steps_per_epoch // settings.step_epochs)
    else:
        factor = 1.0
    return settings.learning_rate * factor


def weighted_emd(predicted: Sequence[Tensor], targets: Sequence[Tensor], weights: Tensor) -> Tensor:
    """Summed over pictures and averaged over outputs. A missing target adds nothing."""
    losses = [
        (emd(shares, target.nan_to_num()) * weights * ~target[:, 0].isnan()).sum()
        for shares, target in zip(predicted, targets, strict=True)
    ]
    return torch.stack(losses).mean()


def validation_loss(predictions: Sequence[Shares], examples: Examples, rows: Rows) -> float:
    loss = weighted_emd(
        [torch.from_numpy(shares) for shares in predictions],
        [torch.from_numpy(target[rows]) for target in examples.targets],
        torch.from_numpy(examples.weights[rows]),
    )
    return float(loss) / len(rows)


def token_batches(
    tokens: TokenCache, batches: Sequence[tuple[Rows, NDArray[np.bool_] | None]], device: str
) -> Iterator[list[Tensor]]:
    """Reads ahead on other threads, so that the disk and the device work at once."""
    readers = 1 if device == "cpu" else min(tokens.threads, 4)
    for layers in ordered_map(lambda batch: tokens.read(*batch), batches, readers, ahead=2):
        yield [torch.from_numpy(layer).to(device).float() for layer in layers]


def apply(
    function: Callable[[list[Tensor]], Sequence[Tensor]],
    tokens: TokenCache,
    rows: Rows,
    processes: Processes,
) -> list[NDArray[np.float32]]:
    """`function` of the pictures' tokens, shared out among the processes and joined again."""
    mine = np.array_split(rows, processes.count)[processes.rank]
    batches = [
        (mine[i : i + PREDICTION_BATCH], None) for i in range(0, len(mine), PREDICTION_BATCH)
    ]
    with torch.inference_mode():
        done = [
            [result.cpu().numpy() for result in function(batch)]
            for batch in token_batches(tokens, batches, processes.device)
        ]
    everyones = [batch for part in processes.gather(done) for batch in part]
    return [np.concatenate(parts) for parts in zip(*everyones, strict=True)]


class Fit:
    """One head on one split of the pictures."""

    def __init__(
        self,
        head: Head,
        examples: Examples,
        training: Rows,
        validation: Rows,
        settings: Training,
        processes: Processes,
    ) -> None:
        self.examples, self.training, self.validation = examples, training, validation
        self.settings, self.processes = settings, processes
        self.steps_per_epoch = math.ceil(len(training) / settings.batch)
        self.head = head.to(processes.device)
        self.averaged = deepcopy(self.head) if settings.average else self.head
        self.best: dict[str, Tensor] = {}
        self.history: list[Epoch] = []  # epoch 0 is the head as it came
        self.step, self.epoch_loss = 0, 0.0

        matrices = [weight for weight in head.parameters() if weight.dim() > 1]
        vectors = [weight for weight in head.parameters() if weight.dim() == 1]
        self.optimiser = torch.optim.AdamW(matrices, weight_decay=settings.weight_decay, fused=True)
        self.optimiser.add_param_group({"params": vectors, "weight_decay": 0.0})
        self.device_type = torch.device(processes.device).type
        self.half = _half_precision(settings.precision, self.device_type)
        self.scaler = torch.amp.GradScaler(self.device_type, enabled=self.half == torch.float16)

    def run(
        self,
        epochs: int,
        checkpoint: Path | None = None,
        on_epoch: Callable[[Epoch], None] = lambda epoch: None,
        watch: Watch = unwatched,
    ) -> Head:
        """Train up to `epochs` of the schedule, and return the head to keep."""
        if checkpoint and (state := self.processes.from_main(lambda: load_state(checkpoint))):
            self._restore(state)
        for epoch in self.history:
            on_epoch(epoch)
        network: nn.Module = self.head
        if self.processes.count > 1:
            network = DistributedDataParallel(self.head)
        saved = time.monotonic()
        if not self.history:
            on_epoch(self._end_epoch(0))
        for number in range(len(self.history), epochs + 1):
            left = number * self.steps_per_epoch - self.step
            for _ in watch(self._steps(network, number), left, f"Epoch {number}"):
                if checkpoint and time.monotonic() - saved >= self.settings.checkpoint_seconds:
                    self._save(checkpoint, finished=False)
                    saved = time.monotonic()
            on_epoch(self._end_epoch(number))
        if checkpoint:
            self._save(checkpoint, finished=True)
        if self.best:
            self.averaged.load_state_dict(self.best)
        return self.averaged.eval()

    def _steps(self, network: nn.Module, epoch: int) -> Iterator[None]:
        settings, processes = self.settings, self.processes
        random = np.random.default_rng([settings.seed, epoch])
        rows = random.permutation(self.training)
        flips = (random.random(len(rows)) < 0.5) & settings.flip
        starts = range(0, len(rows), settings.batch)[
            self.step - (epoch - 1) * self.steps_per_epoch :
        ]
        sizes = [min(settings.batch, len(rows) - start) for start in starts]
        # A process for which the last batch has no picture repeats one, with no weight.
        places = [
            start + np.arange(min(processes.rank, size - 1), size, processes.count)
            for start, size in zip(starts, sizes, strict=True)
        ]
        batches = [(rows[mine], flips[mine]) for mine in places]
        network.train()
        read = token_batches(self.examples.tokens, batches, processes.device)
        for tokens, (mine, _), size in zip(read, batches, sizes, strict=True):
            weights = self.examples.weights[mine] * (processes.rank < size)
            loss = self._descend(network, tokens, mine, weights * processes.count / size)
            self.epoch_loss += loss * size / len(rows)
            self.step += 1
            yield

    def _descend(
        self, network: nn.Module, tokens: list[Tensor], rows: Rows, weights: NDArray[np.float32]
    ) -> float:
        settings, device = self.settings, self.processes.device
        seed = np.random.SeedSequence([settings.seed, self.step, self.processes.rank])
        torch.manual_seed(int(seed.generate_state(1)[0]))
        for group in self.optimiser.param_groups:
            group["lr"] = learning_rate(settings, self.step, self.steps_per_epoch)
        with torch.autocast(self.device_type, self.half, enabled=self.half is not None):
            predicted = network(tokens)
        targets = [torch.from_numpy(target[rows]).to(device) for target in self.examples.targets]
        loss = weighted_emd(predicted, targets, torch.from_numpy(weights).to(device))
        self.optimiser.zero_grad()
        self.scaler.scale(loss).backward()
        if settings.clip:
            self.scaler.unscale_(self.optimiser)
            nn.utils.clip_grad_norm_(self.head.parameters(), settings.clip)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        if settings.average:
            # It forgets faster at first, or the random start would linger.
            stays = min(settings.average, (1 + self.step) / (10 + self.step))
            for mean, new in zip(self.averaged.parameters(), self.head.parameters(), strict=True):
                mean.detach().lerp_(new.detach(), 1 - stays)
        loss = loss.detach()
        if self.processes.count > 1:
            torch.distributed.all_reduce(loss)
        if not loss.isfinite():
            raise SightlyError("the loss is no longer a number; lower training.learning_rate")
        return float(loss) / self.processes.count

    def _end_epoch(self, number: int) -> Epoch:
        predictions = apply(
            self.averaged.eval(), self.examples.tokens, self.validation, self.processes
        )
        figures = math.nan, math.nan
        if number:
            rate = learning_rate(self.settings, self.step - 1, self.steps_per_epoch)
            figures = rate, self.epoch_loss
        self.history.append(Epoch(number, *figures, predictions))
        self.epoch_loss = 0.0
        if self.settings.keep == "best" and len(self.validation):
            losses = [
                validation_loss(epoch.predictions, self.examples, self.validation)
                for epoch in self.history
            ]
            if np.argmin(losses) == number:
                self.best = deepcopy(self.averaged.state_dict())
        return self.history[-1]

    def _save(self, path: Path, *, finished: bool) -> None:
        if not self.processes.is_main:
            return
        tensors = {"head": self.head.state_dict(), "best": self.best}
        if self.settings.average:
            tensors["averaged"] = self.averaged.state_dict()
        for index, moments in {} if finished else self.optimiser.state_dict()["state"].items():
            tensors[f"optimiser.{index}"] = moments
        for epoch in self.history:
            tensors[f"epoch.{epoch.number}"] = {
                str(output): torch.from_numpy(shares)
                for output, shares in enumerate(epoch.predictions)
            }
        facts = {
            "step": self.step,
            "epoch_loss": self.epoch_loss,
            "history": [epoch[:3] for epoch in self.history],
            "scaler": self.scaler.state_dict(),
        }
        save_state(path, State(tensors, facts))

    def _restore(self, state: State) -> None:
        tensors, facts = state
        self.head.load_state_dict(tensors["head"])
        self.averaged.load_state_dict(tensors.get("averaged", tensors["head"]))
        self.best = tensors.get("best", {})
        moments = {
            int(part.removeprefix("optimiser.")): values
            for part, values in tensors.items()
            if part.startswith("optimiser.")
        }
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
        if facts["scaler"]:
            self.scaler.load_state_dict(facts["scaler"])
        self.step, self.epoch_loss = facts["step"], facts["epoch_loss"]
        for number, rate, loss in facts["history"]:
            outputs = tensors.get(f"epoch.{number}", {})
            predictions = [outputs[str(output)].numpy() for output in range(len(outputs))]
            self.history.append(Epoch(number, rate, loss, predictions))


def _half_precision(precision: str, device_type: str) -> torch.dtype | None:
    if precision == "fp32" or (precision == "auto" and device_type != "cuda"):
        return None
    if device_type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.float16
    return torch.bfloat16
