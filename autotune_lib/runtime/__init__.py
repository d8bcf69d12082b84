"""Plans, and the ladder that a matrix climbs as it is used."""
