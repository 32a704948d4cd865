"""What several algorithms' operations share."""
