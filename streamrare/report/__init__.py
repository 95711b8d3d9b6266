"""HTML pages: a saved series, and a comparison."""
