"""The base of the pages' forms, and that a bad value on a page is an error and never a default."""

import pytest
from django import forms
from django.http import QueryDict
from rest_framework import serializers

from curation.core.forms import ApiField, PageForm
from curation.sets.services import create_set
from scenebox import InvalidInput
from tests.support.callers import signed_in, user


class OrderSerializer(serializers.Serializer):
    count = serializers.IntegerField(default=3, min_value=1, max_value=9)
    name = serializers.CharField(max_length=5)
    tags = serializers.ListField(child=serializers.CharField(max_length=2), default=list)


class OrderForm(PageForm):
    count = ApiField(OrderSerializer, "count")
    name = ApiField(OrderSerializer, "name")
    tag = ApiField(OrderSerializer, "tags")
    size = forms.IntegerField(required=False, initial=7)


def test_blank_fields_take_the_defaults_of_the_api_and_of_the_form():
    data = OrderForm(QueryDict("name=+a+&count=+&size=&tag=x&tag=")).validated_data()
    assert data == {"count": 3, "name": "a", "tag": ["x"], "size": 7}


@pytest.mark.parametrize(
    ("parameters", "field"),
    [
        ("name=a&count=many", "count"),
        ("name=a&count=10", "count"),
        ("name=a&count=1.5", "count"),
        ("name=a&size=1e", "size"),
        ("name=a&tag=xyz", "tag"),
        ("name=abcdef", "name"),
        ("name=a%00", "name"),
        ("count=2", "name"),
    ],
)
def test_a_value_that_the_api_refuses_is_refused_under_its_fields_name(parameters, field):
    with pytest.raises(InvalidInput, match=f"^{field.capitalize()}: ") as refusal:
        OrderForm(QueryDict(parameters)).validated_data()
    assert list(refusal.value.details["fields"]) == [field]


@pytest.mark.parametrize(
    ("address", "label"),
    [
        ("?at=-1", "Position"),
        ("?mode=crops", "Mode"),
        ("facet/?field=asset.type&limit=ten", "Limit"),
        ("jobs/?state=sleeping", "State"),
        ("jobs/?page=0", "Page"),
        ("sets/?page=two", "Page"),
        ("sets/cars/?page=1.5", "Page"),
        ("audit-log/?page=x", "Page"),
    ],
)
def test_a_bad_parameter_in_a_pages_address_is_named(project, address, label):
    create_set(project, None, "cars")
    response = signed_in(user(project, "administrator")).get(f"/projects/local/{address}")
    assert response.status_code == 400
    assert f"{label}: " in response.text


def test_a_refused_form_changes_nothing(project):
    cars = create_set(project, None, "cars")
    browser = signed_in(user(project, "curator"))
    browser.post("/projects/local/sets/cars/lock/", {"locked": "true"})
    assert browser.post("/projects/local/sets/cars/lock/", {"locked": "maybe"}).status_code == 400
    assert browser.post("/projects/local/sets/cars/pack/", {"message": "x" * 10_001}).status_code == 400
    cars.refresh_from_db()
    assert cars.locked
    assert not project.jobs.exists()
