"""Measures what further versions, subsets and mixes cost, beside a release that stores each as a whole copy.

`versions` has the trials on real images, and `scale` commits and plans millions of generated assets.
"""
