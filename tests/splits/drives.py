"""The assets that the tests of splits and samples use."""


def add_drives(sec, folder, numbers, metadata=lambda n: {"drive": n // 5}):
    """Add assets in drives of five. One asset in ten has the rare label "bear"."""
    sec.add_source(folder)
    records = (
        {
            "uri": folder / f"{n}.jpg",
            "metadata": {"n": n, **metadata(n)},
            "annotations": [{"label": "car" if n % 50 > 4 else "bear"}],
        }
        for n in numbers
    )
    return sec.add_assets(records, probe=False)
