import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0003_deleted_projects"),
        ("jobs", "0003_history"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="IdempotencyKey",
            fields=[
                (
                    "digest",
                    models.CharField(
                        help_text="Of the token's id and the key.", max_length=64, primary_key=True, serialize=False
                    ),
                ),
                ("request_digest", models.CharField(max_length=64)),
                ("status", models.PositiveSmallIntegerField()),
                ("encrypted_body", models.TextField()),
                ("change_id", models.BigIntegerField(null=True)),
                ("created_at", models.DateTimeField(auto_now_add=True, db_index=True)),
            ],
        ),
        migrations.CreateModel(
            name="Requester",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("token_id", models.BigIntegerField(default=0, help_text="The API token that asked, or 0 for a page.")),
                ("has_withdrawn", models.BooleanField(default=False)),
            ],
        ),
        migrations.CreateModel(
            name="Turn",
            fields=[
                (
                    "name",
                    models.TextField(
                        db_collation="C",
                        help_text="A project's id, or a queue's name.",
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("taken_at", models.DateTimeField()),
                ("round", models.BigIntegerField(help_text="The highest round that a queue has begun.")),
            ],
        ),
        migrations.RemoveIndex(
            model_name="chunk",
            name="chunks_to_claim",
        ),
        migrations.RemoveIndex(
            model_name="chunk",
            name="chunks_unfinished",
        ),
        migrations.AddField(
            model_name="chunk",
            name="queue",
            field=models.TextField(
                db_collation="C", default="", help_text="The project's id, the user's id and the kind."
            ),
        ),
        migrations.AddField(
            model_name="chunk",
            name="round",
            field=models.BigIntegerField(
                default=0, help_text="Of a queue's chunks, those of the lowest round run next."
            ),
        ),
        migrations.AddField(
            model_name="chunk",
            name="worker",
            field=models.UUIDField(help_text="The worker that leased it last.", null=True),
        ),
        migrations.AddField(
            model_name="job",
            name="retry_reason",
            field=models.TextField(blank=True, default="", help_text="Why a chunk is to be tried again."),
        ),
        migrations.AlterField(
            model_name="chunk",
            name="turn",
            field=models.PositiveIntegerField(help_text="Its place in its job."),
        ),
        migrations.AddIndex(
            model_name="chunk",
            index=models.Index(
                condition=models.Q(("state", "pending")), fields=["queue", "round", "turn", "id"], name="chunks_pending"
            ),
        ),
        migrations.AddIndex(
            model_name="chunk",
            index=models.Index(condition=models.Q(("state", "running")), fields=["due_at"], name="chunks_running"),
        ),
        migrations.AddIndex(
            model_name="chunk",
            index=models.Index(
                condition=models.Q(("state__in", ["pending", "running"])),
                fields=["job", "round"],
                name="chunks_left_of_job",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("state", "succeeded"), models.Q(("key", ""), _negated=True)),
                fields=["key"],
                name="jobs_to_reuse",
            ),
        ),
        migrations.AddField(
            model_name="requester",
            name="job",
            field=models.ForeignKey(
                db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="requesters", to="jobs.job"
            ),
        ),
        migrations.AddField(
            model_name="requester",
            name="user",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="+", to=settings.AUTH_USER_MODEL
            ),
        ),
        migrations.AddConstraint(
            model_name="requester",
            constraint=models.UniqueConstraint(fields=("job", "user", "token_id"), name="one_request_per_caller"),
        ),
        migrations.RunSQL(
            """
            UPDATE jobs_chunk SET queue = placed.queue, round = placed.round
            FROM (
                SELECT chunk.id, concat(project_id, '/', created_by_id, '/', kind) AS queue,
                    row_number() OVER (PARTITION BY job_id ORDER BY turn) AS round
                FROM jobs_chunk AS chunk JOIN jobs_job AS job ON job.id = job_id WHERE chunk.state <> 'done'
            ) AS placed
            WHERE jobs_chunk.id = placed.id;
            SET CONSTRAINTS ALL IMMEDIATE
            """,
            migrations.RunSQL.noop,
        ),
    ]
