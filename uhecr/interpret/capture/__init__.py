"""Finding the attention inside any model, without changing the model."""
