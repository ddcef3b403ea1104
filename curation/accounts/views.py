from django.contrib import auth, messages
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.views import LoginView, LogoutView
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import path
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET

from curation.accounts.services import redeem_sign_in_code


@login_not_required
@require_GET
@never_cache
def sign_in_with_link(request: HttpRequest, code: str) -> HttpResponse:
    if user := redeem_sign_in_code(code):
        auth.login(request, user, "django.contrib.auth.backends.ModelBackend")
    elif not request.user.is_authenticated:
        messages.error(request, "This sign-in link has been used or has expired.")
        return redirect("sign-in")
    return redirect("home")


urlpatterns = [
    path("sign-in/", LoginView.as_view(template_name="accounts/sign_in.html"), name="sign-in"),
    path("sign-in/<str:code>/", sign_in_with_link, name="sign-in-link"),
    path("sign-out/", LogoutView.as_view(), name="sign-out"),
]
