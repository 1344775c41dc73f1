"""What a picture shows, by SigLIP 2's own match of pictures with words."""

import numpy as np
import torch
from scipy.special import softmax
from transformers import AutoTokenizer, SiglipTextModel

from sightly.models.hub import silence_hub_telemetry
from sightly.models.manifest import EncoderSpec

PEOPLE, LANDSCAPE = ("a woman", "a man", "people"), "a landscape"
SUBJECTS = (
    *PEOPLE,
    LANDSCAPE,
    *("an animal", "a plant", "a building", "a room", "a street", "a vehicle"),
    *("an object", "food", "a texture"),
)
LOGIT_SCALE = 112  # the model's own


@torch.no_grad()
def subjects_of(encoder: EncoderSpec, embeddings: np.ndarray) -> dict[str, np.ndarray]:
    """Each subject's probability in each picture, from their pooled embeddings."""
    silence_hub_telemetry()
    source = {"pretrained_model_name_or_path": encoder.source, "revision": encoder.revision}
    captions = [f"a photo of {subject}" for subject in SUBJECTS]
    words = AutoTokenizer.from_pretrained(**source)(
        captions, padding="max_length", max_length=64, return_tensors="pt"
    )
    texts = SiglipTextModel.from_pretrained(**source)(**words).pooler_output.numpy()
    embeddings, texts = (x / np.linalg.norm(x, axis=1)[:, None] for x in (embeddings, texts))
    return dict(zip(SUBJECTS, softmax(LOGIT_SCALE * texts @ embeddings.T, 0), strict=True))
