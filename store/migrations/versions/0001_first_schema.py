"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "dagwright_authorizations",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("credential", sa.Text(), nullable=False),
        sa.Column("redirect_uri", sa.Text(), nullable=False),
        sa.Column("until", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name=op.f("pk_dagwright_authorizations")),
    )
    op.create_table(
        "dagwright_blobs",
        sa.Column("ref", sa.Text(), nullable=False),
        sa.Column("used_at", sa.Double(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("ref", name=op.f("pk_dagwright_blobs")),
    )
    op.create_table(
        "dagwright_cache",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("stored_at", sa.Double(), nullable=False),
        sa.Column("output", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("key", name=op.f("pk_dagwright_cache")),
    )
    op.create_table(
        "dagwright_credentials",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("app", sa.Text(), nullable=True),
        sa.Column("origins", sa.Text(), nullable=False),
        sa.Column("revision", sa.Double(), nullable=False),
        sa.Column("seen_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_dagwright_credentials")),
    )
    op.create_table(
        "dagwright_definitions",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name=op.f("pk_dagwright_definitions")),
    )
    op.create_index(op.f("ix_dagwright_definitions_name"), "dagwright_definitions", ["name"], unique=False)
    op.create_table(
        "dagwright_renewals",
        sa.Column("credential", sa.Text(), nullable=False),
        sa.Column("holder", sa.Text(), nullable=False),
        sa.Column("until", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("credential", name=op.f("pk_dagwright_renewals")),
    )
    op.create_table(
        "dagwright_runners",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("seen_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_dagwright_runners")),
    )
    op.create_table(
        "dagwright_state",
        sa.Column("scope", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("value", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("scope", "key", name=op.f("pk_dagwright_state")),
    )
    op.create_table(
        "dagwright_tallies",
        sa.Column("day", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("part", sa.Text(), nullable=False),
        sa.Column("completed", sa.Integer(), nullable=False),
        sa.Column("failed", sa.Integer(), nullable=False),
        sa.Column("cancelled", sa.Integer(), nullable=False),
        sa.Column("model_calls", sa.Integer(), nullable=False),
        sa.Column("unpriced_calls", sa.Integer(), nullable=False),
        sa.Column("cost_usd", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("day", "part", name=op.f("pk_dagwright_tallies")),
    )
    op.create_table(
        "dagwright_triggers",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("workflow", sa.Text(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("definition", sa.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("workspace", sa.Text(), nullable=True),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("token", sa.Text(), nullable=False),
        sa.Column("since", sa.Double(), nullable=False),
        sa.Column("place", sa.Text(), nullable=True),
        sa.Column("subscription", sa.Text(), nullable=True),
        sa.Column("due_at", sa.Double(), nullable=True),
        sa.Column("lease", sa.Text(), nullable=True),
        sa.Column("lease_until", sa.Double(), nullable=True),
        sa.Column("checked_at", sa.Double(), nullable=True),
        sa.Column("fired_at", sa.Double(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_dagwright_triggers")),
        sa.UniqueConstraint("token", name=op.f("uq_dagwright_triggers_token")),
    )
    op.create_index(op.f("ix_dagwright_triggers_due_at"), "dagwright_triggers", ["due_at"], unique=False)
    op.create_index(op.f("ix_dagwright_triggers_workflow"), "dagwright_triggers", ["workflow"], unique=False)
    op.create_table(
        "dagwright_workflows",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("paused", sa.Boolean(), nullable=False),
        sa.Column("pool", sa.Text(), nullable=True),
        sa.Column("workspace", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_dagwright_workflows")),
    )
    op.create_table(
        "dagwright_seen",
        sa.Column("trigger", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["trigger"], ["dagwright_triggers.id"], name=op.f("fk_dagwright_seen_trigger"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("trigger", "key", name=op.f("pk_dagwright_seen")),
    )
    op.create_index(op.f("ix_dagwright_seen_trigger_at"), "dagwright_seen", ["trigger", "at"], unique=False)
    op.create_table(
        "dagwright_submissions",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("workflow", sa.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=True),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("inputs", sa.Text(), nullable=False),
        sa.Column("trigger", sa.Text(), nullable=False),
        sa.Column("subworkflows", sa.Text(), nullable=False),
        sa.Column("workspace", sa.Text(), nullable=True),
        sa.Column("dry_run", sa.Boolean(), nullable=False),
        sa.Column("reuse", sa.Text(), nullable=True),
        sa.Column("refusal", sa.Text(), nullable=True),
        sa.Column("concurrency_key", sa.Text(), nullable=True),
        sa.Column("concurrency_max", sa.Integer(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("scheduled_at", sa.Double(), nullable=True),
        sa.Column("dispatch_at", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(
            ["digest"], ["dagwright_definitions.digest"], name=op.f("fk_dagwright_submissions_digest")
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_dagwright_submissions")),
    )
    op.create_index(
        op.f("ix_dagwright_submissions_dispatch_at"), "dagwright_submissions", ["dispatch_at"], unique=False
    )
    op.create_table(
        "dagwright_versions",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["digest"], ["dagwright_definitions.digest"], name=op.f("fk_dagwright_versions_digest")
        ),
        sa.PrimaryKeyConstraint("name", "number", name=op.f("pk_dagwright_versions")),
    )
    op.create_table(
        "dagwright_runs",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("submission", sa.Text(), nullable=False),
        sa.Column("workflow", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=True),
        sa.Column("ended_at", sa.Double(), nullable=True),
        sa.Column("lease", sa.Text(), nullable=True),
        sa.Column("lease_owner", sa.Text(), nullable=True),
        sa.Column("lease_until", sa.Double(), nullable=True),
        sa.Column("crashes", sa.Integer(), nullable=False),
        sa.Column("signals", sa.Integer(), nullable=False),
        sa.Column("cancelling", sa.Boolean(), nullable=False),
        sa.Column("slot", sa.Text(), nullable=True),
        sa.Column("held", sa.Boolean(), nullable=False),
        sa.Column("wake_at", sa.Double(), nullable=True),
        sa.Column("sync_at", sa.Double(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("outputs", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["submission"], ["dagwright_submissions.id"], name=op.f("fk_dagwright_runs_submission")
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_dagwright_runs")),
        sa.UniqueConstraint("submission", name=op.f("uq_dagwright_runs_submission")),
    )
    op.create_index(op.f("ix_dagwright_runs_created_at"), "dagwright_runs", ["created_at"], unique=False)
    op.create_index(op.f("ix_dagwright_runs_ended_at"), "dagwright_runs", ["ended_at"], unique=False)
    op.create_index(op.f("ix_dagwright_runs_lease_until"), "dagwright_runs", ["lease_until"], unique=False)
    op.create_index(op.f("ix_dagwright_runs_slot"), "dagwright_runs", ["slot"], unique=False)
    op.create_index(
        op.f("ix_dagwright_runs_status_created_at"), "dagwright_runs", ["status", "created_at"], unique=False
    )
    op.create_index(op.f("ix_dagwright_runs_sync_at"), "dagwright_runs", ["sync_at"], unique=False)
    op.create_index(op.f("ix_dagwright_runs_wake_at"), "dagwright_runs", ["wake_at"], unique=False)
    op.create_index(
        op.f("ix_dagwright_runs_workflow_created_at"), "dagwright_runs", ["workflow", "created_at"], unique=False
    )
    op.create_index(
        op.f("ix_dagwright_runs_workflow_status_created_at"),
        "dagwright_runs",
        ["workflow", "status", "created_at"],
        unique=False,
    )
    op.create_table(
        "dagwright_files",
        sa.Column("run", sa.Text(), nullable=False),
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("ref", sa.Text(), nullable=False),
        sa.Column("file", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["run"], ["dagwright_runs.id"], name=op.f("fk_dagwright_files_run"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("run", "path", "ref", name=op.f("pk_dagwright_files")),
    )
    op.create_index(op.f("ix_dagwright_files_ref"), "dagwright_files", ["ref"], unique=False)
    op.create_table(
        "dagwright_memos",
        sa.Column("run", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("value", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["run"], ["dagwright_runs.id"], name=op.f("fk_dagwright_memos_run"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("run", "key", name=op.f("pk_dagwright_memos")),
    )
    op.create_table(
        "dagwright_nodes",
        sa.Column("run", sa.Text(), nullable=False),
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("top", sa.Boolean(), nullable=False),
        sa.Column("handled", sa.Boolean(), nullable=False),
        sa.Column("stand_in", sa.Boolean(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("ended_at", sa.Double(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("inputs", sa.Text(), nullable=True),
        sa.Column("output", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["run"], ["dagwright_runs.id"], name=op.f("fk_dagwright_nodes_run"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("run", "path", name=op.f("pk_dagwright_nodes")),
    )
    op.create_index(
        op.f("ix_dagwright_nodes_run"),
        "dagwright_nodes",
        ["run"],
        unique=False,
        sqlite_where=sa.text("top = 1"),
        postgresql_where=sa.text("top"),
    )
    op.create_table(
        "dagwright_spending",
        sa.Column("run", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("charged_usd", sa.Double(), nullable=False),
        sa.Column("input_tokens", sa.BigInteger(), nullable=True),
        sa.Column("output_tokens", sa.BigInteger(), nullable=True),
        sa.Column("cost_usd", sa.Double(), nullable=True),
        sa.Column("at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["run"], ["dagwright_runs.id"], name=op.f("fk_dagwright_spending_run"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("run", "id", name=op.f("pk_dagwright_spending")),
    )
    op.create_index(op.f("ix_dagwright_spending_at"), "dagwright_spending", ["at"], unique=False)
    op.create_table(
        "dagwright_waits",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("run", sa.Text(), nullable=False),
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("title", sa.Text(), nullable=False),
        sa.Column("draft", sa.Text(), nullable=True),
        sa.Column("schema", sa.Text(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=True),
        sa.Column("decision", sa.Text(), nullable=True),
        sa.Column("decided_by", sa.Text(), nullable=True),
        sa.Column("decided_at", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(
            ["run"], ["dagwright_runs.id"], name=op.f("fk_dagwright_waits_run"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_dagwright_waits")),
    )
    op.create_index(op.f("ix_dagwright_waits_run"), "dagwright_waits", ["run"], unique=False)
    op.create_index(
        op.f("ix_dagwright_waits_status_created_at"), "dagwright_waits", ["status", "created_at"], unique=False
    )
    op.create_table(
        "dagwright_writes",
        sa.Column("run", sa.Text(), nullable=False),
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("inputs", sa.Text(), nullable=True),
        sa.Column("sent_at", sa.Double(), nullable=False),
        sa.Column("landed_late", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["run"], ["dagwright_runs.id"], name=op.f("fk_dagwright_writes_run"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("run", "path", name=op.f("pk_dagwright_writes")),
    )
