"""GPUs, played by the CPU under another name, and by PyTorch's device that holds no data."""

import threading

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from sightly import Scorer, SightlyError
from sightly.backends import choice
from sightly.backends.onnx_runtime import CpuNetwork
from sightly.models.folder import load_model
from sightly.models.stored_encoder import StoredEncoder
from sightly.network.encoder import Encoder
from sightly.network.head import Head
from sightly.training.processes import Processes

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 32, 32, 3), np.uint8)


@pytest.fixture
def card(monkeypatch):
    """Makes an "mps" device of the CPU. `fault` changes the tokens that the encoder gives there."""

    class Card:
        def __init__(self):
            self.threads, self.fault = set(), lambda tokens: tokens

    card, move, run = Card(), torch.Tensor.to, Encoder.forward

    def to(tensor, *arguments, **options):
        if arguments and str(arguments[0]) == "mps":
            card.threads.add(threading.get_ident())
            arguments = ("cpu", *arguments[1:])
        return move(tensor, *arguments, **options)

    def forward(encoder, pixels):
        on_card = threading.get_ident() in card.threads
        return [card.fault(tokens) if on_card else tokens for tokens in run(encoder, pixels)]

    monkeypatch.setattr(torch.Tensor, "to", to)
    monkeypatch.setattr(Encoder, "forward", forward)
    monkeypatch.setattr(choice, "_may_have_gpu", lambda: True)
    monkeypatch.setattr(choice, "_gpus", lambda: ["mps"])
    return card


def test_a_sound_card_runs_in_half_precision_on_one_thread(card, tiny_model, caplog):
    scorer, exact = Scorer(tiny_model, threads=4), Scorer(tiny_model, device="cpu")
    assert scorer.precision == "fp16" and not caplog.text
    half, full = ([result.score for result in s.score_many(PIXELS)] for s in (scorer, exact))
    assert np.median(np.abs(np.subtract(half, full))) < 0.01
    assert len(card.threads) == 1 and threading.get_ident() not in card.threads


def test_a_card_that_overflows_in_half_precision_runs_in_fp32(card, tiny_model, caplog):
    card.fault = lambda tokens: tokens * 1e6 / 1e6
    scorer = Scorer(tiny_model)
    assert (scorer.precision, scorer._network.device) == ("fp32", "mps")
    assert "wrong result in fp16" in caplog.text


@pytest.mark.parametrize("fault", [torch.zeros_like, lambda x: x.roll(1, -1), lambda x: x / 0])
def test_a_card_that_gets_a_known_picture_wrong_is_not_used(card, tiny_model, caplog, fault):
    card.fault = fault
    assert isinstance(Scorer(tiny_model)._network, CpuNetwork)
    assert "so the CPU is used" in caplog.text
    with pytest.raises(SightlyError, match=r"mps gives a wrong result.*--device cpu"):
        Scorer(tiny_model, device="mps")


def test_a_card_that_cannot_compute_is_not_used(tiny_model, monkeypatch, caplog):
    monkeypatch.setattr(choice, "_may_have_gpu", lambda: True)
    monkeypatch.setattr(choice, "_gpus", lambda: ["meta"])
    assert choice.choose_device("auto") == "cpu"
    assert "meta is unusable" in caplog.text
    assert isinstance(Scorer(tiny_model)._network, CpuNetwork)


def test_training_on_mps_reads_nothing_while_the_head_runs():
    readers = Processes("mps").read_ahead(lambda _: threading.get_ident(), range(5), threads=4)
    assert set(readers) == {threading.get_ident()}


def test_nothing_but_pixels_is_copied_to_the_device_for_a_batch(tiny_model):
    model, copies = load_model(tiny_model), []
    stored = StoredEncoder.of(model)
    encoder = Encoder.frozen(stored.spec, stored.weights()).to("meta")
    head, pixels = Head.of(model).to("meta"), torch.from_numpy(PIXELS).to("meta")

    class Watch(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            on_host = any(isinstance(x, torch.Tensor) and x.is_cpu for x in arguments)
            if on_host or function in (torch.tensor, torch.as_tensor):
                copies.append(function)
            return function(*arguments, **options or {})

    with torch.inference_mode():
        head(encoder(pixels))
        with Watch():
            head(encoder(pixels))
    assert not copies
