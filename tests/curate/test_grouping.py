import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ImageDraw

from sightly.curate.grouping import Grouping
from sightly.curate.sketch import sketch_of
from sightly.images.capture import Capture, read_capture


def groups_of(*files):
    grouping = Grouping()
    for file in files:
        grouping.add(sketch_of(file), read_capture(file))
    return sorted((tuple(group.frames), group.is_bracket) for group in grouping.groups())


def bursts_of(*files):
    return [frames for frames, _ in groups_of(*files)]


def with_person(backdrop, coat, left=300):
    picture = backdrop.copy()
    ImageDraw.Draw(picture).ellipse((left, 120, left + 110, 440), coat)
    return picture


def test_people_in_turn_before_one_backdrop_stay_apart(photo, jpeg):
    people = [with_person(photo(0), coat) for coat in ("black", "white", "red")]
    assert bursts_of(*map(jpeg, people)) == [(0, 1, 2)]  # by likeness alone they are one
    for pause in (6, 30, 3600):
        files = [jpeg(person, number * pause) for number, person in enumerate(people)]
        assert bursts_of(*files) == [(0,), (1,), (2,)]


def test_a_moving_subject_and_a_panning_camera_stay_one_burst(photo, jpeg):
    wide = photo(1, (1500, 480))
    views = [wide.crop((130 * step, 0, 130 * step + 720, 480)) for step in range(5)]
    frames = [with_person(view, "white", 100 * step) for step, view in enumerate(views)]
    assert len(bursts_of(*map(jpeg, frames))) > 1
    files = [jpeg(frame, 0.2 * step) for step, frame in enumerate(frames)]
    assert bursts_of(*files[::-1]) == [(4, 3, 2, 1, 0)]


def test_a_second_try_joins_but_not_a_later_visit_or_another_camera(photo, jpeg):
    scene, again = photo(2), photo(2).crop((12, 8, 720, 480))
    files = jpeg(scene, 0), jpeg(again, 20), jpeg(again, 900), jpeg(scene, 0.1, "Other")
    assert bursts_of(*files) == [(0, 1), (2,), (3,)]


def test_a_misfired_frame_neither_joins_a_burst_nor_cuts_it(photo, jpeg):
    files = jpeg(photo(3), 0), jpeg(photo(4), 0.3), jpeg(photo(3), 0.6)
    assert bursts_of(*files) == [(0, 2), (1,)]


def test_a_copy_without_a_time_joins_one_burst_and_bridges_none(photo, jpeg):
    people = [with_person(photo(0), coat) for coat in ("black", "white")]
    files = jpeg(people[0].resize((360, 240))), jpeg(people[0], 0), jpeg(people[1], 3600)
    assert bursts_of(*files) == [(0, 1), (2,)]


@pytest.mark.parametrize(
    "settings_for",
    [
        lambda stops: {"ExposureBiasValue": stops},
        lambda stops: {"ExposureBiasValue": 0, "ExposureTime": 2.0**stops / 64},
    ],
    ids=["compensated", "manual"],
)
def test_each_bracket_is_a_group_of_its_own(photo, jpeg, settings_for):
    def exposed(stops, second):
        picture = photo(5).point(lambda value: min(255, value * 2 ** (stops / 2.2)))
        return jpeg(picture, second, **settings_for(stops))

    files = [exposed(stops, step / 4) for step, stops in enumerate([0, -2, 2, 0, -2, 2, 0, 0])]
    assert groups_of(*files) == [((0, 1, 2), True), ((3, 4, 5), True), ((6, 7), False)]


def test_a_wandering_meter_makes_no_bracket(photo, jpeg):
    files = [jpeg(photo(5), n / 4, ExposureTime=1 / t) for n, t in enumerate([100, 125, 160])]
    assert groups_of(*files) == [((0, 1, 2), False)]


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.none() | st.floats(0, 9), st.integers(-2, 2)), max_size=9
    )
)
def test_every_frame_is_in_exactly_one_group(photo, frames):
    sketches = [sketch_of(photo(seed, (96, 64))) for seed in range(3)]
    grouping = Grouping()
    for scene, time, bias in frames:
        grouping.add(sketches[scene], Capture(time, bias=bias))
    grouped = [number for group in grouping.groups() for number in group.frames]
    assert sorted(grouped) == list(range(len(frames)))
