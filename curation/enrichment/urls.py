from django.urls import path

from curation.enrichment.views import duplicates, embeddings, plot

urlpatterns = [
    path("duplicates/", duplicates.duplicates, name="duplicates"),
    path("duplicates/enrich/", duplicates.enrich, name="enrich"),
    path("duplicates/keep-best/", duplicates.keep_best, name="keep-best"),
    path("similar/", embeddings.similar, name="similar"),
    path("embeddings/", embeddings.embeddings_dialog, name="embeddings-dialog"),
    path("embeddings/compute/", embeddings.compute, name="compute-embeddings"),
    path("embeddings/upload/", embeddings.upload, name="upload-embeddings"),
    path("embeddings/delete/", embeddings.delete, name="delete-embeddings"),
    path("embeddings/pick-diverse/", embeddings.pick_diverse, name="pick-diverse"),
    path("map/", plot.plot, name="map"),
    path("map/lasso/", plot.lasso, name="lasso"),
    path("map/save/", plot.save_lasso, name="save-lasso"),
]
