# Publishing needs one setting: Settings > Pages > Build and deployment > Source: GitHub Actions.
name: leaderboard

on:
  pull_request:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

env:
  BENCH_DATA: ${{ github.workspace }}/.bench-data
  BENCH_MIRROR: ${{ vars.BENCH_MIRROR }}

defaults:
  run:
    shell: bash

jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 2 # a pull request is checked out merged, so its base is the first parent
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
          cache: pip
          cache-dependency-path: constraints.txt
      - uses: actions/cache@v6
        with:
          path: .bench-data
          key: data-${{ hashFiles('tasks/**/*.json', 'tasks/*/__init__.py', 'leaderboard/*.toml') }}
          restore-keys: data-
      - name: Install all but torch, which brings gigabytes of CUDA and builds no table
        run: |
          pip install --no-deps .
          python -c "from importlib.metadata import requires; print(*requires('matharness'), sep='\n')" |
            grep -Ev '^torch\b|extra ==' > "$RUNNER_TEMP/requirements.txt"
          pip install --only-binary :all: --no-warn-conflicts -c constraints.txt -r "$RUNNER_TEMP/requirements.txt"
      - name: Score every result again, and build the tables and the site
        run: bench leaderboard build --readme README.md --docs docs
      - name: Say what moved
        if: github.event_name == 'pull_request'
        run: |
          git show HEAD^:leaderboard/leaderboard.json > "$RUNNER_TEMP/base.json"
          bench leaderboard changes "$RUNNER_TEMP/base.json" >> "$GITHUB_STEP_SUMMARY"
      - name: Check that the committed tables and figures are the ones just built
        run: git diff --exit-code --stat
      - uses: actions/upload-pages-artifact@v5
        with:
          path: leaderboard/site

  publish:
    if: github.event_name != 'pull_request' && github.ref == 'refs/heads/main'
    needs: build
    runs-on: ubuntu-latest
    concurrency: pages
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v5
