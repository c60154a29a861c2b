"""Counting the words and the runs of characters in texts.

Python touches each distinct word once, and never each word of each text, as scikit-learn's vectorisers do.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from oofstack.competition.arrays import Array

RUNS = (3, 4)
"""The lengths of the runs of characters. The spaces round a word count as characters."""


class Tokens:
    """Every word of some texts, in order, as its text's position and its own position in `words`."""

    def __init__(self, texts: Any, tokenizer: Callable[[str], Sequence[str]] | None) -> None:
        if tokenizer is None:
            lists = pc.split_pattern_regex(pc.utf8_lower(texts), r"[^\pL\pM\pN']+")
        else:
            lists = pa.array([list(tokenizer(text)) for text in texts.to_pylist()], pa.list_(pa.string()))
        flat = pc.list_flatten(lists)
        filled = pc.not_equal(flat, "")
        encoded = flat.filter(filled).dictionary_encode()
        # Alphabetical order makes a text's sums run in the same order whichever texts come with it.
        order = pc.sort_indices(encoded.dictionary).to_numpy()
        self.count = len(texts)
        self.words = pd.Index(encoded.dictionary.take(order).to_pylist(), dtype=object)
        self.codes = np.argsort(order)[encoded.indices.to_numpy()]
        self.texts = pc.list_parent_indices(lists).filter(filled).to_numpy()


class WordTerms:
    """Words, and pairs of neighbouring words."""

    def __init__(self, tokens: Tokens) -> None:
        self.words = tokens.words
        self.terms = pd.Index(np.unique(self._numbered(tokens)[1]))

    def _numbered(self, tokens: Tokens) -> tuple[Array, Array]:
        """The text and a number for each term that is made of known words."""
        codes = self.words.get_indexer(tokens.words).astype(np.int64)[tokens.codes]
        known = codes >= 0
        paired = known[:-1] & known[1:] & (tokens.texts[:-1] == tokens.texts[1:])
        pairs = (codes[:-1] + 1) * len(self.words) + codes[1:]
        return np.r_[tokens.texts[known], tokens.texts[1:][paired]], np.r_[codes[known], pairs[paired]]

    def keep(self, positions: Array) -> None:
        self.terms = self.terms[positions]

    def count(self, tokens: Tokens) -> Any:
        """(text, term), sparse."""
        texts, numbers = self._numbered(tokens)
        return _tally(texts, self.terms.get_indexer(numbers), (tokens.count, len(self.terms)))


class CharacterTerms:
    """Runs of characters within words, which survive misspellings and endings."""

    def __init__(self, tokens: Tokens) -> None:
        self.terms = pd.Index(sorted(set(_runs(tokens.words)[1])), dtype=object)

    def keep(self, positions: Array) -> None:
        self.terms = self.terms[positions]

    def count(self, tokens: Tokens) -> Any:
        """(text, term), sparse."""
        words, runs = _runs(tokens.words)
        per_word = _tally(
            words, self.terms.get_indexer(pd.Index(runs, dtype=object)), (len(tokens.words), len(self.terms))
        )
        return _tally(tokens.texts, tokens.codes, (tokens.count, len(tokens.words))) @ per_word


def _runs(words: pd.Index) -> tuple[Array, list[str]]:
    """Each run's word, and the runs."""
    padded = [f" {word} " for word in words]
    runs = [[word[start : start + size] for size in RUNS for start in range(len(word) - size + 1)] for word in padded]
    owners = np.repeat(np.arange(len(runs)), np.array([len(own) for own in runs], dtype=np.intp))
    return owners, [run for own in runs for run in own]


def _tally(rows: Array, columns: Array, shape: tuple[int, int]) -> Any:
    """How often each (row, column) occurs. Negative columns are left out."""
    from scipy.sparse import csr_matrix

    known = columns >= 0
    return csr_matrix((np.ones(known.sum(), dtype=np.float32), (rows[known], columns[known])), shape=shape)
