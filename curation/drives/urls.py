"""The routes of the viewer of all sensors. They lie under a project's address."""

from django.urls import path

from curation.drives import views

urlpatterns = [
    path("drive/", views.drive, name="drive"),
    path("drive/frame/", views.frame, name="drive-frame"),
    path("drive/timeline/", views.lanes, name="drive-timeline"),
    path("drive/points", views.projected_points, name="projected-points"),
]
