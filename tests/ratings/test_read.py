import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from sightly.errors import SightlyError
from sightly.images.digest import picture_digest
from sightly.ratings.read import read_ratings

DATA = Path(__file__).parents[3] / "shared" / "data"
nan = np.nan


@pytest.fixture
def read(tmp_path):
    def read(text, name="labels.csv", **options):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        return read_ratings(tmp_path / name, **options)

    return read


def names(ratings):
    return [Path(image).name for image in ratings.images]


def test_votes(read, tmp_path):
    ratings = read("votes_3,image,votes_1,votes_2\n3,a.jpg,1,\n0,sub\\b.jpg ,2,2\n")
    assert list(ratings.images) == [str(tmp_path / "a.jpg"), str(tmp_path / "sub/b.jpg")]
    assert ratings.score.bins == (1, 2, 3)
    assert ratings.score.target.tolist() == [[0.25, 0, 0.75], [0.5, 0.5, 0]]
    assert ratings.score.mean.tolist() == [2.5, 1.5]
    np.testing.assert_allclose(ratings.score.std, [np.std([1, 3, 3, 3]), 0.5])
    assert ratings.score.counted
    assert ratings.notes == ()


def test_shares_and_a_stated_scale(read):
    ratings = read("image,votes_1,votes_2\na,0.25,0.75\nb,50.5,49.5\n", scale=(0, 10))
    assert ratings.score.mean.tolist() == [7.5, 4.95]


def test_means_with_and_without_a_deviation(read):
    ratings = read("image,score,std\na,32.5,19\nb,80,\nc,,\n")
    assert ratings.score.scale == (0, 100)
    np.testing.assert_allclose(ratings.score.target @ ratings.score.bins, [32.5, 80], rtol=1e-6)
    np.testing.assert_array_equal(ratings.score.std, [19, nan])
    assert not ratings.score.counted
    assert "no rating" in ratings.notes[0]
    assert "row 4" in ratings.notes[0]
    assert "0 to 100" in ratings.notes[1]


def test_a_row_without_votes_takes_its_score(read):
    ratings = read("image,votes_1,votes_2,score\na,1,3,9\nb,,,1.25\n")
    assert ratings.score.mean.tolist() == [1.75, 1.25]
    assert not ratings.score.counted


def test_further_outputs_groups_weights_and_subsets(read):
    ratings = read(
        "image,score,Light Votes 1,Light Votes 2,quality,quality_std,iso,Shoot,weight\n"
        "a,1,1,1,,,100,Rome,2\nb,,,,30,10,200,rome,\nc,5,0,4,70,12,400,,0.5\n",
        outputs=["Quality"],
        group="Shoot",
    )
    assert ratings.names == ("score", "light", "quality")
    assert np.isnan(ratings.score.target[1]).all()
    assert ratings.output("light").known.tolist() == [True, False, True]
    assert ratings.groups[0] == ratings.groups[1] != ratings.groups[2]
    part = ratings.subset([2, 1])
    assert names(part) == ["c", "b"]
    assert part.rows.tolist() == [4, 3]
    assert part.weights.tolist() == [0.5, 1]
    assert part.output("quality").std.tolist() == [12, 10]


RATERS = "image,rater,score\na,ann,1\nb,ann,4\na,bo,7\nb,bo,4\na,cy,7\nc,cy,2\nc,cy,2\n"


def test_raters_are_pooled_as_votes(read):
    ratings = read(RATERS)
    assert names(ratings) == ["a", "b", "c"]
    assert ratings.score.mean.tolist() == [5, 4, 2]
    np.testing.assert_allclose(ratings.score.target[0], [1 / 3, 0, 0, 0, 0, 0, 2 / 3])
    np.testing.assert_allclose(ratings.score.std, [np.std([1, 7, 7]), 0, nan])


def test_one_rater_keeps_the_scale_of_all(read):
    ratings = read(RATERS, rater="Ann")
    assert ratings.score.mean.tolist() == [1, 4]
    assert ratings.score.scale == (1, 7)


def test_a_repeated_row_counts_once(read):
    ratings = read("image,score\na,1\nb,2\n./a,1.0\n")
    assert names(ratings) == ["a", "b"]
    assert "row 4" in ratings.notes[-1]


def test_odd_names_that_exist_are_kept(read, tmp_path):
    odd = [" a\\b.jpg ", os.fsdecode(b"caf\xe9.jpg")]
    for name in odd:
        (tmp_path / name).touch()
    ratings = read(f"image,score\n{odd[0]},1\n{(tmp_path / odd[1]).as_uri()},2\n")
    assert names(ratings) == odd


STARS = "".join(f"{n},{n % 5 + 1}\n" for n in range(20))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("image,votes_1,votes_2\na,1,2\nb,3,-1\n", {}, "row 3: votes_2 is -1; votes cannot be neg"),
        ("image;votes_1;votes_2\na;1.234;2\nb;3;1\n", {}, "row 2: votes_1 is 1.234; votes are wh"),
        ("image,votes_1,votes_2\na,n/a,n/a\nb,n/a,1\n", {}, "row 3: votes_1 is n/a; a row needs"),
        ("image,votes_1,votes_2,votes_4\na,1,2,3\n", {}, "with none left out"),
        ("image,score\na,1\nb,2\na,3\n", {}, "a is also in row 2, with other ratings"),
        ("image,votes_1,votes_2,votes_3\na,1,0,1\na,0,2,0\n", {}, "row 3"),
        ("image,rater,score\na,x,1\na,x,2\n", {}, "also in row 2"),
        ("image,score\na,3\nb,3\nc,3\n", {}, "rows 2 to 4: 'score' is 3 for every image"),
        ("image,score\na,\n", {}, "no image has a value"),
        ("image,score\na,3\n,4\n", {}, "row 3 has a rating but names no image"),
        ("image,score\na,3\nb,6\n", {"scale": (1, 5)}, "row 3: score is 6; the scale is 1 to 5"),
        (f"image,score\nx,55\n{STARS}", {}, "row 2: score is 55; the others lie within 1 to 5"),
        ("image,score,std\na,3,-1\nb,4,1\n", {}, "row 2: std is -1"),
        ("image,score,weight\na,3,1\nb,4,-2\n", {}, "row 3: weight is -2"),
        ("image,score\n", {}, "no rows"),
        ("image,value\na,3\n", {}, "neither a column 'score' nor 'votes_1'"),
        ("image,score\na,3\nb,4\n", {"group": "theme"}, "no column 'theme'"),
        ("image,score\na,3\nb,4\n", {"outputs": ["light"]}, "neither a column 'light'"),
        ("image,score\na,3\nb,4\n", {"split": "test"}, "give --test-list"),
        (RATERS, {"rater": "di"}, "no rater 'di'; among its raters are ann, bo, cy"),
        ('[{"image": "a", "score": 1}', {}, "neither a JSON list"),
        ("[[1, 2]]", {}, "one JSON object for each image"),
        ("1 7" + " 1" * 13 + "\n2 8 1 1\n", {}, "row 2: a row of AVA.txt has 15 numbers"),
    ],
)
def test_refusals_name_file_and_row(read, text, options, message):
    with pytest.raises(SightlyError, match=r"labels\.csv") as refusal:
        read(text, **options)
    assert message in str(refusal.value)


VOTES = {"70": [1, 0, 0, 0, 0, 0, 0, 0, 0, 3], "81": [0, 2, 2] + [0] * 7, "92": [1] * 10}
VOTES["13"] = [0] * 9 + [5]
MEANS = [7.75, 2.5, 5.5, 10]


def ava_lines(pattern, separator):
    return "".join(
        pattern.format(id=id, votes=separator.join(map(str, votes))) for id, votes in VOTES.items()
    )


AVA = ava_lines("5 {id} {votes} 22 0 1396 \n", " ")


@pytest.mark.parametrize(
    "text",
    [
        AVA,
        f"image_id,{','.join(f'score{k}' for k in range(2, 12))},tag1\n"
        + ava_lines("{id},{votes},22\n", ","),
        f"id,image_id,{','.join(f'rating_{k}' for k in range(1, 11))}\n"
        + ava_lines("0,{id},{votes}\n", ","),
        json.dumps([{"image_id": id, "label": votes} for id, votes in VOTES.items()], indent=1),
        json.dumps(
            [{"image": f"{id}.jpg", "gt_score": m} for id, m in zip(VOTES, MEANS, strict=True)]
        ),
    ],
    ids=["as distributed", "TANet", "rating columns", "idealo", "Q-Align"],
)
def test_every_form_of_ava(read, text):
    ratings = read(text)
    assert names(ratings) == [f"{id}.jpg" for id in VOTES]
    assert ratings.score.mean.tolist() == MEANS
    assert ratings.score.bins == tuple(range(1, 11))


def test_ava_is_split_by_the_list_that_comes_with_it(read, tmp_path):
    assert "all of its 4 images are used" in read(AVA, "AVA.txt", usual_split="train").notes[0]
    for folder in ("images", "aesthetics_image_lists"):
        (tmp_path / folder).mkdir()
    test_list = tmp_path / "aesthetics_image_lists" / "generic_test.jpgl"
    test_list.write_text("92\r\n70\r\n555\r\n")
    train = read(AVA, "AVA.txt", usual_split="train")
    assert list(train.images) == [str(tmp_path / "images" / name) for name in ("81.jpg", "13.jpg")]
    assert "2 training and 2 test rows (the paper has 235,574 and 19,928" in train.notes[0]
    assert names(read(AVA, "AVA.txt", usual_split="test")) == ["70.jpg", "92.jpg"]
    assert names(read_ratings(test_list)) == ["70.jpg", "92.jpg"]
    assert len(read(AVA, "AVA.txt", split="all", usual_split="train")) == 4


def test_any_file_is_split_by_a_list_or_a_column(read, tmp_path):
    text = "image,score,split\nx/a.jpg,1,train\nx/e.jpg,5,\nx/b.jpg,2,Test\nx/c.jpg,3,val\n"
    assert names(read(text, usual_split="train")) == ["a.jpg", "e.jpg"]
    (tmp_path / "ids").write_text("a\nb.jpg\nx/c.jpg\n")
    listed = read(text, usual_split="test", test_list=tmp_path / "ids")
    assert names(listed) == ["a.jpg", "b.jpg", "c.jpg"]


def test_para(read, tmp_path):
    halves = ",".join(f"aestheticScore_{half / 2}" for half in range(2, 11))
    colours = ",".join(f"colorScore_{k}" for k in range(1, 6))
    text = (
        f"imageName,sessionId,{halves},aestheticScore_mean,aestheticScore_std,"
        f"qualityScore_mean,qualityScore_std,{colours},colorScore_mean,imgEmotion_awe\n"
        "p.jpg,session1,0,1,1,0,0,0,0,0,0,1.75,0.25,2.2,0.5,0,2,0,0,0,2,1\n"
        "p.jpg,session2,0,0,0,0,0,0,0,2,0,4.5,0,3.9,0.6,0,0,0,1,1,4.5,0\n"
    )
    (tmp_path / "imgs").mkdir()
    assert read(text, "annotation/PARA.csv").names == ("score",)
    for images in (None, tmp_path, tmp_path / "imgs"):
        ratings = read(text, "annotation/PARA.csv", images=images, outputs=["all"])
        assert ratings.images[1] == str(tmp_path / "imgs/session2/p.jpg")
    assert ratings.score.bins == (1, 1.5, 2, 2.5, 3, 3.5, 4, 4.5, 5)
    means = {output.name: output.mean.tolist() for output in ratings.outputs}
    assert means == {"score": [1.75, 4.5], "quality": [2.2, 3.9], "color": [2, 4.5]}
    assert ratings.output("quality").std.tolist() == [0.5, 0.6]


def test_aadb(read):
    text = "ImageFile,ColorHarmony,Symmetry,VividColor,score\na,0.2,0,-0.4,0.65\nb,0.8,0,1,0.3\n"
    ratings = read(text, outputs=["all"])
    scales = {output.name: output.scale for output in ratings.outputs}
    assert scales == {"score": (0, 1), "color_harmony": (-1, 1), "vivid_color": (-1, 1)}
    assert "'symmetry' is 0 for every image" in ratings.notes[0]


def test_a_folder_of_starred_photos(tmp_path):
    def xmp(stars):
        return (
            '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
            '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
            f'<rdf:Description xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Rating="{stars}"/>'
            "</rdf:RDF></x:xmpmeta>"
        ).encode()

    picture = Image.new("RGB", (8, 8))
    for name in ("b.jpg", "b.png", "rejected.jpg", "unrated.jpg"):
        picture.save(tmp_path / name)
    with pytest.raises(SightlyError, match="none of the 4 pictures"):
        read_ratings(tmp_path)
    picture.save(tmp_path / "a.jpg", xmp=xmp(4))
    for name, stars in {"b.jpg": 2, "b.png": 2, "rejected.jpg": -1, "unrated.jpg": 0}.items():
        (tmp_path / f"{name}.xmp").write_bytes(xmp(stars))
    ratings = read_ratings(tmp_path)
    stars = dict(zip(names(ratings), ratings.score.mean, strict=True))
    assert stars == {"a.jpg": 4, "b.jpg": 2, "b.png": 2, "rejected.jpg": 1}
    assert ratings.score.bins == (1, 2, 3, 4, 5)
    assert len(set(ratings.groups)) == 3


@pytest.mark.skipif(not DATA.is_dir(), reason="needs the public data sets")
def test_the_published_files(read):
    folder = DATA / "label-formats"
    counts = {
        **dict.fromkeys(["AVA.txt", "AVA-trailing-space.txt", "aadb.csv", "tad66k.csv"], 200),
        **dict.fromkeys(["ava-tanet.csv", "ava-rating-columns.csv"], 200),
        **dict.fromkeys(["ava-idealo.json", "ava-qalign.json"], 100),
    }
    assert {name: len(read_ratings(folder / name)) for name in counts} == counts

    # Q-Align worked out its own means from the same votes.
    ava, qalign = (read_ratings(folder / name) for name in ("AVA.txt", "ava-qalign.json"))
    _, here, there = np.intersect1d(names(ava), names(qalign), return_indices=True)
    assert len(here) > 5
    np.testing.assert_allclose(ava.score.mean[here], qalign.score.mean[there], atol=0.0051)

    header = (folder / "PARA-GiaaTest.header.csv").read_text().strip()
    rows = np.random.default_rng(0).integers(1, 5, (9, header.count(",")))
    text = "\n".join([header, *(f"{n}.jpg,{','.join(map(str, r))}" for n, r in enumerate(rows))])
    assert len(read(text, outputs=["all"]).outputs) == 9


def test_a_raw_and_its_jpeg_in_a_table_are_one_group(tmp_path):
    (tmp_path / "ratings.csv").write_text("image,score\na.CR3,5\na.JPG,4\nb.JPG,1\nc/a.JPG,2\n")
    assert list(read_ratings(tmp_path / "ratings.csv").groups) == ["a", "a", "b", "c/a"]


@pytest.mark.parametrize(("column", "word"), [("split", "val"), ("Set", "Validation")])
def test_validation_rows_are_not_trained_on(read, column, word):
    text = f"image,score,{column}\na,1,training\nb,2,train\nc,3,{word}\nd,4,{word}\n"
    assert names(read(text, usual_split="train")) == ["a", "b"]
    assert names(read(text, usual_split="test")) == ["c", "d"]
    text += "e,1,test\nf,5,test\n"
    assert names(read(text, usual_split="train")) == ["a", "b"]
    assert names(read(text, usual_split="test")) == ["e", "f"]
    assert names(read(text, split="validation")) == ["c", "d"]


def test_both_of_koniqs_files(read):
    header = "image_name,c1,c2,c3,c4,c5,c_total,MOS,SD\n"
    stretched = read(header + "a,0,0,.5,.5,0,100,62.5,0.5\nb,.5,.5,0,0,0,100,12.5,0.5\n").score
    assert (stretched.scale, stretched.std.tolist()) == ((0, 100), [12.5, 12.5])
    counted = read(header + "a,0,0,50,50,0,100,3.5,0.5\nb,50,50,0,0,0,100,1.5,0.5\n").score
    assert counted.target.tolist() == [[0, 0, 0.5, 0.5, 0], [0.5, 0.5, 0, 0, 0]]


def test_aadbs_own_lists(read, tmp_path):
    (tmp_path / "datasetImages").mkdir()
    stem = "imgListFiles_label/imgListTrainRegression"
    read("b.jpg -0.4\r\nmy a.jpg 0.2\r\n", f"{stem}_DoF.txt")
    ratings = read("my a.jpg 0.650\r\nb.jpg 0.3\r\n", f"{stem}_score.txt", outputs=["all"])
    assert ratings.images[0] == str(tmp_path / "datasetImages" / "my a.jpg")
    assert (ratings.score.scale, ratings.score.mean.tolist()) == ((0, 1), [0.65, 0.3])
    assert ratings.output("dof").mean.tolist() == [0.2, -0.4]


def test_label_studios_exports(read):
    rows = [(1, "a.jpg", 5), (2, "a.jpg", 4), (1, "b.jpg", 1)]
    table = "".join(f'9,{who},{name},"[{{""rating"":{stars}}}]"\n' for who, name, stars in rows)
    entries = [
        {"annotation_id": 9, "annotator": who, "image": name, "rating": [{"rating": stars}]}
        for who, name, stars in rows
    ]
    for text in ("annotation_id,annotator,image,rating\n" + table, json.dumps(entries)):
        assert read(text).score.mean.tolist() == [4.5, 1]


def test_pairs(read):
    text = "Loser,Winner,weight,split\nb,a,2,\nc,b,,\nb,a,1,\nd,e,1,test\n"
    ratings = read(text, usual_split="train")
    assert names(ratings) == ["a", "b", "c"]
    assert ratings.pairs.pictures.tolist() == [[0, 1], [1, 2], [0, 1]]
    assert ratings.pairs.weights.tolist() == [2, 1, 1]
    assert ratings.subset([2, 1]).pairs.pictures.tolist() == [[1, 0]]
    for row, message in {"a,": "needs both", "a,./a": "with itself"}.items():
        with pytest.raises(SightlyError, match=f"row 3 .*{message}"):
            read(f"winner,loser\na,b\n{row}\n")


def test_a_rating_is_not_put_on_another_picture_of_the_same_name(tmp_path):
    rows = ["image,score,digest"]
    for name, stars in ("a", 1), ("b", 3), ("c", 5):
        (tmp_path / f"{name}.jpg").write_text(name)
        rows.append(f"{name}.jpg,{stars},{picture_digest(name.encode())}")
    (tmp_path / "ratings.csv").write_text("\n".join(rows))
    (tmp_path / "b.jpg").write_text("a new photo")
    ratings = read_ratings(tmp_path / "ratings.csv")
    assert (ratings.score.mean.tolist(), ratings.changed) == ([1, 5], (str(tmp_path / "b.jpg"),))
