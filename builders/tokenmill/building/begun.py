"""Go on with a build by the rules that it was begun under.

Release 0.2 added a BOS only on request, filled a budget with whole units, took text named `eval` as
test data, and let a flag that had no effect pass. The command that made such a dataset names none
of this, so the saved plan has to tell.
"""

from dataclasses import replace

from tokenmill.building import folder
from tokenmill.building.saved_plan import RELEASED_VERSION, SAMPLING, load_plan
from tokenmill.building.spec import BuildSpec
from tokenmill.recipes import Group
from tokenmill.splits import says_eval


def as_begun(spec: BuildSpec, out: str) -> BuildSpec:
    """Return `spec`, with what it leaves open settled as it was for the documents in `out`."""
    if (plan := load_plan(out)) is None or not folder.has_work(folder.sizes(out)):
        return spec
    if spec.bos is None and not plan.settings.get("bos"):
        spec = replace(spec, bos=False)
    if plan.version == RELEASED_VERSION or plan.begun_by_0_2:
        stored = plan.files[: len(plan.settings["feeds"])]  # those of the reserve come last
        spec = replace(spec, read_by_0_2=frozenset(name for of in stored for name, _, _ in of))
    return replace(spec, whole_units=SAMPLING not in plan.settings)


def with_begun_validation(group: Group, spec: BuildSpec) -> Group:
    """Keep out of validation the files named `eval` that release 0.2 held out as test data."""
    if spec.read_by_0_2 is None or not group.holdout:
        return group
    tests = [f for f in group.holdout if says_eval(f.name) and f.name not in spec.read_by_0_2]
    if not tests:
        return group
    return replace(
        group,
        notes=(f"{tests[0].name} is held out as test data, as when this build was begun.",),
        holdout=tuple(file for file in group.holdout if file not in tests) or None,
        unused_held_out=(*group.unused_held_out, *tests),
    )
