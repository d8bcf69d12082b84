"""Compilers whose output is an ordinary spec with its source."""
