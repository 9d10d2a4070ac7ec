import numpy as np
import pytest

from recbole_coupledcf.report.coupling_figures import draw_map, draw_pair, short_count
from recbole_coupledcf.report.couplings import (
    CouplingMap,
    PairExplanation,
    colour_scale,
    write_coupling_page,
    write_pair_page,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


def gender_by_genre(effect, supported, names=("gender", "genre")):
    counts = np.array([[12, 3400], [56789, 0]])
    return CouplingMap(*names, ["F", "M"], ["Romance", "War"], np.array(effect), counts, np.array(supported, bool))


PLANTED = gender_by_genre([[0.9, -0.6], [-5.0, np.nan]], [[1, 1], [0, 0]])
NOISE = gender_by_genre([[0.02, -0.02], [-0.02, 0.02]], [[0, 0], [0, 0]])


def test_only_supported_cells_set_the_scale():
    assert colour_scale([NOISE, PLANTED]) == 0.9
    assert colour_scale([NOISE]) == colour_scale([]) == 0.5


def test_cells_show_their_effect_count_and_support():
    axes = draw_map(PLANTED, 0.9).axes[0]
    cells = {}
    for text in axes.texts:
        column, row = np.round(text.get_position())
        cells.setdefault((row, column), []).append(text.get_text())
    assert cells == {(0, 0): ["+0.90", "12"], (0, 1): ["-0.60", "3.4k"], (1, 0): ["-5.00", "57k"], (1, 1): ["0"]}
    red, _, blue, opacity = axes.collections[0].get_facecolor().T
    assert red[0] > blue[0] and red[1] < blue[1]
    assert opacity.tolist() == [1, 1, 0.3, 0.3]


def test_noise_is_nearly_white():
    assert draw_map(NOISE, colour_scale([NOISE])).axes[0].collections[0].get_facecolor()[:, :3].min() > 0.9


def test_counts_are_short():
    counts = [999, 1000, 9949, 9950, 999_499, 999_500, 23_000_000]
    assert list(map(short_count, counts)) == ["999", "1.0k", "9.9k", "10k", "999k", "1.0M", "23M"]


def test_page_lists_supported_cells_only(tmp_path, parse_html):
    paths = write_coupling_page(tmp_path, [PLANTED, NOISE], title="Title", method="The method.")
    assert [path.name for path in paths] == ["explain.html", "coupling-gender-genre.png", "coupling-gender-genre-2.png"]
    page = parse_html(paths[0].read_text("utf-8"))
    assert page.rows[1:] == [["F", "Romance", "+0.900", "12"], ["F", "War", "-0.600", "3,400"]]
    assert len(page.images) == 2 and "confirm no coupling" in page.text and "The method." in page.text


def test_names_stay_text_and_files_stay_in_the_folder(tmp_path, hostile_names, parse_html):
    values = hostile_names + [str(n) for n in range(24)]
    effect, counts = np.linspace(3, 0.1, 30)[None], np.arange(30, 0, -1)[None]
    wide = CouplingMap("../../Up", hostile_names[0], ["$\\bad$"], values, effect, counts, effect > 0)
    paths = write_coupling_page(tmp_path / "out", [wide], title=hostile_names[0], method=hostile_names[0])
    assert sorted(paths) == sorted((tmp_path / "out").iterdir())
    assert paths[1].name == "coupling-up-script_alert_1_script.png"
    page = parse_html(paths[0].read_text("utf-8"))
    assert page.is_inert() and [row[1] for row in page.rows[1:7]] == hostile_names
    assert "Only the 25 values" in page.text


def test_no_maps(tmp_path):
    (page,) = write_coupling_page(tmp_path, [], title="Title", method="")
    assert "no pairs of attributes" in page.read_text("utf-8")


@pytest.mark.parametrize("coupling", [None, np.zeros((8, 8))])
def test_pair_page(tmp_path, hostile_names, parse_html, coupling):
    contributions = {hostile_names[0]: 1.25, hostile_names[2]: -0.5}
    pair = PairExplanation(hostile_names[0], hostile_names[2], 1.0, 0.25, "an average user", contributions, coupling)
    html, png = write_pair_page(tmp_path, pair)
    assert (html.name, png.name) == ("pair.html", "pair.png") and png.read_bytes().startswith(b"\x89PNG")
    page = parse_html(html.read_text("utf-8"))
    assert page.is_inert() and "an average user" in page.text
    assert dict(page.rows[1:]) == {
        "Baseline": "0.2500",
        hostile_names[0]: "+1.2500",
        hostile_names[2]: "-0.5000",
        "Score": "1.0000",
    }


def test_many_contributions_are_folded_and_still_add_up():
    pair = PairExplanation("u", "i", 780, 0, "", {f"a{n}": float(n) for n in range(40)}, np.eye(3))
    bars, matrix, _ = draw_pair(pair).axes
    widths = [bar.get_width() for bar in bars.patches]
    assert (len(widths), widths[0], sum(widths)) == (25, 39, 780)
    np.testing.assert_array_equal(matrix.images[0].get_array(), np.eye(3))
