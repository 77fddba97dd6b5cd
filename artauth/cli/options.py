"""Arguments and options that several commands share."""

from typing import Annotated

from typer import Argument, Option

CollectionArgument = Annotated[
    str,
    Argument(
        metavar="COLLECTION",
        description="A directory with a subdirectory per artist, or a catalogue; local, s3:// or gs://.",
    ),
]
ImagesArgument = Annotated[
    list[str], Argument(metavar="IMAGE...", description="Image files, directories or catalogues.")
]
ArtistModelArgument = Annotated[
    str, Argument(metavar="MODEL", description="The output of artauth train artists.")
]

OutputDirectory = Annotated[
    str, Option(metavar="DIR", description="The output directory. A rerun resumes it.")
]
ModelOutputDirectory = Annotated[
    str, Option(metavar="MODEL", description="The output directory for the model.")
]
RayAddress = Annotated[
    str | None,
    Option(
        "--address",
        metavar="ADDRESS",
        description="A Ray cluster, or 'local'. [default: RAY_ADDRESS, else this machine]",
    ),
]
Overwrite = Annotated[
    bool, Option("--overwrite", description="Replace any existing result in --out.")
]
Strict = Annotated[
    bool, Option("--strict", description="Fail on an unreadable image instead of skipping it.")
]
Encoding = Annotated[
    str, Option(metavar="NAME", description="The text encoding of a CSV or TSV catalogue.")
]
Columns = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="FIELD=HEADER",
        description="The catalogue column of FIELD; an empty HEADER ignores FIELD. Repeatable.",
    ),
]
Json = Annotated[
    bool, Option("--json", description="Print one JSON object per line on standard output.")
]
Quiet = Annotated[
    bool, Option("--quiet", "-q", description="Print only results, warnings and errors.")
]
Verbose = Annotated[
    bool,
    Option("--verbose", "-v", description="Also print timestamps, stage durations and tracebacks."),
]

PxPerCm = Annotated[
    float | None,
    Option(
        metavar="SCALE", description="A common scale for paintings; requires width_cm or height_cm."
    ),
]
Mpp = Annotated[
    float | None,
    Option(metavar="SCALE", description="A common scale for slides, in micrometres per pixel."),
]

Weights = Annotated[
    str | None, Option(metavar="FILE", description="The backbone's weights, instead of a download.")
]
Epochs = Annotated[
    int | None, Option(metavar="N", description="The number of epochs. [default: set by --recipe]")
]
Workers = Annotated[
    int | None,
    Option(metavar="N", description="The number of training workers. [default: one per GPU, or 1]"),
]
Gpu = Annotated[bool, Option("--gpu", description="Wait for GPUs if the cluster has none yet.")]
Seed = Annotated[
    int, Option(metavar="N", description="The random seed for splitting and sampling.")
]

RegistryDirectory = Annotated[
    str,
    Option("--registry", metavar="DIR", description="The registry: a directory, s3:// or gs://."),
]
MilvusUri = Annotated[
    str | None,
    Option(
        "--milvus",
        metavar="URI",
        description="A Milvus server. [default: ARTAUTH_MILVUS, else embedded]",
    ),
]
CrackModel = Annotated[
    str | None,
    Option(
        "--model",
        metavar="MODEL",
        description="The output of artauth train cracks. [default: the built-in model]",
    ),
]
