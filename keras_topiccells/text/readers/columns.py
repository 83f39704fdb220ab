"""Selection of the input and the text among named columns."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from keras_topiccells.text.rows import (
    Row,
    is_empty,
    is_sentence,
    make_error_row,
    make_record,
    make_rows,
    normalize_name,
)
from keras_topiccells.text.topics import has_topic_delimiters, split_topics

# Default names, primary and secondary. Secondary names have other uses too, such as provenance.
_INPUT_NAMES = (
    re.compile(
        "inputs?|mr|meaningrepresentation|acts?|da|dialog(ue)?act|topics?|keywords?|concepts?"
        "|conceptset|主题|关键词"
    ),
    re.compile("source|src|record|data|slots|words|tags|prompt"),
)
_TEXT_NAMES = (
    re.compile(
        "texts?|refs?|(human)?reference|sentences?|utterance|target|tgt|output|文本|正文|句子"
    ),
    re.compile("references|response|description|caption|content|body|essay|completion"),
)
_TOPIC_NAME = re.compile(
    r"(?P<stem>topic|keyword|concept|主题|关键词)(?P<plural>s?)(?P<number>[.#]?\d+)?"
)
_INDEX_NAME = re.compile(r"|id|unnamed:\d+")  # pandas names a column without a header "Unnamed: 0"
_BARE_ACT_TYPE = re.compile(r"\??[\w -]+")


class Selection(NamedTuple):
    """The names of the input columns, and that of the text column if a text is needed."""

    input_names: list[str]
    text_name: str | None


class Columns(NamedTuple):
    """The columns that the caller requests.

    Attributes:
        input_names: the input column, or several that make a record; empty for the default names.
            "all", unless a column has that name, selects all but the text and `id`.
        text_name: the text column; None for the default names.
        need_text: False if only inputs are read.
    """

    input_names: Sequence[str] = ()
    text_name: str | None = None
    need_text: bool = True

    def match_names(
        self, names: Iterable[object], primary_only: bool = False
    ) -> tuple[list[str], list[str]]:
        """Return the candidates for the input and those for the text among `names`."""
        names = [name for name in names if isinstance(name, str)]
        rank_count = 1 if primary_only else 2
        if self.text_name:
            texts = _filter_names(names, [self.text_name])
        else:
            texts = _match_default_names(names, _TEXT_NAMES[:rank_count])
        if self.is_all_selected(names):
            if not self.text_name:
                # Beside `text`, or if no text is needed, "output" or "body" is a slot.
                texts = _filter_names(names, ["text"]) or (texts if self.need_text else [])
            return _list_slot_names(names, texts), texts
        if self.input_names:
            inputs = _filter_names(names, self.input_names)
        else:
            inputs = _match_default_names(names, _INPUT_NAMES[:1])
            topics = [name for name in names if _TOPIC_NAME.fullmatch(normalize_name(name))]
            if _are_topic_columns(topics) and set(inputs) <= set(topics):
                inputs = topics
            inputs = inputs or _match_default_names(names, _INPUT_NAMES[1:rank_count])
        if self.text_name:
            return [name for name in inputs if name not in texts], texts
        return inputs, [name for name in texts if name not in inputs]

    def is_all_selected(self, names: Iterable[object] = ()) -> bool:
        """Whether each of the columns `names`, but the text and `id`, is a slot."""
        is_all = list(map(normalize_name, self.input_names)) == ["all"]
        return is_all and "all" not in map(normalize_name, names)

    def select_names(
        self, names: Iterable[str], sample: Sequence[Mapping[str, object]], location: str
    ) -> Selection:
        """Select columns, or raise ValueError with `location`. `sample` holds the first records."""
        names = [name for name in names if normalize_name(name)]
        inputs, texts = self.match_names(names)
        may_repeat = self.is_all_selected(names) or _are_topic_columns(inputs)
        if len(self.input_names) > 1:
            if len(set(map(normalize_name, inputs))) < len(self.input_names):
                raise _make_column_error(location, "input", [], self.input_names, names)
        elif not inputs or (len(inputs) > 1 and not may_repeat):
            raise _make_column_error(location, "input", inputs, self.input_names, names)
        if not self.need_text:
            return Selection(inputs, None)
        if len(texts) == 1 and not self.text_name and normalize_name(texts[0]) != "text":
            # A `ref` column of product codes must not take precedence over a `description`.
            others = _match_default_names([n for n in names if n not in texts], _TEXT_NAMES[1:])
            if not _has_sentences(texts[0], sample):
                texts += [name for name in others if _has_sentences(name, sample)]
        if len(texts) != 1:
            raise _make_column_error(location, "text", texts, [self.text_name or ""], names)
        return Selection(inputs, texts[0])

    def extract_rows(
        self, record: Mapping[str, object], selection: Selection, location: str
    ) -> list[Row]:
        """Return the rows of one record."""
        input_names, text_name = selection
        is_record = self.is_all_selected(record)
        if not self.input_names and normalize_name(input_names[0]) == "act":
            act = record.get(input_names[0])
            if is_record := isinstance(act, str) and bool(_BARE_ACT_TYPE.fullmatch(act.strip())):
                # The column holds only the act type, so the slots have columns of their own.
                texts = self.match_names(record, primary_only=True)[1]
                input_names = _list_slot_names(record, [text_name, *texts])
        selected = set(input_names)
        cells = [(n, cell) for n, cell in record.items() if n in selected and not is_empty(cell)]
        text_cells = [cell for name, cell in record.items() if name == text_name]
        value: object
        repeated_name = text_name if len(text_cells) > 1 else None
        if not is_record and _are_topic_columns(input_names):
            value = [topic for cell in cells for topic in _list_topics(*cell)] or None
        elif is_record or len(input_names) > 1:
            value = make_record(cells)
        else:
            value = _read_input_cell(*cells[0]) if cells else None
            repeated_name = input_names[0] if len(cells) > 1 else repeated_name
        if repeated_name:
            error = f"the key {repeated_name!r} occurs more than once. Keep one."
            return [make_error_row(value, location, error)]
        return make_rows(value, text_cells[0] if text_cells else None, location, self.need_text)


def _filter_names(names: Iterable[str], requested: Sequence[str]) -> list[str]:
    keys = set(map(normalize_name, requested))
    return [name for name in names if normalize_name(name) in keys]


def _match_default_names(names: Sequence[str], ranks: Sequence[re.Pattern]) -> list[str]:
    """Return the names that match the first pattern of `ranks` that has a match."""
    matches = ([name for name in names if rank.fullmatch(normalize_name(name))] for rank in ranks)
    return next(filter(None, matches), [])


def _list_slot_names(names: Iterable[str], text_names: Sequence[str | None]) -> list[str]:
    return [
        n for n in names if n not in text_names and not _INDEX_NAME.fullmatch(normalize_name(n))
    ]


def _has_sentences(name: str, sample: Sequence[Mapping[str, object]]) -> bool:
    return 2 * sum(is_sentence(record.get(name)) for record in sample) > len(sample)


def _are_topic_columns(names: Sequence[str]) -> bool:
    """Whether `names` are numbered or repeated topic columns, such as `topic1` and `topic2`."""
    matches = [match for name in names if (match := _TOPIC_NAME.fullmatch(normalize_name(name)))]
    if len(matches) < len(names) or len({(m["stem"], m["plural"]) for m in matches}) != 1:
        return False
    return len(matches) > 1 or bool(matches[0]["number"])


def _is_singular_topic_name(name: str) -> bool:
    match = _TOPIC_NAME.fullmatch(normalize_name(name))
    return bool(match and match["stem"].isascii() and not match["plural"])  # Chinese has no plural


def _list_topics(name: str, cell: object) -> Sequence[object]:
    if isinstance(cell, str) and not _is_singular_topic_name(name):
        cell = split_topics(cell)
    return cell if isinstance(cell, list | tuple) else [cell]


def _read_input_cell(name: str, cell: Any) -> object:
    """In a singular topic column, a space does not separate topics."""
    is_phrase = isinstance(cell, str) and _is_singular_topic_name(name) and len(cell.split()) > 1
    return [cell.strip()] if is_phrase and not has_topic_delimiters(cell) else cell


def _make_column_error(
    location: str,
    role: str,
    candidates: Sequence[str],
    requested: Sequence[str],
    names: Sequence[str],
) -> ValueError:
    problem = f"more than one {role} column" if candidates else f"no {role} column"
    if any(requested):
        problem += f" {', '.join(requested)!r}"
    return ValueError(
        f"{location}: found {problem} among "
        f"{', '.join(map(repr, candidates or names)) or 'no columns'}. "
        f"Name it with `{role}_column`, or call it {role!r}."
        + (" If each column is a slot, set `input_column` to all." if role == "input" else "")
    )
