from django.urls import URLPattern, URLResolver, include, path

from curation.labeling.views import review, rounds, setup

_of_round = [
    path("", rounds.round_page, name="round"),
    path("poll/", rounds.poll, name="poll-round"),
    path("cancel/", rounds.cancel, name="cancel-round"),
    path("links/", rounds.revoke_links, name="revoke-links"),
    path("accept-all/", rounds.accept_all, name="accept-all"),
    path("resend/", rounds.resend, name="resend-round"),
    path("review/", review.next_review, name="next-review"),
    path("review/<str:asset_id>/", review.review_page, name="review"),
    path("review/<str:asset_id>/decide/", review.decide, name="decide"),
]
urlpatterns: list[URLPattern | URLResolver] = [
    path("", rounds.round_list, name="labeling"),
    path("account/", setup.account_dialog, name="account-dialog"),
    path("account/save/", setup.save_account, name="save-account"),
    path("account/test/", setup.test_account, name="test-account"),
    path("schema/", setup.schema_dialog, name="schema-dialog"),
    path("schema/save/", setup.save_schema, name="save-schema"),
    path("sets/<str:set_id>/", rounds.send_dialog, name="send-dialog"),
    path("sets/<str:set_id>/send/", rounds.send, name="send-set"),
    path("<int:number>/", include(_of_round)),
]
