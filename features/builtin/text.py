"""Lengths of texts, their TF-IDF reduced by SVD, and the parts of codes."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from oofstack.competition.arrays import Array, sample_rows
from oofstack.features.block import TEXTS, Kinds, built_in
from oofstack.features.builtin.columns import as_number, as_text, framed, numbered
from oofstack.features.builtin.terms import CharacterTerms, Tokens, WordTerms

CHUNK = 10_000
"""Texts whose terms are held in memory at once."""


def _texts(column: pd.Series) -> Any:
    return pa.array(as_text(column).fillna(""), type=pa.large_string())


@built_in("text_lengths", columns=TEXTS)
def text_lengths(rows: pd.DataFrame) -> pd.DataFrame:
    """How many characters, words, capitals, digits and marks of exclamation or question each text has."""
    patterns = {"words": r"\S+", "capitals": r"\p{Lu}", "digits": r"\d", "! and ?": "[!?]"}
    made = {}
    for name, column in rows.items():
        texts = _texts(column)
        made[f"characters in {name}"] = pc.utf8_length(texts).to_numpy()
        for what, pattern in patterns.items():
            made[f"{what} in {name}"] = pc.count_substring_regex(texts, pattern).to_numpy()
    return pd.DataFrame(made, index=rows.index, dtype=np.float64)


@built_in("tfidf", columns=TEXTS)
@dataclass
class Tfidf:
    """The main directions of each text's TF-IDF, over words and their pairs, and over runs of characters in words."""

    words: int = 32
    characters: int = 8
    min_texts: int = 3
    max_share: float = 0.9
    max_terms: int = 20_000
    tokenizer: Callable[[str], Sequence[str]] | None = None
    max_rows: int = 8_000
    most: int = 8
    seed: int = 0

    def fit(self, rows: pd.DataFrame, y: object = None) -> Self:
        self.spaces: dict[str, dict[str, _Space]] = {}
        for name in rows.columns[: self.most]:
            tokens = Tokens(_texts(rows[name].iloc[sample_rows(len(rows), self.max_rows, self.seed)]), self.tokenizer)
            spaces = self.spaces[name] = {}
            if self.words:
                spaces["words"] = _Space(WordTerms(tokens), tokens, self.words, self)
            if self.characters:
                spaces["characters"] = _Space(CharacterTerms(tokens), tokens, self.characters, self)
        return self

    def transform(self, rows: pd.DataFrame) -> pd.DataFrame:
        made = [rows[[]]]
        for name, spaces in self.spaces.items():
            texts = _texts(rows[name])
            chunks = [Tokens(texts[start : start + CHUNK], self.tokenizer) for start in range(0, len(rows) or 1, CHUNK)]
            for kind, space in spaces.items():
                made.append(numbered(np.vstack([space(chunk) for chunk in chunks]), f"{kind} of {name}", rows.index))
        return pd.concat(made, axis=1)


class _Space:
    """The terms that pass the frequency limits, their weights, and the directions that SVD finds among them."""

    def __init__(self, terms: WordTerms | CharacterTerms, tokens: Tokens, size: int, limits: Tfidf) -> None:
        from sklearn.utils.extmath import randomized_svd

        counts = terms.count(tokens)
        texts = np.bincount(counts.indices, minlength=counts.shape[1])
        allowed = np.flatnonzero((texts >= limits.min_texts) & (texts <= limits.max_share * tokens.count))
        kept = np.sort(allowed[np.argsort(-texts[allowed], kind="stable")[: limits.max_terms]])
        terms.keep(kept)
        self.terms = terms
        self.rarity = (1 + np.log((1 + tokens.count) / (1 + texts[kept]))).astype(np.float32)
        self.directions = np.zeros((len(kept), 0), dtype=np.float32)
        if len(kept):
            found = randomized_svd(self._weigh(counts[:, kept]), size, n_iter=3, random_state=limits.seed)
            self.directions = np.ascontiguousarray(found[2].T)

    def _weigh(self, counts: Any) -> Any:
        from sklearn.preprocessing import normalize

        counts.data = (1 + np.log(counts.data)) * self.rarity[counts.indices]
        return normalize(counts, copy=False)

    def __call__(self, tokens: Tokens) -> Array:
        if not self.directions.size or not tokens.count:
            return np.zeros((tokens.count, self.directions.shape[1]), dtype=np.float32)
        return np.asarray(self._weigh(self.terms.count(tokens)) @ self.directions)


@built_in("code_parts", columns=Kinds(("category", "text")))
@dataclass
class CodeParts:
    """The parts of codes such as `B/12/P`, `0013_01` or `C85`: numbers where they are digits, and else categories."""

    min_levels: int = 10
    min_share: float = 0.8

    def fit(self, rows: pd.DataFrame, y: object = None) -> Self:
        self.layouts: dict[str, tuple[str, dict[int, bool]]] = {}
        """By column: the pattern, and for each part that varies, whether it is a number."""
        for name, column in rows.items():
            levels = pd.Series(column.dropna().unique())
            levels = as_text(levels.iloc[sample_rows(len(levels), 2_000, 0)])
            if len(levels) < self.min_levels or levels.str.contains(r"\d").mean() < self.min_share:
                continue
            pattern = _commonest_pattern(levels)
            parts = levels.str.extract(pattern).dropna()
            varying = {part: bool(parts[part].str.isdecimal().all()) for part in parts if parts[part].nunique() > 1}
            if len(parts) >= self.min_share * len(levels) and len(varying) > 1:
                self.layouts[name] = pattern, varying
        return self

    def transform(self, rows: pd.DataFrame) -> pd.DataFrame:
        made = {}
        for name, (pattern, varying) in self.layouts.items():
            codes, levels = pd.factorize(rows[name], use_na_sentinel=False)
            parts = as_text(pd.Series(levels)).str.extract(pattern)
            for part, numeric in varying.items():
                values = as_number(pd.to_numeric(parts[part], errors="coerce")) if numeric else parts[part].array
                made[f"part {part + 1} of {name}"] = values[codes] if numeric else pd.Categorical(values)[codes]
        return framed(made, rows)


def _commonest_pattern(levels: pd.Series) -> str:
    """A pattern with a group for each part: of up to six between separators, or else letters and then digits."""
    separators = levels.str.replace("[A-Za-z0-9]+", "", regex=True).mode().iloc[0]
    if not 0 < len(separators) < 6 or separators.count(" ") > 1:
        return r"^([A-Za-z]+)([0-9]+)$"
    part = "([A-Za-z0-9]+)"
    return "^" + part + "".join(re.escape(separator) + part for separator in separators) + "$"
