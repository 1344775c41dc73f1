from pathlib import Path

import pytest

import sightly
from sightly.errors import SightlyError
from sightly.models.folder import load_model
from sightly.training.run_folder import MODEL_FILES, RunFolder


@pytest.fixture
def adapt(ratings, tiny_model, tmp_path):
    def run(*changes, **options):
        changes = ["training.epochs=0", "training.validation=0", "training.keep=last", *changes]
        return sightly.train(ratings, tmp_path, start=tiny_model, changes=changes, **options)

    return run


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_a_persons_files_outlast_any_number_of_models(adapt, tmp_path):
    for name in ("recipe.toml", "curves.csv", "left-out.csv", "README.md", "sightly-curves.csv"):
        (tmp_path / name).write_text(f"my {name}")
    mine = contents(tmp_path)
    adapt(overwrite=True)
    first = contents(tmp_path)
    adapt("training.seed=1", overwrite=True)
    second = contents(tmp_path)
    assert mine.items() <= second.items()
    assert first.keys() == second.keys()
    assert b"seed = 1" in second["sightly-recipe.toml"]


def test_a_file_that_was_edited_is_a_persons(adapt, tmp_path):
    adapt()
    edited = (tmp_path / "recipe.toml").read_text().replace("seed = 0", "seed = 7")
    (tmp_path / "recipe.toml").write_text(edited)
    adapt(overwrite=True)
    assert (tmp_path / "recipe.toml").read_text() == edited


@pytest.mark.parametrize("name", sorted(MODEL_FILES))
def test_another_programs_file_with_a_models_name_stops_the_run_at_once(tmp_path, name):
    (tmp_path / name).write_text('{"format_version": 1}')
    with pytest.raises(SightlyError, match="not part of a Sightly model"):
        RunFolder(tmp_path, overwrite=True).check()


@pytest.mark.parametrize("stop_at", ["head.onnx", "model.json"])
def test_a_run_that_stops_while_it_moves_its_files_in_resumes(adapt, tmp_path, stop_at):
    adapt()
    names, move = contents(tmp_path).keys(), Path.replace

    def stopping(file, target):
        if target == tmp_path / stop_at:
            raise KeyboardInterrupt
        return move(file, target)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", stopping)
        adapt("training.seed=1", overwrite=True)
    adapt("training.seed=1", resume=True)
    assert contents(tmp_path).keys() == names
    assert b"seed = 1" in load_model(tmp_path).read("recipe.toml")


def test_a_folder_with_other_files_is_refused(tmp_path):
    (tmp_path / "lake.jpg").touch()
    with pytest.raises(SightlyError, match="not empty"):
        RunFolder(tmp_path).check()
    with pytest.raises(SightlyError, match="is a file"):
        RunFolder(tmp_path / "lake.jpg", overwrite=True).check()


def test_two_runs_cannot_share_a_folder(tmp_path):
    first = RunFolder(tmp_path)
    first.begin("a")
    with pytest.raises(SightlyError, match="another run"):
        RunFolder(tmp_path, overwrite=True).begin("a")
    first.release()
