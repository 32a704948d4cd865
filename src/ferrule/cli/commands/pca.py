import warnings
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

from ferrule.cli.options import Data, Output, option
from ferrule.cli.terminal import counted
from ferrule.errors import InputError, SkippedRowsWarning

if TYPE_CHECKING:
    from ferrule.cli.job import Job

Components = Annotated[int, option("-n", value="COUNT", help="How many components.")]
PlotFile = Annotated[
    str | None, option("--plot", value="FILE", help="Draw the first two as .png, .svg or .pdf.")
]
Color = Annotated[
    str | None, option("--color", value="NAME", help="The column that colours the plot.")
]

_MOST_LISTED = 8


def pca(
    job: "Job",
    data: Data,
    components: Components = 2,
    output: Output = None,
    plot: PlotFile = None,
    color: Color = None,
) -> None:
    """Project the rows onto their directions of greatest variance."""
    import numpy as np

    from ferrule.algorithms.pca.fit import check_components, iter_transform, pca
    from ferrule.cli.coordinates import coordinates_table
    from ferrule.cli.job import describe
    from ferrule.cli.keep import Kept
    from ferrule.pictures.colors import Colors
    from ferrule.pictures.plot import Plot
    from ferrule.pictures.scene import Scene, component_names, in_a_plane

    if color is not None and plot is None:
        raise InputError("--color colours a plot. Add --plot FILE, or use --keep for the table.")
    bare = (output or "").lower().endswith(".npy")
    if bare and (job.options.keep or job.options.id):
        raise InputError(".npy holds only the coordinates. For --id and --keep, use .parquet.")
    source = job.open(data)
    source.require_width()
    check_components(components, source.width)
    kept, ids = Kept(job.options.keep, output, row=source), source.ids()
    colors = None if color is None else Colors.of_column(color, source.column(color))
    count = components if plot is None else max(components, min(2, source.width))

    with job.output(output) as writer:
        picture = None if plot is None else Plot(plot, job.outputs)
        model = job.operation(pca)(source, count)
        warnings.simplefilter("ignore", SkippedRowsWarning)  # Later passes skip the same.
        if picture:
            with closing(job.operation(iter_transform)(model, source)) as pieces:
                mapped = np.concatenate([in_a_plane(points) for _, points in pieces])
            axes = component_names(model.explained_variance_ratio)
            title = source.files[0].basename if len(source.files) == 1 else source.name
            picture.draw(Scene(mapped, title, axes, colors))
        if output is None:
            job.publish()  # Now, so that a reader that leaves early (`head`) does not cancel it.
        with closing(job.operation(iter_transform)(model, source)) as pieces:
            for first, points in pieces:
                table = coordinates_table(first, points[:, :components], ids, bare=bare)
                kept.write(table, writer)

    shares = model.explained_variance_ratio[:components]
    outcome = f"{shares.sum():.1%} of the variance in {counted(components, 'component')}"
    if components > 1:
        listed = [f"{share:.1%}" for share in shares[:_MOST_LISTED]]
        outcome += f" ({', '.join(listed + ['...'] * (components > _MOST_LISTED))})"
    job.summarize(describe(source), outcome, output, plot)
