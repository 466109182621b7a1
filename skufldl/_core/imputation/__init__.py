"""Fill in missing entries: from similar rows, and from correlated columns."""
