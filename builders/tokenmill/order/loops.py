"""The refusal that every stream gives when a loop over it would be empty."""

from tokenmill.errors import UsageError


def second_loop_error(steps: int | None) -> UsageError:
    """Make the error for a new loop over a stream that an earlier loop has read to its end."""
    return UsageError(
        f"The stream has given all its {steps:,} steps, so another loop over it would be empty. "
        "For several passes, each shuffled anew, raise epochs and loop once. "
        "For the same batches again, call seek(0) first."
    )
