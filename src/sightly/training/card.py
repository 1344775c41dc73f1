"""A trained model's card, in the form that the Hugging Face hub shows."""

import json
import re

from sightly.models.manifest import Manifest


def model_card(manifest: Manifest) -> str:
    encoder, facts = manifest.encoder, manifest.trained_on
    header = ["library_name: sightly", "pipeline_tag: image-classification"]
    header += ["tags: [image-aesthetics, iaa-lq]"]
    if encoder.revision:
        header += [f"base_model: {json.dumps(encoder.source)}"]
    outputs = (f"{_code(o.name)} from {o.bins[0]:g} to {o.bins[-1]:g}" for o in manifest.outputs)
    rows = {
        "Outputs": ", ".join(outputs),
        "Encoder": f"{_code(encoder.source) if encoder.revision else encoder.family}, frozen, at "
        f"{encoder.preprocessing.size} pixels",
        "Trained on": f"{facts['pictures']:,} pictures of {_code(facts['labels'])}",
    }
    if "started_from" in facts:
        rows["Adapted from"] = _code(facts["started_from"]["model"])
    if "validation" in facts:
        (unit, count), *figures = facts["validation"].items()
        measured = ", ".join(f"{name} {value}" for name, value in figures)
        rows["Validation"] = f"{measured}, on {count:,} held-out {unit} that also chose the epoch"
    return "\n".join(
        [
            *("---", *header, "---", "", "# A Sightly model", ""),
            "It predicts how the people behind its labels would rate a picture, and shares their",
            "taste and their biases. On other kinds of picture it is untested.",
            *(
                "",
                "```sh",
                "sightly score PHOTOS --model FOLDER    # or OWNER/NAME on the hub",
                "```",
            ),
            *("", "| | |", "|---|---|", *(f"| {name} | {text} |" for name, text in rows.items())),
            *("", "The encoder and the training pictures have terms of their own.", ""),
        ]
    )


def _code(text: str) -> str:
    return f"`{re.sub(r'[`|]', '_', text)}`"
