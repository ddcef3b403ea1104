"""Label Studio, over plain HTTP. A round is a project there, and an image is a task."""
