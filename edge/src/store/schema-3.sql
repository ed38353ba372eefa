-- From format version 2 to 3. `read-2-as-4.sql` shows the same to a reader that changes nothing.

-- That of the release that last scored it.
ALTER TABLE episodes ADD COLUMN scorer_revision INTEGER NOT NULL DEFAULT 0;
ALTER TABLE episodes ADD COLUMN served TEXT; -- JSON: [Served], as the replies named them
-- The part of `dollars` that went on earlier attempts, which ended in outages.
ALTER TABLE episodes ADD COLUMN outage_dollars REAL NOT NULL DEFAULT 0;

-- The hashes of all the tasks that a user's file had at its last run, and when that was.
ALTER TABLE suites ADD COLUMN listing TEXT NOT NULL DEFAULT '[]';
ALTER TABLE suites ADD COLUMN listed INTEGER NOT NULL DEFAULT 0;

-- When its suite's file was last found to lack it, in Unix milliseconds.
ALTER TABLE tasks ADD COLUMN retired INTEGER NOT NULL DEFAULT 0;

-- The models that have answered to one name at one address.
CREATE TABLE served_models (
    origin  TEXT NOT NULL,    -- JSON: Origin
    label   TEXT NOT NULL,    -- its setups' `served_as`; empty for the first model
    listed  TEXT,             -- its name in the server's listing
    replied TEXT,             -- its name in replies
    seen    INTEGER NOT NULL, -- the highest of an origin's is the last that answered
    PRIMARY KEY (origin, label)
) STRICT;
