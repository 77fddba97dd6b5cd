"""The one rule for skipping finished work: a unit is finished when all of its outputs exist.

A unit's key, a hash of everything that affects its result, is in the name of at least one output.
Each output is written atomically, so one that exists is complete.
"""

from collections.abc import Callable, Iterable

from artauth.io.storage import StoragePath


def select_pending_units[Unit](
    units: Iterable[Unit], get_outputs: Callable[[Unit], Iterable[StoragePath]]
) -> list[Unit]:
    """Return the `units` that lack an output, in order. Each directory is listed once."""
    outputs_by_unit = [(unit, [*get_outputs(unit)]) for unit in units]
    directories = [*{path.parent for _, outputs in outputs_by_unit for path in outputs}]
    listings = (
        directories[0].map_concurrently(StoragePath.list_names, directories) if directories else []
    )
    names = dict(zip(directories, listings, strict=True))
    return [
        unit
        for unit, outputs in outputs_by_unit
        if any(path.name not in names[path.parent] for path in outputs)
    ]


def is_finished(outputs: Iterable[StoragePath]) -> bool:
    """Return whether all the `outputs` of one unit exist."""
    return not select_pending_units([outputs], iter)
