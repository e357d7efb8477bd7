"""The temporal binding network of the UESTC-MMEA-CL paper (Xu et al., 2023)."""
