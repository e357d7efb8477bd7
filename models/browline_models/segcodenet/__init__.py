"""SegCodeNet (Sushmit et al., 2020): an RGB stream and a stream of colour-coded object masks."""
