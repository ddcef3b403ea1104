"""Static and live sets, and the immutable versions committed from them."""
