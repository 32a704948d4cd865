from typing import TYPE_CHECKING, Annotated

from ferrule.cli.options import Data, Output, option
from ferrule.cli.terminal import counted, say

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
    str | None, option("--plot", value="FILE", help="Draw a map of the clusters, such as map.png.")
]


def kmeans(
    job: "Job",
    data: Data,
    clusters: Clusters,
    output: Output = None,
    centroids: Centroids = None,
    plot: Plot = None,
    metric: Metric = "euclidean",
    init: Init = "k-means++",
    iterations: Iterations = 100,
    tolerance: Tolerance = 1e-4,
    seed: Seed = 0,
) -> None:
    """Group the rows into k clusters."""
    from ferrule.algorithms.kmeans import fit
    from ferrule.cli import clusters as parts
    from ferrule.cli.job import describe
    from ferrule.cli.keep import Kept
    from ferrule.cli.plot import open_plot

    job.expect(metric, bits=False)
    source = job.open(data)
    start = parts.open_start(job, init)
    kept = Kept(job.options.keep, output, row=source)
    with job.output(output) as report:
        centres = None if centroids is None else job.writer(centroids)
        picture = open_plot(job, plot)
        result = job.operation(fit.kmeans)(
            source, clusters, metric=metric, init=start, iterations=iterations,
            tolerance=tolerance, seed=seed,
        )  # fmt: skip
        if centres is not None:
            centres.write(parts.centroid_table(result))
        if picture is not None:
            parts.draw(picture, job, source, result)
        if output is None:
            job.publish()  # Now, so that a reader that leaves early (`head`) does not cancel them.
        kept.write(result.to_arrow(), report)
    if not job.options.quiet:
        say(parts.sizes_text(result))
    outcome = (
        f"{counted(clusters, 'cluster')}, inertia {result.inertia:.6g} "
        f"after {counted(result.iterations, 'iteration')}"
    )
    job.summarize(describe(source), outcome, output, centroids, plot)
