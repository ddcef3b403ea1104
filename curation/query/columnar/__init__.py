"""The column cache: a copy of what queries read, in mapped Arrow files. It is derived, and may be lost at any time."""
