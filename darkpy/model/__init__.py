"""A trained model: its description, its weights and its run folder, and putting it to use."""
