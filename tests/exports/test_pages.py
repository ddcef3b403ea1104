"""The export dialog's form."""

import pytest

from curation.core.pages import REFUSAL_HEADER

SET_URL = "/projects/local/sets/slow/export/"
SELECTION_URL = "/projects/local/export/"


@pytest.mark.parametrize("url", [SET_URL, SELECTION_URL])
@pytest.mark.parametrize(("checkbox", "media"), [({}, False), ({"media": "on"}, True)])
def test_the_dialog_starts_a_job_with_the_chosen_options(varied_client, project, url, checkbox, media):
    form = {"all": 1, "format": "voc", "offers_label_sources": 1, "label_source": "model", **checkbox}
    assert varied_client.post(url, form).status_code == 200
    params = project.jobs.get(kind="commit_and_export").params
    assert (params["format"], params["media"], params["label_sources"]) == ("voc", media, ["model"])


@pytest.mark.parametrize("url", [SET_URL, SELECTION_URL])
def test_an_unknown_format_is_refused_and_starts_no_job(varied_client, project, url):
    response = varied_client.post(url, {"all": 1, "format": "tfrecord"}, headers={"HX-Request": "true"})
    assert REFUSAL_HEADER in response.headers
    assert response.text == 'Format: "tfrecord" is not a valid choice.'
    assert not project.jobs.filter(kind="commit_and_export").exists()
