"""The filters of the list of jobs and of a job's problems, and the choice when cancelling."""

from django import forms

from curation.core.forms import PageForm
from curation.jobs.models import Job

STATE_FILTERS = {"active": Job.ACTIVE, "failed": (Job.State.FAILED, Job.State.CANCELLED)}


class JobFilterForm(PageForm):
    state = forms.ChoiceField(choices={name: name for name in STATE_FILTERS}, required=False)


class CancelJobForm(PageForm):
    for_everyone = forms.BooleanField(required=False)


class ProblemFilterForm(PageForm):
    problem = forms.CharField(required=False)
