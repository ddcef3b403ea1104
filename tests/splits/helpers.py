"""The helpers that the tests of splits, leaks and samples share."""

from tests.support.pages import from_menu, visit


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


def fill_dialog(page, sec, set_id, menu_item, texts_by_label):
    """Open a dialog from the menu on a set's page, and type into its fields."""
    visit(page, sec, f"sets/{set_id}/")
    from_menu(page, menu_item)
    for label, text in texts_by_label.items():
        page.get_by_label(label).fill(text)
