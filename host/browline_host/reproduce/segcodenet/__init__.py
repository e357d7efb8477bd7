"""The tables and charts of the SegCodeNet paper."""
