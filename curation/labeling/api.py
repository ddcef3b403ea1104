"""The REST API of vendor accounts, label schemas and labeling rounds."""

from typing import Any

from django.urls import path
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts.access import Access
from curation.core.api import ApiView
from curation.jobs.serializers import JobSerializer, job_started
from curation.labeling import serializers, services
from curation.labeling.models import Round, VendorAccount
from curation.labeling.progress import COUNTS, count_items, find_round, get_items, get_rounds
from curation.labeling.review import Decision
from curation.labeling.schemas import clean_schema


class AccountView(ApiView):
    """The base of the views that save an account."""

    def save(self, account: VendorAccount, data: dict[str, Any], status: int = 200) -> Response:
        secret = data.pop("secret")
        webhook_secret = data.pop("webhook_secret")
        for name, value in data.items():
            setattr(account, name, value)
        services.save_account(account, secret, webhook_secret, self.request.build_absolute_uri("/"))
        return Response(serializers.AccountSerializer(account).data, status=status)


class Accounts(AccountView):
    access = {"get": Access.READ, "post": Access.ADMINISTER}
    audit_actions = {"post": "Add an account at a vendor"}

    @extend_schema(responses=serializers.AccountSerializer(many=True))
    def get(self, request: Request, project: str) -> Response:
        """List the project's vendor accounts, without their secrets."""
        return self.paginate(self.project.vendor_accounts.all(), serializers.AccountSerializer)

    @extend_schema(request=serializers.NewAccountSerializer, responses={201: serializers.AccountSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Add an account at a vendor."""
        return self.save(VendorAccount(project=self.project), self.body(serializers.NewAccountSerializer), 201)


class AccountDetail(AccountView):
    access = {"patch": Access.ADMINISTER, "delete": Access.ADMINISTER}
    audit_actions = {"patch": "Change an account, or replace its key", "delete": "Delete an account that has no rounds"}

    @extend_schema(request=serializers.AccountChangeSerializer, responses=serializers.AccountSerializer)
    def patch(self, request: Request, project: str, name: str) -> Response:
        """Change an account, or replace its key."""
        return self.save(services.find_account(self.project, name), self.body(serializers.AccountChangeSerializer))

    @extend_schema(responses={204: None})
    def delete(self, request: Request, project: str, name: str) -> Response:
        """Delete an account that has no rounds."""
        services.delete_account(services.find_account(self.project, name))
        return Response(status=204)


class AccountTest(ApiView):
    access = {"post": Access.ADMINISTER}
    audit_actions = {"post": "Call the vendor with the account's key"}

    @extend_schema(request=None, responses=serializers.MessageSerializer)
    def post(self, request: Request, project: str, name: str) -> Response:
        """Call the vendor with the account's key. Nothing is changed there."""
        return Response({"message": services.check_account(services.find_account(self.project, name))})


class Schemas(ApiView):
    access = {"get": Access.READ, "post": Access.WRITE}
    audit_actions = {"post": "Save a label schema, in place of one with the same name"}

    @extend_schema(responses=serializers.LabelSchemaSerializer(many=True))
    def get(self, request: Request, project: str) -> Response:
        """List the project's label schemas."""
        return self.paginate(self.project.label_schemas.all(), serializers.LabelSchemaSerializer)

    @extend_schema(request=serializers.LabelSchemaSerializer, responses=serializers.LabelSchemaSerializer)
    def post(self, request: Request, project: str) -> Response:
        """Save a label schema, in place of one with the same name."""
        data = self.body(serializers.LabelSchemaSerializer)
        saved = services.save_schema(self.project, data.pop("name"), clean_schema(**data))
        return Response(serializers.LabelSchemaSerializer(saved).data)


class SchemaDetail(ApiView):
    access = {"delete": Access.WRITE}
    audit_actions = {"delete": "Delete a label schema"}

    @extend_schema(responses={204: None})
    def delete(self, request: Request, project: str, name: str) -> Response:
        """Move a label schema to the trash. Rounds keep their copy."""
        services.delete_schema(services.find_schema(self.project, name))
        return Response(status=204)


class RoundView(ApiView):
    """The base of the views about rounds."""

    def get_round(self) -> Round:
        return find_round(self.project, self.kwargs["number"])

    def respond_with_round(self, number: int, status: int = 200) -> Response:
        """Read the round again, since a service may have changed it, and respond with it."""
        return Response(serializers.RoundSerializer(find_round(self.project, number)).data, status=status)


class Rounds(RoundView):
    access = {"get": Access.READ, "post": Access.WRITE}
    audit_actions = {"post": "Send a set to a vendor"}

    @extend_schema(operation_id="rounds_list", responses=serializers.RoundSerializer(many=True))
    def get(self, request: Request, project: str) -> Response:
        """List the project's labeling rounds, oldest first."""
        return self.paginate_with(
            get_rounds(self.project),
            lambda page: serializers.RoundSerializer(page, many=True, context={"counts": count_items(page)}).data,
        )

    @extend_schema(request=serializers.NewRoundSerializer, responses={201: serializers.RoundSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Send a set to a vendor. The round's `job` does the sending."""
        data = self.body(serializers.NewRoundSerializer)
        account = services.find_account(self.project, data["account"])
        schema = services.find_schema(self.project, data["schema"])
        options = data["prelabels"] or "", data["target"], data["include_abandoned"]
        sent = services.send_set(self.caller.user, data["set_id"], account, schema, *options)
        return self.respond_with_round(sent.number, 201)


class RoundDetail(RoundView):
    access = {"get": Access.READ, "patch": Access.WRITE}
    audit_actions = {"patch": "Revoke the links to the round's images, or let them work again"}

    @extend_schema(responses=serializers.RoundSerializer)
    def get(self, request: Request, project: str, number: int) -> Response:
        """Return a round's state and counts, as of its last poll."""
        return self.respond_with_round(number)

    @extend_schema(request=serializers.RoundChangeSerializer, responses=serializers.RoundSerializer)
    def patch(self, request: Request, project: str, number: int) -> Response:
        """Revoke the links to the round's images, or let them work again."""
        services.set_links_revoked(self.get_round(), self.body(serializers.RoundChangeSerializer)["links_revoked"])
        return self.respond_with_round(number)


class Items(RoundView):
    access = {"get": Access.READ}

    @extend_schema(responses=serializers.ItemSerializer(many=True), parameters=[OpenApiParameter("only", enum=COUNTS)])
    def get(self, request: Request, project: str, number: int) -> Response:
        """List the round's images, each with its state and verdict."""
        return self.paginate(
            get_items(self.get_round(), request.query_params.get("only", "")), serializers.ItemSerializer
        )


class Poll(RoundView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Ask the vendor now, and take back what is finished"}

    @extend_schema(request=None, responses={202: JobSerializer})
    def post(self, request: Request, project: str, number: int) -> Response:
        """Start a job that imports the finished results from the vendor."""
        return job_started(services.request_poll(self.get_round(), self.caller.user))


class Cancel(RoundView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "End the round and its links"}

    @extend_schema(request=serializers.CancelSerializer, responses=serializers.RoundSerializer)
    def post(self, request: Request, project: str, number: int) -> Response:
        """End the round and its links. Its `job` imports the finished results, and withdraws the untouched tasks."""
        services.cancel_round(self.get_round(), self.caller.user, **self.body(serializers.CancelSerializer))
        return self.respond_with_round(number)


class Review(RoundView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Accept or reject results"}

    @extend_schema(request=serializers.ReviewSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str, number: int) -> Response:
        """Accept or reject results. The job's problems list those that were left as they were."""
        data = self.body(serializers.ReviewSerializer)
        return job_started(services.start_review(self.get_round(), self.caller.user, data.pop("ids"), Decision(**data)))


class Resend(RoundView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Send the rejects out again, as a new round"}

    @extend_schema(request=None, responses={201: serializers.RoundSerializer})
    def post(self, request: Request, project: str, number: int) -> Response:
        """Send the rejects out again, as a new round."""
        return self.respond_with_round(services.resend_rejects(self.get_round(), self.caller.user).number, 201)


urlpatterns = [
    path("vendor-accounts/", Accounts.as_view()),
    path("vendor-accounts/<str:name>/", AccountDetail.as_view()),
    path("vendor-accounts/<str:name>/test/", AccountTest.as_view()),
    path("label-schemas/", Schemas.as_view()),
    path("label-schemas/<str:name>/", SchemaDetail.as_view()),
    path("rounds/", Rounds.as_view()),
    path("rounds/<int:number>/", RoundDetail.as_view()),
    path("rounds/<int:number>/items/", Items.as_view()),
    path("rounds/<int:number>/poll/", Poll.as_view()),
    path("rounds/<int:number>/cancel/", Cancel.as_view()),
    path("rounds/<int:number>/review/", Review.as_view()),
    path("rounds/<int:number>/resend/", Resend.as_view()),
]
