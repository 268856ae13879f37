import io
import itertools
import re
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_auc_score, roc_curve

from harness.rendering import plots
from harness.rendering.axes import AxisSpec, configure_axes
from harness.rendering.figures import Chart, open_figure, render_chart
from harness.rendering.svg import render_svg
from harness.rendering.text_layout import FONT_SIZE, compute_label_positions, measure_text

SPECIAL_TEXT = r"_$\frac{a$ <b>&amp; 100% _x"
MODULUS = AxisSpec("K", "GPa")


def make_chart(draw, *args, **kwargs):
    return Chart("A caption", lambda ax: draw(ax, *args, **kwargs))


def make_charts(row_count=200, text=SPECIAL_TEXT):
    random = np.random.default_rng(0)
    y_true, y_prob = random.gamma(2, 30, row_count), random.random(row_count)
    y_pred = y_true * random.uniform(0.8, 1.2, row_count)
    axis, classes = AxisSpec(text, "GPa"), {text: (random.random(row_count) < y_prob, y_prob)}
    values, steps = y_true[:3], np.arange(row_count) % 20
    return [
        make_chart(plots.draw_parity, y_true, y_pred, axis),
        make_chart(plots.draw_residuals, y_true, y_pred, AxisSpec(text, "S/cm", log=True)),
        make_chart(plots.draw_learning_curve, steps, y_true, AxisSpec("Epoch"), axis),
        make_chart(
            plots.draw_score_against_size,
            {text: (values, values, values / 9)},
            AxisSpec("MAE", log=True),
        ),
        make_chart(plots.draw_roc, classes),
        make_chart(plots.draw_calibration, classes),
        make_chart(plots.draw_score_against_cost, [(v, v, "1", text) for v in values], axis, 1),
        make_chart(plots.draw_bars, [text, "b", "c"][:row_count], values, axis, AxisSpec("")),
    ]


def get_texts(svg, tag="text"):
    return [node.text for node in ElementTree.fromstring(svg).findall(f".//{{*}}{tag}")]


def is_blue_at(chart, x, y):
    image = Image.open(io.BytesIO(render_chart(chart, "png"))).convert("RGB")
    with open_figure(chart, 240) as figure:
        left, bottom = figure.axes[0].transData.transform((x, y)) * 300 / 72
    red, _, blue = image.getpixel((int(left), int(image.height - bottom)))
    return blue > red + 40


@pytest.fixture
def ax():
    return Figure().subplots()


def test_bytes_depend_only_on_the_chart_and_rcparams_are_restored():
    def render_all(chart):
        return render_chart(chart, "pdf"), render_chart(chart, "png"), render_svg(chart)

    for chart in make_charts()[::3]:
        expected = render_all(chart)
        settings = {"text.usetex": True, "font.weight": "bold", "savefig.bbox": "tight"}
        with matplotlib.rc_context(settings | {"figure.facecolor": "red"}):
            before = matplotlib.rcParams.copy()
            assert render_all(chart) == expected
            assert dict.__eq__(matplotlib.rcParams, before)
        assert b"/Type3" not in expected[0]
        assert Image.open(io.BytesIO(expected[1])).width == 1000  # 85 mm at 300 dpi


def test_user_text_is_rendered_literally():
    for chart in make_charts():
        svg = render_svg(chart, width=500)
        assert "<b>" not in svg
        assert any(SPECIAL_TEXT in text for text in get_texts(svg))


def test_long_labels_stay_inside_the_figure():
    for chart in make_charts(text="start " + "a long name " * 20 + "end"):
        with open_figure(chart, 240) as figure:
            figure.set_dpi(300)
            bounds = figure.get_tightbbox()
            assert min(bounds.min) >= 0 and (bounds.max <= figure.get_size_inches()).all()
        assert re.search("start.*….*end", " ".join(get_texts(render_svg(chart))))


@pytest.mark.parametrize("row_count", [0, 1])
def test_empty_and_single_row_charts_are_rendered(row_count):
    for chart in make_charts(row_count):
        assert "nan" not in render_svg(chart)
        assert render_chart(chart, "pdf").startswith(b"%PDF")


def test_parity_points_are_drawn_at_their_tick_coordinates():
    chart = make_chart(plots.draw_parity, [0, 100, 20, np.nan], [0, 100, 80, 5], MODULUS)
    assert is_blue_at(chart, 20, 80) and not is_blue_at(chart, 80, 20)
    svg = render_svg(chart)
    assert {"True K [GPa]", "Predicted K [GPa]", "20", "80"} <= set(get_texts(svg))
    texts = ElementTree.fromstring(svg).findall("{*}text")
    ticks = {(node.get("text-anchor"), node.text): node for node in texts}
    expected = float(ticks["middle", "20"].get("x")), float(ticks["end", "80"].get("y")) - 3
    points = np.array(re.findall(r"M(\d+) (\d+)h0", svg), float)
    assert len(points) == 3 and points[1] == pytest.approx(expected, abs=1.5)


def test_parity_axes_have_equal_limits(ax):
    plots.draw_parity(ax, [0, 100], [40, 60], MODULUS)
    assert ax.get_xlim() == ax.get_ylim() == pytest.approx((-5, 105))


@pytest.mark.parametrize(("log", "expected"), [(False, [9, -90]), (True, [1, -1])])
def test_residuals_are_drawn_against_predictions(ax, log, expected):
    plots.draw_residuals(ax, [1, 100], [10, 10], AxisSpec("K", log=log))
    np.testing.assert_allclose(ax.lines[0].get_data(), [[10, 10], expected])
    assert ax.get_xscale() == ("log" if log else "linear")


def test_bars_have_their_lengths_from_the_top_down(ax):
    chart = make_chart(
        plots.draw_bars,
        ["a", "b"],
        [3, 1],
        MODULUS,
        AxisSpec("Element"),
        errors=[0.5, 0.25],
        reference=1.5,
    )
    assert is_blue_at(chart, 2, 0) and not is_blue_at(chart, 2, 1)
    chart.draw(ax)
    assert [bar.get_width() for bar in ax.patches] == [3, 1] and ax.yaxis_inverted()
    assert [label.get_text() for label in ax.get_yticklabels()] == ["a", "b"]
    np.testing.assert_allclose(ax.collections[0].get_segments()[1], [[0.75, 1], [1.25, 1]])
    assert list(ax.lines[-1].get_xdata()) == [1.5, 1.5]


def test_a_learning_curve_restarts_at_each_fit_over_the_published_range(ax):
    plots.draw_learning_curve(
        ax, [1, 2, 1, 2], [4, 3, 5, 2], AxisSpec("Epoch"), MODULUS, {1: (6, 7), 2: (0, 1)}
    )
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), [4, 3, np.nan, 5, 2])
    assert set(ax.collections[0].get_paths()[0].vertices[:, 1]) == {0, 1, 6, 7}
    chart = make_chart(plots.draw_learning_curve, [], [], MODULUS, MODULUS, {1: (6, 7), 2: (0, 1)})
    assert "fill:var(--faint,#666666);opacity:0.25" in render_svg(chart)


def test_cost_points_have_ranks_and_tooltips():
    points = [(10.0**index, index, f"#{index}", f"${index}$") for index in range(22)]
    svg = render_svg(make_chart(plots.draw_score_against_cost, points, MODULUS, 3))
    assert svg.count("h0") == 22
    assert get_texts(svg, "title") == [point[3] for point in points[:20]]
    assert [text for text in get_texts(svg) if "#" in text] == [point[2] for point in points[:20]]


def test_an_svg_is_labeled_themed_and_has_no_ids():
    for chart in make_charts():
        root = ElementTree.fromstring(svg := render_svg(chart))
        assert (root.get("role"), root.get("aria-label")) == ("img", chart.caption)
        assert not any("id" in node.attrib or "style" in node.tag for node in root.iter())
        assert "var(--accent," in svg and not re.search(r":#\w{6}", svg)


def test_the_svg_of_many_rows_stays_small():
    assert len(render_svg(make_charts(100_000)[0])) < 120_000


def test_roc_and_calibration_agree_with_scikit_learn():
    random = np.random.default_rng(1)
    y_prob = random.random(500)
    y_true = random.random(500) < y_prob
    roc_ax, calibration_ax = Figure().subplots(2)
    plots.draw_roc(roc_ax, {"a": (y_true, y_prob.round(1)), "no positives": (0 * y_true, y_prob)})
    _, line = roc_ax.lines
    np.testing.assert_allclose(line.get_data(), roc_curve(y_true, y_prob.round(1))[:2])
    area = np.trapezoid(line.get_ydata(), line.get_xdata())
    assert area == pytest.approx(roc_auc_score(y_true, y_prob.round(1)))
    plots.draw_calibration(calibration_ax, {"a": (y_true, y_prob)})
    observed, mean = calibration_curve(y_true, y_prob, n_bins=10, strategy="quantile")
    np.testing.assert_allclose(calibration_ax.lines[1].get_data(), [mean, observed])


@pytest.mark.parametrize("seed", range(5))
def test_labels_of_clustered_points_never_overlap(seed):
    points = np.random.default_rng(seed).normal(12, 6, (25, 2)).clip(3)
    labels = [str(rank) for rank in range(1, 26)]
    centers = compute_label_positions(points, labels, np.array([200, 140]))
    assert (centers > 0).all()
    for a, b in itertools.combinations(range(25), 2):
        dx, dy = np.abs(centers[a] - centers[b])
        assert (
            dx >= (measure_text(labels[a]) + measure_text(labels[b])) / 2 or dy >= FONT_SIZE - 1e-9
        )


def test_tick_labels_are_exact_and_never_overlap():
    random = np.random.default_rng(0)
    ax = Figure((2.5, 2), dpi=72).add_axes((0, 0, 1, 1))
    for _ in range(300):
        low = 10 ** random.uniform(-20, 20) * random.choice([-1, 1])
        ax.set_xscale("linear")
        ax.relim()
        ax.update_datalim([(low, 0), (low + abs(low) * 10 ** random.uniform(-5, 6), 1)])
        configure_axes(ax, AxisSpec("x", log=random.random() < 0.5))
        values = ax.get_xticks()
        labels = ax.xaxis.get_major_formatter().format_ticks(values)
        parsed = [float(label.replace("−", "-")) for label in labels]
        assert parsed and parsed == pytest.approx(values, rel=1e-9, abs=0)
        spacing = np.diff(ax.transData.transform(np.column_stack([values, values]))[:, 0])
        widths = np.array(list(map(measure_text, labels)))
        assert (spacing >= (widths[1:] + widths[:-1]) / 2).all()
