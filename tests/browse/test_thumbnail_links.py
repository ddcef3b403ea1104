"""The grid's signed links to thumbnails."""

from django.contrib.auth.models import User

from curation.assets.changes import AssetChange
from curation.assets.probing import probe_assets
from curation.assets.writes import write_assets
from curation.browse.tiles import ThumbnailUrls
from tests.support.images import write_image


def test_a_thumbnail_that_has_been_made_takes_no_statement(project, client, tmp_path, django_assert_num_queries):
    changes = [AssetChange(str(write_image(tmp_path / "source" / "a.jpg")), project.sources.get().pk)]
    probe_assets(project, changes)
    write_assets(project, changes)
    link = ThumbnailUrls(project).url(project.assets.get().properties)
    client.force_login(User.objects.create(username="anybody"))
    thumbnail = client.get(link).content
    with django_assert_num_queries(0):
        assert client.get(link).content == thumbnail
