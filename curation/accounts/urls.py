"""The routes for signing in and for tokens, and those of a project's members and audit log."""

from django.contrib.auth.views import LoginView, LogoutView
from django.urls import path

from curation.accounts import views

server_urlpatterns = [
    path("", views.home, name="home"),
    path("sign-in/", LoginView.as_view(template_name="accounts/sign_in.html"), name="sign-in"),
    path("sign-in/<str:code>/", views.sign_in_with_link, name="sign-in-link"),
    path("sign-out/", LogoutView.as_view(), name="sign-out"),
    path("tokens/", views.token_list, name="tokens"),
    path("tokens/make/", views.make_token, name="make-token"),
    path("tokens/<int:token_id>/revoke/", views.revoke_token, name="revoke-token"),
]
urlpatterns = [
    path("members/", views.member_list, name="members"),
    path("members/role/", views.set_role, name="set-role"),
    path("audit-log/", views.audit_log, name="audit-log"),
]
