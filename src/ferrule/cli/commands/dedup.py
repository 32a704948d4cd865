from typing import TYPE_CHECKING, Annotated

from ferrule.cli.options import Data, Output, option
from ferrule.cli.terminal import counted

if TYPE_CHECKING:
    from ferrule.cli.job import Job

Similarity = Annotated[
    float, option("--similarity", value="NUMBER", help="The least cosine similarity of duplicates.")
]
Against = Annotated[
    str | None,
    option("--against", value="FILE", help="Find only the rows that have a match in this file."),
]
Prefer = Annotated[
    str | None,
    option("--prefer", value="ORDER", help="Keep the best copy: max:COLUMN or min:COLUMN."),
]
Where = Annotated[
    list[str] | None,
    option(
        "--where",
        value="TEST",
        help="Compare only rows that pass, such as 'lang=en' or 'site=query.site'. Repeatable.",
    ),
]
Clean = Annotated[
    str | None,
    option(
        "--clean",
        value="FILE",
        help="Write DATA here without its duplicates. FOLDER/ gets a file for each input file.",
    ),
]


def dedup(
    job: "Job",
    data: Data,
    similarity: Similarity = 0.95,
    output: Output = None,
    clean: Clean = None,
    against: Against = None,
    prefer: Prefer = None,
    where: Where = None,
) -> None:
    """Find groups of duplicate and near-duplicate rows."""
    from ferrule.algorithms.duplicates.cleaning import Cleaning
    from ferrule.algorithms.duplicates.find import duplicates
    from ferrule.algorithms.duplicates.result import in_column_order
    from ferrule.cli.job import describe
    from ferrule.cli.keep import Kept

    source = job.open(data)
    other = None if against is None else job.open_queries(against)
    kept = Kept(job.options.keep, output, row=source)
    with job.output(output) as report:
        if clean is not None:
            job.claim(clean)
            cleaning = Cleaning(source, clean, job.outputs, job.writer)
        how = {"similarity": similarity, "against": other, "prefer": prefer, "where": where or None}
        found = job.operation(duplicates)(source, **how)
        if clean is not None:
            cleaning.write(found.keep)
        if output is None:
            job.publish()  # Now, so that a reader that leaves early (`head`) does not cancel it.
        kept.write(found.to_arrow(), report, in_column_order)
    work, rows = describe(source), counted(len(found), "row")
    if other is None:
        outcome = f"{counted(found._groups or 0, 'group')} of {rows}"
        outcome += f", {found._dropped:,} of them redundant"
    else:
        work, outcome = f"{work} against {describe(other)}", f"{rows} with a match"
    job.summarize(f"{work}, similarity {similarity}", outcome, output, clean)
