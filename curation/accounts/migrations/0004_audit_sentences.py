from typing import Any

from django.contrib.postgres.fields import ArrayField
from django.db import migrations, models

_DESCRIBE_OLD_ENTRIES = """
UPDATE accounts_auditentry AS entry SET
    project_name = coalesce((SELECT name FROM accounts_project WHERE id = entry.project_id), ''),
    via = CASE
        WHEN token <> '' THEN 'token'
        WHEN entry.user = '(a command on the server)' THEN 'command'
        WHEN action LIKE '% in the admin' THEN 'admin'
        ELSE 'page'
    END
"""
_WAYS = [
    ("page", "A page"),
    ("admin", "The admin"),
    ("token", "A token"),
    ("read_only_token", "A read-only token"),
    ("command", "A command"),
]
_FIELDS: "dict[str, models.Field[Any, Any]]" = {
    "project_name": models.TextField(db_default="", default=""),
    "also_in": ArrayField(models.BigIntegerField(), null=True, help_text="The projects that a token opened then."),
    "via": models.CharField(max_length=20, choices=_WAYS, db_default="page", default="page"),
    "sentence": models.TextField(db_default="", default="", help_text="Without its subject. Old entries have none."),
    "links": models.JSONField(db_default=[], default=list, help_text="Where the sentence names rows that have a page."),
    "refused": models.BooleanField(db_default=False, default=False),
    "status": models.PositiveSmallIntegerField(null=True, help_text="The HTTP status of a refusal."),
    "times": models.PositiveIntegerField(db_default=1, default=1, help_text="How many equal refusals it stands for."),
    "job_id": models.BigIntegerField(null=True, help_text="The job that this started."),
}


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0003_deleted_projects"),
    ]

    operations = [
        *(migrations.AddField("auditentry", name, field) for name, field in _FIELDS.items()),
        migrations.AddIndex("auditentry", models.Index(fields=["created_at"], name="audit_by_time")),
        migrations.AddIndex(
            "auditentry", models.Index(fields=["job_id"], condition=models.Q(job_id__isnull=False), name="audit_of_job")
        ),
        migrations.RunSQL(_DESCRIBE_OLD_ENTRIES, migrations.RunSQL.noop),
    ]
