"""Wire codecs that the drivers and the log readers share."""
