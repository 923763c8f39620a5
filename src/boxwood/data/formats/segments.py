"""Tables of labelled segments: a video, a start, an end and a class in each row."""

import math
import re
import unicodedata
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from boxwood.data.formats.clips import probe_or_note
from boxwood.data.formats.columns import SPLIT_COLUMNS, Row, column_key
from boxwood.data.formats.draft import Draft, Entry, splits_in
from boxwood.data.formats.matching import ImageMatcher
from boxwood.data.formats.parsing import TITLE_ROWS, number, read_csv, read_rows, read_titles
from boxwood.data.formats.tree import Tree, ascii_start
from boxwood.data.names import standard_split
from boxwood.io.video.clips import WHOLE, Span, VideoFacts
from boxwood.io.video.sources import is_video
from boxwood.runtime.events import track

_UNIT = r"(in)?(s|secs?|seconds?|ms|milliseconds?|min|minutes?|frames?|(hh?:)?mm?:ss)?"
_COLUMNS = {
    "video": re.compile(r"(video|clip|file|movie|recording)(file)?(name|path|id)?|path"),
    "start": re.compile(rf"(time|t|frame)?(start|begin|from|onset)(time(stamp)?)?{_UNIT}"),
    "end": re.compile(rf"(time|t|frame)?(end|stop|to|finish|offset)(time(stamp)?)?{_UNIT}"),
    "class": re.compile(r"(class|label|action|activity|category|behaviou?r)(name|label)?"),
    "split": re.compile("|".join(SPLIT_COLUMNS)),
    "score": re.compile(r"score|confidence|probability"),
}
_DECIMAL = r"\d+(?:[.,]\d*)?|[.,]\d+"
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]?\d(?:[.,]\d+)?)")
_TIMECODE = re.compile(r"(\d+):([0-5]\d):([0-5]\d)[:;](\d+)")
_WITH_UNITS = re.compile(
    rf"(?:({_DECIMAL})(?:h|hrs?|hours?))?(?:({_DECIMAL})(?:m|mins?|minutes?|'))?"
    rf"(?:({_DECIMAL})(?:s|secs?|seconds?|\")?)?"
)
_ROUNDING = 1.0  # seconds by which a typed end may pass the video's without a report
_SNIFFED_BYTES = 4096


def find(tree: Tree) -> list[Path]:
    """The tables that give videos, or segments of them, a class, and have no scores."""
    return [file for file in tree.ending(".csv", ".tsv") if _is_segment_table(file)]


def _is_segment_table(file: Path) -> bool:
    lines = filter(str.strip, ascii_start(file, _SNIFFED_BYTES).decode().split("\n"))
    rows = [[cell.strip(' "') for cell in re.split(r"[,;\t|]", line)] for line in lines]
    names_videos = any(is_video(Path(cell)) for cells in rows for cell in cells)
    for cells in rows[:TITLE_ROWS]:
        columns = set(map(_column, cells))
        if {"video", "class"} <= columns:
            has_times = {"start", "end"} <= columns
            is_per_clip = names_videos and columns <= {*_COLUMNS, ""}
            return "score" not in columns and (has_times or is_per_clip)
    return bool(rows) and len(rows[0]) == 4 and is_video(Path(rows[0][0]))


def _column(title: str, class_field: str | None = None) -> str:
    """The name in `_COLUMNS` of a header's title, or else its key."""
    key = column_key(unicodedata.normalize("NFKC", title)).replace("[", "").replace("]", "")
    name = next((name for name, pattern in _COLUMNS.items() if pattern.fullmatch(key)), key)
    if class_field and key == column_key(class_field):
        return "class"
    return "" if class_field and name == "class" else name


def read_file(draft: Draft, file: Path) -> None:
    """Read one table, with or without a header. A row without times labels its whole video."""
    matcher, facts_of = ImageMatcher(draft.videos), cache(partial(probe_or_note, draft))
    titles, lines = _read_table(draft, file)
    rows = list(lines)
    for line, row in track(rows, "Reading clips", len(rows)):
        with draft.reading(file, f"line {line}"):
            if missing := [column for column in ("video", "class") if not row[column].strip()]:
                raise ValueError(f"its {missing[0]} is missing. Fill it in.")
            if not (path := matcher.locate(file, row["video"].strip())):
                message = (
                    f"its video {row['video']} was not found; left out. "
                    "Put it beside the table, or add --read pictures=FOLDER."
                )
                draft.note("missing picture", file, f"line {line}", message)
            elif facts := facts_of(path):
                span = _read_span(row, titles, facts.rate)
                span = _fit_span(draft, file, line, span, facts)
                split = row.get("split", "").strip()
                splits = [standard_split(split) or split] if split else splits_in(file)
                entry = Entry(file, path.name, path, (facts.width, facts.height), splits=splits)
                entry.label, entry.span = draft.add_class(row["class"].strip()), span
                draft.add_image(entry)


def _read_table(draft: Draft, file: Path) -> tuple[dict[str, str], Iterator[tuple[int, Row]]]:
    """The header's titles by column, and the numbered rows."""
    key = partial(_column, class_field=draft.options.class_field)
    first = re.split(r"[,;\t|]", ascii_start(file, _SNIFFED_BYTES).decode().strip())[0]
    if is_video(Path(first.strip(' "'))):
        columns = "video", "start", "end", "class"
        lines = read_rows(file, lambda cells: len(cells) == len(columns))
        return {}, (
            (n, dict(zip(columns, [*cells, "", "", ""], strict=False))) for n, cells in lines
        )
    titles = {key(title): title for title in read_titles(file, ("video", "class"), key)}
    if ("start" in titles) != ("end" in titles):
        raise ValueError("needs both a start and an end column, or neither. Add the other.")
    used = [column for column in ("video", "start", "end", "class") if column in titles]
    return titles, read_csv(file, used, key)


def _read_span(row: Row, titles: dict[str, str], rate: float) -> Span:
    start, end = row.get("start", "").strip(), row.get("end", "").strip()
    if end and not start:
        raise ValueError("its start is missing. Fill it in, with 0 for the start of the video.")
    span = Span(
        parse_time(start, titles.get("start", "start"), rate) if start else 0.0,
        math.inf if end.lower() in ("", "end") else parse_time(end, titles.get("end", "end"), rate),
    )
    if span.end <= span.start:
        raise ValueError(f"its end, {end}, is not after its start, {start or 0}. Correct it.")
    return span


def _fit_span(draft: Draft, file: Path, line: int, span: Span, facts: VideoFacts) -> Span:
    if span.start >= facts.seconds:
        raise ValueError(
            f"the segment starts at {span.start:g} s, outside its video, which lasts "
            f"{facts.seconds:.2f} s. Correct it. Times are seconds, M:SS or H:MM:SS."
        )
    if facts.seconds + _ROUNDING < span.end < math.inf:
        message = (
            f"the segment ends at {span.end:g} s, outside its video, which lasts "
            f"{facts.seconds:.2f} s; cut there."
        )
        draft.note("segment outside", file, f"line {line}", message)
    return span if span == WHOLE else Span(span.start, min(span.end, facts.seconds))


def parse_time(text: str, title: str, rate: float) -> float:
    """Seconds, from such text as 83.5, 83,5, 1:23.5, 0:01:23, 00:01:23:12, 1m23s or 1500 ms.

    Args:
        title: Of its column, which gives a bare number its unit, as `start_frame` does.
        rate: The video's frames a second.
    """
    plain = re.sub(r"(?<!\d)\s+|\s+(?!\d)", "", unicodedata.normalize("NFKC", text).lower())
    seconds = partial(number, what=title, decimal_comma=True)
    if re.fullmatch(rf"({_DECIMAL})(e[+-]?\d+)?", plain):
        unit = _unit_seconds(column_key(title), rate)
        return unit * number(plain, title, decimal_comma=unit >= 1)
    if milliseconds := re.fullmatch(rf"({_DECIMAL})ms", plain):
        return number(milliseconds[1], title) / 1000
    if timecode := _TIMECODE.fullmatch(plain):
        hours, minutes, whole, frames = map(int, timecode.groups())
        return 3600 * hours + 60 * minutes + whole + frames / rate
    if plain and (parts := _CLOCK.fullmatch(plain) or _WITH_UNITS.fullmatch(plain)):
        values = [seconds(part or "0") for part in parts.groups()]
        return 3600 * values[0] + 60 * values[1] + values[2]
    raise ValueError(f"{title} '{text[:40]}' is not a time. Write it as 83.5, 1:23.5 or 0:01:23.")


def _unit_seconds(key: str, rate: float) -> float:
    if "frame" in key:
        return 1 / rate
    if re.search(r"((?<!fro)ms|milliseconds?)]?$", key):
        return 0.001
    return 60 if re.search(r"min(utes?)?]?$", key) else 1
