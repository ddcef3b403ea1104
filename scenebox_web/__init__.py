"""The SceneBox server as a Django project, and the `scenebox` command. Importing this needs no Django."""
