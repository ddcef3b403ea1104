"""The template tags of the grid."""
