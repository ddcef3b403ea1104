"""Scale. A round is a project and a batch there, and an image is a task."""
