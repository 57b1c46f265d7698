"""One round trip for the lookups of several tables."""

from __future__ import annotations

from typing import Iterable

import torch

from ._lookup import never_compiled_without_import, start
from ._named import Embedding, EmbeddingBag
from ._parameter import OffloadedWeight


@never_compiled_without_import
def fetch(modules: Iterable[torch.nn.Module], inputs: Iterable[torch.Tensor]) -> None:
    """Starts on the rows that each module will need when it is called with its input.

    A module whose rows are not on the servers is passed over.
    """
    modules, inputs = list(modules), list(inputs)
    if len(modules) != len(inputs):
        raise ValueError(f"there are {len(modules)} modules, but {len(inputs)} inputs")
    lookups = {}
    for module, ids in zip(modules, inputs):
        if isinstance(module, (Embedding, EmbeddingBag)):
            lookups[module.anchor.rows.prefetched.add(ids)] = module._learns()
        elif isinstance(weight := getattr(module, "weight", None), OffloadedWeight):
            lookups[weight.rows.prefetched.add(ids)] = True
    start(lookups)
