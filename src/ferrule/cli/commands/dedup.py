from typing import TYPE_CHECKING, Annotated

from ferrule.cli.options import Data, Output, option
from ferrule.cli.terminal import counted

if TYPE_CHECKING:
    from ferrule.cli.job import Job

Similarity = Annotated[
    float, option("--similarity", value="NUMBER", help="The least cosine similarity of duplicates.")
]
Clean = Annotated[
    str | None, option("--clean", value="FILE", help="Write DATA here without its duplicates.")
]


def dedup(
    job: "Job",
    data: Data,
    similarity: Similarity = 0.95,
    output: Output = None,
    clean: Clean = None,
) -> None:
    """Find groups of duplicate and near-duplicate rows."""
    from ferrule.algorithms.duplicates.find import duplicates
    from ferrule.cli.cleaning import count_groups, redundant_rows, without_rows
    from ferrule.cli.job import describe
    from ferrule.cli.keep import Kept
    from ferrule.tables.writers.writer import writes_cells

    source = job.open(data)
    kept = Kept(job.options.keep, output, row=source)
    with job.output(output) as report:
        cleaned = None if clean is None else job.writer(clean)
        groups = job.operation(duplicates)(source, similarity=similarity).to_arrow()
        redundant = redundant_rows(groups)
        if cleaned is not None:
            for batch in without_rows(source, redundant, writes_cells(clean)):
                cleaned.write(batch)
        if output is None:
            job.publish()  # Now, so that a reader that leaves early (`head`) does not cancel it.
        kept.write(groups, report)
    outcome = (
        f"{counted(count_groups(groups), 'group')} of {counted(groups.num_rows, 'row')}, "
        f"{len(redundant):,} of them redundant"
    )
    job.summarize(f"{describe(source)}, similarity {similarity}", outcome, output, clean)
