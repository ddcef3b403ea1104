"""`scenebox doctor`, which checks each part of a server and says what to do about those that fail."""
