"""The routes for signing in and for tokens, and those of a project's members and audit log."""

from django.contrib.auth.views import LogoutView
from django.urls import path

from curation.accounts import audit_views, views

server_urlpatterns = [
    path("", views.home, name="home"),
    path("sign-in/", views.SignInView.as_view(), name="sign-in"),
    path("sign-in/<str:code>/", views.sign_in_with_link, name="sign-in-link"),
    path("sign-out/", LogoutView.as_view(), name="sign-out"),
    path("sso/start/", views.start_sign_on, name="sso-start"),
    path("sso/connect/", views.connect_sign_on, name="sso-connect"),
    path("sso/callback/", views.finish_sign_on, name="sso-callback"),
    path("welcome/", views.welcome, name="welcome"),
    path("profile/", views.profile, name="profile"),
    path("profile/password/", views.change_password, name="change-password"),
    path("reset/<str:code>/", views.reset_password, name="reset-password"),
    path("invitation/<str:code>/", views.accept_invitation, name="invitation"),
    path("new-project/", views.new_project, name="new-project"),
    path("users/", views.user_list, name="users"),
    path("users/change/", views.update_user, name="change-user"),
    path("users/delete/", views.delete_user, name="delete-user"),
    path("users/reset-link/", views.make_reset_link, name="make-reset-link"),
    path("audit-log/", audit_views.server_log, name="server-audit-log"),
    path("audit-log/export/", audit_views.export_server_log, name="export-server-audit-log"),
    path("tokens/", views.token_list, name="tokens"),
    path("tokens/make/", views.make_token, name="make-token"),
    path("tokens/<int:token_id>/revoke/", views.revoke_token, name="revoke-token"),
]
urlpatterns = [
    path("members/", views.member_list, name="members"),
    path("members/role/", views.set_role, name="set-role"),
    path("members/add/", views.add_member, name="add-member"),
    path("members/group-role/", views.set_group_role, name="set-group-role"),
    path("members/invite/", views.invite, name="invite"),
    path("members/invitations/<int:invitation_id>/withdraw/", views.withdraw_invitation, name="withdraw-invitation"),
    path("audit-log/", audit_views.project_log, name="audit-log"),
    path("audit-log/export/", audit_views.export_project_log, name="export-audit-log"),
]
