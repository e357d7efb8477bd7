"""The persistent history of the wearer's activities."""
