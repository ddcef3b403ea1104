"""A team's package of enrichers. This file is its only module."""

import shutil

import numpy as np

ENTRY_POINTS = """[scenebox.enrichers]
colour = team_enrichers:colour
picky = team_enrichers:picky
broken = team_enrichers:not_there
"""


def colour(picture):
    return {"red": np.asarray(picture)[..., 0].mean(), "size": picture.size}


def picky(picture):
    if picture.width > 100:
        raise RuntimeError("too wide")


def install_enrichers(folder):
    (dist_info := folder / "team_enrichers-1.dist-info").mkdir(parents=True)
    (dist_info / "METADATA").write_text("Metadata-Version: 2.1\nName: team-enrichers\nVersion: 1\n")
    (dist_info / "entry_points.txt").write_text(ENTRY_POINTS)
    shutil.copy(__file__, folder / "team_enrichers.py")
    return folder
