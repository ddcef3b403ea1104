"""The input of the pages for runs and for predicting."""

from django import forms

from curation.core.forms import ApiField, PageForm, QueryField
from curation.runs.models import Loader
from curation.runs.serializers import PredictSerializer


class RunFilterForm(PageForm):
    name = forms.CharField(required=False)
    version = forms.CharField(required=False)
    asset = forms.CharField(required=False)


class PurposeForm(PageForm):
    purpose = forms.ChoiceField(choices=Loader.Purpose)


class QueryForm(PageForm):
    q = QueryField()


class PredictForm(PageForm):
    model = ApiField(PredictSerializer, "model")
    label_source = ApiField(PredictSerializer, "label_source")
    min_confidence = ApiField(PredictSerializer, "min_confidence", label="Least confidence")
