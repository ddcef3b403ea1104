"""Training runs and the data that they streamed, and the predictions of Hugging Face models."""
