"""The stages from readings to decisions: align and filter, encode, fuse, classify, and detect events."""
