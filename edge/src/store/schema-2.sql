-- From format version 1 to 2.

ALTER TABLE episodes ADD COLUMN cached_tokens INTEGER NOT NULL DEFAULT 0;
ALTER TABLE episodes ADD COLUMN dollars REAL; -- null where no price is known
ALTER TABLE episodes ADD COLUMN marks TEXT; -- JSON: the suite's own labels and counts

-- The task's place in its suite, so that no order depends on which shard came first.
ALTER TABLE tasks ADD COLUMN position INTEGER NOT NULL DEFAULT 0;
-- When it last became the current task of its name, in Unix milliseconds. A merge keeps the latest.
ALTER TABLE tasks ADD COLUMN since INTEGER NOT NULL DEFAULT 0;
UPDATE tasks SET position = id, since = NOT superseded;

CREATE INDEX runs_by_start ON runs (started);

-- Episodes that lost a conflict in a merge or an import. They count nowhere.
CREATE TABLE set_aside (
    digest TEXT PRIMARY KEY,
    body   TEXT NOT NULL -- JSON: Stored
) STRICT;
