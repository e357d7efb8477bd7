"""Installs models on a board and copies recordings from it, over ssh or on its mounted card. It needs no torch."""
