import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sightly import Scorer, SightlyError
from sightly.backends.choice import open_network
from sightly.backends.onnx_runtime import CpuNetwork
from sightly.backends.pytorch import TorchNetwork
from sightly.export import quantise
from sightly.export.binding import bind
from sightly.export.session import open_session
from sightly.models.folder import ENCODER_GRAPH, HEAD_GRAPH, load_model


@pytest.fixture(scope="module")
def model(tiny_model):
    return load_model(tiny_model)


@pytest.fixture(scope="module")
def pixels():
    return np.random.default_rng(1).integers(0, 256, (9, 32, 32, 3), np.uint8)


@pytest.fixture(scope="module")
def reference(model, pixels):
    return TorchNetwork(model, "cpu", "fp32").predict(pixels)


def test_onnx_equals_pytorch(model, pixels, reference):
    np.testing.assert_allclose(CpuNetwork(model, "fp32").predict(pixels), reference, atol=1e-5)


def test_int8_is_close_and_the_same_with_unsigned_weights(model, pixels, reference, monkeypatch):
    usual = CpuNetwork(model, "int8").predict(pixels)
    assert 0 < np.abs(np.array(usual) - reference).mean() < 0.003
    monkeypatch.setattr(quantise, "signed_products_are_exact", lambda pattern: False)
    np.testing.assert_allclose(CpuNetwork(model, "int8").predict(pixels), usual, atol=1e-5)


def quantised_product(x, weight, *, reduced_range):
    """`x @ weight.T + weight[0]` in int8, calibrated on `x`."""
    name = "blocks.0.qkv.weight"
    weights = {name: weight, "bias": weight[0]}
    graph = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 23]>
        linear (float[N, 64] tokens_1, float[64, 64] "blocks.0.qkv.weight", float[64] bias)
            => (float[N, 64] y) { y = Gemm<transB = 1>(tokens_1, "blocks.0.qkv.weight", bias) }
    """)
    calibration = quantise.channel_statistics([name], [[x]], reduced_range=reduced_range)
    tensors = quantise.quantise(graph, weights, calibration, reduced_range=reduced_range)
    session = open_session(bind(graph, weights | tensors).SerializeToString(), 1)
    return session.run(None, {"tokens_1": x})[0]


def test_a_huge_token_costs_the_others_no_precision():
    x, weight = np.random.default_rng(0).standard_normal((2, 64, 64), np.float32)
    x[0] *= 1000
    x[1] = 0
    y, exact = quantised_product(x, weight, reduced_range=False), x @ weight.T + weight[0]
    assert (np.linalg.norm(y - exact, axis=1) < 0.02 * np.linalg.norm(exact, axis=1)).all()


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.integers(1, 40), st.sampled_from([-3, 0, 3]))
def test_a_reduced_range_never_saturates(seed, rows, lean):
    """Large inputs and weights of one sign are the worst case for a CPU without VNNI."""
    random = np.random.default_rng(seed)
    x = random.uniform(0.98, 1, (rows, 64)).astype(np.float32)
    weight = random.normal(lean, 1, (64, 64)).astype(np.float32)
    with pytest.MonkeyPatch.context() as patch:
        usual = quantised_product(x, weight, reduced_range=True)
        patch.setattr(quantise, "signed_products_are_exact", lambda pattern: False)
        unsigned = quantised_product(x, weight, reduced_range=True)
    np.testing.assert_array_equal(usual, unsigned)
    np.testing.assert_allclose(usual, x @ weight.T + weight[0], atol=0.2, rtol=0.005)


def test_bias_correction_removes_the_mean_error_of_rounded_weights():
    x, weight = np.random.default_rng(0).standard_normal((2, 64, 64), np.float32)
    x += 4
    plain, corrected = (
        (quantised_product(x, weight, reduced_range=reduced) - x @ weight.T - weight[0]).mean(0)
        for reduced in (False, True)
    )
    assert np.abs(corrected).mean() < np.abs(plain).mean() / 4


def test_half_precision_is_closer_to_fp32_than_int8_is(model, pixels, reference):
    half, int8 = (
        np.abs(np.array(open_network(model, "cpu", precision, None).predict(pixels)) - reference)
        for precision in ("fp16", "int8")
    )
    assert 0 < half.mean() < int8.mean()


def test_running_out_of_memory_makes_the_batch_smaller(model, pixels, reference):
    network = TorchNetwork(model, "cpu", "fp32")
    room = 2

    def allocate(encoder, inputs):
        if len(inputs[0]) > room:
            raise torch.OutOfMemoryError("CUDA out of memory")

    network.encoder.register_forward_pre_hook(allocate)
    np.testing.assert_allclose(network.predict(pixels), reference, atol=1e-5)
    assert network.batch_size == 2
    room = 0
    with pytest.raises(SightlyError, match="too little free memory"):
        network.predict(pixels)


def test_attention_maps_are_the_networks_own_weights(model, pixels):
    network = TorchNetwork(model, "cpu", "fp32")
    with torch.no_grad():
        tokens, (places,) = network.encoder.trace(torch.from_numpy(pixels[:1]))
        early, late = (weights[0].mean(0).numpy() for weights in network.head.features(tokens)[1])
    _, maps = Scorer(model.folder, precision="fp32").attention(pixels[0])
    np.testing.assert_allclose(maps[0].reshape(2, 16), early, atol=1e-5)
    # The second reads merged tokens, whose patches together have the token's weight.
    gathered = [np.bincount(places[0], query.ravel()) for query in maps[1]]
    np.testing.assert_allclose(gathered, late, atol=1e-5)


def test_the_exported_file_scores_alike_on_its_own(tiny_model, pixels, tmp_path):
    target = tmp_path / "model.onnx"
    command = [sys.executable, "-m", "sightly", "export", "-o", target, "--model", tiny_model]
    subprocess.run(command, check=True)
    assert list(tmp_path.iterdir()) == [target]
    onnx.checker.check_model(target, full_check=True)
    assert {node.domain for node in onnx.load(target).graph.node} == {""}
    outputs = ["score", "quality", "score_distribution"]
    got = open_session(target.read_bytes(), 1).run(outputs, {"pixels": pixels})
    results = list(Scorer(tiny_model, precision="fp32").score_many(pixels))
    for values, name in zip(got, ("score", "quality", "distribution"), strict=True):
        np.testing.assert_allclose(values, [getattr(r, name) for r in results], atol=1e-4)
    again = subprocess.run(command, capture_output=True, text=True)
    assert again.returncode == 2 and "--overwrite" in again.stderr


@pytest.mark.parametrize("graph", [ENCODER_GRAPH, HEAD_GRAPH])
def test_graphs_hold_no_paths_of_the_machine(model, graph):
    assert b".py" not in model.read(graph)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"precision": "int4"}, "unknown precision"),
        ({"device": "tpu"}, "unknown device"),
        ({"device": "cuda:99"}, "no device cuda:99"),
        ({"threads": 0}, "1 or more"),
    ],
)
def test_impossible_options_are_named(tiny_model, options, cause):
    with pytest.raises(SightlyError, match=cause):
        Scorer(tiny_model, **options)
