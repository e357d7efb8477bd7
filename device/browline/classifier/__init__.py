"""Maps embeddings to class probabilities, in closed form and in NumPy, so that the board can refit the classifier."""
