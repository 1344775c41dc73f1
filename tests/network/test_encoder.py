import numpy as np
import pytest
import torch
import transformers as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sightly.backends.onnx_runtime import CpuEncoder
from sightly.errors import SightlyError
from sightly.export.graphs import encoder_graph
from sightly.images.decode import load_pixels
from sightly.models.encoder_weights import load_encoder_weights
from sightly.models.manifest import Merge
from sightly.models.stored_encoder import StoredEncoder
from sightly.network.encoder import Encoder
from sightly.network.merging import choose_merges
from sightly.network.published import describe_encoder

SMALL = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
TOWER = {**SMALL, "intermediate_size": 24, "image_size": 28, "patch_size": 7}
TEXT = {**SMALL, "intermediate_size": 24, "vocab_size": 8, "bos_token_id": 1, "eos_token_id": 2}
SQUARE = {"height": 28, "width": 28}
CROPPED = {"size": {"shortest_edge": 32}, "crop_size": SQUARE}


def siglip():
    model = tf.SiglipModel(tf.SiglipConfig(vision_config=TOWER, text_config=TEXT))
    return model, model.vision_model, tf.SiglipImageProcessorPil(size=SQUARE)


def clip():
    model = tf.CLIPModel(tf.CLIPConfig(vision_config=TOWER, text_config=TEXT))
    return model, model.vision_model, tf.CLIPImageProcessorPil(**CROPPED)


def blip2():
    language = {**TEXT, "model_type": "opt", "ffn_dim": 8, "word_embed_proj_dim": 16}
    config = tf.Blip2Config(vision_config=TOWER, qformer_config=TEXT, text_config=language)
    model = tf.Blip2ForConditionalGeneration(config)
    return model, model.vision_model, tf.BlipImageProcessorPil(size=SQUARE)


def dinov2():
    # As published, it is run at another size than its positions were learned at.
    model = tf.Dinov2Model(tf.Dinov2Config(**SMALL, image_size=49, patch_size=7))
    return model, model, tf.BitImageProcessorPil(**CROPPED)


def vit():
    model = tf.ViTForImageClassification(tf.ViTConfig(**TOWER))
    return model, model.vit, tf.ViTImageProcessorPil(size=SQUARE)


def picture(side=60):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (side, side + 9, 3), np.uint8))


def run_library(tower, processor, image, size):
    squashed = {"size": {"height": size, "width": size}, "do_center_crop": False}
    inputs = processor(image, return_tensors="pt", **squashed)
    with torch.no_grad():
        return tower.eval()(**inputs, output_hidden_states=True)


@pytest.mark.parametrize("make", [siglip, clip, blip2, dinov2, vit])
def test_each_family_gives_the_librarys_hidden_states(make, tmp_path):
    torch.manual_seed(0)
    model, tower, processor = make()
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    model.save_pretrained(tmp_path, max_shard_size="20KB")
    processor.save_pretrained(tmp_path)
    spec = describe_encoder(str(tmp_path), [1, -2, *(["pooled"] if make is siglip else [])])
    # BLIP-2's tower is already cut short by one block.
    assert spec.layers[1] == (3 if make is blip2 else 2)

    library = run_library(tower, processor, picture(40), 28)
    expected = [
        library.pooler_output if layer == "pooled" else library.hidden_states[layer][0]
        for layer in spec.layers
    ]
    pixels = load_pixels(picture(40), 28, spec.preprocessing.resample)
    in_torch = Encoder.frozen(spec, load_encoder_weights(spec))(torch.from_numpy(pixels)[None])
    in_onnx = [
        x[0] for x in CpuEncoder(StoredEncoder(spec, encoder_graph(spec))).tokens(pixels[None])
    ]
    torch.testing.assert_close([tokens[0] for tokens in in_torch], expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(list(map(torch.tensor, in_onnx)), expected, atol=1e-4, rtol=1e-4)


def test_a_published_checkpoint_gives_the_librarys_hidden_states():
    name = "facebook/dinov2-small"
    spec = describe_encoder(name, [-2])
    processor = tf.BitImageProcessorPil.from_pretrained(name)
    library = run_library(tf.AutoModel.from_pretrained(name), processor, picture(), 224)
    pixels = torch.from_numpy(load_pixels(picture(), 224, spec.preprocessing.resample))
    (tokens,) = Encoder.frozen(spec, load_encoder_weights(spec))(pixels[None])
    torch.testing.assert_close(tokens, library.hidden_states[-2], atol=2e-3, rtol=1e-3)


@given(st.integers(4, 30), st.integers(0, 1), st.data())
def test_every_token_goes_into_exactly_one_kept_token(count, class_tokens, data):
    keep = data.draw(st.integers(count // 2 + class_tokens, count - 1))
    torch.manual_seed(count)
    keys = torch.randint(0, 2, (2, 1, count, 3)).float()  # with many ties
    joins = choose_merges(keys, keep, class_tokens)
    assert joins.shape == (2, keep, count)
    assert (joins.sum(1) == 1).all()
    assert (joins.sum(2) >= 1).all()
    if class_tokens:
        assert (joins[:, 0, 0] == 1).all() and (joins[:, 0].sum(-1) == 1).all()


def test_merging_equal_tokens_changes_nothing(tiny_encoder):
    pixels = np.random.default_rng(0).integers(0, 256, (1, 32, 32, 3), np.uint8)
    pixels[:, :16, 8:16] = pixels[:, :16, :8]  # two pairs of equal patches
    pooled = []
    for merges in ([], [Merge(after=1, keep=14)]):
        spec = describe_encoder(str(tiny_encoder), ["pooled"], merges=merges)
        encoder = Encoder.frozen(spec, load_encoder_weights(spec))
        encoder.positions.zero_()
        pooled.append(encoder(torch.from_numpy(pixels)))
    torch.testing.assert_close(*pooled)


@pytest.mark.parametrize(
    ("layers", "merges", "cause"),
    [([4], [], "no layer 4"), ([-5], [], "no layer"), ([3], [Merge(after=1, keep=7)], "8 to 15")],
)
def test_impossible_settings_are_named(tiny_encoder, layers, merges, cause):
    with pytest.raises(SightlyError, match=cause):
        describe_encoder(str(tiny_encoder), layers, merges=merges)
