"""Different families on different columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pyromix.data import screening
from pyromix.data.columns import Name
from pyromix.data.outline import Outline
from pyromix.data.schema import listed
from pyromix.families.base import Component, Family
from pyromix.families.categorical import Categorical
from pyromix.families.gaussian import Gaussian


@dataclass(frozen=True, repr=False, init=False)
class Product(Family):
    """Groups of columns that are independent within a component. `params`: `"name/key"`.

    Each argument is `name=(family, columns)`, with the columns by name or position. Columns of a
    frame that no part names are left out.
    """

    parts: tuple[tuple[str, Component, tuple[Name, ...]], ...]

    def __init__(self, **parts: tuple[Component, Any]) -> None:
        if not parts:
            raise ValueError("Product needs at least one name=(family, columns).")
        for name, part in parts.items():
            if not (
                isinstance(part, Sequence) and len(part) == 2 and isinstance(part[0], Component)
            ):
                raise TypeError(
                    f"{name} must be (family, columns), such as (px.Gaussian(), [0, 1]). "
                    "The family cannot be a Mixture, Product or Table."
                )
            if not listed(part[1]) or "/" in name:
                raise ValueError(f"{name} needs at least one column, and a name without '/'.")
        frozen = tuple((name, part[0], tuple(listed(part[1]))) for name, part in parts.items())
        object.__setattr__(self, "parts", frozen)

    def __repr__(self) -> str:
        parts = (f"{name}=({family}, {list(columns)})" for name, family, columns in self.parts)
        return f"Product({', '.join(parts)})"


@dataclass(frozen=True, repr=False)
class Table(Family):
    """A `Product` chosen by dtype: `numbers` is a Gaussian on the floats and integers, with the
    given `covariance`, and `categories` is a Categorical on the booleans, text and categoricals."""

    covariance: str = "full"

    def __post_init__(self) -> None:
        Gaussian(self.covariance)

    def product_for(self, cells: Outline) -> Product:
        """The product that this table's dtypes call for."""
        numbers: list[Name] = []
        categories: list[Name] = []
        for column in map(cells.column, range(cells.d)):
            (categories if column.categorical else numbers).append(column.name)
            screening.refuse_misread_text(column)
            if column.numbers is None or cells.d > 1:
                screening.refuse_unnamed_identifier(column)
        parts = {
            "numbers": (Gaussian(self.covariance), numbers),
            "categories": (Categorical(), categories),
        }
        return Product(**{name: part for name, part in parts.items() if part[1]})
