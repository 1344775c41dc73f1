import io
import zipfile

import datasets
import pytest
from PIL import Image

from sightly.scoring.batches import ScoreBatches


@pytest.fixture(scope="module")
def score(tiny_model):
    return ScoreBatches(model=tiny_model, device="cpu", precision="fp32")


@pytest.fixture(scope="module")
def files(pictures):
    buffers = [io.BytesIO() for _ in pictures]
    for picture, buffer in zip(pictures, buffers, strict=True):
        Image.fromarray(picture).save(buffer, "PNG", compress_level=0)
    return [buffer.getvalue() for buffer in buffers]


def data_set(cells):
    features = datasets.Features({"image": datasets.Image(), "width": datasets.Value("int32")})
    return datasets.Dataset.from_dict({"image": cells, "width": range(len(cells))}, features)


@pytest.mark.parametrize("processes", [None, 2])
def test_a_damaged_file_gets_its_row_and_every_file_stays(score, files, expected, processes):
    original = data_set([b"junk", b"junk", *files, None])
    scored = original.map(score, batched=True, batch_size=2, num_proc=processes)
    assert scored["score"][:] == pytest.approx([None, None, *expected, None], abs=1e-4)
    assert [bool(error) for error in scored["error"]] == [True] * 2 + [False] * 8 + [True]
    assert scored.data["image"].equals(original.data["image"])
    assert scored.features["image"] == datasets.Image()


def test_an_error_may_first_come_in_a_later_batch(score, files):
    scored = data_set([*files, b"junk"]).map(
        score, batched=True, batch_size=2, remove_columns="image"
    )
    assert "not a picture" in scored[-1]["error"] and "image" not in scored.column_names


def test_every_form_of_a_data_set(score, files, expected, tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for number, file in enumerate(files):
            (tmp_path / f"{number}.png").write_bytes(file)
            archive.writestr(f"{number}.png", file)
    whole = data_set(files)
    for form in (
        data_set([str(tmp_path / f"{number}.png") for number in range(8)]),
        data_set([f"zip://{number}.png::{tmp_path}/all.zip" for number in range(8)]),
        whole.cast_column("image", datasets.Image(decode=False)),
        whole.to_iterable_dataset(),
        whole.with_format("arrow"),
        whole.with_format("torch"),
    ):
        scored = form.map(score, batched=True, batch_size=3).with_format(None)
        assert [row["score"] for row in scored.select_columns("score")] == pytest.approx(
            expected, abs=1e-4
        )


def test_lists_come_back_for_lists(score, pictures, expected):
    scored = score({"image": list(map(Image.fromarray, pictures))})
    assert all(isinstance(column, list) for column in scored.values())
    assert scored["score"] == pytest.approx(expected, abs=1e-4)
    assert scored["error"] == [None] * 8


def test_a_scorer_in_a_function_maps_in_processes_and_is_cached(
    reference, files, expected, tmp_path
):
    data_set(files).save_to_disk(tmp_path)
    stored = datasets.load_from_disk(tmp_path)
    first, second = (
        stored.map(lambda row: {"score": reference.score(row["image"]).score}, num_proc=2)
        for _ in range(2)
    )
    assert first["score"][:] == pytest.approx(expected, abs=1e-4)
    assert first.cache_files == second.cache_files != stored.cache_files
