"""CVAT. A round is a project there, a batch is a task, and an image is a frame of one of its jobs."""
