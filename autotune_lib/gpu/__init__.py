"""Devices, foreign arrays, launches, timing, energy and the vendor's library."""
