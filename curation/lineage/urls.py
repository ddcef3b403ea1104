from django.urls import path

from curation.lineage import views

urlpatterns = [path("sets/<str:set_id>/lineage/", views.set_lineage, name="set-lineage")]
