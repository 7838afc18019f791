-- One row.
CREATE TABLE server (
    last_id INTEGER NOT NULL,
    -- Salts the decoy verifiers of unknown users.
    secret BLOB NOT NULL
) STRICT;
INSERT INTO server VALUES (16383, randomblob(32));

CREATE TABLE objects (
    id INTEGER PRIMARY KEY,
    object TEXT NOT NULL,
    -- The latest Delta version of a table.
    version INTEGER,
    cursor TEXT,
    last_scheduled_run INTEGER
) STRICT;

CREATE TABLE grants (
    -- Neither is a reference: the metastore and PUBLIC are no objects.
    object INTEGER NOT NULL,
    principal INTEGER NOT NULL,
    privilege TEXT NOT NULL,
    PRIMARY KEY (object, principal, privilege)
) STRICT, WITHOUT ROWID;
CREATE INDEX grants_by_principal ON grants (principal);

CREATE TABLE identities (
    object INTEGER NOT NULL REFERENCES objects ON DELETE CASCADE,
    column_id INTEGER NOT NULL,
    used INTEGER NOT NULL,
    PRIMARY KEY (object, column_id)
) STRICT, WITHOUT ROWID;

-- A file belongs to the versions from `added` up to, but not including, `removed`.
CREATE TABLE data_files (
    id INTEGER PRIMARY KEY,
    -- Not a reference: a snapshot may still read a table that has since been dropped.
    object INTEGER NOT NULL,
    path TEXT NOT NULL,
    bytes INTEGER NOT NULL,
    rows INTEGER NOT NULL,
    statistics TEXT NOT NULL,
    partition TEXT NOT NULL,
    listing TEXT,
    added INTEGER NOT NULL,
    removed INTEGER
) STRICT;
-- An attached table may take a file back after removing it.
CREATE UNIQUE INDEX live_files ON data_files (object, path) WHERE removed IS NULL;
CREATE INDEX data_files_by_added ON data_files (object, added);
CREATE INDEX data_files_by_removed ON data_files (object, removed);

CREATE TABLE versions (
    object INTEGER NOT NULL,
    version INTEGER NOT NULL,
    time INTEGER NOT NULL,
    summary TEXT NOT NULL,
    operation TEXT NOT NULL,
    author TEXT,
    PRIMARY KEY (object, version)
) STRICT, WITHOUT ROWID;

-- A table's definition, from each version that changed its Delta metadata.
CREATE TABLE shapes (
    object INTEGER NOT NULL,
    version INTEGER NOT NULL,
    relation TEXT NOT NULL,
    PRIMARY KEY (object, version)
) STRICT;

-- Tables and managed volumes whose folders are yet to be removed.
CREATE TABLE dropped (
    id INTEGER PRIMARY KEY,
    object TEXT NOT NULL,
    time INTEGER NOT NULL
) STRICT;

-- The rows that a version changed, where its added and removed files do not tell.
CREATE TABLE change_files (
    id INTEGER PRIMARY KEY,
    object INTEGER NOT NULL,
    version INTEGER NOT NULL,
    path TEXT NOT NULL,
    bytes INTEGER NOT NULL,
    rows INTEGER NOT NULL,
    statistics TEXT NOT NULL,
    partition TEXT NOT NULL,
    listing TEXT
) STRICT;
CREATE INDEX change_files_by_version ON change_files (object, version);

-- Delta commits that may not have reached their table's _delta_log yet.
CREATE TABLE outbox (
    storage TEXT NOT NULL,
    version INTEGER NOT NULL,
    actions TEXT NOT NULL,
    storage_root TEXT,
    PRIMARY KEY (storage, version)
) STRICT;

CREATE TABLE files_read (
    flow INTEGER NOT NULL REFERENCES objects ON DELETE CASCADE,
    path TEXT NOT NULL,
    bytes INTEGER NOT NULL,
    modified INTEGER NOT NULL,
    PRIMARY KEY (flow, path)
) STRICT, WITHOUT ROWID;

-- Outlives its dataset, whose name is kept as it was.
CREATE TABLE refreshes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    object INTEGER NOT NULL,
    -- Whose event log has it: its pipeline's, or else its dataset's.
    subject INTEGER NOT NULL,
    time INTEGER NOT NULL,
    succeeded INTEGER NOT NULL,
    refresh TEXT NOT NULL
) STRICT;
CREATE INDEX refreshes_by_object ON refreshes (object, id);
CREATE INDEX refreshes_by_outcome ON refreshes (object, succeeded, id);
CREATE INDEX refreshes_by_subject ON refreshes (subject, time);
CREATE INDEX refreshes_by_time ON refreshes (time);

-- The events of pipelines that no refresh tells.
CREATE TABLE events (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    pipeline INTEGER NOT NULL,
    time INTEGER NOT NULL,
    event TEXT NOT NULL
) STRICT;
CREATE INDEX events_by_pipeline ON events (pipeline, time);
CREATE INDEX events_by_time ON events (time);

-- What statements have written into a table. Views and flows tell their sources themselves.
CREATE TABLE lineage (
    target INTEGER NOT NULL REFERENCES objects ON DELETE CASCADE,
    source TEXT NOT NULL,
    user INTEGER NOT NULL,
    time INTEGER NOT NULL,
    PRIMARY KEY (target, source)
) STRICT, WITHOUT ROWID;

CREATE TABLE audit (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    time INTEGER NOT NULL,
    user INTEGER,
    event TEXT NOT NULL
) STRICT;
CREATE INDEX audit_by_time ON audit (time);
CREATE INDEX audit_by_user ON audit (user, time);
