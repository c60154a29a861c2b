"""A step: a pure function, its parameters, and inputs that are named by content."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata, util
from pathlib import Path
from types import FunctionType
from typing import Any, Literal, TypeAlias

from oofstack.competition.hashing import digest
from oofstack.competition.store import Ref

LAYERS = ("competition", "features", "models", "ensembles")
COMMON_LIBRARIES = ("numpy", "pandas", "pyarrow", "scipy", "scikit-learn")


@dataclass(frozen=True, eq=False)
class Step:
    """`function(**inputs, **params)` returns the step's parts by name. `step["name"]` is one of them, to come.

    Its key follows the function, our source at and below the function's layer, the parameters, the libraries'
    versions and the content of the inputs. Nothing else may bear on the result.
    """

    kind: Literal["block", "model", "ensemble", "analysis"]
    subject: str
    """The block or member that it works for."""
    detail: str
    function: Callable[..., Mapping[str, Any]]
    inputs: Mapping[str, "Input"] = field(default_factory=dict)
    params: Mapping[str, Any] = field(default_factory=dict)
    libraries: tuple[str, ...] = ()
    threads: int = 1
    """Follows the table's shape, never the number of jobs, since sums differ with it."""
    memory: int = 0
    """Roughly the bytes that it needs at its peak."""
    gpu: bool = False

    @property
    def name(self) -> str:
        return f"{self.kind} {self.subject}: {self.detail}"

    def __getitem__(self, name: str) -> "Part":
        return Part(self, name)

    def upstream(self) -> list["Step"]:
        return [leaf.step for leaf in leaves(self.inputs) if isinstance(leaf, Part)]


@dataclass(frozen=True)
class Part:
    step: Step
    name: str


Source: TypeAlias = Ref | Part
"""A value that is stored, or that a step will store."""
Input: TypeAlias = Source | Mapping[str, "Input"] | None


def leaves(tree: Input) -> Iterator[Source]:
    if isinstance(tree, Mapping):
        for branch in tree.values():
            yield from leaves(branch)
    elif tree is not None:
        yield tree


def map_leaves(function: Callable[[Any], Any], tree: Input) -> Any:
    if isinstance(tree, Mapping):
        return {name: map_leaves(function, branch) for name, branch in tree.items()}
    return None if tree is None else function(tree)


def recipe(step: Step, refs: Mapping[str, Any], fingerprint: Callable[[object], str]) -> dict[str, str]:
    """A digest for each ingredient of the step's key, under the name by which `status` would blame it."""
    libraries = sorted({*COMMON_LIBRARIES, *step.libraries})
    # One of our functions may come as a parameter, from a higher layer than the step's own.
    ours = [value for value in (step.function, *step.params.values()) if isinstance(value, FunctionType)]
    layers = [value.__module__.split(".")[1] for value in ours if value.__module__.startswith("oofstack.")]
    return {
        "oofstack": digest(fingerprint(step.function), *map(own_source, layers)),
        "library versions": digest(*map(library_version, libraries), str(step.threads)),
        **{name: fingerprint(value) for name, value in step.params.items()},
        **{name: digest(json.dumps(tree)) for name, tree in refs.items()},
    }


@cache
def library_version(name: str) -> str:
    """Read from the installed metadata, so that the library itself is not loaded."""
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        # Some libraries install under another distribution's name, as xgboost-cpu does.
        return ",".join(metadata.version(other) for other in metadata.packages_distributions().get(name, []))


@cache
def own_source(layer: str) -> str:
    """The digest of a layer's source and that of the layers below it. Any other name means the whole package."""
    below = LAYERS[: LAYERS.index(layer) + 1] if layer in LAYERS else (*LAYERS, "")
    specs = [util.find_spec(f"oofstack.{name}".rstrip(".")) for name in below]
    folders = [Path(spec.origin).parent for spec in specs if spec and spec.origin]
    return digest(*(path.read_bytes() for folder in folders for path in sorted(folder.rglob("*.py"))))
