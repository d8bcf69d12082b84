"""The integrations that the public calls hand over to. `autotune_lib.integrations` registers them."""

from collections.abc import Callable
from typing import Any

# Each function returns a module, which it imports on first use.
load: dict[str, Callable[[], Any]] = {}
