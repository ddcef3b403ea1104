"""The routes of the panels for duplicates and embeddings. They lie under a project's address."""

from django.urls import path

from curation.enrichment import views

urlpatterns = [
    path("duplicates/", views.redirect_to_panel, {"panel": "duplicates", "duplicates": "all"}, name="duplicates"),
    path("duplicates/enrich/", views.enrich, name="enrich"),
    path("duplicates/keep-best/", views.keep_best, name="keep-best"),
    path("similar/", views.redirect_to_panel, {"panel": "similar"}, name="similar"),
    path("similar/images/", views.store_query_image, name="query-images"),
    path("similar/images/<slug:key>/thumbnail", views.query_image_thumbnail, name="query-image"),
    path("embeddings/", views.embeddings_dialog, name="embeddings-dialog"),
    path("embeddings/compute/", views.compute_embeddings, name="compute-embeddings"),
    path("embeddings/upload/", views.upload_embeddings, name="upload-embeddings"),
    path("embeddings/delete/", views.delete_embeddings, name="delete-embeddings"),
    path("embeddings/pick-diverse/", views.pick_diverse, name="pick-diverse"),
    path("map/", views.redirect_to_panel, {"panel": "map"}, name="map"),
    path("map/lasso/", views.lasso, name="lasso"),
    path("map/save/", views.save_lasso, name="save-lasso"),
]
