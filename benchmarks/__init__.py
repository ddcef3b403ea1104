"""The benchmarks behind every speed figure in the docs. docs/performance.md gives their methods and results.

Run one with `make benchmark-NAME`, which installs its peers first, or with `python -m benchmarks.NAME`.

- `streaming` compares the loader with other loaders.
- `queries` times pages and sidebars, beside the SQL engine and FiftyOne.
- `indexing` times `index` and `add_assets`.
- `browsing` times clicks in Chromium.
- `insight` times similarity search, duplicate grouping, splits and diffs.
- `evaluation` times `evaluate` and slices, beside FiftyOne.
- `retention` counts the database's rows after long use.
- `workers` shows what a second worker gains.
- `load` puts a team's worst day on one server, and counts the errors.

`common` has what they share. `browsing` and `insight` also use the assets of `queries`.
"""
