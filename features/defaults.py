"""The blocks that "default" stands for."""

from oofstack.features.graph import FeatureGraph


def default_blocks(graph: FeatureGraph) -> list[str]:
    """The built-in blocks that this table's kinds of column call for, then the user's own."""
    contest, registry = graph.contest, graph.registry
    # What @prepare makes of a column is not known yet, and a block with no columns to work on costs nothing.
    kinds = [*contest.kinds.values(), *(["category", "text", "date", "date"] if graph.prepare else [])]
    wanted = {
        "raw": True,
        "dates": "date" in kinds,
        "date_gaps": kinds.count("date") > 1,
        "counts": "category" in kinds and contest.plan.scheme.times is None,  # a count over the table sees the future
        "code_parts": "category" in kinds or "text" in kinds,
        "text_lengths": "text" in kinds,
        "tfidf": "text" in kinds,
        "original_statistics": contest.original is not None,
    }
    ours = [registry.ours(name) for name, needed in wanted.items() if needed]
    return list(dict.fromkeys([*(name for name in ours if registry[name].enabled), *registry.own]))
