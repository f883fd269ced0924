"""What a provider may tell skylet, in the file `on_node.py` of its own folder.

That file is sent to every node, whatever its provider. It runs on Python 3.9 and imports only the standard library;
it takes these types under TYPE_CHECKING. It sets `ON_NODE: OnNode`, and a provider that needs nothing has no such file.
"""

from collections.abc import Callable, Sequence
from typing import Optional, TypedDict

# Returns the machine's ID if it is about to be taken away. Raises OSError or ValueError if it cannot tell.
SpotCheck = Callable[[], Optional[str]]


class OnNode(TypedDict, total=False):
    # False where the machines are the user's own. A rented one exists for its cluster, and costs money while it is up.
    rented: bool
    # The beginnings of the names of the variables that hold the provider's credentials.
    credential_prefixes: Sequence[str]
    # Returns how this spot node learns of its interruption, or None if it cannot.
    spot_check: Callable[[], Optional[SpotCheck]]
