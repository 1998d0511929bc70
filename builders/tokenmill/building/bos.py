"""Keep a build that began without a BOS as it is, whatever the tokenizer's template says.

Release 0.2 added a BOS only on request, so the command that made such a dataset names no flag.
"""

from dataclasses import replace

from tokenmill.building import folder
from tokenmill.building.saved_plan import load_plan
from tokenmill.building.spec import BuildSpec


def as_begun(spec: BuildSpec, out: str) -> BuildSpec:
    """Return `spec`, with no BOS if it leaves that open and `out` holds documents without one."""
    if spec.bos is not None or (plan := load_plan(out)) is None or plan.settings.get("bos"):
        return spec
    return replace(spec, bos=False) if folder.has_work(folder.sizes(out)) else spec
