"""Chooses a candidate for a problem: from records, stored decisions, the estimate, a probe or an online search."""
