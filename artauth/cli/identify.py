"""`artauth identify`."""

from artauth.cli import options
from artauth.cli.formatting import format_identification
from artauth.cli.job import Job, add_shared_options


@add_shared_options("strict", "encoding", "columns", "json")
def identify_images(
    job: Job,
    images: options.ImagesArgument,
    registry: options.RegistryDirectory,
    milvus: options.MilvusUri = None,
) -> None:
    """Identify the enrolled work in each photograph by its cracks."""
    from artauth.craquelure.registry.pipeline import iterate_identifications

    for result in iterate_identifications(
        job.open_collection(images), registry, milvus, job.options
    ):
        job.print_result(result.model_dump(), format_identification(result))
