"""The routes of the pages for duplicates and embeddings. They lie under a project's address."""

from django.urls import path

from curation.enrichment import views

urlpatterns = [
    path("duplicates/", views.duplicates_page, name="duplicates"),
    path("duplicates/enrich/", views.enrich, name="enrich"),
    path("duplicates/keep-best/", views.keep_best, name="keep-best"),
    path("similar/", views.similar_page, name="similar"),
    path("embeddings/", views.embeddings_dialog, name="embeddings-dialog"),
    path("embeddings/compute/", views.compute_embeddings, name="compute-embeddings"),
    path("embeddings/upload/", views.upload_embeddings, name="upload-embeddings"),
    path("embeddings/delete/", views.delete_embeddings, name="delete-embeddings"),
    path("embeddings/pick-diverse/", views.pick_diverse, name="pick-diverse"),
    path("map/", views.map_page, name="map"),
    path("map/lasso/", views.lasso, name="lasso"),
    path("map/save/", views.save_lasso, name="save-lasso"),
]
