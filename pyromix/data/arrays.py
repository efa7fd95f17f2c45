"""Converting a user's tensor, array or nested list to a tensor of real numbers."""

import numbers
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

NARROW_FLOATS = torch.float32, torch.float16
MAX_EXACT_INTEGER = 2**53  # float64 holds every integer up to this
# Known by name, since pandas may not be installed and pandas.NA cannot be compared.
MISSING_TYPE_NAMES = "NoneType", "NAType", "NaTType", "MaskedConstant"


def as_tensor(value: Any, argument: str) -> Tensor:
    """Real numbers as a tensor that shares their memory where it can. Masked entries are NaN."""
    if isinstance(value, Tensor):
        tensor = value.detach()
        if tensor.layout != torch.strided:
            raise TypeError(f"{argument} is sparse. Pass {argument}.to_dense().")
        if isinstance(tensor, torch.masked.MaskedTensor):
            tensor = tensor.get_data().where(tensor.get_mask(), torch.nan)
    else:
        array = read_array(value, argument)
        if array.dtype.kind not in "biufc":
            array = _convert_objects(array, argument)
        tensor = share_memory(array)
    if tensor.is_complex():
        raise TypeError(f"{argument} is complex. Pass its real and imaginary parts as columns.")
    if tensor.dtype in (torch.uint16, torch.uint32, torch.uint64):
        return tensor.double()  # torch has almost no operations for these
    if tensor.dtype == torch.bfloat16:
        return tensor.float()  # NumPy, and so Numba, has no such type
    return tensor.view(torch.uint8) if tensor.dtype == torch.bool else tensor


def read_array(value: Any, argument: str) -> np.ndarray:
    """Return `value` as an array, with NaN or None for each masked entry."""
    if isinstance(value, Iterator):
        raise TypeError(
            f"{argument} is an iterator, which can be read only once. "
            "Pass a table, or batches in a list or a DataLoader."
        )
    if hasattr(value, "toarray"):
        raise TypeError(f"{argument} is sparse. Pass {argument}.toarray().")
    has_masks = isinstance(value, np.ma.MaskedArray) or (
        isinstance(value, list | tuple)
        and any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, value)))
    )
    try:
        array = np.ma.array(value) if has_masks else np.asarray(value)
    except ValueError as error:
        raise ValueError(f"The rows of {argument} differ in length or shape.") from error
    if array.dtype.kind in "mM":
        raise TypeError(
            f"{argument} holds dates or durations ({array.dtype}). Convert them to numbers: "
            'dividing a duration by np.timedelta64(1, "s") gives seconds, and NaN for NaT.'
        )
    if isinstance(array, np.ma.MaskedArray):
        return _fill_mask(array)
    # NumPy turns the numbers in a list into text if any entry is text.
    return np.asarray(value, object) if array.dtype.kind == "U" else array


def has_large_values(values: Tensor | np.ndarray) -> bool:
    """Whether some value is so large that float64 may not tell it from the next integer."""
    return bool(((values >= MAX_EXACT_INTEGER) | (values <= -MAX_EXACT_INTEGER)).any())


def is_missing_object(value: Any) -> bool:
    """Whether `value` is None, a library's null, NaT or a masked entry."""
    is_time = isinstance(value, np.datetime64 | np.timedelta64)
    return type(value).__name__ in MISSING_TYPE_NAMES or (is_time and bool(np.isnat(value)))


def share_memory(array: np.ndarray) -> Tensor:
    """Return a tensor for reading `array`, copied only if torch cannot use its layout."""
    if array.dtype == np.longdouble:
        array = array.astype(float)
    awkward = any(stride < 0 or stride % array.itemsize for stride in array.strides)
    if awkward or not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    if not array.flags.writeable:
        # Torch warns about read-only memory, and warning filters are not thread-safe.
        interface = array.__array_interface__
        interface["data"] = interface["data"][0], False
        array = np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
    return torch.from_numpy(array)


def _fill_mask(array: np.ma.MaskedArray) -> np.ndarray:
    mask, kind = np.ma.getmaskarray(array), array.dtype.kind
    if kind in "fc" or (kind in "iu" and not has_large_values(array.compressed())):
        return np.where(mask, np.nan, array.data)
    objects = array.data.astype(object)  # floats would lose booleans, text and large integers
    objects[mask] = None
    return objects


def _convert_objects(array: np.ndarray, argument: str) -> np.ndarray:
    values = [None if is_missing_object(each) else each for each in array.flat]
    invalid = [
        index
        for index, value in enumerate(values)
        if value is not None and not isinstance(value, numbers.Number | np.bool_)
    ]
    if invalid:
        # One "?" turns a whole column into text, so name that value and not "5.1".
        index = next((i for i in invalid if not is_float_literal(values[i])), invalid[0])
        raise TypeError(
            f"{argument} holds {values[index]!r} in row {index}, which is not a number. Convert "
            "it to numbers, with NaN for missing values, or model text with px.Categorical or "
            "px.Table."
        )
    return np.array(values, float).reshape(array.shape)


def is_float_literal(value: Any) -> bool:
    """Whether `float(value)` succeeds."""
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return True
