"""Ways to pack versions, and to look at what they stream and store."""

from urllib.parse import urlsplit

from tests.support.waiting import wait_until


def ids_in(batches):
    return [entry["asset"]["id"] for _, metadata, _ in batches for entry in metadata]


def shard_names(streamable_set):
    return {urlsplit(url).path.rpartition("/")[2] for url in streamable_set.shard_urls()}


def pack_in_format_1(server, sec, set_id, compression="auto"):
    """Ask for a set as a released client does, and return it as today's client then gets it."""
    request = {"set_id": sec.commit_set(set_id), "compression": compression}
    path = f"projects/{sec.project}/streamable-sets/"
    wait_until(lambda: server.api("POST", path, json=request).json()["manifest"], "the shards")
    return sec.get_streamable_set(**request)


def list_files(server, sec, folder):
    """Return the paths of the files in one folder of the project's store."""
    script = f"print(Project.objects.get(name={sec.project!r}).pk)"
    project_id = server.manage("shell", "-v", "0", "-c", script).strip()
    return sorted((server.data_dir / "store" / "projects" / project_id / folder).glob("[!.]*"))
