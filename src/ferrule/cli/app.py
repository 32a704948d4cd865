"""The list of commands.

A command's module imports NumPy, pyarrow and the search inside its function, so that `--help` is
quick and the device can open while they load.
"""

from typing import Annotated

import typer

import ferrule
from ferrule.cli.commands import dedup, doctor, index, index_changes, kmeans, knn, pca, within
from ferrule.cli.options import with_job

_FOR_VECTORS = ("column", "dims", "decode", "skip_invalid")

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"ferrule {ferrule.__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Search and group the vectors in files, on the GPU if there is one."""


app.command()(with_job(knn.knn, on_cluster=True))
app.command()(with_job(within.within, on_cluster=True))
app.command()(with_job(dedup.dedup, on_cluster=True))
app.command()(with_job(kmeans.kmeans, on_cluster=True))
app.command()(with_job(pca.pca, on_cluster=True))
app.command()(doctor.doctor)

indexes = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
indexes.command()(with_job(index.build))
indexes.command()(with_job(index.search))
indexes.command()(with_job(index_changes.add, without=["raw"]))
indexes.command()(with_job(index_changes.remove, without=[*_FOR_VECTORS, "keep", "raw"]))
indexes.command()(with_job(index_changes.calibrate, without=["keep", "raw"]))
indexes.command()(index.info)
app.add_typer(indexes, name="index", help="Build, search, change and inspect saved indexes.")
