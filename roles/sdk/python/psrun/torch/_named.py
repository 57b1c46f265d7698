"""The modules that are made by name, for ids without a bound."""

from __future__ import annotations

import uuid
import zlib
from typing import Any

import torch
from torch.nn import functional

from .. import ps
from ._gradient import TableParameter, hidden
from ._graph import embed
from ._lookup import never_compiled_without_import, start
from ._rows import Rows
from ._weights import rows_left_out

_INIT_RANGE = 0.05

names_in_use: set[str] = set()


class _NamedRows(Rows):
    def __init__(self, table: ps.Table) -> None:
        super().__init__(table)
        self._origin, self._steps = uuid.uuid4().hex, 0
        self._loads = table.client._loads

    @property
    def steps_itself(self) -> bool:
        return not self.holders

    @property
    def moment(self) -> str:
        """It differs after each update, and between processes."""
        return f"{self._origin}.{self._steps}"

    def stepped(self) -> None:
        self._steps += 1
        self._loads = self.table.client._loads

    def loaded_since_step(self) -> bool:
        return self._loads != self.table.client._loads


class _Anchor(TableParameter):
    """It has no elements, so code that goes through all parameters finds nothing to change."""

    rows: _NamedRows

    @staticmethod
    def of(table: ps.Table, requires_grad: bool = True) -> _Anchor:
        anchor = _Anchor(torch.empty(0, dtype=torch.float32), requires_grad)
        anchor.rows = _NamedRows(table)
        return anchor

    def __deepcopy__(self, memo: dict[int, Any]) -> None:
        raise TypeError(
            f"a copy of this module would share the table {self.rows.table.name!r}. Keep its rows "
            "with client.save or table.export(), or use offload(), whose models can be copied"
        )

    def __reduce_ex__(self, protocol: object) -> Any:
        return _Anchor.of, (self.rows.table, self.requires_grad)


class _Module(torch.nn.Module):  # type: ignore[misc]
    def __init__(
        self, name: str, embedding_dim: int, padding_idx: int | None, **table: Any
    ) -> None:
        super().__init__()
        table = {"init_range": _INIT_RANGE, "seed": zlib.crc32(str(name).encode()), **table}
        self.table = ps.Client().table(name, embedding_dim, **table)
        names_in_use.add(name)
        self.embedding_dim, self.padding_idx = embedding_dim, padding_idx
        self.anchor = _Anchor.of(self.table)

    @never_compiled_without_import
    def prefetch(self, ids: torch.Tensor) -> None:
        """Starts on the rows of a later call with these ids."""
        lookup = self.anchor.rows.prefetched.add(ids)
        # In sync mode the rows must show this step's update, so they are fetched right after it.
        if self.table.client.mode == "async" or not self._learns():
            start({lookup: self._learns()})

    def extra_repr(self) -> str:
        return f"{self.table.name!r}, {self.embedding_dim}"

    def _learns(self) -> bool:
        # A reentrant checkpoint's first pass has no gradients, and unlike no_grad no forward ones.
        in_checkpoint = not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
        return bool(self.anchor.requires_grad and (torch.is_grad_enabled() or in_checkpoint))

    def _look_up(self, function: Any, ids: torch.Tensor, **options: Any) -> torch.Tensor:
        lookup = self.anchor.rows.prefetched.take(ids)
        values = lookup.rows(first_values=self._learns())
        place = lookup.place_of(self.padding_idx)
        if place is not None:
            values[place] = 0
        return embed(function, self.anchor, lookup, values, padding_idx=place, **options)

    def _save_to_state_dict(self, state: Any, prefix: str, keep_vars: bool) -> None:
        with hidden(self, "anchor"):
            super()._save_to_state_dict(state, prefix, keep_vars)
        if hasattr(state, "_metadata"):
            state._metadata[prefix[:-1]]["moment"] = self.anchor.rows.moment

    def _load_from_state_dict(
        self,
        state: dict[str, Any],
        prefix: str,
        metadata: dict[str, Any],
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        """A state has no rows, so it is whole only if the table is as it was, or was loaded."""
        with hidden(self, "anchor"):
            super()._load_from_state_dict(
                state, prefix, metadata, strict, missing, unexpected, errors
            )
        rows = self.anchor.rows
        unchanged = metadata.get("moment") == rows.moment
        if not (unchanged or rows.loaded_since_step() or rows_left_out.get()):
            missing.append(
                f"{prefix}rows (the table {self.table.name!r} is in no state_dict; call "
                "client.load first, or load the rest within `with psrun.torch.without_rows():`)"
            )


class Embedding(_Module):
    """Takes the keywords of ps.Client.table."""

    def __init__(
        self, name: str, embedding_dim: int, padding_idx: int | None = None, **table: Any
    ) -> None:
        super().__init__(name, embedding_dim, padding_idx, **table)

    @never_compiled_without_import
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return self._look_up(functional.embedding, input)


class EmbeddingBag(_Module):
    """Takes the keywords of ps.Client.table."""

    def __init__(
        self,
        name: str,
        embedding_dim: int,
        mode: str = "mean",
        *,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        **table: Any,
    ) -> None:
        if mode not in ("sum", "mean", "max"):
            raise ValueError(f"mode must be 'sum', 'mean' or 'max', not {mode!r}")
        super().__init__(name, embedding_dim, padding_idx, **table)
        self.mode, self.include_last_offset = mode, include_last_offset

    @never_compiled_without_import
    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        return self._look_up(
            functional.embedding_bag,
            input,
            offsets=offsets,
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
        )
