"""How far apart two GPS positions are. Both engines follow these rules."""

import numpy as np

EARTH_RADIUS = 6_371_008.8
"""This is the mean radius in metres. Distances on such a sphere are within 0.6% of the true ones."""
LATITUDE_RANGE = (-90, 90)
LONGITUDE_RANGE = (-180, 360)
"""Some datasets count longitudes from 0 to 360."""
STEPS_PER_METRE = 1_000
"""A distance is rounded to this, so that the last bits of a sine decide nothing."""


def measure_distances(latitudes: np.ndarray, longitudes: np.ndarray, centre: tuple[float, float]) -> np.ndarray:
    """Return the metres from each position to the centre, by the haversine formula. All angles are in degrees."""
    north_south = np.sin(np.radians(latitudes - centre[0]) / 2) ** 2
    east_west = np.sin(np.radians(longitudes - centre[1]) / 2) ** 2
    haversine = north_south + np.cos(np.radians(latitudes)) * np.cos(np.radians(centre[0])) * east_west
    metres = 2 * EARTH_RADIUS * np.arcsin(np.sqrt(np.minimum(haversine, 1)))
    return np.rint(metres * STEPS_PER_METRE) / STEPS_PER_METRE
