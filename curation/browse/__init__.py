"""The grid, its sidebar and the viewer, with the tiles and overlays that other apps' pages also show."""
