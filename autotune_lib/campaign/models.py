"""Matches the name that a campaign gives a GPU model against the driver's."""

import itertools
import re

_WORD = re.compile(r"rtx|\d+(?=ti\b|d\b)|[^\W_]+")  # so that RTX3090Ti has the words of RTX 3090 Ti
_OTHER_CARDS = {"ti", "super", "d", "laptop"}  # after a model's name, these make it the name of another


def is_model(wanted: str, model: str) -> bool:
    """By whole words: `H100` is an NVIDIA H100 80GB HBM3, but `A10` is no A100, and `RTX 3090` no RTX 3090 Ti."""
    asked, words = set(_WORD.findall(wanted.lower())), _WORD.findall(model.lower())
    following = {after for word, after in itertools.pairwise(words) if word in asked}
    return asked <= set(words) and not (following & _OTHER_CARDS) - asked
