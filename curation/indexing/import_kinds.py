"""The step that previews an uploaded file of which the user has not said whether it holds annotations or metadata."""

from curation.formats.readers import table_files
from curation.indexing.imports import import_annotations, import_metadata
from curation.jobs.lease import Lease, job_step
from scenebox.errors import InvalidInput

METADATA_SUFFIXES = (*table_files.READER.suffixes, *table_files.TEXT_READER.suffixes)


@job_step("preview_either_kind")
def preview_either_kind(lease: Lease) -> None:
    """Preview the file's annotations or, if it has none, its metadata. The result's `holds` says which."""
    try:
        import_annotations(lease)
    except InvalidInput as error:
        # What was wrong with it as annotations says more than that it is no table.
        try:
            import_metadata(lease)
        except InvalidInput:
            if error.problems:
                raise error from None
            raise
        lease.conclude(holds="metadata")
    else:
        lease.conclude(holds="annotations")
