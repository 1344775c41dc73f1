from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from sightly import ImageError, Scorer, SightlyError, TorchScorer
from sightly.images.decode import open_picture, pixels_of
from sightly.models.manifest import Preprocessing
from sightly.network.resizing import model_input


@pytest.fixture(scope="module")
def module(tiny_model):
    return TorchScorer(tiny_model)


def batch_of(pictures):
    return torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2) / 255


def test_tensors_and_arrays_with_their_channels_at_either_end(pictures):
    array = pictures[-1]
    tensor = torch.from_numpy(array).permute(2, 0, 1).contiguous()
    unit = (tensor / 255).requires_grad_()
    for source in tensor, tensor.numpy(), torch.from_numpy(array), unit, unit.half(), unit.double():
        assert np.array_equal(open_picture(source), array)
    assert np.abs(np.asarray(open_picture(unit.bfloat16()), int) - array).max() <= 1
    assert np.array_equal(open_picture(tensor[:1]), array[:, :, [0, 0, 0]])
    assert np.array_equal(open_picture(tensor[:, :, :3]), array[:, :3])
    assert np.array_equal(open_picture(array[:3]), array[:3])
    with pytest.raises(ImageError, match=r"shape \(1, 3, 40, 50\)"):
        open_picture(tensor[None])


def test_score_many_takes_a_batch_or_a_refilled_tensor(reference, pictures, expected):
    batch = batch_of(pictures)
    buffer = torch.empty_like(batch[0])
    for sources in batch, batch.numpy(), map(buffer.copy_, batch):
        scores = [result.score for result in reference.score_many(sources)]
        assert scores == pytest.approx(expected, abs=1e-4)
    with pytest.raises(TypeError, match="for one, use score"):
        reference.score_many(batch[0])


@settings(max_examples=40)
@given(
    st.integers(1, 400),
    st.integers(1, 400),
    st.sampled_from(["bilinear", "bicubic"]),
    st.sampled_from([1, 2.5]),
)
def test_resizing_gives_pillows_pixels(height, width, resample, oversampling):
    spec = Preprocessing(
        size=16, resample=resample, mean=(0, 0, 0), std=(1, 1, 1), oversampling=oversampling
    )
    picture = 255 * np.random.default_rng(0).integers(0, 2, (height, width, 3), np.uint8)
    gaps = np.abs(model_input(batch_of([picture]), spec)[0].numpy() - pixels_of(picture, spec))
    # Only a block at the edge that is cut short may be averaged to another level.
    assert gaps[:-3, :-3].max() == 0 and gaps.max() <= 1


def test_the_module_agrees_with_the_scorer(tiny_model, module, reference, pictures):
    results, batch = list(reference.score_many(pictures)), batch_of(pictures)
    assert module(batch).tolist() == pytest.approx([each.score for each in results], abs=0.01)
    quality = TorchScorer(tiny_model, output="quality")(batch)
    assert quality.tolist() == pytest.approx([each.quality for each in results], abs=0.01)
    assert module(batch[:0]).shape == (0,)


def test_the_module_agrees_with_a_built_in_model_at_any_size():
    module, scorer = TorchScorer("fast"), Scorer("fast", device="cpu", precision="fp32")
    photo = Image.open(Path(__file__).parents[2] / "docs/images/report.jpg").convert("RGB")
    for size in (61, 190), (1501, 1103):
        picture = np.array(photo.resize(size))
        expected = scorer.score(picture).score
        assert module(batch_of([picture])).item() == pytest.approx(expected, abs=0.01)


def test_a_step_along_the_gradient_raises_the_scorers_own_score(module, reference, pictures):
    batch = batch_of([np.kron(each, np.ones((4, 4, 1), np.uint8)) for each in pictures])
    torch.nn.Sequential(module).train()(batch.requires_grad_()).sum().backward()
    assert not module.head.training and all(each.grad is None for each in module.parameters())
    down, up = (
        np.array([each.score for each in reference.score_many(batch + step * batch.grad.sign())])
        for step in (-1 / 255, 1 / 255)
    )
    assert (up > down).all()


def test_the_module_follows_its_type_and_device(tiny_model, module, pictures):
    batch = batch_of(pictures).requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        mixed = module(batch)
    narrow = TorchScorer(tiny_model).half()(batch.half())
    for scores in mixed, narrow:
        assert scores.dtype == torch.float32 and (scores - module(batch)).abs().median() < 0.1
        assert torch.autograd.grad(scores.sum(), batch)[0].isfinite().all()
    # Like a GPU, this device refuses a tensor that was left on the CPU.
    assert TorchScorer(tiny_model).to("meta")(batch.to("meta")).shape == (8,)


def test_the_module_refuses_what_it_would_misread(tiny_model, module, pictures):
    batch = batch_of(pictures)
    for wrong in batch[0], batch.permute(0, 2, 3, 1), batch.byte(), 255 * batch, 2 * batch - 1:
        with pytest.raises(ImageError, match="expected"):
            module(wrong)
    with pytest.raises(SightlyError, match="only score, quality"):
        TorchScorer(tiny_model, output="beauty")
