"""Gradient descent on a head. Every step draws its chance from the seed and its own number, so a
run that is resumed, or spread over more processes, sees the same batches."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from sightly.backends.heads import torch_head
from sightly.errors import SightlyError
from sightly.models.checkpoint import Checkpoint
from sightly.models.hub import hub_checkpoint
from sightly.models.manifest import OutputSpec
from sightly.models.stored_head import StoredHead
from sightly.network.bert import start_from_bert
from sightly.network.head import Head
from sightly.training.encoders import Tokens
from sightly.training.features import map_tokens
from sightly.training.objectives.base import Epoch, Examples, Objective, Rows
from sightly.training.preparation import Prepared
from sightly.training.processes import Processes
from sightly.training.recipe import Training
from sightly.training.solvers.state import State, load_state, save_state
from sightly.training.tokens import Watch, unwatched


@contextmanager
def contained(processes: Processes) -> Iterator[None]:
    """Leaves PyTorch's generators and threads as the caller had them."""
    threads = torch.get_num_threads()
    # PyTorch counts the machine's cores, whatever share of them a container may use.
    torch.set_num_threads(processes.most_threads or min(threads, processes.threads))
    try:
        with torch.random.fork_rng([processes.device] if "cuda" in processes.device else []):
            yield
    finally:
        torch.set_num_threads(threads)


def new_head(prepared: Prepared, outputs: tuple[OutputSpec, ...]) -> StoredHead:
    recipe, encoder = prepared.recipe.head, prepared.encoder.spec
    torch.manual_seed(prepared.recipe.training.seed)
    head = Head(encoder, prepared.head, outputs)
    if recipe.bert and head.querying is not None:
        bert = (
            Checkpoint(Path(recipe.bert))
            if Path(recipe.bert).is_dir()
            else hub_checkpoint(recipe.bert, recipe.bert_revision or "main")
        )
        start_from_bert(head.querying, bert)
    return StoredHead(encoder, prepared.head, outputs, _weights(head))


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


class GradientDescent:
    """One head on one split of the pictures."""

    def __init__(
        self,
        start: StoredHead,
        objective: Objective,
        prepared: Prepared,
        training: Rows,
        validation: Rows,
        processes: Processes,
    ) -> None:
        settings = prepared.recipe.training
        self.start, self.objective, self.tokens = start, objective, prepared.tokens
        self.training, self.validation = objective.examples(training), validation
        self.settings, self.processes = settings, processes
        self.steps_per_epoch = math.ceil(len(self.training) / settings.batch)
        self.head = head = torch_head(start).to(processes.device)
        self.ema = deepcopy(head) if settings.average else head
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
    ) -> StoredHead:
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
            self.ema.load_state_dict(self.best)
        return replace(self.start, weights=_weights(self.ema))

    def _steps(self, network: nn.Module, epoch: int) -> Iterator[None]:
        settings, processes = self.settings, self.processes
        random = np.random.default_rng([settings.seed, epoch])
        examples = random.permutation(self.training)
        flips = (random.random(len(examples)) < 0.5) & settings.flip
        changes = random.choice(settings.changes, len(examples))
        starts = range(0, len(examples), settings.batch)[
            self.step - (epoch - 1) * self.steps_per_epoch :
        ]
        sizes = [min(settings.batch, len(examples) - start) for start in starts]
        # A process for which the last batch has no picture repeats one, with no weight.
        places = [
            start + np.arange(min(processes.rank, size - 1), size, processes.count)
            for start, size in zip(starts, sizes, strict=True)
        ]

        def read(mine: Rows) -> Tokens:
            rows = self.objective.pictures(examples[mine])
            views = (np.repeat(each[mine], rows.shape[1]) for each in (flips, changes))
            return self.tokens.read(rows.ravel(), *views)

        network.train()
        batches = processes.read_ahead(read, places, self.tokens.threads)
        for tokens, mine, size in zip(batches, places, sizes, strict=True):
            weights = self.objective.weights[examples[mine]] * (processes.rank < size)
            loss = self._descend(network, tokens, examples[mine], weights * processes.count / size)
            self.epoch_loss += loss * size / len(examples)
            self.step += 1
            yield

    def _descend(
        self, network: nn.Module, tokens: Tokens, examples: Examples, weights: NDArray[np.float32]
    ) -> float:
        settings, device = self.settings, self.processes.device
        seed = np.random.SeedSequence([settings.seed, self.step, self.processes.rank])
        torch.manual_seed(int(seed.generate_state(1)[0]))
        for group in self.optimiser.param_groups:
            group["lr"] = learning_rate(settings, self.step, self.steps_per_epoch)
        with torch.autocast(self.device_type, self.half, enabled=self.half is not None):
            predicted = network(self._on_device(tokens))
        loss = self.objective.loss(predicted, examples, torch.from_numpy(weights).to(device))
        self.optimiser.zero_grad()
        self.scaler.scale(loss).backward()
        if settings.clip:
            self.scaler.unscale_(self.optimiser)
            nn.utils.clip_grad_norm_(self.head.parameters(), settings.clip)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        if settings.average:
            # It forgets faster at first, or the random start would linger.
            decay = min(settings.average, (1 + self.step) / (10 + self.step))
            for mean, new in zip(self.ema.parameters(), self.head.parameters(), strict=True):
                mean.detach().lerp_(new.detach(), 1 - decay)
        loss = loss.detach()
        if self.processes.count > 1:
            torch.distributed.all_reduce(loss)
        if not loss.isfinite():
            raise SightlyError("the loss is no longer a number; lower training.learning_rate")
        return float(loss) / self.processes.count

    def _end_epoch(self, number: int) -> Epoch:
        @torch.inference_mode()
        def predict(tokens: Tokens) -> list[NDArray[np.float32]]:
            return [output.cpu().numpy() for output in self.ema.eval()(self._on_device(tokens))]

        predictions = map_tokens(predict, self.tokens, self.validation, self.processes)
        figures = math.nan, math.nan
        if number:
            rate = learning_rate(self.settings, self.step - 1, self.steps_per_epoch)
            figures = rate, self.epoch_loss
        self.history.append(Epoch(number, *figures, predictions))
        self.epoch_loss = 0.0
        if self.settings.keep == "best" and len(self.validation):
            losses = [
                self.objective.validation_loss(epoch.predictions, self.validation)
                for epoch in self.history
            ]
            if np.argmin(losses) == number:
                self.best = deepcopy(self.ema.state_dict())
        return self.history[-1]

    def _on_device(self, tokens: Tokens) -> list[Tensor]:
        return [torch.from_numpy(layer).to(self.processes.device).float() for layer in tokens]

    def _save(self, path: Path, *, finished: bool) -> None:
        if not self.processes.is_main:
            return
        tensors = {"head": self.head.state_dict(), "best": self.best}
        if self.settings.average:
            tensors["averaged"] = self.ema.state_dict()
        for index, moments in {} if finished else self.optimiser.state_dict()["state"].items():
            tensors[f"optimiser.{index}"] = moments
        for epoch in self.history:
            tensors[f"epoch.{epoch.number}"] = {
                str(output): torch.from_numpy(probabilities)
                for output, probabilities in enumerate(epoch.predictions)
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
        self.ema.load_state_dict(tensors.get("averaged", tensors["head"]))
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


def _weights(head: Head) -> dict[str, NDArray[np.float32]]:
    return {name: weight.cpu().numpy() for name, weight in head.state_dict().items()}


def _half_precision(precision: str, device_type: str) -> torch.dtype | None:
    if precision == "fp32" or (precision == "auto" and device_type != "cuda"):
        return None
    if device_type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.float16
    return torch.bfloat16
