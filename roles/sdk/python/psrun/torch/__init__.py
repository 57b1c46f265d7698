"""For PyTorch: embeddings on the job's parameter servers, and DDP that outlives its peers."""

from ._elastic import Elastic, Step
from ._fetch import fetch
from ._named import Embedding, EmbeddingBag
from ._offload import offload
from ._optimizers import watch_optimizers
from ._ranks import joinable
from ._weights import without_rows

__all__ = [
    "Elastic",
    "Step",
    "Embedding",
    "EmbeddingBag",
    "fetch",
    "joinable",
    "offload",
    "without_rows",
]

watch_optimizers()
