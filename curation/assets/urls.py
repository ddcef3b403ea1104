"""The route by which signed URLs reach files."""

from django.urls import path

from curation.assets import views

urlpatterns = [path("files/<str:grant>/<str:name>", views.signed_file, name="file")]
