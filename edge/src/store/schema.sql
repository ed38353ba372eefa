-- Format version 1. Columns marked JSON hold the serde form of the Rust type named.

CREATE TABLE suites (
    id      INTEGER PRIMARY KEY,
    name    TEXT NOT NULL,
    version INTEGER NOT NULL,
    variant TEXT NOT NULL,
    about   TEXT NOT NULL, -- JSON: About
    saved   TEXT NOT NULL, -- what scoring needs, such as a timetable
    UNIQUE (name, version, variant)
) STRICT;

CREATE TABLE tasks (
    id         INTEGER PRIMARY KEY,
    hash       TEXT NOT NULL UNIQUE,
    suite      INTEGER NOT NULL REFERENCES suites,
    name       TEXT NOT NULL,
    superseded INTEGER NOT NULL DEFAULT 0, -- whether another task of this name was run since
    subset     TEXT,                       -- the task's group
    pair       TEXT,
    body       TEXT NOT NULL               -- JSON: Task
) STRICT;

CREATE INDEX tasks_by_name ON tasks (suite, name);

CREATE TABLE setups (
    id   INTEGER PRIMARY KEY,
    hash TEXT NOT NULL UNIQUE,
    body TEXT NOT NULL -- JSON: Setup
) STRICT;

-- One model's part of one command. Recorded, but no part of any key.
CREATE TABLE runs (
    id       INTEGER PRIMARY KEY,
    started  TEXT NOT NULL,
    host     TEXT NOT NULL,
    release  TEXT NOT NULL,
    asked    TEXT NOT NULL, -- JSON: the command's options
    measured TEXT           -- JSON: Measured
) STRICT;

-- Diagnoses without their particulars. Many episodes share one, so rates need few to be read.
CREATE TABLE patterns (
    id   INTEGER PRIMARY KEY,
    hash TEXT NOT NULL UNIQUE,
    body TEXT NOT NULL -- JSON: Diagnosis
) STRICT;

CREATE TABLE episodes (
    id               INTEGER PRIMARY KEY,
    key              TEXT NOT NULL UNIQUE,
    task             INTEGER NOT NULL REFERENCES tasks,
    setup            INTEGER NOT NULL REFERENCES setups,
    run              INTEGER NOT NULL REFERENCES runs,
    seed             INTEGER, -- the bits of a u64; null where nothing is drawn
    repeat           INTEGER NOT NULL,
    ending           TEXT NOT NULL,
    passed           INTEGER, -- null for an outage
    reason           TEXT NOT NULL,
    pattern          INTEGER NOT NULL REFERENCES patterns,
    input_tokens     INTEGER NOT NULL,
    output_tokens    INTEGER NOT NULL,
    reasoning_tokens INTEGER NOT NULL,
    seconds          REAL NOT NULL,
    joules           REAL
) STRICT;

-- Apart from the episodes, so that a table need not read past them.
CREATE TABLE transcripts (
    episode       INTEGER PRIMARY KEY REFERENCES episodes,
    body          TEXT NOT NULL, -- JSON: Transcript
    schema_losses TEXT NOT NULL, -- JSON: [SchemaLoss]
    diagnosis     TEXT NOT NULL  -- JSON: Diagnosis
) STRICT;
