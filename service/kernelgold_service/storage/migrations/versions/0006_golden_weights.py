"""The weights files that each captured golden needs."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "golden_weights",
        sa.Column("golden_id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), nullable=False),
        sa.Column("blob", sa.String, nullable=False),
        sa.PrimaryKeyConstraint("golden_id", "blob", name="pk_golden_weights"),
        sa.ForeignKeyConstraint(["golden_id"], ["goldens.id"], name="fk_golden_weights_golden_id"),
        sa.ForeignKeyConstraint(["blob"], ["blobs.digest"], name="fk_golden_weights_blob"),
    )
    op.create_index("ix_golden_weights_blob", "golden_weights", ["blob"])
