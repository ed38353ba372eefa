-- From format version 4 to 5. `read-4-as-5.sql` shows the same to a reader that changes nothing.

-- How probable a local episode is at each temperature. Apart, so that a table need not read past it.
CREATE TABLE likelihoods (
    episode INTEGER PRIMARY KEY REFERENCES episodes ON DELETE CASCADE,
    body    TEXT NOT NULL -- JSON: [Likelihood], one for each choice of top-k, top-p and min-p
) STRICT;
