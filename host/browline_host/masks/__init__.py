"""Colour-coded object masks: the colour table, teacher segmenters, mask store and student distillation."""
