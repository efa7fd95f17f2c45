"""Refusing columns that a family could fit, but whose fit would mean nothing.

Each test is a heuristic, so each error also says how to declare that the column is intended.
"""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from pyromix.data.arrays import is_float_literal
from pyromix.data.columns import Column, Name

MIN_IDENTIFIER_ROWS = 20  # fewer values can all differ, or be consecutive, by chance
MIN_IDENTIFIER_SHARE = 0.9  # of the rows whose text is distinct; a few rows may be duplicates
MAX_ROW_SPACING = 10  # between row numbers, on average, after a table was filtered
MAX_UNIT_LEVELS = 5  # "4G" and "36 months" are categories while there are this few

_CURRENCY = r"(?:[a-z]{0,3}[$¢£¤¥\u20a0-\u20c0]|usd|eur|gbp|chf|jpy|cny|inr|cad|aud|kr\.?|zł)"
_DIGITS = r"[.,]?\d+(?:[.,'’_ ]\d+)*\.?(?:e[-+]?\d+)?"
_AMOUNT = rf"[<>≤≥~≈='(]* ?[-+−–]? ?{_CURRENCY}? ?[-+−–]?{_DIGITS}"
NUMBER = re.compile(rf"{_AMOUNT} ?(?:{_CURRENCY}|[%‰°+*-])?\)?|[-+]?inf(?:inity)?|\d+/\d+")
NUMBER_WITH_UNIT = re.compile(rf"{_AMOUNT} ?(?!st$|nd$|rd$|th$)[^\W\d][\w/°.]{{0,9}}|{_AMOUNT} ?°.")
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|(?:nov|dec)(?:ember)?)\.?"
)
DATE = re.compile(
    rf"""(?:[a-z]{{3,9}},?\ )?                              # a weekday
    (?: \d{{1,4}}([-/.])\d{{1,2}}\1\d{{1,4}}                # 2026-05-01, 1/5/26
      | (?:19|20)\d\d[-/](?:0[1-9]|1[0-2])                  # 2026-05
      | (?:\d{{1,4}}(?:st|nd|rd|th|\.)?[-/\ ]?)?{_MONTH}[-/\ ]?\d+(?:st|nd|rd|th)?(?:,?[-/\ ]\d+)?
      | \d{{1,2}}[-/\ ]{_MONTH}                             # 1-May
      | \d{{1,2}}:\d\d(?::[\d.]+)?(?:\ ?[ap]m)?             # 12:30
    )(?:(?:t|,?\ )\d{{1,2}}:\d\d.*)?                        # a time after the date
    """,
    re.VERBOSE,
)
MISSING_MARKER = re.compile(r"[?.–—-]*|#?n/?a|n\.a\.|<na>|nan|nat|null|\\n|#[a-z/0]+[!?]")
# Terminal colours, HTML tags, Markdown emphasis, quotes, control characters, spaces, a full stop.
DECORATION = re.compile(
    r"\x1b\[[\d;]*m|</?[a-z][^<>]*>|&nbsp;|\*\*|[`\"“”\x00-\x20]|(?<=[^\W\d])\.$"
)
# These names leave no doubt. The others count only if the values seldom repeat.
ID_NAME = re.compile(
    r"(?:.*[\W_])?(?i:u?u?id)|.*[a-z\d](?:Id|ID)|(?i:id)[\W_].*|Unnamed: 0(?:\.\d+)?|rownames"
)
LIKELY_ID_NAME = re.compile(
    r"(?i)(?!.*(?:ac|lip|flu|liqu|sol|val|res|hum|gr|pa|(?<!ge)o|^b|_b)id$).+id|.+[\W_](?:number|no|nr|key)"
)
ROW_NUMBER_NAME = re.compile(r"(?i:|#|\.{3}1|index|idx|level_0|n[or]\.?|row[\W_]?(n[a-z]*)?)|X")
TIME_NAME = re.compile(r"(?i)(.*[\W_])?(t|time|year|month|week|day|hour|age)s?([\W_].*)?")
DECLARE = 'If they are categories, declare them, as with astype("category") or a Polars Enum.'


def refuse_misread_text(column: Column) -> None:
    """Refuse undeclared text that stands for numbers, dates or missing values."""
    if column.numbers is not None or column.declared_categorical:
        return
    texts = {value: _normalize_text(value) for value in column.find_distinct()}
    markers = _find_markers(texts)
    others = [text for value, text in texts.items() if value not in markers]

    def matches_most(*patterns: re.Pattern[str]) -> bool:
        sample = others[:: len(others) // 1000 + 1]
        count = sum(any(pattern.fullmatch(text) for pattern in patterns) for text in sample)
        return 2 * count >= len(sample) + (count < 2)

    if matches_most(DATE):
        example = next(value for value, text in texts.items() if DATE.fullmatch(text))
        raise ValueError(
            f"Column {column.name!r} holds dates or times as text, such as {example!r}. Convert "
            f"them to numbers, such as days since an origin, or drop the column. {DECLARE}"
        )
    has_units = len(others) > MAX_UNIT_LEVELS or any(re.match(r"\d+[.,]\d", t) for t in others)
    patterns = (NUMBER, NUMBER_WITH_UNIT) if has_units else (NUMBER,)
    # Bands such as "<18" and "65+" are categories, unless they stand beside exact numbers.
    exact = (text for text in others if text[0] not in "<>≤≥" and text[-1] != "+")
    if matches_most(*patterns) and any(each.fullmatch(text) for text in exact for each in patterns):
        unparsed = [value for value in texts if not is_float_literal(value)]
        causes = [value for value in unparsed if not NUMBER.fullmatch(texts[value])]
        example = (causes or unparsed or [value for value in texts if isinstance(value, str)])[0]
        may_be_header = causes and example not in markers and example in column.values[:5].tolist()
        header_advice = "If that is a header, skip the lines above it. " * bool(may_be_header)
        raise ValueError(
            f"Column {column.name!r} holds numbers as text, with values such as {example!r}. "
            f"{header_advice}"
            "Convert them to numbers, with NaN for missing values: pandas.read_csv takes "
            f"na_values=, decimal= and thousands=. {DECLARE}"
        )
    _refuse_markers(column.name, markers)


def refuse_missing_markers(labels: Column) -> None:
    """Refuse text labels among which a marker, or −1, would become a class of its own."""
    if not labels.declared_categorical:
        texts = {value: _normalize_text(value) for value in labels.find_distinct()}
        has_names = not all(map(is_float_literal, texts)) or "0" in texts.values()
        unknown = [value for value, text in texts.items() if has_names and text in ("-1", "-1.0")]
        _refuse_markers(labels.name, unknown + _find_markers(texts))


def refuse_inconsistent_spellings(name: Name, values: Sequence[Any]) -> None:
    """Refuse distinct `values` that are blank, or that are spellings of one value."""
    spellings: dict[str, Any] = {}
    for value in values:
        text = _normalize_text(value)
        key = DECORATION.sub("", text) or text
        if not text:
            raise ValueError(
                f"Column {name!r} holds the blank text {value!r}, which may mark a missing "
                f"value. Replace it with null. {DECLARE}"
            )
        if spellings.setdefault(key, value) != value:
            raise ValueError(
                f"Column {name!r} holds both {spellings[key]!r} and {value!r}, which differ only "
                "in case, spacing, markup or encoding. Give them one spelling, as with "
                f".str.strip().str.lower(). {DECLARE}"
            )


def has_identifier_name(name: Name) -> bool:
    """Whether `name` is one that IDs and row numbers usually have."""
    patterns = ID_NAME, LIKELY_ID_NAME, ROW_NUMBER_NAME
    return isinstance(name, str) and any(each.fullmatch(name.strip()) for each in patterns)


def refuse_named_identifier(column: Column, is_categorical: bool) -> None:
    """Refuse a column that `has_identifier_name`, if its values bear that out.

    An ID that repeats can be a category, but is never a quantity.
    """
    name, values = str(column.name).strip(), column.find_distinct()
    if len(values) < 3 or any(not isinstance(v, str) and v % 1 for v in values):
        return
    is_distinct = len(values) >= MIN_IDENTIFIER_SHARE * column.observed
    if ID_NAME.fullmatch(name):
        is_refused = is_distinct or not is_categorical
    elif ROW_NUMBER_NAME.fullmatch(name) and column.numbers is not None:
        is_refused = is_distinct and values[-1] - values[0] < MAX_ROW_SPACING * len(values)
    else:
        is_refused = is_distinct and len(values) >= MIN_IDENTIFIER_ROWS
    if is_refused:
        group_advice = "" if is_distinct else 'If it names groups, use astype("category"). '
        raise ValueError(
            f"Column {column.name!r} looks like a row number or an ID, with values such as "
            f"{values[-1]!r}. Drop it. {group_advice}To model it as it is, rename it or name it "
            "in a px.Product."
        )


def refuse_unnamed_identifier(column: Column) -> None:
    """Refuse text that seldom repeats, and whole numbers that count the rows in any order."""
    count, numbers = column.observed, column.numbers
    if numbers is None:
        values = column.find_distinct()
        is_all_distinct = 1 < len(values) == count and not column.declared_categorical
        if is_all_distinct or len(values) >= max(MIN_IDENTIFIER_ROWS, MIN_IDENTIFIER_SHARE * count):
            for separator in ",;\t|":
                if separator in str(column.name) and separator in str(values[0]):
                    raise ValueError(
                        f"Column {column.name!r:.60} holds whole lines of a file. Read the file "
                        f"with the separator {separator!r}."
                    )
            raise ValueError(
                f"Column {column.name!r} is text that differs in almost every row, such as "
                f"{values[0]!r:.80}. Like a name or an ID, it has nothing to model. Drop it, "
                "or to model it, name it in a px.Product."
            )
    elif count >= MIN_IDENTIFIER_ROWS and not TIME_NAME.fullmatch(str(column.name)):
        seen = numbers[~numbers.isnan()] if numbers.is_floating_point() else numbers
        low, high = seen.min().item(), seen.max().item()
        if high - low == count - 1 and not (seen % 1).any() and len(seen.unique()) == count:
            raise ValueError(
                f"Column {column.name!r} holds each whole number from {low:.0f} to {high:.0f} "
                "once, like a row number or an ID. Drop it, or to model it, "
                "name it in a px.Product."
            )


def _find_markers(texts: dict[Any, str]) -> list[Any]:
    has_signs = "+" in texts.values()  # then "-" is a result
    return [
        value
        for value, text in texts.items()
        if MISSING_MARKER.fullmatch(text) and not (has_signs and text == "-")
    ]


def _refuse_markers(name: Name, markers: list[Any]) -> None:
    if markers:
        raise ValueError(
            f"Column {name!r} holds {markers[0]!r}, which may mark a missing value. "
            f"Replace it with null: pandas.read_csv takes na_values=. {DECLARE}"
        )


def _normalize_text(value: Any) -> str:
    visible = re.sub("[\u200b\ufeff]", "", unicodedata.normalize("NFKC", str(value)))
    return " ".join(visible.casefold().split())
