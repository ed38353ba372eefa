-- From format version 5 to 6. `read-5-as-6.sql` shows the same to a reader that changes nothing.

-- What `tune` concluded. An episode's key names the row, since it is the same in every store.
CREATE TABLE tunings (
    key      TEXT PRIMARY KEY, -- of an episode of the row whose tools are as-is
    finished TEXT NOT NULL,
    verdict  TEXT NOT NULL     -- JSON: [String], its sentences
) STRICT;
