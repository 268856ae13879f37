"""The files that `bench report` writes."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import harness
from harness.rendering.latex import escape_latex, format_latex_grid
from harness.report.references import load_bibtex_entries
from helpers import BENCH_COMMAND, PROJECT_ROOT, write_plugin
from report_samples import PLUGINS, make_compound_table

SPECIAL_TEXT = "[σ_ion & 5% #1] {x} ~^\\ $y$ <b> Å µ ₂ é 中 @a"


def compile_latex(directory):
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    latex = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "report"]
    for command in (latex, ["bibtex", "report"], latex):
        process = subprocess.run(
            command, cwd=directory, capture_output=True, text=True, errors="replace"
        )
        assert process.returncode == 0, process.stdout[-2000:]
    assert "Missing character" not in Path(directory, "report.log").read_text(errors="replace")


def test_documented_workflow_writes_a_report_within_six_commands(heat_request, bench):
    page = (PROJECT_ROOT / "docs/reports.md").read_text()
    commands = re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1].splitlines()
    assert len(commands) <= 6
    for command in commands:
        reduced_command = command.replace("--folds 5", "--folds 2").replace(
            "--trials 20", "--trials 2 --jobs 1"
        )
        fast_options = ["--set", "rounds=8", "--set", "boosters=1"] * ("--data" in command)
        result = bench(*shlex.split(reduced_command)[1:], *fast_options).stdout
    header, *rows = result.splitlines()
    assert header == "id,T,prediction,lower,upper,flags,nearest,nearest_formula,distance"
    assert "unseen elements I Cs; T above the training range" in rows[-1]
    table = pd.read_csv("paper/table.csv").set_index("model")
    assert table.trials.to_dict() == {"composition-gbm (tuned)": 2, "composition-gbm": 0, "mean": 0}
    for name in re.findall(
        r"`([\w./]+\.\w+|\w+/)`", page.split("## The report")[1].split("| Flag")[0]
    ):
        assert Path("paper", name).exists()
    assert len(list(Path("paper/analyses").iterdir())) == 6
    figure_names = re.findall(r'src="(.*?)\.png"', Path("paper/report.md").read_text())
    assert all(
        Path(f"paper/{name}.{suffix}").exists()
        for name in figure_names
        for suffix in ("pdf", "png")
    )
    kinds = {"parity", "residuals", "learning-curve", "importance", "error-against-size", "cost"}
    assert kinds <= {Path(name).name.split("_")[-1] for name in figure_names}
    assert "bench tune" in Path("paper/repeat.sh").read_text()
    assert "@article{ward2017voronoi," in Path("paper/references.bib").read_text()


def test_table_shows_units_deviations_best_and_ties(heat_request, bench):
    write_plugin(("+ np.eye(119)", "+ (1 + 1e-6 * self.options.per_atom) * np.eye(119)"))
    request = heat_request | {"folds": 3, "unit": "J/K"}
    runs = harness.run("ridge", **request)
    harness.run("ridge", options={"per_atom": False}, **request)
    harness.run("mean", **request)
    harness.run("mean", "demo-cv", seeds=[0, 1])
    harness.run("mean", fit_all=True, **heat_request)
    result = bench("report", "runs", "--out", "paper", "--explain", "none")
    scores = [run.metrics["mae"] for run in runs]
    assert re.search("skipped.*: 1", result.stderr)
    assert "heat-cp: MAE \\[J/K\\] ↓" in result.stdout
    assert f"{np.mean(scores):.3f} ± {np.std(scores):.3f}" in result.stdout
    table = pd.read_csv("paper/table.csv")
    task_rows = table[table.task == "heat-cp"]
    assert list(task_rows.model.str[:5]) == ["ridge", "ridge", "mean"]
    assert (list(task_rows.best), task_rows.model.nunique()) == ([True, False, False], 3)
    assert not task_rows.tied_with_best.iloc[-1]
    assert list(table.model[table.task == "demo-cv"]) == ["mean"]
    latex = Path("paper/table.tex").read_text()
    assert (latex.count(r"\textbf"), latex.count(r"\toprule")) == (1, 1)
    assert not table[table.task == "demo-cv"].best.any()
    pd.testing.assert_series_equal(harness.results_table("runs").score, table.score)


def test_a_tie_is_marked_in_every_format(heat_request):
    harness.run("ridge", **heat_request, folds=3)
    write_plugin(('"ridge"', '"ridge2"'))
    harness.run("ridge2", **heat_request, folds=3)
    table = harness.write_report("runs", "paper", explain="none")
    assert list(table.tied_with_best) == [False, True]
    assert re.search(r"ridge2 .*\d\\\*", Path("paper/table.md").read_text())
    assert re.search(r"ridge2.*\\textsuperscript\{\*\}", Path("paper/table.tex").read_text())


def test_latex_compiles_with_special_characters():
    table = make_compound_table(60)
    table = table.assign(
        id=[f"{SPECIAL_TEXT}{n}" for n in range(60)],
        kind=np.where(table.Cp > 30, SPECIAL_TEXT, "*b"),
    )
    table.rename(columns={"Cp": SPECIAL_TEXT}).to_csv("a_b & 100%.csv", index=False)
    write_plugin(
        ('"ridge", Ridge', f'{SPECIAL_TEXT!r}, Ridge, citation="Müller & Co}}, 50% @ x_1"')
    )
    request = {"data": "a_b & 100%.csv", "folds": 2, "plugins": PLUGINS}
    harness.run(SPECIAL_TEXT, target=SPECIAL_TEXT, unit="µΩ·cm⁻¹ °C", transform="log10", **request)
    harness.run("mean", target="kind", kind="classification", **request)
    harness.write_report("runs", "paper", plugins=PLUGINS, explain="none")
    assert {"mean_roc.pdf", "mean_calibration.png"} <= {
        path.name for path in Path("paper").rglob("*")
    }
    assert "<b>" not in Path("paper/report.md").read_text()
    entries = {key: entry for _, entry, key in load_bibtex_entries(harness.Registry())}
    with Path("paper/references.bib").open("a") as references:
        references.write("\n".join(entries.values()))
    compile_latex("paper")
    assert Path("paper/report.bbl").read_text().count(r"\bibitem") == 1 + len(entries)


def test_every_built_in_citation_has_a_bibtex_entry():
    registry = harness.Registry()
    bibliography = load_bibtex_entries(registry)
    specs = [
        e.spec for kind in ("task", "model", "featurizer") for e in registry.list_entries(kind)
    ]
    citations = {citation for spec in specs for citation in spec.citation.split(";")}
    for citation in filter(re.compile(r"\b(19|20)\d\d\b").search, citations):
        entries = [entry for pattern, entry, _ in bibliography if pattern in citation]
        assert entries, citation
        assert all(number in "".join(entries) for number in re.findall(r"\d{3,}", citation)), (
            citation
        )


def test_user_files_are_never_overwritten_or_deleted(heat_request, bench):
    harness.run("mean", **heat_request)
    harness.run("ridge", **heat_request, out="others")
    arguments = ("--out", "paper", "--explain", "none")
    Path("paper").mkdir()
    Path("paper/table.tex").write_text("user text")
    assert "table.tex" in bench("report", "runs", *arguments, code=2).stderr
    assert [path.name for path in Path("paper").iterdir()] == ["table.tex"]
    Path("paper/table.tex").rename("paper/notes.tex")

    def read_files():
        return {path: path.read_bytes() for path in Path("paper").rglob("*") if path.is_file()}

    bench("report", "runs", *arguments)
    first = read_files()
    bench("report", "runs", *arguments)
    assert read_files() == first
    edited = Path("paper/figures/heat-cp/mean_parity.png")
    edited.write_text("edited")
    assert edited.name in bench("report", "runs", "others", *arguments, code=2).stderr
    assert read_files() == first | {edited: b"edited"}
    bench("report", "others", *arguments)
    assert [path.name for path in edited.parent.glob("mean*")] == [edited.name]
    assert Path("paper/notes.tex").read_text() == "user text"
    assert "notes.tex" in bench("report", "runs", "--out", "paper/notes.tex", code=2).stderr


def test_script_reproduces_the_table_from_another_directory(heat_request, bench, monkeypatch):
    harness.run("ridge", **heat_request, folds=3, fold=1, seeds=[0, 4], options={"per_atom": False})
    Path("else where").mkdir()
    monkeypatch.chdir("else where")
    bench("report", "../runs", "--out", "paper", "--explain", "none")
    shutil.rmtree("../runs")
    script = (
        f'bench() {{ {shlex.join(BENCH_COMMAND)} "$@"; }}\n{Path("paper/repeat.sh").read_text()}'
    )
    process = subprocess.run(["sh", "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert Path("repeated/report/table.md").read_text() == Path("paper/table.md").read_text()


def test_report_without_plugin_flag_skips_retraining_and_import(heat_request, bench):
    harness.run("ridge", **heat_request)
    Path("plugin.py").write_text("raise SystemExit('imported')")
    result = bench("report", "runs", "--out", "paper")
    assert "--plugin" in result.stderr
    assert Path("paper/analyses/worst-rows.csv").exists()
    assert not Path("paper/analyses/error-against-size.csv").exists()


def test_leaderboard_result_is_retrained_only_with_explain_all(bench):
    harness.add_results(harness.run("mean", "demo-cv"), board="board")
    result = bench("report", "board/results", "--out", "paper")
    assert "no saved model" in result.stderr and "Training" not in result.stderr
    bench("report", "board/results", "--out", "paper", "--explain", "all")
    assert len(pd.read_csv("paper/analyses/error-against-size.csv")) == 4


def test_help_imports_no_plotting_library():
    command = [sys.executable, "-X", "importtime", *BENCH_COMMAND[1:], "report", "--help"]
    imported = subprocess.run(command, capture_output=True, text=True, env=os.environ).stderr
    assert "click" in imported and not re.search("matplotlib|pandas|numpy", imported)


def test_every_escaped_character_compiles():
    characters = map(chr, [*range(0x3000), 0xFB01, 0x1D6FC])
    escaped = [text for c in characters if "U+" not in (text := escape_latex(c))]
    body = [["[a]", "b"], ["*c", "d"], ["(e)", "f"]]
    table = format_latex_grid([["g", "h"]], body, "ll")
    lines = [
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}",
        *escaped,
        table,
    ]
    lines.append(r"\nocite{*}\bibliographystyle{unsrt}\bibliography{references}\end{document}")
    Path("report.tex").write_text("\n\n".join(lines), encoding="ascii")
    Path("references.bib").write_text("@misc{a, note = {b}}")
    assert (
        escape_latex("σ é ǎ ₂ 中") == r"\ensuremath{\sigma} \'e \v{a} \textsubscript{2} {[}U+4E2D]"
    )
    compile_latex(".")
