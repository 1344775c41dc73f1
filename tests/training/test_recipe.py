import pytest

from sightly.errors import SightlyError
from sightly.training.recipe import load_recipe, recipe_names, recipe_text
from sightly.training.solvers.gradient import learning_rate


def test_the_paper_recipe_is_the_papers():
    recipe = load_recipe("paper")
    head, training = recipe.head, recipe.training
    assert (head.reads, head.queries, head.blocks, head.width) == ((-2,), 2, 12, 768)
    assert head.bert == "google-bert/bert-base-uncased"
    assert (training.batch, training.epochs, training.flip) == (128, 10, True)
    assert (training.validation, training.keep, training.weight_decay) == (0, "last", 0)
    rates = [learning_rate(training, step, 100) for step in (0, 199, 200, 399, 400, 999)]
    assert rates == pytest.approx([3e-5, 3e-5, 3e-6, 3e-6, 3e-7, 3e-9])


def test_cosine_warms_up_and_decays():
    changes = ["training.epochs=10", "training.learning_rate=1", "training.warm_up=0.2"]
    training = load_recipe("small", changes).training
    rates = [learning_rate(training, step, 10) for step in range(100)]
    assert 0 < rates[0] < rates[19] < rates[20] == 1
    assert rates[60] == pytest.approx(0.5)
    assert rates[99] < 0.001


@pytest.mark.parametrize("name", recipe_names())
def test_a_saved_recipe_reads_back_the_same(name, tmp_path):
    (tmp_path / "saved.toml").write_bytes(recipe_text(load_recipe(name)))
    assert load_recipe(tmp_path / "saved.toml") == load_recipe(name)


def test_a_file_changes_its_base(tmp_path):
    text = '\ufeffbase = "paper"\r\n[head]\r\nqueries = 4\r\nbert = "other"\r\n'
    (tmp_path / "mine.toml").write_text(text, "utf-8")
    recipe = load_recipe(
        tmp_path / "mine.toml", ["encoder.source = a/b", "head.reads=[3, 'pooled']"]
    )
    assert (recipe.head.queries, recipe.head.blocks, recipe.encoder.source) == (4, 12, "a/b")
    assert recipe.head.reads == (3, "pooled")
    assert recipe.head.bert_revision is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[training]\nepoch = 3", "unknown key `epoch`.*`training`"),
        ("[trainer]\nepochs = 3", "unknown key `trainer`"),
        ("[training]\nepochs = 'many'", "training.epochs"),
        ("[training]\nlearning_rate = nan", "training.learning_rate"),
        ("[training]\nvalidation = 1.0", "training.validation"),
        ("[training]\nkeep = 'best'", "needs training.validation"),
        ("[training]\nepochs = 0", "needs training.ridge"),
        ("[head]\nwidth = 100", "multiple of head.heads"),
        ("[encoder]\nsize = 128", "need encoder.source"),
        ("version = 2", "version"),
        ("[head", "not valid TOML"),
        ("base = 'bad.toml'", "its own base"),
        ("base = 'papre'", "papre is no recipe"),
    ],
)
def test_a_bad_recipe_names_its_fault(tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(SightlyError, match=message):
        load_recipe(tmp_path / "bad.toml")


def test_a_change_needs_its_table():
    with pytest.raises(SightlyError, match=r"as in training\.epochs=20"):
        load_recipe("small", ["epochs=3"])
