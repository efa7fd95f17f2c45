"""A small table to read."""

import html
from typing import Any


class Report(list[dict[str, Any]]):
    """A list of rows, each a dict, that prints as a table.

    `report["name"]` is a column. `pandas.DataFrame(report)` and `polars.DataFrame(report)` work.
    """

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return [row[key] for row in self]
        found = super().__getitem__(key)
        return Report(found) if isinstance(found, list) else found

    def __repr__(self) -> str:
        lines = self._lines()
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        padded = (map(str.rjust, line, widths) for line in lines)
        return "\n".join("  ".join(line).rstrip() for line in padded) or "(no rows)"

    def _repr_html_(self) -> str:
        rows = []
        for index, line in enumerate(self._lines()):
            tag = "td" if index else "th"
            rows.append("".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in line))
        return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"

    def _lines(self) -> list[list[str]]:
        if not self:
            return []
        return [
            list(map(str, self[0])),
            *([_text(value) for value in row.values()] for row in self),
        ]


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.2f}" if 100 <= abs(value) < 1e13 else f"{value:.4g}"
    return "" if value is None else str(value)
