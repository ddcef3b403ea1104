from django.urls import URLPattern, URLResolver, include, path

from curation.labeling import views

_round_patterns = [
    path("", views.round_page, name="round"),
    path("poll/", views.poll, name="poll-round"),
    path("cancel/", views.cancel, name="cancel-round"),
    path("links/", views.revoke_links, name="revoke-links"),
    path("accept-all/", views.accept_all, name="accept-all"),
    path("resend/", views.resend, name="resend-round"),
    path("review/", views.next_review, name="next-review"),
    path("review/<str:asset_id>/", views.review_page, name="review"),
    path("review/<str:asset_id>/decide/", views.decide, name="decide"),
]
urlpatterns: list[URLPattern | URLResolver] = [
    path("", views.round_list, name="labeling"),
    path("account/", views.account_dialog, name="account-dialog"),
    path("account/save/", views.save_account, name="save-account"),
    path("account/test/", views.test_account, name="test-account"),
    path("schema/", views.schema_dialog, name="schema-dialog"),
    path("schema/save/", views.save_schema, name="save-schema"),
    path("selection/", views.send_selection, name="send-selection"),
    path("sets/<str:set_id>/", views.send_dialog, name="send-dialog"),
    path("sets/<str:set_id>/send/", views.send, name="send-set"),
    path("<int:number>/", include(_round_patterns)),
]
