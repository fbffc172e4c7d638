"""The `wellhead` schema in PostgreSQL. Its views are for people; its `_` tables are private."""

from wellhead.cloud.model.errors import RefusedError, check_format
from wellhead.cloud.storage.postgres_link import Connection

FORMAT = 2
_CREATING = int.from_bytes(b"wellhead")  # an advisory lock

# A new schema is made in format 1 and then upgraded, so that all are alike.
_FORMAT_1 = """
CREATE TABLE wellhead.format AS SELECT 1 AS version, gen_random_uuid()::text AS id;

-- Unix microseconds. Few clients can show a year before 1 or after 9999.
CREATE FUNCTION wellhead._time(t bigint) RETURNS timestamptz
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN CASE
    WHEN t < -62135596800000000 THEN timestamptz '-infinity'
    WHEN t >= 253402300800000000 THEN timestamptz 'infinity'
    ELSE (timestamp 'epoch' + t / 1000000 * interval '1 s' + t % 1000000 * interval '1 us')
        AT TIME ZONE 'UTC' END;

CREATE TABLE wellhead._rules (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    policy text NOT NULL, name text NOT NULL,
    latest_only boolean NOT NULL, keep_ms bigint NOT NULL,
    last bigint NOT NULL DEFAULT 0,  -- the serial of its last row
    expired bigint NOT NULL DEFAULT 0,  -- and of the last that was deleted
    UNIQUE (policy, name));

-- `json` keeps the order of fields and the spelling of numbers, which `jsonb` does not.
-- `exact` is null unless the row holds something that `jsonb` cannot.
CREATE TABLE wellhead._rows (
    serial bigint NOT NULL, time timestamptz NOT NULL, t bigint NOT NULL,
    stored_us bigint NOT NULL, position bigint NOT NULL, ordinal bigint NOT NULL,
    rule integer NOT NULL, source text COLLATE "C" NOT NULL, version text NOT NULL,
    device text COLLATE "C", key json NOT NULL, fields json NOT NULL, exact bytea,
    PRIMARY KEY (rule, serial), UNIQUE (rule, source, position, ordinal))
WITH (autovacuum_analyze_scale_factor = 0.01, autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX ON wellhead._rows (rule, time, t, serial);
CREATE INDEX ON wellhead._rows (rule, device, time) WHERE device IS NOT NULL;

CREATE TABLE wellhead._latest (
    t bigint NOT NULL, stored_us bigint NOT NULL, rule integer NOT NULL,
    digest bytea NOT NULL,  -- of the key, which may be too long for an index
    source text NOT NULL, version text NOT NULL,
    device text COLLATE "C", key json NOT NULL, fields json NOT NULL, exact bytea,
    PRIMARY KEY (rule, digest)) WITH (fillfactor = 50);
CREATE INDEX ON wellhead._latest (rule, device);

CREATE TABLE wellhead._gaps (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, digest bytea NOT NULL UNIQUE,
    source text NOT NULL, device text NOT NULL, policy text,
    from_t bigint NOT NULL, to_t bigint NOT NULL, results bigint, reason text NOT NULL);

-- How far each aggregator has got, and what it last said of each rule's `keep`.
CREATE TABLE wellhead._sources (
    source text PRIMARY KEY, serial bigint NOT NULL DEFAULT 0, stored_us bigint NOT NULL DEFAULT 0,
    rules jsonb NOT NULL DEFAULT '[]');

CREATE VIEW wellhead.rows AS
SELECT r.policy, r.name AS rule, x.time, x.device, x.key::jsonb, x.fields::jsonb, x.version,
    wellhead._time(x.stored_us) AS arrived, x.source
FROM wellhead._rows x JOIN wellhead._rules r ON r.id = x.rule;

CREATE VIEW wellhead.latest AS
SELECT r.policy, r.name AS rule, wellhead._time(x.t) AS time, x.device, x.key::jsonb,
    x.fields::jsonb, x.version, wellhead._time(x.stored_us) AS arrived, x.source
FROM wellhead._latest x JOIN wellhead._rules r ON r.id = x.rule;
"""
_FORMAT_2 = """
ALTER TABLE wellhead._gaps
    ADD hit jsonb, ADD detail text, ADD is_open boolean NOT NULL DEFAULT false, ADD mark text;
CREATE OR REPLACE VIEW wellhead.gaps AS
SELECT device, policy, wellhead._time(from_t) AS since,
    CASE WHEN is_open THEN now() ELSE wellhead._time(to_t) END AS until,
    results, reason, source, hit AS policies, detail, is_open AS open
FROM wellhead._gaps;
UPDATE wellhead.format SET version = 2;
"""
_OWNER = """
SELECT tableowner, pg_has_role(tableowner, 'USAGE') FROM pg_tables
WHERE schemaname = 'wellhead' AND tablename = '_gaps'
"""
_RIGHTS = """
SELECT current_setting('transaction_read_only')::boolean,
    has_database_privilege(current_database(), 'TEMPORARY'),
    coalesce(
        (SELECT has_table_privilege(oid, 'INSERT') FROM pg_class
         WHERE relname = '_rows' AND relnamespace = to_regnamespace('wellhead')),
        has_schema_privilege(to_regnamespace('wellhead'), 'CREATE'),
        has_database_privilege(current_database(), 'CREATE'))
"""


def schema_format(db: Connection) -> int:
    """0 if there is no schema. Refuses a database that Wellhead must leave alone."""
    if (encoding := db.info.parameter_status("server_encoding")) != "UTF8":
        raise RefusedError(f"the PostgreSQL database has encoding {encoding}; `store` needs UTF8")
    if db.info.server_version < 140000:
        raise RefusedError("`store` needs PostgreSQL 14 or later")
    # Not `to_regclass`, whose cache can miss what another session has only just made.
    made = "SELECT FROM pg_tables WHERE schemaname = 'wellhead' AND tablename = 'format'"
    if not db.execute(made).rowcount:
        return 0
    [(found,)] = db.execute("SELECT max(version) FROM wellhead.format")
    if found != 1:
        check_format("the `wellhead` schema in PostgreSQL", found, FORMAT)
    return int(found)


def obstacle_to_writing(db: Connection) -> str | None:
    [(is_read_only, may_stage, may_write)] = db.execute(_RIGHTS)
    if is_read_only:
        return "the database is read-only; is it a standby?"
    if not (may_stage and may_write):
        return f"the role {db.info.user} may not write; make it the owner of the database"
    for owner, is_ours in db.execute(_OWNER):
        if not is_ours and schema_format(db) < FORMAT:
            return (
                f"only the role {owner} may upgrade the `wellhead` schema; start an aggregator "
                "once with that role in `store`"
            )
    return None


def ensure_schema(db: Connection) -> str:
    """Returns the id that tells this store from others."""
    if schema_format(db) < FORMAT:
        _upgrade(db)
    [(found,)] = db.execute("SELECT id FROM wellhead.format")
    return str(found)


def _upgrade(db: Connection) -> None:
    with db.transaction():
        db.execute("SELECT pg_advisory_xact_lock(%s)", [_CREATING])
        if (found := schema_format(db)) == FORMAT:
            return
        if obstacle := obstacle_to_writing(db):
            raise RefusedError(f"PostgreSQL: {obstacle}")
        # IF NOT EXISTS would need the right to make schemas, even where an admin has made it.
        if not db.execute("SELECT FROM pg_namespace WHERE nspname = 'wellhead'").rowcount:
            db.execute("CREATE SCHEMA wellhead")
        db.execute(_FORMAT_2 if found else _FORMAT_1 + _FORMAT_2)
