"""The tags that templates get from `{% load evaluation %}`."""
