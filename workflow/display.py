"""Results as tables and lines, for a terminal or a notebook."""

import html
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from oofstack.progress import printable

Data: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Data]

    def cells(self) -> list[list[str]]:
        return [[spell(row.get(column), column) for column in self.columns] for row in self.rows]


Sections: TypeAlias = Iterator[Table | str]


def spell(value: Any, column: str = "") -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return (
            f"{value:.2f}"
            if column == "weight"
            else f"{value:.1f}"
            if column == "seconds"
            else f"{value:.5g}"
            if abs(value) < 1e5
            else f"{value:,.0f}"
        )
    if isinstance(value, Mapping):
        return ", ".join(f"{key}={spell(item)}" for key, item in value.items())
    return ", ".join(map(spell, value)) if isinstance(value, list) else "" if value is None else str(value)


def _computed(result: Data) -> Sections:
    done = [f"{kind}: {spell(names)}" for kind, names in result["computed"].items() if names]
    yield f"Computed {'; '.join(done)}" if done else "Nothing needed computing."


def _summary(result: Data) -> Sections:
    metric, cv = result["metric"], result["cv"]
    rows = [{**member, metric: member["score"], **member["secondary"]} for member in result["members"]]
    yield Table(["name", metric, *cv["secondary"], "weight", "seconds", "reason"], rows)
    yield from (f"Failed: {message}" for message in result.get("failed", {}).values())
    yield from (f"Warning: {message}" for message in result["warnings"])
    yield from result["notes"]
    yield from _computed(result)
    if cv["score"] is not None:
        error = (
            ""
            if cv["stderr"] is None
            else f" ± {cv['stderr']:.2g}"
            if cv["stderr"] < 100
            else f" ± {cv['stderr']:,.0f}"
        )
        beside = f" ({spell(cv['secondary'])})" if cv["secondary"] else ""
        yield f"{result['chosen']}: {metric} {'about ' * cv['approximate']}{spell(cv['score'])}{error}{beside}"
    if "name" in result:
        yield f"Kept as {result['name']!r}. Write its file with: oofstack submission --from {result['name']}"
    elif result["submission"] is None:
        yield "There is no test file, so there is no submission."
    yield from (f"{key.title()}: {result[key]}" for key in ("submission", "report") if result.get(key))


def _init(result: Data) -> Sections:
    yield f"In {result['workspace']}: {spell(result['written'])}. Look them over, then `oofstack run` there."


def _features(result: Data) -> Sections:
    yield Table(["name", "columns", "seconds"], [{**row, "columns": len(row["columns"])} for row in result["blocks"]])
    if result["found"]:
        yield Table(["found", "folds"], [{**row, "found": row["name"]} for row in result["found"][:20]])
        yield f"Pinned: {spell(result['pinned'])}" if result["pinned"] else "Keep one for good with --pin NAME."
    yield from _computed(result)


def _train(result: Data) -> Sections:
    rows = [{**member, result["metric"]: member["score"]} for member in result["members"]]
    yield Table(["snapshot", "family", result["metric"], "stderr", "rounds", "seconds"], rows)
    yield from (f"Failed: {message}" for message in result.get("failed", {}).values())
    yield from _computed(result)


def _diagnose(result: Data) -> Sections:
    pairs = sorted(result["pairs"], key=lambda pair: -(pair["error_correlation"] or 0))
    yield Table(["a", "b", "error_correlation", "prediction_correlation", "curve_correlation"], pairs[:30])
    peak = max((value or 0 for curve in result["curves"].values() for value in curve), default=0) or 1
    curves = {
        name: "".join("▁▂▃▄▅▆▇█"[round(7 * (value or 0) / peak)] for value in curve)
        for name, curve in result["curves"].items()
    }
    title = f"error by {result['order']}"
    yield Table(
        ["name", "score", title, "kept", "reason"],
        [{**row, title: curves.get(row["name"])} for row in result["members"]],
    )
    yield from (f"Warning: {message}" for message in result["warnings"])
    yield from result["notes"]


def _leaderboard(result: Data) -> Sections:
    yield Table(["snapshot", "family", "score", "stderr", "seconds", "date", "note"], result["members"])
    yield Table(["name", "score", "date"], result["ensembles"])
    yield Table(["number", "file", "score", "public", "date"], result["submissions"])
    if result["public_correlation"] is not None:
        yield f"Cross-validated and public scores correlate at {result['public_correlation']:.2f}."
    if not result["members"]:
        yield "Nothing has been trained yet."


def _status(result: Data) -> Sections:
    for kind in ("block", "model"):
        yield Table([kind, "fresh", "reason"], [{**row, kind: row["name"]} for row in result[f"{kind}s"]])
    if result["candidates"]:
        yield f"Candidates, in no submission yet: {spell(result['candidates'])}"
    yield f"The store takes {result['bytes'] / 1e6:,.1f} MB."


def _tune(result: Data) -> Sections:
    yield Table(["trial", "score", "settings"], result["trials"][:10])
    yield "Trials' scores are flattered by the picking. These members' are not:"
    yield from _train(result)


def _select(result: Data) -> Sections:
    yield Table(list(result["rows"][0]) if result["rows"] else [], result["rows"][:60])
    yield from result["notes"]


def _ablate(result: Data) -> Sections:
    dated = ["date"] if result.get("history") else []
    yield Table([*dated, "name", "gain", "low", "high", "verdict"], result["rows"])
    yield from result["notes"]


def _explain(result: Data) -> Sections:
    tables = result["members"], result["features"], result["levels"][:8]  # the least supported come first
    yield from (Table(list(rows[0]), rows) for rows in tables if rows)
    yield from result["notes"]


def _upload(result: Data) -> Sections:
    how = "was sent to" if result["sent"] else "was already in"
    yield f"Submission {result['number']} {how} {result['competition']}."
    if result["public"] is None:
        yield "It has no public score yet. The same command fetches it later, and sends nothing twice."
    else:
        yield f"Public score: {spell(result['public'])}. Cross-validated: {spell(result['score']) or 'none'}."


def _notes(result: Data) -> Sections:
    yield from result.get("notes", [])
    yield from (f"Wrote {path}" for path in result.get("files", []))


SECTIONS: dict[str, Callable[[Data], Sections]] = {
    "run": _summary,
    "submission": _summary,
    "blend": _summary,
    "stack": _summary,
    "init": _init,
    "features": _features,
    "train": _train,
    "diagnose": _diagnose,
    "leaderboard": _leaderboard,
    "status": _status,
    "ablate": _ablate,
    "explain": _explain,
    "tune": _tune,
    "select": _select,
    "upload": _upload,
    "clean": lambda result: iter([f"Freed {result['freed'] / 1e6:,.1f} MB."]),
}


class Result(dict[str, Any]):
    """What `--json` would print. It shows as tables."""

    def __init__(self, command: str, data: Data) -> None:
        super().__init__(data)
        self.command = command

    def _sections(self) -> list[Table | str]:
        return [part for part in SECTIONS.get(self.command, _notes)(self) if isinstance(part, str) or part.rows]

    def __str__(self) -> str:
        return "\n".join(printable(part) if isinstance(part, str) else _aligned(part) for part in self._sections())

    def _repr_html_(self) -> str:
        from oofstack.report.notebook import figures

        def row(tag: str, cells: Sequence[str]) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        def table(part: Table) -> str:
            return f"<table>{row('th', part.columns)}{''.join(row('td', cells) for cells in part.cells())}</table>"

        parts = [f"<p>{html.escape(part)}</p>" if isinstance(part, str) else table(part) for part in self._sections()]
        return "".join(parts) + figures(self.command, self)


def _aligned(table: Table) -> str:
    rows = [[printable(cell).replace("\n", " ") for cell in row] for row in (table.columns, *table.cells())]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in rows)
