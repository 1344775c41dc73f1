"""What the OpenAPI document says about requests and answers."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from sightly.server.uploads import MEGABYTE, Limits


class Row(BaseModel):
    """One upload's result. Further outputs of the model, such as `quality`, are fields too."""

    model_config = ConfigDict(extra="allow")

    path: str = Field(description="The upload's file name.")
    score: float | None = Field(description="The predicted mean rating; null on failure.")
    std: float | None = Field(description="How much raters would disagree.")
    percentile: float | None = Field(description="0 to 100, among the model's reference pictures.")
    error: str | None = Field(description="Why there is no score.")
    distribution: list[float] | None = Field(description="The share of votes in each bin.")
    digest: str | None = Field(description="The same for the same picture, whatever its metadata.")
    width: int | None = Field(description="In pixels, upright.")
    height: int | None


class Scores(BaseModel):
    results: list[Row] = Field(description="One row for each upload, in order.")


class Health(BaseModel):
    status: str
    fingerprint: str = Field(description="Changes whenever the model does.")
    precision: str
    bins: list[float] = Field(description="The score that each bin of a distribution stands for.")
    queued: int = Field(description="Requests being uploaded, waiting or scored.")


class Refusal(BaseModel):
    detail: str


def upload_body(limits: Limits) -> dict[str, Any]:
    """Written out, since FastAPI would read a declared body before the limits could be checked."""
    picture = {"type": "string", "format": "binary"}
    files = {"type": "array", "items": picture, "maxItems": limits.files}
    form = {"type": "object", "required": ["files"], "properties": {"files": files}}
    return {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": form}}}}


def refusals(limits: Limits) -> dict[int | str, dict[str, Any]]:
    reasons = {
        400: f"Broken multipart data, or more than {limits.files} files.",
        401: "The server has a token, and the request does not.",
        403: "The server has no token, and the request is for another host or from another site.",
        408: "The upload stalled.",
        413: f"The request is over {limits.request_bytes / MEGABYTE:g} MB.",
        422: "No file in the field `files`.",
        503: "The queue is full.",
    }
    return {code: {"description": reason, "model": Refusal} for code, reason in reasons.items()}
