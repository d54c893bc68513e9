"""The tables. A released migration is never edited: a change is a new entry at the end."""

from duckdb import CatalogException, DuckDBPyConnection

from watchd.errors import BadInput


def _numbering(table: str, order: str) -> str:
    """`sequence` is the order in which rows were stored, since a clock can be set back. `order` breaks ties."""
    return (
        f"UPDATE {table} SET sequence = (SELECT coalesce(max(sequence), 0) FROM {table}) + place FROM ("
        f" SELECT id, row_number() OVER (ORDER BY {order}, id) AS place FROM {table} WHERE sequence IS NULL"
        f") AS added WHERE {table}.id = added.id"
    )


def _adding(table: str, fields: str, where: str) -> str:
    return f"UPDATE {table} SET record = json_merge_patch(record, {{{fields}}}) WHERE {where}"


# Schema 3 kept these in a symptom's `figure` and `text`, in a finding's `ending`, and in a mark's `figure`.
_KIND, _FIGURE = "(record ->> '$.symptom.kind')", "(record ->> '$.symptom.figure')"
_SYMPTOM = f"""symptom: {{
    webhook: if({_KIND} = 'broken' AND {_FIGURE} LIKE 'webhook:%', {_FIGURE}[9:], ''),
    schedule: if({_KIND} IN ('broken', 'unfinished') AND {_FIGURE} NOT LIKE 'webhook:%', {_FIGURE}, ''),
    step: if({_KIND} = 'step', {_FIGURE}, ''),
    coverage: if({_KIND} = 'unwatched', {_FIGURE}, ''),
    unlike_reference: {_KIND} = 'wrong'
        AND regexp_matches(record ->> '$.symptom.text', '^(not bit-equal to|outside its tolerance of) the reference')
}}"""
_MOVE = r"move: nullif(regexp_extract(record ->> 'ending', ' \(move (\S+)\)$', 1), '')"
_MARKS = """marks: [json_merge_patch(mark, {basis: if((mark ->> 'figure') LIKE 'golden%', 'golden', 'paired')})
    FOR mark IN json_extract(record, '$.marks[*]')]"""
_OLD_SYMPTOM = "NOT json_exists(record, '$.symptom.step')"
# A year of records is too much JSON to read at each publication, so figures also get rows of their own.
_FIGURES = """
    INSERT INTO figure_values BY NAME SELECT run, cell, unnest(from_json(record -> 'figures', '[{
        "name": "VARCHAR", "unit": "VARCHAR", "kind": "VARCHAR", "value": "DOUBLE", "golden": "DOUBLE",
        "verdict": "VARCHAR", "change": "DOUBLE", "low": "DOUBLE", "high": "DOUBLE", "threshold": "DOUBLE"
    }]'), recursive := true) FROM results WHERE unpacked IS NULL;
    UPDATE results SET unpacked = true WHERE unpacked IS NULL"""
# By table: fills in what its rows lack, and leaves the others alone. Each spool entry gets this too, since it may
# have waited through an upgrade.
COMPLETIONS = {
    "results": _FIGURES,
    "runs": _numbering("runs", "started"),
    "deliveries": _numbering("deliveries", "created"),
    "bisections": _numbering("bisections", "(record ->> 'time')::TIMESTAMP"),
    "findings": _adding("findings", f"{_SYMPTOM}, {_MOVE}", _OLD_SYMPTOM),
    "notices": _adding("notices", _SYMPTOM, _OLD_SYMPTOM),
    "steps": _adding("steps", _MARKS, "json_exists(record, '$.marks[0]') > json_exists(record, '$.marks[0].basis')"),
    "silences": _adding(
        "silences", "shell_pattern: (record ->> 'kind') = 'mute'", "(record -> 'shell_pattern') IS NULL"
    ),
}

MIGRATIONS = [
    """
    CREATE TABLE applied (entry VARCHAR PRIMARY KEY);
    CREATE TABLE blobs (digest VARCHAR NOT NULL, data BLOB NOT NULL);
    CREATE TABLE machines (id VARCHAR PRIMARY KEY, name VARCHAR NOT NULL, hardware JSON, system JSON);
    CREATE TABLE environments (id VARCHAR PRIMARY KEY, python VARCHAR, packages JSON, compiler JSON);
    CREATE TABLE builds (
        key VARCHAR PRIMARY KEY, id VARCHAR NOT NULL, environment VARCHAR NOT NULL,
        commit_hash VARCHAR, dirty BOOLEAN, source JSON NOT NULL
    );
    CREATE TABLE cells (id VARCHAR PRIMARY KEY, study VARCHAR NOT NULL, params JSON, variant VARCHAR);
    CREATE TABLE runs (
        id VARCHAR PRIMARY KEY, started TIMESTAMP NOT NULL, finished TIMESTAMP,
        machine VARCHAR NOT NULL, machine_record VARCHAR NOT NULL, build VARCHAR,
        profile VARCHAR, origin VARCHAR, state VARCHAR NOT NULL, reason VARCHAR,
        side BOOLEAN NOT NULL, pruned BOOLEAN NOT NULL, remote BOOLEAN NOT NULL
    );
    CREATE TABLE study_runs (run VARCHAR NOT NULL, study VARCHAR NOT NULL, record JSON NOT NULL);
    CREATE TABLE results (
        run VARCHAR NOT NULL, cell VARCHAR NOT NULL, position INTEGER NOT NULL, status VARCHAR NOT NULL, reason VARCHAR,
        latency VARCHAR, change DOUBLE, low DOUBLE, high DOUBLE, seconds DOUBLE, golden_seconds DOUBLE,
        outputs VARCHAR, cause VARCHAR, speedup DOUBLE, golden VARCHAR, record JSON NOT NULL
    );
    CREATE TABLE rounds (
        run VARCHAR NOT NULL, cell VARCHAR NOT NULL, round INTEGER NOT NULL, calls INTEGER, placements INTEGER,
        confirms VARCHAR[], discarded VARCHAR, device BOOLEAN, reference DOUBLE,
        candidate DOUBLE[], candidate_singles DOUBLE[], candidate_figures JSON,
        golden DOUBLE[], golden_singles DOUBLE[], golden_figures JSON
    );
    CREATE TABLE goldens (
        id VARCHAR PRIMARY KEY, sequence BIGINT NOT NULL, machine VARCHAR NOT NULL, cell VARCHAR NOT NULL,
        build VARCHAR NOT NULL, machine_record VARCHAR NOT NULL, capture JSON NOT NULL, time TIMESTAMP NOT NULL,
        run VARCHAR, who VARCHAR, reason VARCHAR, action VARCHAR NOT NULL, batch VARCHAR NOT NULL, undone VARCHAR
    );
    CREATE VIEW current_goldens AS
        SELECT * FROM (
            SELECT * FROM goldens WHERE undone IS NULL
            QUALIFY row_number() OVER (PARTITION BY machine, cell ORDER BY sequence DESC) = 1
        ) WHERE action <> 'retire';
    CREATE TABLE findings (
        id VARCHAR PRIMARY KEY, machine VARCHAR NOT NULL, cell VARCHAR NOT NULL, kind VARCHAR NOT NULL,
        opened TIMESTAMP NOT NULL, closed TIMESTAMP, record JSON NOT NULL
    );
    CREATE TABLE notices (id VARCHAR PRIMARY KEY, run VARCHAR NOT NULL, sent BOOLEAN NOT NULL, record JSON NOT NULL);
    CREATE TABLE silences (id VARCHAR PRIMARY KEY, record JSON NOT NULL);
    CREATE TABLE deliveries (
        id VARCHAR PRIMARY KEY, webhook VARCHAR NOT NULL, state VARCHAR NOT NULL, created TIMESTAMP NOT NULL,
        record JSON NOT NULL
    );
    CREATE TABLE series (id VARCHAR PRIMARY KEY, name VARCHAR NOT NULL, machine VARCHAR, unit VARCHAR, better VARCHAR);
    CREATE TABLE points (
        id VARCHAR PRIMARY KEY, series VARCHAR NOT NULL, time TIMESTAMP NOT NULL, commit_hash VARCHAR,
        value DOUBLE NOT NULL, position BIGINT
    );
    CREATE TABLE steps (id VARCHAR PRIMARY KEY, record JSON NOT NULL);
    CREATE TABLE bisections (id VARCHAR PRIMARY KEY, record JSON NOT NULL);
    """,
    """
    ALTER TABLE results ADD COLUMN interpreted BOOLEAN DEFAULT false;
    ALTER TABLE results ADD COLUMN advisory BOOLEAN DEFAULT false;
    ALTER TABLE results ADD COLUMN vanished BOOLEAN DEFAULT false;
    ALTER TABLE results ADD COLUMN artefacts INTEGER DEFAULT 0;
    ALTER TABLE results ADD COLUMN figures VARCHAR;
    UPDATE results SET
        interpreted = coalesce((record ->> 'interpreted') = 'true', false),
        advisory = coalesce((record ->> 'advisory') = 'true', false),
        vanished = coalesce((record ->> 'vanished') = 'true', false),
        artefacts = coalesce(json_array_length(record, '$.artefacts'), 0),
        figures = CASE
            WHEN list_contains(record ->> '$.figures[*].verdict', 'slower') THEN 'slower'
            WHEN list_contains(record ->> '$.figures[*].verdict', 'worse') THEN 'worse'
            WHEN list_contains(record ->> '$.figures[*].leaning', 'true') THEN 'inconclusive'
        END
    """,
    """
    ALTER TABLE results ADD COLUMN speed VARCHAR;
    ALTER TABLE results ADD COLUMN bit_equal BOOLEAN;
    UPDATE results SET bit_equal = (record ->> '$.reference.bit_equal') = 'true'
    """,
    """
    ALTER TABLE runs ADD COLUMN sequence BIGINT;
    ALTER TABLE deliveries ADD COLUMN sequence BIGINT;
    ALTER TABLE bisections ADD COLUMN sequence BIGINT;
    ALTER TABLE results ADD COLUMN unpacked BOOLEAN;
    CREATE TABLE figure_values (
        run VARCHAR NOT NULL, cell VARCHAR NOT NULL, name VARCHAR NOT NULL, unit VARCHAR, kind VARCHAR, value DOUBLE,
        golden DOUBLE, verdict VARCHAR, change DOUBLE, low DOUBLE, high DOUBLE, threshold DOUBLE
    );
    CREATE VIEW history AS
        SELECT started, machine, commit_hash, study, variant, params, status, seconds, golden_seconds, change, low,
            high, latency, outputs, speedup, interpreted, advisory, run, cell
        FROM results JOIN runs ON runs.id = run JOIN cells ON cells.id = cell LEFT JOIN builds ON key = runs.build
        WHERE NOT side ORDER BY sequence, study, position;
    -- What each study's last run watched, so that a cell which leaves in the very next one is noticed.
    UPDATE study_runs SET record = json_merge_patch(record, json_object('coverage', seen.coverage)) FROM (
        SELECT run, study, json_object(
            'default', [], profile, list(cell), 'binding', coalesce(list(cell) FILTER (NOT advisory), []),
            'bitwise', coalesce(list(cell) FILTER ((record ->> 'deterministic') = 'true'), [])
        ) AS coverage
        FROM results JOIN cells ON cells.id = cell JOIN runs ON runs.id = run WHERE NOT side AND status = 'ok'
        GROUP BY run, study, profile, machine, started
        QUALIFY row_number() OVER (PARTITION BY machine, study ORDER BY started DESC) = 1
    ) seen WHERE study_runs.run = seen.run AND study_runs.study = seen.study;
    """
    + ";".join(COMPLETIONS.values()),
]


def version_of(connection: DuckDBPyConnection) -> int:
    try:  # every connection asks, and listing the catalogue takes ten times as long
        return int(connection.execute("SELECT max(version) FROM schema_version").fetchall()[0][0])
    except CatalogException:
        if connection.execute("SELECT 1 FROM duckdb_tables()").fetchall():
            raise BadInput("the database is not one of watchd's") from None
        return 0


def migrate(connection: DuckDBPyConnection) -> None:
    """Each step is one transaction, so a crash leaves the version before it."""
    found = version_of(connection)
    if found > len(MIGRATIONS):
        raise BadInput(
            f"the database has schema version {found}, and this watchd knows {len(MIGRATIONS)}; upgrade watchd"
        )
    for version, script in enumerate(MIGRATIONS[found:], found + 1):
        connection.execute(
            f"BEGIN; CREATE TABLE IF NOT EXISTS schema_version (version INTEGER NOT NULL); {script}; "
            f"INSERT INTO schema_version VALUES ({version}); COMMIT"
        )
