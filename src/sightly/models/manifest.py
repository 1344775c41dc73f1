"""What `model.json` holds: everything that a model folder says about itself."""

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct

FORMAT_VERSION = 1

# A number is the tokens after that many encoder blocks. "pooled" is SigLIP's own embedding of
# the whole picture, as one token.
Layer: TypeAlias = int | Literal["pooled"]
Family: TypeAlias = Literal["siglip", "clip", "blip2", "dinov2", "vit"]
Positive: TypeAlias = Annotated[int, Meta(gt=0)]


class Spec(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Preprocessing(Spec, frozen=True, kw_only=True, omit_defaults=True):
    """Pictures are squashed to `size` x `size`, never cropped."""

    size: Positive
    resample: Literal["bilinear", "bicubic"]
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    # A large picture is first halved, for as long as it stays this many times `size`.
    oversampling: Annotated[float, Meta(ge=1, le=64)] = 2.5


class Merge(Spec, frozen=True, kw_only=True):
    """After block `after`, the most alike tokens are averaged until `keep` are left."""

    after: Positive
    keep: Positive


class EncoderSpec(Spec, frozen=True, kw_only=True, omit_defaults=True):
    source: str  # a hub name or a folder
    revision: str | None  # the hub's commit
    digest: str  # of the weights that are run, so that no others pass for them
    family: Family
    width: Positive
    depth: Positive  # blocks in the checkpoint; those past the last layer read are never run
    heads: Positive
    feed_forward: Positive
    activation: Literal["gelu", "gelu_tanh", "quick_gelu"]
    eps: float
    patch: Positive
    trained_size: Positive  # the input size that the position embedding was learned at
    preprocessing: Preprocessing
    layers: tuple[Layer, ...]  # those whose tokens the encoder gives
    merges: tuple[Merge, ...] = ()
    adapter: str | None = None  # the digest of the model's own changes to the weights, if any
    # In int8, weights small enough that no CPU's signed products saturate: see export/quantise.py.
    reduced_range: bool = False

    @property
    def grid(self) -> int:
        """Patches along one side of the input."""
        return self.preprocessing.size // self.patch

    @property
    def class_tokens(self) -> int:
        return 0 if self.family == "siglip" else 1

    @property
    def blocks_run(self) -> int:
        return max(self.depth if layer == "pooled" else layer for layer in self.layers)

    @property
    def token_names(self) -> list[str]:
        """What the ONNX graphs call the tokens of each of `layers`."""
        return [f"tokens_{layer}" for layer in self.layers]

    def token_count(self, layer: Layer) -> int:
        if layer == "pooled":
            return 1
        kept = [merge.keep for merge in self.merges if merge.after < layer]
        return min([self.grid**2 + self.class_tokens, *kept])


class HeadSpec(Spec, frozen=True, kw_only=True):
    """The trained part. The defaults are the paper's."""

    # One encoder layer for each cross-attention, repeated in turn if there are fewer.
    reads: tuple[Layer, ...]
    # "class" and "mean" are the plain heads that the queries are compared with.
    pooling: Literal["queries", "class", "mean"] = "queries"
    queries: Positive = 2
    width: Positive = 768
    blocks: Positive = 12
    heads: Positive = 12
    feed_forward: Positive = 3072
    cross_every: Positive = 2
    dropout: float = 0.1
    # The last layer also reads each layer's mean token, which keeps what the queries discard.
    shortcut: bool = False

    @property
    def cross_attention_reads(self) -> tuple[Layer, ...]:
        count = len(range(0, self.blocks, self.cross_every)) if self.pooling == "queries" else 0
        return tuple(self.reads[index % len(self.reads)] for index in range(count))


class OutputSpec(Spec, frozen=True, kw_only=True):
    name: str
    bins: tuple[float, ...]  # the score that each bin stands for, ascending


class Reference(Spec, frozen=True, kw_only=True):
    """The pictures among which `percentile` places a score."""

    description: str
    quantiles: tuple[float, ...]  # their scores at evenly spaced ranks, lowest to highest


class Manifest(Spec, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    encoder: EncoderSpec
    head: HeadSpec
    outputs: tuple[OutputSpec, ...]  # the first is always named "score"
    reference: Reference
    # SRCC of int8 against fp32 scores. Unless it was measured and is high, "auto" means fp32.
    int8_agreement: float | None = None
    trained_on: dict[str, Any] = {}

    @property
    def attention_is_trained(self) -> bool:
        """Not if the closed form took the whole prediction in the model that it goes back to."""
        facts = self.trained_on
        while "started_from" in facts:
            facts = facts["started_from"]["trained_on"]
        return facts.get("epoch") != 0 and facts.get("ridge_share") != 1
