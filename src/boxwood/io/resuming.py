"""The rule for resuming, which training, labelling and comparing share.

A job stores the identity of its inputs and options beside its partial results, and continues from
them only when it is run again with the same identity.
"""

import hashlib
from pathlib import Path

from boxwood.errors import OutputError


def run_identity(*values: object) -> str:
    """A digest of the plain values that decide a job's result."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()


def can_resume(path: Path, recorded: object, identity: str, *, force: bool = False) -> bool:
    """Whether the earlier work in `path` belongs to this job.

    Args:
        recorded: The identity that was stored with that work.
        force: Return False for another job's work, so that the caller replaces it.

    Raises:
        OutputError: If it is another job's work, and `force` is not set.
    """
    if recorded != identity and not force:
        raise OutputError(
            f"{path}: is from a run with other inputs, settings or seed. Give the same as then, "
            "choose another --out, or start again with --force."
        )
    return recorded == identity
