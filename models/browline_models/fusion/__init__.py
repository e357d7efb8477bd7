"""The default architecture. Only its classifier is fitted, so adding a class leaves the encoders unchanged."""
