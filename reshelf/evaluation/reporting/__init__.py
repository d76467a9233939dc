"""HTML rendering, plots and text formatting that the reports share."""
