"""Go on with a build by the rules that it was begun under.

Release 0.2 added a BOS only on request, and filled a budget with whole units. The command that made
such a dataset names no flag for either, so the saved plan has to tell.
"""

from dataclasses import replace

from tokenmill.building import folder
from tokenmill.building.saved_plan import SAMPLING, load_plan
from tokenmill.building.spec import BuildSpec


def as_begun(spec: BuildSpec, out: str) -> BuildSpec:
    """Return `spec`, with what it leaves open settled as it was for the documents in `out`."""
    if (plan := load_plan(out)) is None or not folder.has_work(folder.sizes(out)):
        return spec
    if spec.bos is None and not plan.settings.get("bos"):
        spec = replace(spec, bos=False)
    return replace(spec, whole_units=SAMPLING not in plan.settings)
