"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.create_table(
        "blobs",
        sa.Column("digest", sa.String, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("used_at", sa.DateTime, nullable=False),
        sa.Column("content", sa.LargeBinary),
        sa.PrimaryKeyConstraint("digest", name="pk_blobs"),
    )
    op.create_table(
        "cases",
        sa.Column("id", ID, nullable=False),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("op", sa.String, nullable=False),
        sa.Column("dtype", sa.String, nullable=False),
        sa.Column("version", sa.Integer),
        sa.PrimaryKeyConstraint("id", name="pk_cases"),
        sa.UniqueConstraint("name", name="uq_cases_name"),
    )
    op.create_index("ix_cases_op", "cases", ["op"])
    op.create_table(
        "previews",
        sa.Column("id", ID, nullable=False),
        sa.Column("request", sa.Text, nullable=False),
        sa.Column("answer", sa.Text),
        sa.Column("error", sa.String),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("due_at", sa.DateTime),
        sa.Column("claimed_until", sa.DateTime),
        sa.PrimaryKeyConstraint("id", name="pk_previews"),
    )
    op.create_index("ix_previews_due_at", "previews", ["due_at"])
    op.create_table(
        "series",
        sa.Column("id", ID, nullable=False),
        sa.Column("target", sa.String, nullable=False),
        sa.Column("mode", sa.String, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_series"),
        sa.UniqueConstraint("target", "mode", name="uq_series_target_mode"),
    )
    op.create_table(
        "suites",
        sa.Column("id", ID, nullable=False),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("rules", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_suites"),
        sa.UniqueConstraint("name", name="uq_suites_name"),
    )
    op.create_table(
        "tokens",
        sa.Column("id", ID, nullable=False),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("role", sa.String, nullable=False),
        sa.Column("digest", sa.String, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("revoked_at", sa.DateTime),
        sa.PrimaryKeyConstraint("id", name="pk_tokens"),
        sa.UniqueConstraint("digest", name="uq_tokens_digest"),
    )
    op.create_table(
        "waivers",
        sa.Column("id", ID, nullable=False),
        sa.Column("group", sa.Text, nullable=False),
        sa.Column("ceiling", sa.Double),
        sa.Column("reason", sa.String, nullable=False),
        sa.Column("link", sa.String),
        sa.Column("owner", sa.String, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("expires_at", sa.DateTime, nullable=False),
        sa.Column("revoked_at", sa.DateTime),
        sa.PrimaryKeyConstraint("id", name="pk_waivers"),
    )
    op.create_table(
        "webhooks",
        sa.Column("id", ID, nullable=False),
        sa.Column("url", sa.String, nullable=False),
        sa.Column("target", sa.String, nullable=False),
        sa.Column("secret", sa.String, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("removed_at", sa.DateTime),
        sa.PrimaryKeyConstraint("id", name="pk_webhooks"),
    )
    op.create_table(
        "audit",
        sa.Column("id", ID, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("actor", sa.String, nullable=False),
        sa.Column("token_id", ID),
        sa.Column("action", sa.String, nullable=False),
        sa.Column("subject", sa.String, nullable=False),
        sa.Column("details", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(["token_id"], ["tokens.id"], name="fk_audit_token_id"),
        sa.PrimaryKeyConstraint("id", name="pk_audit"),
    )
    op.create_table(
        "goldens",
        sa.Column("id", ID, nullable=False),
        sa.Column("digest", sa.String, nullable=False),
        sa.Column("case_id", ID, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("recipe", sa.String),
        sa.Column("inputs_digest", sa.String, nullable=False),
        sa.Column("blob", sa.String, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("withdrawn_at", sa.DateTime),
        sa.Column("case", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(["blob"], ["blobs.digest"], name="fk_goldens_blob"),
        sa.ForeignKeyConstraint(["case_id"], ["cases.id"], name="fk_goldens_case_id"),
        sa.PrimaryKeyConstraint("id", name="pk_goldens"),
        sa.UniqueConstraint("case_id", "version", name="uq_goldens_case_id_version"),
        sa.UniqueConstraint("digest", name="uq_goldens_digest"),
    )
    op.create_index("ix_goldens_blob", "goldens", ["blob"])
    op.create_table(
        "runs",
        sa.Column("id", ID, nullable=False),
        sa.Column("token_id", ID, nullable=False),
        sa.Column("suite_id", ID, nullable=False),
        sa.Column("series_id", ID, nullable=False),
        sa.Column("key", sa.String),
        sa.Column("request_digest", sa.String, nullable=False),
        sa.Column("branch", sa.String),
        sa.Column("commit", sa.String),
        sa.Column("on_main", sa.Boolean, nullable=False),
        sa.Column("environment", sa.Text, nullable=False),
        sa.Column("environment_digest", sa.String, nullable=False),
        sa.Column("rules", sa.Text, nullable=False),
        sa.Column("allow", sa.Text, nullable=False),
        sa.Column("require_all", sa.Boolean, nullable=False),
        sa.Column("min_speedup", sa.Double),
        sa.Column("shards_left", sa.Text, nullable=False),
        sa.Column("shards", sa.Integer, nullable=False),
        sa.Column("suite_cases", sa.Integer, nullable=False),
        sa.Column("no_kernel", sa.Text, nullable=False),
        sa.Column("counts", sa.Text, nullable=False),
        sa.Column("waived", sa.Integer, nullable=False),
        sa.Column("passed", sa.Boolean, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("active_at", sa.DateTime, nullable=False),
        sa.Column("finished_at", sa.DateTime),
        sa.Column("announced_at", sa.DateTime),
        sa.ForeignKeyConstraint(["series_id"], ["series.id"], name="fk_runs_series_id"),
        sa.ForeignKeyConstraint(["suite_id"], ["suites.id"], name="fk_runs_suite_id"),
        sa.ForeignKeyConstraint(["token_id"], ["tokens.id"], name="fk_runs_token_id"),
        sa.PrimaryKeyConstraint("id", name="pk_runs"),
        sa.UniqueConstraint("key", "token_id", "suite_id", "series_id", name="uq_runs_key_token_id_suite_id_series_id"),
    )
    op.create_index("ix_runs_finished_at_active_at", "runs", ["finished_at", "active_at"])
    op.create_index("ix_runs_series_id_id", "runs", ["series_id", "id"])
    op.create_index("ix_runs_series_id_on_main_suite_id_id", "runs", ["series_id", "on_main", "suite_id", "id"])
    op.create_index("ix_runs_suite_id_id", "runs", ["suite_id", "id"])
    op.create_table(
        "suite_cases",
        sa.Column("suite_id", ID, nullable=False),
        sa.Column("case_id", ID, nullable=False),
        sa.ForeignKeyConstraint(["case_id"], ["cases.id"], name="fk_suite_cases_case_id"),
        sa.ForeignKeyConstraint(["suite_id"], ["suites.id"], name="fk_suite_cases_suite_id"),
        sa.PrimaryKeyConstraint("suite_id", "case_id", name="pk_suite_cases"),
    )
    op.create_index("ix_suite_cases_case_id", "suite_cases", ["case_id"])
    op.create_table(
        "judgements",
        sa.Column("id", ID, nullable=False),
        sa.Column("run_id", ID, nullable=False),
        sa.Column("golden_blob", sa.String, nullable=False),
        sa.Column("outputs", sa.String, nullable=False),
        sa.Column("observations", sa.Text, nullable=False),
        sa.Column("report", sa.Text),
        sa.Column("error", sa.String),
        sa.Column("error_kind", sa.String),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("due_at", sa.DateTime),
        sa.Column("claimed_until", sa.DateTime),
        sa.PrimaryKeyConstraint("id", name="pk_judgements"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_judgements_run_id"),
    )
    op.create_index("ix_judgements_due_at", "judgements", ["due_at"])
    op.create_table(
        "watches",
        sa.Column("id", ID, nullable=False),
        sa.Column("run_id", ID, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("due_at", sa.DateTime),
        sa.Column("claimed_until", sa.DateTime),
        sa.PrimaryKeyConstraint("id", name="pk_watches"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_watches_run_id"),
    )
    op.create_index("ix_watches_due_at", "watches", ["due_at"])
    op.create_table(
        "deliveries",
        sa.Column("id", ID, nullable=False),
        sa.Column("webhook_id", ID, nullable=False),
        sa.Column("run_id", ID, nullable=False),
        sa.Column("body", sa.String, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("error", sa.String),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("delivered_at", sa.DateTime),
        sa.Column("due_at", sa.DateTime),
        sa.Column("claimed_until", sa.DateTime),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_deliveries_run_id"),
        sa.ForeignKeyConstraint(["webhook_id"], ["webhooks.id"], name="fk_deliveries_webhook_id"),
        sa.PrimaryKeyConstraint("id", name="pk_deliveries"),
    )
    op.create_index("ix_deliveries_due_at", "deliveries", ["due_at"])
    op.create_index("ix_deliveries_webhook_id_id", "deliveries", ["webhook_id", "id"])
    op.create_table(
        "pending",
        sa.Column("run_id", ID, nullable=False),
        sa.Column("case_id", ID, nullable=False),
        sa.Column("golden_id", ID, nullable=False),
        sa.ForeignKeyConstraint(["case_id"], ["cases.id"], name="fk_pending_case_id"),
        sa.ForeignKeyConstraint(["golden_id"], ["goldens.id"], name="fk_pending_golden_id"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_pending_run_id"),
        sa.PrimaryKeyConstraint("run_id", "case_id", name="pk_pending"),
    )
    op.create_table(
        "results",
        sa.Column("id", ID, nullable=False),
        sa.Column("run_id", ID, nullable=False),
        sa.Column("case_id", ID, nullable=False),
        sa.Column("golden_id", ID, nullable=False),
        sa.Column("series_id", ID, nullable=False),
        sa.Column("on_main", sa.Boolean, nullable=False),
        sa.Column("status", sa.String, nullable=False),
        sa.Column("previous_status", sa.String),
        sa.Column("previous_id", ID),
        sa.Column("margin", sa.Double),
        sa.Column("finding", sa.String),
        sa.Column("kernel_time", sa.Double),
        sa.Column("policy", sa.String),
        sa.Column("judge_version", sa.Integer),
        sa.Column("outputs", sa.String),
        sa.Column("waiver_id", ID),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("timing", sa.Text),
        sa.Column("findings", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(["case_id"], ["cases.id"], name="fk_results_case_id"),
        sa.ForeignKeyConstraint(["golden_id"], ["goldens.id"], name="fk_results_golden_id"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_results_run_id"),
        sa.ForeignKeyConstraint(["series_id"], ["series.id"], name="fk_results_series_id"),
        sa.ForeignKeyConstraint(["waiver_id"], ["waivers.id"], name="fk_results_waiver_id"),
        sa.PrimaryKeyConstraint("id", name="pk_results"),
        sa.UniqueConstraint("run_id", "case_id", name="uq_results_run_id_case_id"),
    )
    op.create_index("ix_results_case_id_id", "results", ["case_id", "id"])
    op.create_index("ix_results_case_id_series_id_id", "results", ["case_id", "series_id", "id"])
    op.create_index("ix_results_outputs", "results", ["outputs"])
    op.create_table(
        "evidence",
        sa.Column("result_id", ID, nullable=False),
        sa.Column("report", sa.Text),
        sa.Column("observations", sa.Text, nullable=False),
        sa.Column("log", sa.String, nullable=False),
        sa.ForeignKeyConstraint(["result_id"], ["results.id"], name="fk_evidence_result_id"),
        sa.PrimaryKeyConstraint("result_id", name="pk_evidence"),
    )
    op.create_table(
        "standing",
        sa.Column("series_id", ID, nullable=False),
        sa.Column("case_id", ID, nullable=False),
        sa.Column("result_id", ID, nullable=False),
        sa.Column("run_id", ID, nullable=False),
        sa.Column("status", sa.String, nullable=False),
        sa.Column("previous_status", sa.String),
        sa.Column("last_good_id", ID),
        sa.Column("last_good_at", sa.DateTime),
        sa.Column("first_bad_id", ID),
        sa.Column("flaky", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("steps", sa.Text),
        sa.Column("disputes", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.ForeignKeyConstraint(["case_id"], ["cases.id"], name="fk_standing_case_id"),
        sa.ForeignKeyConstraint(["first_bad_id"], ["results.id"], name="fk_standing_first_bad_id"),
        sa.ForeignKeyConstraint(["last_good_id"], ["results.id"], name="fk_standing_last_good_id"),
        sa.ForeignKeyConstraint(["result_id"], ["results.id"], name="fk_standing_result_id"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_standing_run_id"),
        sa.ForeignKeyConstraint(["series_id"], ["series.id"], name="fk_standing_series_id"),
        sa.PrimaryKeyConstraint("series_id", "case_id", name="pk_standing"),
    )
    op.create_index("ix_standing_case_id", "standing", ["case_id"])
