"""`bench leaderboard build`: verifying and ranking results, and writing the tables and the site."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.evaluation.eligibility import load_eligible_runs
from harness.evaluation.ranking import build_rankings
from harness.evaluation.verification import RunVerifier
from harness.leaderboard import formats, markdown_includes
from harness.leaderboard.add_results import lock_leaderboard
from harness.leaderboard.overview import group_rankings_by_task
from harness.leaderboard.table_files import open_table_directory
from harness.registry.manager import Plugin
from harness.utils import storage
from harness.utils.errors import InputError, RunError, format_error_list
from harness.utils.managed_directory import ManagedDirectory
from harness.utils.paths import parse_path


def _iter_updated_pages(
    readme_path: str | Path | None,
    docs_directory: str | Path | None,
    tasks: markdown_includes.TaskRankingsList,
) -> Iterator[tuple[Path, bytes]]:
    if readme_path:
        if (content := markdown_includes.render_page_blocks(Path(readme_path), tasks)) is None:
            raise InputError(
                f"--readme {readme_path} must contain the lines <!-- leaderboard --> and <!-- /leaderboard -->"
            )
        yield Path(readme_path), content
    if docs_directory and not Path(docs_directory).is_dir():
        raise InputError(f"--docs {docs_directory} is not a directory")
    for page in sorted(Path(docs_directory).rglob("*.md")) if docs_directory else []:
        if (content := markdown_includes.render_page_blocks(page, tasks)) is not None:
            yield page, content


def _is_up_to_date(path: Path, content: bytes) -> bool:
    # git may have converted the line endings.
    return path.is_file() and path.read_bytes().splitlines() == content.splitlines()


def build_leaderboard(
    board: str | Path = "leaderboard",
    *,
    results: str | Path | None = None,
    readme: str | Path | None = None,
    docs: str | Path | None = None,
    project_url: str | None = None,
    check: bool = False,
    plugins: Sequence[Plugin] = (),
) -> list[Path]:
    """Verify a leaderboard's results, and write its tables and its site.

    Args:
        board: The leaderboard directory, which receives the tables and `site/`.
        results: A directory of runs. The default is `results` in `board`.
        readme: A Markdown file whose leaderboard blocks to update. It must contain one.
        docs: A directory of Markdown files whose leaderboard blocks to update, recursively.
        project_url: The HTTP(S) URL that the site links to, or "" for no link. The default is the
            `origin` remote of the git repository that contains `board`.
        check: Write nothing, and only check that the tables and Markdown files are up to date.
        plugins: Paths of plugin files, or specs, to register.

    Returns:
        The paths of the tables, the Markdown files and the site's `index.html`. Empty with `check`.

    Raises:
        InputError: An argument or a Markdown block is invalid, no run has a test score, or a file
            that the user created or modified in `board` would be overwritten.
        RunError: A run is rejected, published predictions cannot be downloaded, or `check` finds a
            stale file.
    """
    board = parse_path(board, "board")
    results, readme, docs = (
        None if value is None else parse_path(value, name)
        for name, value in {"results": results, "readme": readme, "docs": docs}.items()
    )
    verifier = RunVerifier(plugins)
    runs = load_eligible_runs([results or board / "results"], verifier)
    tasks = group_rankings_by_task(build_rankings(runs))
    formatted = [formats.FormattedRanking(ranking) for task in tasks for ranking in task.rankings]
    tables = {"leaderboard.md": formats.to_markdown(tasks, formatted)}
    tables |= formats.render_downloads("leaderboard", formatted)
    table_files = {name: text.encode() for name, text in tables.items()}
    files = {board / name: content for name, content in table_files.items()}
    files |= _iter_updated_pages(readme, docs, tasks)
    if check:
        stale = [str(path) for path, content in files.items() if not _is_up_to_date(path, content)]
        if stale:
            title = "These files are stale. Run the same command without --check"
            raise RunError(format_error_list(title, stale))
        return []
    from harness.leaderboard.site.pages import SiteRenderer
    from harness.leaderboard.site.project import resolve_project_url

    plugin_paths = [str(plugin) for plugin in plugins if isinstance(plugin, str | Path)]
    project_url = resolve_project_url(project_url, board)
    site = SiteRenderer(tasks, formatted, verifier.registry, plugin_paths, project_url)
    pages = {name: text.encode() for name, text in site.render_files(tables)}
    with lock_leaderboard(board):
        table_directory = open_table_directory(board)
        table_directory.check_replaceable(table_files)
        ManagedDirectory(board / "site", ".matharness-files.json", "--board").replace_files(pages)
        table_directory.replace_files(table_files)
        # Read the Markdown files again, since they may have been edited while the site was rendered.
        for path, content in _iter_updated_pages(readme, docs, tasks):
            with storage.write_atomically(path) as partial:
                partial.write_bytes(content)
    return [*files, board / "site" / "index.html"]
