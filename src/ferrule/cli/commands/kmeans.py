import sys
from typing import TYPE_CHECKING, Annotated

from ferrule.cli.options import Data, Output, option
from ferrule.cli.terminal import counted, say
from ferrule.errors import InputError

if TYPE_CHECKING:
    from ferrule.cli.job import Job

Clusters = Annotated[int, option("-k", "--clusters", value="COUNT", help="How many clusters.")]
Metric = Annotated[str, option("--metric", value="NAME", help="euclidean or cosine.")]
Init = Annotated[
    str, option("--init", value="START", help="k-means++, random, or a file of centroids.")
]
Iterations = Annotated[int, option("--iterations", value="COUNT", help="The most iterations.")]
Tolerance = Annotated[
    float,
    option("--tolerance", value="NUMBER", help="Stop when inertia falls by less than this share."),
]
Seed = Annotated[int, option("--seed", value="NUMBER", help="The same seed gives the same result.")]
Centroids = Annotated[
    str | None,
    option("--centroids", value="FILE", help="Write each cluster's size and centroid here."),
]
Plot = Annotated[
    str | None,
    option("--plot", value="FILE", help="Draw a map of the clusters: .png, .svg, .pdf or .html."),
]
Layout = Annotated[
    str | None,
    option("--layout", value="NAME", help="How the map places rows: neighbors (t-SNE) or pca."),
]
Label = Annotated[
    str | None,
    option("--label", value="COLUMN", help="The text that names clusters, points and examples."),
]
Examples = Annotated[
    int | None, option("--examples", value="COUNT", help="Print each cluster's most typical rows.")
]


def kmeans(
    job: "Job",
    data: Data,
    clusters: Clusters,
    output: Output = None,
    centroids: Centroids = None,
    plot: Plot = None,
    layout: Layout = None,
    label: Label = None,
    examples: Examples = None,
    metric: Metric = "euclidean",
    init: Init = "k-means++",
    iterations: Iterations = 100,
    tolerance: Tolerance = 1e-4,
    seed: Seed = 0,
) -> None:
    """Group the rows into k clusters."""
    from ferrule.algorithms.kmeans import fit
    from ferrule.algorithms.maps.clusters import ClusterMap
    from ferrule.algorithms.maps.texts import label_column
    from ferrule.cli import clusters as parts
    from ferrule.cli.job import describe
    from ferrule.cli.keep import Kept
    from ferrule.core.arguments import whole_number

    if layout is not None and plot is None:
        raise InputError("--layout places the rows of a map. Add --plot FILE.")
    if label is not None and plot is None and examples is None:
        raise InputError(
            "--label names the rows of --plot and --examples. Add one, or use --keep for the table."
        )
    if examples is not None:
        whole_number(examples, "--examples")
    job.expect(metric, bits=False)
    source = job.open(data)
    start = parts.open_start(job, init)
    kept = Kept(job.options.keep, output, row=source)
    texts = source.ids() if label is None else label_column(source, label)
    with job.output(output) as report:
        centres = None if centroids is None else job.writer(centroids)
        picture = None if plot is None else ClusterMap(source, plot, job.outputs, layout, label)
        result = job.operation(fit.kmeans)(
            source, clusters, metric=metric, init=start, iterations=iterations,
            tolerance=tolerance, seed=seed,
        )  # fmt: skip
        if centres is not None:
            centres.write(parts.centroid_table(result))
        if picture is not None:
            picture.draw(result, job.computing, job.operation)
        if output is None:
            job.publish()  # Now, so that a reader that leaves early (`head`) does not cancel them.
        kept.write(result.to_arrow(), report)
    if examples is not None:  # Without -o, standard output has the table.
        parts.print_examples(result, examples, texts, sys.stderr if output is None else sys.stdout)
    if not job.options.quiet:
        say(parts.sizes_text(result))
    outcome = (
        f"{counted(clusters, 'cluster')}, inertia {result.inertia:.6g} "
        f"after {counted(result.iterations, 'iteration')}"
    )
    job.summarize(describe(source), outcome, output, centroids, plot)
